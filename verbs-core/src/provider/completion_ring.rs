//! A ring of completions in which an entry is ours when its owner bit matches the lap.

use std::fmt::Debug;
use std::hint::cold_path;
use std::marker::PhantomData;
use std::ptr::NonNull;
use std::slice;
use std::sync::{Arc, Mutex};

use bytemuck::Pod;
use verbs_abi::Be32;

use super::{Backlog, Entry, Hold, Record, RecordPool, Uverbs, barrier, purge};
use crate::sync::lock;
use crate::transport::Mapping;
use crate::{Error, Failure, PollError, Result};

/// The device counts entries in 24 bits.
const INDEX_MASK: u32 = 0xff_ffff;

/// How a device lays out the entries of a [`CompletionRing`].
pub trait CqeFormat: Debug + 'static {
    /// An entry. The device writes its last byte last.
    type Cqe: Pod;
    /// The bit of that byte that is set on odd laps.
    const OWNER: u8;
    /// The other bits of that byte until the device first writes it.
    const UNWRITTEN: u8;

    /// Where in a slot of `stride` bytes the entry is.
    fn offset(stride: usize) -> usize;

    /// Whether this is what the device ends the old ring with when a CQ is resized.
    fn ends_ring(cqe: &Self::Cqe) -> bool;
}

/// An entry that the device has handed over.
#[derive(Debug)]
pub struct Written<'r, F: CqeFormat> {
    place: NonNull<F::Cqe>,
    kind: u8,
    ring: &'r Ring<F>,
}

impl<F: CqeFormat> Written<'_, F> {
    /// The entry.
    #[inline(always)]
    pub fn cqe(&self) -> &F::Cqe {
        // SAFETY: the device leaves a slot alone until it is released, which the borrow prevents.
        unsafe { self.place.as_ref() }
    }

    /// Its last byte, without the owner bit.
    #[inline(always)]
    pub fn kind(&self) -> u8 {
        self.kind
    }

    /// The whole slot that it is in.
    #[inline]
    pub fn slot(&self) -> &[u8] {
        let (offset, stride) = (F::offset(self.ring.stride), self.ring.stride);
        // SAFETY: as in `cqe`.
        unsafe { slice::from_raw_parts(self.place.cast::<u8>().sub(offset).as_ptr(), stride) }
    }
}

/// Where a ring's entries are. Whoever has one keeps its memory.
#[derive(Debug)]
struct Ring<F: CqeFormat> {
    first: NonNull<F::Cqe>,
    /// Where an entry after the last would be.
    end: *const F::Cqe,
    stride: usize,
    entries: u32,
    format: PhantomData<F>,
}

impl<F: CqeFormat> Ring<F> {
    /// A ring of more than `room` entries, none of which is valid when reading starts at `start`.
    fn allocate(kernel: &Uverbs, room: u32, stride: usize, start: u32) -> Result<(Self, Mapping)> {
        let (offset, size) = (F::offset(stride), size_of::<F::Cqe>());
        assert!(offset + size <= stride && (offset | stride).is_multiple_of(align_of::<F::Cqe>()));
        let entries = room.saturating_add(1).checked_next_power_of_two();
        let entries = entries
            .filter(|&entries| entries <= 1 << 22)
            .ok_or_else(|| Error::invalid("size a CQ", "a ring has at most 2^22 entries"))?;
        let bytes = entries as usize * stride;
        let memory = kernel.dma_memory(bytes)?;
        // SAFETY: that is within the first slot.
        let first = unsafe { memory.start().add(offset) }.cast::<F::Cqe>();
        let end = first.as_ptr().wrapping_byte_add(bytes);
        let ring = Self { first, end, stride, entries, format: PhantomData };
        for index in (0..entries).map(|ahead| start.wrapping_add(ahead)) {
            let unwritten = F::UNWRITTEN | (ring.lap(index) ^ F::OWNER);
            // SAFETY: the device does not have the ring yet.
            unsafe { last_byte(ring.at(index)).write(unwritten) };
        }
        Ok((ring, memory))
    }

    fn at(&self, index: u32) -> NonNull<F::Cqe> {
        // SAFETY: the masked index is an entry of the ring.
        unsafe { self.first.byte_add((index & (self.entries - 1)) as usize * self.stride) }
    }

    /// The owner bit that makes the entry at `index` valid.
    fn lap(&self, index: u32) -> u8 {
        if index & self.entries == 0 { 0 } else { F::OWNER }
    }

    /// The entry at `place`, if it is ours on this lap.
    ///
    /// # Safety
    ///
    /// `place` must be an entry of this ring.
    #[inline(always)]
    unsafe fn acquire(&self, place: NonNull<F::Cqe>, lap: u8) -> Option<Written<'_, F>> {
        // SAFETY: the caller's promise.
        let kind = unsafe { last_byte(place).read_volatile() } ^ lap;
        if kind & F::OWNER != 0 {
            return None;
        }
        barrier::after_ownership_check();
        Some(Written { place, kind, ring: self })
    }

    fn get(&self, index: u32) -> Option<Written<'_, F>> {
        // SAFETY: `at` gives an entry of this ring.
        unsafe { self.acquire(self.at(index), self.lap(index)) }
    }

    /// Copies a slot to another at `index`, which the device must have passed, and leaves it valid.
    fn set(&self, index: u32, from: &Written<'_, F>) {
        let (place, slot) = (self.at(index), from.slot());
        assert_eq!(slot.len(), self.stride);
        // SAFETY: that slot is ours until the consumer's counter passes it.
        unsafe {
            place
                .cast::<u8>()
                .sub(F::offset(self.stride))
                .as_ptr()
                .copy_from(slot.as_ptr(), slot.len());
            last_byte(place).write(from.kind | self.lap(index));
        }
    }

    /// The entries from `consumed` on that the device has written, with their indexes.
    fn waiting(&self, consumed: u32) -> impl Iterator<Item = (u32, Written<'_, F>)> {
        let indexes = (0..self.entries).map(move |ahead| consumed.wrapping_add(ahead));
        indexes.map_while(|index| Some((index, self.get(index)?)))
    }
}

#[inline(always)]
fn last_byte<Cqe>(place: NonNull<Cqe>) -> *mut u8 {
    place.as_ptr().wrapping_add(1).cast::<u8>().wrapping_sub(1)
}

/// What the device reads and writes for a CQ. The ring is replaced when the CQ is resized.
#[derive(Debug)]
struct Memory {
    ring: Mutex<Mapping>,
    /// The consumer's counter, and the arming request.
    record: Record,
}

/// A CQ's ring, its doorbell record, and how far it has been read.
#[derive(Debug)]
pub struct CompletionRing<F: CqeFormat> {
    ring: Ring<F>,
    consumed: u32,
    /// The entry at `consumed`, and its lap.
    next: NonNull<F::Cqe>,
    lap: u8,
    counter: NonNull<Be32>,
    memory: Arc<Memory>,
}

// SAFETY: the pointers are into `memory`, and are used only through `&mut self`.
unsafe impl<F: CqeFormat> Send for CompletionRing<F> {}
// SAFETY: as above.
unsafe impl<F: CqeFormat> Sync for CompletionRing<F> {}

impl<F: CqeFormat> CompletionRing<F> {
    /// A ring with room for at least `room` entries, each in a slot of `stride` bytes.
    pub fn new(kernel: &Uverbs, records: &RecordPool, room: u32, stride: usize) -> Result<Self> {
        let (ring, buffer) = Ring::allocate(kernel, room, stride, 0)?;
        let record = records.take(kernel)?;
        let (next, counter) = (ring.first, record.word(0));
        let memory = Arc::new(Memory { ring: Mutex::new(buffer), record });
        Ok(Self { ring, consumed: 0, next, lap: 0, counter, memory })
    }

    /// The ring's address and its size in bytes.
    pub fn buffer(&self) -> (u64, usize) {
        let ring = lock(&self.memory.ring);
        (ring.start().as_ptr() as u64, ring.size())
    }

    /// The record whose first word is the consumer's counter.
    pub fn record(&self) -> &Record {
        &self.memory.record
    }

    /// The ring and the record, to be kept until the CQ is destroyed.
    pub fn memory(&self) -> Hold {
        self.memory.clone()
    }

    /// How many entries it holds: one less than it has slots.
    pub fn room(&self) -> u32 {
        self.ring.entries - 1
    }

    /// The size of a slot.
    pub fn stride(&self) -> usize {
        self.ring.stride
    }

    /// The consumer's counter.
    pub fn consumed(&self) -> u32 {
        self.consumed & INDEX_MASK
    }

    /// The loop of [`CqEngine::poll`](super::CqEngine::poll). `decode` retires the entry's request,
    /// unless it finds the entry corrupt.
    #[inline(always)]
    pub fn poll(
        &mut self,
        max: usize,
        mut decode: impl FnMut(Written<'_, F>) -> Result<Result<Entry, Failure>, PollError>,
        mut deliver: impl FnMut(Result<Entry, Failure>),
    ) -> Result<usize, PollError> {
        let mut pass = Pass { next: self.next, cq: self, taken: 0 };
        while pass.taken < max {
            // SAFETY: `next` is always an entry of the ring.
            let Some(written) = (unsafe { pass.cq.ring.acquire(pass.next, pass.cq.lap) }) else {
                break;
            };
            match decode(written) {
                Ok(decoded) => {
                    pass.advance();
                    deliver(decoded);
                }
                Err(error) => {
                    cold_path();
                    if pass.taken != 0 {
                        break;
                    }
                    pass.advance();
                    return Err(error);
                }
            }
        }
        Ok(pass.taken)
    }

    /// Removes the waiting entries that `discard` picks, and keeps the others in order.
    pub fn purge(&mut self, discard: impl FnMut(&F::Cqe) -> bool) {
        purge(Filtered { cq: self, discard });
    }

    /// Moves to a ring with room for at least `room`, keeping what waits, and gives its real room.
    /// `command` tells the kernel the new ring's address and room.
    pub fn resize(
        &mut self,
        kernel: &Uverbs,
        room: u32,
        command: impl FnOnce(u64, u32) -> Result<u32>,
    ) -> Result<u32> {
        // The device ends the old ring with a marker, which uses up an index.
        let start = self.consumed.wrapping_add(1);
        let (new, buffer) = Ring::<F>::allocate(kernel, room, self.ring.stride, start)?;
        let waiting = self.ring.waiting(self.consumed).count();
        if waiting > room as usize {
            let cause = format!("{waiting} completions are waiting in it");
            return Err(Error::invalid("resize a CQ", cause));
        }
        if new.entries != self.ring.entries {
            command(buffer.start().as_ptr() as u64, new.entries - 1)
                .map_err(|error| error.while_pinning(buffer.size()))?;
            let kept =
                self.ring.waiting(self.consumed).take_while(|(_, old)| !F::ends_ring(old.cqe()));
            kept.for_each(|(index, old)| new.set(index.wrapping_add(1), &old));
            self.ring = new;
            self.seek(start);
            *lock(&self.memory.ring) = buffer;
        }
        Ok(self.room())
    }

    fn seek(&mut self, consumed: u32) {
        (self.next, self.lap) = (self.ring.at(consumed), self.ring.lap(consumed));
        self.release(consumed);
    }

    #[inline(always)]
    fn release(&mut self, consumed: u32) {
        self.consumed = consumed;
        barrier::before_release();
        // SAFETY: the record lives as long as `memory`.
        unsafe { self.counter.write_volatile(Be32::new(consumed & INDEX_MASK)) };
    }
}

/// One poll's progress, kept in registers and written back however the poll ends.
struct Pass<'c, F: CqeFormat> {
    cq: &'c mut CompletionRing<F>,
    next: NonNull<F::Cqe>,
    taken: usize,
}

impl<F: CqeFormat> Pass<'_, F> {
    #[inline(always)]
    fn advance(&mut self) {
        let next = self.next.as_ptr().wrapping_byte_add(self.cq.ring.stride);
        self.taken += 1;
        self.next = if next.cast_const() == self.cq.ring.end {
            cold_path();
            self.cq.lap ^= F::OWNER;
            self.cq.ring.first
        } else {
            // SAFETY: it is an entry of the ring.
            unsafe { NonNull::new_unchecked(next) }
        };
    }
}

impl<F: CqeFormat> Drop for Pass<'_, F> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.taken != 0 {
            self.cq.next = self.next;
            self.cq.release(self.cq.consumed.wrapping_add(self.taken as u32));
        }
    }
}

/// The waiting entries, seen as those to discard and the others.
struct Filtered<'c, F: CqeFormat, D> {
    cq: &'c mut CompletionRing<F>,
    discard: D,
}

impl<F: CqeFormat, D> Filtered<'_, F, D> {
    fn index(&self, at: u32) -> u32 {
        self.cq.consumed.wrapping_add(at)
    }
}

impl<F: CqeFormat, D: FnMut(&F::Cqe) -> bool> Backlog for Filtered<'_, F, D> {
    fn waiting(&mut self) -> u32 {
        self.cq.ring.waiting(self.cq.consumed).count() as u32
    }

    fn discard(&mut self, at: u32) -> bool {
        self.cq.ring.get(self.index(at)).is_some_and(|entry| (self.discard)(entry.cqe()))
    }

    fn shift(&mut self, from: u32, to: u32) {
        if let Some(entry) = self.cq.ring.get(self.index(from)) {
            self.cq.ring.set(self.index(to), &entry);
        }
    }

    fn release(&mut self, count: u32) {
        // The moved entries must be in memory before the device may reuse their old places.
        barrier::before_handover();
        self.cq.seek(self.index(count));
    }
}
