//! Waiting for a descriptor, on tokio.

use std::future::poll_fn;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::task::{Context, Poll};

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::values::{Error, Result};

/// A descriptor that the runtime watches.
#[derive(Debug)]
pub(crate) struct Watch<T: AsFd>(AsyncFd<Watched<T>>);

#[derive(Debug)]
enum Watched<T> {
    Itself(T),
    /// A runtime takes each descriptor only once, and several tasks may wait on one.
    Copy(OwnedFd),
}

impl<T: AsFd> AsRawFd for Watched<T> {
    fn as_raw_fd(&self) -> RawFd {
        match self {
            Self::Itself(owner) => owner.as_fd().as_raw_fd(),
            Self::Copy(fd) => fd.as_raw_fd(),
        }
    }
}

fn failed(error: impl Into<io::Error>) -> Error {
    Error::os("wait for an event", error)
}

impl<T: AsFd + Clone> Watch<T> {
    /// `owner` must always give the same descriptor.
    pub(crate) fn of(owner: T) -> Result<Self> {
        // Newer releases of tokio deprecate this because a descriptor could be swapped or closed
        // behind it. These are never, and the oldest tokio has no other call.
        #[allow(deprecated)]
        let watch = |watched| AsyncFd::with_interest(watched, Interest::READABLE);
        let watched = match watch(Watched::Itself(owner.clone())) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                owner.as_fd().try_clone_to_owned().map(Watched::Copy).and_then(watch)
            }
            watched => watched,
        };
        watched.map(Self).map_err(failed)
    }

    /// Waits for news. Read until nothing is left afterwards: only what arrives later is news again.
    pub(crate) async fn news(&self) -> Result<()> {
        poll_fn(|task| self.poll_news(task)).await
    }

    pub(crate) fn poll_news(&self, task: &mut Context<'_>) -> Poll<Result<()>> {
        self.0.poll_read_ready(task).map_ok(|mut ready| ready.clear_ready()).map_err(failed)
    }

    /// Calls `attempt` until it yields, sleeping in between until the descriptor is readable.
    pub(crate) async fn until<R>(
        &self,
        mut attempt: impl FnMut() -> Result<Option<R>>,
    ) -> Result<R> {
        loop {
            if let Some(found) = attempt()? {
                return Ok(found);
            }
            self.news().await?;
        }
    }
}
