//! The WQEs of mlx4's management QPs, which hold whole packets: the driver builds every header.

use std::net::Ipv4Addr;

use crate::memory::Fields;
use crate::nic::*;

const VLAN_TAGGED: u16 = 0x8100;
const ROCE_V1: u16 = 0x8915;
const IPV4: u16 = 0x0800;
const IPV6: u16 = 0x86dd;
const UDP_HEADER: usize = 8;
/// The base and the datagram transport header.
const TRANSPORT_HEADERS: usize = 12 + 8;

/// Leaves only the payload in a WQE's data, and says where the headers send it.
pub(super) fn take_headers(wqe: &mut Wqe, port: Port) -> Result<Datagram, Broken> {
    // The headers come first and the room for the CRC last. Both are inline.
    let headers = wqe.data.iter().map_while(|piece| match piece {
        Piece::Inline(range) => Some(&wqe.bytes[range.clone()]),
        Piece::Pointer(_) => None,
    });
    let headers = Vec::from_iter(headers).concat();
    wqe.data.retain(|piece| matches!(piece, Piece::Pointer(_)));
    parse(&mut &headers[..], port).ok_or_else(|| "its headers are not a datagram's".into())
}

fn parse(rest: &mut &[u8], port: Port) -> Option<Datagram> {
    let way = if port == Port::Ethernet { over_ethernet(rest)? } else { over_infiniband(rest)? };
    let transport = rest.split_off(..TRANSPORT_HEADERS)?;
    Some(Datagram::new(way, transport.be32(4) & 0xff_ffff, transport.be32(12)))
}

fn over_infiniband(rest: &mut &[u8]) -> Option<Way> {
    const GLOBAL: u8 = 3;
    let local = rest.split_off(..8)?;
    let path = Path {
        lid: local.be16(2),
        service_level: local[1] >> 4,
        source_path_bits: local[7] & 0x7f,
        route: if local[1] & 3 == GLOBAL { Some(global_route(rest, false)?) } else { None },
    };
    Some(Way::Path(path, [0; 6]))
}

fn over_ethernet(rest: &mut &[u8]) -> Option<Way> {
    let ethernet = rest.split_off(..14)?;
    let ether_type = match ethernet.be16(12) {
        VLAN_TAGGED => rest.split_off(..4)?.be16(2),
        untagged => untagged,
    };
    let route = match ether_type {
        ROCE_V1 => global_route(rest, false)?,
        IPV6 => global_route(rest, true)?,
        IPV4 => ipv4_route(rest)?,
        _ => return None,
    };
    if ether_type != ROCE_V1 {
        rest.split_off(..UDP_HEADER)?;
    }
    Some(Way::Path(Path { route: Some(route), ..Path::default() }, ethernet.array(0)))
}

fn global_route(rest: &mut &[u8], roce_v2: bool) -> Option<GlobalRoute> {
    let header = rest.split_off(..GRH_LEN)?;
    Some(GlobalRoute {
        destination: header.array(24),
        source_index: 0,
        hop_limit: header[7],
        traffic_class: (header.be32(0) >> 20) as u8,
        flow_label: header.be32(0) & 0xf_ffff,
        source: Some(GidEntry { gid: header.array(8), roce_v2 }),
    })
}

fn ipv4_route(rest: &mut &[u8]) -> Option<GlobalRoute> {
    let header = rest.split_off(..20)?;
    let gid = |at| Ipv4Addr::from(header.array::<4>(at)).to_ipv6_mapped().octets();
    Some(GlobalRoute {
        destination: gid(16),
        hop_limit: header[8],
        traffic_class: header[1],
        source: Some(GidEntry { gid: gid(12), roce_v2: true }),
        ..GlobalRoute::default()
    })
}
