//! A device's own addresses, and which of its ports are up.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::port::{Gid, GidEntry, Path, Port};
use crate::driver::Profile;

/// The addresses of the ports. On Ethernet a real driver sets them, from its interface's.
#[derive(Debug)]
pub(crate) struct OwnAddresses {
    pub(crate) ethernet_gids: BTreeMap<u8, GidEntry>,
    pub(crate) macs: Vec<[u8; 6]>,
    pub(crate) has_power: bool,
    /// Its number on a fabric, from which its MAC and its link-local GIDs are made, or else 0.
    number: u16,
    lid: u16,
    /// By port: the address of its network interface on a fabric.
    ips: [Option<Ipv4Addr>; 2],
    unplugged: [bool; 2],
}

fn nth(port: Port) -> usize {
    usize::from(port.number() - 1)
}

impl OwnAddresses {
    pub(super) fn new(ipv4: bool) -> Self {
        let gids = (0..).map_while(|index| Some((index, Port::Ethernet.gid(index, ipv4)?)));
        Self {
            ethernet_gids: gids.collect(),
            macs: vec![Port::MAC],
            has_power: true,
            number: 0,
            lid: Port::InfiniBand.lid(),
            ips: [None; 2],
            unplugged: [false; 2],
        }
    }

    pub(crate) fn on_fabric(profile: &Profile, number: u16, lid: u16) -> Self {
        let mut own = Self { number, lid, ..Self::new(profile.ipv4_gids) };
        if !profile.ipv4_gids {
            // As RoCE v1 alone it is nobody's first choice. That matters because the provider of
            // such a device can find the MAC only of a link-local address, for a datagram.
            own.ethernet_gids.extend(Port::Ethernet.gid(2, true).map(|entry| (2, entry)));
        }
        own.ethernet_gids.values_mut().for_each(|entry| *entry = numbered(*entry, number));
        let mut mac = Port::MAC;
        mac[3..5].copy_from_slice(&number.to_be_bytes());
        own.macs.insert(0, mac);
        for &port in profile.ports.iter().filter(|&&port| port != Port::Fabric) {
            own.set_ip(port, number);
        }
        own
    }

    pub(super) fn is_on_fabric(&self) -> bool {
        self.number != 0
    }

    pub(crate) fn is_up(&self, port: Port) -> bool {
        self.has_power && !self.unplugged[nth(port)]
    }

    /// Returns whether that is a change.
    pub(crate) fn set_plugged(&mut self, port: Port, plugged: bool) -> bool {
        std::mem::replace(&mut self.unplugged[nth(port)], !plugged) == plugged
    }

    pub(crate) fn lid(&self, port: Port) -> u16 {
        if port == Port::InfiniBand { self.lid } else { 0 }
    }

    pub(crate) fn gid(&self, port: Port, index: u8) -> Option<GidEntry> {
        match port {
            Port::Ethernet => self.ethernet_gids.get(&index).copied(),
            Port::InfiniBand | Port::Fabric => Some(numbered(port.gid(index, false)?, self.number)),
        }
    }

    /// The index of a GID on Ethernet, as RoCE v2 if it is there as that.
    pub(crate) fn index_of(&self, gid: Gid) -> Option<u8> {
        let alike = self.ethernet_gids.iter().filter(|(_, entry)| entry.gid == gid);
        alike.max_by_key(|(_, entry)| entry.roce_v2).map(|(&index, _)| index)
    }

    pub(crate) fn ip(&self, port: Port) -> Option<Ipv4Addr> {
        self.ips[nth(port)]
    }

    /// Gives the port the address with this number: in 198.18/16 on InfiniBand, else in 198.19/16.
    pub(crate) fn set_ip(&mut self, port: Port, number: u16) -> Ipv4Addr {
        let [high, low] = number.to_be_bytes();
        let ip = Ipv4Addr::new(198, 17 + port.number(), high, low);
        self.ips[nth(port)] = Some(ip);
        if port == Port::Ethernet {
            let entries = self.ethernet_gids.values_mut().filter(|entry| is_ipv4(entry));
            entries.for_each(|entry| entry.gid = ip.to_ipv6_mapped().octets());
        }
        ip
    }

    /// Moves the IPv4 GIDs up the table, and from its end back to its first free entries.
    pub(crate) fn move_ipv4_gids(&mut self) {
        const FIRST: u8 = 2;
        let room = Port::Ethernet.gid_table_len() - FIRST;
        let moved = |(index, entry)| match is_ipv4(&entry) {
            true => (FIRST + (index - FIRST + 2) % room, entry),
            false => (index, entry),
        };
        self.ethernet_gids =
            std::mem::take(&mut self.ethernet_gids).into_iter().map(moved).collect();
    }

    /// Whether this is the address of the port's interface, or one of its GIDs.
    pub(crate) fn has_ip(&self, port: Port, ip: IpAddr) -> bool {
        match ip {
            IpAddr::V4(ip) => self.ip(port) == Some(ip),
            IpAddr::V6(ip) => self.has(port, ip.octets()),
        }
    }

    fn has(&self, port: Port, gid: Gid) -> bool {
        match port {
            Port::Ethernet => self.ethernet_gids.values().any(|entry| entry.gid == gid),
            Port::InfiniBand | Port::Fabric => self.gid(port, 0).is_some_and(|own| own.gid == gid),
        }
    }

    /// Whether a unicast packet on this path is addressed to the port.
    pub(super) fn ends(&self, port: Port, path: &Path) -> bool {
        path.names(port, self.lid, |gid| self.has(port, gid))
    }

    /// The GID that a packet on this path comes from, if the port still has it.
    pub(super) fn source(&self, port: Port, path: &Path) -> Option<Gid> {
        let kept = path.route.and_then(|route| route.source);
        Some(kept.or_else(|| self.gid(port, 0))?.gid).filter(|&gid| self.has(port, gid))
    }
}

/// Puts a host's number where a link-local GID has room for it.
fn numbered(mut entry: GidEntry, number: u16) -> GidEntry {
    entry.gid[13..15].copy_from_slice(&number.to_be_bytes());
    entry
}

fn is_ipv4(entry: &GidEntry) -> bool {
    Ipv6Addr::from(entry.gid).to_ipv4_mapped().is_some()
}

impl Path {
    /// Whether it leads to the port that has this LID, and the GIDs that `has` knows.
    pub(super) fn names(&self, port: Port, lid: u16, has: impl Fn(Gid) -> bool) -> bool {
        let by_gid = self.route.map(|route| has(route.destination));
        match port {
            Port::InfiniBand => {
                self.lid >> port.lmc() == lid >> port.lmc() && by_gid != Some(false)
            }
            Port::Ethernet | Port::Fabric => by_gid == Some(true),
        }
    }
}
