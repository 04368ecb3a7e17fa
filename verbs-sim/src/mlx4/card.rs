//! The rings of a ConnectX-3, in a guest's memory.

use super::completions::{Completions, FIRST_SEQUENCE, UNWRITTEN};
pub use super::sends::Poster;
use super::sends::Sends;
use crate::mellanox::{self, CqRecords, Entries};
use crate::memory::Memory;
use crate::nic::{Arming, CompletionRing, QpType, SendRing};

/// The most WQEs in a queue.
pub const MAX_WQES: u32 = super::MAX_WQES;
/// The most buffers in a receive.
pub const MAX_SGE: u32 = super::MAX_SGE;
/// What a new CQ must be filled with.
pub const UNWRITTEN_CQ: u8 = UNWRITTEN;

/// A send queue of a power of two of slots, which have `stride` bytes: at least 64.
pub fn sends(
    ring: Memory,
    stride: usize,
    kind: QpType,
    prefetches: bool,
    poster: Poster,
) -> Box<dyn SendRing> {
    // The interface's WQEs span slots, so that a slot ahead may hold any part of one.
    let spans_slots = poster == Poster::Interface;
    // The driver stamps a new slot by its size field, whose six bits cannot say 1 KiB.
    let is_unstamped = poster == Poster::Kernel && stride >= 1024;
    let mut sends = Sends::new(ring, stride, kind, prefetches && !spans_slots && !is_unstamped);
    sends.poster = poster;
    Box::new(sends)
}

/// A CQ of a power of two of entries, which have 32 or 64 bytes.
pub fn completions(
    ring: Memory,
    size: usize,
    records: Memory,
    timestamps: bool,
) -> Box<dyn CompletionRing> {
    let (entries, records) = (Entries { ring, size }, CqRecords::of_card(records));
    Box::new(Completions { entries, records, timestamps })
}

/// Reads a request for an event, in the form of the arm record.
pub fn arming(word: u32) -> Arming {
    mellanox::arming(word, FIRST_SEQUENCE)
}
