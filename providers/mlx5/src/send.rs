//! The send queue: a ring of blocks, of which a WQE takes one or more.
#![allow(unsafe_code)] // Writes into a ring and to the device's registers.

use std::hint::cold_path;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use verbs_abi::Be32;
use verbs_abi::rdma_core::v65::*;
use verbs_core::provider::*;
use verbs_core::{Payload, PostError, QpType, Request, Sge};

use crate::hardware::{BLOCK, ETHERNET_HEADER, FLAGS_WORD, INLINE_HEADER, UNIT};
use crate::link::Link;
use crate::uar::Uar;
use crate::wqe::Writer;

/// The posting end of a send queue.
///
/// The device counts blocks, and the queue's depth counts requests. Only a WQE of several blocks
/// makes the two differ, so only that is noted. All else that is rare hides behind one comparison
/// of `head` with `checkpoint`: a queue that may be full, and a fence that is due.
#[derive(Debug)]
pub struct SendQueue {
    ring: WorkRing,
    /// The index of the next block.
    head: u32,
    /// The first index that may not be posted without calling `prepare`.
    checkpoint: u32,
    /// The `head` that the device was last told of.
    rung: u32,
    /// The QP's number, as a WQE's second word has it.
    qp_word: Be32,
    counter: NonNull<Be32>,
    uar: Arc<Uar>,
    depth: u32,
    /// The first block of the oldest WQE that was in flight when `prepare` last looked.
    tail: u32,
    /// How many blocks from there on are not the first of their WQE.
    extra_blocks: u32,
    /// Whether the last WQE changed a key, which the next must wait for.
    fence_due: bool,
    headers_inline: bool,
    link: Arc<Link>,
}

// SAFETY: the counter lives as long as `link`, and all writes need `&mut self`.
unsafe impl Send for SendQueue {}
// SAFETY: as above.
unsafe impl Sync for SendQueue {}

impl SendQueue {
    /// The ring must hold `depth` of the longest WQEs.
    pub(crate) fn new(link: Arc<Link>, uar: Arc<Uar>, depth: u32, headers_inline: bool) -> Self {
        Self {
            ring: link.send_ring.clone(),
            head: Ledger::FIRST,
            checkpoint: Ledger::FIRST,
            rung: Ledger::FIRST,
            qp_word: Be32::new(link.qp_num << 8),
            counter: link.memory.record.word(MLX5_SND_DBR as usize),
            uar,
            depth,
            tail: Ledger::FIRST,
            extra_blocks: 0,
            fence_due: false,
            headers_inline,
            link,
        }
    }

    /// Moves the checkpoint past as many requests as fit. Gives the fence that the next one needs.
    #[inline(always)]
    fn prepare(&mut self) -> Option<u8> {
        // A completion names a WQE's first block, and the ring still tells how many follow that.
        let (head, in_flight) = (self.head, self.link.sends.0.in_flight(self.head));
        while head.wrapping_sub(self.tail) > in_flight {
            if self.extra_blocks == 0 {
                self.tail = head.wrapping_sub(in_flight);
                break;
            }
            let extra = self.size_at(self.tail).div_ceil(BLOCK as u32).saturating_sub(1);
            let extra = extra.min(self.extra_blocks);
            self.tail = self.tail.wrapping_add(1 + extra);
            self.extra_blocks -= extra;
        }
        let requests = head.wrapping_sub(self.tail).wrapping_sub(self.extra_blocks);
        let room = self.depth.checked_sub(requests).filter(|&room| room > 0)?;
        self.checkpoint = head.wrapping_add(room);
        let fenced = std::mem::take(&mut self.fence_due);
        Some(if fenced { MLX5_WQE_CTRL_INITIATOR_SMALL_FENCE as u8 } else { 0 })
    }

    /// The start of a frame, if the device needs it in the WQE.
    ///
    /// # Safety
    ///
    /// Those bytes must be readable.
    #[inline(always)]
    unsafe fn inline_header(
        &self,
        request: &Request<'_>,
    ) -> Result<Option<[u8; INLINE_HEADER]>, PostError> {
        let len = match request.operation {
            Operation::Tso { header, .. } => header.len() as u64,
            _ if self.headers_inline => {
                // SAFETY: the caller's promise.
                return unsafe { request.payload.head() }.map(Some).ok_or(PostError::FrameTooShort);
            }
            _ => request.payload.size(),
        };
        if len < ETHERNET_HEADER as u64 { Err(PostError::FrameTooShort) } else { Ok(None) }
    }

    /// The first two words of the WQE at `index`.
    #[inline(always)]
    fn first_words(&self, index: u32) -> [Be32; 2] {
        // SAFETY: only we write the ring.
        unsafe { self.ring.slot(index).cast().read() }
    }

    /// The size of the WQE at `index`.
    #[inline(always)]
    fn size_at(&self, index: u32) -> u32 {
        (self.first_words(index)[1].get() & 0xff) * UNIT as u32
    }

    /// The size of the last of the WQEs that the device has not been told of.
    #[inline(always)]
    fn size_of_last(&self) -> u32 {
        let mut index = self.rung;
        loop {
            let size = self.size_at(index);
            // A corrupt completion may have let later WQEs overwrite these.
            index = index.wrapping_add(size.div_ceil(BLOCK as u32).max(1));
            if self.head.wrapping_sub(index).cast_signed() <= 0 {
                return size;
            }
        }
    }
}

/// The opcode, and the control segment's last word.
#[inline(always)]
fn opcode_and_immediate(operation: Operation<'_>) -> Result<(i32, u32), PostError> {
    Ok(match operation {
        Operation::Send => (MLX5_OPCODE_SEND, 0),
        Operation::SendWithImm(value) => (MLX5_OPCODE_SEND_IMM, value),
        Operation::SendWithInvalidate(rkey) => (MLX5_OPCODE_SEND_INVAL, rkey),
        Operation::Write(_) => (MLX5_OPCODE_RDMA_WRITE, 0),
        Operation::WriteWithImm(_, value) => (MLX5_OPCODE_RDMA_WRITE_IMM, value),
        Operation::Read(_) => (MLX5_OPCODE_RDMA_READ, 0),
        Operation::CompareSwap { .. } => (MLX5_OPCODE_ATOMIC_CS, 0),
        Operation::FetchAdd(..) => (MLX5_OPCODE_ATOMIC_FA, 0),
        Operation::Bind(binding) if binding.len > 1 << 31 => return Err(PostError::MessageTooLong),
        // The device would take a range of no bytes for 2 GiB.
        Operation::Bind(binding) if binding.len == 0 => return Err(PostError::Unsupported),
        Operation::Bind(binding) => (MLX5_OPCODE_UMR, binding.old_rkey),
        Operation::Invalidate(rkey) => (MLX5_OPCODE_UMR, rkey),
        Operation::Tso { .. } => (MLX5_OPCODE_TSO, 0),
        _ => return Err(PostError::Unsupported),
    })
}

#[inline(always)]
fn sges_of<'r>(request: &Request<'r>) -> &'r [Sge] {
    if let Payload::Gather(sges) = request.payload { sges } else { &[] }
}

impl SendQueue {
    /// Whether there is surely room, no fence is due, and no buffer is empty or too long.
    #[inline(always)]
    fn is_usual(&self, request: &Request<'_>) -> bool {
        if usual_lengths(sges_of(request)) && self.head != self.checkpoint {
            return true;
        }
        cold_path();
        false
    }

    /// Writes the WQE of a request that has passed every check.
    ///
    /// # Safety
    ///
    /// There must be room for a request, and this one be within the QP's caps.
    #[inline(always)]
    unsafe fn write(
        &mut self,
        raw: bool,
        request: &Request<'_>,
        (opcode, immediate): (i32, u32),
        frame_start: Option<[u8; INLINE_HEADER]>,
        mut fence: u8,
    ) -> Posted {
        let (index, qp_word) = (self.head, self.qp_word);
        let first_block = self.ring.slot(index);
        // SAFETY: there is room for a request, and any within the QP's caps fits that room.
        let mut wqe = unsafe { Writer::new(&self.ring, index, first_block) };
        let checksum = request.flags.contains(SendFlags::CHECKSUM);
        if let Some(destination) = request.destination {
            wqe.datagram(destination);
        }
        match request.operation {
            Operation::Tso { header, mss } => wqe.ethernet(checksum, mss, header),
            _ if raw => match &frame_start {
                Some(header) => wqe.ethernet(checksum, 0, header),
                None => wqe.ethernet(checksum, 0, &[]),
            },
            Operation::Write(at) | Operation::WriteWithImm(at, _) | Operation::Read(at) => {
                wqe.remote(at)
            }
            Operation::CompareSwap { remote, expected, new } => {
                wqe.remote(remote);
                wqe.operands(new, expected);
            }
            Operation::FetchAdd(remote, addend) => {
                wqe.remote(remote);
                wqe.operands(addend, 0);
            }
            Operation::Bind(binding) => wqe.bind(binding, self.link.qp_num),
            Operation::Invalidate(_) => wqe.invalidate(),
            _ => {}
        }
        wqe.payload(request.payload, frame_start.map_or(0, |header| header.len() as u32));
        let size = wqe.size() as u32;

        let bit = |flag, bit: i32| if request.flags.contains(flag) { bit as u8 } else { 0 };
        if request.flags.contains(SendFlags::FENCE) {
            fence = MLX5_WQE_CTRL_FENCE as u8;
        }
        let flags = fence
            | bit(SendFlags::SIGNALED, MLX5_WQE_CTRL_CQ_UPDATE)
            | bit(SendFlags::SOLICITED, MLX5_WQE_CTRL_SOLICITED);
        let control = first_block.cast::<mlx5_wqe_ctrl_seg>().as_ptr();
        // SAFETY: the block is ours until the doorbell record covers it.
        unsafe {
            (*control).opmod_idx_opcode = Be32::new((index & 0xffff) << 8 | opcode as u32);
            (*control).qpn_ds = Be32::from_raw(qp_word.raw() | Be32::new(size / UNIT as u32).raw());
            // One store for the flags and the unused fields before them.
            control.byte_add(FLAGS_WORD).cast::<Be32>().write(Be32::new(flags.into()));
            (*control).imm = Be32::new(immediate);
        }

        // Last, since this store makes the compiler forget what it knew of the SGEs.
        self.ring.claim(index, request.wr_id);
        let blocks = size.div_ceil(BLOCK as u32);
        self.head = index.wrapping_add(blocks);
        if blocks > 1 {
            self.extra_blocks += blocks - 1;
            self.checkpoint = self.checkpoint.wrapping_add(blocks - 1);
        }
        if opcode == MLX5_OPCODE_UMR {
            (self.fence_due, self.checkpoint) = (true, self.head);
        }
        Posted(size)
    }
}

impl SendEngine for SendQueue {
    /// The note is the WQE's size.
    #[inline(always)]
    unsafe fn post(&mut self, qp_type: QpType, request: &Request<'_>) -> Result<Posted, PostError> {
        let (control, raw) =
            (opcode_and_immediate(request.operation)?, matches!(qp_type, QpType::RawPacket));
        // SAFETY: the caller's promise.
        let frame_start = if raw { unsafe { self.inline_header(request) }? } else { None };
        // The usual request has a copy of the writing to itself, in which its size and flags are constants.
        if self.is_usual(request) {
            // SAFETY: the checkpoint vouches for the room, and the caller for the rest.
            return Ok(unsafe { self.write(raw, request, control, frame_start, 0) });
        }
        cold_path();
        check_lengths(sges_of(request))?;
        let fence = self.prepare().ok_or(PostError::QueueFull)?;
        // SAFETY: as above.
        Ok(unsafe { self.write(raw, request, control, frame_start, fence) })
    }

    /// The usual request has a copy of the doorbell too.
    #[inline(always)]
    unsafe fn post_and_ring(
        &mut self,
        qp_type: QpType,
        request: &Request<'_>,
    ) -> Result<(), PostError> {
        // SAFETY: the caller's promise, and each note is that of the latest post.
        unsafe {
            if self.is_usual(request) {
                let posted = self.post(qp_type, request)?;
                return self.ring(Some(posted));
            }
            let posted = self.post(qp_type, request)?;
            self.ring(Some(posted))
        }
    }

    #[inline(always)]
    unsafe fn ring(&mut self, last: Option<Posted>) -> Result<(), PostError> {
        let (head, waiting) = (self.head, self.head.wrapping_sub(self.rung));
        let size = match last {
            Some(Posted(size)) => size,
            None if waiting == 0 => return Ok(()),
            None => {
                cold_path();
                self.size_of_last()
            }
        };
        let blocks = size.div_ceil(BLOCK as u32);
        let index = head.wrapping_sub(blocks);
        self.rung = head;
        barrier::before_handover();
        // SAFETY: the record lives as long as `link`.
        let counter = unsafe { self.counter.cast::<AtomicU32>().as_ref() };
        counter.store(Be32::new(head & 0xffff).raw(), Ordering::Relaxed);

        // A lone WQE goes to the device whole, which saves it the fetch.
        let alone = waiting == blocks && size > UNIT as u32;
        let pushed = alone
            && self.uar.blueflame.as_ref().is_some_and(|blueflame| {
                let block = |nth| self.ring.slot(index.wrapping_add(nth));
                // SAFETY: the blocks fit the register, whose halves are never smaller than one.
                (blocks == 1 || size <= blueflame.capacity())
                    && unsafe { blueflame.try_write(blocks, || (), block) }
            });
        if !pushed {
            self.uar.ring(self.first_words(index));
        }
        Ok(())
    }

    fn restart(&mut self) {
        [self.head, self.checkpoint, self.rung, self.tail] = [Ledger::FIRST; 4];
        (self.extra_blocks, self.fence_due) = (0, false);
        self.link.memory.record.set(MLX5_SND_DBR as usize, 0);
        self.link.sends.0.restart();
    }
}
