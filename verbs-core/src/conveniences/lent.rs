//! A CQ that its owner lends out between polls, so that whoever drops a QP can purge it at once.
#![allow(unsafe_code)] // The owner's references cannot carry a lock's guard.

use std::cell::UnsafeCell;
use std::fmt;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use crate::contract::Provider;
use crate::objects::cq::notice::Lender;
use crate::objects::{Cq, Level};
use crate::values::fields::Selection;
use crate::values::lock;

pub(super) struct Lent<P: Provider, F, L: Level>(Arc<Loan<P, F, L>>);

struct Loan<P: Provider, F, L: Level> {
    cq: UnsafeCell<Cq<P, F, L>>,
    /// While this is true the owner has no reference, and whoever holds the lock may use the CQ.
    is_lent: Mutex<bool>,
}

// SAFETY: the flag gives the CQ to one thread at a time for changing, as a mutex would.
unsafe impl<P: Provider, F: Send + Sync, L: Level> Sync for Loan<P, F, L> {}

// An `Arc` would ask for both bounds in each case, which a CQ does not.
// SAFETY: it is only made with a selection, and those are `Send` and `Sync`.
unsafe impl<P: Provider, F: Send, L: Level> Send for Lent<P, F, L> {}
// SAFETY: it is only made with a selection, and those are `Send` and `Sync`.
unsafe impl<P: Provider, F: Sync, L: Level> Sync for Lent<P, F, L> {}

impl<P: Provider, F: Selection, L: Level> Lender for Loan<P, F, L> {
    fn try_purge(&self) {
        if let Ok(is_lent) = self.is_lent.try_lock()
            && *is_lent
        {
            // SAFETY: it is lent, and the owner takes the lock before it uses the CQ again.
            unsafe { &mut *self.cq.get() }.purge_for_owner();
        }
    }
}

impl<P: Provider, F: Selection, L: Level> Lent<P, F, L> {
    pub(super) fn new(cq: Cq<P, F, L>) -> Self {
        let shared = cq.handle.shared.clone();
        let loan = Arc::new(Loan { cq: cq.into(), is_lent: Mutex::new(true) });
        shared.lender.get_or_init(|| Arc::<Loan<P, F, L>>::downgrade(&loan));
        Self(loan)
    }
}

impl<P: Provider, F, L: Level> Lent<P, F, L> {
    /// Takes the CQ back, until the next [`with`](Self::with) has ended.
    pub(super) fn get(&self) -> &Cq<P, F, L> {
        *lock(&self.0.is_lent) = false;
        // SAFETY: nobody else uses it now, and lending it again needs `&mut self`.
        unsafe { &*self.0.cq.get() }
    }

    /// The same as [`get`](Self::get), for changing it.
    pub(super) fn get_mut(&mut self) -> &mut Cq<P, F, L> {
        *lock(&self.0.is_lent) = false;
        // SAFETY: nobody else uses it now, and lending it again needs `&mut self`.
        unsafe { &mut *self.0.cq.get() }
    }

    /// Takes the CQ back for one call.
    pub(super) fn with<T>(&mut self, call: impl FnOnce(&mut Cq<P, F, L>) -> T) -> T {
        let cq = self.get_mut();
        cq.handle.shared.drops_since_poll.store(0, Ordering::Relaxed);
        let result = call(cq);
        *lock(&self.0.is_lent) = true;
        result
    }
}

impl<P: Provider, F, L: Level> fmt::Debug for Loan<P, F, L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cq").finish_non_exhaustive()
    }
}

impl<P: Provider, F, L: Level> fmt::Debug for Lent<P, F, L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
