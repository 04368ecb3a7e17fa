//! Taking a QP through its states.

use std::sync::Arc;

use super::Qp;
use crate::contract::{Provider, RecvEngine, SendEngine};
use crate::objects::cq::sealed::ResetQp;
use crate::objects::{CqsOfQp, Device, Level};
use crate::values::kind::{Connected, Kind, Unconnected};
use crate::values::state::{Init, Ready, Receiving};
use crate::values::{
    Access, Address, Endpoint, Error, ErrorKind, GidChoice, GidEntry, GlobalRoute, LinkLayer,
    PortAttr, QpAttributes, QpChange, QpState, Result, Route, Tuning,
};

const CONNECT: &str = "connect a QP";

impl<P: Provider, K: Kind, S, L: Level> Qp<P, K, S, L> {
    /// Returns the device that it belongs to.
    pub fn device(&self) -> &Device<P> {
        &self.send.qp.device
    }

    /// Returns what a peer needs to connect to this QP. On InfiniBand it has no GID, unless the
    /// port needs one or one was chosen.
    ///
    /// # Errors
    ///
    /// [`PortDown`](crate::ErrorKind::PortDown) if the port is not active, and
    /// [`NoGid`](crate::ErrorKind::NoGid) if it has no suitable GID.
    pub fn endpoint(&self) -> Result<Endpoint> {
        self.describe(false)
    }

    /// Does the same as [`endpoint`](Self::endpoint), but always includes a GID. Answer with this
    /// if the peer's endpoint has a GID: its port may refuse packets without one, as that of a
    /// virtual function does.
    ///
    /// # Errors
    ///
    /// The same as [`endpoint`](Self::endpoint).
    pub fn global_endpoint(&self) -> Result<Endpoint> {
        self.describe(true)
    }

    fn describe(&self, with_gid: bool) -> Result<Endpoint> {
        let port = self.device().active_port("describe a QP to its peer", self.port)?;
        let gid = (with_gid || self.routes_globally(&port)).then(|| self.source()).transpose()?;
        let address = Address { lid: port.lid, gid: gid.map(|entry| entry.gid) };
        let endpoint = Endpoint::new(address, self.number, self.send.qp.settings.psn);
        Ok(Endpoint { mtu: Some(port.active_mtu), ..endpoint })
    }

    /// Returns the route from this QP's port and GID to `peer`, for
    /// [`Pd::create_ah`](crate::Pd::create_ah).
    ///
    /// # Errors
    ///
    /// [`PortDown`](crate::ErrorKind::PortDown) if the port is not active.
    /// [`NoGid`](crate::ErrorKind::NoGid) if the route needs a GID that either end lacks, or if the
    /// two GIDs differ in IP version.
    pub fn route_to(&self, peer: &Address) -> Result<Route> {
        self.route(&self.device().active_port("find a route", self.port)?, peer)
    }

    /// Empties both queues and returns the QP to [`Init`], with the same number. Its completions
    /// are removed from `cqs` at once, so that none can be mistaken for that of a later request.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if `cqs` lacks one of the QP's CQs, and
    /// [`Unsupported`](crate::ErrorKind::Unsupported) if the driver cannot reset a QP, as on iWARP.
    /// The QP is dropped in either case.
    pub fn reset(mut self, mut cqs: impl CqsOfQp) -> Result<Qp<P, K, Init, L>> {
        self.check_halves("reset a QP")?;
        let its_cqs = self.cqs.each_ref().map(|cq| cq.id);
        if !its_cqs.iter().all(|&cq| cqs.includes(cq)) {
            return Err(Error::invalid("reset a QP", "the CQs given are not the QP's own"));
        }
        self.begin_new_generation();
        self.change(&QpChange::to(QpState::Reset))?;
        cqs.purge(&ResetQp { number: self.number, cqs: its_cqs });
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
    fn check_halves(&self, verb: &'static str) -> Result<()> {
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

    fn routes_globally(&self, port: &PortAttr) -> bool {
        port.link_layer == LinkLayer::Ethernet
            || port.grh_required
            || self.send.qp.settings.gid != GidChoice::Best
    }

    fn source(&self) -> Result<&GidEntry> {
        let shared = &self.send.qp;
        if let Some(entry) = shared.source.get() {
            return Ok(entry);
        }
        let entry = shared.device.select_gid(self.port, &shared.settings.gid)?;
        Ok(shared.source.get_or_init(|| entry))
    }

    fn route(&self, port: &PortAttr, peer: &Address) -> Result<Route> {
        const VERB: &str = "find a route";
        let Some(destination) = peer.gid else {
            if port.link_layer == LinkLayer::InfiniBand && !port.grh_required {
                return Ok(Route::new(self.port, peer.lid, None));
            }
            let cause = format!("port {} routes by GID, and the peer gave none", self.port);
            return Err(Error::new(ErrorKind::NoGid, VERB, cause)
                .with_cure("have the peer choose a GID, or give its `global_endpoint`"));
        };
        let source = self.source()?;
        if source.gid.ip().is_ipv4() != destination.ip().is_ipv4() {
            let cause = format!(
                "our GID {} and the peer's {} differ in IP version",
                source.gid, destination
            );
            return Err(Error::new(ErrorKind::NoGid, VERB, cause)
                .with_cure("choose alike GIDs at both ends"));
        }
        let index = u8::try_from(source.index).map_err(|_| {
            Error::new(
                ErrorKind::NoGid,
                VERB,
                format!("a route cannot name GID index {}", source.index),
            )
        })?;
        Ok(Route::new(self.port, peer.lid, Some(GlobalRoute::new(index, destination))))
    }
}

impl<P: Provider, K: Kind, L: Level> Qp<P, K, Init, L> {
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
    /// The QP is dropped in each case.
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
        let mut ours = self.endpoint()?;
        let mut theirs = other.endpoint()?;
        if ours.address.gid.is_some() != theirs.address.gid.is_some() {
            ours = self.global_endpoint()?;
            theirs = other.global_endpoint()?;
        }
        Ok((self.connect(&theirs)?, other.connect(&ours)?))
    }

    /// Moves the QP to RTR, which is the first half of connecting. That is enough for a QP that
    /// only responds to its peer.
    ///
    /// # Errors
    ///
    /// The same as [`connect_with`](Self::connect_with).
    pub fn ready_to_receive(
        mut self,
        peer: &Endpoint,
        tuning: &Tuning,
    ) -> Result<Qp<P, K, Receiving, L>> {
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
        let mut route = self.route(&port, &peer.address)?;
        route.sl = tuning.sl;
        route.global.iter_mut().for_each(|global| global.traffic_class = tuning.traffic_class);
        self.advance(&QpChange {
            route: Some(route),
            mtu: Some(peer.mtu.map_or(port.active_mtu, |theirs| theirs.min(port.active_mtu))),
            peer_qp_num: Some(peer.qp_num),
            recv_psn: Some(peer.psn),
            max_reads_served: self.if_taken(QpAttributes::MAX_READS_SERVED, reads),
            rnr_timer: self.if_taken(QpAttributes::RNR_TIMER, tuning.rnr_timer),
            ..QpChange::to(QpState::Receiving)
        })?;
        Ok(self.into_state())
    }
}

impl<P: Provider, K: Connected, L: Level> Qp<P, K, Receiving, L> {
    /// Moves the QP to RTS, which is the second half of connecting.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if a field of `tuning` is out of range, and
    /// [`StateChange`](crate::ErrorKind::StateChange) if the kernel refuses the attributes.
    pub fn ready_to_send(mut self, tuning: &Tuning) -> Result<Qp<P, K, Ready, L>> {
        let reads = tuning.check(self.device().attr())?;
        self.advance(&QpChange {
            send_psn: Some(self.send.qp.settings.psn),
            max_reads_issued: self.if_taken(QpAttributes::MAX_READS_ISSUED, reads),
            ack_timeout: self.if_taken(QpAttributes::ACK_TIMEOUT, tuning.ack_timeout),
            retries: self.if_taken(QpAttributes::RETRIES, tuning.retries),
            rnr_retries: self.if_taken(QpAttributes::RNR_RETRIES, tuning.rnr_retries),
            ..QpChange::to(QpState::Ready)
        })?;
        Ok(self.into_state())
    }
}

impl<P: Provider, K: Unconnected, L: Level> Qp<P, K, Init, L> {
    /// Moves a datagram or raw packet QP through RTR to RTS, so that it receives and sends.
    ///
    /// # Errors
    ///
    /// [`PortDown`](crate::ErrorKind::PortDown) if the port is not active, and
    /// [`StateChange`](crate::ErrorKind::StateChange) if the kernel refuses.
    pub fn activate(self) -> Result<Qp<P, K, Ready, L>> {
        self.activate_retrying(None)
    }

    /// Does the same as [`activate`](Self::activate), and sets `rnr_retries` on a type of QP that
    /// retries, such as efa's SRD. Without this the device chooses that count. No other field of
    /// `tuning` applies to an unconnected QP.
    ///
    /// # Errors
    ///
    /// The same as [`activate`](Self::activate), [`InvalidInput`](crate::ErrorKind::InvalidInput)
    /// if a field of `tuning` is out of range, and [`Unsupported`](crate::ErrorKind::Unsupported)
    /// if the device's retries cannot be set.
    pub fn activate_with(self, tuning: &Tuning) -> Result<Qp<P, K, Ready, L>> {
        tuning.check(self.device().attr())?;
        let rnr_retries = self.if_taken(QpAttributes::RNR_RETRIES, tuning.rnr_retries);
        self.activate_retrying(rnr_retries)
    }

    fn activate_retrying(mut self, rnr_retries: Option<u8>) -> Result<Qp<P, K, Ready, L>> {
        self.device().active_port("activate a QP", self.port)?;
        self.advance(&QpChange::to(QpState::Receiving))?;
        let send_psn = self.if_taken(QpAttributes::SEND_PSN, self.send.qp.settings.psn);
        self.advance(&QpChange { send_psn, rnr_retries, ..QpChange::to(QpState::Ready) })?;
        Ok(self.into_state())
    }
}
