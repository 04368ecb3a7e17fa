//! Address handles, which are copied into each datagram's WQE.

use std::hash::{BuildHasher, RandomState};

use verbs_abi::linux::v7_2::{mlx5_ib_create_ah_resp, mlx5_user_cmds_supp_uhw};
use verbs_abi::rdma_core::v65::{
    IB_GRH_FLOWLABEL_MASK, IB_ROCE_UDP_ENCAP_VALID_PORT_MIN, ibv_rate as Rate, mlx5_wqe_av,
};
use verbs_abi::{Be16, Be32};
use verbs_core::provider::{AddressVector, Neighbour, NewAh, PdId};
use verbs_core::{GidType, LinkLayer, Result, Route};

use crate::context::Context;
use crate::hardware::{
    AV_GID_INDEX_SHIFT, AV_GLOBAL, AV_PRIORITY_SHIFT, AV_RATE_OFFSET, AV_RATE_SHIFT,
};

const FLOW_LABEL_MASK: u32 = IB_GRH_FLOWLABEL_MASK as u32;

/// Fills in all of an address vector but the peer's QP and key.
pub(crate) fn create(context: &Context, pd: PdId, route: &Route) -> Result<NewAh> {
    let kernel = &context.kernel;
    let ethernet = kernel.addressing(route.port)?.link_layer == LinkLayer::Ethernet;
    let mut av = mlx5_wqe_av {
        stat_rate_sl: rate(Rate(route.static_rate.into())) << AV_RATE_SHIFT,
        ..Default::default()
    };
    let mut handle = None;

    if let Some(global) = &route.global {
        av.tclass = global.traffic_class;
        av.hop_limit = global.hop_limit;
        av.rgid = global.destination.0;
        // On Ethernet every packet is routed globally, and the bit is reserved.
        let mark = if ethernet { 0 } else { AV_GLOBAL };
        let source = u32::from(global.source_index) << AV_GID_INDEX_SHIFT;
        av.grh_gid_fl = Be32::new(mark | source | global.flow_label & FLOW_LABEL_MASK);
    }
    match &route.global {
        Some(global) if ethernet => {
            let source = kernel.source_gid(route.port, global)?;
            av.stat_rate_sl |= (route.sl & 7) << AV_PRIORITY_SHIFT;
            if source.gid_type == GidType::RoceV2 {
                av.rlid = Be16::new(udp_source_port(global.flow_label));
            }
            av.rmac = if context.extends(mlx5_user_cmds_supp_uhw::MLX5_USER_CMDS_SUPP_UHW_CREATE_AH)
            {
                let mut reply = mlx5_ib_create_ah_resp::default();
                handle = Some(kernel.create_ah(pd.handle, route, &mut reply)?);
                reply.dmac
            } else {
                Neighbour::resolve(&source, global.destination)?.mac
            };
        }
        _ => {
            av.stat_rate_sl |= route.sl & 0xf;
            av.fl_mlid = route.path_bits & 0x7f;
            av.rlid = Be16::new(route.lid);
        }
    }
    Ok(NewAh::new(handle, AddressVector::new(&av)))
}

/// The flow label folded into the ports that RoCE v2 sends from, as the kernel does it. Without a
/// label each handle gets a random port, by which routers spread the traffic over their paths.
fn udp_source_port(flow_label: u32) -> u16 {
    let label = match flow_label & FLOW_LABEL_MASK {
        0 => RandomState::new().hash_one(()) as u32,
        label => label,
    };
    IB_ROCE_UDP_ENCAP_VALID_PORT_MIN as u16 | (label ^ label >> 14) as u16
}

/// The device's code for the slowest of its limits that allows `most`. 0 is no limit.
fn rate(most: Rate) -> u8 {
    let known = match most {
        Rate::IBV_RATE_14_GBPS => Rate::IBV_RATE_20_GBPS,
        Rate::IBV_RATE_25_GBPS | Rate::IBV_RATE_28_GBPS => Rate::IBV_RATE_30_GBPS,
        Rate::IBV_RATE_50_GBPS | Rate::IBV_RATE_56_GBPS => Rate::IBV_RATE_60_GBPS,
        Rate::IBV_RATE_100_GBPS | Rate::IBV_RATE_112_GBPS => Rate::IBV_RATE_120_GBPS,
        other => other,
    };
    let first_rates = Rate::IBV_RATE_2_5_GBPS.0..=Rate::IBV_RATE_120_GBPS.0;
    if first_rates.contains(&known.0) { known.0 as u8 + AV_RATE_OFFSET } else { 0 }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn handles_without_a_flow_label_spread_over_the_udp_ports() {
        let ports = |label| HashSet::<u16>::from_iter((0..64).map(|_| udp_source_port(label)));
        assert_eq!(ports(0x5_4321), HashSet::from([0xc334]));
        let spread = ports(0);
        assert!(spread.len() > 32 && spread.iter().all(|&port| port >= 0xc000), "{spread:?}");
    }
}
