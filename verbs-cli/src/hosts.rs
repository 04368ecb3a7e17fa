//! Hosts and addresses, as every command reads them.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};

use anyhow::{Context, Result, bail, ensure};
use if_addrs::IfAddr;

use crate::{Usage, complain};

/// What `--listen` stands for without an address.
pub(crate) const ANYWHERE: &str = "*";

/// A name that may be known later. It is a failure, and only rping takes it for a wrong request.
#[derive(Debug)]
pub(crate) struct UnknownHost(pub(crate) String);

impl fmt::Display for UnknownHost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for UnknownHost {}

/// The part that this process plays, with the addresses of the server.
pub(crate) enum Role {
    BothEnds,
    Client(Vec<SocketAddr>),
    Server(Vec<SocketAddr>),
}

impl Role {
    /// From `--listen`, the server's name, and `-p` with its default.
    pub(crate) fn new(
        listen: Option<&str>,
        server: Option<&str>,
        port: u16,
        usual_port: u16,
    ) -> Result<Self> {
        Ok(match (listen, server) {
            (Some(ANYWHERE), _) => Self::Server(vec![
                (Ipv6Addr::UNSPECIFIED, port).into(),
                (Ipv4Addr::UNSPECIFIED, port).into(),
            ]),
            (Some(host), _) => Self::Server(addresses(host, port)?),
            (None, Some(host)) => {
                ensure!(
                    port != 0,
                    Usage("a client needs the server's port, which is not 0".into())
                );
                Self::Client(addresses(host, port)?)
            }
            (None, None) => {
                if port != usual_port {
                    complain!("-p has no effect, since both ends run in this process");
                }
                Self::BothEnds
            }
        })
    }

    pub(crate) fn is_remote(&self) -> bool {
        !matches!(self, Self::BothEnds)
    }
}

/// The socket addresses of a host that is given by name or by number, with or without brackets.
pub(crate) fn addresses(host: &str, port: u16) -> Result<Vec<SocketAddr>> {
    let bare = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(host);
    if let Some((name, port)) = host.rsplit_once(':')
        && port.parse::<u16>().is_ok()
        && (name.ends_with(']') || !name.contains(':'))
    {
        bail!(Usage(format!("{host:?} has a port in it; write {name} -p {port}")));
    }
    let mut found = Vec::new();
    for address in (bare, port).to_socket_addrs().into_iter().flatten().map(canonical) {
        if !found.contains(&address) {
            found.push(address);
        }
    }
    if found.is_empty() {
        // The resolver says the same when it lacks descriptors.
        let has_device = !rdma_verbs::try_devices()?.is_empty();
        let unknown = format!("{host:?} is not an address or a known host");
        ensure!(!bare.contains('%'), Usage(format!("{unknown}, or its interface does not exist")));
        ensure!(has_device, Usage(unknown));
        bail!(UnknownHost(unknown));
    }
    found.retain(|address| !lacks_scope(address));
    ensure!(
        !found.is_empty(),
        Usage(format!("{host:?} is link-local, and needs its interface, as in fe80::1%eth0"))
    );
    Ok(found)
}

/// This machine's addresses, but for the loopback and link-local IPv6.
pub(crate) fn own_addresses(port: u16) -> Result<Vec<SocketAddr>> {
    let interfaces = if_addrs::get_if_addrs().context("cannot list this machine's addresses")?;
    let outward = interfaces.iter().filter(|interface| !interface.is_loopback());
    let mut found: Vec<_> = outward.map(|it| SocketAddr::new(it.ip(), port)).collect();
    found.retain(|address| !lacks_scope(address));
    found.sort();
    found.dedup();
    ensure!(!found.is_empty(), "this machine has no address; give it one with `ip addr add`");
    Ok(found)
}

/// Whether `peer` is in the subnet of our address `ours`.
pub(crate) fn is_neighbour(ours: IpAddr, peer: IpAddr) -> bool {
    let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
    interfaces.iter().filter(|it| it.ip() == ours).any(|it| match (&it.addr, peer) {
        (IfAddr::V4(net), IpAddr::V4(peer)) => net.ip & net.netmask == peer & net.netmask,
        (IfAddr::V6(net), IpAddr::V6(peer)) => net.ip & net.netmask == peer & net.netmask,
        _ => false,
    })
}

fn lacks_scope(address: &SocketAddr) -> bool {
    matches!(address, SocketAddr::V6(v6) if v6.ip().is_unicast_link_local() && v6.scope_id() == 0)
}

/// An IPv4 address as such, also where an IPv6 socket has mapped it. A scope stays.
pub(crate) fn canonical(address: SocketAddr) -> SocketAddr {
    match address.ip().to_canonical() {
        ip @ IpAddr::V4(_) => SocketAddr::new(ip, address.port()),
        IpAddr::V6(_) => address,
    }
}

/// Tries each of a host's addresses until one works. If none does, each failure is told.
pub(crate) fn at_any<T>(
    addresses: &[SocketAddr],
    mut attempt: impl FnMut(SocketAddr) -> Result<T>,
) -> Result<T> {
    let mut errors = Vec::new();
    for &address in addresses {
        match attempt(address) {
            Ok(found) => return Ok(found),
            Err(error) => errors.push(error),
        }
    }
    Err(crate::foremost(errors))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_read_in_each_of_its_spellings() {
        for (host, address) in [
            ("192.0.2.1", "192.0.2.1:7"),
            ("::ffff:192.0.2.1", "192.0.2.1:7"),
            ("2001:db8::1", "[2001:db8::1]:7"),
            ("[2001:db8::1]", "[2001:db8::1]:7"),
            ("fe80::1%lo", "[fe80::1%1]:7"),
            ("[fe80::1%1]", "[fe80::1%1]:7"),
        ] {
            assert_eq!(addresses(host, 7).unwrap(), [address.parse().unwrap()], "{host}");
        }
    }
}
