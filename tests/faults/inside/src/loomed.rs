//! What the files that threads meet in get in place of `std::sync`.

use std::cell::Cell;
// loom's has no weak references and no slices. Not being seen, this one orders nothing in a model.
pub(crate) use std::sync::Arc;

pub(crate) use loom::sync::{Mutex, MutexGuard, atomic};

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
