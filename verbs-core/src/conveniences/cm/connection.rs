//! An established connection, and its end.

use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::event::Kind;
use super::id::{Ends, Id};
use crate::kernel::wait_for;
use crate::objects::{Generation, QpHandle};
use crate::values::{Error, Result};

/// An established connection. Dropping it disconnects, so keep it for as long as its QP is in use.
///
/// Its descriptor becomes readable when the peer may have disconnected. Call
/// [`is_closed`](Self::is_closed) then.
///
/// It corresponds to `rdma_cm_id` in C.
#[derive(Debug)]
#[must_use = "dropping it disconnects"]
#[doc(alias = "rdma_cm_id")]
pub struct Connection {
    pub(super) id: Arc<Id>,
    qp: Weak<Generation>,
    local: SocketAddr,
    peer: SocketAddr,
    private_data: Vec<u8>,
    hung_up: bool,
    closed: bool,
}

impl Connection {
    pub(super) fn new(id: Arc<Id>, ends: &Ends, qp: &QpHandle, private_data: Vec<u8>) -> Self {
        // iWARP learns its local port only as it connects.
        let local = id.local_address().unwrap_or(ends.local);
        let qp = qp.generation();
        Self { id, qp, local, peer: ends.peer, private_data, hung_up: false, closed: false }
    }

    /// Returns this end's address.
    ///
    /// It corresponds to `rdma_get_local_addr` in C.
    #[doc(alias = "rdma_get_local_addr")]
    pub fn local_addr(&self) -> SocketAddr {
        self.local
    }

    /// Returns the peer's address.
    ///
    /// It corresponds to `rdma_get_peer_addr` in C.
    #[doc(alias = "rdma_get_peer_addr")]
    pub fn peer_addr(&self) -> SocketAddr {
        self.peer
    }

    /// Returns the bytes that the peer sent with its request or its acceptance. They may be padded
    /// with zeroes.
    pub fn private_data(&self) -> &[u8] {
        &self.private_data
    }

    /// Tells the peer that the connection has ended, and flushes the QP. It does not wait for an
    /// answer, and a second call does nothing.
    ///
    /// It corresponds to `rdma_disconnect` in C.
    ///
    /// # Errors
    ///
    /// Fails with the kernel's error, as [`Error::os`](crate::Error::os) classifies it.
    #[doc(alias = "rdma_disconnect")]
    pub fn disconnect(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.hung_up, true) {
            return Ok(());
        }
        // In this order iWARP closes its stream in good order, rather than aborting it.
        let told = self.id.disconnect();
        if let Some(qp) = self.qp.upgrade() {
            qp.flush()?;
        }
        told
    }

    /// Returns whether either side has ended the connection. If so, the peer has been answered and
    /// the QP has been flushed.
    ///
    /// # Errors
    ///
    /// [`DeviceRemoved`](crate::ErrorKind::DeviceRemoved) if the device has gone.
    pub fn is_closed(&mut self) -> Result<bool> {
        while let Some(event) = self.id.next_event()? {
            match event.kind {
                Kind::Disconnected | Kind::Rejected => {
                    self.closed = true;
                    // This is also the answer that the peer waits for. It may be gone already.
                    let _ = self.disconnect();
                }
                Kind::DeviceRemoved => {
                    self.closed = true;
                    self.hung_up = true;
                    return Err(Error::device_removed("keep the connection"));
                }
                _ => {}
            }
        }
        Ok(self.closed)
    }

    /// Waits for the connection to end, and returns whether it did within `timeout`.
    ///
    /// # Errors
    ///
    /// The same as [`is_closed`](Self::is_closed).
    pub fn wait_closed(&mut self, timeout: Option<Duration>) -> Result<bool> {
        let id = self.id.clone();
        Ok(wait_for(id.as_fd(), timeout, || Ok(self.is_closed()?.then_some(())))?.is_some())
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.id.as_fd()
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let _ = self.disconnect();
    }
}
