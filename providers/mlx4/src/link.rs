//! What a CQ's owner knows of a QP.

use std::sync::Arc;

use verbs_abi::Be32;
use verbs_core::provider::Apart;
use verbs_core::ring_kit::{Ledger, SrqSlots};

use crate::inline_receive::Scatter;
use crate::wqe::DataSegments;

/// The state that a QP's queues share with its CQs.
#[derive(Debug)]
pub struct Link {
    pub(crate) sends: Apart<Ledger>,
    pub(crate) receives: Apart<Ledger>,
    pub(crate) srq: Option<Arc<SrqSlots<DataSegments>>>,
    /// How many opcodes of a receive take the fast path: none with an SRQ.
    pub(crate) fast_receives: u8,
    pub(crate) qp_num: u32,
    pub(crate) inline_receive: Option<Box<Scatter>>,
    /// The status bits that report good checksums, or none if the QP does not offload them.
    pub(crate) checksum_bits: Be32,
    /// The service level is the top 4 bits of its byte on InfiniBand, and the top 3 on Ethernet.
    pub(crate) sl_shift: u32,
}
