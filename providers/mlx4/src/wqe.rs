//! Writing the segments of a WQE.
//!
//! The device prefetches WQEs, and believes each 64-byte chunk once its first word is not a stamp.
//! So that word, which is a length, is always written after the rest of its chunk.
#![allow(unsafe_code)] // Writes into a ring.

use std::hint::black_box;
use std::ptr::NonNull;

use bytemuck::Pod;
use verbs_abi::rdma_core::v65::*;
use verbs_abi::{Be32, Be64};
use verbs_core::internal::cold_path;
use verbs_core::provider::barrier;
use verbs_core::ring_kit::ScatterFormat;
use verbs_core::{Access, Binding, Destination, Remote, Sge};

use crate::hardware::{CHUNK, TSO_MSS_SHIFT, UNIT};

pub(crate) fn tso_segment_size(header: usize) -> usize {
    (size_of::<mlx4_wqe_lso_seg>() + header).next_multiple_of(UNIT)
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
        // SAFETY: the bytes are part of a segment, so they fit the slot, and no reference points
        // into a ring.
        unsafe {
            self.at(offset).copy_from_nonoverlapping(NonNull::from(bytes).cast::<u8>(), bytes.len())
        };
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

    /// Last to first, so that a chunk's first length follows the rest of the chunk.
    #[inline(always)]
    pub(crate) fn gather(&mut self, sges: &[Sge]) {
        for (index, sge) in sges.iter().enumerate().rev() {
            let offset = self.end + index * UNIT;
            let segment = self.at::<mlx4_wqe_data_seg>(offset).as_ptr();
            // SAFETY: the segment is aligned, and the slot is ours and holds one for each SGE.
            unsafe {
                ((*segment).lkey, (*segment).addr) = (Be32::new(sge.lkey), Be64::new(sge.addr))
            };
            if sge.len == 0 {
                // A length of 0 means 2 GiB. An empty inline segment means nothing. Hiding the
                // constant keeps this a branch, which is shorter than a conditional move.
                cold_path();
                self.validate(offset, black_box(MLX4_INLINE_SEG));
            } else {
                self.validate(offset, sge.len);
            }
        }
        self.end += sges.len() * UNIT;
    }

    /// One inline segment for each chunk that the bytes reach, since none may cross a boundary.
    #[inline(always)]
    pub(crate) fn inline(&mut self, mut bytes: &[u8]) {
        const LENGTH: usize = size_of::<mlx4_wqe_inline_seg>();
        while !bytes.is_empty() {
            let (piece, rest) = bytes.split_at(bytes.len().min(CHUNK - self.end % CHUNK - LENGTH));
            self.copy(self.end + LENGTH, piece);
            self.validate(self.end, MLX4_INLINE_SEG | piece.len() as u32);
            self.end += (LENGTH + piece.len()).next_multiple_of(UNIT);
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
