//! An established connection, and its end.

use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use super::event::Kind;
use super::handshake::is_abandoned;
use super::id::{Ends, Id};
use crate::objects::{Flusher, QpHandle};
use crate::values::{Error, ObjectId, Result};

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
    qp: Flusher,
    local: SocketAddr,
    /// Whether `local` may lack its port, which iWARP learns only as it connects.
    asks_for_local: bool,
    /// Whether flushing the QP is all that it takes. siw then closes its socket as it would if it
    /// were told to disconnect, but after that command it would flush no read that is under way.
    ends_by_flush: bool,
    peer: SocketAddr,
    private_data: Vec<u8>,
    hung_up: bool,
    closed: bool,
}

impl Connection {
    pub(super) fn new(id: Arc<Id>, ends: &Ends, qp: &QpHandle, private_data: Vec<u8>) -> Self {
        Self {
            id,
            qp: qp.flusher(),
            local: ends.local,
            asks_for_local: ends.device.is_iwarp(),
            ends_by_flush: ends.device.is_siw(),
            peer: ends.peer,
            private_data,
            hung_up: false,
            closed: false,
        }
    }

    /// Returns the id by which an [`EventChannel`](super::EventChannel) names it.
    pub fn id(&self) -> ObjectId {
        self.id.name
    }

    /// Returns this end's address.
    ///
    /// It corresponds to `rdma_get_local_addr` in C.
    #[doc(alias = "rdma_get_local_addr")]
    pub fn local_addr(&self) -> SocketAddr {
        let now = self.asks_for_local.then(|| self.id.local_address().ok());
        now.flatten().unwrap_or(self.local)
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
        if !self.id.is_settled() {
            self.is_closed()?;
        }
        // With the command first, an iWARP card closes its stream in good order.
        // Until its driver has settled the command would block, and the flush aborts the stream.
        let tells = self.id.is_settled() && !self.ends_by_flush;
        let told = tells.then(|| self.id.ucma().disconnect(self.id.number()));
        self.qp.flush()?;
        // A connection that the peer has ended needs no more.
        told.filter(|told| !told.as_ref().is_err_and(is_abandoned)).unwrap_or(Ok(()))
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
                // The last two end a connection that was accepted at once, and never confirmed.
                Kind::Disconnected | Kind::Rejected | Kind::Unreachable | Kind::ConnectError => {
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
        Ok(self.closed || id.wait(timeout, || Ok(self.is_closed()?.then_some(())))?.is_some())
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
