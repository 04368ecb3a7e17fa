//! Address handles, which on mlx4 are made without the kernel and copied into each datagram's WQE.

use verbs_abi::rdma_core::v65::{IB_GRH_FLOWLABEL_MASK, mlx4_av, mlx4_wqe_datagram_seg};
use verbs_abi::{Be16, Be32};
use verbs_core::provider::{Addressing, Neighbour, PdId, Uverbs};
use verbs_core::{Gid, GlobalRoute, LinkLayer, Result, Route};

use crate::hardware::{
    AV_GLOBAL, AV_MULTICAST_LOOPBACK, AV_PORT_SHIFT, AV_PRIORITY_SHIFT, AV_RATE_OFFSET,
    AV_SL_SHIFT, AV_TRAFFIC_CLASS_SHIFT, AV_VLAN, VLAN_PRIORITY_SHIFT,
};

/// The first multicast LID, which marks a multicast address on Ethernet too.
const MULTICAST_LID: u16 = 0xc000;

/// All of a datagram segment but the peer's QP and key.
pub(crate) fn datagram_segment(
    kernel: &Uverbs,
    pd: PdId,
    route: &Route,
) -> Result<mlx4_wqe_datagram_seg> {
    let port = kernel.addressing(route.port)?;
    let mut segment = mlx4_wqe_datagram_seg::default();
    let mut av = mlx4_av::default();
    let mut port_pd = u32::from(route.port) << AV_PORT_SHIFT | pd.number;
    let mut class = 0;

    if route.static_rate != 0 {
        av.stat_rate = route.static_rate.wrapping_add(AV_RATE_OFFSET);
    }
    if let Some(global) = &route.global {
        av.g_slid = AV_GLOBAL;
        av.gid_index = global.source_index;
        av.hop_limit = global.hop_limit;
        av.dgid = global.destination.0;
        class = u32::from(global.traffic_class) << AV_TRAFFIC_CLASS_SHIFT
            | global.flow_label & IB_GRH_FLOWLABEL_MASK as u32;
    }
    match &route.global {
        Some(global) if port.link_layer == LinkLayer::Ethernet => {
            class |= u32::from(route.sl) << AV_PRIORITY_SHIFT;
            let (mac, vlan) = next_hop(kernel, route.port, port, global)?;
            segment.mac = mac;
            if let Some(vlan) = vlan {
                port_pd |= AV_VLAN;
                segment.vlan = Be16::new(u16::from(route.sl) << VLAN_PRIORITY_SHIFT | vlan);
            }
            if !port.ip_based_gids && global.destination.ip().is_multicast() {
                port_pd |= AV_MULTICAST_LOOPBACK;
                av.dlid = Be16::new(MULTICAST_LID);
            }
        }
        _ => {
            class |= u32::from(route.sl) << AV_SL_SHIFT;
            av.g_slid |= route.path_bits & !AV_GLOBAL;
            av.dlid = Be16::new(route.lid);
        }
    }
    av.port_pd = Be32::new(port_pd);
    av.sl_tclass_flowlabel = Be32::new(class);
    Ok(mlx4_wqe_datagram_seg { av, ..segment })
}

/// The MAC address and the VLAN on the way to a peer.
fn next_hop(
    kernel: &Uverbs,
    port: u8,
    addressing: Addressing,
    global: &GlobalRoute,
) -> Result<([u8; 6], Option<u16>)> {
    let mut source = kernel.source_gid(port, global)?;
    if addressing.ip_based_gids {
        let hop = Neighbour::resolve(&source, global.destination)?;
        return Ok((hop.mac, hop.vlan));
    }
    // Before GIDs were IP addresses, each was a MAC with the VLAN in place of EUI-64's ff:fe.
    let multicast = global.destination.ip().is_multicast();
    let Gid(tagged) = if multicast { source.gid } else { global.destination };
    let vlan = Some(u16::from_be_bytes([tagged[11], tagged[12]])).filter(|&vlan| vlan < 0x1000);
    let mut untagged = global.destination;
    if !multicast {
        untagged.0[11..13].copy_from_slice(&[0xff, 0xfe]);
    }
    source.interface = None;
    Ok((Neighbour::resolve(&source, untagged)?.mac, vlan))
}
