//! Answering a datagram from its completion.

use std::net::IpAddr;

use super::{Qp, SendQueue};
use crate::contract::Provider;
use crate::objects::Level;
use crate::values::fields::Selection;
use crate::values::kind::Datagram;
use crate::values::{
    Completion, Error, ErrorKind, Gid, GidEntry, GidType, GlobalRoute, LinkLayer, Result, Route,
};

const FIND: &str = "find a datagram's sender";

/// The sender of a datagram, which [`Qp::sender_of`] returns. Equal routes can share an address
/// handle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Sender {
    /// The way back to its port, for [`Pd::create_ah`](crate::Pd::create_ah).
    pub route: Route,
    /// Its QP.
    pub qp_num: u32,
}

impl Sender {
    /// How many bytes of a UD receive's buffer come before the message. They hold its routing header.
    pub const HEADER: usize = 40;
}

/// What an answer needs of a routing header.
#[derive(Debug, PartialEq, Eq)]
struct Header {
    source: Gid,
    destination: Gid,
    traffic_class: u8,
    flow_label: u32,
    is_in_udp: bool,
}

impl Header {
    /// RoCE v2 over IPv4 puts its header in the last 20 bytes, and leaves anything in the first.
    fn parse(bytes: &[u8; Sender::HEADER], link: LinkLayer) -> Option<Self> {
        const UDP: u8 = 17;
        let ipv4 = &bytes[20..];
        let words = ipv4.chunks(2).map(|word| u32::from(word[0]) << 8 | u32::from(word[1]));
        let adds_up = words.sum::<u32>() % 0xffff == 0;
        let may_be_ipv6 = bytes[0] >> 4 == 6;
        if link == LinkLayer::Ethernet && ipv4[0] == 0x45 && (adds_up || !may_be_ipv6) {
            let gid = |at: usize| IpAddr::from([0, 1, 2, 3].map(|nth| ipv4[at + nth])).into();
            let (source, destination, traffic_class) = (gid(12), gid(16), ipv4[1]);
            return Some(Self {
                source,
                destination,
                traffic_class,
                flow_label: 0,
                is_in_udp: true,
            });
        }
        let gid = |at: usize| Gid(std::array::from_fn(|nth| bytes[at + nth]));
        let first = u32::from_be_bytes(*bytes.first_chunk()?);
        may_be_ipv6.then(|| Self {
            source: gid(8),
            destination: gid(24),
            traffic_class: (first >> 20) as u8,
            flow_label: first & 0xf_ffff,
            is_in_udp: bytes[6] == UDP,
        })
    }
}

impl<P: Provider, K: Datagram, S, L: Level> Qp<P, K, S, L> {
    /// Returns the sender of a datagram, from its completion and the start of its buffer. The route
    /// back starts from the GID that the datagram was sent to, over IPv4 or IPv6 as it came.
    ///
    /// It corresponds to `ibv_init_ah_from_wc` and `ibv_create_ah_from_wc` in C.
    ///
    /// # Errors
    ///
    /// - [`InvalidInput`](crate::ErrorKind::InvalidInput) if this is no receive, the buffer is shorter
    ///   than [`Sender::HEADER`], or the CQ does not decode the source QP and, on InfiniBand, the
    ///   SLID, the SL and the path bits.
    /// - [`NoGid`](crate::ErrorKind::NoGid) if the port has lost the address since.
    /// - [`Unsupported`](crate::ErrorKind::Unsupported) if the device does not tell, as on efa.
    #[doc(alias = "ibv_init_ah_from_wc")]
    #[doc(alias = "ibv_create_ah_from_wc")]
    pub fn sender_of<F: Selection>(&self, wc: &Completion<F>, buffer: &[u8]) -> Result<Sender> {
        self.send.sender_of(wc, buffer)
    }
}

impl<P: Provider, K: Datagram, L: Level> SendQueue<P, K, L> {
    /// Does the same as [`Qp::sender_of`], for a QP that has been split.
    ///
    /// # Errors
    ///
    /// The same as [`Qp::sender_of`].
    pub fn sender_of<F: Selection>(&self, wc: &Completion<F>, buffer: &[u8]) -> Result<Sender> {
        let (wc, port) = (wc.to_dynamic(), self.qp().port);
        let link = self.qp.device.addressing(port)?.link_layer;
        if link == LinkLayer::Other {
            return Err(Error::unsupported(FIND, "the device gives no routing header")
                .with_cure("have the sender put its `Endpoint` in the message"));
        }
        let lacks = |what| Error::invalid(FIND, format!("the completion has no {what}"));
        let qp_num = wc.src_qp().ok_or_else(|| lacks("source QP"))?;
        let mut route = Route::new(port, 0, None);
        if link == LinkLayer::InfiniBand {
            route.lid = wc.slid().ok_or_else(|| lacks("SLID"))?;
            route.sl = wc.sl().ok_or_else(|| lacks("SL"))?;
            route.path_bits = wc.path_bits().ok_or_else(|| lacks("path bits"))?;
        }
        if wc.has_grh() || link == LinkLayer::Ethernet {
            let header = buffer.first_chunk().and_then(|bytes| Header::parse(bytes, link));
            let header =
                header.ok_or_else(|| Error::invalid(FIND, "the buffer has no routing header"))?;
            let Header { source, traffic_class, flow_label, .. } = header;
            let way_back = GlobalRoute::new(self.index_of_destination(&header)?, source);
            route.global = Some(GlobalRoute { traffic_class, flow_label, ..way_back });
        }
        Ok(Sender { route, qp_num })
    }

    fn index_of_destination(&self, header: &Header) -> Result<u8> {
        let (device, port) = (&self.qp.device, self.qp().port);
        let mut table = device.gids(port)?;
        // Some devices do not show in the header which version of RoCE carried it.
        let is_its_version =
            |entry: &GidEntry| (entry.gid_type == GidType::RoceV2) == header.is_in_udp;
        if table.iter().any(is_its_version) {
            table.retain(is_its_version);
        }
        let ours = match header.destination.ip().is_multicast() {
            true => {
                Some(device.choose_gid(port, &table, &self.qp.settings.gid, Some(header.source))?)
            }
            false => table.into_iter().find(|entry| entry.gid == header.destination),
        };
        ours.and_then(|entry| entry.index.try_into().ok()).ok_or_else(|| {
            let cause = format!("port {port} does not have {} any more", header.destination.ip());
            Error::new(ErrorKind::NoGid, FIND, cause)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ipv4_header_is_found_whatever_lies_before_it() {
        let ipv4 = *b"\x45\x6a\x00\x34\0\0\x40\0\x40\x11\xb6\x4b\xc0\0\x02\x01\xc0\0\x02\x02";
        for rubbish in [0, 0x60] {
            let bytes = [[rubbish; 20], ipv4].concat().try_into().unwrap();
            let Header { source, traffic_class, .. } =
                Header::parse(&bytes, LinkLayer::Ethernet).unwrap();
            assert_eq!((source.ip(), traffic_class), ([192, 0, 2, 1].into(), 0x6a));
        }
    }

    #[test]
    fn an_ipv6_address_is_not_taken_for_an_ipv4_header() {
        let mut bytes = [0x45; Sender::HEADER];
        bytes[..8].copy_from_slice(&[0x66, 0xa1, 0x23, 0x45, 0, 8, 17, 64]);
        let Header { source, traffic_class, flow_label, is_in_udp, .. } =
            Header::parse(&bytes, LinkLayer::Ethernet).unwrap();
        assert_eq!(
            (source, traffic_class, flow_label, is_in_udp),
            (Gid([0x45; 16]), 0x6a, 0x1_2345, true)
        );
        assert_eq!(Header::parse(&[0; Sender::HEADER], LinkLayer::Ethernet), None);
    }
}
