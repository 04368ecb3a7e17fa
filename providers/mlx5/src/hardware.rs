//! Facts about the device that no installed header declares.

use std::mem::offset_of;

use verbs_abi::linux::v7_2::mlx5_ib_mmap_cmd;
use verbs_abi::rdma_core::v65::*;

/// WQE sizes count in these units.
pub(crate) const UNIT: usize = 16;
/// A send ring is made of these, and its indexes count them.
pub(crate) const BLOCK: usize = MLX5_SEND_WQE_BB as usize;
/// The size field has six bits.
pub(crate) const MAX_WQE: usize = 63 * UNIT;

/// The word of the control segment that ends with its flags.
pub(crate) const FLAGS_WORD: usize = offset_of!(mlx5_wqe_ctrl_seg, fm_ce_se) - 3;

/// A page of the system may hold several UARs of this size.
pub(crate) const UAR_SIZE: usize = 4096;
/// Where a UAR's send registers start.
pub(crate) const REGISTERS: usize = 0x800;
/// How many of them the kernel counts in each UAR, when it numbers them.
pub(crate) const REGISTERS_PER_UAR: u32 = 4;
/// An `mmap` offset, in pages, is a command above an index of this many bits.
pub(crate) const MMAP_INDEX_BITS: u32 = 8;

/// The page that an `mmap` command with index 0 stands for.
pub(crate) fn page_of(command: mlx5_ib_mmap_cmd) -> u64 {
    u64::from(command.0) << MMAP_INDEX_BITS
}

/// Of a frame, what a device that parses only the WQE needs there: a header with a VLAN tag.
pub(crate) const INLINE_HEADER: usize = 18;
/// An Ethernet header without a tag.
pub(crate) const ETHERNET_HEADER: usize = 14;
/// Where the inline header starts in the Ethernet segment.
pub(crate) const HEADER_OFFSET: usize = offset_of!(mlx5_wqe_eth_seg, inline_hdr_start);

/// QP numbers and user indexes have 24 bits. All of them set means none.
pub(crate) const NUMBER_MASK: u32 = 0xff_ffff;
/// In a CQE's `flags_rqpn`.
pub(crate) const CQE_GRH: u32 = 3 << 28;

/// In an address vector's `grh_gid_fl`, on InfiniBand.
pub(crate) const AV_GLOBAL: u32 = 1 << 30;
/// The device knows InfiniBand's first rates, 2.5 to 120 Gb/s, by their code plus this.
pub(crate) const AV_RATE_OFFSET: u8 = 5;

const _: () = {
    assert!(size_of::<mlx5_wqe_ctrl_seg>() == UNIT && size_of::<mlx5_wqe_data_seg>() == UNIT);
    assert!(FLAGS_WORD == offset_of!(mlx5_wqe_ctrl_seg, signature));
    assert!(offset_of!(mlx5_wqe_srq_next_seg, next_wqe_index) == 2);
    // A failed completion is read through the ordinary one as far as these go.
    assert!(offset_of!(mlx5_cqe64, srqn_uidx) == offset_of!(mlx5_err_cqe, srqn));
    assert!(offset_of!(mlx5_cqe64, sop_drop_qpn) == offset_of!(mlx5_err_cqe, s_wqe_opcode_qpn));
    assert!(offset_of!(mlx5_cqe64, wqe_counter) == offset_of!(mlx5_err_cqe, wqe_counter));
};
