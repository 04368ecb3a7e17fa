//! What a CQ's owner knows of a QP.

use std::sync::Arc;

use verbs_core::provider::Apart;
use verbs_core::ring_kit::{Ledger, Record, SrqSlots, WorkRing};
use verbs_core::transport::Mapping;

use crate::user_index::UserIndex;
use crate::wqe::DataSegments;

/// What the device reads for a QP.
#[derive(Debug)]
pub(crate) struct Memory {
    pub(crate) rings: Mapping,
    /// How many receives, and how many blocks of sends, have been posted.
    pub(crate) record: Record,
}

/// What the device may leave in a CQE, for the poller to copy to a request's buffers.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Scatters {
    pub(crate) receives: bool,
    /// The responses to reads and atomics.
    pub(crate) responses: bool,
}

/// The state that a QP's queues share with its CQs.
#[derive(Debug)]
pub struct Link {
    /// Indexed by block. A WQE's id is at its first block.
    pub(crate) sends: Apart<Ledger>,
    pub(crate) receives: Apart<Ledger>,
    pub(crate) srq: Option<Arc<SrqSlots<DataSegments>>>,
    /// The bits that keep a receive off the fast path.
    pub(crate) slow_bits: u8,
    /// The last byte of the CQE of a send that takes the fast path.
    pub(crate) fast_send: u8,
    pub(crate) qp_num: u32,
    /// The CQE bits that report good checksums, or none if the QP does not offload them.
    pub(crate) checksum_bits: u16,
    pub(crate) scatters: Scatters,
    /// The poller looks at WQEs for what a CQE leaves out.
    pub(crate) send_ring: WorkRing,
    pub(crate) recv_ring: WorkRing,
    pub(crate) memory: Arc<Memory>,
    pub(crate) _user_index: Option<UserIndex>,
}
