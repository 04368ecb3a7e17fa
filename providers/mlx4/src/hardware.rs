//! Facts about the device that no installed header declares.

use std::mem::offset_of;

use verbs_abi::rdma_core::v65::{
    MLX4_INLINE_ALIGN, mlx4_cqe, mlx4_err_cqe, mlx4_wqe_ctrl_seg, mlx4_wqe_data_seg,
};

/// The pages that the driver maps, by their offset in pages.
pub(crate) mod page {
    pub(crate) const DOORBELLS: u64 = 0;
    pub(crate) const BLUEFLAME: u64 = 1;
    pub(crate) const CLOCK: u64 = 3;
}

/// WQE sizes count in these units.
pub(crate) const UNIT: usize = 16;
/// The device fetches a WQE in chunks of this size, and takes each by its first word. That is why
/// inline data may not cross one's end.
pub(crate) const CHUNK: usize = MLX4_INLINE_ALIGN as usize;
/// The size field has six bits.
pub(crate) const MAX_WQE: usize = 63 * UNIT;
/// How far beyond the last valid WQE the device may have read.
pub(crate) const PREFETCH: u32 = 2048;
/// As a chunk's first word, it tells the device that what it prefetched is stale.
pub(crate) const STAMP: u32 = !0;
/// An Ethernet header without a tag.
pub(crate) const ETHERNET_HEADER: usize = 14;
/// The kernel's Ethernet driver pads a frame to this length before the device sees it.
pub(crate) const MIN_FRAME: u64 = 17;

/// The slots that the device may have prefetched, which never hold an outstanding request.
pub(crate) fn headroom(stride: u32) -> u32 {
    PREFETCH / stride + 1
}

/// In a WQE's first word: the parity of the lap.
pub(crate) const WQE_OWNER: u32 = 1 << 31;
/// In a WQE's first word: fetch it again, since a TSO header may have overwritten a stamp.
pub(crate) const WQE_REREAD: u32 = 1 << 6;

/// In a CQE's last byte: the payload is in the receive WQE. Known only from the vendor's
/// out-of-tree library.
pub(crate) const CQE_INLINED: u8 = 0x20;
/// In a CQE's `g_mlpath_rqpn`.
pub(crate) const CQE_GRH: u32 = 1 << 31;

/// In an address vector's `port_pd`.
pub(crate) const AV_MULTICAST_LOOPBACK: u32 = 1 << 31;
/// In an address vector's `port_pd`.
pub(crate) const AV_VLAN: u32 = 1 << 29;
/// In an address vector's `g_slid`.
pub(crate) const AV_GLOBAL: u8 = 0x80;
/// The device's rate codes are InfiniBand's plus this.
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
/// In a TSO segment's first word: where the MSS starts, above the header's length.
pub(crate) const TSO_MSS_SHIFT: u32 = 16;
/// In a CQE's `g_mlpath_rqpn`: where the path bits start.
pub(crate) const CQE_PATH_BITS_SHIFT: u32 = 24;
/// In an address vector's `port_pd`: where the port starts.
pub(crate) const AV_PORT_SHIFT: u32 = 24;
/// In an address vector's `sl_tclass_flowlabel`: where the traffic class starts.
pub(crate) const AV_TRAFFIC_CLASS_SHIFT: u32 = 20;
/// In the same word: where InfiniBand's service level starts.
pub(crate) const AV_SL_SHIFT: u32 = 28;
/// In the same word: where Ethernet's priority starts.
pub(crate) const AV_PRIORITY_SHIFT: u32 = 29;
/// In a VLAN tag: where the priority starts.
pub(crate) const VLAN_PRIORITY_SHIFT: u32 = 13;

const _: () = {
    assert!(size_of::<mlx4_wqe_ctrl_seg>() == UNIT && size_of::<mlx4_wqe_data_seg>() == UNIT);
    // A failed completion is read through the ordinary one as far as these go.
    assert!(offset_of!(mlx4_cqe, vlan_my_qpn) == offset_of!(mlx4_err_cqe, vlan_my_qpn));
    assert!(offset_of!(mlx4_cqe, wqe_index) == offset_of!(mlx4_err_cqe, wqe_index));
    assert!(offset_of!(mlx4_cqe, owner_sr_opcode) == offset_of!(mlx4_err_cqe, owner_sr_opcode));
};
