//! A receive queue that is a ring of scatter lists, and a counter that the device reads.

use std::fmt::Debug;
use std::marker::PhantomData;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, Ordering};

use bytemuck::Pod;
use verbs_abi::Be32;

use super::{Ledger, WorkRing};
use crate::contract::barrier;
use crate::values::{PostError, Sge, cold_path, has_usual_length, keep_rolled};

/// How a device lists buffers. Its entries can say neither 0 bytes nor 2 GiB or more.
#[doc(hidden)]
pub trait ScatterFormat: Debug + Send + Sync + 'static {
    /// One buffer.
    type Entry: Pod;
    /// Ends a list that is shorter than its slot.
    const END: Self::Entry;
    /// Whether the device fetches an SRQ's WQEs faster where each follows the last in memory.
    const LIKES_ORDER: bool = false;

    /// Encodes one buffer.
    fn entry(sge: &Sge) -> Self::Entry;
}

/// Whether no buffer is empty, or has 2 GiB or more.
#[inline(always)]
#[doc(hidden)]
pub fn usual_lengths(sges: &[Sge]) -> bool {
    sges.iter().all(|sge| {
        keep_rolled();
        has_usual_length(sge)
    })
}

/// Refuses a buffer of 2 GiB or more.
#[inline(always)]
#[doc(hidden)]
pub fn check_lengths(sges: &[Sge]) -> Result<(), PostError> {
    if sges.iter().any(|sge| sge.len >= 1 << 31) {
        cold_path();
        return Err(PostError::MessageTooLong);
    }
    Ok(())
}

/// Writes a scatter list without its empty buffers, and ends it if it is shorter than `room`.
///
/// # Safety
///
/// `list` must be ours to write and hold `room` entries, which is no less than there are SGEs.
#[inline(always)]
pub(super) unsafe fn write_list<S: ScatterFormat>(
    list: NonNull<S::Entry>,
    room: u32,
    sges: &[Sge],
) {
    let mut count = 0;
    for sge in sges {
        keep_rolled();
        // SAFETY: the caller owns the list, which has room for every SGE.
        unsafe { list.add(count).write(S::entry(sge)) };
        // An empty one is overwritten by the next, or by the end.
        count += usize::from(sge.len != 0);
    }
    if (count as u32) < room {
        // SAFETY: there is room for one more.
        unsafe { list.add(count).write(S::END) };
    }
}

/// Does the same in one pass if each buffer has a usual length, and otherwise gives up halfway.
///
/// # Safety
///
/// `list` must be ours to write and hold `room` entries, which is no less than there are SGEs.
#[inline(always)]
pub(super) unsafe fn write_usual_list<S: ScatterFormat>(
    mut list: NonNull<S::Entry>,
    room: &u32,
    sges: &[Sge],
) -> bool {
    // SAFETY: the caller owns the list, which has room for every SGE, and for the end if it is due.
    unsafe {
        for sge in sges {
            keep_rolled();
            if !has_usual_length(sge) {
                cold_path();
                return false;
            }
            list.write(S::entry(sge));
            list = list.add(1);
        }
        if (sges.len() as u32) < *room {
            list.write(S::END);
        }
    }
    true
}

/// The posting end of such a queue.
#[derive(Debug)]
#[doc(hidden)]
pub struct RecvRing<S> {
    ring: WorkRing,
    /// The index of the next request.
    head: u32,
    /// The first index that may not be posted without asking for room.
    fast_limit: u32,
    /// How many entries the device looks for in a slot.
    entries: u32,
    counter: NonNull<Be32>,
    format: PhantomData<S>,
}

// SAFETY: the counter is valid from any thread, and all writes need `&mut self`.
unsafe impl<S: Send> Send for RecvRing<S> {}
// SAFETY: it has no method that takes `&self`.
unsafe impl<S: Sync> Sync for RecvRing<S> {}

impl<S: ScatterFormat> RecvRing<S> {
    /// An empty queue that announces its requests in `counter`.
    ///
    /// # Safety
    ///
    /// The ring's slots must be aligned for entries, and the counter stay valid for writes.
    pub unsafe fn new(ring: WorkRing, counter: NonNull<Be32>) -> Self {
        let entries = ring.stride() / size_of::<S::Entry>() as u32;
        let head = Ledger::FIRST;
        let fast_limit = Ledger::FIRST;
        Self { ring, head, fast_limit, entries, counter, format: PhantomData }
    }

    /// Announces its requests in another counter from now on.
    ///
    /// # Safety
    ///
    /// As for [`new`](Self::new).
    pub unsafe fn use_counter(&mut self, counter: NonNull<Be32>) {
        self.counter = counter;
    }

    /// Writes one request. Now and then it asks `room` how many may be posted from an index on,
    /// in a ring of so many slots, before it has to ask again. If that is none, it asks again out
    /// of line, and then shows it the SGEs.
    ///
    /// # Safety
    ///
    /// The SGEs must fit a slot, and the slots that `room` grants must be free.
    #[inline(always)]
    pub unsafe fn post(
        &mut self,
        wr_id: u64,
        sges: &[Sge],
        room: impl Fn(u32, u32, Option<&[Sge]>) -> u32,
    ) -> Result<(), PostError> {
        // SAFETY: the caller has counted the SGEs, and `room` grants only free slots.
        unsafe {
            match *sges {
                // One buffer needs no loop. The slow path gets a copy, so it need not be in memory.
                [sge] if has_usual_length(&sge) && self.post_usual(wr_id, &[sge], &room) => Ok(()),
                [sge] => self.post_slow(wr_id, &[sge], room),
                _ if self.post_usual(wr_id, sges, &room) => Ok(()),
                _ => self.post_slow(wr_id, sges, room),
            }
        }
    }

    /// Writes a request if there is room, and none of its buffers is empty or too long.
    ///
    /// # Safety
    ///
    /// The SGEs must fit a slot, and the slots that `room` grants must be free.
    #[inline(always)]
    unsafe fn post_usual(
        &mut self,
        wr_id: u64,
        sges: &[Sge],
        room: &impl Fn(u32, u32, Option<&[Sge]>) -> u32,
    ) -> bool {
        if !self.has_room(room, None) {
            return false;
        }
        let index = self.head;
        // SAFETY: the slot is free, and holds `entries`, which is no less than there are SGEs. The
        // device does not look at it before the head has passed it.
        if !unsafe {
            write_usual_list::<S>(self.ring.claim(index, wr_id).cast(), &self.entries, sges)
        } {
            return false;
        }
        self.head = index.wrapping_add(1);
        true
    }

    /// # Safety
    ///
    /// As for [`post`](Self::post).
    #[cold]
    #[inline(never)]
    unsafe fn post_slow(
        &mut self,
        wr_id: u64,
        sges: &[Sge],
        room: impl Fn(u32, u32, Option<&[Sge]>) -> u32,
    ) -> Result<(), PostError> {
        check_lengths(sges)?;
        if !self.has_room(&room, Some(sges)) {
            return Err(PostError::QueueFull);
        }
        // SAFETY: the slot is free, and the caller has counted the SGEs.
        unsafe { write_list::<S>(self.claim(wr_id), self.entries, sges) };
        Ok(())
    }

    #[inline(always)]
    fn has_room(
        &mut self,
        room: &impl Fn(u32, u32, Option<&[Sge]>) -> u32,
        sges: Option<&[Sge]>,
    ) -> bool {
        let head = self.head;
        if head != self.fast_limit {
            return true;
        }
        cold_path();
        let room = room(head, self.ring.slots(), sges);
        self.fast_limit = head.wrapping_add(room);
        room != 0
    }

    /// Takes the slot at `head` for a request.
    #[inline(always)]
    fn claim(&mut self, wr_id: u64) -> NonNull<S::Entry> {
        let index = self.head;
        let slot = self.ring.claim(index, wr_id);
        self.head = index.wrapping_add(1);
        slot.cast()
    }

    /// Tells the device of every request posted so far.
    #[inline(always)]
    pub fn ring(&mut self) {
        let counter = self.counter;
        let posted = Be32::new(self.head & 0xffff);
        barrier::before_handover();
        // SAFETY: the counter is aligned and stays valid, as `new` requires.
        unsafe { counter.cast::<AtomicU32>().as_ref() }.store(posted.raw(), Ordering::Relaxed);
    }

    /// Goes back to the first index, and says so in the counter.
    pub fn restart(&mut self) {
        self.head = Ledger::FIRST;
        self.fast_limit = Ledger::FIRST;
        self.ring();
    }
}
