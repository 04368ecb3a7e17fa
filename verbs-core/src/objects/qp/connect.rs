//! Taking a QP through its states.

use std::sync::Arc;

use super::Qp;
use super::handle::Identity;
use super::source::own_route;
use crate::contract::{Provider, RecvEngine, SendEngine};
use crate::objects::cq::sealed::ResetQp;
use crate::objects::{CqsOfQp, Device, Level};
use crate::values::kind::{Connected, Kind, Unconnected};
use crate::values::state::{Init, Ready, Receiving};
use crate::values::{
    Access, Ece, Endpoint, Error, ErrorKind, QpAttributes, QpChange, QpState, Reads, Result,
    Tuning, lock,
};

const CONNECT: &str = "connect a QP";

impl<P: Provider, K: Kind, S, L: Level> Qp<P, K, S, L> {
    /// Returns the device that it belongs to.
    pub fn device(&self) -> &Device<P> {
        &self.send.qp.device
    }

    /// Empties both queues and returns the QP to [`Init`], with the same number. Its completions
    /// are removed from `cqs` at once, so that none can be mistaken for that of a later request.
    /// Only the receives that it had taken from an SRQ come back, as flushed. It gets a new PSN and
    /// chooses its GID again, so exchange endpoints anew.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if `cqs` lacks one of the QP's CQs. The QP
    /// can then be [recovered](Error::recover).
    /// [`Unsupported`](crate::ErrorKind::Unsupported) if the driver cannot reset a QP, as on iWARP.
    /// It is then dropped.
    pub fn reset(mut self, mut cqs: impl CqsOfQp) -> Result<Qp<P, K, Init, L>> {
        if let Err(error) = self.check_halves("reset a QP") {
            return Err(self.spare(error));
        }
        let its_cqs = self.cq_ids();
        if !its_cqs.iter().all(|&cq| cqs.includes(cq)) {
            return Err(
                self.spare(Error::invalid("reset a QP", "the CQs given are not the QP's own"))
            );
        }
        self.begin_new_generation();
        self.give_up_srq_receive();
        self.change(&QpChange::to(QpState::Reset))?;
        let with_srq = self.has_srq.then(|| self.object.clone());
        cqs.purge(&ResetQp { number: self.number, cqs: its_cqs, with_srq });
        *lock(&self.send.qp.identity) = Identity::new(&self.send.qp.settings);
        self.send.engine.restart();
        self.recv.engine().into_iter().for_each(RecvEngine::restart);
        L::restart(&mut self.send.level);
        L::restart(&mut self.recv.level);
        let qp = self.into_state();
        qp.initialize()?;
        Ok(qp)
    }

    /// Applies a change, and lets the receive queue know when it may go ahead.
    pub(crate) fn advance(&mut self, change: &QpChange) -> Result<()> {
        self.check_halves("change a QP's state")?;
        self.change(change)?;
        if change.state == QpState::Receiving {
            self.recv.engine().into_iter().for_each(RecvEngine::start);
        }
        Ok(())
    }

    /// Its queues are lent by `&mut`, so one may have been swapped for that of another QP, which
    /// goes on running and must not be restarted.
    pub(crate) fn check_halves(&self, verb: &'static str) -> Result<()> {
        if Arc::ptr_eq(&self.send.qp, &self.recv.qp) {
            return Ok(());
        }
        Err(Error::invalid(verb, "its two queues belong to different QPs"))
    }

    /// What the peer may ask, as far as the QP's type and device have it.
    pub(crate) fn peer_access(&self) -> Option<Access> {
        let access = self.send.qp.settings.access & self.profile.peer_access;
        self.if_taken(QpAttributes::ACCESS, access)
    }

    /// `value`, if the provider declares that this type of QP takes such an attribute.
    fn if_taken<T>(&self, attribute: QpAttributes, value: T) -> Option<T> {
        self.profile.attributes.contains(attribute).then_some(value)
    }

    fn change_to_send(&self, tuning: &Tuning, reads: Reads) -> QpChange {
        QpChange {
            send_psn: self.if_taken(QpAttributes::SEND_PSN, lock(&self.send.qp.identity).psn),
            max_reads_issued: self.if_taken(QpAttributes::MAX_READS_ISSUED, reads.issued),
            ack_timeout: self.if_taken(QpAttributes::ACK_TIMEOUT, tuning.ack_timeout),
            retries: self.if_taken(QpAttributes::RETRIES, tuning.retries),
            rnr_retries: self.if_taken(QpAttributes::RNR_RETRIES, tuning.rnr_retries),
            ..QpChange::to(QpState::Ready)
        }
    }
}

impl<P: Provider, K: Kind, L: Level> Qp<P, K, Init, L> {
    /// Asks for the peer's options for enhanced connection establishment. The device takes what it
    /// has of them when the QP is connected. Until then, [`ece`](crate::QpHandle::ece) shows none.
    ///
    /// It corresponds to `ibv_set_ece` in C.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](crate::ErrorKind::Unsupported) if the device has no ECE, and
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if the options are another vendor's. The QP
    /// can be connected without them in both cases.
    #[doc(alias = "ibv_set_ece")]
    pub fn set_ece(&self, peers: Ece) -> Result<()> {
        let ours = self.ece()?.vendor_id;
        if peers.vendor_id != ours {
            let cause = format!("they are vendor {:#x}'s, and not {ours:#x}'s", peers.vendor_id);
            return Err(Error::invalid("set a QP's ECE options", cause));
        }
        self.object.control().set_ece(self.object.handle(), peers)
    }

    pub(super) fn initialize(&self) -> Result<()> {
        let settings = &self.send.qp.settings;
        self.change(&QpChange {
            port: Some(self.port),
            pkey_index: self.if_taken(QpAttributes::PKEY_INDEX, settings.pkey_index),
            qkey: settings.qkey,
            access: self.peer_access(),
            ..QpChange::to(QpState::Init)
        })
    }
}

impl<P: Provider, K: Connected, L: Level> Qp<P, K, Init, L> {
    /// Connects the QP to `peer`, by moving it through RTR to RTS. The peer must do the same before
    /// anything is sent to it.
    ///
    /// It corresponds to `ibv_modify_qp` in C.
    ///
    /// # Errors
    ///
    /// - [`Unsupported`](crate::ErrorKind::Unsupported) on iWARP, which needs the [connection
    ///   manager](crate::cm).
    /// - [`PortDown`](crate::ErrorKind::PortDown) if the port is not active.
    /// - [`NoGid`](crate::ErrorKind::NoGid) or [`Unreachable`](crate::ErrorKind::Unreachable) if
    ///   there is no route to the peer.
    /// - [`InvalidInput`](crate::ErrorKind::InvalidInput) if the peer's QP number or PSN exceeds 24
    ///   bits.
    /// - [`StateChange`](crate::ErrorKind::StateChange) if the kernel refuses the attributes.
    ///
    /// After `InvalidInput` or `NoGid` the QP can be [recovered](Error::recover). Otherwise it is
    /// dropped.
    #[doc(alias = "ibv_modify_qp")]
    pub fn connect(self, peer: &Endpoint) -> Result<Qp<P, K, Ready, L>> {
        self.connect_with(peer, &Tuning::default())
    }

    /// Does the same as [`connect`](Self::connect), with other timeouts, retry counts or
    /// priorities.
    ///
    /// # Errors
    ///
    /// The same as [`connect`](Self::connect), and [`InvalidInput`](crate::ErrorKind::InvalidInput)
    /// if a field of `tuning` is out of range.
    pub fn connect_with(self, peer: &Endpoint, tuning: &Tuning) -> Result<Qp<P, K, Ready, L>> {
        self.ready_to_receive(peer, tuning)?.ready_to_send(tuning)
    }

    /// Connects two QPs of this process to each other.
    ///
    /// # Errors
    ///
    /// The same as [`connect`](Self::connect).
    #[allow(clippy::type_complexity)] // Twice the same type.
    pub fn connect_pair(self, other: Self) -> Result<(Qp<P, K, Ready, L>, Qp<P, K, Ready, L>)> {
        let tuning = Tuning::default();
        let changes = || {
            let (mut ours, mut theirs) = (self.endpoint()?, other.endpoint()?);
            if ours.address.gid.is_some() != theirs.address.gid.is_some() {
                (ours, theirs) = (self.global_endpoint()?, other.global_endpoint()?);
            }
            Ok((
                self.change_to_receive(&theirs, &tuning)?,
                other.change_to_receive(&ours, &tuning)?,
            ))
        };
        match changes() {
            Ok((ours, theirs)) => Ok((
                self.receive_with(&ours)?.ready_to_send(&tuning)?,
                other.receive_with(&theirs)?.ready_to_send(&tuning)?,
            )),
            Err(error) if is_refusal(&error) => Err(other.spare(self.spare(error))),
            Err(error) => Err(error),
        }
    }

    /// Moves the QP to RTR, which is the first half of connecting. That is enough for a QP that
    /// only responds to its peer.
    ///
    /// # Errors
    ///
    /// The same as [`connect_with`](Self::connect_with).
    pub fn ready_to_receive(
        self,
        peer: &Endpoint,
        tuning: &Tuning,
    ) -> Result<Qp<P, K, Receiving, L>> {
        match self.change_to_receive(peer, tuning) {
            Ok(change) => self.receive_with(&change),
            Err(error) if is_refusal(&error) => Err(self.spare(error)),
            Err(error) => Err(error),
        }
    }

    fn receive_with(mut self, change: &QpChange) -> Result<Qp<P, K, Receiving, L>> {
        match self.advance(change) {
            Ok(()) => Ok(self.into_state()),
            // The kernel looks for the source GID before it changes anything.
            Err(error) if error.kind() == ErrorKind::NoGid => Err(self.spare(error)),
            Err(error) => Err(error),
        }
    }

    /// Checks all that can be checked without changing the QP.
    fn change_to_receive(&self, peer: &Endpoint, tuning: &Tuning) -> Result<QpChange> {
        self.check_halves(CONNECT)?;
        let reads = tuning.check(self.device().attr())?;
        if self.device().is_iwarp() {
            let cause = "an iWARP connection starts as a TCP connection";
            return Err(Error::unsupported(CONNECT, cause).with_cure("use the connection manager"));
        }
        if (peer.qp_num | peer.psn) >> 24 != 0 {
            let cause =
                format!("the peer's QP {:#x} or PSN {:#x} exceeds 24 bits", peer.qp_num, peer.psn);
            return Err(Error::invalid(CONNECT, cause));
        }
        let port = self.device().active_port(CONNECT, self.port)?;
        tuning.check_hop_limit(CONNECT, port.link_layer)?;
        let route = tuning.route.map_or_else(|| self.connection_route(&port, &peer.address), Ok)?;
        self.device().check_route(CONNECT, &route)?;
        if route.port != self.port {
            let cause =
                format!("the route leaves by port {}, and the QP is on {}", route.port, self.port);
            return Err(Error::invalid(CONNECT, cause));
        }
        Ok(QpChange {
            route: Some(tuning.adjust(route)?),
            mtu: Some(peer.mtu.map_or(port.active_mtu, |theirs| theirs.min(port.active_mtu))),
            peer_qp_num: Some(peer.qp_num),
            recv_psn: Some(peer.psn),
            max_reads_served: self.if_taken(QpAttributes::MAX_READS_SERVED, reads.served),
            rnr_timer: self.if_taken(QpAttributes::RNR_TIMER, tuning.rnr_timer),
            ..QpChange::to(QpState::Receiving)
        })
    }
}

/// Whether an error from before any change is the fault of an argument.
fn is_refusal(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::NoGid | ErrorKind::Unsupported)
}

impl<P: Provider, K: Connected, L: Level> Qp<P, K, Receiving, L> {
    /// Moves the QP to RTS, which is the second half of connecting.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if a field of `tuning` is out of range, and
    /// [`StateChange`](crate::ErrorKind::StateChange) if the kernel refuses the attributes.
    pub fn ready_to_send(mut self, tuning: &Tuning) -> Result<Qp<P, K, Ready, L>> {
        let reads = match tuning.check(self.device().attr()) {
            Ok(reads) => reads,
            Err(error) => return Err(self.spare(error)),
        };
        self.advance(&self.change_to_send(tuning, reads))?;
        Ok(self.into_state())
    }
}

impl<P: Provider, K: Unconnected, L: Level> Qp<P, K, Init, L> {
    /// Moves a datagram, initiator or raw packet QP through RTR to RTS, so that it receives and sends.
    ///
    /// # Errors
    ///
    /// [`PortDown`](crate::ErrorKind::PortDown) if the port is not active, and
    /// [`StateChange`](crate::ErrorKind::StateChange) if the kernel refuses.
    pub fn activate(self) -> Result<Qp<P, K, Ready, L>> {
        self.activate_tuned(None)
    }

    /// Does the same as [`activate`](Self::activate), and sets `rnr_retries` on a type of QP that
    /// retries, such as efa's SRD. Without this the device chooses that count. An
    /// [initiator](crate::kind::Initiator) also takes `ack_timeout`, `retries` and `max_reads`. No
    /// other field of `tuning` applies to an unconnected QP.
    ///
    /// # Errors
    ///
    /// The same as [`activate`](Self::activate), [`InvalidInput`](crate::ErrorKind::InvalidInput)
    /// if a field of `tuning` is out of range, and [`Unsupported`](crate::ErrorKind::Unsupported)
    /// if the device's retries cannot be set.
    pub fn activate_with(self, tuning: &Tuning) -> Result<Qp<P, K, Ready, L>> {
        let is_routed =
            tuning.route.is_some() || tuning.hop_limit.is_some() || tuning.flow_label.is_some();
        let checked = match is_routed {
            true => {
                Err(Error::invalid("activate a QP", "a datagram's route is its address handle's"))
            }
            false => tuning.check(self.device().attr()),
        };
        if let Err(error) = checked {
            return Err(self.spare(error));
        }
        self.activate_tuned(Some(tuning))
    }

    fn activate_tuned(mut self, tuning: Option<&Tuning>) -> Result<Qp<P, K, Ready, L>> {
        let port = self.device().active_port("activate a QP", self.port)?;
        let takes = |attribute| self.profile.attributes.contains(attribute);
        // A type that resends as RC does has no defaults in the device.
        let sets_rnr_retries = tuning.is_some() || takes(QpAttributes::RETRIES);
        let tuning = tuning.cloned().unwrap_or_default();
        let reads = tuning.check(self.device().attr())?;
        let route = || own_route(self.device(), self.port, &port, &self.send.qp.settings.gid);
        self.advance(&QpChange {
            route: takes(QpAttributes::ROUTE).then(route).transpose()?,
            mtu: self.if_taken(QpAttributes::MTU, port.active_mtu),
            ..QpChange::to(QpState::Receiving)
        })?;
        let mut change = self.change_to_send(&tuning, reads);
        change.rnr_retries.take_if(|_| !sets_rnr_retries);
        self.advance(&change)?;
        Ok(self.into_state())
    }
}
