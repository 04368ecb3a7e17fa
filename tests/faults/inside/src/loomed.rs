//! What the files that threads meet in get in place of `std::sync`.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
// loom's has no weak references and no slices. Not being seen, this one orders nothing in a model.
pub(crate) use std::sync::Arc;

pub(crate) use loom::sync::{Mutex, MutexGuard, atomic};

use crate::transport::Mapping;

thread_local! {
    /// The function whose orderings are relaxed. All the threads of a model are one real thread.
    pub(crate) static WEAKENED: Cell<&'static str> = const { Cell::new("") };
}

pub(crate) fn at(function: &str, order: atomic::Ordering) -> atomic::Ordering {
    if WEAKENED.get() == function { atomic::Ordering::Relaxed } else { order }
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap()
}

/// Fills a new mapping with default values, and gives the first.
pub(crate) fn fill<T: Default>(memory: &Mapping) -> NonNull<T> {
    let first = memory.start().cast::<T>();
    for index in 0..memory.size() / size_of::<T>() {
        // SAFETY: that is within the mapping, which starts on a page and lends no references.
        unsafe { first.add(index).write(T::default()) };
    }
    first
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
