//! The ports and their addresses.

use std::net::{Ipv4Addr, Ipv6Addr};

use crate::memory::Fields;

pub(crate) type Gid = [u8; 16];

pub(crate) const GRH_LEN: usize = 40;
pub(crate) const MTU: usize = 4096;
/// A packet may take 4.096 µs times two to this power to cross the InfiniBand subnet.
pub(crate) const SUBNET_TIMEOUT: u8 = 18;

/// A port. It is plugged into itself, or into a fabric with the same ports of other devices.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Port {
    /// Port 1, on InfiniBand.
    #[default]
    InfiniBand,
    /// Port 2, on Ethernet.
    Ethernet,
    /// Port 1, on a network of the vendor's own, where one GID is its only address.
    Fabric,
}

/// An entry of a port's GID table.
#[derive(Clone, Copy, Debug)]
pub struct GidEntry {
    /// The address.
    pub gid: [u8; 16],
    /// Whether packets from it are UDP datagrams.
    pub roce_v2: bool,
}

impl Port {
    pub(crate) const MAC: [u8; 6] = [2, 0, 0, 0, 0, 2];

    /// Its number.
    pub fn number(self) -> u8 {
        if self == Self::Ethernet { 2 } else { 1 }
    }

    pub(crate) fn gid_table_len(self) -> u8 {
        match self {
            Self::InfiniBand => 8,
            Self::Ethernet => 16,
            Self::Fabric => 1,
        }
    }

    /// The MAC behind a GID. Every port answers to that of an address that does not contain one.
    pub(crate) fn neighbour(gid: Gid) -> [u8; 6] {
        match gid {
            [0xff, .., a, b, c, d] => [0x33, 0x33, a, b, c, d],
            [0xfe, 0x80, .., a, b, c, _, _, d, e, f] => [a ^ 2, b, c, d, e, f],
            [.., 0xff, 0xff, 224..240, b, c, d] => [1, 0, 0x5e, b & 0x7f, c, d],
            _ => Self::MAC,
        }
    }

    pub(crate) fn lid(self) -> u16 {
        if self == Self::InfiniBand { 4 } else { 0 }
    }

    /// How many low bits of a LID choose a path to the port.
    pub(crate) fn lmc(self) -> u8 {
        if self == Self::InfiniBand { 2 } else { 0 }
    }

    pub(super) fn path_bits(self, lid: u16) -> u8 {
        lid as u8 & ((1 << self.lmc()) - 1)
    }

    pub(crate) fn gid(self, index: u8, ipv4: bool) -> Option<GidEntry> {
        let address = match (self, index) {
            (Self::InfiniBand | Self::Fabric, 0) => Ipv6Addr::new(0xfe80, 0, 0, 0, 0x0200, 0, 0, 1),
            // The MAC as an EUI-64.
            (Self::Ethernet, 0 | 1) => Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0xff, 0xfe00, 2),
            (Self::Ethernet, 2 | 3) if ipv4 => Ipv4Addr::new(192, 0, 2, 1).to_ipv6_mapped(),
            _ => return None,
        };
        Some(GidEntry { gid: address.octets(), roce_v2: index % 2 == 1 })
    }
}

/// The part of a path that a global routing header carries.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct GlobalRoute {
    /// The peer's GID.
    pub destination: [u8; 16],
    /// The index of our own.
    pub source_index: u8,
    /// How many routers it may pass.
    pub hop_limit: u8,
    /// DSCP and ECN.
    pub traffic_class: u8,
    /// 20 bits.
    pub flow_label: u32,
    /// Our own GID, where a driver has looked it up or has written the header itself.
    pub(crate) source: Option<GidEntry>,
}

/// The way from a port to a destination.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Path {
    /// The peer's LID.
    pub lid: u16,
    /// The service level.
    pub service_level: u8,
    /// The low bits of our LID.
    pub source_path_bits: u8,
    /// Needed on every port but InfiniBand.
    pub route: Option<GlobalRoute>,
}

impl GlobalRoute {
    /// What precedes a datagram of `len` bytes in its receive buffer.
    pub(super) fn header(&self, source: GidEntry, len: usize) -> [u8; GRH_LEN] {
        const TRANSPORT_HEADERS_AND_CRC: usize = 12 + 8 + 4;
        const UDP_HEADER: usize = 8;
        const UDP: u8 = 17;
        const IB_TRANSPORT: u8 = 0x1b;

        let mut header = [0; GRH_LEN];
        let udp = if source.roce_v2 { UDP_HEADER } else { 0 };
        let len = (len.next_multiple_of(4) + TRANSPORT_HEADERS_AND_CRC + udp) as u16;
        if source.roce_v2 && Ipv6Addr::from(source.gid).to_ipv4_mapped().is_some() {
            let ip = &mut header[20..];
            ip.put(0, &[0x45, self.traffic_class]);
            ip.put16(2, len + 20);
            ip.put(6, &[0x40, 0, self.hop_limit, UDP]);
            ip.put(12, &source.gid[12..]);
            ip.put(16, &self.destination[12..]);
            ip.put16(10, super::offload::checksum(0, ip));
        } else {
            header.put32(0, 6 << 28 | u32::from(self.traffic_class) << 20 | self.flow_label);
            header.put16(4, len);
            header.put(6, &[if source.roce_v2 { UDP } else { IB_TRANSPORT }, self.hop_limit]);
            header.put(8, &source.gid);
            header.put(24, &self.destination);
        }
        header
    }
}
