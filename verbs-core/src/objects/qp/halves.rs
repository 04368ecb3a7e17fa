//! Transports whose sending and receiving halves are separate QPs.

use super::builder::CREATE;
use super::source::own_route;
use super::{Qp, QpBuilder};
use crate::contract::Provider;
use crate::objects::{CqHandle, Level, Pd};
use crate::values::kind::{Initiator, Kind, Target};
use crate::values::state::Receiving;
use crate::values::{Error, QpCaps, QpChange, QpState, Result, TargetSpec, Tuning};

/// Which of the two queues a QP has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Both,
    Initiator,
    Target,
}

impl<P: Provider> Pd<P> {
    /// Returns a builder for a QP that only sends, such as mlx5's DCI. Its requests complete on `cq`.
    /// [`activate`](Qp::activate) makes it ready.
    pub fn initiator_qp<K: Initiator, L: Level>(&self, cq: CqHandle<P, L>) -> QpBuilder<P, K, L> {
        let mut builder = QpBuilder::new(self, cq, None).recv_depth(0);
        builder.role = Role::Initiator;
        builder
    }

    /// Returns a builder for a QP that serves every initiator that gives `key`, such as mlx5's DCT.
    /// Its receives complete on `cq`. Give it an SRQ, and end with [`listen`](QpBuilder::listen).
    pub fn target_qp<K: Target, L: Level>(
        &self,
        cq: CqHandle<P, L>,
        key: u32,
    ) -> QpBuilder<P, K, L> {
        let mut builder = QpBuilder::new(self, cq, Some(key)).send_depth(0);
        builder.role = Role::Target;
        builder
    }
}

impl<P: Provider, K: Kind, L: Level> QpBuilder<P, K, L> {
    /// Refuses the settings of a queue that the QP does not have.
    pub(super) fn check_role(&self, listens: bool) -> Result<()> {
        let QpCaps { max_send_wr, max_send_sge, max_inline_data, .. } = self.caps;
        let sends = max_send_wr | max_send_sge | max_inline_data != 0;
        let has_srq = self.shared_queue.is_some();
        let receives = has_srq || self.caps.max_recv_wr | self.caps.max_recv_sge != 0;
        let cause = match self.role {
            Role::Initiator if receives => "an initiator has no receive queue and no SRQ",
            Role::Target if !listens => "a target is made with `listen`",
            Role::Target if !has_srq => "a target needs an SRQ",
            Role::Target if sends => "a target has no send queue",
            _ => return Ok(()),
        };
        Err(Error::invalid(CREATE, cause))
    }
}

impl<P: Provider, K: Target, L: Level> QpBuilder<P, K, L> {
    /// Creates the target, which serves initiators at once. They need its
    /// [`endpoint`](Qp::endpoint) and its key.
    ///
    /// # Errors
    ///
    /// The same as [`create`](Self::create), [`InvalidInput`](crate::ErrorKind::InvalidInput) if it
    /// has no SRQ, [`PortDown`](crate::ErrorKind::PortDown) if the port is not active, and
    /// [`NoGid`](crate::ErrorKind::NoGid) if that has no suitable GID.
    pub fn listen(self) -> Result<Qp<P, K, Receiving, L>> {
        self.listen_with(&Tuning::default())
    }

    /// Does the same as [`listen`](Self::listen), with the `rnr_timer` of `tuning` and with its
    /// route for the responses. Its other fields are an initiator's.
    ///
    /// # Errors
    ///
    /// The same as [`listen`](Self::listen), [`InvalidInput`](crate::ErrorKind::InvalidInput) if a
    /// field of `tuning` is out of range, and [`Unsupported`](crate::ErrorKind::Unsupported) for a
    /// hop limit on RoCE.
    pub fn listen_with(self, tuning: &Tuning) -> Result<Qp<P, K, Receiving, L>> {
        self.build(|builder, port| {
            let (device, settings) = (builder.pd.device(), &builder.settings);
            tuning.check(device.attr())?;
            let attr = device.active_port(CREATE, port)?;
            tuning.check_hop_limit(CREATE, attr.link_layer)?;
            let own = || own_route(device, port, &attr, &settings.gid);
            let route = tuning.adjust(tuning.route.map_or_else(own, Ok)?)?;
            device.check_route(CREATE, &route)?;
            let init = QpChange {
                port: Some(port),
                pkey_index: Some(settings.pkey_index),
                access: Some(settings.access & device.qp_profile(K::TYPE).peer_access),
                ..QpChange::to(QpState::Init)
            };
            let receiving = QpChange {
                route: Some(route),
                mtu: Some(attr.active_mtu),
                rnr_timer: Some(tuning.rnr_timer),
                ..QpChange::to(QpState::Receiving)
            };
            Ok(settings.qkey.map(|key| TargetSpec { key, changes: [init, receiving] }))
        })
    }
}
