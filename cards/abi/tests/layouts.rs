//! The generated types against bytes and numbers that the drivers are known to use.

use verbs_card_abi::{efa, mlx4, mlx5};

#[test]
fn an_mlx5_field_is_big_endian_and_spares_its_neighbours() {
    let mut context = mlx5::qpc([0xff; mlx5::qpc::BYTES]);
    context.set_state(0).set_pd(0x12_3456);
    assert_eq!(context.0[..8], [0x0f, 0xff, 0xff, 0xff, 0xff, 0x12, 0x34, 0x56]);
    assert_eq!((context.state(), context.st(), context.pd()), (0, 0xff, 0x12_3456));
}

#[test]
fn a_setter_drops_the_bits_that_do_not_fit() {
    let mut context = mlx5::qpc::default();
    context.set_pd(u32::MAX).set_dbr_addr(0x0102_0304_0506_0708);
    assert_eq!(context.0[4..8], [0, 0xff, 0xff, 0xff]);
    assert_eq!(context.0[0xa0..0xa8], [1, 2, 3, 4, 5, 6, 7, 8]);
}

#[test]
fn nested_layouts_lie_in_their_parent() {
    let mut command = mlx5::create_qp_in::default();
    command.qpc_mut().primary_address_path_mut().set_rlid(0xabcd).rgid_rip_mut()[15] = 9;
    assert_eq!(command.0[0x18 + 0x18 + 6..][..2], [0xab, 0xcd]);
    assert_eq!(command.0[0x18 + 0x18 + 0x1f], 9);
    let shown = format!("{command:?}");
    assert!(shown.contains("rlid: 0xabcd") && !shown.contains("opcode"), "{shown}");
}

#[test]
fn flexible_tails_start_at_the_end() {
    let queues =
        [mlx5::create_qp_in::BYTES, mlx5::create_cq_in::BYTES, mlx5::create_mkey_in::BYTES];
    assert_eq!(queues, [0x110; 3]);
    assert_eq!(mlx5::set_fte_in::BYTES, 0x340);
}

#[test]
fn the_two_descriptions_of_an_mlx5_command_agree() {
    let mut entry = mlx5::cmd_queue_entry::default();
    entry.set_input_length(0x110).set_ownership(1);
    let plain: mlx5::mlx5_cmd_layout = bytemuck::cast(entry);
    assert_eq!((plain.inlen.get(), plain.status_own), (0x110, 1));
}

#[test]
fn ordinary_structs_have_the_sizes_of_their_rings() {
    assert_eq!(size_of::<mlx5::mlx5_eqe>(), 64);
    assert_eq!(size_of::<mlx5::mlx5_cmd_prot_block>(), 576);
    assert_eq!(size_of::<mlx4::mlx4_eqe>(), 32);
    assert_eq!(size_of::<mlx4::mlx4_mpt_entry>(), 64);
    assert_eq!(size_of::<efa::efa_admin_aq_entry>(), 64);
    assert_eq!(size_of::<efa::efa_admin_acq_entry>(), 64);
}
