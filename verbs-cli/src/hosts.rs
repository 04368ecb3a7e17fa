//! Hosts and addresses, as every command reads them.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};

use anyhow::{Context, Result};

/// What `--listen` stands for without an address.
pub(crate) const ANYWHERE: &str = "*";

/// The socket addresses of a host that is given by name or by number, with or without brackets.
pub(crate) fn addresses(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    if host == ANYWHERE {
        return Ok(vec![
            (Ipv6Addr::UNSPECIFIED, port).into(),
            (Ipv4Addr::UNSPECIFIED, port).into(),
        ]);
    }
    let bare = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(host);
    Ok((bare, port).to_socket_addrs()?.collect())
}

/// A TCP connection to a server's first address that answers.
pub(crate) fn connect(host: &str, port: u16) -> Result<TcpStream> {
    let stream = addresses(host, port).and_then(|found| TcpStream::connect(&found[..]));
    stream.with_context(|| format!("cannot reach the server at {host:?}, port {port}"))
}

/// A TCP listener at the first of a host's addresses that this machine has.
pub(crate) fn listen(host: &str, port: u16) -> Result<TcpListener> {
    let listener = addresses(host, port).and_then(|found| TcpListener::bind(&found[..]));
    listener.with_context(|| format!("cannot listen at {host:?}, port {port}"))
}
