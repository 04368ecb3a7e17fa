//! Doorbell records: counters in ordinary memory that a device reads.

use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

use verbs_abi::Be32;

use crate::kernel::Uverbs;
use crate::kernel::transport::Mapping;
use crate::values::{Result, lock};

/// Each record has a cache line to itself, since different threads write them.
const SPACING: usize = 64;

#[derive(Clone, Copy, Debug)]
struct Place {
    page: usize,
    offset: usize,
}

#[derive(Debug, Default)]
struct Pages {
    mapped: Vec<Mapping>,
    free: Vec<Place>,
}

/// Shares pages among records, because the kernel pins a whole page for each.
#[derive(Debug, Default)]
#[doc(hidden)]
pub struct RecordPool(Arc<Mutex<Pages>>);

impl RecordPool {
    /// A record of zeroes.
    pub fn take(&self, kernel: &Uverbs) -> Result<Record> {
        let mut pages = lock(&self.0);
        let place = match pages.free.pop() {
            Some(place) => place,
            None => {
                let page = pages.mapped.len();
                let size = rustix::param::page_size();
                pages.mapped.push(kernel.dma_memory(size)?);
                pages.free.extend(
                    (SPACING..size).step_by(SPACING).rev().map(|offset| Place { page, offset }),
                );
                Place { page, offset: 0 }
            }
        };
        // SAFETY: the offset is within the page.
        let words = unsafe { pages.mapped[place.page].start().add(place.offset) }.cast();
        let record = Record { words, place, pool: self.0.clone() };
        (0..2).for_each(|word| record.set(word, 0));
        Ok(record)
    }
}

/// Two big-endian words that a device reads. Keep it until its queue is destroyed.
#[derive(Debug)]
#[doc(hidden)]
pub struct Record {
    words: NonNull<[Be32; 2]>,
    place: Place,
    pool: Arc<Mutex<Pages>>,
}

// SAFETY: the words are only ever stored atomically, and the pool keeps them mapped.
unsafe impl Send for Record {}
// SAFETY: a shared reference accesses the words only atomically.
unsafe impl Sync for Record {}

impl Record {
    /// The address to give to the driver.
    pub fn address(&self) -> u64 {
        self.words.as_ptr() as u64
    }

    /// Word 0 or 1, for a hot path to keep. It is valid while the record lives.
    #[inline]
    pub fn word(&self, word: usize) -> NonNull<Be32> {
        // SAFETY: the index is masked to the record's two words.
        unsafe { self.words.cast::<Be32>().add(word & 1) }
    }

    /// Stores word 0 or 1.
    #[inline]
    pub fn set(&self, word: usize, value: u32) {
        self.atomic(word).store(value.to_be(), Ordering::Relaxed);
    }

    /// What word 0 or 1 holds.
    #[inline]
    pub fn get(&self, word: usize) -> u32 {
        u32::from_be(self.atomic(word).load(Ordering::Acquire))
    }

    #[inline]
    fn atomic(&self, word: usize) -> &AtomicU32 {
        // SAFETY: the word is aligned, and mapped while the pool lives.
        unsafe { AtomicU32::from_ptr(self.word(word).as_ptr().cast()) }
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        lock(&self.pool).free.push(self.place);
    }
}
