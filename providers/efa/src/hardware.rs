//! The device's formats, as the little-endian words in which the data path stores and tests them.
//! Every position and value comes from the generated types.
#![allow(unsafe_code)] // Its registers.

use std::mem::offset_of;

use verbs_abi::efa_io_v65::*;
use verbs_core::provider::Uverbs;
use verbs_core::transport::{Mapping, Protection};
use verbs_core::{Error, Result, Status};

/// A send WQE: four words of header, then two buffers, a remote and a local one, or inline data.
pub(crate) type Wqe = [u64; size_of::<efa_io_tx_wqe>() / 8];
/// A receive takes one of these for each buffer.
pub(crate) type Descriptor = [u64; size_of::<efa_io_rx_desc>() / 8];
/// A completion. A send's has only the common part.
pub(crate) type Cqe = efa_io_rx_cdesc_ex;

pub(crate) const WQE_BUFFERS: u32 = EFA_IO_TX_DESC_NUM_BUFS as u32;
pub(crate) const WQE_INLINE: usize = EFA_IO_TX_DESC_INLINE_MAX_SIZE as usize;
/// The most descriptors in a ring, since doorbells count them in 16 bits.
pub(crate) const MAX_RING: u32 = 1 << 15;

/// The first bit of the member at `offset`, which must lie in this word of its struct.
const fn shift(word: usize, offset: usize) -> u32 {
    assert!(offset / 8 == word);
    offset as u32 % 8 * 8
}

/// `value` in the bits of `mask`.
const fn masked(mask: u32, value: u32) -> u32 {
    value << mask.trailing_zeros() & mask
}

/// A send WQE.
pub(crate) mod wqe {
    use super::*;

    type Header = efa_io_tx_meta_desc;

    const fn control1(bits: u32) -> u64 {
        (bits as u64) << shift(0, offset_of!(Header, ctrl1))
    }

    const fn control2(bits: u32) -> u64 {
        (bits as u64) << shift(0, offset_of!(Header, ctrl2))
    }

    const fn operation(code: efa_io_send_op_type) -> u64 {
        control1(masked(EFA_IO_TX_META_DESC_OP_TYPE_MASK, code.0))
    }

    // Parts of the first word.
    pub(crate) const SEND: u64 = operation(efa_io_send_op_type::EFA_IO_SEND);
    pub(crate) const READ: u64 = operation(efa_io_send_op_type::EFA_IO_RDMA_READ);
    pub(crate) const WRITE: u64 = operation(efa_io_send_op_type::EFA_IO_RDMA_WRITE);
    pub(crate) const HAS_IMM: u64 = control1(EFA_IO_TX_META_DESC_HAS_IMM_MASK);
    pub(crate) const INLINE: u64 = control1(EFA_IO_TX_META_DESC_INLINE_MSG_MASK);
    /// It is a header, the first and last of its request, and asks for a completion.
    pub(crate) const ALWAYS: u64 = control1(EFA_IO_TX_META_DESC_META_DESC_MASK)
        | control2(EFA_IO_TX_META_DESC_FIRST_MASK | EFA_IO_TX_META_DESC_LAST_MASK)
        | control2(EFA_IO_TX_META_DESC_COMP_REQ_MASK);
    pub(crate) const ODD_LAP: u64 = control2(EFA_IO_TX_META_DESC_PHASE_MASK);
    pub(crate) const ID_SHIFT: u32 = shift(0, offset_of!(Header, req_id));
    pub(crate) const PEER_SHIFT: u32 = shift(0, offset_of!(Header, dest_qp_num));
    /// The number of inline bytes, or else of buffers.
    pub(crate) const COUNT_SHIFT: u32 = shift(0, offset_of!(Header, length));

    #[inline(always)]
    pub(crate) fn header(
        first: u64,
        imm: u32,
        ah: u16,
        qkey: u32,
    ) -> [u64; size_of::<Header>() / 8] {
        let second = u64::from(imm) << const { shift(1, offset_of!(Header, immediate_data)) }
            | u64::from(ah) << const { shift(1, offset_of!(Header, ah)) };
        [first, second, u64::from(qkey) << const { shift(2, offset_of!(Header, qkey)) }, 0]
    }

    /// In the device's byte order.
    #[inline(always)]
    pub(crate) fn local_buffer(len: u32, key: u32, address: u64) -> [u64; 2] {
        type Buffer = efa_io_tx_buf_desc;
        let first = u64::from(masked(EFA_IO_TX_BUF_DESC_LKEY_MASK, key))
            << const { shift(0, offset_of!(Buffer, lkey)) }
            | u64::from(len) << const { shift(0, offset_of!(Buffer, length)) };
        [first.to_le(), (address << const { shift(1, offset_of!(Buffer, buf_addr_lo)) }).to_le()]
    }

    /// In the device's byte order.
    #[inline(always)]
    pub(crate) fn remote_buffer(len: u32, key: u32, address: u64) -> [u64; 2] {
        type Buffer = efa_io_remote_mem_addr;
        let first = u64::from(key) << const { shift(0, offset_of!(Buffer, rkey)) }
            | u64::from(len) << const { shift(0, offset_of!(Buffer, length)) };
        [first.to_le(), (address << const { shift(1, offset_of!(Buffer, buf_addr_lo)) }).to_le()]
    }

    // The buffers follow the header, the remote one first.
    const _: () = assert!(
        offset_of!(efa_io_tx_wqe, data) == size_of::<Header>()
            && offset_of!(efa_io_rdma_req, local_mem) == size_of::<[u64; 2]>()
            && size_of::<efa_io_tx_buf_desc>() == size_of::<[u64; 2]>()
    );
}

/// A descriptor's second word. Its first is the address.
pub(crate) mod descriptor {
    use super::*;

    pub(crate) const ID_SHIFT: u32 = shift(1, offset_of!(efa_io_rx_desc, req_id));
    pub(crate) const LENGTH_SHIFT: u32 = shift(1, offset_of!(efa_io_rx_desc, length));
    pub(crate) const KEY_SHIFT: u32 = shift(1, offset_of!(efa_io_rx_desc, lkey_ctrl));
    /// The bits of a local key that it holds.
    pub(crate) const KEY: u32 = EFA_IO_RX_DESC_LKEY_MASK;
    pub(crate) const FIRST: u64 = (EFA_IO_RX_DESC_FIRST_MASK as u64) << KEY_SHIFT;
    pub(crate) const LAST: u64 = (EFA_IO_RX_DESC_LAST_MASK as u64) << KEY_SHIFT;

    const _: () = assert!(offset_of!(efa_io_rx_desc, buf_addr_lo) == 0);
}

/// The first four bytes of a completion.
pub(crate) mod head {
    use super::*;

    const fn flags(bits: u32) -> u32 {
        bits << FLAGS_SHIFT
    }

    const fn queue(kind: efa_io_queue_type) -> u32 {
        flags(masked(EFA_IO_CDESC_COMMON_Q_TYPE_MASK, kind.0))
    }

    pub(crate) const ID: u32 = 0xffff << shift(0, offset_of!(Cqe, base.common.req_id));
    pub(crate) const STATUS: u32 = 0xff << STATUS_SHIFT;
    pub(crate) const STATUS_SHIFT: u32 = shift(0, offset_of!(Cqe, base.common.status));
    pub(crate) const FLAGS_SHIFT: u32 = shift(0, offset_of!(Cqe, base.common.flags));
    pub(crate) const EVEN_LAP: u32 = flags(EFA_IO_CDESC_COMMON_PHASE_MASK);
    /// The queue, and the bit of a write that used up no receive, which we never allow.
    pub(crate) const QUEUE: u32 =
        flags(EFA_IO_CDESC_COMMON_Q_TYPE_MASK | EFA_IO_CDESC_COMMON_UNSOLICITED_MASK);
    pub(crate) const OF_SEND_QUEUE: u32 = queue(efa_io_queue_type::EFA_IO_SEND_QUEUE);
    pub(crate) const OF_RECEIVE_QUEUE: u32 = queue(efa_io_queue_type::EFA_IO_RECV_QUEUE);
    pub(crate) const HAS_IMM: u32 = flags(EFA_IO_CDESC_COMMON_HAS_IMM_MASK);
    pub(crate) const OPERATION: u32 = flags(EFA_IO_CDESC_COMMON_OP_TYPE_MASK);
    pub(crate) const WRITE: u32 =
        flags(masked(EFA_IO_CDESC_COMMON_OP_TYPE_MASK, efa_io_send_op_type::EFA_IO_RDMA_WRITE.0));

    // Masking alone gives the id.
    const _: () = assert!(ID == u16::MAX as u32);
}

pub(crate) const CQ_ARM: u32 = EFA_IO_REGS_CQ_DB_ARM_MASK;

/// The value of a CQ's doorbell that reports this progress.
#[inline(always)]
pub(crate) fn cq_progress(consumed: u16, events_read: u32) -> u32 {
    masked(EFA_IO_REGS_CQ_DB_CONSUMER_INDEX_MASK as u32, consumed.into())
        | masked(EFA_IO_REGS_CQ_DB_CMD_SN_MASK as u32, events_read)
}

/// Success is `None`.
pub(crate) fn status(code: u8) -> Option<Status> {
    use efa_io_comp_status as Efa;
    Some(match Efa(code.into()) {
        Efa::EFA_IO_COMP_STATUS_OK => return None,
        Efa::EFA_IO_COMP_STATUS_FLUSHED => Status::Flushed,
        Efa::EFA_IO_COMP_STATUS_LOCAL_ERROR_QP_INTERNAL_ERROR
        | Efa::EFA_IO_COMP_STATUS_LOCAL_ERROR_UNSUPPORTED_OP
        | Efa::EFA_IO_COMP_STATUS_LOCAL_ERROR_INVALID_AH => Status::LocalQpOperation,
        Efa::EFA_IO_COMP_STATUS_LOCAL_ERROR_INVALID_LKEY => Status::LocalProtection,
        Efa::EFA_IO_COMP_STATUS_LOCAL_ERROR_BAD_LENGTH => Status::LocalLength,
        Efa::EFA_IO_COMP_STATUS_REMOTE_ERROR_BAD_ADDRESS => Status::RemoteAccess,
        Efa::EFA_IO_COMP_STATUS_REMOTE_ERROR_ABORT => Status::RemoteAborted,
        Efa::EFA_IO_COMP_STATUS_REMOTE_ERROR_BAD_DEST_QPN => Status::NoRemoteQp,
        Efa::EFA_IO_COMP_STATUS_REMOTE_ERROR_RNR => Status::RnrRetriesExceeded,
        Efa::EFA_IO_COMP_STATUS_REMOTE_ERROR_BAD_LENGTH => Status::RemoteInvalidRequest,
        Efa::EFA_IO_COMP_STATUS_REMOTE_ERROR_BAD_STATUS => Status::BadResponse,
        Efa::EFA_IO_COMP_STATUS_LOCAL_ERROR_UNRESP_REMOTE
        | Efa::EFA_IO_COMP_STATUS_LOCAL_ERROR_UNREACH_REMOTE => Status::ResponseTimeout,
        Efa::EFA_IO_COMP_STATUS_REMOTE_ERROR_UNKNOWN_PEER
        | Efa::EFA_IO_COMP_STATUS_REMOTE_ERROR_FEATURE_MISMATCH => Status::RemoteOperation,
        _ => Status::General,
    })
}

/// An uncached register of 32 bits.
#[derive(Debug)]
pub(crate) struct Doorbell {
    register: *mut u32,
    _page: Mapping,
}

// SAFETY: a register is not memory; stores from any thread are messages to the device.
unsafe impl Send for Doorbell {}
// SAFETY: each write is a single store, so writers do not mix.
unsafe impl Sync for Doorbell {}

impl Doorbell {
    /// The register at `offset` of the page that the driver offers under `key`.
    pub(crate) fn map(kernel: &Uverbs, key: u64, offset: u32) -> Result<Self> {
        let end = offset.checked_add(4).filter(|end| end.is_multiple_of(4));
        let end = end.ok_or_else(|| {
            Error::bad_reply("map a doorbell", format!("it is at offset {offset:#x}"))
        })?;
        Ok(Self::at_end_of(kernel.map(key, end as usize, Protection::Write)?))
    }

    /// A word that nobody reads, for a queue that has no doorbell. It saves the data path a test.
    pub(crate) fn absent(kernel: &Uverbs) -> Result<Self> {
        kernel.dma_memory(4).map(Self::at_end_of)
    }

    fn at_end_of(page: Mapping) -> Self {
        Self { register: page.start().as_ptr().wrapping_add(page.size() - 4).cast(), _page: page }
    }

    /// The caller supplies the barrier.
    #[inline(always)]
    pub(crate) fn write(&self, value: u32) {
        // SAFETY: the register is aligned, and within the page.
        unsafe { self.register.write_volatile(value.to_le()) }
    }
}
