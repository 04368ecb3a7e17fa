//! The shared types on loom, which runs a model in every order that its threads allow.
#![allow(unsafe_code)] // Fills a mapping.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::panic::Location;
use std::ptr::NonNull;
use std::sync::atomic::Ordering;

use loom::sync::MutexGuard;
pub(crate) use loom::sync::{Arc as Counted, Mutex};

thread_local! {
    /// An ordering that is relaxed throughout one file, to show that a model depends on it. All the
    /// threads of a model are one real thread.
    pub(crate) static WEAKENED: Cell<Option<(&'static str, Ordering)>> = const { Cell::new(None) };
}

#[track_caller]
fn effective(order: Ordering) -> Ordering {
    match WEAKENED.get() {
        Some((file, weakened))
            if weakened == order && Location::caller().file().ends_with(file) =>
        {
            Ordering::Relaxed
        }
        _ => order,
    }
}

macro_rules! atomics {
    ($($atomic:ident: $value:ty;)*) => {$(
        /// loom's, with orderings that can be [`WEAKENED`].
        #[derive(Debug, Default)]
        pub(crate) struct $atomic(loom::sync::atomic::$atomic);

        impl $atomic {
            pub(crate) fn new(value: $value) -> Self {
                Self(loom::sync::atomic::$atomic::new(value))
            }

            #[track_caller]
            pub(crate) fn load(&self, order: Ordering) -> $value {
                self.0.load(effective(order))
            }

            #[track_caller]
            pub(crate) fn store(&self, value: $value, order: Ordering) {
                self.0.store(value, effective(order));
            }
        }
    )*};
}

atomics! {
    AtomicBool: bool;
    AtomicU16: u16;
    AtomicU32: u32;
    AtomicU64: u64;
}

pub(crate) use loom::sync::atomic::AtomicPtr;

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap()
}

/// Zeroes are not one of loom's atomics, so this writes `count` default values over them.
///
/// # Safety
///
/// The memory must be valid for writes.
pub(crate) unsafe fn adopt_zeroes<T: Default>(first: NonNull<T>, count: usize) {
    // SAFETY: each index is below `count`, and the caller keeps that many valid.
    (0..count).for_each(|index| unsafe { first.add(index).write(T::default()) });
}

/// Plain data that is reached through raw pointers. To loom, each use of a field reads or writes
/// all of it, and its drop writes it.
pub(crate) struct Watched<T> {
    value: T,
    uses: loom::cell::UnsafeCell<()>,
}

impl<T> From<T> for Watched<T> {
    fn from(value: T) -> Self {
        Self { value, uses: Default::default() }
    }
}

impl<T> Deref for Watched<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.uses.with(|_| ());
        &self.value
    }
}

impl<T> DerefMut for Watched<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.uses.with_mut(|_| ());
        &mut self.value
    }
}

impl<T> Drop for Watched<T> {
    fn drop(&mut self) {
        self.uses.with_mut(|_| ());
    }
}
