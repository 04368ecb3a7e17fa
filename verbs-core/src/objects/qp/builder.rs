//! Creating a QP.

use std::marker::PhantomData;
use std::sync::{Arc, Mutex, OnceLock};

use super::halves::Role;
use super::handle::{Generation, Identity, PSN_MASK, Settings, Shared};
use super::{Qp, QpHandle, Receiver, RecvQueue, SendQueue};
use crate::contract::{Provider, QpLinks};
use crate::objects::{CqHandle, Level, Pd, Raw, SrqHandle};
use crate::values::kind::{Connected, Kind, RawPacket};
use crate::values::state::Init;
use crate::values::{
    Access, AtomicCap, Error, ErrorKind, GidChoice, Hold, LinkLayer, ObjectId, ObjectKind, QpCaps,
    QpSpec, QpType, Result, TargetSpec, TsoLimits, at_most,
};

pub(super) const CREATE: &str = "create a QP";

/// A builder for a QP, which [`Pd::rc_qp`](crate::Pd::rc_qp) and its siblings return.
///
/// The device may round each size up, and [`QpHandle::caps`] tells what it became. A safe queue
/// holds exactly as many requests as were asked for, and its CQ must have room for them all.
///
/// It corresponds to `ibv_qp_init_attr` in C.
///
/// # Examples
///
/// ```
/// # let simulator = verbs_sim::Simulator::new("sim:mlx5")?;
/// # let device = verbs_core::Device::<verbs_mlx5::Mlx5>::open(&simulator.device_info())?;
/// # let pd = device.alloc_pd()?;
/// # let cq = device.cq(1024).create()?;
/// let qp = pd.rc_qp(cq.handle()).send_depth(100).send_sges(2).max_inline(64).create()?;
/// assert!(qp.caps().max_send_wr >= 100 && qp.caps().max_inline_data >= 64);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
#[must_use]
#[doc(alias = "ibv_qp_init_attr")]
pub struct QpBuilder<P: Provider, K, L: Level = Raw> {
    pub(super) pd: Pd<P>,
    send_cq: CqHandle<P, L>,
    recv_cq: CqHandle<P, L>,
    /// Not called `srq`, or a call of that method on a safe builder would be blamed on the field.
    pub(crate) shared_queue: Option<SrqHandle<P>>,
    pub(super) caps: QpCaps,
    pub(super) role: Role,
    max_tso_header: u16,
    port: Option<u8>,
    self_loopback: bool,
    pub(super) settings: Settings,
    options: P::QpOptions,
    kind: PhantomData<K>,
}

impl<P: Provider, K: Kind, L: Level> QpBuilder<P, K, L> {
    pub(crate) fn new(pd: &Pd<P>, cq: CqHandle<P, L>, qkey: Option<u32>) -> Self {
        Self {
            pd: pd.clone(),
            send_cq: cq.clone(),
            recv_cq: cq,
            shared_queue: None,
            caps: QpCaps { max_send_wr: 64, max_recv_wr: 64, ..QpCaps::default() },
            max_tso_header: 0,
            role: Role::Both,
            port: None,
            self_loopback: false,
            settings: Settings {
                pkey_index: 0,
                qkey,
                access: Access::REMOTE,
                gid: GidChoice::Best,
                psn: None,
            },
            options: P::QpOptions::default(),
            kind: PhantomData,
        }
    }

    /// Sets how many sends may be outstanding, which C calls `max_send_wr`. The default is 64.
    pub fn send_depth(mut self, requests: u32) -> Self {
        self.caps.max_send_wr = requests;
        self
    }

    /// Sets how many receives may be outstanding, which C calls `max_recv_wr`. The default is 64.
    pub fn recv_depth(mut self, requests: u32) -> Self {
        self.caps.max_recv_wr = requests;
        self
    }

    /// Sets the most SGEs that a send may have. The default is 1.
    pub fn send_sges(mut self, sges: u32) -> Self {
        self.caps.max_send_sge = sges;
        self
    }

    /// Sets the most SGEs that a receive may have. The default is 1.
    pub fn recv_sges(mut self, sges: u32) -> Self {
        self.caps.max_recv_sge = sges;
        self
    }

    /// Sets the most bytes that an inline send may have. The default is 0.
    pub fn max_inline(mut self, bytes: u32) -> Self {
        self.caps.max_inline_data = bytes;
        self
    }

    /// Turns TCP segmentation offload on, for headers of up to `bytes`.
    pub fn max_tso_header(self, bytes: u16) -> Self {
        Self { max_tso_header: bytes, ..self }
    }

    /// Makes its receives complete on another CQ than its sends.
    pub fn recv_cq(self, recv_cq: CqHandle<P, L>) -> Self {
        Self { recv_cq, ..self }
    }

    /// Sets the port. The default is 1, or for a raw packet QP the first Ethernet port.
    pub fn port(self, port: u8) -> Self {
        Self { port: Some(port), ..self }
    }

    /// Chooses which of the port's GIDs to send from. The default is [`GidChoice::Best`].
    ///
    /// The [connection manager](crate::cm) replaces this with the GID of its local address.
    pub fn gid(mut self, choice: GidChoice) -> Self {
        self.settings.gid = choice;
        self
    }

    /// Sets the partition, by its index in the port's P_Key table. The default is 0.
    ///
    /// The [connection manager](crate::cm) replaces this with the partition of its local address's
    /// interface.
    pub fn pkey_index(mut self, index: u16) -> Self {
        self.settings.pkey_index = index;
        self
    }

    /// Sets the sequence number of the first packet, of which 24 bits count. The default is random,
    /// and is drawn again at each reset. The [connection manager](crate::cm) always draws its own.
    pub fn psn(mut self, psn: u32) -> Self {
        self.settings.psn = Some(psn & PSN_MASK);
        self
    }

    /// Sets the options that only one vendor's devices have.
    pub fn options(self, options: impl Into<P::QpOptions>) -> Self {
        Self { options: options.into(), ..self }
    }

    /// Creates the QP in the state [`Init`], in which receives can already be posted.
    ///
    /// # Errors
    ///
    /// - [`Unsupported`](crate::ErrorKind::Unsupported) if the device lacks this type of QP, TSO,
    ///   or the options that were asked for.
    /// - [`InvalidInput`](crate::ErrorKind::InvalidInput) if a size or the port is beyond the
    ///   device's limits, if its CQs or SRQ are from another `Device`, or if a safe CQ is too small
    ///   for its queues.
    /// - [`Busy`](crate::ErrorKind::Busy) if a safe CQ has room only after its next poll, which
    ///   releases dropped QPs.
    /// - [`LockedMemory`](crate::ErrorKind::LockedMemory) if its rings exceed the limit on locked
    ///   memory.
    /// - [`PermissionDenied`](crate::ErrorKind::PermissionDenied) if a raw packet QP or its Q_Key
    ///   needs `CAP_NET_RAW`.
    /// - [`StateChange`](crate::ErrorKind::StateChange) if the kernel refuses its port or
    ///   partition.
    pub fn create(self) -> Result<Qp<P, K, Init, L>> {
        let qp = self.build(|_, _| Ok(None))?;
        qp.initialize()?;
        Ok(qp)
    }

    /// Creates the QP in the reset state, unless `target` describes how it is to receive on its port.
    pub(super) fn build<S: Send + 'static>(
        self,
        target: impl FnOnce(&Self, u8) -> Result<Option<TargetSpec>>,
    ) -> Result<Qp<P, K, S, L>> {
        self.check_parents()?;
        if !self.pd.device().has_qp_type(K::TYPE) {
            return Err(Error::unsupported(CREATE, format!("the device has no {} QPs", K::TYPE)));
        }
        let (port, link_layer) = self.choose_port()?;
        let target = target(&self, port)?.map(Arc::new);
        self.check_role(target.is_some())?;
        let profile = self.pd.device().qp_profile(K::TYPE);
        let spec = QpSpec {
            id: ObjectId::unique(),
            qp_type: K::TYPE,
            pd: self.pd.id,
            send_cq: self.send_cq.shared.object.handle(),
            recv_cq: self.recv_cq.shared.object.handle(),
            srq: self.shared_queue.as_ref().map(|srq| srq.0.object.handle()),
            link_layer,
            caps: QpCaps { in_order: profile.in_order, ..self.wanted_caps()? },
            self_loopback: self.self_loopback,
            target,
        };
        let (mut sends, send_reservation) =
            room_on(&self.send_cq, &self.pd, spec.caps.max_send_wr)?;
        let (receives, recv_reservation) = room_on(&self.recv_cq, &self.pd, spec.caps.max_recv_wr)?;
        let links = QpLinks {
            send_cq: &*self.send_cq.link,
            recv_cq: &*self.recv_cq.link,
            srq: self.shared_queue.as_ref().map(|srq| &srq.0.link),
        };
        let device = self.pd.device().clone();
        let new = device.provider().create_qp(&spec, links, &self.options);
        let new = new.map_err(|error| self.pd.object.confirm(error))?;
        if new.caps.in_order {
            L::trust_order(&mut sends, &profile);
        }

        let cqs = [self.send_cq.shared, self.recv_cq.shared];
        let parents = cqs
            .iter()
            .map(|cq| &cq.object)
            .chain(self.shared_queue.iter().map(|srq| &srq.0.object));
        let reservations = [send_reservation, recv_reservation].into_iter().flatten().collect();
        let reservations = Arc::new(Mutex::new(reservations));
        let holds = new.memory.into_iter().chain([reservations.clone() as Hold]);
        let holds = holds.chain(parents.map(|parent| parent.clone() as Hold));
        let object = self.pd.object.child(ObjectKind::Qp, new.handle, holds.collect());
        let handle = QpHandle {
            generation: Mutex::new(Generation::new(&object)),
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
            reservations,
            has_srq: spec.srq.is_some(),
            retired: None,
        };
        let identity = Mutex::new(Identity::new(&self.settings));
        let shared = Arc::new(Shared { handle, settings: self.settings, device, identity });
        let receiver = new.recv.map(|engine| Receiver::new(engine, new.caps.max_recv_sge));
        let send = SendQueue::new(new.send, sends, shared.clone());
        Ok(Qp::new(send, RecvQueue::new(receiver, (receives, spec.caps.max_recv_wr), shared)))
    }

    fn check_parents(&self) -> Result<()> {
        let cqs = [&self.send_cq, &self.recv_cq].map(|cq| &cq.shared.object);
        let mut parents = cqs.into_iter().chain(self.shared_queue.iter().map(|srq| &srq.0.object));
        if !parents.all(|parent| parent.shares_context_with(&self.pd.object)) {
            return Err(Error::invalid(
                CREATE,
                "its CQs and SRQ must come from the same `Device` as its PD",
            ));
        }
        match self.shared_queue.as_ref().and_then(|srq| srq.0.only_cq) {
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
            return Ok((port, device.addressing(port)?.link_layer));
        }
        for port in self.port.map_or(1..=device.attr().ports, |port| port..=port) {
            if device.addressing(port)?.link_layer == LinkLayer::Ethernet {
                return Ok((port, LinkLayer::Ethernet));
            }
        }
        Err(Error::unsupported(CREATE, "raw packets need an Ethernet port"))
    }

    fn wanted_caps(&self) -> Result<QpCaps> {
        let attr = self.pd.device().attr();
        let asked = self.caps;
        let receives = self.shared_queue.is_none() && self.role != Role::Initiator;
        let own_receives = |size: u32| if receives { size.max(1) } else { 0 };
        let own_sends = |size: u32| if self.role == Role::Target { 0 } else { size.max(1) };
        let mut caps = QpCaps {
            max_send_wr: own_sends(asked.max_send_wr),
            max_send_sge: own_sends(asked.max_send_sge),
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
    pd: &Pd<P>,
    depth: u32,
) -> Result<(L::Queue, Option<Hold>)> {
    let reserve = || L::queue(&cq.level, pd.name, depth);
    let reserved = reserve().or_else(|_| {
        cq.shared.purge_if_lent();
        reserve()
    });
    reserved.map_err(|error| match cq.shared.has_retired() {
        true => {
            Error::new(ErrorKind::Busy, CREATE, "its CQ has no room while it holds dropped QPs")
                .with_cure("poll the CQ, or yield to the task that awaits it, and try again")
        }
        false => error,
    })
}

impl<P: Provider, K: Kind> QpBuilder<P, K, Raw> {
    /// Makes the QP take its receives from an SRQ, in place of a receive queue of its own. A
    /// builder on a safe CQ has [`safe_srq`](Self::safe_srq).
    pub fn srq(self, srq: SrqHandle<P>) -> Self {
        Self { shared_queue: Some(srq), ..self }
    }
}

impl<P: Provider, L: Level> QpBuilder<P, RawPacket, L> {
    /// Lets the QP receive frames that were sent through the same [`Device`](crate::Device), if
    /// they match its flow rules. An mlx5 device holds such frames back otherwise, and mlx4 always
    /// delivers them.
    pub fn self_loopback(self) -> Self {
        Self { self_loopback: true, ..self }
    }
}

impl<P: Provider, K: Connected, L: Level> QpBuilder<P, K, L> {
    /// Limits what the peer may ask of this QP, which C calls `qp_access_flags`. By default it may
    /// ask anything, and gets only what each region or window allows.
    ///
    /// siw's driver does not enforce this limit. There, keep regions that a peer must not reach in
    /// another PD.
    pub fn peer_access(mut self, access: Access) -> Self {
        self.settings.access = access & Access::REMOTE;
        self
    }
}
