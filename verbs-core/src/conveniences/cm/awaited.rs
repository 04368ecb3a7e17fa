//! The connection manager's waits, on tokio.

use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_core::Stream;
use tokio::task::AbortHandle;

use super::hub::{Hub, Interest};
use super::id::Id;
use super::{
    Connecting, Connection, Established, EventChannel, Incoming, Listener, Params, Resolving,
    Target,
};
use crate::contract::Provider;
use crate::conveniences::watch::Watch;
use crate::kernel::ucma::Ucma;
use crate::objects::{Level, Qp};
use crate::values::kind::Rc;
use crate::values::state::Init;
use crate::values::{ObjectId, Result, lock};

/// The task that reads a shared channel. Without it each event would wake every task that waits.
#[derive(Debug)]
pub(super) struct Reader(AbortHandle);

impl Drop for Reader {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// When a reader's runtime shuts down, this has the tasks of other runtimes start another.
struct Succession(Weak<Hub>);

impl Drop for Succession {
    fn drop(&mut self) {
        let Some(hub) = self.0.upgrade() else { return };
        let mut state = lock(&hub.state);
        let (_reader, bells) = (state.reader.take(), state.bells());
        drop(state);
        bells.iter().for_each(|bell| bell.notify_waiters());
    }
}

async fn read(watch: Watch<Arc<Ucma>>, succession: Succession) {
    // Whoever is woken by the end of this task meets the same error, and reports it.
    while watch.news().await.is_ok()
        && let Some(hub) = succession.0.upgrade()
        && hub.read_until(&mut lock(&hub.state), None).is_ok()
    {}
}

impl Hub {
    /// Calls `attempt` until it yields, and sleeps in between until there may be news.
    async fn until<T>(
        self: &Arc<Self>,
        interest: Interest,
        mut attempt: impl FnMut() -> Result<Option<T>>,
    ) -> Result<T> {
        if !self.is_shared {
            return Watch::of(self.ucma.clone())?.until(attempt).await;
        }
        let bell = lock(&self.state).bell(interest);
        loop {
            let rung = bell.notified();
            if let Some(found) = attempt()? {
                return Ok(found);
            }
            self.start_reader()?;
            rung.await;
        }
    }

    fn start_reader(self: &Arc<Self>) -> Result<()> {
        // A runtime that is shutting down drops the task at once, and that takes the other lock.
        let _alone = lock(&self.starting_reader);
        if lock(&self.state).reader.as_ref().is_none_or(|reader| reader.0.is_finished()) {
            let task = read(Watch::of(self.ucma.clone())?, Succession(Arc::downgrade(self)));
            let reader = Reader(tokio::spawn(task).abort_handle());
            lock(&self.state).reader = Some(reader);
        }
        Ok(())
    }
}

impl Id {
    async fn until<T>(&self, attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        self.hub.until(Interest::Owner(self.name), attempt).await
    }
}

impl EventChannel {
    /// Does the same as [`wait`](Self::wait), on tokio. Dropping the future loses nothing.
    ///
    /// The first future that waits on a channel, or on anything made from it, spawns a task that
    /// reads it for them all. That task's runtime must keep running, or else shut down.
    ///
    /// # Errors
    ///
    /// The same as [`try_next`](Self::try_next).
    pub async fn next_async(&self) -> Result<ObjectId> {
        self.0.until(Interest::Anyone, || self.try_next()).await
    }
}

/// Gives `None` once `timeout` has passed.
async fn within<T>(timeout: Option<Duration>, wait: impl Future<Output = T>) -> Option<T> {
    match timeout {
        Some(timeout) => tokio::time::timeout(timeout, wait).await.ok(),
        None => Some(wait.await),
    }
}

/// Does the same as [`resolve`](super::resolve), on tokio.
///
/// # Errors
///
/// The same as [`resolve`](super::resolve).
pub async fn resolve_async(peer: SocketAddr, timeout: Duration) -> Result<Target> {
    Resolving::start(None, peer, timeout)?.wait_async().await
}

impl Resolving {
    /// Does the same as [`wait`](Self::wait), on tokio.
    ///
    /// # Errors
    ///
    /// The same as [`wait`](Self::wait).
    pub async fn wait_async(mut self) -> Result<Target> {
        let id = self.id.clone();
        let target = within(Some(self.timeout), id.until(|| self.poll())).await;
        target.ok_or_else(|| self.too_late())?
    }
}

impl<P: Provider, L: Level> Connecting<P, L> {
    /// Does the same as [`wait`](Self::wait), on tokio.
    ///
    /// # Errors
    ///
    /// The same as [`wait`](Self::wait).
    pub async fn wait_async(mut self, timeout: Option<Duration>) -> Result<Established<P, L>> {
        let id = self.id.clone();
        let connected = within(timeout, id.until(|| self.poll())).await;
        connected.ok_or_else(|| self.too_late())?
    }
}

impl Target {
    /// Does the same as [`connect`](Self::connect), on tokio.
    ///
    /// # Errors
    ///
    /// The same as [`connect`](Self::connect).
    pub async fn connect_async<P: Provider, L: Level>(
        self,
        qp: Qp<P, Rc, Init, L>,
        params: &Params,
    ) -> Result<Established<P, L>> {
        self.start_connect(qp, params)?.wait_async(params.timeout).await
    }
}

impl Listener {
    /// Waits on tokio for the next request. Dropping the future loses no request.
    ///
    /// # Errors
    ///
    /// The same as [`try_next`](Self::try_next).
    pub async fn next_async(&self) -> Result<Incoming> {
        self.0.until(|| self.try_next()).await
    }

    /// Returns a stream of what [`next_async`](Self::next_async) gives, which never ends.
    pub fn incoming(&self) -> impl Stream<Item = Result<Incoming>> + Send + Unpin {
        Requests { listener: self, next: Box::pin(self.next_async()) }
    }
}

struct Requests<'l> {
    listener: &'l Listener,
    next: Pin<Box<dyn Future<Output = Result<Incoming>> + Send + 'l>>,
}

impl Stream for Requests<'_> {
    type Item = Result<Incoming>;

    fn poll_next(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let request = ready!(self.next.as_mut().poll(task));
        self.next = Box::pin(self.listener.next_async());
        Poll::Ready(Some(request))
    }
}

impl Incoming {
    /// Does the same as [`accept`](Self::accept), on tokio.
    ///
    /// # Errors
    ///
    /// The same as [`accept`](Self::accept).
    pub async fn accept_async<P: Provider, L: Level>(
        self,
        qp: Qp<P, Rc, Init, L>,
        params: &Params,
    ) -> Result<Established<P, L>> {
        self.start_accept(qp, params)?.wait_async(params.timeout).await
    }
}

impl Connection {
    /// Waits on tokio for the connection to end. Dropping the future changes nothing.
    ///
    /// # Errors
    ///
    /// The same as [`is_closed`](Self::is_closed).
    pub async fn wait_closed_async(&mut self) -> Result<()> {
        let id = self.id.clone();
        id.until(|| Ok(self.is_closed()?.then_some(()))).await
    }
}
