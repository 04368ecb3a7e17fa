//! One of the rings that make up a CQ. The CPU may only read it.
#![allow(unsafe_code)] // Reads what the device writes.

use std::ptr::NonNull;

use verbs_core::internal::cold_path;
use verbs_core::provider::barrier;

use crate::hardware::{Cqe, head};
use crate::requests::START;

/// The most entries that one ring delivers while others may be waiting.
const MAX_TURN: u32 = 32;

/// One ring of a CQ. The rings take turns, and a turn is a run of entries within one lap.
///
/// A purge cannot close the gaps that it leaves, since the ring is read-only. So it moves the
/// entries that stay to `kept`, and the next turn runs through that.
#[derive(Debug)]
pub(crate) struct SubCq {
    next: NonNull<Cqe>,
    /// The end of the turn.
    stop: NonNull<Cqe>,
    /// The lap bit that makes its entries valid.
    lap: u32,
    /// The ring whose turn comes next.
    pub(crate) following: NonNull<SubCq>,
    ring: NonNull<Cqe>,
    /// A power of two.
    entries: u32,
    max_turn: u32,
    /// How many of the ring's entries precede the next turn.
    position: u32,
    kept: Vec<Cqe>,
}

impl SubCq {
    /// Rings of `entries` each, one after another, linked in a circle. They must not be moved.
    ///
    /// # Safety
    ///
    /// `count` such rings must be readable at `start` for as long as these are used.
    pub(crate) unsafe fn circle(start: NonNull<Cqe>, entries: u32, count: usize) -> Vec<Self> {
        let max_turn = if count == 1 { entries } else { MAX_TURN };
        // An even number of laps before the count wraps.
        let position = START & !(2 * entries - 1);
        let mut all = Vec::<Self>::with_capacity(count);
        for nth in 0..count {
            // SAFETY: the caller keeps `count` rings at `start`, and the vector has room for
            // `count`.
            let (ring, following) = unsafe {
                let following = NonNull::new_unchecked(all.as_mut_ptr().add((nth + 1) % count));
                (start.add(nth * entries as usize), following)
            };
            let next = ring;
            let stop = ring;
            let kept = Vec::new();
            let mut sub =
                Self { next, stop, lap: 0, following, ring, entries, max_turn, position, kept };
            sub.start_turn();
            all.push(sub);
        }
        all
    }

    /// The next entry and its head, if the device has written it.
    #[inline(always)]
    pub(crate) fn peek(&self) -> Option<(u32, &Cqe)> {
        // SAFETY: `next` is always an entry, whose head comes first.
        let first = u32::from_le(unsafe { self.next.cast::<u32>().read_volatile() });
        if (first ^ self.lap) & head::EVEN_LAP != 0 {
            return None;
        }
        barrier::after_ownership_check();
        // SAFETY: a CQ has more slots than may be outstanding, so the device leaves this one alone.
        Some((first, unsafe { self.next.as_ref() }))
    }

    /// Moves past the next entry, and says whether that ended a turn.
    #[inline(always)]
    pub(crate) fn advance(&mut self) -> bool {
        // SAFETY: `next` is an entry.
        self.next = unsafe { self.next.add(1) };
        let ended = self.next == self.stop;
        if ended {
            cold_path();
            self.start_turn();
        }
        ended
    }

    #[inline(always)]
    fn start_turn(&mut self) {
        let index = self.position & (self.entries - 1);
        let len = self.max_turn.min(self.entries - index);
        // SAFETY: the index is masked, and the turn ends with the ring at the latest.
        unsafe {
            self.next = self.ring.add(index as usize);
            self.stop = self.next.add(len as usize);
        }
        self.lap = if self.position & self.entries == 0 { head::EVEN_LAP } else { 0 };
        self.position = self.position.wrapping_add(len);
    }

    /// Removes the waiting entries of some QPs, and counts them.
    pub(crate) fn purge(&mut self, is_purged: impl Fn(u32) -> bool) -> u32 {
        let mut kept = Vec::new();
        let mut removed = 0;
        // Other QPs may go on completing. The bound also takes the walk beyond the old `kept`.
        for _ in 0..self.kept.len() + self.entries as usize {
            let Some((first, &entry)) = self.peek() else { break };
            if is_purged(u16::from_le(entry.base.common.qp_num).into()) {
                removed += 1;
            } else {
                let mut entry = entry;
                entry.base.common.flags = ((first | head::EVEN_LAP) >> head::FLAGS_SHIFT) as u8;
                kept.push(entry);
            }
            self.advance();
        }
        self.kept = kept;
        if !self.kept.is_empty() {
            // SAFETY: both are in the ring, and `stop` is the later.
            let unread = unsafe { self.stop.offset_from_unsigned(self.next) };
            self.position = self.position.wrapping_sub(unread as u32);
            self.next = NonNull::from(&self.kept[..]).cast();
            // SAFETY: that is the end of the vector.
            self.stop = unsafe { self.next.add(self.kept.len()) };
            self.lap = head::EVEN_LAP;
        }
        removed
    }
}
