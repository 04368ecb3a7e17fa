//! An open device.

use std::fmt::{self, Debug};
use std::sync::Arc;

use super::{AsyncEvents, Clock, CompletionChannel, CqBuilder, Pd};
use crate::contract::{Control, Provider, QpProfile};
use crate::kernel::{DeviceInfo, find_device};
use crate::values::{
    Access, Addressing, AddressingByPort, AtomicCap, DeviceAttr, Error, ErrorKind, GidChoice,
    GidEntry, PortAttr, PortState, QpType, Result,
};

/// An open device. Clones share it, and it closes when all that was made from it is gone.
pub struct Device<P> {
    provider: Arc<P>,
    facts: Arc<Facts>,
}

#[derive(Debug)]
struct Facts {
    info: DeviceInfo,
    attr: DeviceAttr,
    iwarp: bool,
    addressing: AddressingByPort,
    control: Arc<dyn Control>,
}

impl<P> Clone for Device<P> {
    fn clone(&self) -> Self {
        Self { provider: self.provider.clone(), facts: self.facts.clone() }
    }
}

impl<P: Provider> Device<P> {
    /// Opens the machine's device called `name`.
    pub fn open_named(name: &str) -> Result<Self> {
        Self::open(&find_device(name)?)
    }

    /// Opens a device.
    pub fn open(info: &DeviceInfo) -> Result<Self> {
        Self::check(info)?;
        let provider = Arc::new(P::open(info)?);
        let control = provider.control();
        let attr = control.query_device()?;
        let iwarp = info.is_iwarp();
        let addressing = AddressingByPort::default();
        let facts = Facts { info: info.clone(), attr, iwarp, addressing, control };
        Ok(Self { provider, facts: Arc::new(facts) })
    }

    /// Says why [`open`](Self::open) would not get as far as the device, without trying.
    pub fn check(info: &DeviceInfo) -> Result<()> {
        info.check()?;
        P::check(info)
    }

    /// What discovery knows of it.
    pub fn info(&self) -> &DeviceInfo {
        &self.facts.info
    }

    /// Its name, such as `mlx4_0`.
    pub fn name(&self) -> &str {
        self.info().name()
    }

    /// Its limits and capabilities.
    pub fn attr(&self) -> &DeviceAttr {
        &self.facts.attr
    }

    /// Whether it speaks iWARP, whose QPs connect only through the connection manager.
    pub fn is_iwarp(&self) -> bool {
        self.facts.iwarp
    }

    /// Whether its provider has QPs of this type. Its kernel may still refuse one.
    pub fn has_qp_type(&self, qp_type: QpType) -> bool {
        self.facts.control.has_qp_type(qp_type)
    }

    /// The provider, for what only its vendor has.
    pub fn provider(&self) -> &P {
        &self.provider
    }

    /// The name of the provider, such as `mlx4`.
    pub fn provider_name(&self) -> &'static str {
        self.facts.control.name()
    }

    /// The state of a port, now. Ports count from 1.
    pub fn port(&self, port: u8) -> Result<PortAttr> {
        self.check_port("query the port", port)?;
        self.facts.control.query_port(port)
    }

    /// The used entries of a port's GID table.
    pub fn gids(&self, port: u8) -> Result<Vec<GidEntry>> {
        self.check_port("read the GID table", port)?;
        self.facts.control.gids(port)
    }

    /// The GID of a port that suits `choice` best.
    pub fn select_gid(&self, port: u8, choice: &GidChoice) -> Result<GidEntry> {
        let table = self.gids(port)?;
        choice.pick(&table).cloned().ok_or_else(|| {
            let listed =
                table.iter().take(8).map(|entry| format!("{} at {}", entry.gid.ip(), entry.index));
            let cure = match listed.collect::<Vec<_>>().join(", ") {
                none if none.is_empty() => {
                    "give its interface an address with `ip addr add`".into()
                }
                some => format!("choose among {some}"),
            };
            let cause = format!("port {port} of {} has no {choice}", self.name());
            Error::new(ErrorKind::NoGid, "choose a GID", cause).with_cure(cure)
        })
    }

    /// An entry of a port's P_Key table.
    pub fn pkey(&self, port: u8, index: u16) -> Result<u16> {
        let len = self.port(port)?.pkey_table_len;
        if index >= len {
            let cause = format!("index {index} is beyond the table's {len} entries");
            return Err(Error::invalid("read a P_Key", cause));
        }
        self.facts.control.pkey(port, index)
    }

    /// Allocates a protection domain.
    pub fn alloc_pd(&self) -> Result<Pd<P>> {
        Pd::new(self)
    }

    /// Starts on a CQ that holds at least `entries` completions.
    pub fn cq(&self, entries: u32) -> CqBuilder<'_, P> {
        CqBuilder::new(self, entries)
    }

    /// Makes a channel on which armed CQs announce completions.
    pub fn completion_channel(&self) -> Result<CompletionChannel> {
        CompletionChannel::new(self.control())
    }

    /// How many interrupt vectors CQs can be spread over.
    pub fn completion_vectors(&self) -> u32 {
        self.facts.control.completion_vectors()
    }

    /// The device's asynchronous events. All readers share one queue.
    pub fn events(&self) -> Result<AsyncEvents> {
        AsyncEvents::new(self.control())
    }

    /// The clock behind completion timestamps.
    pub fn clock(&self) -> Result<Clock> {
        Clock::new(self.control(), self.attr())
    }

    pub(crate) fn control(&self) -> Arc<dyn Control> {
        self.facts.control.clone()
    }

    /// What the provider declares of a QP type, within what the device's protocol allows.
    pub(crate) fn qp_profile(&self, qp_type: QpType) -> QpProfile {
        let declared = self.facts.control.qp_profile(qp_type);
        let mut profile =
            declared.unwrap_or_else(|| QpProfile::undeclared(qp_type, self.is_iwarp()));
        // iWARP completes a send or a write once TCP has it, which may be before an earlier read.
        profile.reads_in_order &= !self.is_iwarp();
        if self.attr().atomics == AtomicCap::None {
            profile.peer_access -= Access::REMOTE_ATOMIC;
        }
        profile
    }

    pub(crate) fn addressing(&self, port: u8) -> Result<Addressing> {
        self.facts.addressing.get(port, || self.port(port))
    }

    /// A port that must be able to carry traffic for `verb` to make sense.
    pub(crate) fn active_port(&self, verb: &'static str, port: u8) -> Result<PortAttr> {
        let attr = self.port(port)?;
        let cure = match attr.state {
            PortState::Active => return Ok(attr),
            PortState::Down => "check the cable, or bring its interface up with `ip link set`",
            PortState::Init | PortState::Armed => "start a subnet manager, such as opensm",
        };
        let cause = format!("port {port} of {} is {}", self.name(), attr.state);
        Err(Error::new(ErrorKind::PortDown, verb, cause).with_cure(cure))
    }

    fn check_port(&self, verb: &'static str, port: u8) -> Result<()> {
        let ports = self.attr().ports;
        if (1..=ports).contains(&port) {
            return Ok(());
        }
        Err(Error::invalid(verb, format!("{} has ports 1 to {ports}, not {port}", self.name())))
    }
}

impl<P: Debug> Debug for Device<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Device")
            .field("name", &self.facts.info.name())
            .field("provider", &self.facts.control.name())
            .finish_non_exhaustive()
    }
}
