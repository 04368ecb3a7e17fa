//! Device registers that take more than a plain 32-bit store.

use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicPtr, Ordering};

use verbs_abi::Be32;

use crate::contract::{barrier, copy_block};
use crate::kernel::Uverbs;
use crate::kernel::transport::{Mapping, Protection};
use crate::values::{Error, Result, cold_path, keep_rolled, lock};

/// A register that takes two words at once.
#[derive(Debug)]
#[doc(hidden)]
pub struct Register64(NonNull<u64>);

// SAFETY: a register is not memory; stores from any thread are messages to the device.
unsafe impl Send for Register64 {}
// SAFETY: each write is one store, or two under a lock, so writers do not mix.
unsafe impl Sync for Register64 {}

impl Register64 {
    /// The register at `address`.
    ///
    /// # Safety
    ///
    /// It must be aligned to 8, and stay mapped for writing while this is used.
    pub unsafe fn new(address: NonNull<u8>) -> Self {
        Self(address.cast())
    }

    /// Writes both words, with no other thread's in between. The caller supplies the barrier.
    #[inline(always)]
    pub fn write(&self, words: [Be32; 2]) {
        if cfg!(target_pointer_width = "64") {
            // SAFETY: the register is aligned to 8 and mapped, as `new` requires.
            unsafe { self.0.write_volatile(bytemuck::cast(words)) };
        } else {
            static PAIRS: std::sync::Mutex<()> = std::sync::Mutex::new(());
            let _pair = lock(&PAIRS);
            for (at, word) in words.into_iter().enumerate() {
                // SAFETY: the word is half of the register, which is aligned and mapped, as `new`
                // requires.
                unsafe { self.0.cast::<Be32>().add(at).write_volatile(word) };
            }
        }
    }
}

/// A write-combining register that takes a whole WQE, in two halves that are used in turn.
///
/// Threads share it by try-lock: one that finds it busy rings the ordinary doorbell.
#[derive(Debug)]
#[repr(align(64))]
#[doc(hidden)]
pub struct BlueFlame {
    /// The half to use next, or null while the register is busy.
    turn: AtomicPtr<u8>,
    /// The bits in which the addresses of the two halves differ.
    to_other_half: usize,
    half: u32,
}

impl BlueFlame {
    /// Stands in for a register that the device lacks. It is always busy, and its capacity is 0.
    pub const fn absent() -> Self {
        Self { turn: AtomicPtr::new(ptr::null_mut()), to_other_half: 0, half: 0 }
    }

    /// The register at `start`, whose halves are `half` bytes each.
    ///
    /// # Safety
    ///
    /// It must be aligned to 64, and stay mapped for writing while this is used. `half` must be
    /// a multiple of 64.
    pub unsafe fn new(start: NonNull<u8>, half: u32) -> Self {
        let first = start.addr().get();
        let to_other_half = first ^ (first + half as usize);
        Self { turn: AtomicPtr::new(start.as_ptr()), to_other_half, half }
    }

    /// The size of the largest WQE that it takes.
    #[inline(always)]
    pub fn capacity(&self) -> u32 {
        self.half
    }

    /// Unless the register is busy: runs `prepare`, and then writes `blocks` blocks of 64 bytes,
    /// each from where `block` says.
    ///
    /// # Safety
    ///
    /// The blocks must fit [`capacity`](Self::capacity), and each be readable and aligned to 64.
    #[inline(always)]
    pub unsafe fn try_write(
        &self,
        blocks: u32,
        prepare: impl FnOnce(),
        block: impl Fn(u32) -> NonNull<u8>,
    ) -> bool {
        // SAFETY: the caller answers for the blocks, and the lock is taken.
        unsafe { self.try_write_as(false, blocks, prepare, block) }
    }

    /// The same as [`try_write`](Self::try_write), but the register's owner takes no lock.
    ///
    /// # Safety
    ///
    /// The blocks must fit [`capacity`](Self::capacity), and each be readable and aligned to 64. If
    /// `is_owner`, nobody else may use the register meanwhile.
    #[inline(always)]
    pub unsafe fn try_write_as(
        &self,
        is_owner: bool,
        blocks: u32,
        prepare: impl FnOnce(),
        block: impl Fn(u32) -> NonNull<u8>,
    ) -> bool {
        let half = match is_owner {
            true => self.turn.load(Ordering::Relaxed),
            false => self.turn.swap(ptr::null_mut(), Ordering::Acquire),
        };
        let Some(half) = NonNull::new(half) else {
            cold_path();
            return false;
        };
        prepare();
        barrier::flush_write_combining();
        for index in 0..blocks {
            keep_rolled();
            // SAFETY: the caller promises that the block fits the half, and is readable.
            unsafe { copy_block(block(index), half.add(index as usize * 64)) };
        }
        barrier::flush_write_combining();
        self.turn.store(half.as_ptr().map_addr(|at| at ^ self.to_other_half), Ordering::Release);
        true
    }
}

/// A running 64-bit counter that a device shows as two big-endian words, high then low.
#[derive(Debug)]
#[doc(hidden)]
pub struct ClockPage {
    page: Mapping,
    offset: usize,
}

impl ClockPage {
    /// Maps the driver's page of that number, if it can be had and holds a counter at `offset`.
    pub fn map(kernel: &Uverbs, page: u64, offset: u64) -> Option<Self> {
        let page = kernel.map_page(page, Protection::Read).ok()?;
        let offset = (offset % page.size() as u64) as usize;
        (offset.is_multiple_of(4) && offset + 8 <= page.size()).then_some(Self { page, offset })
    }

    /// Reads the counter of a device that may lack one.
    pub fn read(clock: Option<&Self>) -> Result<u64> {
        let Self { page, offset } = clock.ok_or_else(|| {
            Error::unsupported("read the device's clock", "its kernel does not map the clock")
        })?;
        Ok(consistent(|word| {
            // SAFETY: `map` checked that both words are in the page, and aligned.
            let value =
                unsafe { page.start().add(*offset).cast::<Be32>().add(word).read_volatile() };
            barrier::after_ownership_check();
            value.get()
        }))
    }
}

fn consistent(mut read: impl FnMut(usize) -> u32) -> u64 {
    let before = read(0);
    let low = read(1);
    let high = read(0);
    // If the high word moved, the low one passed zero between the reads: that is a true reading.
    u64::from(high) << 32 | u64::from(if before == high { low } else { 0 })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_carry_between_the_words_gives_a_time_within_the_reading() {
        for start in (1_u64 << 32) - 4..(1 << 32) + 2 {
            let mut now = start;
            let read = consistent(|word| {
                now += 1;
                (now >> (32 - 32 * word)) as u32
            });
            assert!((start..=now).contains(&read), "{read:#x} from {start:#x}");
        }
    }

    #[test]
    fn blueflame_alternates_its_halves_and_yields_when_busy() {
        #[repr(align(64))]
        struct Page([u8; 128]);
        let mut page = Page([0; 128]);
        // SAFETY: the page is aligned, and outlives the register.
        let register = unsafe { BlueFlame::new(NonNull::from(&mut page).cast(), 64) };
        let write = |byte: u8, prepare: &dyn Fn()| {
            let wqe = Page([byte; 128]);
            // SAFETY: one block fits, and `wqe` holds it.
            unsafe { register.try_write(1, prepare, |_| NonNull::from(&wqe).cast()) }
        };
        assert!(write(1, &|| assert!(!write(9, &|| ()))));
        assert!(write(2, &|| ()));
        assert!(write(3, &|| ()));
        assert_eq!(page.0, [[3; 64], [2; 64]].concat()[..]);
    }
}
