//! Writing the segments of a WQE, which may wrap round the end of the ring after any block.
#![allow(unsafe_code)] // Writes into a ring.

use std::ptr::NonNull;

use bytemuck::Pod;
use verbs_abi::rdma_core::v65::*;
use verbs_abi::{Be16, Be32, Be64};
use verbs_core::internal::{cold_path, keep_rolled};
use verbs_core::ring_kit::{ScatterFormat, WorkRing};
use verbs_core::{Access, Binding, Destination, Payload, Remote, Sge};

use crate::hardware::{
    BLOCK, FLAGS_WORD, HEADER_OFFSET, KEY_VARIANT_MASK, NUMBER_MASK, QP_NUM_SHIFT, UNIT,
    WQE_INDEX_MASK, WQE_INDEX_SHIFT,
};

/// Control segments, the key's context, and a list of one range.
pub(crate) const BIND_SIZE: usize = 3 * BLOCK;

pub(crate) fn ethernet_segment_size(header: usize) -> usize {
    (HEADER_OFFSET + header).next_multiple_of(UNIT)
}

/// The format of a list of buffers.
#[derive(Debug)]
pub enum DataSegments {}

impl ScatterFormat for DataSegments {
    type Entry = mlx5_wqe_data_seg;
    const END: Self::Entry = mlx5_wqe_data_seg {
        byte_count: Be32::new(0),
        lkey: Be32::new(MLX5_INVALID_LKEY as u32),
        addr: Be64::new(0),
    };
    const LIKES_ORDER: bool = true;

    #[inline(always)]
    fn entry(&Sge { addr, len, lkey }: &Sge) -> Self::Entry {
        mlx5_wqe_data_seg {
            byte_count: Be32::new(len),
            lkey: Be32::new(lkey),
            addr: Be64::new(addr),
        }
    }
}

/// What a control segment says, apart from the QP and the WQE's index and size.
#[derive(Clone, Copy)]
pub(crate) struct Control {
    pub(crate) opcode: u32,
    /// The flags, and the unused fields before them.
    pub(crate) flags_word: Be32,
    pub(crate) immediate: u32,
}

impl Control {
    /// Writes all of the segment but the word that has the WQE's size.
    ///
    /// # Safety
    ///
    /// `block` must be the ring's at `index`, and ours to write.
    #[inline(always)]
    pub(crate) unsafe fn write(self, block: NonNull<u8>, index: u32) {
        let control = block.cast::<mlx5_wqe_ctrl_seg>().as_ptr();
        // SAFETY: the segment is at the start of the block, which the caller lets us write.
        unsafe {
            (*control).opmod_idx_opcode =
                Be32::new((index & WQE_INDEX_MASK) << WQE_INDEX_SHIFT | self.opcode);
            control.byte_add(FLAGS_WORD).cast::<Be32>().write(self.flags_word);
            (*control).imm = Be32::new(self.immediate);
        }
    }
}

/// Completes a control segment with the QP's number, as that word has it, and a size in bytes.
///
/// # Safety
///
/// `block` must be the first of a WQE that is ours to write.
#[inline(always)]
pub(crate) unsafe fn write_size(block: NonNull<u8>, qp_word: Be32, size: u32) {
    let word = Be32::from_raw(qp_word.raw() | Be32::new(size / UNIT as u32).raw());
    // SAFETY: the segment is at the start of the block, which the caller lets us write.
    unsafe { (*block.cast::<mlx5_wqe_ctrl_seg>().as_ptr()).qpn_ds = word };
}

#[inline(always)]
pub(crate) fn remote_segment(Remote { addr, rkey }: Remote) -> mlx5_wqe_raddr_seg {
    mlx5_wqe_raddr_seg { raddr: Be64::new(addr), rkey: Be32::new(rkey), reserved: Be32::new(0) }
}

#[inline(always)]
pub(crate) fn datagram_segment(to: Destination<'_>) -> mlx5_wqe_datagram_seg {
    let mut av: mlx5_wqe_av = to.ah.vector().get();
    av.key.qkey_mut().qkey = Be32::new(to.qkey);
    av.dqp_dct = Be32::new(to.qp_num | MLX5_EXTENDED_UD_AV);
    mlx5_wqe_datagram_seg { av }
}

/// The place that is `offset` bytes into the WQE at `index`.
#[inline(always)]
pub(crate) fn place(ring: &WorkRing, index: u32, offset: usize) -> NonNull<u8> {
    // SAFETY: that stays within a block.
    unsafe { ring.slot(index.wrapping_add((offset / BLOCK) as u32)).add(offset % BLOCK) }
}

/// Appends segments to a WQE, after its control segment. No segment but inline bytes crosses a
/// block's end.
pub(crate) struct Writer<'r> {
    ring: &'r WorkRing,
    index: u32,
    first_block: NonNull<u8>,
    end: usize,
}

impl<'r> Writer<'r> {
    /// # Safety
    ///
    /// `first_block` must be the ring's at `index`. It, and as many blocks after it as the
    /// segments take, must be ours to write.
    #[inline(always)]
    pub(crate) unsafe fn new(ring: &'r WorkRing, index: u32, first_block: NonNull<u8>) -> Self {
        Self { ring, index, first_block, end: size_of::<mlx5_wqe_ctrl_seg>() }
    }

    /// Writes the control segment, and gives the WQE's size in bytes.
    #[inline(always)]
    pub(crate) fn finish(self, control: Control, qp_word: Be32) -> u32 {
        let size = self.end as u32;
        // SAFETY: `new` was promised that the first block is ours to write.
        unsafe {
            control.write(self.first_block, self.index);
            write_size(self.first_block, qp_word, size);
        }
        size
    }

    /// Appends a payload to the `written` bytes that the WQE has, and gives its size then.
    #[inline(always)]
    pub(crate) fn resume(mut self, written: usize, payload: Payload<'_>) -> u32 {
        self.end = written;
        self.payload(payload, 0);
        self.end as u32
    }

    /// Writes `value` at the end, and leaves the end where it is.
    #[inline(always)]
    fn put<T: Pod>(&self, value: T) {
        let at = match self.end {
            // SAFETY: that is within the block.
            ..BLOCK => unsafe { self.first_block.add(self.end) },
            _ => place(self.ring, self.index, self.end),
        };
        debug_assert!(self.end % BLOCK + size_of::<T>() <= BLOCK);
        // SAFETY: the WQE's blocks are ours, and the value stays within one. The end is a multiple
        // of 16, and so aligned for any segment.
        unsafe { at.cast().write(value) };
    }

    #[inline(always)]
    fn append<T: Pod>(&mut self, segment: T) {
        self.put(segment);
        self.end += size_of::<T>();
    }

    /// Appends `bytes` after a prefix that was [`put`](Self::put), and pads them.
    #[inline(always)]
    fn append_bytes(&mut self, prefix: usize, bytes: &[u8]) {
        let start = self.end + prefix;
        self.end = (start + bytes.len()).next_multiple_of(UNIT);
        // SAFETY: the WQE's blocks are ours and hold the bytes, and no reference points into a
        // ring.
        let copy = |to: NonNull<u8>, bytes: &[u8]| unsafe {
            to.as_ptr().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
        };
        if self.end <= BLOCK {
            // SAFETY: that is within the block.
            return copy(unsafe { self.first_block.add(start) }, bytes);
        }
        let to = place(self.ring, self.index, start);
        let ring_start = self.ring.slot(0);
        let room = self.ring.slots() as usize * BLOCK - (to.addr().get() - ring_start.addr().get());
        match bytes.split_at_checked(room) {
            None => copy(to, bytes),
            Some((before_end, rest)) => {
                cold_path();
                copy(to, before_end);
                copy(ring_start, rest);
            }
        }
    }

    #[inline(always)]
    pub(crate) fn remote(&mut self, remote: Remote) {
        self.append(remote_segment(remote));
    }

    #[inline(always)]
    pub(crate) fn operands(&mut self, swap_or_add: u64, compare: u64) {
        self.append(mlx5_wqe_atomic_seg {
            swap_add: Be64::new(swap_or_add),
            compare: Be64::new(compare),
        });
    }

    #[inline(always)]
    pub(crate) fn datagram(&mut self, to: Destination<'_>) {
        self.append(datagram_segment(to));
    }

    /// A DC target is addressed as a datagram's peer is, but its key has 64 bits.
    #[inline(always)]
    pub(crate) fn target(&mut self, to: Destination<'_>) {
        let mut segment = datagram_segment(to);
        *segment.av.key.dc_key_mut() = Be64::new(to.qkey.into());
        self.append(segment);
    }

    /// `header` is the start of the frame, or of each one if there is an `mss`.
    #[inline(always)]
    pub(crate) fn ethernet(&mut self, checksum: bool, mss: u16, header: &[u8]) {
        let both = MLX5_ETH_WQE_L3_CSUM | MLX5_ETH_WQE_L4_CSUM;
        self.put(mlx5_wqe_eth_seg {
            cs_flags: if checksum { both as u8 } else { 0 },
            mss: Be16::new(mss),
            inline_hdr_sz: Be16::new(header.len() as u16),
            ..Default::default()
        });
        self.append_bytes(HEADER_OFFSET, header);
    }

    /// The payload after its first `skip` bytes. The device would take an empty SGE for 2 GiB, so
    /// those are left out.
    #[inline(always)]
    pub(crate) fn payload(&mut self, payload: Payload<'_>, mut skip: u32) {
        match payload {
            Payload::Inline(bytes) => {
                if let Some(rest @ [_, ..]) = bytes.get(skip as usize..) {
                    self.put(Be32::new(MLX5_INLINE_SEG | rest.len() as u32));
                    self.append_bytes(size_of::<mlx5_wqe_inl_data_seg>(), rest);
                }
            }
            Payload::Gather(sges) => {
                for sge in sges {
                    keep_rolled();
                    if sge.len <= skip {
                        cold_path();
                        skip -= sge.len;
                        continue;
                    }
                    let addr = sge.addr.wrapping_add(skip.into());
                    let len = sge.len - skip;
                    self.append(DataSegments::entry(&Sge { addr, len, ..*sge }));
                    skip = 0;
                }
            }
        }
    }

    /// Gives a free window a range, and ties it to the QP.
    pub(crate) fn bind(&mut self, binding: &Binding, qp_num: u32) {
        let sets = MLX5_WQE_UMR_CTRL_MKEY_MASK_LEN
            | MLX5_WQE_UMR_CTRL_MKEY_MASK_START_ADDR
            | MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_LOCAL_WRITE
            | MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_REMOTE_READ
            | MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_REMOTE_WRITE
            | MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_ATOMIC;
        self.change_key(MLX5_WQE_UMR_CTRL_FLAG_CHECK_FREE, sets, BLOCK);
        let bit = |access, bit: i32| if binding.access.contains(access) { bit as u8 } else { 0 };
        let Remote { addr, rkey } = binding.window;
        self.append(mlx5_wqe_mkey_context_seg {
            access_flags: bit(Access::REMOTE_READ, MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_REMOTE_READ)
                | bit(Access::REMOTE_WRITE, MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_REMOTE_WRITE)
                | bit(Access::REMOTE_ATOMIC, MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_ATOMIC),
            qpn_mkey: Be32::new(qp_num << QP_NUM_SHIFT | rkey & KEY_VARIANT_MASK),
            start_addr: Be64::new(addr),
            len: Be64::new(binding.len),
            ..Default::default()
        });
        let mut list = [mlx5_wqe_umr_klm_seg::default(); BLOCK / UNIT];
        list[0] = mlx5_wqe_umr_klm_seg {
            byte_count: Be32::new(binding.len as u32),
            mkey: Be32::new(binding.lkey),
            address: Be64::new(addr),
        };
        self.append(list);
    }

    /// Frees a window that is tied to the QP.
    pub(crate) fn invalidate(&mut self) {
        self.change_key(MLX5_WQE_UMR_CTRL_FLAG_CHECK_QPN, 0, 0);
        self.append(mlx5_wqe_mkey_context_seg {
            free: MLX5_WQE_MKEY_CONTEXT_FREE as u8,
            qpn_mkey: Be32::new(NUMBER_MASK << QP_NUM_SHIFT),
            ..Default::default()
        });
    }

    /// Says what to `check` of a key, what else of its context the WQE `sets`, and how long a list
    /// of ranges follows that.
    fn change_key(&mut self, check: i32, sets: i32, list_size: usize) {
        let always = MLX5_WQE_UMR_CTRL_MKEY_MASK_FREE
            | MLX5_WQE_UMR_CTRL_MKEY_MASK_MKEY
            | MLX5_WQE_UMR_CTRL_MKEY_MASK_QPN;
        self.append(mlx5_wqe_umr_ctrl_seg {
            flags: (MLX5_WQE_UMR_CTRL_FLAG_INLINE
                | MLX5_WQE_UMR_CTRL_FLAG_TRNSLATION_OFFSET
                | check) as u8,
            klm_octowords: Be16::new((list_size / UNIT) as u16),
            mkey_mask: Be64::new((always | sets) as u64),
            ..Default::default()
        });
    }
}
