//! The rings of an Elastic Fabric Adapter. Each doorbell is a word that the card stores to.

use crate::Efa;
use crate::efa::completions::Completions;
use crate::efa::queues::{Receives, Sends};
use crate::efa::{self, Register};
use crate::model::{CompletionRing, Memory, QpType, ReceiveRing, SendRing};

/// The size of a send WQE.
pub const WQE: u32 = efa::queues::WQE as u32;
/// The size of a receive descriptor.
pub const DESCRIPTOR: u32 = efa::queues::DESCRIPTOR as u32;
/// The depth of the longest send queue.
pub const MAX_SENDS: u32 = efa::MAX_SENDS;
/// The depth of the shortest.
pub const MIN_SENDS: u32 = efa::MIN_SENDS;
/// The most descriptors in a receive queue.
pub const MAX_RECEIVES: u32 = efa::MAX_RECEIVES;
/// The most buffers in a send.
pub const MAX_SEND_BUFFERS: u32 = efa::MAX_SEND_BUFFERS;
/// The most buffers in a receive.
pub const MAX_RECEIVE_BUFFERS: u32 = efa::MAX_RECEIVE_BUFFERS;
/// The most bytes in an inline send.
pub const MAX_INLINE: u32 = efa::MAX_INLINE;
/// The most WQEs between two doorbells.
pub const MAX_BATCH: u16 = efa::MAX_BATCH;

/// How many rings make up a CQ.
pub fn sub_cqs() -> u16 {
    Efa::default().sub_cqs
}

/// A send queue of a power of two of WQEs.
pub fn sends(ring: Memory, doorbell: Memory, kind: QpType) -> Box<dyn SendRing> {
    let device = Efa::default().reorders(kind == QpType::ReliableDatagram);
    let mut sends = Sends::new(ring, Register(doorbell), device, Vec::new());
    sends.doorbells_lag = true;
    Box::new(sends)
}

/// A receive queue of a power of two of descriptors.
pub fn receives(ring: Memory, doorbell: Memory) -> Box<dyn ReceiveRing> {
    let (doorbell, max_buffers) = (Register(doorbell), MAX_RECEIVE_BUFFERS as usize);
    Box::new(Receives { ring, doorbell, max_buffers, consumed: 0, _offers: Vec::new() })
}

/// A CQ, whose [`sub_cqs`] rings lie one after another. Its entries have 16 or 32 bytes.
pub fn completions(
    rings: &Memory,
    entry_size: usize,
    doorbell: Memory,
    interrupts: bool,
) -> Box<dyn CompletionRing> {
    let len = rings.len() / usize::from(sub_cqs());
    let rings = (0..sub_cqs().into()).map(|nth: usize| (rings.part(nth * len, len), 0)).collect();
    let doorbell = Register(doorbell);
    Box::new(Completions {
        rings,
        entry_size,
        produced: 0,
        doorbell,
        interrupts,
        _offers: Vec::new(),
    })
}
