//! The server's side: listening, and answering requests.

use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::io::Errno;

use super::event::{Kind, no_device};
use super::handshake::{is_abandoned, spent};
use super::hub::Hub;
use super::id::{Ends, Id};
use super::terms::{Message, Terms};
use super::{Connecting, Established, Params};
use crate::contract::Provider;
use crate::kernel::DeviceInfo;
use crate::kernel::ucma::Ucma;
use crate::objects::{Level, Qp};
use crate::values::kind::Rc;
use crate::values::state::Init;
use crate::values::{Error, ErrorKind, ObjectId, Reads, Result};

const LISTEN: &str = "listen";

/// A server's end, which receives connection requests. Its descriptor is readable while one is
/// waiting.
#[derive(Debug)]
pub struct Listener(pub(super) Id);

impl Listener {
    /// Listens at `address`. The unspecified address means every device, and port 0 means any free
    /// port.
    ///
    /// It corresponds to `rdma_bind_addr` and `rdma_listen` in C.
    ///
    /// # Errors
    ///
    /// [`AddressInUse`](crate::ErrorKind::AddressInUse) if the port is taken,
    /// [`NoDevice`](crate::ErrorKind::NoDevice) if no RDMA device has the address, and
    /// [`ModuleNotLoaded`](crate::ErrorKind::ModuleNotLoaded) if the kernel has no `rdma_ucm`.
    #[doc(alias = "rdma_bind_addr")]
    #[doc(alias = "rdma_listen")]
    pub fn bind(address: SocketAddr) -> Result<Self> {
        Self::on(Hub::new(Ucma::open(Some(address.ip()))?, false), address)
    }

    pub(super) fn on(hub: Arc<Hub>, address: SocketAddr) -> Result<Self> {
        let id = Id::create(hub)?;
        // A backlog of 0 is the largest that the kernel allows.
        let listen_at = |port| {
            let mut address = address;
            address.set_port(port);
            id.ucma().listen(id.number(), address, 0)
        };
        // If either of two rivals has the unspecified address, the kernel says what it says of an
        // address that is not ours.
        let is_taken = |error: &Error| {
            error.kind() == ErrorKind::AddressInUse
                || error.is(Errno::ADDRNOTAVAIL) && listen_at(0).is_ok()
        };
        listen_at(address.port()).map_err(|error| match error.kind() {
            _ if is_taken(&error) => error
                .explained(ErrorKind::AddressInUse, format!("{address} is in use"))
                .with_cure("stop the other server, or choose another port"),
            _ if error.is(Errno::NODEV) || error.is(Errno::ADDRNOTAVAIL) => {
                no_device(LISTEN, address)
            }
            ErrorKind::PermissionDenied => {
                error.with_cure("a port below 1024 needs CAP_NET_BIND_SERVICE")
            }
            _ => error,
        })?;
        Ok(Self(id))
    }

    /// Returns the id by which an [`EventChannel`](super::EventChannel) names it.
    pub fn id(&self) -> ObjectId {
        self.0.name
    }

    /// Returns the address and the port at which it listens.
    ///
    /// # Errors
    ///
    /// Fails with the kernel's error, as [`Error::os`](crate::Error::os) classifies it.
    pub fn local_addr(&self) -> Result<SocketAddr> {
        self.0.local_address()
    }

    /// Returns the device that has its address, and through which all its requests come. It is
    /// `None` if it listens on every device.
    ///
    /// # Errors
    ///
    /// [`DeviceRemoved`](crate::ErrorKind::DeviceRemoved) if that device has gone.
    pub fn device(&self) -> Result<Option<DeviceInfo>> {
        self.0.bound_device()
    }

    /// Returns the next request, or `None` if none is waiting.
    ///
    /// # Errors
    ///
    /// [`DeviceRemoved`](crate::ErrorKind::DeviceRemoved) if the listener's device has gone.
    /// [`Os`](crate::ErrorKind::Os) if the process has no descriptor left for the request, which is
    /// then rejected. The listener goes on working. One of an [`EventChannel`](super::EventChannel)
    /// needs no descriptor for a request.
    pub fn try_next(&self) -> Result<Option<Incoming>> {
        while let Some(event) = self.0.next_event()? {
            match event.kind {
                Kind::Request => {
                    let (private_data, reads) = (event.private_data, event.reads);
                    match self.0.adopt(event.id).and_then(|id| Ok((id.ends()?, id))) {
                        Ok((ends, id)) => {
                            return Ok(Some(Incoming { ends, id, private_data, reads }));
                        }
                        // The listener may serve other devices. If not, its own event follows.
                        Err(error) if is_device_gone(&error) => {}
                        Err(error) => return Err(error),
                    }
                }
                Kind::DeviceRemoved => return Err(Error::device_removed(LISTEN)),
                _ => {}
            }
        }
        Ok(None)
    }

    /// Waits for the next request, and returns `None` once `timeout` has passed.
    ///
    /// It corresponds to `rdma_get_request` and `rdma_get_cm_event` in C.
    ///
    /// # Errors
    ///
    /// The same as [`try_next`](Self::try_next).
    #[doc(alias = "rdma_get_request")]
    #[doc(alias = "rdma_get_cm_event")]
    pub fn wait(&self, timeout: Option<Duration>) -> Result<Option<Incoming>> {
        self.0.wait(timeout, || self.try_next())
    }
}

fn is_device_gone(error: &Error) -> bool {
    error.kind() == ErrorKind::DeviceRemoved || error.is(Errno::NXIO)
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A client's request to connect. Dropping it rejects the request.
#[derive(Debug)]
pub struct Incoming {
    id: Id,
    ends: Ends,
    private_data: Vec<u8>,
    reads: Reads,
}

impl Incoming {
    /// Returns the device on which the request arrived, which is where its QP must be made.
    pub fn device(&self) -> &DeviceInfo {
        &self.ends.device
    }

    /// Returns the port on which the request arrived.
    pub fn port(&self) -> u8 {
        self.ends.port
    }

    /// Returns the client's address.
    pub fn peer_addr(&self) -> SocketAddr {
        self.ends.peer
    }

    /// Returns the bytes that the client sent with its request. They may be padded with zeroes.
    pub fn private_data(&self) -> &[u8] {
        &self.private_data
    }

    /// Connects `qp` to the client, and waits for the client to confirm. The QP must be on the
    /// request's device and port. Post its first receives before this call.
    ///
    /// It corresponds to `rdma_accept` in C.
    ///
    /// # Errors
    ///
    /// Those of [`start_accept`](Self::start_accept) and of [`Connecting::wait`].
    #[doc(alias = "rdma_accept")]
    pub fn accept<P: Provider, L: Level>(
        self,
        qp: Qp<P, Rc, Init, L>,
        params: &Params,
    ) -> Result<Established<P, L>> {
        self.start_accept(qp, params)?.wait(params.timeout)
    }

    /// Does the same as [`accept`](Self::accept), but returns the QP without waiting for the client
    /// to confirm. A client's first message can arrive before its confirmation does, so a server
    /// whose CQ is shared should use this, and store the QP before it polls again.
    ///
    /// If the client never confirms, the connection [closes](super::Connection::is_closed). The client must
    /// be the first to send, or the server must repeat its first request for long enough.
    ///
    /// # Errors
    ///
    /// The same as [`start_accept`](Self::start_accept).
    pub fn accept_at_once<P: Provider, L: Level>(
        self,
        qp: Qp<P, Rc, Init, L>,
        params: &Params,
    ) -> Result<Established<P, L>> {
        self.start_accept(qp, params)?.finish(Vec::new()).ok_or_else(|| spent("accept"))
    }

    /// Does the same as [`accept`](Self::accept), but does not wait for the client.
    ///
    /// # Errors
    ///
    /// - [`InvalidInput`](crate::ErrorKind::InvalidInput) if the QP is on another device or port, the
    ///   private data is too long, or the tuning is out of range, and
    ///   [`Unsupported`](crate::ErrorKind::Unsupported) if some of the tuning could not take effect.
    ///   The request and the QP can then be [recovered](Error::recover).
    /// - [`ConnectionAborted`](crate::ErrorKind::ConnectionAborted) if the client has given up.
    /// - [`StateChange`](crate::ErrorKind::StateChange) if the kernel refuses the QP's attributes.
    pub fn start_accept<P: Provider, L: Level>(
        self,
        qp: Qp<P, Rc, Init, L>,
        params: &Params,
    ) -> Result<Connecting<P, L>> {
        match Terms::new(Message::Acceptance, &self.ends, &qp, params, Some(self.reads)) {
            Ok(terms) => {
                Connecting::accept(self.id.into(), self.ends, qp, terms, self.private_data)
            }
            Err(error) => Err(qp.spare(error.sparing(Box::new(self)))),
        }
    }

    /// Rejects the request, and sends the client up to 148 bytes of private data, or on iWARP as
    /// many as [`Params::private_data`] may have. It is no error if the client has given up.
    ///
    /// It corresponds to `rdma_reject` in C.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if the data is too long. The request can
    /// then be [recovered](Error::recover), and is otherwise rejected without it.
    #[doc(alias = "rdma_reject")]
    pub fn reject(self, private_data: &[u8]) -> Result<()> {
        if let Err(error) = Message::Rejection.check_private_data(private_data, &self.ends) {
            return Err(error.sparing(Box::new(self)));
        }
        let told = self.id.ucma().reject(self.id.number(), private_data);
        told.or_else(|error| if is_abandoned(&error) { Ok(()) } else { Err(error) })
    }
}
