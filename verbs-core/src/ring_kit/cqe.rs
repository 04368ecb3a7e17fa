//! Completion entries in a ring, each ours when its owner bit matches the lap.

use std::fmt::Debug;
use std::ptr::NonNull;
use std::slice;

use bytemuck::Pod;

use crate::contract::{Decoded, barrier};
use crate::kernel::Uverbs;
use crate::kernel::transport::Mapping;
use crate::values::fields::Selection;
use crate::values::{Entry, Error, Result};

/// How a device lays out the entries of a [`CompletionRing`](super::CompletionRing), and what
/// they mean.
///
/// The usual entries have decoders of their own, which are inlined into the poll and should call
/// nothing. Whatever they decline goes to [`decode`](Self::decode), out of line. A decoder that
/// gives an entry or id has retired its request, and one that does not has retired nothing.
///
/// # Safety
///
/// [`offset`](Self::offset) must always give the same answer for the same stride. The methods for
/// usual entries must decline an entry whose bits are all set, but for its owner bit.
#[doc(hidden)]
pub unsafe trait CqeFormat: Copy + Debug + Send + Sync + 'static {
    /// An entry. The device writes its last byte last.
    type Cqe: Pod;
    /// What a CQ knows of a QP.
    type Link: Debug + Send + Sync;
    /// The bit of that byte that is set on odd laps.
    const OWNER: u8;
    /// The other bits of that byte until the device first writes it.
    const UNWRITTEN: u8;

    /// Where in a slot of `stride` bytes the entry is.
    fn offset(stride: usize) -> usize;

    /// Whether this is what the device ends the old ring with when a CQ is resized.
    fn ends_ring(cqe: &Self::Cqe) -> bool;

    /// The number under which the entry's QP was attached.
    fn key(self, cqe: &Self::Cqe) -> u32;

    /// Retires a usual receive of the QP's own queue, and gives its id.
    fn retire_receive(entry: &Written<'_, Self>, qp: &Self::Link) -> Option<u64>;

    /// Retires a usual receive of an SRQ, and gives its id.
    fn retire_shared(entry: &Written<'_, Self>, qp: &Self::Link) -> Option<u64> {
        let _ = (entry, qp);
        None
    }

    /// Decodes `fields` of a receive that one of those two has retired.
    fn received(
        entry: &Written<'_, Self>,
        qp: &Self::Link,
        wr_id: u64,
        fields: impl Selection,
    ) -> Entry;

    /// Decodes `fields` of a usual send.
    fn sent(entry: &Written<'_, Self>, qp: &Self::Link, fields: impl Selection) -> Option<Entry>;

    /// Decodes `fields` of any entry, unless it makes no sense.
    fn decode(entry: &Written<'_, Self>, qp: &Self::Link, fields: impl Selection) -> Decoded;

    /// Gives back what a purged entry holds of an SRQ.
    fn discard(cqe: &Self::Cqe, qp: &Self::Link) {
        let _ = (cqe, qp);
    }

    /// Does the same as [`discard`](Self::discard), and gives the QP's number and the receive's id.
    fn reclaim(cqe: &Self::Cqe, qp: &Self::Link) -> Option<(u32, u64)> {
        let _ = (cqe, qp);
        None
    }
}

/// An entry that the device has handed over.
#[derive(Debug)]
#[doc(hidden)]
pub struct Written<'r, F: CqeFormat> {
    pub(super) place: NonNull<F::Cqe>,
    pub(super) kind: u8,
    pub(super) ring: &'r Ring<F>,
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
        let offset = F::offset(self.ring.stride);
        let stride = self.ring.stride;
        // SAFETY: the slot is `stride` bytes of the ring, and the device leaves it alone while it
        // is borrowed.
        unsafe { slice::from_raw_parts(self.place.cast::<u8>().sub(offset).as_ptr(), stride) }
    }
}

/// Where a ring's entries are. Whoever has one keeps its memory.
#[derive(Debug)]
pub(super) struct Ring<F: CqeFormat> {
    pub(super) first: NonNull<F::Cqe>,
    /// An entry after the last, unknown to the device. It looks valid and unusual, so a poll that
    /// reaches it leaves its fast path, which then needs no test for the end of the ring.
    pub(super) end: NonNull<F::Cqe>,
    pub(super) stride: usize,
    pub(super) entries: u32,
}

impl<F: CqeFormat> Ring<F> {
    /// A ring of more than `room` entries, none of which is valid when reading starts at `start`.
    pub(super) fn allocate(
        kernel: &Uverbs,
        room: u32,
        stride: usize,
        start: u32,
    ) -> Result<(Self, Mapping)> {
        let offset = F::offset(stride);
        let size = size_of::<F::Cqe>();
        assert!(offset + size <= stride && (offset | stride).is_multiple_of(align_of::<F::Cqe>()));
        let entries = room.saturating_add(1).checked_next_power_of_two();
        let entries = entries
            .filter(|&entries| entries <= 1 << 22)
            .ok_or_else(|| Error::invalid("size a CQ", "a ring has at most 2^22 entries"))?;
        let bytes = entries as usize * stride;
        let memory = kernel.dma_memory(bytes + stride)?;
        // SAFETY: that is within the first slot.
        let first = unsafe { memory.start().add(offset) }.cast::<F::Cqe>();
        // SAFETY: that is within the extra slot.
        let end = unsafe { first.byte_add(bytes) };
        // SAFETY: the extra slot is ours alone, and the entry is within it.
        unsafe { end.write_bytes(u8::MAX, 1) };
        let ring = Self { first, end, stride, entries };
        ring.begin_lap(ring.lap(start));
        for index in (0..entries).map(|ahead| start.wrapping_add(ahead)) {
            let unwritten = F::UNWRITTEN | (ring.lap(index) ^ F::OWNER);
            // SAFETY: the device does not have the ring yet.
            unsafe { last_byte(ring.at(index)).write(unwritten) };
        }
        Ok((ring, memory))
    }

    /// Makes the entry after the last valid on this lap.
    pub(super) fn begin_lap(&self, lap: u8) {
        // SAFETY: that entry is ours alone.
        unsafe { last_byte(self.end).write(!F::OWNER | lap) };
    }

    pub(super) fn at(&self, index: u32) -> NonNull<F::Cqe> {
        // SAFETY: the masked index is an entry of the ring.
        unsafe { self.first.byte_add((index & (self.entries - 1)) as usize * self.stride) }
    }

    /// The owner bit that makes the entry at `index` valid.
    pub(super) fn lap(&self, index: u32) -> u8 {
        if index & self.entries == 0 { 0 } else { F::OWNER }
    }

    /// The entry at `place`, if it is ours on this lap.
    ///
    /// # Safety
    ///
    /// `place` must be an entry of this ring, or its end.
    #[inline(always)]
    pub(super) unsafe fn acquire(&self, place: NonNull<F::Cqe>, lap: u8) -> Option<Written<'_, F>> {
        // SAFETY: the caller gives an entry of this ring or its end, and both are mapped.
        let kind = unsafe { last_byte(place).read_volatile() } ^ lap;
        if kind & F::OWNER != 0 {
            return None;
        }
        barrier::after_ownership_check();
        Some(Written { place, kind, ring: self })
    }

    pub(super) fn get(&self, index: u32) -> Option<Written<'_, F>> {
        // SAFETY: `at` gives an entry of this ring.
        unsafe { self.acquire(self.at(index), self.lap(index)) }
    }

    /// Copies a slot to another at `index`, which the device must have passed, and leaves it valid.
    pub(super) fn set(&self, index: u32, from: &Written<'_, F>) {
        let place = self.at(index);
        let slot = from.slot();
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
    pub(super) fn waiting(&self, consumed: u32) -> impl Iterator<Item = (u32, Written<'_, F>)> {
        let indexes = (0..self.entries).map(move |ahead| consumed.wrapping_add(ahead));
        indexes.map_while(|index| Some((index, self.get(index)?)))
    }
}

#[inline(always)]
fn last_byte<Cqe>(place: NonNull<Cqe>) -> *mut u8 {
    place.as_ptr().wrapping_add(1).cast::<u8>().wrapping_sub(1)
}
