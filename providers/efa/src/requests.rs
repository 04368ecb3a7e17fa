//! The requests that a queue has in flight. They complete in any order, so each gets an id from a
//! pool: the poster takes ids from one end of a ring, and the poller returns them to the other.
#![allow(unsafe_code)] // Indexing by a mask.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use crate::atomic::{AtomicU16, AtomicU32, AtomicU64};

/// Where the counts start. The device sees 0, and any run of some length sees them wrap.
pub(crate) const START: u32 = 0xffff_0000;
/// No id equals it.
const IDLE: u32 = u32::MAX;

#[derive(Debug, Default)]
struct Slot {
    wr_id: AtomicU64,
    /// The id that it is in flight under.
    id: AtomicU32,
    /// What kind of request it is, in a code of the send queue's.
    what: AtomicU32,
}

/// An id's low bits are the index of its slot. The others tell a queue's generations apart.
///
/// A slot needs no ordering of its own: a completion is read only after the device has read the
/// request, which was handed over after the slot was filled.
#[derive(Clone, Debug)]
struct Tables {
    slots: Arc<[Slot]>,
    /// A ring of the ids that are free.
    free: Arc<[AtomicU16]>,
    /// One less than the length of both.
    mask: u32,
}

impl Tables {
    #[inline(always)]
    fn slot(&self, id: u32) -> &Slot {
        // SAFETY: the mask is one less than the length.
        unsafe { self.slots.get_unchecked((id & self.mask) as usize) }
    }

    #[inline(always)]
    fn free(&self, count: u32) -> &AtomicU16 {
        // SAFETY: the mask is one less than the length.
        unsafe { self.free.get_unchecked((count & self.mask) as usize) }
    }
}

/// A request that has completed.
#[derive(Debug, PartialEq)]
pub(crate) struct Retired {
    pub(crate) wr_id: u64,
    pub(crate) what: u32,
}

/// The poller's end.
#[derive(Debug)]
pub(crate) struct Requests {
    tables: Tables,
    /// How many ids have ever been put in the ring.
    returned: AtomicU32,
}

impl Requests {
    /// Completes the request with this id. Any other number,
    /// which includes that id from now on, gives `None`.
    #[inline(always)]
    pub(crate) fn retire(&self, id: u32) -> Option<Retired> {
        let slot = self.tables.slot(id);
        if slot.id.load(Ordering::Relaxed) != id {
            return None;
        }
        let request = Retired {
            wr_id: slot.wr_id.load(Ordering::Relaxed),
            what: slot.what.load(Ordering::Relaxed),
        };
        let returned = self.returned.load(Ordering::Relaxed);
        let free = self.tables.free(returned);
        slot.id.store(IDLE, Ordering::Relaxed);
        free.store(id as u16, Ordering::Relaxed);
        self.returned.store(returned.wrapping_add(1), Ordering::Release);
        Some(request)
    }
}

/// The poster's end.
#[derive(Debug)]
pub(crate) struct Ids {
    tables: Tables,
    /// How many have ever been taken from the ring.
    taken: u32,
    capacity: u32,
    generation: u32,
}

/// Both ends of a pool of `capacity` ids: at most 32,768. A QP that takes over another's number
/// should have another `generation`.
pub(crate) fn pool(capacity: u32, generation: u32) -> (Ids, Requests) {
    let len = capacity.next_power_of_two();
    let tables = Tables {
        slots: (0..len).map(|_| Slot::default()).collect(),
        free: (0..len).map(|_| AtomicU16::new(0)).collect(),
        mask: len - 1,
    };
    let requests = Requests { tables: tables.clone(), returned: AtomicU32::new(0) };
    let mut ids = Ids { tables, taken: 0, capacity, generation };
    ids.restart(&requests);
    (ids, requests)
}

impl Ids {
    /// How many requests have been posted, counted from [`START`].
    #[inline(always)]
    pub(crate) fn taken(&self) -> u32 {
        self.taken
    }

    /// How many more may be taken.
    #[inline(always)]
    pub(crate) fn room(&self, requests: &Requests) -> u32 {
        requests.returned.load(Ordering::Acquire).wrapping_sub(self.taken)
    }

    /// The id for a request. There must be [`room`](Self::room).
    #[inline(always)]
    pub(crate) fn take(&mut self, wr_id: u64, what: Option<u32>) -> u16 {
        let id = self.tables.free(self.taken).load(Ordering::Relaxed);
        let slot = self.tables.slot(id.into());
        self.taken = self.taken.wrapping_add(1);
        slot.wr_id.store(wr_id, Ordering::Relaxed);
        what.into_iter().for_each(|what| slot.what.store(what, Ordering::Relaxed));
        slot.id.store(id.into(), Ordering::Relaxed);
        id
    }

    /// Forgets every request. Nobody may be polling.
    pub(crate) fn restart(&mut self, requests: &Requests) {
        self.taken = START;
        self.generation = self.generation.wrapping_add(1);
        let first = self.generation.wrapping_mul(self.tables.mask + 1);
        for index in 0..=self.tables.mask {
            self.tables.slot(index).id.store(IDLE, Ordering::Relaxed);
            self.tables.free(index).store((first | index) as u16, Ordering::Relaxed);
        }
        requests.returned.store(START + self.capacity, Ordering::Release);
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn an_id_completes_once_and_only_in_its_own_generation() {
        let (mut ids, requests) = pool(3, 0);
        let taken = [10, 11, 12].map(|wr_id| u32::from(ids.take(wr_id, Some(7))));
        assert_eq!(ids.room(&requests), 0);
        assert_eq!(
            [requests.retire(taken[1]), requests.retire(taken[1])],
            [Some(Retired { wr_id: 11, what: 7 }), None]
        );
        assert_eq!(ids.room(&requests), 1);

        ids.restart(&requests);
        let new = u32::from(ids.take(13, None));
        let completed = (0..=0xff_ffff).step_by(4).filter(|&id| requests.retire(id).is_some());
        assert_eq!(Vec::from_iter(completed), [new]);
        assert_ne!(new, taken[0]);
    }
}
