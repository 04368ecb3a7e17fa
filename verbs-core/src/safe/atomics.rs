//! Words that peers and the CPU both reach.

use std::ops::Deref;
use std::slice;
use std::sync::atomic::AtomicU64;

use crate::contract::Provider;
use crate::objects::{Mr, Pd};
use crate::values::{Access, Remote, Result};

/// Registered words that are open to peers, and that deref to atomics: for flags and counters.
///
/// A peer's atomic operations exclude the CPU's only where the device's are
/// [`AtomicCap::Global`](crate::AtomicCap::Global).
#[derive(Debug)]
pub struct Atomics(Mr);

impl<P: Provider> Pd<P> {
    /// Allocates `words` zeroes, and registers them with `access`.
    pub fn alloc_atomics(&self, words: usize, access: Access) -> Result<Atomics> {
        self.alloc_mr_with(words.saturating_mul(size_of::<u64>()), access).map(Atomics)
    }
}

impl Atomics {
    /// What a peer needs to reach the word at `index`.
    ///
    /// # Panics
    ///
    /// If there is no such word.
    #[track_caller]
    pub fn remote(&self, index: usize) -> Remote {
        assert!(index < self.len(), "there is no word {index} among {}", self.len());
        self.0.remote().offset((index * size_of::<u64>()) as u64)
    }
}

impl Deref for Atomics {
    type Target = [AtomicU64];

    #[inline]
    fn deref(&self) -> &[AtomicU64] {
        let start = self.0.as_ptr().expect("the region is our own memory");
        // SAFETY: the region starts on a page, and the CPU reaches it through these atomics alone.
        unsafe { slice::from_raw_parts(start.cast().as_ptr(), self.0.size() / size_of::<u64>()) }
    }
}
