//! A listener or one end of a connection, and what it makes of a QP.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Instant;

use rustix::io::{Errno, Result};

use super::addressing::{Place, gid_of};
use super::handshake::Message;
use crate::kernel::Kernel;
use crate::nic::{Access, Port, QpState};
use crate::uapi::{ib_uverbs_ah_attr, ib_uverbs_qp_attr};
use crate::verbs::ibv_qp_attr_mask as Mask;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    Idle,
    Bound,
    Listening,
    Resolving,
    Resolved,
    Routed,
    RequestSent,
    RequestReceived,
    ReplySent,
    ReplyReceived,
    Established,
    DisconnectSent,
    DisconnectReceived,
    /// It has been disconnected, and its last packets may still be on their way.
    Lingering,
    Ended,
    /// Its device has gone.
    Removed,
}

/// What one end tells the other of its QP.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Offer {
    pub(super) qp_num: u32,
    pub(super) first_psn: u32,
    pub(super) reads_served: u8,
    pub(super) reads_issued: u8,
    pub(super) retries: u8,
    pub(super) rnr_retries: u8,
    pub(super) has_srq: bool,
    pub(super) flow_control: bool,
}

pub(super) struct Identifier {
    pub(super) file: i32,
    /// The user's name for it, which its events carry.
    pub(super) owner: u64,
    pub(super) events_read: u32,
    pub(super) phase: Phase,
    pub(super) deadline: Option<Instant>,
    pub(super) unsent: Option<Message>,
    pub(super) local: SocketAddr,
    pub(super) peer: SocketAddr,
    pub(super) place: Option<Place>,
    pub(super) holds_port: bool,
    pub(super) shares_port: bool,
    /// How many unread requests a listener may have.
    pub(super) backlog: usize,
    pub(super) traffic_class: u8,
    pub(super) peer_lid: u16,
    /// The identifier at the other end.
    pub(super) remote: Option<u32>,
    pub(super) ours: Offer,
    pub(super) theirs: Offer,
}

impl Identifier {
    pub(super) fn new(file: i32, owner: u64) -> Self {
        let nowhere = SocketAddr::new(IpAddr::V4(Ipv4Addr::UNSPECIFIED), 0);
        Self {
            file,
            owner,
            events_read: 0,
            phase: Phase::Idle,
            deadline: None,
            unsent: None,
            local: nowhere,
            peer: nowhere,
            place: None,
            holds_port: false,
            shares_port: false,
            backlog: 0,
            traffic_class: 0,
            peer_lid: 0,
            remote: None,
            ours: Offer::default(),
            theirs: Offer::default(),
        }
    }

    /// The later offer decides how many reads each end may have under way.
    pub(super) fn hear(&mut self, theirs: Offer) {
        self.theirs = theirs;
        (self.ours.reads_served, self.ours.reads_issued) =
            (theirs.reads_issued, theirs.reads_served);
    }

    /// What its QP needs on the way to a state.
    pub(super) fn qp_attributes(&self, hosts: &[Kernel], state: u32) -> Result<ib_uverbs_qp_attr> {
        const MTU_4096: u32 = 5;
        /// Twice the time for which a packet may live on RoCE.
        const ACK_TIMEOUT: u8 = 17;

        let place = self.place.ok_or(Errno::INVAL)?;
        let mut attr = ib_uverbs_qp_attr { qp_state: state, ..Default::default() };
        let state = u8::try_from(state).ok().and_then(QpState::new).ok_or(Errno::INVAL)?;
        let knows_peer = (Phase::RequestReceived..=Phase::Established).contains(&self.phase);
        let first_step = Mask::IBV_QP_STATE
            | Mask::IBV_QP_ACCESS_FLAGS
            | Mask::IBV_QP_PKEY_INDEX
            | Mask::IBV_QP_PORT;
        let mask = match state {
            _ if self.phase < Phase::RequestSent => {
                attr.port_num = place.port.number();
                first_step
            }
            QpState::Init if self.phase <= Phase::Established => {
                attr.port_num = place.port.number();
                attr.qp_access_flags = Access::IB_UVERBS_ACCESS_REMOTE_WRITE;
                let reads =
                    Access::IB_UVERBS_ACCESS_REMOTE_READ | Access::IB_UVERBS_ACCESS_REMOTE_ATOMIC;
                attr.qp_access_flags.set(reads, self.ours.reads_served > 0);
                first_step
            }
            QpState::ReadyToReceive if knows_peer => {
                attr.ah_attr = self.path(hosts, place)?;
                attr.path_mtu = MTU_4096;
                (attr.dest_qp_num, attr.rq_psn) = (self.theirs.qp_num, self.theirs.first_psn);
                attr.max_dest_rd_atomic = self.ours.reads_served;
                Mask::IBV_QP_STATE
                    | Mask::IBV_QP_AV
                    | Mask::IBV_QP_PATH_MTU
                    | Mask::IBV_QP_DEST_QPN
                    | Mask::IBV_QP_RQ_PSN
                    | Mask::IBV_QP_MAX_DEST_RD_ATOMIC
                    | Mask::IBV_QP_MIN_RNR_TIMER
            }
            QpState::ReadyToSend if knows_peer => {
                (attr.sq_psn, attr.timeout) = (self.ours.first_psn, ACK_TIMEOUT);
                (attr.retry_cnt, attr.rnr_retry) = (self.ours.retries, self.theirs.rnr_retries);
                attr.max_rd_atomic = self.ours.reads_issued;
                Mask::IBV_QP_STATE
                    | Mask::IBV_QP_SQ_PSN
                    | Mask::IBV_QP_TIMEOUT
                    | Mask::IBV_QP_RETRY_CNT
                    | Mask::IBV_QP_RNR_RETRY
                    | Mask::IBV_QP_MAX_QP_RD_ATOMIC
            }
            _ => return Err(Errno::INVAL),
        };
        Ok(ib_uverbs_qp_attr { qp_attr_mask: mask.bits(), ..attr })
    }

    fn path(&self, hosts: &[Kernel], place: Place) -> Result<ib_uverbs_ah_attr> {
        const HOP_LIMIT: u8 = 64;
        let (port_num, dlid) = (place.port.number(), self.peer_lid);
        let mut path = ib_uverbs_ah_attr { port_num, dlid, ..Default::default() };
        if place.port == Port::Ethernet {
            let source = hosts[place.host].nic.own.index_of(gid_of(self.local.ip()));
            path.is_global = 1;
            path.grh.sgid_index = source.ok_or(Errno::ADDRNOTAVAIL)?;
            path.grh.dgid = gid_of(self.peer.ip());
            (path.grh.hop_limit, path.grh.traffic_class) = (HOP_LIMIT, self.traffic_class);
        }
        Ok(path)
    }
}
