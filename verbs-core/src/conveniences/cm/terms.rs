//! What one end asks for: checking it, telling the peer, and setting the QP by it.

use verbs_abi::linux::v7_2::{ib_uverbs_qp_attr, rdma_ucm_conn_param};
use verbs_abi::rdma_core::v65::ibv_qp_attr_mask as Mask;

use super::Params;
use super::id::{Ends, Id};
use crate::contract::Provider;
use crate::objects::{Level, Qp};
use crate::values::kind::Rc;
use crate::values::state::Init;
use crate::values::{
    Access, Error, LinkLayer, Mtu, QpChange, QpState, Reads, Result, Route, Tuning,
};

/// The messages of a handshake.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Message {
    Request,
    Acceptance,
    Rejection,
}

impl Message {
    pub(super) fn verb(self) -> &'static str {
        match self {
            Self::Request => "connect",
            Self::Acceptance => "accept",
            Self::Rejection => "reject",
        }
    }

    pub(super) fn check_private_data(self, data: &[u8], ends: &Ends) -> Result<()> {
        let limit = match self {
            // It adds 4 bytes of its own, and counts them all in one byte.
            _ if ends.device.is_iwarp() && ends.device.is_siw() => 251,
            _ if ends.device.is_iwarp() => 255,
            Self::Request => 56,
            Self::Acceptance => 196,
            Self::Rejection => 148,
        };
        if data.len() <= limit {
            return Ok(());
        }
        let cause =
            format!("{} bytes of private data, and this message carries {limit}", data.len());
        Err(Error::invalid(self.verb(), cause))
    }
}

/// Parameters that have been checked against a QP and its route.
#[derive(Debug)]
pub(super) struct Terms {
    pub(super) tuning: Tuning,
    /// What the peer is told.
    pub(super) offer: rdma_ucm_conn_param,
}

impl Terms {
    /// It changes nothing. `allowed` is what the peer has offered, if it has.
    pub(super) fn new<P: Provider, L: Level>(
        message: Message,
        ends: &Ends,
        qp: &Qp<P, Rc, Init, L>,
        params: &Params,
        allowed: Option<Reads>,
    ) -> Result<Self> {
        let Params { private_data, tuning, .. } = params;
        let device = qp.device();
        message.check_private_data(private_data, ends)?;
        qp.check_halves(message.verb())?;
        // A caller's own node in front of the kernel's has only its name to go by.
        let is_wrapped = !device.info().is_kernels() && ends.device.is_kernels();
        let is_its_device = match is_wrapped {
            true => device.name() == ends.device.name(),
            false => device.info().is_same_device(&ends.device),
        };
        if !is_its_device || qp.port() != ends.port {
            let Ends { peer, port, .. } = ends;
            let cause = format!(
                "the QP is on {} port {}, and {peer} is reached by {} port {port}",
                device.name(),
                qp.port(),
                ends.device.name(),
            );
            return Err(Error::invalid(message.verb(), cause));
        }
        let reads = tuning.check(device.attr())?;
        check_effect(message, tuning, ends, device.addressing(ends.port)?.link_layer)?;
        let allowed = allowed.unwrap_or(reads);
        let mut offer = rdma_ucm_conn_param {
            qp_num: qp.number(),
            srq: (qp.caps().max_recv_wr == 0).into(),
            responder_resources: reads.served.min(allowed.served),
            initiator_depth: reads.issued.min(allowed.issued),
            retry_count: tuning.retries,
            rnr_retry_count: tuning.rnr_retries,
            private_data_len: private_data.len() as u8,
            valid: 1,
            ..Default::default()
        };
        offer.private_data[..private_data.len()].copy_from_slice(private_data);
        Ok(Self { tuning: tuning.clone(), offer })
    }

    /// Takes the QP to RTS as the kernel says, but for what this end has asked for.
    pub(super) fn make_ready<P: Provider, L: Level>(
        &self,
        qp: &mut Qp<P, Rc, Init, L>,
        attributes: impl Fn(QpState) -> Result<ib_uverbs_qp_attr>,
    ) -> Result<()> {
        let Self { tuning, offer } = self;
        let ours = |theirs: Option<u8>, ours| theirs.and(Some(ours));
        let at_most = |theirs: Option<u8>, ours| theirs.map(|theirs| theirs.min(ours));
        // An iWARP driver takes the last step itself.
        let steps = if qp.device().is_iwarp() { 2 } else { 3 };
        for state in [QpState::Init, QpState::Receiving, QpState::Ready].into_iter().take(steps) {
            let Some(it) = decode(state, &attributes(state)?) else { continue };
            qp.advance(&QpChange {
                access: it.access.zip(qp.peer_access()).map(|(theirs, ours)| theirs & ours),
                route: it.route.map(|route| tuning.adjust(route)).transpose()?,
                max_reads_served: at_most(it.max_reads_served, offer.responder_resources),
                max_reads_issued: at_most(it.max_reads_issued, offer.initiator_depth),
                rnr_timer: ours(it.rnr_timer, tuning.rnr_timer),
                ack_timeout: ours(it.ack_timeout, tuning.ack_timeout),
                retries: ours(it.retries, tuning.retries),
                rnr_retries: ours(it.rnr_retries, tuning.rnr_retries),
                ..it
            })?;
        }
        Ok(())
    }

    /// The last step of a client on InfiniBand or RoCE, once the server has accepted.
    pub(super) fn confirm<P: Provider, L: Level>(
        &self,
        id: &Id,
        qp: &mut Qp<P, Rc, Init, L>,
    ) -> Result<()> {
        self.make_ready(qp, |state| id.ucma().qp_attributes(id.number(), state))?;
        id.ucma().accept(id.number(), id.name, rdma_ucm_conn_param::default())
    }
}

/// Refuses each field that differs from its default, and that could not take effect.
fn check_effect(message: Message, tuning: &Tuning, ends: &Ends, link: LinkLayer) -> Result<()> {
    let usual = Tuning::default();
    let is_iwarp = ends.device.is_iwarp();
    let is_usual_timeout = [usual.ack_timeout, Params::ACK_TIMEOUT].contains(&tuning.ack_timeout);
    let has_header = tuning.hop_limit.is_some() || tuning.flow_label.is_some();
    let has_class = tuning.traffic_class != 0;
    let is_server = message == Message::Acceptance;
    let tcp = "iWARP leaves that to TCP";
    let no_rnr = "on iWARP a message that finds no receive ends the connection";
    let refusals = [
        (tuning.route.is_some(), "route", "the connection manager finds the route"),
        (is_iwarp && !is_usual_timeout, "ack_timeout", tcp),
        (is_iwarp && tuning.retries != usual.retries, "retries", tcp),
        (is_iwarp && ![0, usual.rnr_retries].contains(&tuning.rnr_retries), "rnr_retries", no_rnr),
        (is_iwarp && tuning.rnr_timer != usual.rnr_timer, "rnr_timer", no_rnr),
        (is_iwarp && tuning.sl != 0, "sl", "iWARP has no service levels"),
        (is_iwarp && has_header, "hop_limit or flow_label", tcp),
        (is_iwarp && has_class && ends.device.is_siw(), "traffic_class", "siw sets none"),
        (
            has_class && is_server && (is_iwarp || link != LinkLayer::Ethernet),
            "traffic_class",
            "only RoCE lets a server choose one for each connection",
        ),
        (
            has_header && link != LinkLayer::Ethernet,
            "hop_limit or flow_label",
            "the subnet manager chooses those",
        ),
    ];
    match refusals.into_iter().find(|refusal| refusal.0) {
        Some((_, field, why)) => {
            Err(Error::unsupported(message.verb(), format!("{field} cannot be set: {why}"))
                .with_cure("leave it at its default"))
        }
        None => tuning.check_hop_limit(message.verb(), link),
    }
}

fn decode(state: QpState, attr: &ib_uverbs_qp_attr) -> Option<QpChange> {
    let has = |bit| Mask::from_bits_retain(attr.qp_attr_mask).contains(bit);
    has(Mask::IBV_QP_STATE).then(|| QpChange {
        state,
        port: has(Mask::IBV_QP_PORT).then_some(attr.port_num),
        pkey_index: has(Mask::IBV_QP_PKEY_INDEX).then_some(attr.pkey_index),
        qkey: None,
        access: has(Mask::IBV_QP_ACCESS_FLAGS)
            .then(|| Access::from_bits_truncate(attr.qp_access_flags.bits())),
        route: has(Mask::IBV_QP_AV).then(|| Route::decode(&attr.ah_attr)),
        mtu: Mtu::from_code(attr.path_mtu as u8).filter(|_| has(Mask::IBV_QP_PATH_MTU)),
        peer_qp_num: has(Mask::IBV_QP_DEST_QPN).then_some(attr.dest_qp_num),
        recv_psn: has(Mask::IBV_QP_RQ_PSN).then_some(attr.rq_psn),
        send_psn: has(Mask::IBV_QP_SQ_PSN).then_some(attr.sq_psn),
        max_reads_served: has(Mask::IBV_QP_MAX_DEST_RD_ATOMIC).then_some(attr.max_dest_rd_atomic),
        max_reads_issued: has(Mask::IBV_QP_MAX_QP_RD_ATOMIC).then_some(attr.max_rd_atomic),
        rnr_timer: has(Mask::IBV_QP_MIN_RNR_TIMER).then_some(attr.min_rnr_timer),
        ack_timeout: has(Mask::IBV_QP_TIMEOUT).then_some(attr.timeout),
        retries: has(Mask::IBV_QP_RETRY_CNT).then_some(attr.retry_cnt),
        rnr_retries: has(Mask::IBV_QP_RNR_RETRY).then_some(attr.rnr_retry),
    })
}
