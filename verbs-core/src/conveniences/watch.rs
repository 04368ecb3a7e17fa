//! Waiting for a descriptor, on tokio.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::values::{Error, Result};

/// A copy of a descriptor, since a runtime takes each only once and several tasks may wait on it.
#[derive(Debug)]
pub(crate) struct Watch(AsyncFd<OwnedFd>);

fn failed(error: impl Into<io::Error>) -> Error {
    Error::os("wait for an event", error)
}

impl Watch {
    pub(crate) fn new(fd: BorrowedFd<'_>) -> Result<Self> {
        let fd = fd.try_clone_to_owned().map_err(failed)?;
        // Newer releases of tokio deprecate this because a descriptor could be swapped or closed
        // behind it. This one is owned and never lent, and the oldest tokio has no other call.
        #[allow(deprecated)]
        AsyncFd::with_interest(fd, Interest::READABLE).map(Self).map_err(failed)
    }

    /// Waits for news. Read until nothing is left afterwards: only what arrives later is news again.
    pub(crate) async fn news(&self) -> Result<()> {
        self.0.readable().await.map(|mut ready| ready.clear_ready()).map_err(failed)
    }
}

/// Calls `attempt` until it yields, sleeping in between until `fd` is readable.
pub(crate) async fn await_for<T>(
    fd: BorrowedFd<'_>,
    mut attempt: impl FnMut() -> Result<Option<T>>,
) -> Result<T> {
    let watch = Watch::new(fd)?;
    loop {
        if let Some(found) = attempt()? {
            return Ok(found);
        }
        watch.news().await?;
    }
}
