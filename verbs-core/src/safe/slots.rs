//! Where buffers wait while the device has them.
//!
//! A CQ has an arena of slots, and each of its queues reserves a ring of them. A request's id is the
//! offset of its slot, so a poll checks an id by finding it inside the arena, and occupied.
//!
//! A ring always has an empty slot before its oldest request. So in a queue that completes in
//! order, the occupied slots just before a completed one are earlier requests. The id of
//! one that follows an unsignaled request says so, and only then does the poll look at them.

use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::{fmt, iter};

use super::buffer::{Buffer, Header};
use crate::contract::QpProfile;
use crate::kernel::transport::Mapping;
use crate::values::shared::{AtomicPtr, AtomicU64, Counted, Mutex, adopt_zeroes, lock};
use crate::values::{Error, Hold, ObjectId, Operation, PostError, Result, cold_path};

/// In an id: the request before this one was unsignaled.
const FOLLOWS_UNSIGNALED: u64 = 1;
/// In an id: this receive goes on into parts of regions.
pub(super) const RECEIVES_PARTS: u64 = 2;

/// All zeroes is an empty slot that is in no ring.
#[derive(Default)]
#[repr(C, align(32))]
struct Slot {
    /// The poster fills it when it is null, and the poller empties it when it is not.
    buffer: AtomicPtr<Header>,
    next: AtomicPtr<Slot>,
    before: AtomicPtr<Slot>,
    /// The id of its next request. It is written by whoever may fill or empty the slot.
    id: AtomicU64,
}

impl Slot {
    #[inline(always)]
    fn is_empty(&self) -> bool {
        self.buffer.load(Ordering::Acquire).is_null()
    }

    /// # Safety
    ///
    /// The slot must be in a ring.
    #[inline(always)]
    unsafe fn next(&self) -> &Self {
        // SAFETY: a ring's links point into the same arena.
        unsafe { &*self.next.load(Ordering::Relaxed) }
    }

    /// # Safety
    ///
    /// The slot must be, or once have been, in a ring.
    #[inline(always)]
    unsafe fn before(&self) -> &Self {
        // SAFETY: a ring's links point into the same arena, and are never cleared.
        unsafe { &*self.before.load(Ordering::Relaxed) }
    }

    /// The buffer, if there is one.
    ///
    /// # Safety
    ///
    /// The device must have finished with it, and nobody else may be taking it.
    #[inline(always)]
    unsafe fn take(&self) -> Option<Buffer> {
        let Some(header) = NonNull::new(self.buffer.load(Ordering::Acquire)) else {
            cold_path();
            return None;
        };
        self.buffer.store(ptr::null_mut(), Ordering::Release);
        // SAFETY: it has left its slot, and the caller knows that the device has finished with it.
        Some(unsafe { Buffer::from_raw(header) })
    }

    /// Drops the buffer, if there is one.
    ///
    /// # Safety
    ///
    /// As for [`take`](Self::take).
    unsafe fn release(&self) {
        self.unmark();
        // SAFETY: the caller knows that the device has finished with it, and that nobody else is
        // taking it.
        drop(unsafe { self.take() });
    }

    fn unmark(&self) {
        self.id.store(self.id.load(Ordering::Relaxed) & !FOLLOWS_UNSIGNALED, Ordering::Relaxed);
    }

    fn as_ptr(&self) -> *mut Self {
        ptr::from_ref(self).cast_mut()
    }
}

#[derive(Debug)]
struct Storage {
    memory: Mapping,
    capacity: u32,
    unreserved: Mutex<Unreserved>,
}

#[derive(Debug)]
struct Unreserved {
    /// How many more requests the CQ has room for.
    requests: u32,
    /// The first slot that was never used. Slot 0 never is, since 0 is the likeliest wrong id.
    fresh: u32,
    returned: Vec<u32>,
}

impl Storage {
    fn get(&self, index: usize) -> Option<&Slot> {
        // SAFETY: the mapping is that long, aligned to a page, and started as zeroes.
        (index < self.memory.size() / size_of::<Slot>())
            .then(|| unsafe { self.memory.start().cast::<Slot>().add(index).as_ref() })
    }

    fn slot(&self, index: u32) -> &Slot {
        self.get(index as usize).expect("an arena has room for all its reservations")
    }
}

/// The slots of one CQ.
#[derive(Clone, Debug)]
pub struct Arena {
    first: NonNull<Slot>,
    /// The bits that no slot's offset has.
    foreign_bits: u64,
    storage: Counted<Storage>,
}

// SAFETY: `first` points into `storage`, at atomics.
unsafe impl Send for Arena {}
// SAFETY: all that it reaches is atomics, or behind a lock.
unsafe impl Sync for Arena {}

impl Arena {
    /// An arena for queues that together hold `capacity` requests.
    pub(crate) fn new(capacity: u32) -> Result<Self> {
        // Each queue has a spare slot. Pages that no queue reaches are never touched.
        let slots = (2 * capacity as usize + 1).next_power_of_two();
        let memory = Mapping::private(slots.saturating_mul(size_of::<Slot>()), true)
            .map_err(|error| Error::os("create a CQ", error))?;
        let unreserved =
            Mutex::new(Unreserved { requests: capacity, fresh: 1, returned: Vec::new() });
        let first = memory.start().cast::<Slot>();
        // SAFETY: the mapping is new and holds that many slots, which are nothing but atomics.
        unsafe { adopt_zeroes(first, slots) };
        Ok(Self {
            first,
            foreign_bits: !((memory.size() - size_of::<Slot>()) as u64),
            storage: Counted::new(Storage { memory, capacity, unreserved }),
        })
    }

    /// A ring for `depth` requests, which must be at least 1, and its reservation. Drop that only when
    /// the device has finished with the queue, and none of its completions can be polled.
    pub(crate) fn reserve(&self, depth: u32) -> Result<(Slots, Hold)> {
        let storage = &self.storage;
        let mut unreserved = lock(&self.storage.unreserved);
        unreserved.requests = unreserved.requests.checked_sub(depth).ok_or_else(|| {
            let cause = format!(
                "a queue of {depth} requests could overrun its CQ, which holds {} and has room for {} more",
                storage.capacity, unreserved.requests
            );
            Error::invalid("create a queue", cause)
                .with_cure("make the CQ as large as all its queues together, or the queues shorter")
        })?;
        let mut take = |_| {
            unreserved.returned.pop().unwrap_or_else(|| {
                unreserved.fresh += 1;
                unreserved.fresh - 1
            })
        };
        let indexes = (0..=depth).map(&mut take).collect();
        let reservation = Counted::new(Reservation { indexes, storage: storage.clone() });
        for (&index, next) in iter::zip(&reservation.indexes, reservation.slots().cycle().skip(1)) {
            let slot = storage.slot(index);
            slot.id.store(u64::from(index) * size_of::<Slot>() as u64, Ordering::Relaxed);
            slot.next.store(next.as_ptr(), Ordering::Relaxed);
            next.before.store(slot.as_ptr(), Ordering::Relaxed);
        }
        let vacant = storage.slot(reservation.indexes[0]).into();
        Ok((
            Slots {
                vacant,
                pd: ObjectId::NONE,
                in_order: false,
                unsignaled_below: 0,
                unsignaled_reads: false,
                reservation: reservation.clone(),
            },
            Arc::new(reservation),
        ))
    }

    /// The end of a queue that does not exist, and so refuses every buffer.
    pub(crate) fn no_queue(&self) -> Slots {
        let reservation =
            Counted::new(Reservation { indexes: Vec::new(), storage: self.storage.clone() });
        Slots {
            vacant: self.first,
            pd: ObjectId::NONE,
            in_order: false,
            unsignaled_below: 0,
            unsignaled_reads: false,
            reservation,
        }
    }

    /// The buffer of the request `id`, if that is under way and its id is not marked.
    ///
    /// # Safety
    ///
    /// The caller must be the CQ's owner, and `id` come from one of its completions.
    #[inline(always)]
    pub(crate) unsafe fn complete(&self, id: u64) -> Option<Buffer> {
        if id & self.foreign_bits != 0 {
            cold_path();
            return None;
        }
        // SAFETY: without those bits it is the offset of a slot, and the device has finished.
        unsafe { self.first.byte_add(id as usize).as_ref().take() }
    }

    /// The buffer of a request with a marked id. It drops those of the unsignaled requests before it.
    ///
    /// # Safety
    ///
    /// As for [`complete`](Self::complete).
    pub(crate) unsafe fn complete_with_earlier(&self, id: u64) -> Option<Buffer> {
        let completed = self.storage.get(usize::try_from(id).ok()? / size_of::<Slot>())?;
        if completed.is_empty() || completed.id.load(Ordering::Relaxed) != id {
            return None;
        }
        // SAFETY: an occupied slot is in a ring. A marked one's completes in order, so the device
        // has finished with the unsignaled requests before it.
        unsafe {
            let mut slot = completed;
            while !slot.before().is_empty() {
                slot = slot.before();
            }
            // Oldest first, so that the poster never finds an empty slot between two requests.
            while !ptr::eq(slot, completed) {
                // A signaled one has been overtaken, and is left for its own completion.
                let header = slot.buffer.load(Ordering::Acquire);
                if !header.is_null() && (*header).unsignaled {
                    slot.release();
                }
                slot = slot.next();
            }
            completed.unmark();
            completed.take()
        }
    }
}

/// One queue's slots. They go back to the arena, and their buffers to their pools, on drop.
struct Reservation {
    indexes: Vec<u32>,
    storage: Counted<Storage>,
}

impl Reservation {
    fn slots(&self) -> impl Iterator<Item = &Slot> + Clone {
        self.indexes.iter().map(|&index| self.storage.slot(index))
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        // SAFETY: the QP holds the reservation until it is destroyed, and leaks it if it cannot be.
        self.slots().for_each(|slot| unsafe { slot.release() });
        let mut unreserved = lock(&self.storage.unreserved);
        unreserved.requests += self.indexes.len().saturating_sub(1) as u32;
        unreserved.returned.extend(self.indexes.iter().rev());
    }
}

/// The poster's end of a ring of slots.
pub struct Slots {
    /// An empty slot: the next to be used.
    vacant: NonNull<Slot>,
    /// Whose buffers it takes. No buffer has the PD of a queue that does not exist.
    pd: ObjectId,
    in_order: bool,
    /// Unsignaled sends and writes must be shorter than this. It is 0 if there may be none.
    unsignaled_below: u32,
    unsignaled_reads: bool,
    reservation: Counted<Reservation>,
}

// SAFETY: `vacant` points at atomics that `reservation` keeps.
unsafe impl Send for Slots {}
// SAFETY: a shared reference only loads atomics.
unsafe impl Sync for Slots {}

impl Slots {
    /// Makes it take the buffers of `pd`.
    pub(crate) fn in_pd(self, pd: ObjectId) -> Self {
        Self { pd, ..self }
    }

    /// Checks that what belongs to `pd` can be posted here.
    #[inline(always)]
    pub(crate) fn admit(&self, pd: ObjectId) -> Result<(), PostError> {
        if pd == self.pd {
            return Ok(());
        }
        cold_path();
        Err(if self.pd == ObjectId::NONE {
            PostError::NoReceiveQueue
        } else {
            PostError::ForeignBuffer
        })
    }

    /// Whether it is full of unsignaled requests, which no completion will ever free.
    #[inline(always)]
    pub(crate) fn is_stuck(&self) -> bool {
        // SAFETY: the reservation keeps our slots, all of which are in the ring.
        unsafe { only_unsignaled_follow(self.vacant.as_ref()) }
    }

    /// Lets each completion stand for the requests before it. Nothing has been posted yet.
    pub(crate) fn trust_order(&mut self, profile: &QpProfile) {
        self.in_order = true;
        self.unsignaled_below = profile.zero_copy_from.unwrap_or(u32::MAX);
        self.unsignaled_reads = profile.reads_in_order;
    }

    /// Whether any later completion would show that the device has finished with such a request.
    #[inline(always)]
    pub(crate) fn allows_unsignaled(&self, operation: &Operation<'_>, len: u64) -> bool {
        match operation {
            Operation::Read(_) => self.unsignaled_reads,
            _ => len < self.unsignaled_below.into(),
        }
    }

    /// Drops every buffer. The QP is reset, and its completions are purged.
    pub(crate) fn restart(&mut self) {
        // SAFETY: a QP in reset uses no buffer.
        self.reservation.slots().for_each(|slot| unsafe { slot.release() });
    }

    /// Takes a buffer in and returns the id for its request, or gives it back if the ring is full.
    /// This comes before the post, since the completion may be polled before the post returns. Only
    /// a queue that completes in order may be given one that is not `signaled`, and none that has
    /// not been [admitted](Self::admit).
    #[inline(always)]
    pub(crate) fn insert(&mut self, mut buffer: Buffer, signaled: bool) -> Result<u64, Buffer> {
        // SAFETY: the reservation keeps our slots, all of which are in the ring.
        let slot = unsafe { self.vacant.as_ref() };
        // SAFETY: the slot is one of ours, all of which are in the ring.
        let mut next = unsafe { slot.next() };
        if !next.is_empty() {
            cold_path();
            match if self.in_order { None } else { search(slot) } {
                Some(other) => next = other,
                None => return Err(buffer),
            }
        }
        if !signaled {
            buffer.header_mut().unsignaled = true;
            next.id.store(next.id.load(Ordering::Relaxed) | FOLLOWS_UNSIGNALED, Ordering::Relaxed);
        }
        slot.buffer.store(buffer.into_raw().as_ptr(), Ordering::Release);
        self.vacant = next.into();
        Ok(slot.id.load(Ordering::Relaxed))
    }

    /// Undoes the latest [`insert`](Self::insert).
    ///
    /// # Safety
    ///
    /// The id must be that call's, and the device must have seen nothing of its request.
    #[inline(always)]
    pub(crate) unsafe fn withdraw(&mut self, id: u64) -> Option<Buffer> {
        // SAFETY: the slot is ours, and empty.
        unsafe { self.vacant.as_ref() }.unmark();
        let slot = self.reservation.storage.get(id as usize / size_of::<Slot>())?;
        self.vacant = slot.into();
        // SAFETY: the slot is ours, and the caller promises that the buffer is unused.
        let mut buffer = unsafe { slot.take() }?;
        buffer.header_mut().unsignaled = false;
        Some(buffer)
    }
}

/// # Safety
///
/// The slot must be in a ring.
#[cold]
#[inline(never)]
unsafe fn only_unsignaled_follow(vacant: &Slot) -> bool {
    // SAFETY: `vacant` is in a ring, and so are those after it.
    unsafe {
        let mut slot = vacant.next();
        while !slot.is_empty() && slot.next().id.load(Ordering::Relaxed) & FOLLOWS_UNSIGNALED != 0 {
            slot = slot.next();
        }
        ptr::eq(slot, vacant)
    }
}

/// An empty slot other than `vacant`, where requests may complete out of order.
#[inline(always)]
fn search(vacant: &Slot) -> Option<&Slot> {
    let mut slot = vacant;
    loop {
        // SAFETY: `vacant` is in a ring, and so are those after it.
        slot = unsafe { slot.next() };
        if slot.is_empty() {
            return Some(slot).filter(|&slot| !ptr::eq(slot, vacant));
        }
    }
}

impl fmt::Debug for Slots {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let held = self.reservation.slots().filter(|slot| !slot.is_empty()).count();
        f.debug_struct("Slots").field("held", &held).finish_non_exhaustive()
    }
}
