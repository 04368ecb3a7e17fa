//! The whole address vector, which kernels before 5.16 want in each datagram's WQE.

use std::net::IpAddr;

use bytemuck::cast;
use verbs_abi::linux::v7_2::*;
use verbs_core::provider::{Neighbour, Uverbs};
use verbs_core::{Error, ErrorKind, Result, Route};

const AF_INET: u16 = 2;
const AF_INET6: u16 = 10;

pub(crate) fn vector(kernel: &Uverbs, route: &Route) -> Result<rxe_av> {
    let no_gid =
        || Error::new(ErrorKind::NoGid, "create an address handle", "the route has no GID");
    let global = route.global.ok_or_else(no_gid)?;
    let source = kernel.source_gid(route.port, &global)?;
    let network = if global.destination.ip().is_ipv4() {
        RXE_NETWORK_TYPE_IPV4
    } else {
        RXE_NETWORK_TYPE_IPV6
    };
    Ok(rxe_av {
        port_num: route.port,
        network_type: network as u8,
        dmac: Neighbour::resolve(&source, global.destination)?.mac,
        grh: rxe_global_route {
            dgid: cast(global.destination.0),
            flow_label: global.flow_label,
            sgid_index: global.source_index,
            hop_limit: global.hop_limit,
            traffic_class: global.traffic_class,
            ..Default::default()
        },
        sgid_addr: socket_address(source.gid.ip()),
        dgid_addr: socket_address(global.destination.ip()),
    })
}

fn socket_address(ip: IpAddr) -> rxe_av__sgid_addr {
    let mut address = rxe_av__sgid_addr::default();
    match ip {
        IpAddr::V4(ip) => {
            let v4 = address._sockaddr_in_mut();
            v4.sin_family = AF_INET;
            v4.sin_addr = cast(ip.octets());
        }
        IpAddr::V6(ip) => {
            let v6 = address._sockaddr_in6_mut();
            v6.sin6_family = AF_INET6;
            v6.sin6_addr = cast(ip.octets());
        }
    }
    address
}
