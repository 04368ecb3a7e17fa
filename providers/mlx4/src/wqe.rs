//! Writing the segments of a WQE.
//!
//! The device prefetches WQEs, and believes each 64-byte chunk once its first word is not a stamp.
//! So that word, which is a length, is always written after the rest of its chunk.
#![allow(unsafe_code)] // Writes into a ring.

use std::ptr::NonNull;

use bytemuck::Pod;
use verbs_abi::rdma_core::v65::*;
use verbs_abi::{Be32, Be64};
use verbs_core::internal::{copy_inline, keep_rolled};
use verbs_core::provider::{SendFlags, barrier};
use verbs_core::ring_kit::ScatterFormat;
use verbs_core::{Access, Binding, Destination, Remote, Sge};

use crate::hardware::{CHUNK, TSO_MSS_SHIFT, UNIT};

const INLINE_HEADER: usize = size_of::<mlx4_wqe_inline_seg>();

pub(crate) fn tso_segment_size(header: usize) -> usize {
    (size_of::<mlx4_wqe_lso_seg>() + header).next_multiple_of(UNIT)
}

/// What is left to say of a WQE whose other segments are written.
#[derive(Clone, Copy)]
pub(crate) struct Control {
    pub(crate) opcode: u8,
    /// The fence bit of `fence_size`, or 0.
    pub(crate) fence: u8,
    /// Whether the device has nothing more to fetch before it can send, so that BlueFlame pays.
    pub(crate) is_self_contained: bool,
}

impl Control {
    #[inline(always)]
    pub(crate) fn new(opcode: u8, flags: SendFlags, is_self_contained: bool) -> Self {
        let fence = if flags.contains(SendFlags::FENCE) { MLX4_WQE_CTRL_FENCE as u8 } else { 0 };
        Self { opcode, fence, is_self_contained }
    }
}

/// Appends segments to one slot of a send ring, after its control segment.
pub(crate) struct Writer {
    slot: NonNull<u8>,
    end: usize,
}

impl Writer {
    /// # Safety
    ///
    /// `slot` must be ours to write, aligned to 64, and hold all that is appended.
    #[inline(always)]
    pub(crate) unsafe fn new(slot: NonNull<u8>) -> Self {
        Self { slot, end: size_of::<mlx4_wqe_ctrl_seg>() }
    }

    #[inline(always)]
    pub(crate) fn slot(&self) -> NonNull<u8> {
        self.slot
    }

    /// Writes the second half of the control segment, which counts only once the first is valid.
    #[inline(always)]
    pub(crate) fn flags_and_immediate(&self, flags_word: Be32, immediate: Be32) {
        let segment = self.slot.cast::<mlx4_wqe_ctrl_seg>().as_ptr();
        // SAFETY: the slot is ours, and starts with that segment.
        unsafe {
            *(*segment).srcrb_flags_mut() = flags_word;
            (*segment).imm = immediate;
        }
    }

    /// The WQE's size so far, in bytes.
    #[inline(always)]
    pub(crate) fn size(&self) -> usize {
        self.end
    }

    #[inline(always)]
    fn at<T>(&self, offset: usize) -> NonNull<T> {
        // SAFETY: every caller stays within what it appends, which `new` was promised fits.
        unsafe { self.slot.add(offset) }.cast()
    }

    #[inline(always)]
    fn append<T: Pod>(&mut self, segment: T) {
        // SAFETY: the slot is ours and holds all that is appended. `end` is a multiple of 16, and
        // so aligned for any segment.
        unsafe { self.at(self.end).write(segment) };
        self.end += size_of::<T>();
    }

    /// Stores the word that makes what was written before it count.
    #[inline(always)]
    fn validate(&self, offset: usize, word: u32) {
        barrier::before_handover();
        // SAFETY: the word starts a segment, so it is aligned and within the slot, which is ours.
        unsafe { self.at(offset).write_volatile(Be32::new(word)) };
    }

    #[inline(always)]
    fn copy(&self, offset: usize, bytes: &[u8]) {
        // SAFETY: `new` was promised that the slot holds them, and no reference points into a ring.
        unsafe { copy_inline(bytes, self.at(offset)) };
    }

    #[inline(always)]
    pub(crate) fn remote(&mut self, remote: Remote) {
        let raddr = Be64::new(remote.addr);
        let rkey = Be32::new(remote.rkey);
        self.append(mlx4_wqe_raddr_seg { raddr, rkey, ..Default::default() });
    }

    #[inline(always)]
    pub(crate) fn atomic(&mut self, remote: Remote, operand: u64, compare: u64) {
        self.remote(remote);
        self.append(mlx4_wqe_atomic_seg {
            swap_add: Be64::new(operand),
            compare: Be64::new(compare),
        });
    }

    #[inline(always)]
    pub(crate) fn datagram(&mut self, to: Destination<'_>) {
        let dqpn = Be32::new(to.qp_num);
        let qkey = Be32::new(to.qkey);
        self.append(mlx4_wqe_datagram_seg { dqpn, qkey, ..to.ah.vector().get() });
    }

    #[inline(always)]
    pub(crate) fn invalidate(&mut self, rkey: u32) {
        self.append(mlx4_wqe_local_inval_seg { mem_key: Be32::new(rkey), ..Default::default() });
    }

    #[inline(always)]
    pub(crate) fn bind(&mut self, binding: &Binding) {
        let bit = |access, bit: u32| if binding.access.contains(access) { bit } else { 0 };
        let rights = bit(Access::REMOTE_READ, MLX4_WQE_MW_REMOTE_READ as u32)
            | bit(Access::REMOTE_WRITE, MLX4_WQE_MW_REMOTE_WRITE as u32)
            | bit(Access::REMOTE_ATOMIC, MLX4_WQE_MW_ATOMIC);
        self.append(mlx4_wqe_bind_seg {
            flags1: Be32::new(rights),
            flags2: Be32::new(MLX4_WQE_BIND_TYPE_2),
            new_rkey: Be32::new(binding.window.rkey),
            lkey: Be32::new(binding.lkey),
            addr: Be64::new(binding.window.addr),
            length: Be64::new(binding.len),
        });
    }

    #[inline(always)]
    fn put_buffer(&self, offset: usize, addr: u64, lkey: u32, first_word: u32) {
        let segment = self.at::<mlx4_wqe_data_seg>(offset).as_ptr();
        // SAFETY: `new` was promised that the slot holds all that is appended.
        unsafe {
            (*segment).lkey = Be32::new(lkey);
            (*segment).addr = Be64::new(addr);
        }
        self.validate(offset, first_word);
    }

    /// Appends one buffer, whose first word is its length.
    #[inline(always)]
    pub(crate) fn buffer(&mut self, addr: u64, lkey: u32, first_word: u32) {
        self.put_buffer(self.end, addr, lkey, first_word);
        self.end += UNIT;
    }

    /// Appends a buffer for each SGE, with the first word that `length` gives. They are written from
    /// the last to the first, so that a chunk's first length follows the rest of the chunk.
    #[inline(always)]
    pub(crate) fn gather_with(&mut self, sges: &[Sge], length: impl Fn(u32) -> u32) {
        for (index, sge) in sges.iter().enumerate().rev() {
            keep_rolled();
            self.put_buffer(self.end + index * UNIT, sge.addr, sge.lkey, length(sge.len));
        }
        self.end += sges.len() * UNIT;
    }

    /// A length of 0 means 2 GiB, so an empty SGE becomes an empty inline segment.
    #[inline(always)]
    pub(crate) fn gather(&mut self, sges: &[Sge]) {
        self.gather_with(sges, |len| if len == 0 { MLX4_INLINE_SEG } else { len });
    }

    /// How many bytes the next inline segment can hold, since none may cross a chunk's end.
    #[inline(always)]
    pub(crate) fn inline_room(&self) -> usize {
        CHUNK - self.end % CHUNK - INLINE_HEADER
    }

    /// Appends one inline segment, which must have room for the bytes.
    #[inline(always)]
    pub(crate) fn inline_piece(&mut self, bytes: &[u8]) {
        self.copy(self.end + INLINE_HEADER, bytes);
        self.validate(self.end, MLX4_INLINE_SEG | bytes.len() as u32);
        self.end += (INLINE_HEADER + bytes.len() + UNIT - 1) & !(UNIT - 1);
    }

    /// Appends one inline segment for each chunk that the bytes reach.
    #[inline(always)]
    pub(crate) fn inline(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            keep_rolled();
            let (piece, rest) = bytes.split_at(bytes.len().min(self.inline_room()));
            self.inline_piece(piece);
            bytes = rest;
        }
    }

    /// The header comes before the payload in the WQE but is written after it, and its first word
    /// last of all: either may cover a stamp.
    #[inline(always)]
    pub(crate) fn tso(&mut self, header: &[u8], mss: u16, payload: &[Sge]) {
        let start = self.end;
        self.end += tso_segment_size(header.len());
        self.gather(payload);
        barrier::before_handover();
        self.copy(start + size_of::<mlx4_wqe_lso_seg>(), header);
        self.validate(start, u32::from(mss) << TSO_MSS_SHIFT | header.len() as u32);
    }
}

/// The format of a receive's scatter list.
#[derive(Debug)]
pub enum DataSegments {}

impl ScatterFormat for DataSegments {
    type Entry = mlx4_wqe_data_seg;
    const END: Self::Entry = mlx4_wqe_data_seg {
        byte_count: Be32::new(0),
        lkey: Be32::new(MLX4_INVALID_LKEY as u32),
        addr: Be64::new(0),
    };

    #[inline(always)]
    fn entry(&Sge { addr, len, lkey }: &Sge) -> Self::Entry {
        mlx4_wqe_data_seg {
            byte_count: Be32::new(len),
            lkey: Be32::new(lkey),
            addr: Be64::new(addr),
        }
    }
}
