//! What the function says that it can do. The limits are those of the simulator's model.
//!
//! Each capability that is left out would bring more commands: the e-switch, quality of service,
//! striding receive queues and DEVX among them.

use verbs_sim::hardware::mlx5::{MAX_RECEIVE_WQE, MAX_SEND_WQE, MAX_WQES};

use super::*;

pub(super) const LOG_MAX_EQ_SIZE: u32 = 22;
pub(super) const LOG_MAX_EQS: u32 = 6;
pub(super) const LOG_MAX_RQT_SIZE: u32 = 11;
pub(super) const LOG_MAX_FLOWS: u32 = 16;
const ROCE_V2_PORT: u32 = 4791;

impl Mlx5 {
    pub(super) fn query_capabilities(&mut self, input: &[u8]) -> Answer {
        // The low bit asks for the current value or the greatest, which are the same.
        let group = self.capabilities(parse::<query_hca_cap_in>(input)?.op_mod() >> 1)?;
        let mut output = query_hca_cap_out::default();
        output.capability_mut().0[..group.len()].copy_from_slice(&group);
        answer(&output)
    }

    /// The driver only lowers limits and confirms defaults, so nothing need be kept.
    pub(super) fn set_capabilities(&mut self, input: &[u8]) -> Answer {
        self.capabilities(parse::<set_hca_cap_in>(input)?.op_mod() >> 1).and(DONE)
    }

    fn capabilities(&self, group: u32) -> Answer {
        match (group, self.link) {
            (MLX5_CAP_GENERAL, _) => answer(&self.general()),
            (MLX5_CAP_ATOMIC, _) => answer(&atomics()),
            (MLX5_CAP_ODP, _) => answer(&paging::capabilities()),
            (MLX5_CAP_ETHERNET_OFFLOADS, Link::Ethernet) => answer(&self.offloads()),
            (MLX5_CAP_ROCE, Link::Ethernet) => answer(&roce()),
            (MLX5_CAP_FLOW_TABLE, Link::Ethernet) => answer(&flow_tables()),
            _ => Err(bad_parameter(format!("the card has no capabilities of group {group:#x}"))),
        }
    }

    fn general(&self) -> cmd_hca_cap {
        let model = &self.board.engine.profile().attributes;
        let (limits, log_objects) = (&model.base, NUMBERS.len().ilog2());
        let mut general = cmd_hca_cap::default();
        general
            .set_num_ports(1)
            .set_log_pg_sz(PAGE.ilog2())
            .set_uar_sz((u64::from(UARS.end) * PAGE).ilog2() - 20)
            .set_device_frequency_khz(model.hca_core_clock as u32)
            .set_local_ca_ack_delay(limits.local_ca_ack_delay.into())
            .set_log_max_msg(30);
        // Objects.
        general
            .set_log_max_pd(log_objects)
            .set_log_max_qp(log_objects)
            .set_log_max_cq(log_objects)
            .set_log_max_srq(log_objects)
            .set_log_max_xrcd(log_objects)
            .set_log_max_sq(work_queues::SQS.len().ilog2())
            .set_log_max_eq(LOG_MAX_EQS)
            .set_log_max_mkey(limits.max_mr.ilog2())
            .set_log_max_mcg(limits.max_mcast_grp.ilog2())
            .set_max_qp_mcg(limits.max_mcast_qp_attach);
        // Their sizes.
        general
            .set_log_max_qp_sz(MAX_WQES.ilog2())
            .set_log_max_srq_sz(MAX_WQES.ilog2())
            .set_log_max_wq_sz(MAX_WQES.ilog2())
            .set_log_max_cq_sz((limits.max_cqe + 1).ilog2())
            .set_log_max_eq_sz(LOG_MAX_EQ_SIZE)
            .set_log_max_mrw_sz(u64::BITS)
            .set_log_max_klm_list_size(16)
            .set_log_max_ra_req_qp(limits.max_qp_rd_atom.ilog2())
            .set_log_max_ra_res_qp(limits.max_qp_init_rd_atom.ilog2())
            .set_log_max_ra_req_dc(limits.max_qp_rd_atom.ilog2())
            .set_log_max_ra_res_dc(limits.max_qp_init_rd_atom.ilog2())
            .set_max_wqe_sz_sq(MAX_SEND_WQE)
            .set_max_wqe_sz_rq(MAX_RECEIVE_WQE);
        // Features. Linux 6.1 does not load without XRC, of which the card has only the SRQ's number.
        general
            .set_rc(1)
            .set_uc(1)
            .set_ud(1)
            .set_dct(1)
            .set_ece_support(1)
            .set_xrc(1)
            .set_atomic(1)
            .set_imaicl(1)
            .set_pg(1)
            .set_relaxed_ordering_write(1)
            .set_relaxed_ordering_read(1)
            .set_umr_extended_translation_offset(1)
            .set_bf(1)
            .set_log_bf_reg_size(9)
            .set_cqe_version(1)
            .set_cq_resize(1)
            .set_cq_oi(1)
            .set_sctr_data_cqe(1);
        match self.link {
            // Without this the driver asks for the port's state by management datagrams.
            Link::InfiniBand => general.set_port_type(MLX5_CAP_PORT_TYPE_IB).set_ib_virt(1),
            // mlx5e needs all of these, and RoCE needs its network interface.
            Link::Ethernet => general
                .set_port_type(MLX5_CAP_PORT_TYPE_ETH)
                .set_roce(1)
                .set_eth_net_offloads(1)
                .set_nic_flow_table(1)
                .set_cq_moderation(1)
                .set_log_max_rq(work_queues::RQS.len().ilog2())
                .set_log_max_transport_domain(log_objects)
                .set_log_max_tir(log_objects)
                .set_log_max_tis(log_objects)
                .set_log_max_rqt(log_objects)
                .set_log_max_rqt_size(LOG_MAX_RQT_SIZE)
                .set_log_max_vlan_list(8)
                .set_log_max_current_uc_list(7)
                .set_log_max_current_mc_list(7),
        };
        general
    }

    fn offloads(&self) -> per_protocol_networking_offload_caps {
        *per_protocol_networking_offload_caps::default()
            .set_csum_cap(1)
            .set_vlan_cap(1)
            .set_max_lso_cap(self.board.engine.profile().max_tso.ilog2())
            .set_rss_ind_tbl_cap(8)
            .set_self_lb_en_modifiable(1)
    }
}

/// The word that an atomic changes has the host's byte order.
fn atomics() -> atomic_caps {
    *atomic_caps::default()
        .set_atomic_req_8B_endianness_mode(1)
        .set_atomic_operations(MLX5_ATOMIC_OPS_CMP_SWAP | MLX5_ATOMIC_OPS_FETCH_ADD)
        .set_atomic_size_qp(8)
        .set_atomic_size_dc(8)
}

fn roce() -> roce_cap {
    *roce_cap::default()
        .set_l3_type(1 | MLX5_ROCE_L3_TYPE_IPV4_CAP | MLX5_ROCE_L3_TYPE_IPV6_CAP)
        .set_roce_version(MLX5_ROCE_VERSION_1_CAP | MLX5_ROCE_VERSION_2_CAP)
        .set_roce_address_table_size(hardware::gid_table_len(Port::Ethernet).into())
        .set_r_roce_dest_udp_port(ROCE_V2_PORT)
        .set_r_roce_min_src_udp_port(0xc000)
        .set_r_roce_max_src_udp_port(0xffff)
}

fn flow_tables() -> flow_table_nic_cap {
    let mut tables = flow_table_nic_cap::default();
    tables
        .flow_table_properties_nic_receive_mut()
        .set_ft_support(1)
        .set_flow_modify_en(1)
        .set_modify_root(1)
        .set_identified_miss_table_mode(1)
        .set_flow_table_modify(1)
        .set_ignore_flow_level(1)
        .set_max_ft_level(255)
        .set_log_max_ft_num(8)
        .set_log_max_ft_size(LOG_MAX_FLOWS)
        .set_log_max_flow(LOG_MAX_FLOWS)
        .set_log_max_destination(8)
        .ft_field_support_mut()
        .set_outer_dmac(1)
        .set_outer_smac(1)
        .set_outer_ether_type(1)
        .set_outer_ip_version(1);
    tables
}
