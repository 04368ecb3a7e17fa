//! Global addresses, and choosing one of a port's.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

/// A global identifier: 16 bytes in the form of an IPv6 address.
///
/// It corresponds to `ibv_gid` in C.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[doc(alias = "ibv_gid")]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Gid(pub [u8; 16]);

impl Gid {
    /// The IP address that this GID is on RoCE.
    pub fn ip(self) -> IpAddr {
        Ipv6Addr::from(self.0).to_canonical()
    }

    fn is_group(self) -> bool {
        self.ip().is_multicast()
    }

    fn is_link_local(self) -> bool {
        match self.ip() {
            IpAddr::V4(ip) => ip.is_link_local(),
            IpAddr::V6(ip) => ip.is_unicast_link_local(),
        }
    }

    /// Returns whether this is what an unused entry of a GID table holds.
    pub fn is_hole(self) -> bool {
        // InfiniBand fills in the subnet prefix even where there is no GUID.
        matches!(u128::from_be_bytes(self.0), 0 | 0xfe80_0000_0000_0000_0000_0000_0000_0000)
    }
}

impl From<IpAddr> for Gid {
    fn from(ip: IpAddr) -> Self {
        Self(match ip {
            IpAddr::V4(ip) => ip.to_ipv6_mapped().octets(),
            IpAddr::V6(ip) => ip.octets(),
        })
    }
}

impl fmt::Display for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&Ipv6Addr::from(self.0), f)
    }
}

impl fmt::Debug for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The protocol that packets from a GID use.
///
/// It corresponds to `ibv_gid_type` in C.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias = "ibv_gid_type")]
pub enum GidType {
    /// InfiniBand, or a device such as iWARP whose GID is only a name.
    InfiniBand,
    /// RoCE in plain Ethernet frames, which no router forwards.
    RoceV1,
    /// RoCE in UDP.
    RoceV2,
}

/// An entry of a port's GID table that is in use.
///
/// It corresponds to `ibv_gid_entry` in C.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias = "ibv_gid_entry")]
pub struct GidEntry {
    /// Its place in the table, which differs between hosts and containers.
    pub index: u32,
    /// The address.
    pub gid: Gid,
    /// The protocol.
    pub gid_type: GidType,
    /// The network interface that has this address, if it is in this network namespace.
    pub interface: Option<String>,
    pub(crate) standing: Standing,
}

/// How well a GID serves this process. The best is the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Standing {
    Usable,
    /// The kernel made it of the MAC address, and the interface lacks it. RoCE v2 needs the address.
    Unassigned,
    /// It belongs to another network namespace.
    Foreign,
}

impl GidEntry {
    /// An entry that no interface has.
    pub fn new(index: u32, gid: Gid, gid_type: GidType) -> Self {
        Self { index, gid, gid_type, interface: None, standing: Standing::Usable }
    }

    /// Returns why [`GidChoice::Best`] passes over this entry while there is another, if it does.
    pub fn drawback(&self) -> Option<&'static str> {
        match self.standing {
            Standing::Usable => None,
            Standing::Unassigned => Some("its interface does not have that address"),
            Standing::Foreign => Some("it belongs to another network namespace"),
        }
    }
}

/// Which of a port's GIDs to send from.
///
/// Among those that fit, an entry with a [drawback](GidEntry::drawback) comes last. Otherwise RoCE
/// v2 comes before v1, a routable address before a link-local one, IPv4 before IPv6, and then the
/// lowest index.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum GidChoice {
    /// Any. A QP on InfiniBand then routes by LID alone, if its port allows that.
    #[default]
    Best,
    /// The entry at this index.
    Index(u32),
    /// An entry with this address.
    Address(IpAddr),
    /// An entry of this network interface.
    Interface(String),
}

impl GidChoice {
    /// `routed` is the address from which the kernel's routing reaches `peer`.
    pub(crate) fn pick<'t>(
        &self,
        table: &'t [GidEntry],
        peer: Option<Gid>,
        routed: Option<Gid>,
    ) -> Option<&'t GidEntry> {
        let fits = |entry: &&GidEntry| match self {
            Self::Best => true,
            Self::Index(index) => entry.index == *index,
            Self::Address(ip) => entry.gid == Gid::from(*ip),
            Self::Interface(name) => entry.interface.as_ref() == Some(name),
        };
        table.iter().filter(fits).min_by_key(|entry| {
            let GidEntry { gid, gid_type, index, standing, .. } = **entry;
            let differs =
                |trait_of: fn(Gid) -> bool| peer.is_some_and(|it| trait_of(it) != trait_of(gid));
            // A group's address says nothing of the scope that its members have.
            let is_other_scope = differs(Gid::is_link_local) && !peer.is_some_and(Gid::is_group);
            let leads_there =
                (differs(|it| it.ip().is_ipv4()), standing, routed != Some(gid), is_other_scope);
            (
                leads_there,
                gid_type != GidType::RoceV2,
                gid.is_link_local(),
                gid.ip().is_ipv6(),
                index,
            )
        })
    }
}

impl fmt::Display for GidChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Best => write!(f, "usable GID"),
            Self::Index(index) => write!(f, "GID at index {index}"),
            Self::Address(ip) => write!(f, "GID for {ip}"),
            Self::Interface(name) => write!(f, "GID on interface {name:?}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::GidType::{RoceV1, RoceV2};
    use super::*;

    /// A pod's table: sparse, with each address in both RoCE versions.
    fn table() -> Vec<GidEntry> {
        [
            (4, "fe80::1", RoceV1, "net1"),
            (5, "fe80::1", RoceV2, "net1"),
            (8, "2001:db8::1", RoceV1, "net1"),
            (9, "2001:db8::1", RoceV2, "net1"),
            (12, "169.254.0.7", RoceV2, "net2"),
            (20, "192.0.2.1", RoceV1, "net2"),
            (21, "192.0.2.1", RoceV2, "net2"),
        ]
        .map(|(index, ip, gid_type, interface)| GidEntry {
            interface: Some(interface.into()),
            ..GidEntry::new(index, ip.parse::<IpAddr>().unwrap().into(), gid_type)
        })
        .into()
    }

    fn picked(choice: GidChoice, table: &[GidEntry]) -> Option<u32> {
        choice.pick(table, None, None).map(|entry| entry.index)
    }

    #[test]
    fn the_best_is_routable_roce_v2() {
        assert_eq!(picked(GidChoice::Best, &table()), Some(21));
        assert_eq!(picked(GidChoice::Best, &table()[..5]), Some(9), "IPv6 beats link-local IPv4");
        assert_eq!(picked(GidChoice::Best, &table()[..2]), Some(5));
        assert_eq!(picked(GidChoice::Best, &[]), None);
    }

    #[test]
    fn an_entry_with_a_drawback_comes_last() {
        let mut table = table();
        table[5..].iter_mut().for_each(|entry| entry.standing = Standing::Foreign);
        assert_eq!(picked(GidChoice::Best, &table), Some(9));
        assert_eq!(picked(GidChoice::Best, &table[5..]), Some(21));
        table[1].standing = Standing::Unassigned;
        assert_eq!(picked(GidChoice::Best, &table[..2]), Some(4));
    }

    #[test]
    fn the_peer_and_the_routing_decide_among_what_fits() {
        let gid = |ip: &str| Some(Gid::from(ip.parse::<IpAddr>().unwrap()));
        let table = table();
        let towards = |peer, routed| GidChoice::Best.pick(&table, peer, routed).unwrap().index;
        assert_eq!(towards(gid("2001:db8::2"), None), 9);
        assert_eq!(towards(gid("fe80::2"), None), 5);
        assert_eq!(towards(gid("10.0.0.2"), gid("169.254.0.7")), 12);
        assert_eq!(towards(gid("10.0.0.2"), gid("10.0.0.1")), 21);
    }

    #[test]
    fn a_choice_narrows_the_candidates() {
        assert_eq!(picked(GidChoice::Interface("net1".into()), &table()), Some(9));
        assert_eq!(picked(GidChoice::Address("fe80::1".parse().unwrap()), &table()), Some(5));
        assert_eq!(picked(GidChoice::Index(20), &table()), Some(20));
        assert_eq!(picked(GidChoice::Index(0), &table()), None);
    }
}
