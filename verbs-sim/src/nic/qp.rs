//! The state of a queue pair and of a shared receive queue.

use std::time::Instant;

use super::keys::{Access, User};
use super::paging::Pending;
use super::port::{Path, Port};
use super::requester::RETRY_FOR_EVER;
use super::rings::{QpRings, ReceiveRing};
use super::work::Failure;

/// A transport.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum QpType {
    /// Reliable connection.
    Rc,
    /// Unreliable connection.
    Uc,
    /// Unreliable datagram.
    Ud,
    /// Ethernet frames.
    RawPacket,
    /// Sends, reads and writes to any peer, each acknowledged by itself. This is what the kernel
    /// makes of the driver's own QP type, unless the driver says otherwise.
    ReliableDatagram,
    /// The sending half of a dynamic connection.
    DynamicInitiator,
    /// Its receiving half, which serves any initiator that has its key.
    DynamicTarget,
}

impl QpType {
    pub(super) fn serves_any_peer(self) -> bool {
        matches!(self, Self::ReliableDatagram | Self::DynamicTarget)
    }
}

/// In the order of their numbers in commands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)] // They are the states of the verbs.
pub enum QpState {
    Reset,
    Init,
    ReadyToReceive,
    ReadyToSend,
    SendDrained,
    SendError,
    Error,
}

impl QpState {
    /// The state that has this number.
    pub fn new(number: u8) -> Option<Self> {
        use QpState::*;
        let all = [Reset, Init, ReadyToReceive, ReadyToSend, SendDrained, SendError, Error];
        all.get(usize::from(number)).copied()
    }

    pub(crate) fn receives(self) -> bool {
        !matches!(self, Self::Reset | Self::Init | Self::Error)
    }
}

/// What `modify_qp` sets.
#[derive(Clone, Copy, Debug, Default)]
#[allow(missing_docs)] // The fields are named as in the verbs.
pub struct QpAttributes {
    pub port: Port,
    pub access: Access,
    pub qkey: u32,
    pub path: Path,
    /// 1 for 256 bytes, to 5 for 4096.
    pub path_mtu: u8,
    pub peer: u32,
    pub send_psn: u32,
    pub receive_psn: u32,
    pub max_rd_atomic: u8,
    pub max_dest_rd_atomic: u8,
    pub min_rnr_timer: u8,
    pub timeout: u8,
    pub retry_count: u8,
    pub rnr_retry: u8,
}

impl QpAttributes {
    fn initial(kind: QpType) -> Self {
        let rnr_retry = if kind == QpType::ReliableDatagram { RETRY_FOR_EVER } else { 0 };
        Self { rnr_retry, ..Self::default() }
    }
}

pub(crate) struct Qp {
    pub(crate) kind: QpType,
    pub(crate) state: QpState,
    pub(crate) attributes: QpAttributes,
    pub(crate) user: User,
    pub(super) send_cq: u32,
    pub(super) receive_cq: u32,
    pub(super) srq: Option<u32>,
    pub(crate) rings: QpRings,
    /// Whether a message has arrived since the last reset.
    pub(super) established: bool,
    /// Whether a doorbell covers the WQEs in the ring. Known only in lockstep and on a card.
    pub(crate) rung: bool,
    /// The number by which peers know a management QP: 0 or 1.
    pub(crate) alias: Option<u32>,
    /// How the request that is being retried will fail, and when.
    pub(super) retrying: Option<(Failure, Instant)>,
    /// Those of its responder, and of its requester.
    pub(super) page_faults: [Pending; 2],
    /// The index and opcode of its last completed receive, and send. Forgeries imitate them.
    pub(super) latest: [(u16, u8); 2],
}

/// The objects that a queue pair is tied to, by number.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)] // The fields are named as in the verbs.
pub struct QpLinks {
    pub pd: u32,
    pub send_cq: u32,
    pub receive_cq: u32,
    pub srq: Option<u32>,
}

impl Qp {
    pub(crate) fn new(qp_num: u32, kind: QpType, links: QpLinks, rings: QpRings) -> Self {
        Self {
            kind,
            state: QpState::Reset,
            attributes: QpAttributes::initial(kind),
            user: User { pd: links.pd, qp_num },
            send_cq: links.send_cq,
            receive_cq: links.receive_cq,
            srq: links.srq,
            rings,
            established: false,
            rung: false,
            alias: None,
            retrying: None,
            page_faults: Default::default(),
            latest: [(0, 0); 2],
        }
    }

    pub(super) fn reset(&mut self) {
        self.attributes = QpAttributes::initial(self.kind);
        (self.established, self.rung, self.retrying) = (false, false, None);
        self.page_faults = Default::default();
        if let Some(ring) = &mut self.rings.send {
            ring.reset();
        }
        if let Some(ring) = &mut self.rings.receive {
            ring.reset();
        }
    }

    /// The most that one packet carries.
    pub(super) fn mtu(&self) -> usize {
        match self.kind {
            QpType::Rc | QpType::Uc => 128 << self.attributes.path_mtu,
            _ => super::port::MTU,
        }
    }
}

pub(crate) struct Srq {
    pub(crate) pd: u32,
    pub(crate) ring: Box<dyn ReceiveRing>,
    pub(crate) max_wr: u32,
    pub(crate) max_sge: u32,
    /// An event is due when fewer WQEs than this remain.
    pub(crate) limit: u32,
}
