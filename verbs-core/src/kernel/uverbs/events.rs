//! The descriptors on which the kernel reports completions and trouble.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use bytemuck::{Pod, bytes_of_mut};
use rustix::io::{Errno, read, retry_on_intr};
use verbs_abi::linux::v7_2::*;

use super::{Uverbs, adopt};
use crate::values::{AsyncEvent, Error, ObjectId, Result};

impl Uverbs {
    pub(crate) fn create_channel(&self) -> Result<OwnedFd> {
        let reply = self.ask(ib_uverbs_create_comp_channel::default())?;
        // SAFETY: the descriptor comes straight from a reply.
        unsafe { adopt("create a completion channel", reply.fd) }
    }

    pub(crate) fn next_cq_event(channel: BorrowedFd<'_>) -> Result<Option<ObjectId>> {
        let event = next::<ib_uverbs_comp_event_desc>(channel)?;
        Ok(event.map(|event| ObjectId::from_raw(event.cq_handle)))
    }

    pub(crate) fn async_fd(&self) -> Result<BorrowedFd<'_>> {
        let fd = self.async_events.as_ref().map(AsFd::as_fd);
        fd.ok_or_else(|| Error::unsupported("read events", "the device has no context"))
    }

    pub(crate) fn next_async_event(&self) -> Result<Option<AsyncEvent>> {
        let event = next::<ib_uverbs_async_event_desc>(self.async_fd()?)?;
        Ok(event.map(|event| AsyncEvent::new(event.event_type, event.element)))
    }
}

/// One event, if one is waiting. The kernel never splits an event between reads.
fn next<T: Pod>(fd: BorrowedFd<'_>) -> Result<Option<T>> {
    const VERB: &str = "read an event";
    let mut event = T::zeroed();
    match retry_on_intr(|| read(fd, bytes_of_mut(&mut event))) {
        Ok(len) if len == size_of::<T>() => Ok(Some(event)),
        Ok(0) => Err(Error::device_removed(VERB)),
        Ok(len) => Err(Error::bad_reply(VERB, format!("an event of {len} bytes"))),
        Err(Errno::AGAIN) => Ok(None),
        Err(errno) => Err(Error::os(VERB, errno)),
    }
}
