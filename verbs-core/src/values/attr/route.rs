//! Where a peer is, and the way there.

use verbs_abi::linux::v7_2::{ib_uverbs_ah_attr, ib_uverbs_global_route, ib_uverbs_qp_dest};

use super::{Gid, Mtu};
use crate::values::{Error, Result};

/// The address of a port: a LID on InfiniBand, a GID on Ethernet or across subnets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Address {
    /// The local identifier; 0 on Ethernet.
    pub lid: u16,
    /// The global identifier, if packets are to carry one.
    pub gid: Option<Gid>,
}

/// Everything that a peer needs to connect to a QP. [`Qp::endpoint`](crate::Qp::endpoint) returns
/// it, and the two ends exchange theirs by any means, such as a TCP socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Endpoint {
    /// The QP's port.
    pub address: Address,
    /// The QP's number.
    pub qp_num: u32,
    /// The sequence number of the first packet that it will send.
    pub psn: u32,
    /// Its port's MTU, if known. A connection uses the smaller of the two.
    pub mtu: Option<Mtu>,
}

impl Endpoint {
    /// Describes a peer whose address, QP number and PSN came in another form than that of
    /// [`to_bytes`](Self::to_bytes).
    pub fn new(address: Address, qp_num: u32, psn: u32) -> Self {
        Self { address, qp_num, psn, mtu: None }
    }

    /// Encodes it for sending to the peer. The form is the same on every architecture.
    pub fn to_bytes(&self) -> [u8; 32] {
        let mut bytes = [0; 32];
        bytes[..16].copy_from_slice(&self.address.gid.unwrap_or_default().0);
        bytes[16..20].copy_from_slice(&self.qp_num.to_be_bytes());
        bytes[20..24].copy_from_slice(&self.psn.to_be_bytes());
        bytes[24..26].copy_from_slice(&self.address.lid.to_be_bytes());
        bytes[26] = self.mtu.map_or(0, Mtu::code);
        bytes
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote.
    pub fn from_bytes(bytes: &[u8; 32]) -> Self {
        fn field<const N: usize>(bytes: &[u8; 32], at: usize) -> [u8; N] {
            std::array::from_fn(|i| bytes[at + i])
        }
        let gid = Some(Gid(field(bytes, 0))).filter(|gid| *gid != Gid::default());
        Self {
            address: Address { lid: u16::from_be_bytes(field(bytes, 24)), gid },
            qp_num: u32::from_be_bytes(field(bytes, 16)),
            psn: u32::from_be_bytes(field(bytes, 20)),
            mtu: Mtu::from_code(bytes[26]),
        }
    }
}

/// The part of a [`Route`] that goes into a global routing header, or an IP header.
///
/// It corresponds to `ibv_global_route` in C.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[doc(alias = "ibv_global_route")]
pub struct GlobalRoute {
    /// The peer's GID.
    pub destination: Gid,
    /// Where our own GID is in the port's table.
    pub source_index: u8,
    /// The most routers to pass.
    pub hop_limit: u8,
    /// DSCP and ECN.
    pub traffic_class: u8,
    /// The flow label: 20 bits.
    pub flow_label: u32,
}

impl GlobalRoute {
    /// From our GID at `source_index` to `destination`, over at most 64 routers.
    pub fn new(source_index: u8, destination: Gid) -> Self {
        Self { destination, source_index, hop_limit: 64, traffic_class: 0, flow_label: 0 }
    }
}

/// The route from a local port to a peer's port. [`Qp::route_to`](crate::Qp::route_to) gives the
/// usual one.
///
/// It corresponds to `ibv_ah_attr` in C.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[doc(alias = "ibv_ah_attr")]
pub struct Route {
    /// Our port.
    pub port: u8,
    /// The peer's LID; 0 on Ethernet.
    pub lid: u16,
    /// The global part, which Ethernet requires.
    pub global: Option<GlobalRoute>,
    /// The service level, or the VLAN priority.
    pub sl: u8,
    /// The low bits of our own LID.
    pub path_bits: u8,
    /// A cap on the rate, as an `ibv_rate`; 0 for none.
    pub static_rate: u8,
}

impl Route {
    /// The route through `port`, at service level 0.
    pub fn new(port: u8, lid: u16, global: Option<GlobalRoute>) -> Self {
        Self { port, lid, global, sl: 0, path_bits: 0, static_rate: 0 }
    }

    /// The kernel would cut these fields short.
    pub(crate) fn check(&self, verb: &'static str) -> Result<()> {
        let flow_label = self.global.map_or(0, |global| global.flow_label);
        let widths = [
            ("sl", self.sl.into(), 4),
            ("path_bits", self.path_bits.into(), 7),
            ("flow_label", flow_label, 20),
        ];
        match widths.into_iter().find(|(_, value, bits)| value >> bits != 0) {
            Some((name, value, bits)) => {
                Err(Error::invalid(verb, format!("the route's {name} {value} exceeds {bits} bits")))
            }
            None => Ok(()),
        }
    }

    pub(crate) fn decode(attr: &ib_uverbs_ah_attr) -> Self {
        Self {
            port: attr.port_num,
            lid: attr.dlid,
            global: (attr.is_global != 0).then_some(GlobalRoute {
                destination: Gid(attr.grh.dgid),
                source_index: attr.grh.sgid_index,
                hop_limit: attr.grh.hop_limit,
                traffic_class: attr.grh.traffic_class,
                flow_label: attr.grh.flow_label,
            }),
            sl: attr.sl,
            path_bits: attr.src_path_bits,
            static_rate: attr.static_rate,
        }
    }

    pub(crate) fn ah_attr(&self) -> ib_uverbs_ah_attr {
        let grh = self.global.map(|global| ib_uverbs_global_route {
            dgid: global.destination.0,
            flow_label: global.flow_label,
            sgid_index: global.source_index,
            hop_limit: global.hop_limit,
            traffic_class: global.traffic_class,
            ..Default::default()
        });
        ib_uverbs_ah_attr {
            grh: grh.unwrap_or_default(),
            dlid: self.lid,
            sl: self.sl,
            src_path_bits: self.path_bits,
            static_rate: self.static_rate,
            is_global: grh.is_some().into(),
            port_num: self.port,
            ..Default::default()
        }
    }

    pub(crate) fn qp_dest(&self) -> ib_uverbs_qp_dest {
        let attr = self.ah_attr();
        ib_uverbs_qp_dest {
            dgid: attr.grh.dgid,
            flow_label: attr.grh.flow_label,
            sgid_index: attr.grh.sgid_index,
            hop_limit: attr.grh.hop_limit,
            traffic_class: attr.grh.traffic_class,
            dlid: attr.dlid,
            sl: attr.sl,
            src_path_bits: attr.src_path_bits,
            static_rate: attr.static_rate,
            is_global: attr.is_global,
            port_num: attr.port_num,
            ..Default::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endpoint_has_one_wire_form() {
        let address = Address { lid: 0x0102, gid: Some(Gid([7; 16])) };
        let endpoint =
            Endpoint { mtu: Mtu::from_bytes(1024), ..Endpoint::new(address, 0x03_0405, 0x06_0708) };
        let bytes = endpoint.to_bytes();
        assert_eq!(bytes[16..], [0, 3, 4, 5, 0, 6, 7, 8, 1, 2, 3, 0, 0, 0, 0, 0]);
        assert_eq!(Endpoint::from_bytes(&bytes), endpoint);

        let local = Endpoint::new(Address { lid: 1, gid: None }, 2, 3);
        assert_eq!(Endpoint::from_bytes(&local.to_bytes()), local);
    }
}
