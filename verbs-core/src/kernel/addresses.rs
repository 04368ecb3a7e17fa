//! The IP addresses of this network namespace, by which a port's GIDs are judged.
//!
//! The kernel shows every process the GIDs of all namespaces, each with an interface's number that
//! means something only in its own.

use std::io;
use std::mem::offset_of;
use std::net::{IpAddr, Ipv6Addr, UdpSocket};

use bytemuck::pod_read_unaligned;
use linux_raw_sys::netlink::{
    IFA_ADDRESS, IFA_LOCAL, IFLA_ADDRESS, IFLA_IFNAME, RTM_GETADDR, RTM_GETLINK, ifaddrmsg,
    ifinfomsg,
};

use super::neighbour::implied_mac;
use super::netlink::{Message, Netlink};
use crate::values::{Error, Gid, GidEntry, GidType, Result, Standing};

/// A network interface of this namespace.
#[derive(Debug)]
struct Interface {
    name: String,
    mac: Option<[u8; 6]>,
    addresses: Vec<Gid>,
}

/// Marks the RoCE entries of a kernel's table that do not serve this namespace, and names the
/// interface of the others.
pub(crate) fn judge(table: &mut [GidEntry]) -> Result<()> {
    // A sandbox may forbid netlink. The kernel's word is then all that there is.
    if let Some(interfaces) = Error::if_shortage("read the GID table", interfaces())? {
        table.iter_mut().for_each(|entry| judge_one(entry, &interfaces));
    }
    Ok(())
}

fn judge_one(entry: &mut GidEntry, interfaces: &[Interface]) {
    // An entry that has no name here was not found by its number, or could not be looked up.
    let mut candidates =
        interfaces.iter().filter(|it| entry.interface.as_ref().is_none_or(|name| *name == it.name));
    let holder = candidates.clone().find(|it| it.addresses.contains(&entry.gid));
    let maker = candidates.find(|it| it.mac.is_some() && it.mac == implied_mac(entry.gid));
    entry.standing = match (holder, maker) {
        (None, None) => Standing::Foreign,
        (None, Some(_)) if entry.gid_type == GidType::RoceV2 => Standing::Unassigned,
        _ => Standing::Usable,
    };
    entry.interface = holder.or(maker).map(|it| it.name.clone());
}

fn interfaces() -> io::Result<Vec<Interface>> {
    let netlink = Netlink::open(None)?;
    let links = netlink.dump(RTM_GETLINK as u16, &[0; size_of::<ifinfomsg>()])?;
    let addresses = netlink.dump(RTM_GETADDR as u16, &[0; size_of::<ifaddrmsg>()])?;
    let addresses: Vec<_> = addresses.iter().filter_map(address).collect();
    let describe = |link: &Message| {
        let (head, attributes) = link.split(size_of::<ifinfomsg>())?;
        let index = word_at(head, offset_of!(ifinfomsg, ifi_index));
        Some(Interface {
            name: attributes.text(IFLA_IFNAME as u32)?,
            mac: attributes.value(IFLA_ADDRESS as u32),
            addresses: addresses.iter().filter(|it| it.0 == index).map(|it| it.1).collect(),
        })
    };
    Ok(links.iter().filter_map(describe).collect())
}

/// An address, with the number of its interface.
fn address(message: &Message) -> Option<(u32, Gid)> {
    let (head, attributes) = message.split(size_of::<ifaddrmsg>())?;
    // On a point-to-point link the second is the peer's.
    let bytes = attributes.bytes(IFA_LOCAL as u32).or(attributes.bytes(IFA_ADDRESS as u32))?;
    let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    let ip = v4.or(<[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()?;
    Some((word_at(head, offset_of!(ifaddrmsg, ifa_index)), ip.into()))
}

fn word_at(head: &[u8], offset: usize) -> u32 {
    pod_read_unaligned(&head[offset..][..size_of::<u32>()])
}

/// The address from which the kernel's routing would send to `peer`, if it has a route.
pub(crate) fn routed_source(peer: IpAddr) -> Result<Option<IpAddr>> {
    const ROCE_PORT: u16 = 4791;
    let any = if peer.is_ipv4() { IpAddr::from([0; 4]) } else { Ipv6Addr::UNSPECIFIED.into() };
    // Connecting a datagram socket sends nothing.
    let source = UdpSocket::bind((any, 0)).and_then(|socket| {
        socket.connect((peer, ROCE_PORT))?;
        Ok(socket.local_addr()?.ip())
    });
    Error::if_shortage("find a route", source)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_is_ours_only_if_its_interface_has_or_implies_the_address() {
        let gid = |ip: &str| Gid::from(ip.parse::<IpAddr>().unwrap());
        let interfaces =
            [("eth0", "10.0.0.1"), ("net1", "192.0.2.7")].map(|(name, ip)| Interface {
                name: name.into(),
                mac: Some([2, 0, 0, 0, 0, name.as_bytes()[3]]),
                addresses: vec![gid(ip)],
            });
        let judged = |ip, gid_type, name: Option<&str>| {
            let mut entry = GidEntry::new(0, gid(ip), gid_type);
            entry.interface = name.map(Into::into);
            judge_one(&mut entry, &interfaces);
            (entry.standing, entry.interface)
        };
        use {GidType::*, Standing::*};
        let net1 = Some("net1".to_owned());
        assert_eq!(judged("192.0.2.7", RoceV2, Some("net1")), (Usable, net1.clone()));
        assert_eq!(judged("192.0.2.7", RoceV2, None), (Usable, net1.clone()));
        assert_eq!(judged("192.0.2.1", RoceV2, Some("eth0")), (Foreign, None));
        assert_eq!(judged("10.0.0.1", RoceV2, Some("net1")), (Foreign, None));
        assert_eq!(judged("fe80::ff:fe00:31", RoceV1, Some("net1")), (Usable, net1.clone()));
        assert_eq!(judged("fe80::ff:fe00:31", RoceV2, Some("net1")), (Unassigned, net1));
        assert_eq!(judged("fe80::ff:fe00:99", RoceV1, Some("net1")), (Foreign, None));
    }
}
