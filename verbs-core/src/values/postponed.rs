//! Dropping the user's values only when this thread holds no lock that their `Drop` might take.
#![cfg_attr(not(feature = "tokio"), allow(dead_code))] // Only futures have such a lock.

use std::cell::{Cell, RefCell};
use std::marker::PhantomData;

thread_local! {
    /// How many [`Postponement`]s this thread has, and whether anything waits for their end.
    static STATE: Cell<(u32, bool)> = const { Cell::new((0, false)) };
    static WAITING: RefCell<Vec<Box<dyn Send>>> = const { RefCell::new(Vec::new()) };
}

/// Drops `value` now or, if this thread has a [`Postponement`], when the last one ends.
pub(crate) fn drop_outside_locks(value: Box<dyn Send>) {
    let (count, _) = STATE.get();
    if count != 0 {
        STATE.set((count, true));
        // A thread that is ending has no list any more, and drops the value here.
        let _ = WAITING.try_with(|waiting| waiting.borrow_mut().push(value));
    }
}

/// Goes with a lock under which objects are destroyed. Drop it after that lock's guard.
pub(crate) struct Postponement(PhantomData<*mut ()>);

impl Default for Postponement {
    #[inline]
    fn default() -> Self {
        let (count, is_waited_for) = STATE.get();
        STATE.set((count + 1, is_waited_for));
        Self(PhantomData)
    }
}

impl Drop for Postponement {
    #[inline]
    fn drop(&mut self) {
        match STATE.get() {
            (1, true) => drop_what_waits(),
            (count, is_waited_for) => STATE.set((count - 1, is_waited_for)),
        }
    }
}

#[cold]
fn drop_what_waits() {
    STATE.set((0, false));
    drop(WAITING.try_with(RefCell::take));
}
