//! How a dropped QP reaches the owner of its CQ.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::task::Waker;

use crate::objects::Object;
use crate::values::shared::{AtomicBool, Mutex, lock};
use crate::values::{ObjectId, PollError};

/// A stopped QP. It exists, and so keeps its number, until its completions are purged.
#[derive(Debug)]
pub(crate) struct Retired {
    pub(crate) qp_num: u32,
    pub(crate) _object: Arc<Object>,
}

/// The part of a CQ that its QPs and its channel can reach.
#[derive(Debug)]
pub(crate) struct CqShared {
    /// Whether the owner has something to do before it polls.
    attention: AtomicBool,
    /// `None` once the owner is gone.
    retired: Mutex<Option<Vec<Retired>>>,
    /// The owner's task, while that sleeps.
    sleeper: Mutex<Option<Waker>>,
    /// An error that came up after other completions had been delivered.
    deferred: Mutex<Option<PollError>>,
    pub(crate) events_read: Arc<AtomicU32>,
    pub(crate) id: ObjectId,
    pub(crate) object: Arc<Object>,
}

impl CqShared {
    pub(super) fn new(id: ObjectId, object: Arc<Object>, events_read: Arc<AtomicU32>) -> Self {
        let retired = Mutex::new(Some(Vec::new()));
        Self {
            attention: AtomicBool::new(false),
            retired,
            sleeper: Mutex::default(),
            deferred: Mutex::default(),
            events_read,
            id,
            object,
        }
    }

    pub(crate) fn retire(&self, qp: Retired) {
        if let Some(retired) = lock(&self.retired).as_mut() {
            retired.push(qp);
            self.raise_attention();
        }
        // No completion may ever come to wake it, and the QP's buffers and room wait for its poll.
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

    fn raise_attention(&self) {
        self.attention.store(true, Ordering::Relaxed);
    }

    /// Relaxed is enough: the list has its lock, and a poll that is ordered after a QP's drop by
    /// any means sees the flag.
    #[inline(always)]
    pub(super) fn needs_attention(&self) -> bool {
        self.attention.load(Ordering::Relaxed)
    }

    pub(super) fn take_retired(&self) -> Vec<Retired> {
        let mut retired = lock(&self.retired);
        self.attention.store(false, Ordering::Relaxed);
        retired.as_mut().map(mem::take).unwrap_or_default()
    }

    pub(super) fn close(&self) -> Vec<Retired> {
        lock(&self.retired).take().unwrap_or_default()
    }
}
