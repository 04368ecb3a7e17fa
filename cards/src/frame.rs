//! The headers of an Ethernet frame, as far as flow rules match them.

use std::net::IpAddr;

use etherparse::{LaxPacketHeaders, LinkExtHeader, LinkHeader, NetHeaders, TransportHeader};

pub(crate) const TCP: u8 = 6;
pub(crate) const UDP: u8 = 17;

#[derive(Debug)]
pub(crate) struct Headers {
    pub(crate) source: [u8; 6],
    pub(crate) destination: [u8; 6],
    /// The priority, the drop bit and the id of the VLAN.
    pub(crate) vlan: Option<u16>,
    /// What follows the VLAN tag, if there is one.
    pub(crate) ether_type: u16,
    pub(crate) ip: Option<Ip>,
}

#[derive(Debug)]
pub(crate) struct Ip {
    pub(crate) source: IpAddr,
    pub(crate) destination: IpAddr,
    pub(crate) protocol: u8,
    pub(crate) traffic_class: u8,
    pub(crate) hop_limit: u8,
    /// Those of TCP or UDP. Zero for other protocols.
    pub(crate) source_port: u16,
    pub(crate) destination_port: u16,
}

impl Headers {
    pub(crate) fn of(frame: &[u8]) -> Option<Self> {
        let packet = LaxPacketHeaders::from_ethernet(frame).ok()?;
        let Some(LinkHeader::Ethernet2(ethernet)) = &packet.link else { return None };
        let tag = packet.link_exts.iter().find_map(|extension| match extension {
            LinkExtHeader::Vlan(tag) => Some(tag),
            _ => None,
        });
        let (source_port, destination_port) = match &packet.transport {
            Some(TransportHeader::Tcp(tcp)) => (tcp.source_port, tcp.destination_port),
            Some(TransportHeader::Udp(udp)) => (udp.source_port, udp.destination_port),
            _ => (0, 0),
        };
        let ip = match &packet.net {
            Some(NetHeaders::Ipv4(ip, _)) => Some(Ip {
                source: ip.source.into(),
                destination: ip.destination.into(),
                protocol: ip.protocol.0,
                traffic_class: ip.dscp.value() << 2 | ip.ecn.value(),
                hop_limit: ip.time_to_live,
                source_port,
                destination_port,
            }),
            Some(NetHeaders::Ipv6(ip, _)) => Some(Ip {
                source: ip.source.into(),
                destination: ip.destination.into(),
                protocol: ip.next_header.0,
                traffic_class: ip.traffic_class,
                hop_limit: ip.hop_limit,
                source_port,
                destination_port,
            }),
            _ => None,
        };
        Some(Self {
            source: ethernet.source,
            destination: ethernet.destination,
            vlan: tag.map(|tag| crate::command::get_be(&tag.to_bytes(), 0, 2) as u16),
            ether_type: tag.map_or(ethernet.ether_type, |tag| tag.ether_type).0,
            ip,
        })
    }

    pub(crate) fn is_multicast(&self) -> bool {
        self.destination[0] & 1 == 1
    }
}

/// Whether `found` equals `value` in the bits of `mask`.
pub(crate) fn matches(found: &[u8], value: &[u8], mask: &[u8]) -> bool {
    found.iter().zip(value).zip(mask).all(|((found, value), mask)| (found ^ value) & mask == 0)
}
