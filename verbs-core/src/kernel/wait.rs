//! Sleeping until a descriptor is readable.

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use crate::values::{Error, Result};

/// The end of a wait, if it has one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Deadline(Option<Instant>);

impl Deadline {
    pub(crate) fn after(timeout: Option<Duration>) -> Self {
        Self(timeout.and_then(|timeout| Instant::now().checked_add(timeout)))
    }

    pub(crate) fn left(self) -> Option<Duration> {
        self.0.map(|end| end.saturating_duration_since(Instant::now()))
    }

    pub(crate) fn has_passed(self) -> bool {
        self.left() == Some(Duration::ZERO)
    }

    /// Sleeps until `fd` is readable, a signal arrives or the time is up.
    pub(crate) fn sleep_on(self, fd: BorrowedFd<'_>) -> Result<()> {
        let left = self.left().and_then(|left| Timespec::try_from(left).ok());
        match poll(&mut [PollFd::from_borrowed_fd(fd, PollFlags::IN)], left.as_ref()) {
            Ok(_) | Err(Errno::INTR) => Ok(()),
            Err(errno) => Err(Error::os("wait for an event", errno)),
        }
    }
}

/// Calls `attempt` until it yields, sleeping in between until `fd` is readable.
/// Gives `None` once `timeout` has passed.
pub(crate) fn wait_for<T>(
    fd: BorrowedFd<'_>,
    timeout: Option<Duration>,
    mut attempt: impl FnMut() -> Result<Option<T>>,
) -> Result<Option<T>> {
    let deadline = Deadline::after(timeout);
    loop {
        let found = attempt()?;
        if found.is_some() || deadline.has_passed() {
            return Ok(found);
        }
        deadline.sleep_on(fd)?;
    }
}
