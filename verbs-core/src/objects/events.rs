//! Reading a device's asynchronous events.

use std::fmt::{self, Debug};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use crate::contract::Control;
use crate::kernel::wait_for;
use crate::values::{AsyncEvent, Error, Result};

/// A device's asynchronous events. Its descriptor is readable while one is waiting.
pub struct AsyncEvents {
    fd: OwnedFd,
    control: Arc<dyn Control>,
}

impl AsyncEvents {
    pub(crate) fn new(control: Arc<dyn Control>) -> Result<Self> {
        let fd = control.async_fd()?.try_clone_to_owned();
        Ok(Self { fd: fd.map_err(|error| Error::os("read events", error))?, control })
    }

    /// The next event, if one is waiting.
    pub fn try_next(&self) -> Result<Option<AsyncEvent>> {
        self.control.next_async_event()
    }

    /// The next event, or `None` once `timeout` has passed.
    pub fn wait(&self, timeout: Option<Duration>) -> Result<Option<AsyncEvent>> {
        wait_for(self.as_fd(), timeout, || self.try_next())
    }
}

impl AsFd for AsyncEvents {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl Debug for AsyncEvents {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AsyncEvents").field("fd", &self.fd).finish_non_exhaustive()
    }
}
