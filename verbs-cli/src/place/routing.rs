//! What the kernel's routing says about the way to a peer.

use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, ToSocketAddrs, UdpSocket};
use std::time::Duration;

use anyhow::Result;
use rdma_verbs::{Gid, GidEntry, GidType, cm};

use super::Site;
use crate::hosts;

/// The peer's address is known to the neighbour table by now, so an answer is quick or absent.
const RESOLVING: Duration = Duration::from_secs(2);

/// What is known of a peer before a device is chosen.
pub(crate) struct Toward {
    /// Its end of the TCP connection.
    address: SocketAddr,
    /// Our addresses that lead to it: first to its GID, and then to its end of the TCP connection.
    sources: Vec<IpAddr>,
    gid: Option<Gid>,
    pub(super) is_iwarp: Option<bool>,
}

impl Toward {
    /// The peer at the other end of `stream`.
    pub(crate) fn new(stream: &TcpStream) -> Result<Self> {
        let (address, source) = (stream.peer_addr()?, stream.local_addr()?.ip().to_canonical());
        let address = hosts::canonical(address);
        Ok(Self { address, sources: vec![source], gid: None, is_iwarp: None })
    }

    /// Adds what the peer has said of its device.
    pub(crate) fn speaking(mut self, is_iwarp: bool, gid: Option<Gid>) -> Self {
        // If the client came from its GID's address, it has also said which of ours it wants.
        let elsewhere = gid.map(Gid::ip).filter(|&ip| ip != self.address.ip());
        self.sources.splice(..0, elsewhere.and_then(source_for));
        Self { gid, is_iwarp: Some(is_iwarp), ..self }
    }

    /// Which of `sites` leads to the peer.
    pub(super) fn choose(&self, sites: &[Site]) -> Option<usize> {
        let has = |site: &Site, ip| site.gids.iter().any(|entry| entry.gid.ip() == ip);
        let by_gid = self.sources.iter().find_map(|&ip| sites.iter().position(|it| has(it, ip)));
        // The GIDs of InfiniBand and iWARP are not IP addresses. Any device serves the loopback.
        by_gid.or_else(|| {
            let routed = !self.address.ip().is_loopback();
            let target = routed.then(|| cm::resolve(self.address, RESOLVING))?.ok()?;
            let wanted = (target.device().name(), target.port());
            sites.iter().position(|site| (site.device().name(), site.port) == wanted)
        })
    }

    /// How badly a RoCE GID suits the peer. The least is the best.
    pub(super) fn misfit(&self, entry: &GidEntry) -> impl Ord + use<> {
        let kind = |ip: IpAddr| (ip.is_ipv4(), is_link_local(ip));
        let ours = entry.gid.ip();
        let (theirs, source) =
            (self.gid.map(Gid::ip), self.sources.iter().position(|&it| it == ours));
        (
            theirs.is_some_and(|theirs| theirs.is_ipv4() != ours.is_ipv4()),
            theirs.is_some_and(|theirs| kind(theirs) != kind(ours)),
            source.unwrap_or(usize::MAX),
        )
    }
}

pub(super) fn is_link_local(ip: IpAddr) -> bool {
    match ip {
        IpAddr::V4(ip) => ip.is_link_local(),
        IpAddr::V6(ip) => ip.is_unicast_link_local(),
    }
}

/// The address that this machine sends from to `peer`. Connecting a UDP socket sends nothing.
fn source_for(peer: IpAddr) -> Option<IpAddr> {
    let any: IpAddr =
        if peer.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).ok()?;
    socket.connect((peer, 1)).ok()?;
    Some(socket.local_addr().ok()?.ip())
}

/// Whether a RoCE GID can be sent from. The IP stack finds the way for all but a link-local one of
/// RoCE v1, and only from an address that it has.
pub(super) fn is_usable(entry: &GidEntry) -> bool {
    const EAFNOSUPPORT: i32 = 97;
    let address = match (entry.gid.ip(), &entry.interface) {
        (IpAddr::V6(ip), interface) if ip.is_unicast_link_local() => {
            let Some(name) = interface.as_ref().filter(|_| entry.gid_type == GidType::RoceV2)
            else {
                return true;
            };
            (format!("{ip}%{name}"), 0).to_socket_addrs().ok().and_then(|mut found| found.next())
        }
        (ip, _) => Some(SocketAddr::new(ip, 0)),
    };
    // Any other failure says nothing of the address.
    !address.map(UdpSocket::bind).and_then(Result::err).is_some_and(|error| {
        error.kind() == ErrorKind::AddrNotAvailable || error.raw_os_error() == Some(EAFNOSUPPORT)
    })
}
