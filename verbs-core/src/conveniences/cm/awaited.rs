//! The connection manager's waits, on tokio.

use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::time::Duration;

use super::{Connecting, Connection, Established, Incoming, Listener, Params, Resolving, Target};
use crate::contract::Provider;
use crate::conveniences::watch::await_for;
use crate::objects::{Level, Qp};
use crate::values::Result;
use crate::values::kind::Rc;
use crate::values::state::Init;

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
        let target = within(Some(self.timeout), await_for(id.as_fd(), || self.poll())).await;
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
        let connected = within(timeout, await_for(id.as_fd(), || self.poll())).await;
        connected.ok_or_else(|| self.too_late())?
    }
}

impl Target {
    /// Does the same as [`connect`](Self::connect), on tokio. On siw the kernel opens the TCP
    /// connection before it returns, which blocks the thread for that long.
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
        await_for(self.as_fd(), || self.try_next()).await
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
        await_for(id.as_fd(), || Ok(self.is_closed()?.then_some(()))).await
    }
}
