//! How a dropped QP reaches the owner of its CQ.

use std::fmt::Debug;
use std::mem;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::task::Waker;

use crate::objects::Object;
use crate::values::shared::{AtomicBool, Mutex, lock};
use crate::values::{self, Hold, ObjectId, PollError};

/// So many QPs in a row are each purged as they are dropped, if their CQ is lent.
const EAGER_PURGES: u32 = 64;

/// A stopped QP. It exists, and so keeps its number, until its completions are purged.
#[derive(Debug)]
pub(crate) struct Retired {
    pub(crate) qp_num: u32,
    pub(crate) has_srq: bool,
    pub(crate) object: Arc<Object>,
    /// What its level has set aside for it. The QP's object holds this too.
    pub(crate) reservations: Arc<Reservations>,
}

pub(crate) type Reservations = std::sync::Mutex<Vec<Hold>>;

impl Drop for Retired {
    /// Each CQ has purged the QP by now. A window, or a connection that its driver has yet to give
    /// up, can keep it in existence for long, and its buffers and its room must not wait for that.
    fn drop(&mut self) {
        if Arc::strong_count(&self.object) > 1 {
            let _released = mem::take(&mut *values::lock(&self.reservations));
        }
    }
}

/// A CQ's owner that lets others purge the CQ while it is not polling.
pub(crate) trait Lender: Debug + Send + Sync {
    /// Purges the dropped QPs, unless the CQ is in use just now.
    fn try_purge(&self);
}

/// The part of a CQ that its QPs and its channel can reach.
#[derive(Debug)]
pub(crate) struct CqShared {
    /// Whether the owner has something to do before it polls.
    attention: AtomicBool,
    /// `None` once the owner is gone.
    retired: Mutex<Option<Vec<Arc<Retired>>>>,
    pub(crate) lender: OnceLock<Weak<dyn Lender>>,
    /// A lender sets this to 0.
    pub(crate) drops_since_poll: AtomicU32,
    /// The owner's task, while that sleeps.
    sleeper: Mutex<Option<Waker>>,
    /// An error that came up after other completions had been delivered.
    deferred: Mutex<Option<PollError>>,
    pub(crate) events_read: Arc<AtomicU32>,
    /// siw flushes a read twice if it had taken it from the queue, and not yet sent it.
    pub(crate) repeats_flushes: bool,
    pub(crate) id: ObjectId,
    pub(crate) object: Arc<Object>,
}

impl CqShared {
    pub(super) fn new(
        id: ObjectId,
        object: Arc<Object>,
        events_read: Arc<AtomicU32>,
        repeats_flushes: bool,
    ) -> Self {
        let retired = Mutex::new(Some(Vec::new()));
        Self {
            attention: AtomicBool::new(false),
            retired,
            repeats_flushes,
            lender: OnceLock::new(),
            drops_since_poll: AtomicU32::new(0),
            sleeper: Mutex::default(),
            deferred: Mutex::default(),
            events_read,
            id,
            object,
        }
    }

    pub(crate) fn retire(&self, qp: Arc<Retired>) {
        if let Some(retired) = lock(&self.retired).as_mut() {
            retired.push(qp);
            self.raise_attention();
        }
        // A purge passes over all waiting entries, so a long run of drops must not make one each.
        let in_a_row = self.drops_since_poll.fetch_add(1, Ordering::Relaxed);
        if in_a_row < EAGER_PURGES || in_a_row.is_power_of_two() {
            self.purge_if_lent();
        }
        self.wake();
    }

    /// Purges the dropped QPs now, if the owner allows that.
    pub(crate) fn purge_if_lent(&self) {
        if let Some(lender) = self.lender.get().and_then(Weak::upgrade) {
            lender.try_purge();
        }
    }

    /// No completion may ever come to wake the owner.
    pub(super) fn wake(&self) {
        let sleeper = lock(&self.sleeper).take();
        sleeper.into_iter().for_each(Waker::wake);
    }

    /// Whether the owner has something to do. If not, the next QP to retire wakes `task`.
    #[cfg(feature = "tokio")]
    pub(crate) fn attention_or_wake(&self, task: &Waker) -> bool {
        // The lock orders this with `retire`: either that finds the task, or we find its flag.
        *lock(&self.sleeper) = Some(task.clone());
        self.needs_attention()
    }

    /// Whether QPs were dropped that the owner has yet to purge.
    pub(crate) fn has_retired(&self) -> bool {
        lock(&self.retired).as_ref().is_some_and(|retired| !retired.is_empty())
    }

    /// Leaves an error for the next poll.
    #[cold]
    #[inline(never)]
    pub(crate) fn defer(&self, error: PollError) {
        *lock(&self.deferred) = Some(error);
        self.raise_attention();
    }

    pub(super) fn take_deferred(&self) -> Option<PollError> {
        lock(&self.deferred).take()
    }

    pub(super) fn raise_attention(&self) {
        self.attention.store(true, Ordering::Relaxed);
    }

    /// Relaxed is enough: the list has its lock, and a poll that is ordered after a QP's drop by
    /// any means sees the flag.
    #[inline(always)]
    pub(super) fn needs_attention(&self) -> bool {
        self.attention.load(Ordering::Relaxed)
    }

    pub(super) fn take_retired(&self) -> Vec<Arc<Retired>> {
        let mut retired = lock(&self.retired);
        self.attention.store(false, Ordering::Relaxed);
        retired.as_mut().map(mem::take).unwrap_or_default()
    }

    /// Raises the flag again, for an error that a purge on the owner's behalf has left in place.
    #[cfg(feature = "tokio")]
    pub(super) fn remind_of_deferred(&self) {
        if lock(&self.deferred).is_some() {
            self.raise_attention();
        }
    }

    pub(super) fn close(&self) -> Vec<Arc<Retired>> {
        lock(&self.retired).take().unwrap_or_default()
    }
}
