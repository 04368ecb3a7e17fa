//! The client's first step: from an IP address to a device and a route.

use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use super::event::{Kind, explain, timed_out};
use super::handshake::spent;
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
use crate::values::{Error, ObjectId, Result};

const RESOLVE: &str = "resolve the address";

/// Finds the device, the port and the route that lead to `peer`.
///
/// It corresponds to `rdma_resolve_addr` and `rdma_resolve_route` in C.
///
/// # Errors
///
/// [`NoDevice`](crate::ErrorKind::NoDevice) if no RDMA device leads there,
/// [`Unreachable`](crate::ErrorKind::Unreachable) or [`TimedOut`](crate::ErrorKind::TimedOut) if
/// the peer does not answer, and [`ModuleNotLoaded`](crate::ErrorKind::ModuleNotLoaded) if the
/// kernel has no `rdma_ucm`.
#[doc(alias = "rdma_resolve_addr")]
#[doc(alias = "rdma_resolve_route")]
pub fn resolve(peer: SocketAddr, timeout: Duration) -> Result<Target> {
    Resolving::start(None, peer, timeout)?.wait()
}

/// An address that is being resolved. Its descriptor is readable when [`poll`](Self::poll) can make
/// progress.
#[derive(Debug)]
#[must_use = "dropping it gives the attempt up"]
pub struct Resolving {
    pub(super) id: Arc<Id>,
    peer: SocketAddr,
    pub(super) timeout: Duration,
    done: bool,
}

impl Resolving {
    /// Starts to resolve `peer`, from the local address `source`, or else from the one that routing
    /// chooses. The kernel gives up on each of its two steps after `timeout`.
    ///
    /// # Errors
    ///
    /// [`ModuleNotLoaded`](crate::ErrorKind::ModuleNotLoaded) if the kernel has no `rdma_ucm`, or
    /// the kernel's error, as [`Error::os`](crate::Error::os) classifies it.
    pub fn start(source: Option<IpAddr>, peer: SocketAddr, timeout: Duration) -> Result<Self> {
        Self::on(Hub::new(Ucma::open(Some(peer.ip()))?, false), source, peer, timeout)
    }

    pub(super) fn on(
        hub: Arc<Hub>,
        source: Option<IpAddr>,
        peer: SocketAddr,
        timeout: Duration,
    ) -> Result<Self> {
        if let Some(source) = source.filter(|source| source.is_ipv4() != peer.is_ipv4()) {
            return Err(Error::invalid(
                RESOLVE,
                format!("{source} and {peer} differ in IP version"),
            ));
        }
        let id = Id::create(hub)?;
        let source = source.map(|ip| {
            // This keeps the scope of a link-local peer.
            let mut source = peer;
            source.set_ip(ip);
            source.set_port(0);
            source
        });
        (id.ucma().resolve_address(id.number(), source, peer, timeout))
            .map_err(|error| explain(RESOLVE, peer, error))?;
        Ok(Self { id: id.into(), peer, timeout, done: false })
    }

    /// Returns the id by which an [`EventChannel`](super::EventChannel) names it, which its
    /// connection keeps.
    pub fn id(&self) -> ObjectId {
        self.id.name
    }

    /// Makes what progress it can without waiting, and returns the target once it is known.
    ///
    /// # Errors
    ///
    /// The same as [`resolve`], and [`InvalidInput`](crate::ErrorKind::InvalidInput) if the target
    /// has been returned already.
    pub fn poll(&mut self) -> Result<Option<Target>> {
        if self.done {
            return Err(spent(RESOLVE));
        }
        while let Some(event) = self.id.next_event()? {
            match event.kind {
                Kind::AddressResolved => {
                    (self.id.ucma().resolve_route(self.id.number(), self.timeout))
                        .map_err(|error| explain(RESOLVE, self.peer, error))?
                }
                Kind::RouteResolved => {
                    self.done = true;
                    return Ok(Some(Target { ends: self.id.ends()?, id: self.id.clone() }));
                }
                _ => event.failure(RESOLVE, self.peer).map_or(Ok(()), Err)?,
            }
        }
        Ok(None)
    }

    /// Waits for the target, for no longer than the timeout in all.
    ///
    /// # Errors
    ///
    /// The same as [`resolve`].
    pub fn wait(mut self) -> Result<Target> {
        if self.done {
            return Err(spent(RESOLVE));
        }
        self.id.clone().wait(Some(self.timeout), || self.poll())?.ok_or_else(|| self.too_late())
    }

    pub(super) fn too_late(&self) -> Error {
        timed_out(RESOLVE, self.peer)
    }
}

impl AsFd for Resolving {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.id.as_fd()
    }
}

/// A peer whose address and route have been resolved, and that can be connected to.
#[derive(Debug)]
pub struct Target {
    id: Arc<Id>,
    ends: Ends,
}

impl Target {
    /// Returns the device that leads to the peer, which is where the QP must be made.
    pub fn device(&self) -> &DeviceInfo {
        &self.ends.device
    }

    /// Returns the port that leads to the peer.
    pub fn port(&self) -> u8 {
        self.ends.port
    }

    /// Connects `qp` to the peer, and waits for the peer to accept. The QP must be on the target's
    /// device and port.
    ///
    /// It corresponds to `rdma_connect` in C.
    ///
    /// # Errors
    ///
    /// Those of [`start_connect`](Self::start_connect) and of [`Connecting::wait`]. If the peer
    /// rejects the request, [`Error::private_data`](crate::Error::private_data) has what it sent.
    #[doc(alias = "rdma_connect")]
    pub fn connect<P: Provider, L: Level>(
        self,
        qp: Qp<P, Rc, Init, L>,
        params: &Params,
    ) -> Result<Established<P, L>> {
        self.start_connect(qp, params)?.wait(params.timeout)
    }

    /// Does the same as [`connect`](Self::connect), but does not wait for the peer.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if the QP is on another device or port, the
    /// private data is too long, or the tuning is out of range, and
    /// [`Unsupported`](crate::ErrorKind::Unsupported) if some of the tuning could not take effect.
    /// The target and the QP can then be [recovered](Error::recover).
    pub fn start_connect<P: Provider, L: Level>(
        self,
        qp: Qp<P, Rc, Init, L>,
        params: &Params,
    ) -> Result<Connecting<P, L>> {
        match Terms::new(Message::Request, &self.ends, &qp, params, None) {
            Ok(terms) => Connecting::request(self.id, self.ends, qp, terms),
            Err(error) => Err(qp.spare(error.sparing(Box::new(self)))),
        }
    }
}
