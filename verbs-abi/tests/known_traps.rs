//! Layouts and values that hand-written bindings have got wrong. The numbers are gcc's.
#![cfg(target_pointer_width = "64")]

use std::mem::offset_of;

use verbs_abi::linux::v7_2::rxe_queue_buf;
use verbs_abi::rdma_core::v65::*;

/// A copy that ends at `flags` lets a query overrun the stack.
#[test]
fn the_port_attributes_have_their_latest_fields() {
    assert_eq!([size_of::<ibv_port_attr>(), offset_of!(ibv_port_attr, active_speed_ex)], [56, 52]);
}

/// One stray entry shifts every later bit, and a missing field every later field.
#[test]
fn the_extended_qp_attributes_keep_their_bits_and_places() {
    type Mask = ibv_qp_init_attr_mask;
    let bits = [Mask::IBV_QP_INIT_ATTR_MAX_TSO_HEADER, Mask::IBV_QP_INIT_ATTR_SEND_OPS_FLAGS];
    assert_eq!(bits.map(|bit| bit.bits()), [1 << 3, 1 << 6]);
    assert_eq!(offset_of!(ibv_qp_init_attr_ex, send_ops_flags), 128);
}

#[test]
fn the_indexes_of_an_rxe_ring_stay_behind_their_padding() {
    let places =
        [offset_of!(rxe_queue_buf, producer_index), offset_of!(rxe_queue_buf, consumer_index)];
    assert_eq!((places, size_of::<rxe_queue_buf>()), ([128, 256], 384));
}

/// A C enum is 32 bits wide, and would read the padding after a shorter field.
#[test]
fn a_flag_field_is_as_wide_as_it_is_declared() {
    let port = ibv_port_attr::default();
    assert_eq!([size_of_val(&port.flags), size_of_val(&port.port_cap_flags2)], [1, 2]);
    assert_eq!(size_of_val(&ibv_qp_init_attr_ex::default().send_ops_flags), 8);
}

/// Numbered names for anonymous unions differ from one machine to the next.
#[test]
fn a_member_of_an_anonymous_union_goes_by_its_own_name() {
    let mut request = ibv_send_wr::default();
    *request.invalidate_rkey_mut() = 7;
    assert_eq!(request.imm_data().raw(), 7);
}
