//! The client's first step: from an IP address to a device and a route.

use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use super::event::{Kind, timed_out};
use super::handshake::spent;
use super::id::{Ends, Id};
use super::{Connecting, Established, Params};
use crate::contract::Provider;
use crate::kernel::{DeviceInfo, wait_for};
use crate::objects::{Level, Qp};
use crate::values::kind::Rc;
use crate::values::state::Init;
use crate::values::{Error, Result};

const RESOLVE: &str = "resolve the address";

/// Finds the device, the port and the route that lead to `peer`.
pub fn resolve(peer: SocketAddr, timeout: Duration) -> Result<Target> {
    Resolving::start(None, peer, timeout)?.wait()
}

/// An address that is being resolved.
#[derive(Debug)]
#[must_use = "dropping it gives the attempt up"]
pub struct Resolving {
    pub(super) id: Arc<Id>,
    peer: SocketAddr,
    pub(super) timeout: Duration,
    done: bool,
}

impl Resolving {
    /// Starts on `peer`, from the local address `source` or from the one that routing chooses.
    /// The kernel gives up on each of its two steps after `timeout`.
    pub fn start(source: Option<IpAddr>, peer: SocketAddr, timeout: Duration) -> Result<Self> {
        let id = Id::create()?;
        let source = source.map(|ip| {
            // This keeps the scope of a link-local peer.
            let mut source = peer;
            source.set_ip(ip);
            source.set_port(0);
            source
        });
        id.resolve_address(source, peer, timeout)?;
        Ok(Self { id: id.into(), peer, timeout, done: false })
    }

    /// Makes what progress it can without waiting, and gives the target once it is known.
    pub fn poll(&mut self) -> Result<Option<Target>> {
        if self.done {
            return Err(spent(RESOLVE));
        }
        while let Some(event) = self.id.next_event()? {
            match event.kind {
                Kind::AddressResolved => self.id.resolve_route(self.timeout)?,
                Kind::RouteResolved => {
                    self.done = true;
                    return Ok(Some(Target { ends: self.id.ends()?, id: self.id.clone() }));
                }
                _ => event.failure(RESOLVE, self.peer).map_or(Ok(()), Err)?,
            }
        }
        Ok(None)
    }

    /// Waits for the target, for at most the timeout in all.
    pub fn wait(mut self) -> Result<Target> {
        let id = self.id.clone();
        wait_for(id.as_fd(), Some(self.timeout), || self.poll())?.ok_or_else(|| self.too_late())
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

/// A peer that can be connected to.
#[derive(Debug)]
pub struct Target {
    id: Arc<Id>,
    ends: Ends,
}

impl Target {
    /// The device that leads there.
    pub fn device(&self) -> &DeviceInfo {
        &self.ends.device
    }

    /// The port of that device.
    pub fn port(&self) -> u8 {
        self.ends.port
    }

    /// Connects `qp`, which must be on that device and port, and waits for the peer to accept.
    pub fn connect<P: Provider, L: Level>(
        self,
        qp: Qp<P, Rc, Init, L>,
        params: &Params,
    ) -> Result<Established<P, L>> {
        self.start_connect(qp, params)?.wait(params.timeout)
    }

    /// As [`connect`](Self::connect), without waiting.
    pub fn start_connect<P: Provider, L: Level>(
        self,
        qp: Qp<P, Rc, Init, L>,
        params: &Params,
    ) -> Result<Connecting<P, L>> {
        Connecting::request(self.id, self.ends, qp, params)
    }
}
