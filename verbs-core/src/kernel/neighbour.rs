//! Finding a RoCE peer's MAC address, for devices that want it in each datagram's WQE.

use std::mem::offset_of;
use std::net::{IpAddr, SocketAddr, SocketAddrV6, UdpSocket};
use std::time::Duration;
use std::{io, thread};

use bytemuck::bytes_of;
use linux_raw_sys::netlink::rtattr_type_t::{RTA_DST, RTA_GATEWAY, RTA_OIF};
use linux_raw_sys::netlink::{
    IFLA_ADDRESS, IFLA_INFO_DATA, IFLA_INFO_KIND, IFLA_LINKINFO, IFLA_VLAN_ID, NDA_DST, NDA_LLADDR,
    RTM_GETLINK, RTM_GETNEIGH, RTM_GETROUTE, RTN_LOCAL, ifinfomsg, ndmsg, rtmsg,
};
use rustix::net::netdevice::name_to_index;
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};

use super::netlink::{Attributes, Netlink};
use crate::values::{Error, ErrorKind, Gid, GidEntry, Result};

/// The next hop towards a peer on Ethernet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Neighbour {
    /// Its MAC address.
    pub mac: [u8; 6],
    /// The VLAN on which it is reached.
    pub vlan: Option<u16>,
}

impl Neighbour {
    /// Finds the next hop from the local GID `source` to `destination`. This may wait up to 3 s for
    /// ARP.
    ///
    /// It corresponds to `ibv_resolve_eth_l2_from_gid` in C.
    ///
    /// # Errors
    ///
    /// [`Unreachable`](crate::ErrorKind::Unreachable) if there is no route or the next hop does not
    /// answer, or the kernel's error, as [`Error::os`](crate::Error::os) classifies it.
    #[doc(alias = "ibv_resolve_eth_l2_from_gid")]
    pub fn resolve(source: &GidEntry, destination: Gid) -> Result<Self> {
        const VERB: &str = "find the peer's MAC address";
        // The kernel allows no colon in a name, so one that has it is a simulated device's.
        let found = match source.interface.as_ref().filter(|name| !name.contains(':')) {
            Some(interface) => Interface::named(interface)
                .and_then(|interface| interface.neighbour(source.gid.ip(), destination))
                .map_err(|error| Error::os(VERB, error))?,
            None => implied_mac(destination).map(|mac| Self { mac, vlan: None }),
        };
        found.ok_or_else(|| {
            Error::new(
                ErrorKind::Unreachable,
                VERB,
                format!("{} does not answer", destination.ip()),
            )
            .with_cure("check that `ping` reaches it")
        })
    }
}

/// The MAC address that follows from a multicast GID, or from a link-local one made of a MAC.
pub(super) fn implied_mac(gid: Gid) -> Option<[u8; 6]> {
    match (gid.ip(), gid.0) {
        (IpAddr::V4(ip), [.., b, c, d]) if ip.is_multicast() => Some([1, 0, 0x5e, b & 0x7f, c, d]),
        (_, [0xff, .., a, b, c, d]) => Some([0x33, 0x33, a, b, c, d]),
        (_, [0xfe, 0x80, .., a, b, c, 0xff, 0xfe, d, e, f]) => Some([a ^ 2, b, c, d, e, f]),
        _ => None,
    }
}

struct Interface {
    netlink: Netlink,
    index: u32,
    mac: Option<[u8; 6]>,
    vlan: Option<u16>,
}

impl Interface {
    fn named(name: &str) -> io::Result<Self> {
        let any = socket_with(AddressFamily::UNIX, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
        let netlink = Netlink::open(None)?;
        let index = name_to_index(any, name)?;
        let mut head = [0; size_of::<ifinfomsg>()];
        head[offset_of!(ifinfomsg, ifi_index)..][..size_of_val(&index)]
            .copy_from_slice(bytes_of(&index));
        let link = netlink.get(RTM_GETLINK as u16, &head, &[])?;
        let link = link.split(size_of::<ifinfomsg>()).map(|(_, attributes)| attributes);
        let vlan = |link: Attributes<'_>| {
            let info = link.nested(IFLA_LINKINFO as u32)?;
            (info.text(IFLA_INFO_KIND as u32)? == "vlan").then_some(())?;
            info.nested(IFLA_INFO_DATA as u32)?.value(IFLA_VLAN_ID as u32)
        };
        let mac = link.and_then(|link| link.value(IFLA_ADDRESS as u32));
        let vlan = link.and_then(vlan);
        Ok(Self { netlink, index, mac, vlan })
    }

    fn neighbour(&self, source: IpAddr, destination: Gid) -> io::Result<Option<Neighbour>> {
        let mac = match implied_mac(destination) {
            Some(mac) => Some(mac),
            None if destination.ip() == source => self.mac,
            None => self.routed_mac(source, destination.ip())?,
        };
        Ok(mac.map(|mac| Neighbour { mac, vlan: self.vlan }))
    }

    fn routed_mac(&self, source: IpAddr, destination: IpAddr) -> io::Result<Option<[u8; 6]>> {
        let (family, address) = match destination {
            IpAddr::V4(ip) => (AddressFamily::INET, ip.octets().to_vec()),
            IpAddr::V6(ip) => (AddressFamily::INET6, ip.octets().to_vec()),
        };
        let mut head = [0; size_of::<rtmsg>()];
        head[offset_of!(rtmsg, rtm_family)] = family.as_raw() as u8;
        head[offset_of!(rtmsg, rtm_dst_len)] = address.len() as u8 * 8;
        let question = [(RTA_DST as u32, &address[..]), (RTA_OIF as u32, bytes_of(&self.index))];
        let route = self.netlink.get(RTM_GETROUTE as u16, &head, &question)?;
        let Some((found, route)) = route.split(size_of::<rtmsg>()) else { return Ok(None) };
        if found[offset_of!(rtmsg, rtm_type)] == RTN_LOCAL as u8 {
            return Ok(self.mac);
        }
        let hop = route.bytes(RTA_GATEWAY as u32).unwrap_or(&address);
        for attempt in 0..150 {
            if let Some(mac) = self.cached_mac(family, hop)? {
                return Ok(Some(mac));
            }
            if attempt % 50 == 0 {
                // Without privilege, only traffic makes the kernel ask. Port 9 discards it.
                UdpSocket::bind(self.socket_address(source, 0))?
                    .send_to(&[], self.socket_address(destination, 9))?;
            }
            thread::sleep(Duration::from_millis(20));
        }
        Ok(None)
    }

    fn cached_mac(&self, family: AddressFamily, hop: &[u8]) -> io::Result<Option<[u8; 6]>> {
        let mut head = [0; size_of::<ndmsg>()];
        head[offset_of!(ndmsg, ndm_family)] = family.as_raw() as u8;
        Ok(self.netlink.dump(RTM_GETNEIGH as u16, &head)?.iter().find_map(|entry| {
            let (head, entry) = entry.split(size_of::<ndmsg>())?;
            let matches = head[offset_of!(ndmsg, ndm_ifindex)..].starts_with(bytes_of(&self.index))
                && entry.bytes(NDA_DST as u32)? == hop;
            // The kernel gives an address only for a valid entry.
            entry.value(NDA_LLADDR as u32).filter(|_| matches)
        }))
    }

    fn socket_address(&self, ip: IpAddr, port: u16) -> SocketAddr {
        match ip {
            IpAddr::V4(ip) => (ip, port).into(),
            IpAddr::V6(ip) => SocketAddrV6::new(ip, port, 0, self.index).into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn some_addresses_imply_their_mac() {
        let mac = |ip: &str| implied_mac(ip.parse::<IpAddr>().unwrap().into());
        assert_eq!(mac("239.129.2.3"), Some([1, 0, 0x5e, 1, 2, 3]));
        assert_eq!(mac("ff0e::102:304"), Some([0x33, 0x33, 1, 2, 3, 4]));
        assert_eq!(mac("fe80::202:c9ff:fe01:203"), Some([0, 2, 0xc9, 1, 2, 3]));
        assert_eq!([mac("fe80::1"), mac("192.0.2.1"), mac("2001:db8::ff:fe00:1")], [None; 3]);
    }
}
