//! How two processes find each other: over TCP, or through the connection manager.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::Duration;
use std::{fmt, thread};

use anyhow::{Context, Result};
use rdma_verbs::cm::{self, Params};
use rdma_verbs::kind::Rc;
use rdma_verbs::state::Init;
use rdma_verbs::{Established, Qp};

use crate::{hosts, say};

/// How long one of a server's addresses has to answer.
pub(crate) const REACH: Duration = Duration::from_secs(10);
/// How long a peer may be silent.
pub(crate) const PATIENCE: Duration = Duration::from_secs(30);

/// The peer's process ended, or gave up, too early.
#[derive(Debug)]
pub(crate) struct PeerLeft;

impl fmt::Display for PeerLeft {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the other end left before the run was over")
    }
}

impl std::error::Error for PeerLeft {}

/// A TCP connection to a server's first address that answers.
pub(crate) fn connect(server: &[SocketAddr]) -> Result<TcpStream> {
    hosts::at_any(server, |address| {
        TcpStream::connect_timeout(&address, REACH)
            .with_context(|| format!("cannot reach the server at {address}"))
    })
}

/// Something that takes connections at one address.
pub(crate) trait Listener: Sized {
    type Client;

    fn bind(address: SocketAddr) -> Result<Self>;
    fn address(&self) -> Result<SocketAddr>;
    fn try_accept(&self) -> Result<Option<Self::Client>>;
}

impl Listener for TcpListener {
    type Client = TcpStream;

    fn bind(address: SocketAddr) -> Result<Self> {
        let listener = TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        Ok(listener)
    }

    fn address(&self) -> Result<SocketAddr> {
        Ok(self.local_addr()?)
    }

    fn try_accept(&self) -> Result<Option<TcpStream>> {
        match self.accept() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
            accepted => Ok(Some(accepted.context("cannot accept a client")?.0)),
        }
    }
}

impl Listener for cm::Listener {
    type Client = cm::Incoming;

    fn bind(address: SocketAddr) -> Result<Self> {
        Ok(cm::Listener::bind(address)?)
    }

    fn address(&self) -> Result<SocketAddr> {
        Ok(self.local_addr()?)
    }

    fn try_accept(&self) -> Result<Option<cm::Incoming>> {
        Ok(self.try_next()?)
    }
}

/// Listeners on one port, at each of a host's addresses that this machine has.
pub(crate) struct Listeners<L>(Vec<L>);

impl<L: Listener> Listeners<L> {
    pub(crate) fn bind(addresses: &[SocketAddr]) -> Result<Self> {
        let (mut listeners, mut bound, mut errors) = (Vec::new(), Vec::new(), Vec::new());
        for mut address in addresses.iter().copied() {
            address.set_port(bound.first().map_or(address.port(), SocketAddr::port));
            match L::bind(address).with_context(|| format!("cannot listen at {address}")) {
                Ok(listener) => {
                    bound.push(listener.address()?);
                    listeners.push(listener);
                }
                // Unless `bindv6only` is set, our own listener at [::] has taken IPv4 too.
                Err(error) if is_taken(&error) => {
                    if !bound.iter().any(|ours| ours.ip().is_unspecified()) {
                        return Err(error);
                    }
                }
                Err(error) if crate::is_out_of_descriptors(&error) => return Err(error),
                Err(error) => errors.push(error),
            }
        }
        if listeners.is_empty() {
            return Err(crate::foremost(errors));
        }
        for address in bound {
            say!("listening at {address}");
        }
        Ok(Self(listeners))
    }

    pub(crate) fn accept(&self) -> Result<L::Client> {
        loop {
            for listener in &self.0 {
                if let Some(client) = listener.try_accept()? {
                    return Ok(client);
                }
            }
            thread::sleep(Duration::from_millis(20));
        }
    }
}

fn is_taken(error: &anyhow::Error) -> bool {
    error.downcast_ref().map(io::Error::kind) == Some(ErrorKind::AddrInUse)
        || error.downcast_ref().map(rdma_verbs::Error::kind)
            == Some(rdma_verbs::ErrorKind::AddressInUse)
}

/// Connects an iWARP QP to the client at the other end of `stream`, whom `announce` tells the port.
pub(crate) fn accept_beside(
    stream: &TcpStream,
    qp: Qp<Rc, Init>,
    params: &Params,
    announce: impl FnOnce(u16) -> Result<()>,
) -> Result<Established> {
    let mut here = hosts::canonical(stream.local_addr()?);
    here.set_port(0);
    let listener = cm::Listener::bind(here)?;
    announce(listener.local_addr()?.port())?;
    let incoming = listener.wait(Some(PATIENCE))?.context("the client did not connect")?;
    Ok(incoming.accept(qp, params)?)
}

/// Connects an iWARP QP to the server at the other end of `stream`, which has announced `port`.
pub(crate) fn connect_beside(
    stream: &TcpStream,
    qp: Qp<Rc, Init>,
    params: &Params,
    port: u16,
) -> Result<Established> {
    let mut server = hosts::canonical(stream.peer_addr()?);
    server.set_port(port);
    Ok(cm::resolve(server, REACH)?.connect(qp, params)?)
}
