//! The ring that rxe uses for every queue: a header with two indexes, and then the slots.
#![allow(unsafe_code)] // Memory that the kernel shares with us.

use std::mem::offset_of;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, Ordering};

use verbs_abi::linux::v7_2::{mminfo, rxe_queue_buf};
use verbs_core::provider::Uverbs;
use verbs_core::transport::{Mapping, Protection};
use verbs_core::{Error, PostError, Result};

const HEADER: usize = size_of::<rxe_queue_buf>();

/// The entries that the kernel has written and we have not read.
pub(crate) struct Waiting {
    pub(crate) oldest: u32,
    pub(crate) count: u32,
}

/// Indexes are kept masked, and one slot stays empty to tell a full ring from an empty one.
#[derive(Debug)]
pub(crate) struct Ring {
    memory: Mapping,
    /// Private copies, checked against the mapping's size.
    mask: u32,
    shift: u32,
}

impl Ring {
    /// Maps a ring whose slots must hold `slot_size` bytes.
    pub(crate) fn map(kernel: &Uverbs, place: mminfo, slot_size: usize) -> Result<Self> {
        let size = place.size as usize;
        let malformed =
            || Error::bad_reply("map a ring", "its header does not fit its size or its entries");
        if size < HEADER {
            return Err(malformed());
        }
        let memory = kernel.map(place.offset, size, Protection::ReadWrite)?;
        let mut ring = Self { memory, mask: 0, shift: 0 };
        let mask = ring.word(offset_of!(rxe_queue_buf, index_mask)).load(Ordering::Relaxed);
        let shift = ring.word(offset_of!(rxe_queue_buf, log2_elem_size)).load(Ordering::Relaxed);
        let slots = u64::from(mask) + 1;
        if !slots.is_power_of_two()
            || shift > 24
            || 1 << shift < slot_size
            || slots << shift > (size - HEADER) as u64
        {
            return Err(malformed());
        }
        ring.mask = mask;
        ring.shift = shift;
        Ok(ring)
    }

    /// How many entries it holds.
    pub(crate) fn capacity(&self) -> u32 {
        self.mask
    }

    #[inline(always)]
    fn word(&self, offset: usize) -> &AtomicU32 {
        // SAFETY: callers name aligned words of the header, which both sides access atomically.
        unsafe { self.memory.start().add(offset).cast().as_ref() }
    }

    #[inline(always)]
    fn producer(&self) -> &AtomicU32 {
        self.word(offset_of!(rxe_queue_buf, producer_index))
    }

    #[inline(always)]
    fn consumer(&self) -> &AtomicU32 {
        self.word(offset_of!(rxe_queue_buf, consumer_index))
    }

    /// The slot of any index. It is aligned for every kind of entry.
    #[inline(always)]
    pub(crate) fn slot<T>(&self, index: u32) -> NonNull<T> {
        // SAFETY: `map` checked that every masked index is within the mapping.
        unsafe { self.memory.start().add(HEADER + (((index & self.mask) as usize) << self.shift)) }
            .cast()
    }

    /// As the producer: has `fill` write the next slot, and hands it to the kernel.
    #[inline(always)]
    pub(crate) fn push<T>(&mut self, fill: impl FnOnce(NonNull<T>)) -> Result<(), PostError> {
        let index = self.producer().load(Ordering::Relaxed);
        let next = index.wrapping_add(1) & self.mask;
        if next == self.consumer().load(Ordering::Acquire) & self.mask {
            return Err(PostError::QueueFull);
        }
        fill(self.slot(index));
        self.producer().store(next, Ordering::Release);
        Ok(())
    }

    /// As the consumer: the index of the oldest entry, and how many are waiting.
    #[inline(always)]
    pub(crate) fn waiting(&self) -> Waiting {
        let oldest = self.consumer().load(Ordering::Relaxed);
        let count = self.producer().load(Ordering::Acquire).wrapping_sub(oldest) & self.mask;
        Waiting { oldest, count }
    }

    /// As the consumer: hands back every slot before `index`.
    #[inline(always)]
    pub(crate) fn release_to(&mut self, index: u32) {
        self.consumer().store(index & self.mask, Ordering::Release);
    }
}
