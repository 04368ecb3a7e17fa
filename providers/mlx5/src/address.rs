//! Address handles, which are copied into each datagram's WQE.

use verbs_abi::linux::v7_2::{mlx5_ib_create_ah_resp, mlx5_user_cmds_supp_uhw};
use verbs_abi::rdma_core::v65::mlx5_wqe_av;
use verbs_abi::{Be16, Be32};
use verbs_core::provider::{AddressVector, Neighbour, NewAh, PdId};
use verbs_core::{Error, ErrorKind, GidType, LinkLayer, Result, Route};

use crate::device::Context;
use crate::hardware::AV_GLOBAL;

const FLOW_LABEL_MASK: u32 = 0xf_ffff;

/// Fills in all of an address vector but the peer's QP and key.
pub(crate) fn create(context: &Context, pd: PdId, route: &Route) -> Result<NewAh> {
    let kernel = &context.kernel;
    let ethernet = kernel.query_port(route.port)?.link_layer == LinkLayer::Ethernet;
    let mut av = mlx5_wqe_av { stat_rate_sl: rate(route.static_rate) << 4, ..Default::default() };
    let mut handle = None;

    if let Some(global) = &route.global {
        (av.tclass, av.hop_limit, av.rgid) =
            (global.traffic_class, global.hop_limit, global.destination.0);
        // On Ethernet every packet is routed globally, and the bit is reserved.
        let mark = if ethernet { 0 } else { AV_GLOBAL };
        let source = u32::from(global.source_index) << 20;
        av.grh_gid_fl = Be32::new(mark | source | global.flow_label & FLOW_LABEL_MASK);
    }
    match &route.global {
        Some(global) if ethernet => {
            let index = u32::from(global.source_index);
            let source = kernel.gids(route.port)?.into_iter().find(|entry| entry.index == index);
            let source = source.ok_or_else(|| {
                Error::new(
                    ErrorKind::NoGid,
                    "create an address handle",
                    format!("no GID at index {index}"),
                )
            })?;
            av.stat_rate_sl |= (route.sl & 7) << 1;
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
            (av.fl_mlid, av.rlid) = (route.path_bits & 0x7f, Be16::new(route.lid));
        }
    }
    Ok(NewAh::new(handle, AddressVector::new(&av)))
}

/// The flow label folded into the ports that RoCE v2 sends from, as the kernel does it.
fn udp_source_port(flow_label: u32) -> u16 {
    let label = flow_label & FLOW_LABEL_MASK;
    0xc000 | (label ^ label >> 14) as u16
}

/// The device's code for the slowest of its limits that allows an `ibv_rate`. 0 is no limit.
fn rate(static_rate: u8) -> u8 {
    /// The device knows InfiniBand's first rates, 2.5 to 120 Gb/s, by their code plus this.
    const OFFSET: u8 = 5;
    match static_rate {
        2..=10 => static_rate + OFFSET,
        11 => rate(6),       // 14 Gb/s as 20
        15 | 19 => rate(4),  // 25 and 28 as 30
        12 | 20 => rate(8),  // 56 and 50 as 60
        13 | 16 => rate(10), // 112 and 100 as 120
        _ => 0,
    }
}
