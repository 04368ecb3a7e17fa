//! The generated types, as a provider uses them.

use std::any::TypeId;
use std::mem::offset_of;

use verbs_abi::linux::{rhel6_9, v7_2, v2018_04};
use verbs_abi::rdma_core::v65;
use verbs_abi::{Be16, Be32, Be64, Le32};

#[test]
fn tso_caps_exist_on_both_sides_of_the_kernel() {
    assert_eq!(
        [size_of::<v65::ibv_tso_caps>(), offset_of!(v65::ibv_tso_caps, supported_qpts)],
        [8, 4]
    );
    assert_eq!([size_of::<v7_2::mlx4_ib_tso_caps>(), size_of::<v7_2::mlx5_ib_tso_caps>()], [8, 8]);
    assert_eq!(offset_of!(v7_2::mlx4_uverbs_ex_query_device_resp, tso_caps), 40);
}

#[test]
fn inline_receive_spent_reserved_bytes() {
    assert_eq!(
        [size_of::<v7_2::mlx4_ib_create_qp>(), offset_of!(v7_2::mlx4_ib_create_qp, inl_recv_sz)],
        [24, 20]
    );
}

#[test]
fn the_device_query_grew_across_releases() {
    assert_eq!(size_of::<rhel6_9::ib_uverbs_ex_query_device_resp>(), 184);
    assert_eq!(size_of::<v2018_04::ib_uverbs_ex_query_device_resp>(), 296);
    assert_eq!(size_of::<v7_2::ib_uverbs_ex_query_device_resp>(), 304);
}

#[test]
fn releases_share_the_types_on_which_they_agree() {
    fn same<A: 'static, B: 'static>() -> bool {
        TypeId::of::<A>() == TypeId::of::<B>()
    }
    assert!(same::<v2018_04::mlx4_ib_create_qp, v7_2::mlx4_ib_create_qp>());
    assert!(same::<v65::ib_uverbs_access_flags, v7_2::ib_uverbs_access_flags>());
    assert!(same::<v2018_04::rdma_nldev_attr, v7_2::rdma_nldev_attr>());
    // Equal on x86_64, but aligned differently on i686.
    assert!(!same::<rhel6_9::ib_uverbs_reg_mr, v7_2::ib_uverbs_reg_mr>());
    // A release that never declared a flag set still has it in its members.
    let command = rhel6_9::ib_uverbs_reg_mr::default();
    assert_eq!(command.access_flags, v7_2::ib_uverbs_access_flags::empty());
}

#[test]
fn a_sentinel_belongs_to_its_release() {
    assert_ne!(v2018_04::RDMA_NLDEV_ATTR_MAX, v7_2::RDMA_NLDEV_ATTR_MAX);
}

#[test]
fn enums_and_flags_keep_values_that_they_do_not_know() {
    use v65::{ibv_create_cq_wc_flags, ibv_send_flags, ibv_wc_status};

    assert!(matches!(ibv_wc_status(0), ibv_wc_status::IBV_WC_SUCCESS));
    assert_eq!(format!("{:?} {:?}", ibv_wc_status(1), ibv_wc_status(99)), "IBV_WC_LOC_LEN_ERR 99");
    let flags = ibv_send_flags::IBV_SEND_SIGNALED | ibv_send_flags::from_bits_truncate(1 << 20);
    assert_eq!(format!("{flags:?}"), "IBV_SEND_SIGNALED | 0x100000");
    assert_eq!(size_of::<ibv_create_cq_wc_flags>(), 8);
}

#[test]
fn byte_order_is_a_type_with_the_alignment_of_c() {
    assert_eq!(bytemuck::bytes_of(&Be32::new(0x0102_0304)), [1, 2, 3, 4]);
    assert_eq!(bytemuck::bytes_of(&Le32::new(0x0102_0304)), [4, 3, 2, 1]);
    assert_eq!(Be64::from_raw(Be64::new(7).raw()).get(), 7);
    assert_eq!(align_of::<Be64>(), align_of::<u64>());
}

#[test]
fn unions_and_packed_members_need_no_unsafe() {
    let mut wc = v65::ibv_wc::default();
    *wc.imm_data_mut() = Be32::new(1);
    assert_eq!(*wc.invalidated_rkey(), 1_u32.to_be());

    let mut ctrl = v65::mlx5_wqe_ctrl_seg { fm_ce_se: 8, ..Default::default() };
    ctrl.set_dci_stream_channel_id(Be16::new(0x0102));
    assert_eq!(bytemuck::bytes_of(&ctrl)[8..], [0, 1, 2, 8, 0, 0, 0, 0]);

    let mut wqe = v7_2::rxe_send_wqe::default();
    wqe.wr.wr.ud_mut().av.port_num = 3;
    assert_eq!(bytemuck::bytes_of(&wqe)[56], 3);
}
