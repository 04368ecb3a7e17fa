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

/// As [`resolve`](super::resolve), on tokio.
pub async fn resolve_async(peer: SocketAddr, timeout: Duration) -> Result<Target> {
    Resolving::start(None, peer, timeout)?.wait_async().await
}

impl Resolving {
    /// As [`wait`](Self::wait), on tokio.
    pub async fn wait_async(mut self) -> Result<Target> {
        let id = self.id.clone();
        let target = within(Some(self.timeout), await_for(id.as_fd(), || self.poll())).await;
        target.ok_or_else(|| self.too_late())?
    }
}

impl<P: Provider, L: Level> Connecting<P, L> {
    /// As [`wait`](Self::wait), on tokio.
    pub async fn wait_async(mut self, timeout: Option<Duration>) -> Result<Established<P, L>> {
        let id = self.id.clone();
        let connected = within(timeout, await_for(id.as_fd(), || self.poll())).await;
        connected.ok_or_else(|| self.too_late())?
    }
}

impl Target {
    /// As [`connect`](Self::connect), on tokio. On siw the kernel opens the TCP connection
    /// before it returns, which holds up the thread.
    pub async fn connect_async<P: Provider, L: Level>(
        self,
        qp: Qp<P, Rc, Init, L>,
        params: &Params,
    ) -> Result<Established<P, L>> {
        self.start_connect(qp, params)?.wait_async(params.timeout).await
    }
}

impl Listener {
    /// The next request, on tokio. Dropping the future loses none.
    pub async fn next_async(&self) -> Result<Incoming> {
        await_for(self.as_fd(), || self.try_next()).await
    }
}

impl Incoming {
    /// As [`accept`](Self::accept), on tokio.
    pub async fn accept_async<P: Provider, L: Level>(
        self,
        qp: Qp<P, Rc, Init, L>,
        params: &Params,
    ) -> Result<Established<P, L>> {
        self.start_accept(qp, params)?.wait_async(params.timeout).await
    }
}

impl Connection {
    /// Waits for the connection to end, on tokio. Dropping the future changes nothing.
    pub async fn wait_closed_async(&mut self) -> Result<()> {
        let id = self.id.clone();
        await_for(id.as_fd(), || Ok(self.is_closed()?.then_some(()))).await
    }
}
