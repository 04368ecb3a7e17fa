//! Sleeping until a completion arrives.

use std::collections::HashMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use super::notice::CqShared;
use crate::provider::Control;
use crate::sync::{lock, wait_for};
use crate::{ObjectId, Result};

/// Where armed CQs announce completions. Its descriptor is readable while an event is waiting.
///
/// Events need no acknowledgement. Clones share the channel.
#[derive(Clone, Debug)]
pub struct CompletionChannel(pub(super) Arc<Channel>);

#[derive(Debug)]
pub(super) struct Channel {
    fd: OwnedFd,
    cqs: Mutex<HashMap<ObjectId, Weak<CqShared>>>,
    pub(super) control: Arc<dyn Control>,
}

impl CompletionChannel {
    pub(crate) fn new(control: Arc<dyn Control>) -> Result<Self> {
        let fd = control.create_channel()?;
        Ok(Self(Arc::new(Channel { fd, cqs: Mutex::default(), control })))
    }

    pub(super) fn add(&self, cq: &Arc<CqShared>) {
        let mut cqs = lock(&self.0.cqs);
        // Sweeping only when the map would grow keeps adding cheap.
        if cqs.len() == cqs.capacity() {
            cqs.retain(|_, cq| cq.strong_count() != 0);
        }
        cqs.insert(cq.id, Arc::downgrade(cq));
    }

    /// The [`Cq::id`](crate::Cq::id) of the next event, if one is waiting. That CQ is disarmed.
    pub fn try_next(&self) -> Result<Option<ObjectId>> {
        while let Some(id) = self.0.control.next_cq_event(self.as_fd())? {
            let cq = lock(&self.0.cqs).get(&id).and_then(Weak::upgrade);
            if let Some(cq) = cq {
                cq.events_read.fetch_add(1, Ordering::Relaxed);
                return Ok(Some(id));
            }
        }
        Ok(None)
    }

    /// As [`try_next`](Self::try_next), but waits. Gives `None` once `timeout` has passed.
    pub fn wait(&self, timeout: Option<Duration>) -> Result<Option<ObjectId>> {
        wait_for(self.as_fd(), timeout, || self.try_next())
    }
}

impl AsFd for CompletionChannel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.fd.as_fd()
    }
}
