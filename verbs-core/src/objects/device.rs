//! An open device.

use std::fmt::{self, Debug};
use std::sync::Arc;

use super::object::confirm;
use super::{AsyncEvents, Clock, CompletionChannel, CqBuilder, Pd};
use crate::contract::{Control, Provider, QpProfile};
use crate::kernel::{DeviceInfo, addresses, find_device};
use crate::values::{
    Access, Addressing, AddressingByPort, AtomicCap, DeviceAttr, Error, ErrorKind, Gid, GidChoice,
    GidEntry, LinkLayer, PortAttr, PortCounters, PortState, QpType, Rate, Result, Route,
};

/// An open RDMA device, from which PDs and CQs are made.
///
/// Clones share the device. It is closed when the last clone, and everything that was made from it,
/// has been dropped.
///
/// It corresponds to `ibv_context` in C.
///
/// # Examples
///
/// ```
/// use verbs_core::{Device, PortState};
/// use verbs_mlx5::Mlx5;
///
/// # let simulator = verbs_sim::Simulator::new("sim:mlx5")?;
/// # let info = simulator.device_info();
/// let device = Device::<Mlx5>::open(&info)?;
/// for port in 1..=device.attr().ports {
///     assert_eq!(device.port(port)?.state, PortState::Active);
///     println!("port {port} has the GIDs {:?}", device.gids(port)?);
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[doc(alias = "ibv_context")]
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
    /// Finds this machine's device called `name`, such as `mlx5_0`, and opens it.
    ///
    /// # Errors
    ///
    /// [`NoDevice`](crate::ErrorKind::NoDevice) if there is none of that name, and otherwise the
    /// errors of [`open`](Self::open).
    pub fn open_named(name: &str) -> Result<Self> {
        Self::open(&find_device(name)?)
    }

    /// Opens a device that [`devices`](crate::devices) has listed, or that a simulator offers.
    ///
    /// It corresponds to `ibv_open_device` in C.
    ///
    /// # Errors
    ///
    /// Those of [`check`](Self::check), [`AbiVersion`](crate::ErrorKind::AbiVersion) if the
    /// provider does not know the driver's ABI, and
    /// [`DeviceRemoved`](crate::ErrorKind::DeviceRemoved) if the device has gone since it was
    /// listed.
    #[doc(alias = "ibv_open_device")]
    pub fn open(info: &DeviceInfo) -> Result<Self> {
        // Its name and its node may be another device's by now.
        let info = &info.current()?;
        Self::check(info)?;
        let provider = Arc::new(P::open(info)?);
        let control = provider.control();
        let attr = control.query_device()?;
        let iwarp = info.is_iwarp();
        let addressing = AddressingByPort::default();
        let facts = Facts { info: info.clone(), attr, iwarp, addressing, control };
        Ok(Self { provider, facts: Arc::new(facts) })
    }

    /// Checks whether this process could open the device, without opening it.
    ///
    /// # Errors
    ///
    /// [`ModuleNotLoaded`](crate::ErrorKind::ModuleNotLoaded),
    /// [`NodeMissing`](crate::ErrorKind::NodeMissing) or
    /// [`PermissionDenied`](crate::ErrorKind::PermissionDenied) if the device's node cannot be
    /// used, and [`NoProvider`](crate::ErrorKind::NoProvider) if `P` does not drive the device.
    pub fn check(info: &DeviceInfo) -> Result<()> {
        info.check()?;
        P::check(info)
    }

    /// Returns what discovery found out about the device.
    pub fn info(&self) -> &DeviceInfo {
        &self.facts.info
    }

    /// Returns the device's name, such as `mlx4_0`.
    ///
    /// It corresponds to `ibv_get_device_name` in C.
    #[doc(alias = "ibv_get_device_name")]
    pub fn name(&self) -> &str {
        self.info().name()
    }

    /// Returns the device's limits and capabilities, which were queried when it was opened.
    ///
    /// It corresponds to `ibv_query_device` and `ibv_query_device_ex` in C.
    #[doc(alias = "ibv_query_device")]
    #[doc(alias = "ibv_query_device_ex")]
    pub fn attr(&self) -> &DeviceAttr {
        &self.facts.attr
    }

    /// Returns whether this is an iWARP device, whose QPs connect only through the [connection
    /// manager](crate::cm).
    pub fn is_iwarp(&self) -> bool {
        self.facts.iwarp
    }

    /// Returns whether the provider has QPs of this type. The kernel may still refuse one.
    pub fn has_qp_type(&self, qp_type: QpType) -> bool {
        self.facts.control.has_qp_type(qp_type)
    }

    /// Returns the provider, for the calls that only its vendor has.
    pub fn provider(&self) -> &P {
        &self.provider
    }

    /// Returns the name of the provider, such as `mlx4`.
    pub fn provider_name(&self) -> &'static str {
        self.facts.control.name()
    }

    /// Queries the current state of a port. Ports are numbered from 1.
    ///
    /// It corresponds to `ibv_query_port` in C.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if there is no such port, or the kernel's
    /// error, as [`Error::os`](crate::Error::os) classifies it.
    #[doc(alias = "ibv_query_port")]
    pub fn port(&self, port: u8) -> Result<PortAttr> {
        self.check_port("query the port", port)?;
        self.facts.control.query_port(port)
    }

    /// Returns the rate of a port's link, if its driver gives one. It means little unless the port
    /// is active. Where sysfs is hidden, a lane counts for at most 100 Gb/s.
    ///
    /// It corresponds to `ibv_query_port_speed` in C.
    ///
    /// # Errors
    ///
    /// The same as [`port`](Self::port).
    #[doc(alias = "ibv_query_port_speed")]
    pub fn rate(&self, port: u8) -> Result<Option<Rate>> {
        let attr = self.port(port)?;
        Ok(self.info().rate(port)?.or_else(|| Rate::of_lanes(&attr)))
    }

    /// Reads a port's counters, which cover all its users. It leaves out those for which the driver
    /// gives no number. Each one may cost a command to the firmware, and the driver's own may be
    /// some milliseconds old.
    ///
    /// # Errors
    ///
    /// The same as [`port`](Self::port).
    pub fn counters(&self, port: u8) -> Result<PortCounters> {
        let counters = self.info().counters(port)?;
        // A port that does not exist, or has gone, must not read as one without counters.
        self.port(port).and(Ok(counters))
    }

    /// Returns the entries of a port's GID table that are in use. They include those of other
    /// network namespaces, which have no `interface` and have a [drawback](GidEntry::drawback).
    ///
    /// It corresponds to `ibv_query_gid`, `ibv_query_gid_ex` and `ibv_query_gid_table` in C.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if there is no such port, or the kernel's
    /// error, as [`Error::os`](crate::Error::os) classifies it.
    #[doc(alias = "ibv_query_gid")]
    #[doc(alias = "ibv_query_gid_ex")]
    #[doc(alias = "ibv_query_gid_table")]
    pub fn gids(&self, port: u8) -> Result<Vec<GidEntry>> {
        self.check_port("read the GID table", port)?;
        let mut table = self.facts.control.gids(port)?;
        if self.has_kernels_addresses(port)? {
            addresses::judge(&mut table)?;
        } else if self.is_iwarp() && table.iter().any(|entry| entry.interface.is_none()) {
            // Older kernels tie the interface only to the port.
            let interface = self.info().port_interface(port)?;
            for entry in table.iter_mut().filter(|entry| entry.interface.is_none()) {
                entry.interface.clone_from(&interface);
            }
        }
        Ok(table)
    }

    /// Whether the port's GIDs are IP addresses of this machine's interfaces.
    fn has_kernels_addresses(&self, port: u8) -> Result<bool> {
        // rxe does not set the port's flag for that.
        let is_ethernet = self.addressing(port)?.link_layer == LinkLayer::Ethernet;
        Ok(self.info().is_kernels() && !self.is_iwarp() && is_ethernet)
    }

    /// Returns the GID of a port that suits `choice` best.
    ///
    /// # Errors
    ///
    /// [`NoGid`](crate::ErrorKind::NoGid) if none suits it, and the errors of [`gids`](Self::gids).
    pub fn select_gid(&self, port: u8, choice: &GidChoice) -> Result<GidEntry> {
        self.choose_gid(port, &self.gids(port)?, choice, None)
    }

    /// The entry of a port's `table` that suits `choice` best, and that leads to `peer` if any does.
    pub(crate) fn choose_gid(
        &self,
        port: u8,
        table: &[GidEntry],
        choice: &GidChoice,
        peer: Option<Gid>,
    ) -> Result<GidEntry> {
        let routed = match peer {
            Some(peer) if self.has_kernels_addresses(port)? => addresses::routed_source(peer.ip())?,
            _ => None,
        };
        choice.pick(table, peer, routed.map(Gid::from)).cloned().ok_or_else(|| {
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

    /// Returns an entry of a port's P_Key table.
    ///
    /// It corresponds to `ibv_query_pkey` in C.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if there is no such port or entry, or the
    /// kernel's error, as [`Error::os`](crate::Error::os) classifies it.
    #[doc(alias = "ibv_query_pkey")]
    pub fn pkey(&self, port: u8, index: u16) -> Result<u16> {
        let len = self.port(port)?.pkey_table_len;
        if index >= len {
            let cause = format!("index {index} is beyond the table's {len} entries");
            return Err(Error::invalid("read a P_Key", cause));
        }
        self.facts.control.pkey(port, index)
    }

    /// Allocates a protection domain.
    ///
    /// It corresponds to `ibv_alloc_pd` in C.
    ///
    /// # Errors
    ///
    /// Fails with the kernel's error, as [`Error::os`](crate::Error::os) classifies it, for
    /// instance when the device has no PDs left.
    #[doc(alias = "ibv_alloc_pd")]
    pub fn alloc_pd(&self) -> Result<Pd<P>> {
        Pd::new(self)
    }

    /// Returns a builder for a CQ that holds at least `entries` completions.
    ///
    /// It corresponds to `ibv_create_cq` and `ibv_create_cq_ex` in C.
    #[doc(alias = "ibv_create_cq")]
    #[doc(alias = "ibv_create_cq_ex")]
    pub fn cq(&self, entries: u32) -> CqBuilder<'_, P> {
        CqBuilder::new(self, entries)
    }

    /// Creates a channel on which armed CQs announce completions.
    ///
    /// It corresponds to `ibv_create_comp_channel` in C.
    ///
    /// # Errors
    ///
    /// Fails with the kernel's error, as [`Error::os`](crate::Error::os) classifies it, for
    /// instance when the process has no descriptors left.
    #[doc(alias = "ibv_create_comp_channel")]
    pub fn completion_channel(&self) -> Result<CompletionChannel> {
        CompletionChannel::new(self.control())
    }

    /// Returns the number of interrupt vectors that CQs can be spread over.
    pub fn completion_vectors(&self) -> u32 {
        self.facts.control.completion_vectors()
    }

    /// Returns a reader of the device's asynchronous events. All readers share one queue, so each
    /// event goes to only one of them.
    ///
    /// # Errors
    ///
    /// [`Os`](crate::ErrorKind::Os) if the process has no descriptors left, and
    /// [`Unsupported`](crate::ErrorKind::Unsupported) if the provider has no events.
    pub fn events(&self) -> Result<AsyncEvents> {
        AsyncEvents::new(self.control())
    }

    /// Returns the clock that completion timestamps are taken from.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](crate::ErrorKind::Unsupported) if the device reports no clock.
    pub fn clock(&self) -> Result<Clock> {
        Clock::new(self.control(), self.attr())
    }

    /// Corrects an error that takes one failed command for the device's removal.
    pub(crate) fn confirm(&self, error: Error) -> Error {
        confirm(&*self.facts.control, error)
    }

    /// Refuses a route that the device would cut short, or could not follow.
    pub(crate) fn check_route(&self, verb: &'static str, route: &Route) -> Result<()> {
        let port = self.addressing(route.port)?;
        if route.global.is_none() && (port.grh_required || port.link_layer == LinkLayer::Ethernet) {
            let cause = format!("port {} takes only routes with a GID", route.port);
            return Err(Error::invalid(verb, cause));
        }
        route.check(verb)
    }

    pub(super) fn borrow_control(&self) -> &dyn Control {
        &*self.facts.control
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
