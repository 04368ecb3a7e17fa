//! A ring of work requests, and the record of their ids that poster and poller share.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use crate::values::shared::{AtomicU32, AtomicU64};
use crate::values::{Error, Result};

/// The poller's view of a ring: which id each slot holds, and how far requests have completed.
///
/// Ids need no ordering of their own: a completion is read only after the device has read the
/// request, which was handed over after its id was stored.
#[derive(Debug)]
#[doc(hidden)]
pub struct Ledger {
    ids: Arc<[AtomicU64]>,
    mask: u32,
    /// The index after the last completed one. Only the low 16 bits count, as in a CQE.
    retired: AtomicU32,
}

impl Ledger {
    /// The most slots for which 16-bit indexes can tell a full ring from an empty one.
    pub const MAX_SLOTS: u32 = 1 << 15;

    /// A queue's first index. A device takes it for 0, and any run of some length sees it wrap.
    pub const FIRST: u32 = 0xffff_0000;

    /// The slots of a ring that holds `requests`.
    pub fn slots_for(requests: u32) -> Result<u32> {
        let slots = requests.checked_next_power_of_two().filter(|&slots| slots <= Self::MAX_SLOTS);
        let cause = || format!("its ring would have more than {} slots", Self::MAX_SLOTS);
        slots.ok_or_else(|| Error::invalid("create a QP", cause()))
    }

    /// A ledger for `slots` requests, rounded up to a power of two.
    ///
    /// # Panics
    ///
    /// If that is more than 2^31.
    pub fn new(slots: u32) -> Self {
        let slots = slots.checked_next_power_of_two().expect("a ledger has at most 2^31 slots");
        let ids = (0..slots).map(|_| AtomicU64::new(0)).collect();
        Self { ids, mask: slots - 1, retired: AtomicU32::new(Self::FIRST) }
    }

    /// The id at `index`, which may be anything that a device wrote.
    #[inline(always)]
    pub fn id(&self, index: u32) -> u64 {
        // SAFETY: the mask is one less than the length.
        unsafe { self.ids.get_unchecked((index & self.mask) as usize) }.load(Ordering::Relaxed)
    }

    /// The index of the oldest request that has not completed.
    #[inline(always)]
    pub fn oldest(&self) -> u32 {
        self.retired.load(Ordering::Relaxed)
    }

    /// Completes the request at `index` and all before it, and gives its id.
    /// From here on the poster may reuse their slots.
    #[inline(always)]
    pub fn retire(&self, index: u32) -> u64 {
        let id = self.id(index);
        self.retired.store(index.wrapping_add(1), Ordering::Release);
        id
    }

    /// Completes the oldest request, and gives its id.
    #[inline(always)]
    pub fn retire_oldest(&self) -> u64 {
        self.retire(self.oldest())
    }

    /// How many more requests fit, when `head` is the next index and `capacity` fit in all.
    #[inline]
    pub fn room(&self, head: u32, capacity: u32) -> u32 {
        capacity.saturating_sub(self.in_flight(head))
    }

    /// How many indexes lie between the last completed one and `head`.
    #[inline]
    pub fn in_flight(&self, head: u32) -> u32 {
        (head.wrapping_sub(self.retired.load(Ordering::Acquire)) as u16).into()
    }

    /// Goes back to the first index.
    pub fn restart(&self) {
        self.retired.store(Self::FIRST, Ordering::Release);
    }
}

/// The poster's view of a ring: slots of one size, each with its id.
#[derive(Clone, Debug)]
#[doc(hidden)]
pub struct WorkRing {
    start: NonNull<u8>,
    ids: Arc<[AtomicU64]>,
    mask: u32,
    stride: u32,
}

// SAFETY: it only computes addresses; whoever uses them answers for the access.
unsafe impl Send for WorkRing {}
// SAFETY: it stores only to atomics, and otherwise just computes addresses.
unsafe impl Sync for WorkRing {}

impl WorkRing {
    /// A ring with as many slots as `ledger` has, `stride` bytes apart.
    ///
    /// # Safety
    ///
    /// All the slots must lie in one mapping, of less than 4 GiB, that outlives the ring.
    pub unsafe fn new(start: NonNull<u8>, stride: u32, ledger: &Ledger) -> Self {
        Self { start, ids: ledger.ids.clone(), mask: ledger.mask, stride }
    }

    /// The number of slots: a power of two.
    #[inline(always)]
    pub fn slots(&self) -> u32 {
        self.mask + 1
    }

    /// The size of a slot.
    #[inline(always)]
    pub fn stride(&self) -> u32 {
        self.stride
    }

    /// The slot of `index`.
    #[inline(always)]
    pub fn slot(&self, index: u32) -> NonNull<u8> {
        // SAFETY: the masked index is a slot, and `new` was promised that those are in bounds.
        unsafe { self.start.add(((index & self.mask) * self.stride) as usize) }
    }

    /// The slot of `index`, after noting that it holds `wr_id`.
    #[inline(always)]
    pub fn claim(&self, index: u32, wr_id: u64) -> NonNull<u8> {
        let slot = self.slot(index);
        // SAFETY: the mask is one less than the length.
        let id = unsafe { self.ids.get_unchecked((index & self.mask) as usize) };
        id.store(wr_id, Ordering::Relaxed);
        slot
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn room_survives_the_wrap_of_either_counter() {
        let ledger = Ledger::new(8);
        for head in [5_u32, 0x1_0002, 2] {
            // The device reports 16 bits; three requests are still in flight.
            ledger.retire(head.wrapping_sub(4) & 0xffff);
            assert_eq!(ledger.room(head, 8), 5, "at {head:#x}");
        }
    }

    #[test]
    fn a_corrupt_index_reads_in_bounds_and_frees_nothing() {
        let ledger = Ledger::new(8);
        assert_eq!(ledger.retire(0x7777), 0);
        assert_eq!(ledger.room(3, 8), 0);
    }
}
