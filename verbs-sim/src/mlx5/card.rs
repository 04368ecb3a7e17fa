//! The rings of a ConnectX-5, in a guest's memory.

use super::completions::Completions;
pub use super::sends::Privilege;
use super::sends::Sends;
pub use super::{accepted_ece, offered_ece};
use crate::mellanox::{self, CqRecords, Entries};
use crate::memory::Memory;
use crate::nic::{Arming, CompletionRing, QpType, SendRing};

/// The most blocks in a send queue, and WQEs in a receive queue.
pub const MAX_WQES: u32 = super::MAX_WQES;
/// The longest send WQE.
pub const MAX_SEND_WQE: u32 = super::MAX_SEND_WQE;
/// The longest receive WQE.
pub const MAX_RECEIVE_WQE: u32 = super::MAX_RECEIVE_WQE;

/// A send queue of a power of two of blocks, which is rung on the UAR `page`.
pub fn sends(
    ring: Memory,
    record: Memory,
    qp_num: u32,
    kind: QpType,
    page: u32,
    privilege: Privilege,
) -> Box<dyn SendRing> {
    Box::new(Sends {
        ring,
        record,
        qp_num,
        kind,
        inline_headers: true,
        page,
        _lease: Default::default(),
        consumed: 0,
        needs_fence: false,
        privilege,
        blueflame_flags: None,
    })
}

/// A CQ of a power of two of entries, which have 64 or 128 bytes.
pub fn completions(ring: Memory, size: usize, records: Memory) -> Box<dyn CompletionRing> {
    Box::new(Completions { entries: Entries { ring, size }, records: CqRecords::of_card(records) })
}

/// Reads the first word of the arm register.
pub fn arming(word: u32) -> Arming {
    mellanox::arming(word, 0)
}
