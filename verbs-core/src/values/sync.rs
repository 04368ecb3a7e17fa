//! Small tools for locks, cache lines and branches.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks `mutex`, even if it is poisoned. No holder of this project's locks leaves the data
/// half-changed, and a drop must not panic.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Tells the compiler that the branch which calls this is rarely taken. It does the same as
/// `std::hint::cold_path`, which is newer than the oldest Rust that we support.
#[cold]
#[inline(always)]
pub fn cold_path() {}

/// Keeps the compiler from unrolling or vectorising the loop that calls this, unless its count is a
/// constant. The data path's loops are short, and are inlined into every post.
#[inline(always)]
pub fn keep_rolled() {
    keep_apart();
}

/// Keeps the compiler from merging the branch that calls this with its neighbours, where it would
/// work out all their conditions in advance.
#[inline(always)]
#[allow(unsafe_code)]
pub(crate) fn keep_apart() {
    #[cfg(any(target_arch = "x86", target_arch = "x86_64", target_arch = "aarch64"))]
    // SAFETY: there is no instruction.
    unsafe {
        std::arch::asm!("", options(nomem, nostack, preserves_flags));
    }
}

/// Keeps what different threads write on cache lines of their own.
#[derive(Debug)]
#[repr(align(64))]
pub struct Apart<T>(pub T);
