//! The send queue: a ring of WQEs of one size, each made valid by its first word.
#![allow(unsafe_code)] // Writes into a ring and to the device's registers.

use std::ptr::NonNull;
use std::sync::Arc;

use verbs_abi::Be32;
use verbs_abi::rdma_core::v65::*;
use verbs_core::internal::cold_path;
use verbs_core::provider::{Operation, Posted, SendEngine, SendFlags, barrier};
use verbs_core::ring_kit::{Ledger, WorkRing, check_lengths};
use verbs_core::{Payload, PostError, QpType, Request};

use crate::context::Context;
use crate::hardware::{CHUNK, MAX_WQE, MIN_FRAME, STAMP, UNIT, WQE_OWNER, WQE_REREAD, headroom};
use crate::link::Link;
use crate::memory::Memory;
use crate::wqe::Writer;

/// The bits of `fence_size` that are the size.
const SIZE_MASK: u8 = (MAX_WQE / UNIT) as u8;

/// A WQE in the ring.
#[derive(Clone, Copy)]
struct Written {
    index: u32,
    slot: NonNull<u8>,
    /// Its size if BlueFlame suits it, and otherwise 0.
    blueflame_size: u32,
}

/// The posting end of a send queue.
///
/// All that is rare hides behind one comparison of `head` with `checkpoint`: a queue that may be
/// full, the end of a lap, and slots to stamp.
#[derive(Debug)]
pub struct SendQueue {
    ring: WorkRing,
    /// The index of the next WQE.
    head: u32,
    /// The first index that may not be posted without calling `prepare`.
    checkpoint: u32,
    /// The owner bit of this lap.
    owner: Be32,
    /// The `head` that the device was last told of.
    rung: u32,
    /// For how many more posts the slot ahead may hold a WQE of several chunks.
    stamps_due: u32,
    headroom: u32,
    doorbell: NonNull<Be32>,
    doorbell_value: Be32,
    context: Arc<Context>,
    link: Arc<Link>,
    _memory: Arc<Memory>,
}

// SAFETY: the doorbell is a register, which `context` keeps mapped; all writes need `&mut self`.
unsafe impl Send for SendQueue {}
// SAFETY: as above.
unsafe impl Sync for SendQueue {}

impl SendQueue {
    pub(crate) fn new(
        context: &Arc<Context>,
        ring: WorkRing,
        link: Arc<Link>,
        memory: Arc<Memory>,
    ) -> Self {
        let mut queue = Self {
            head: 0,
            checkpoint: 0,
            owner: Be32::new(0),
            rung: 0,
            stamps_due: 0,
            headroom: headroom(ring.stride()),
            ring,
            // SAFETY: the register is within the page.
            doorbell: unsafe { context.doorbells.start().add(MLX4_SEND_DOORBELL as usize) }.cast(),
            doorbell_value: Be32::new(link.qp_num << 8),
            context: context.clone(),
            link,
            _memory: memory,
        };
        queue.restart();
        queue
    }

    /// Makes the slot at `head` ready, and moves the checkpoint as far as that is known to hold.
    #[inline(always)]
    fn prepare(&mut self) -> Result<(), PostError> {
        let (head, slots) = (self.head, self.ring.slots());
        let mut run = self.link.sends.0.room(head, slots - self.headroom);
        if run == 0 {
            return Err(PostError::QueueFull);
        }
        if self.stamps_due != 0 {
            self.stamps_due -= 1;
            // SAFETY: with room for a request, the slot just beyond the headroom has completed.
            unsafe { stamp(self.ring.slot(head.wrapping_add(self.headroom))) };
            run = 1;
        }
        self.owner = Be32::new(if head & slots == 0 { 0 } else { WQE_OWNER });
        self.checkpoint = head.wrapping_add(run.min(slots - (head & (slots - 1))));
        Ok(())
    }

    /// Tells the device of the WQEs up to `latest`.
    ///
    /// # Safety
    ///
    /// That must be the one before `head`.
    #[inline(always)]
    unsafe fn announce(&mut self, latest: Written) {
        let alone = self.rung == latest.index;
        self.rung = latest.index.wrapping_add(1);
        // SAFETY: the caller's promise.
        if !(latest.blueflame_size != 0 && alone && unsafe { self.push(latest) }) {
            barrier::before_doorbell();
            // SAFETY: the register is mapped while `context` lives.
            unsafe { self.doorbell.write_volatile(self.doorbell_value) };
        }
    }

    /// Writes a WQE straight to the device, if the register can be had.
    ///
    /// # Safety
    ///
    /// It must be the one before `head`.
    #[inline(always)]
    unsafe fn push(&self, Written { index, slot: wqe, blueflame_size: size }: Written) -> bool {
        let Some(blueflame) = &self.context.blueflame else { return false };
        // With no doorbell to say so, the WQE must name its place and its QP itself.
        let address = || {
            for (word, bits) in
                [Be32::new((index & 0xffff) << 8), self.doorbell_value].into_iter().enumerate()
            {
                // SAFETY: these are the first two words of a WQE that is ours to write.
                unsafe {
                    let word = wqe.cast::<u32>().add(word);
                    word.write_volatile(word.read() | bits.raw());
                }
            }
        };
        // A half of the register is never smaller than a chunk.
        let chunks = size.div_ceil(CHUNK as u32);
        // SAFETY: the chunks fit the register, and are within the WQE's slot.
        (chunks == 1 || size <= blueflame.capacity())
            && unsafe {
                blueflame.try_write(chunks, address, |chunk| wqe.add(chunk as usize * CHUNK))
            }
    }
}

/// Marks each chunk of a slot's old WQE, after the first, as stale.
///
/// # Safety
///
/// The slot must be ours to write, and its size field within it.
#[inline(always)]
unsafe fn stamp(slot: NonNull<u8>) {
    // SAFETY: the caller's promise.
    unsafe {
        let size =
            usize::from(slot.cast::<mlx4_wqe_ctrl_seg>().as_ref().fence_size() & SIZE_MASK) * UNIT;
        let mut offset = CHUNK;
        while offset < size {
            slot.add(offset).cast::<u32>().write_volatile(STAMP);
            offset += CHUNK;
        }
    }
}

/// The control segment's last two words.
///
/// # Safety
///
/// On a raw packet QP the frame's first bytes must be readable.
#[inline(always)]
unsafe fn flags_and_immediate(
    qp_type: QpType,
    request: &Request<'_>,
) -> Result<[Be32; 2], PostError> {
    let bits = |flag, bits: i32| if request.flags.contains(flag) { bits as u32 } else { 0 };
    let mut flags = bits(SendFlags::SIGNALED, MLX4_WQE_CTRL_CQ_UPDATE)
        | bits(SendFlags::SOLICITED, MLX4_WQE_CTRL_SOLICIT)
        | bits(SendFlags::CHECKSUM, MLX4_WQE_CTRL_IP_HDR_CSUM | MLX4_WQE_CTRL_TCP_UDP_CSUM);
    let mut immediate = 0;
    match request.operation {
        Operation::SendWithImm(value) | Operation::WriteWithImm(_, value) => immediate = value,
        Operation::SendWithInvalidate(rkey) => immediate = rkey,
        Operation::Bind(_) | Operation::Invalidate(_) => flags |= MLX4_WQE_CTRL_STRONG_ORDER as u32,
        _ => {}
    }
    if qp_type == QpType::RawPacket {
        let frame = match request.operation {
            Operation::Tso { header, .. } => Payload::Inline(header),
            _ if request.payload.size() < MIN_FRAME => return Err(PostError::FrameTooShort),
            _ => request.payload,
        };
        // SAFETY: the caller's promise.
        let [a, b, c, d, e, f, ..] =
            unsafe { frame.head::<14>() }.ok_or(PostError::FrameTooShort)?;
        // Here the solicit bit means "add no ICRC", and the destination MAC serves loopback.
        flags |= MLX4_WQE_CTRL_SOLICIT as u32 | u32::from_be_bytes([a, b, 0, 0]);
        immediate = u32::from_be_bytes([c, d, e, f]);
    }
    Ok([flags, immediate].map(Be32::new))
}

#[inline(always)]
fn opcode(operation: Operation<'_>) -> Result<u32, PostError> {
    Ok(match operation {
        Operation::Send => MLX4_OPCODE_SEND,
        Operation::SendWithImm(_) => MLX4_OPCODE_SEND_IMM,
        Operation::SendWithInvalidate(_) => MLX4_OPCODE_SEND_INVAL,
        Operation::Write(_) => MLX4_OPCODE_RDMA_WRITE,
        Operation::WriteWithImm(..) => MLX4_OPCODE_RDMA_WRITE_IMM,
        Operation::Read(_) => MLX4_OPCODE_RDMA_READ,
        Operation::CompareSwap { .. } => MLX4_OPCODE_ATOMIC_CS,
        Operation::FetchAdd(..) => MLX4_OPCODE_ATOMIC_FA,
        Operation::Bind(_) => MLX4_OPCODE_BIND_MW,
        Operation::Invalidate(_) => MLX4_OPCODE_LOCAL_INVAL,
        // The kernel's Ethernet driver sets the bit on every such WQE.
        Operation::Tso { .. } => MLX4_OPCODE_LSO | WQE_REREAD as i32,
        _ => return Err(PostError::Unsupported),
    } as u32)
}

#[inline(always)]
fn write_segments(wqe: &mut Writer, request: &Request<'_>) {
    if let Some(destination) = request.destination {
        wqe.datagram(destination);
    }
    match request.operation {
        Operation::Write(remote) | Operation::WriteWithImm(remote, _) | Operation::Read(remote) => {
            wqe.remote(remote);
        }
        Operation::CompareSwap { remote, expected, new } => wqe.atomic(remote, new, expected),
        Operation::FetchAdd(remote, addend) => wqe.atomic(remote, addend, 0),
        Operation::Bind(binding) => wqe.bind(binding),
        Operation::Invalidate(rkey) => wqe.invalidate(rkey),
        _ => {}
    }
    match (request.operation, request.payload) {
        (Operation::Tso { header, mss }, Payload::Gather(sges)) => wqe.tso(header, mss, sges),
        (_, Payload::Gather(sges)) => wqe.gather(sges),
        (_, Payload::Inline(bytes)) => wqe.inline(bytes),
    }
}

/// BlueFlame pays when the device then has nothing more to fetch before it can send.
#[inline(always)]
fn self_contained(request: &Request<'_>) -> bool {
    matches!(
        (request.operation, request.payload),
        (_, Payload::Inline([_, ..]))
            | (Operation::Read(_), _)
            | (
                Operation::Write(_) | Operation::WriteWithImm(..),
                Payload::Gather([]) | Payload::Inline([])
            )
    )
}

impl SendQueue {
    /// # Safety
    ///
    /// As for [`SendEngine::post`].
    #[inline(always)]
    unsafe fn write(
        &mut self,
        qp_type: QpType,
        request: &Request<'_>,
    ) -> Result<Written, PostError> {
        let opcode = opcode(request.operation)?;
        if let Payload::Gather(sges) = request.payload {
            check_lengths(sges)?;
        }
        // SAFETY: the caller's promise.
        let [flags, immediate] = unsafe { flags_and_immediate(qp_type, request) }?;
        if self.head == self.checkpoint {
            cold_path();
            self.prepare()?;
        }

        let (index, owner) = (self.head, self.owner);
        self.head = index.wrapping_add(1);
        let slot = self.ring.claim(index, request.wr_id);
        // SAFETY: the slot is free, and was sized for any request within the QP's caps.
        let mut wqe = unsafe { Writer::new(slot) };
        write_segments(&mut wqe, request);
        if wqe.size() > CHUNK {
            // This slot needs stamping when the ring has come round, a headroom before its reuse.
            (self.stamps_due, self.checkpoint) = (self.ring.slots() - self.headroom, self.head);
        }

        let fence =
            if request.flags.contains(SendFlags::FENCE) { MLX4_WQE_CTRL_FENCE as u8 } else { 0 };
        let control = slot.cast::<mlx4_wqe_ctrl_seg>().as_ptr();
        // SAFETY: the slot is ours until its first word is stored.
        unsafe {
            *(*control).fence_size_mut() = fence | (wqe.size() / UNIT) as u8;
            (*(*control).srcrb_flags_mut(), (*control).imm) = (flags, immediate);
            barrier::before_handover();
            (&raw mut (*control).owner_opcode)
                .write_volatile(Be32::from_raw(owner.raw() | Be32::new(opcode).raw()));
        }
        let blueflame_size = if self_contained(request) { wqe.size() as u32 } else { 0 };
        Ok(Written { index, slot, blueflame_size })
    }
}

impl SendEngine for SendQueue {
    /// The note is the WQE's `blueflame_size`.
    #[inline(always)]
    unsafe fn post(&mut self, qp_type: QpType, request: &Request<'_>) -> Result<Posted, PostError> {
        // SAFETY: the caller's promise.
        Ok(Posted(unsafe { self.write(qp_type, request) }?.blueflame_size))
    }

    /// Spares the doorbell finding the WQE again.
    #[inline(always)]
    unsafe fn post_and_ring(
        &mut self,
        qp_type: QpType,
        request: &Request<'_>,
    ) -> Result<(), PostError> {
        // SAFETY: the caller's promise, and the WQE is the latest.
        unsafe {
            self.write(qp_type, request).map(
                #[inline(always)]
                |written| self.announce(written),
            )
        }
    }

    #[inline(always)]
    unsafe fn ring(&mut self, last: Option<Posted>) -> Result<(), PostError> {
        if last.is_some() || self.head != self.rung {
            let (index, Posted(blueflame_size)) =
                (self.head.wrapping_sub(1), last.unwrap_or_default());
            // SAFETY: the caller promises that the size is the latest WQE's.
            unsafe {
                self.announce(Written { index, slot: self.ring.slot(index), blueflame_size })
            };
        }
        Ok(())
    }

    fn restart(&mut self) {
        for index in 0..self.ring.slots() {
            let mut control =
                mlx4_wqe_ctrl_seg { owner_opcode: Be32::new(WQE_OWNER), ..Default::default() };
            *control.fence_size_mut() = (MAX_WQE.min(self.ring.stride() as usize) / UNIT) as u8;
            // SAFETY: the device leaves the ring of a QP in reset alone.
            unsafe {
                self.ring.slot(index).cast().write(control);
                stamp(self.ring.slot(index));
            }
        }
        [self.head, self.checkpoint, self.rung] = [Ledger::FIRST; 3];
        self.stamps_due = 0;
        self.link.sends.0.restart();
    }
}
