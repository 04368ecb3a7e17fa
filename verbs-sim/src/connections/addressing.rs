//! From IP addresses to ports: binding, listening and resolving.

use std::net::{IpAddr, SocketAddr};
use std::ops::Range;
use std::time::Duration;

use rustix::io::{Errno, Result};

use super::Connections;
use super::events::{Event, Kind};
use super::identifier::{Identifier, Phase};
use crate::kernel::{Kernel, require};
use crate::nic::Port;

/// Linux's default `ip_local_port_range`.
const FREE_PORTS: Range<u16> = 32768..61000;
const LONGEST_BACKLOG: usize = 1024;

/// A port of a host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Place {
    pub(super) host: usize,
    pub(super) port: Port,
}

impl Place {
    /// The port that has this address, whether or not it is up.
    pub(super) fn of(hosts: &[Kernel], ip: IpAddr) -> Option<Self> {
        hosts.iter().enumerate().find_map(|(host, kernel)| {
            let mut ports = kernel.profile.ports.iter().copied();
            Some(Self { host, port: ports.find(|&port| kernel.nic.own.has_ip(port, ip))? })
        })
    }

    /// The same, if it is up.
    pub(super) fn answering(hosts: &[Kernel], ip: IpAddr) -> Option<Self> {
        Self::of(hosts, ip).filter(|place| {
            let kernel = &hosts[place.host];
            kernel.nic.own.is_up(place.port) && !kernel.faults.removed
        })
    }

    pub(super) fn lid(self, hosts: &[Kernel]) -> u16 {
        hosts[self.host].nic.own.lid(self.port)
    }
}

pub(super) fn gid_of(ip: IpAddr) -> [u8; 16] {
    match ip {
        IpAddr::V4(ip) => ip.to_ipv6_mapped().octets(),
        IpAddr::V6(ip) => ip.octets(),
    }
}

impl Connections {
    pub(super) fn bind(
        &mut self,
        hosts: &[Kernel],
        number: u32,
        mut address: SocketAddr,
    ) -> Result<()> {
        require(self.ids[&number].phase == Phase::Idle)?;
        let mut place = None;
        if !address.ip().is_unspecified() {
            let found = Place::of(hosts, address.ip()).ok_or(Errno::ADDRNOTAVAIL)?;
            let kernel = &hosts[found.host];
            if found.port == Port::Fabric || !kernel.nic.own.has_power || kernel.faults.removed {
                return Err(Errno::NODEV);
            }
            place = Some(found);
        }
        if address.port() == 0 {
            address.set_port(self.free_port()?);
        }
        self.check_port(number, address, self.ids[&number].shares_port)?;
        let id = self.id(number);
        (id.local, id.place, id.holds_port, id.phase) = (address, place, true, Phase::Bound);
        Ok(())
    }

    pub(super) fn listen(&mut self, number: u32, backlog: u32) -> Result<()> {
        let Identifier { phase, local, .. } = self.ids[&number];
        require(phase == Phase::Bound)?;
        self.check_port(number, local, false)?;
        let id = self.id(number);
        id.backlog =
            if backlog == 0 { LONGEST_BACKLOG } else { LONGEST_BACKLOG.min(backlog as usize) };
        (id.shares_port, id.phase) = (false, Phase::Listening);
        Ok(())
    }

    pub(super) fn listener_at(&self, address: SocketAddr) -> Option<u32> {
        let hears = |ip: IpAddr| {
            ip == address.ip() || ip.is_unspecified() && (ip.is_ipv6() || address.is_ipv4())
        };
        let found = self.ids.iter().find(|(_, id)| {
            id.phase == Phase::Listening
                && id.local.port() == address.port()
                && hears(id.local.ip())
        });
        found.map(|(&number, _)| number)
    }

    pub(super) fn resolve(
        &mut self,
        hosts: &[Kernel],
        number: u32,
        from: Option<SocketAddr>,
        to: SocketAddr,
        patience: Duration,
    ) -> Result<()> {
        if self.ids[&number].phase == Phase::Idle {
            let any = if to.is_ipv4() { IpAddr::from([0; 4]) } else { IpAddr::from([0; 16]) };
            self.bind(hosts, number, from.unwrap_or((any, 0).into()))?;
        }
        let id = self.id(number);
        require(id.phase == Phase::Bound && id.local.is_ipv4() == to.is_ipv4())?;
        id.peer = to;
        self.enter(number, Phase::Resolving, Some(patience));
        self.try_resolving(hosts, number);
        Ok(())
    }

    /// Every address of the fabric is this process's own. So, as on Linux, the way to one starts
    /// at that same address unless the user has chosen another.
    pub(super) fn try_resolving(&mut self, hosts: &[Kernel], number: u32) {
        let id = self.id(number);
        let source = if id.place.is_some() { id.local.ip() } else { id.peer.ip() };
        let ends = Place::answering(hosts, source).zip(Place::answering(hosts, id.peer.ip()));
        let refusal = match ends {
            _ if id.peer.ip().is_unspecified() => Errno::NODEV,
            None => return,
            Some((_, to)) if to.port == Port::Fabric => Errno::NODEV,
            Some((from, to)) if from.port != to.port => Errno::NETUNREACH,
            Some((from, to)) => {
                id.local.set_ip(source);
                (id.place, id.peer_lid) = (Some(from), to.lid(hosts));
                self.enter(number, Phase::Resolved, None);
                return self.report(number, Event::new(Kind::AddressResolved));
            }
        };
        self.enter(number, Phase::Bound, None);
        self.report(number, Event::failed(Kind::AddressError, refusal));
    }

    pub(super) fn resolve_route(&mut self, number: u32) -> Result<()> {
        require(self.ids[&number].phase == Phase::Resolved)?;
        self.enter(number, Phase::Routed, None);
        self.report(number, Event::new(Kind::RouteResolved));
        Ok(())
    }

    fn free_port(&mut self) -> Result<u16> {
        let next = (self.last_port + 1).max(FREE_PORTS.start);
        let mut ports = (next..FREE_PORTS.end).chain(FREE_PORTS.start..next);
        let is_free =
            |&port: &u16| !self.ids.values().any(|id| id.holds_port && id.local.port() == port);
        self.last_port = ports.find(is_free).ok_or(Errno::ADDRNOTAVAIL)?;
        Ok(self.last_port)
    }

    /// Linux has another errno for a clash in which either address is the unspecified one.
    fn check_port(&self, number: u32, address: SocketAddr, shares: bool) -> Result<()> {
        let rivals = self.ids.iter().filter(|&(&other, id)| {
            other != number
                && id.holds_port
                && id.local.port() == address.port()
                && !(shares && id.shares_port)
        });
        rivals.map(|(_, id)| id.local.ip()).try_for_each(|ip| match ip {
            _ if ip.is_unspecified() || address.ip().is_unspecified() => Err(Errno::ADDRNOTAVAIL),
            _ if ip == address.ip() => Err(Errno::ADDRINUSE),
            _ => Ok(()),
        })
    }
}
