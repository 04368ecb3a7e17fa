//! Creating a QP.

use std::hash::{BuildHasher, RandomState};
use std::marker::PhantomData;
use std::sync::{Arc, Mutex, OnceLock};

use super::handle::{Generation, Settings, Shared};
use super::{Qp, QpHandle, Receiver, RecvQueue, SendQueue};
use crate::contract::{Provider, QpLinks};
use crate::objects::{CqHandle, Level, Pd, Raw, SrqHandle};
use crate::values::kind::{Connected, Kind, RawPacket};
use crate::values::state::Init;
use crate::values::{
    Access, AtomicCap, Error, ErrorKind, GidChoice, Hold, LinkLayer, ObjectId, ObjectKind, QpCaps,
    QpSpec, QpType, Result, TsoLimits, at_most,
};

const CREATE: &str = "create a QP";
const PSN_MASK: u32 = 0xff_ffff;

/// The settings of a QP to be. Each size is a least: [`QpHandle::caps`] tells what it became.
/// A safe queue holds just as many requests as were asked for, and its CQ must have room for them.
#[derive(Debug)]
#[must_use]
pub struct QpBuilder<P: Provider, K, L: Level = Raw> {
    pd: Pd<P>,
    send_cq: CqHandle<P, L>,
    recv_cq: CqHandle<P, L>,
    srq: Option<SrqHandle<P>>,
    caps: QpCaps,
    max_tso_header: u16,
    port: Option<u8>,
    self_loopback: bool,
    settings: Settings,
    options: P::QpOptions,
    kind: PhantomData<K>,
}

impl<P: Provider, K: Kind, L: Level> QpBuilder<P, K, L> {
    pub(crate) fn new(pd: &Pd<P>, cq: CqHandle<P, L>, qkey: Option<u32>) -> Self {
        // A random start keeps a late packet of an earlier connection from being taken as new.
        let psn = RandomState::new().hash_one(()) as u32 & PSN_MASK;
        Self {
            pd: pd.clone(),
            send_cq: cq.clone(),
            recv_cq: cq,
            srq: None,
            caps: QpCaps { max_send_wr: 64, max_recv_wr: 64, ..QpCaps::default() },
            max_tso_header: 0,
            port: None,
            self_loopback: false,
            settings: Settings {
                pkey_index: 0,
                qkey,
                access: Access::REMOTE,
                gid: GidChoice::Best,
                psn,
            },
            options: P::QpOptions::default(),
            kind: PhantomData,
        }
    }

    /// How many sends may be outstanding. The default is 64.
    pub fn send_depth(mut self, requests: u32) -> Self {
        self.caps.max_send_wr = requests;
        self
    }

    /// How many receives may be outstanding. The default is 64.
    pub fn recv_depth(mut self, requests: u32) -> Self {
        self.caps.max_recv_wr = requests;
        self
    }

    /// The most SGEs in a send. The default is 1.
    pub fn send_sges(mut self, sges: u32) -> Self {
        self.caps.max_send_sge = sges;
        self
    }

    /// The most SGEs in a receive. The default is 1.
    pub fn recv_sges(mut self, sges: u32) -> Self {
        self.caps.max_recv_sge = sges;
        self
    }

    /// The most bytes in an inline send. The default is 0.
    pub fn max_inline(mut self, bytes: u32) -> Self {
        self.caps.max_inline_data = bytes;
        self
    }

    /// Turns TCP segmentation offload on, for headers of up to `bytes`.
    pub fn max_tso_header(self, bytes: u16) -> Self {
        Self { max_tso_header: bytes, ..self }
    }

    /// Completes its receives on another CQ than its sends.
    pub fn recv_cq(self, recv_cq: CqHandle<P, L>) -> Self {
        Self { recv_cq, ..self }
    }

    /// The port to use. The default is 1, or for raw packets the first Ethernet port.
    pub fn port(self, port: u8) -> Self {
        Self { port: Some(port), ..self }
    }

    /// Which of the port's GIDs to send from. The default is [`GidChoice::Best`].
    pub fn gid(mut self, choice: GidChoice) -> Self {
        self.settings.gid = choice;
        self
    }

    /// The partition, by its place in the port's P_Key table. The default is 0.
    pub fn pkey_index(mut self, index: u16) -> Self {
        self.settings.pkey_index = index;
        self
    }

    /// The first packet's sequence number, of which 24 bits count. The default is random.
    pub fn psn(mut self, psn: u32) -> Self {
        self.settings.psn = psn & PSN_MASK;
        self
    }

    /// Options that only this vendor's devices have.
    pub fn options(self, options: impl Into<P::QpOptions>) -> Self {
        Self { options: options.into(), ..self }
    }

    /// Creates it, ready to take receives.
    pub fn create(self) -> Result<Qp<P, K, Init, L>> {
        self.check_parents()?;
        if !self.pd.device().has_qp_type(K::TYPE) {
            return Err(Error::unsupported(CREATE, format!("the device has no {} QPs", K::TYPE)));
        }
        let (port, link_layer) = self.choose_port()?;
        let profile = self.pd.device().qp_profile(K::TYPE);
        let spec = QpSpec {
            id: ObjectId::unique(),
            qp_type: K::TYPE,
            pd: self.pd.id,
            send_cq: self.send_cq.shared.object.handle(),
            recv_cq: self.recv_cq.shared.object.handle(),
            srq: self.srq.as_ref().map(|srq| srq.0.object.handle()),
            link_layer,
            caps: QpCaps { in_order: profile.in_order, ..self.wanted_caps()? },
            self_loopback: self.self_loopback,
        };
        let (mut sends, send_reservation) = room_on(&self.send_cq, spec.caps.max_send_wr)?;
        let (receives, recv_reservation) = room_on(&self.recv_cq, spec.caps.max_recv_wr)?;
        let links = QpLinks {
            send_cq: &*self.send_cq.link,
            recv_cq: &*self.recv_cq.link,
            srq: self.srq.as_ref().map(|srq| &srq.0.link),
        };
        let device = self.pd.device().clone();
        let new = device.provider().create_qp(&spec, links, &self.options)?;
        if new.caps.in_order {
            L::trust_order(&mut sends, &profile);
        }

        let cqs = [self.send_cq.shared, self.recv_cq.shared];
        let parents =
            cqs.iter().map(|cq| &cq.object).chain(self.srq.iter().map(|srq| &srq.0.object));
        let holds = [new.memory, send_reservation, recv_reservation].into_iter().flatten();
        let holds = holds.chain(parents.map(|parent| parent.clone() as Hold));
        let object = self.pd.object.child(ObjectKind::Qp, new.handle, holds.collect());
        let handle = QpHandle {
            generation: Mutex::new(Arc::new(Generation(object.clone()))),
            object,
            id: spec.id,
            pd: self.pd.name,
            number: new.number,
            qp_type: K::TYPE,
            caps: QpCaps {
                atomics: device.attr().atomics != AtomicCap::None,
                max_read_sge: match device.attr().max_sge_rd {
                    0 => new.caps.max_send_sge,
                    most => most.min(new.caps.max_send_sge),
                },
                ..new.caps
            },
            profile,
            port,
            cqs,
            groups: OnceLock::new(),
        };
        let shared =
            Arc::new(Shared { handle, settings: self.settings, device, source: OnceLock::new() });
        let receiver = new.recv.map(|engine| Receiver::new(engine, new.caps.max_recv_sge));
        let send = SendQueue::new(new.send, sends, shared.clone());
        let qp = Qp::new(send, RecvQueue::new(receiver, receives, shared));
        qp.initialize()?;
        Ok(qp)
    }

    fn check_parents(&self) -> Result<()> {
        let cqs = [&self.send_cq, &self.recv_cq].map(|cq| &cq.shared.object);
        let mut parents = cqs.into_iter().chain(self.srq.iter().map(|srq| &srq.0.object));
        if !parents.all(|parent| parent.shares_context_with(&self.pd.object)) {
            return Err(Error::invalid(
                CREATE,
                "its CQs and SRQ must come from the same `Device` as its PD",
            ));
        }
        match self.srq.as_ref().and_then(|srq| srq.0.only_cq) {
            Some(cq) if cq != self.recv_cq.id() => {
                Err(Error::invalid(CREATE, "its SRQ was made for another CQ")
                    .with_cure("receive on that CQ, or make the SRQ with `create_shared`"))
            }
            _ => Ok(()),
        }
    }

    fn choose_port(&self) -> Result<(u8, LinkLayer)> {
        let device = self.pd.device();
        if K::TYPE != QpType::RawPacket {
            let port = self.port.unwrap_or(1);
            return Ok((port, device.port(port)?.link_layer));
        }
        for port in self.port.map_or(1..=device.attr().ports, |port| port..=port) {
            if device.port(port)?.link_layer == LinkLayer::Ethernet {
                return Ok((port, LinkLayer::Ethernet));
            }
        }
        Err(Error::unsupported(CREATE, "raw packets need an Ethernet port"))
    }

    fn wanted_caps(&self) -> Result<QpCaps> {
        let attr = self.pd.device().attr();
        let asked = self.caps;
        let own_receives = |size: u32| if self.srq.is_some() { 0 } else { size.max(1) };
        let mut caps = QpCaps {
            max_send_wr: asked.max_send_wr.max(1),
            max_send_sge: asked.max_send_sge.max(1),
            max_recv_wr: own_receives(asked.max_recv_wr),
            max_recv_sge: own_receives(asked.max_recv_sge),
            checksum: attr.offloads_checksums(K::TYPE),
            ..asked
        };
        let max_recv_wr = attr.max_recv_wr.unwrap_or(attr.max_qp_wr);
        let max_recv_sge = attr.max_recv_sge.unwrap_or(attr.max_sge);
        at_most(CREATE, "outstanding sends", caps.max_send_wr, attr.max_qp_wr)?;
        at_most(CREATE, "outstanding receives", caps.max_recv_wr, max_recv_wr)?;
        at_most(CREATE, "SGEs in a send", caps.max_send_sge, attr.max_sge)?;
        at_most(CREATE, "SGEs in a receive", caps.max_recv_sge, max_recv_sge)?;
        if self.max_tso_header != 0 {
            let tso = attr.tso.filter(|tso| tso.supports(K::TYPE)).ok_or_else(|| {
                Error::unsupported(CREATE, format!("the device has no TSO for {} QPs", K::TYPE))
            })?;
            caps.tso =
                Some(TsoLimits { max_header: self.max_tso_header, max_payload: tso.max_tso });
        }
        Ok(caps)
    }
}

/// The level's part of a queue that completes on `cq`.
fn room_on<P: Provider, L: Level>(
    cq: &CqHandle<P, L>,
    depth: u32,
) -> Result<(L::Queue, Option<Hold>)> {
    L::queue(&cq.level, depth).map_err(|error| match cq.shared.has_retired() {
        true => {
            Error::new(ErrorKind::Busy, CREATE, "its CQ has no room while it holds dropped QPs")
                .with_cure("poll the CQ, or yield to the task that awaits it, and try again")
        }
        false => error,
    })
}

impl<P: Provider, K: Kind> QpBuilder<P, K, Raw> {
    /// Takes its receives from an SRQ, and has no receive queue of its own.
    pub fn srq(self, srq: SrqHandle<P>) -> Self {
        Self { srq: Some(srq), ..self }
    }
}

impl<P: Provider, L: Level> QpBuilder<P, RawPacket, L> {
    /// Lets it receive frames that were sent through the same [`Device`](crate::Device), if they
    /// match its rules. An mlx5 device holds those back otherwise; mlx4 needs no asking.
    pub fn self_loopback(self) -> Self {
        Self { self_loopback: true, ..self }
    }
}

impl<P: Provider, K: Connected, L: Level> QpBuilder<P, K, L> {
    /// What the peer may ask of this QP. By default it may ask anything, and gets only what each
    /// region or window allows.
    pub fn peer_access(mut self, access: Access) -> Self {
        self.settings.access = access & Access::REMOTE;
        self
    }
}
