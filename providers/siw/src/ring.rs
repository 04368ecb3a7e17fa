//! siw's rings have no indexes. An entry's producer sets its valid flag last, and its consumer
//! clears it.
#![allow(unsafe_code)] // Memory that the kernel shares with us.

use std::marker::PhantomData;
use std::ptr::NonNull;
use std::sync::Arc;

use verbs_core::provider::Uverbs;
use verbs_core::transport::{Mapping, Protection};
use verbs_core::{Error, Result};

/// A ring of `T`, and our own place in it.
#[derive(Clone, Debug)]
pub(crate) struct Ring<T> {
    start: NonNull<u8>,
    _memory: Arc<Mapping>,
    mask: u32,
    /// The index of the next entry that we write or read.
    pub(crate) next: u32,
    entry: PhantomData<fn() -> T>,
}

// SAFETY: `start` points into the mapping, which any thread may use.
unsafe impl<T> Send for Ring<T> {}
// SAFETY: a shared reference gives only raw pointers.
unsafe impl<T> Sync for Ring<T> {}

impl<T> Ring<T> {
    /// Maps `entries` entries and `trailer` more bytes.
    pub(crate) fn map(kernel: &Uverbs, key: u64, entries: u32, trailer: usize) -> Result<Self> {
        if !entries.is_power_of_two() || entries > 1 << 24 {
            return Err(Error::bad_reply("map a ring", format!("it has {entries} entries")));
        }
        let memory =
            kernel.map(key, entries as usize * size_of::<T>() + trailer, Protection::ReadWrite)?;
        let (start, mask) = (memory.start(), entries - 1);
        Ok(Self { start, _memory: Arc::new(memory), mask, next: 0, entry: PhantomData })
    }

    #[inline(always)]
    pub(crate) fn entries(&self) -> u32 {
        self.mask + 1
    }

    /// The slot of any index.
    #[inline(always)]
    pub(crate) fn slot(&self, index: u32) -> *mut T {
        self.start.cast::<T>().as_ptr().wrapping_add((index & self.mask) as usize)
    }

    /// What follows the last entry.
    pub(crate) fn trailer(&self) -> NonNull<u8> {
        // SAFETY: that is within the mapping, or at its end.
        unsafe { self.start.add(self.entries() as usize * size_of::<T>()) }
    }
}
