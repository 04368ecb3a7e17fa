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
/// Mellanox's number on the PCI bus, which also marks its ECE options.
pub(crate) const PCI_VENDOR: u32 = 0x15b3;
/// ECE options have their version in the top four bits.
pub(crate) const ECE_VERSION_1: u32 = 1 << 28;
/// In a CQE's `flags_rqpn`.
pub(crate) const CQE_GRH: u32 = 3 << 28;

/// In an address vector's `grh_gid_fl`, on InfiniBand.
pub(crate) const AV_GLOBAL: u32 = 1 << 30;
/// The device knows InfiniBand's first rates, 2.5 to 120 Gb/s, by their code plus this.
pub(crate) const AV_RATE_OFFSET: u8 = 5;

/// In a doorbell or a WQE's second word: where the QP's number starts.
pub(crate) const QP_NUM_SHIFT: u32 = 8;
/// In a WQE's first word: where its index starts.
pub(crate) const WQE_INDEX_SHIFT: u32 = 8;
/// The bits of a WQE's index that the device counts.
pub(crate) const WQE_INDEX_MASK: u32 = 0xffff;
/// In a request to arm a CQ: the bits of its sequence number.
pub(crate) const ARM_SEQUENCE_MASK: u32 = 3;
/// In a request to arm a CQ: where its sequence number starts.
pub(crate) const ARM_SEQUENCE_SHIFT: u32 = 28;
/// The word of a CQ's doorbell record that holds the request to arm it.
pub(crate) const ARM_WORD: usize = 1;
/// In a WQE's second word: its size in units.
pub(crate) const WQE_SIZE_MASK: u32 = 0xff;
/// The bits of a window's key that each binding changes.
pub(crate) const KEY_VARIANT_MASK: u32 = 0xff;
/// In a CQE's last byte: where its opcode starts.
pub(crate) const CQE_OPCODE_SHIFT: u32 = 4;
/// In a CQE's `l4_hdr_type_etc`: where the two bits of the kind of IP header start.
pub(crate) const CQE_L3_TYPE_SHIFT: u32 = 2;
/// In a CQE's `flags_rqpn`: where the service level starts.
pub(crate) const CQE_SL_SHIFT: u32 = 24;
/// In an address vector's `stat_rate_sl`: where the rate starts.
pub(crate) const AV_RATE_SHIFT: u32 = 4;
/// In the same byte: where Ethernet's priority starts.
pub(crate) const AV_PRIORITY_SHIFT: u32 = 1;
/// In an address vector's `grh_gid_fl`: where the index of the source GID starts.
pub(crate) const AV_GID_INDEX_SHIFT: u32 = 20;

const _: () = {
    assert!(size_of::<mlx5_wqe_ctrl_seg>() == UNIT && size_of::<mlx5_wqe_data_seg>() == UNIT);
    assert!(FLAGS_WORD == offset_of!(mlx5_wqe_ctrl_seg, signature));
    assert!(offset_of!(mlx5_wqe_srq_next_seg, next_wqe_index) == 2);
    // A failed completion is read through the ordinary one as far as these go.
    assert!(offset_of!(mlx5_cqe64, srqn_uidx) == offset_of!(mlx5_err_cqe, srqn));
    assert!(offset_of!(mlx5_cqe64, sop_drop_qpn) == offset_of!(mlx5_err_cqe, s_wqe_opcode_qpn));
    assert!(offset_of!(mlx5_cqe64, wqe_counter) == offset_of!(mlx5_err_cqe, wqe_counter));
};
