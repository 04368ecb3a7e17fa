//! Attributes, between the library's form and ours.

use verbs_abi::linux::v7_2::ib_uverbs_query_port_flags;
use verbs_abi::rdma_core::v65::{ibv_qp_attr_mask as Mask, *};
use verbs_core::provider::QpChange;
use verbs_core::*;

/// Copies the fields that differ in name and sign at most.
macro_rules! copy {
    ($to:ident <- $from:ident: $($ours:ident $(= $theirs:ident)?),* $(,)?) => {
        $($to.$ours = copy!(@ $from $ours $($theirs)?).try_into().unwrap_or(0);)*
    };
    (@ $from:ident $same:ident) => { $from.$same };
    (@ $from:ident $ours:ident $theirs:ident) => { $from.$theirs };
}

#[allow(clippy::useless_conversion)] // Some fields have the same type on both sides.
pub(crate) fn device(extended: &ibv_device_attr_ex) -> DeviceAttr {
    let from = &extended.orig_attr;
    let mut attr = DeviceAttr::default();
    copy! { attr <- from:
        vendor_id, vendor_part_id, hw_version = hw_ver, ports = phys_port_cnt, max_mr_size,
        page_sizes = page_size_cap, max_qp, max_qp_wr, max_sge, max_sge_rd, max_cq, max_cqe, max_mr,
        max_mw, max_pd, max_ah, max_qp_rd_atom, max_qp_init_rd_atom, max_res_rd_atom, max_mcast_grp,
        max_mcast_qp_attach, max_total_mcast_qp_attach, max_srq, max_srq_wr, max_srq_sge, max_pkeys,
        local_ca_ack_delay,
    }
    attr.firmware = firmware(&String::from_utf8_lossy(&from.fw_ver.map(|c| c.to_ne_bytes()[0])));
    attr.node_guid = from.node_guid.get();
    attr.sys_image_guid = from.sys_image_guid.get();
    let flags = u64::from(from.device_cap_flags.bits()) | extended.device_cap_flags_ex;
    attr.flags = DeviceFlags::from_bits_retain(flags);
    if extended.raw_packet_caps.contains(ibv_raw_packet_caps::IBV_RAW_PACKET_CAP_IP_CSUM) {
        attr.flags |= DeviceFlags::RAW_CHECKSUM;
    }
    attr.atomics = match from.atomic_cap {
        ibv_atomic_cap::IBV_ATOMIC_HCA => AtomicCap::Device,
        ibv_atomic_cap::IBV_ATOMIC_GLOB => AtomicCap::Global,
        _ => AtomicCap::None,
    };
    attr.timestamp_mask = Some(extended.completion_timestamp_mask).filter(|&mask| mask != 0);
    attr.hca_core_clock = Some(extended.hca_core_clock).filter(|&khz| khz != 0);
    attr.tso = TsoCaps::new(extended.tso_caps.max_tso, extended.tso_caps.supported_qpts);
    let of = extended.odp_caps.per_transport_caps;
    let transports = [of.rc_odp_caps, of.uc_odp_caps, of.ud_odp_caps].map(|caps| caps.bits());
    attr.odp = OdpCaps::new(extended.odp_caps.general_caps.bits(), transports);
    attr
}

/// The first three numbers of a version, which each vendor writes in its own way.
fn firmware(text: &str) -> [u16; 3] {
    let text = text.split('\0').next().unwrap_or_default();
    let mut numbers = text.split(|c: char| !c.is_ascii_digit()).filter(|part| !part.is_empty());
    [(); 3].map(|()| numbers.next().and_then(|number| number.parse().ok()).unwrap_or(0))
}

#[allow(clippy::useless_conversion)] // As above.
pub(crate) fn port(from: &ibv_port_attr) -> PortAttr {
    let mut attr = PortAttr::default();
    copy! { attr <- from:
        max_msg_size = max_msg_sz, lid, lmc, sm_lid, sm_sl, subnet_timeout,
        gid_table_len = gid_tbl_len, pkey_table_len = pkey_tbl_len, bad_pkey_count = bad_pkey_cntr,
        qkey_violation_count = qkey_viol_cntr, active_width, active_speed, phys_state, max_vl_num,
    }
    attr.state = match from.state {
        ibv_port_state::IBV_PORT_INIT => PortState::Init,
        ibv_port_state::IBV_PORT_ARMED => PortState::Armed,
        ibv_port_state::IBV_PORT_ACTIVE | ibv_port_state::IBV_PORT_ACTIVE_DEFER => {
            PortState::Active
        }
        _ => PortState::Down,
    };
    if u32::from(from.link_layer) == IBV_LINK_LAYER_ETHERNET as u32 {
        attr.link_layer = LinkLayer::Ethernet;
    }
    [attr.max_mtu, attr.active_mtu] =
        [from.max_mtu, from.active_mtu].map(|mtu| Mtu::from_code(mtu.0 as u8).unwrap_or_default());
    attr.capability_mask = from.port_cap_flags.bits();
    attr.grh_required =
        from.flags & ib_uverbs_query_port_flags::IB_UVERBS_QPF_GRH_REQUIRED.bits() != 0;
    attr.ip_based_gids = from.port_cap_flags.contains(ibv_port_cap_flags::IBV_PORT_IP_BASED_GIDS);
    attr
}

pub(crate) fn gid(from: &ibv_gid_entry) -> Result<GidEntry> {
    let gid_type = match ibv_gid_type(from.gid_type) {
        ibv_gid_type::IBV_GID_TYPE_ROCE_V1 => GidType::RoceV1,
        ibv_gid_type::IBV_GID_TYPE_ROCE_V2 => GidType::RoceV2,
        _ => GidType::InfiniBand,
    };
    let mut entry = GidEntry::new(from.gid_index, Gid(*from.gid.raw()), gid_type);
    entry.interface = internal::interface_name(from.ndev_ifindex)?;
    Ok(entry)
}

pub(crate) fn raw_gid(gid: Gid) -> ibv_gid {
    let mut raw = ibv_gid::default();
    *raw.raw_mut() = gid.0;
    raw
}

pub(crate) fn route(route: &Route) -> ibv_ah_attr {
    let grh = route.global.map(|global| ibv_global_route {
        dgid: raw_gid(global.destination),
        flow_label: global.flow_label,
        sgid_index: global.source_index,
        hop_limit: global.hop_limit,
        traffic_class: global.traffic_class,
        ..Default::default()
    });
    ibv_ah_attr {
        grh: grh.unwrap_or_default(),
        dlid: route.lid,
        sl: route.sl,
        src_path_bits: route.path_bits,
        static_rate: route.static_rate,
        is_global: grh.is_some().into(),
        port_num: route.port,
        ..Default::default()
    }
}

pub(crate) fn state(state: QpState) -> (ibv_qp_attr, Mask) {
    let qp_state = ibv_qp_state(state.code().into());
    (ibv_qp_attr { qp_state, ..Default::default() }, Mask::IBV_QP_STATE)
}

pub(crate) fn change(change: &QpChange) -> (ibv_qp_attr, Mask) {
    let (mut attr, mut mask) = state(change.state);
    macro_rules! set {
        ($($bit:ident: $field:ident = $value:expr,)*) => {$(
            if let Some(value) = $value {
                attr.$field = value;
                mask |= Mask::$bit;
            }
        )*};
    }
    set! {
        IBV_QP_PORT: port_num = change.port,
        IBV_QP_PKEY_INDEX: pkey_index = change.pkey_index,
        IBV_QP_QKEY: qkey = change.qkey,
        IBV_QP_ACCESS_FLAGS: qp_access_flags = change.access.map(|access| ibv_access_flags(access.bits())),
        IBV_QP_AV: ah_attr = change.route.as_ref().map(route),
        IBV_QP_PATH_MTU: path_mtu = change.mtu.map(|mtu| ibv_mtu(mtu.code().into())),
        IBV_QP_DEST_QPN: dest_qp_num = change.peer_qp_num,
        IBV_QP_RQ_PSN: rq_psn = change.recv_psn,
        IBV_QP_SQ_PSN: sq_psn = change.send_psn,
        IBV_QP_MAX_DEST_RD_ATOMIC: max_dest_rd_atomic = change.max_reads_served,
        IBV_QP_MAX_QP_RD_ATOMIC: max_rd_atomic = change.max_reads_issued,
        IBV_QP_MIN_RNR_TIMER: min_rnr_timer = change.rnr_timer,
        IBV_QP_TIMEOUT: timeout = change.ack_timeout,
        IBV_QP_RETRY_CNT: retry_cnt = change.retries,
        IBV_QP_RNR_RETRY: rnr_retry = change.rnr_retries,
    }
    (attr, mask)
}

#[cfg(test)]
mod tests {
    use super::firmware;

    #[test]
    fn a_version_is_read_in_any_vendors_form() {
        assert_eq!(firmware("16.35.2000\0 9"), [16, 35, 2000]);
        assert_eq!(firmware("1.60\0.7"), [1, 60, 0]);
        assert_eq!(firmware("227.0.134.0"), [227, 0, 134]);
        assert_eq!(firmware(""), [0; 3]);
    }
}
