//! The send queue: a ring of WQEs of one size, each made valid by its first word.
#![allow(unsafe_code)] // Writes into a ring and to the device's registers.

use std::ptr::NonNull;
use std::sync::Arc;

use verbs_abi::Be32;
use verbs_abi::rdma_core::v65::*;
use verbs_core::internal::cold_path;
use verbs_core::provider::{Operations, Posted, SendEngine, SendFlags, SendProfile, barrier};
use verbs_core::ring_kit::{Ledger, WorkRing, check_lengths};
use verbs_core::{Payload, PostError, QpType, Request};

use crate::context::Context;
use crate::hardware::{
    CHUNK, MAX_WQE, QP_NUM_SHIFT, STAMP, UNIT, WQE_INDEX_MASK, WQE_INDEX_SHIFT, WQE_OWNER, headroom,
};
use crate::link::Link;
use crate::memory::Memory;
use crate::request::{Encoding, self_contained};
use crate::wqe::Writer;

/// The bits of `fence_size` that are the size.
const SIZE_MASK: u8 = (MAX_WQE / UNIT) as u8;

/// A WQE in the ring.
#[derive(Clone, Copy)]
struct PostedWqe {
    index: u32,
    slot: NonNull<u8>,
    /// Its size if BlueFlame suits it, and otherwise 0.
    blueflame_size: u32,
}

/// The posting end of a send queue.
///
/// All that is rare hides behind one comparison of `head` with `fast_limit`: a queue that may be
/// full, the end of a lap, and slots to stamp.
#[derive(Debug)]
pub struct SendQueue {
    wqes: WorkRing,
    /// The index of the next WQE.
    head: u32,
    /// The first index that may not be posted without calling `prepare`.
    fast_limit: u32,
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
            fast_limit: 0,
            owner: Be32::new(0),
            rung: 0,
            stamps_due: 0,
            headroom: headroom(ring.stride()),
            wqes: ring,
            // SAFETY: the register is within the page.
            doorbell: unsafe { context.doorbells.start().add(MLX4_SEND_DOORBELL as usize) }.cast(),
            doorbell_value: Be32::new(link.qp_num << QP_NUM_SHIFT),
            context: context.clone(),
            link,
            _memory: memory,
        };
        queue.restart();
        queue
    }

    /// Makes the slot at `head` ready, and moves the fast limit as far as that is known to hold.
    #[inline(always)]
    fn prepare(&mut self) -> Result<(), PostError> {
        let head = self.head;
        let slots = self.wqes.slots();
        let mut run = self.link.sends.0.room(head, slots - self.headroom);
        if run == 0 {
            return Err(PostError::QueueFull);
        }
        if self.stamps_due != 0 {
            self.stamps_due -= 1;
            // SAFETY: with room for a request, the slot just beyond the headroom has completed.
            unsafe { stamp(self.wqes.slot(head.wrapping_add(self.headroom))) };
            run = 1;
        }
        self.owner = Be32::new(if head & slots == 0 { 0 } else { WQE_OWNER });
        self.fast_limit = head.wrapping_add(run.min(slots - (head & (slots - 1))));
        Ok(())
    }

    /// Tells the device of the WQEs up to `latest`.
    ///
    /// # Safety
    ///
    /// That must be the one before `head`.
    #[inline(always)]
    unsafe fn ring_doorbell(&mut self, latest: PostedWqe) {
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
    unsafe fn push(&self, PostedWqe { index, slot: wqe, blueflame_size: size }: PostedWqe) -> bool {
        let Some(blueflame) = &self.context.blueflame else { return false };
        // With no doorbell to say so, the WQE must name its place and its QP itself.
        let address = || {
            for (word, bits) in
                [Be32::new((index & WQE_INDEX_MASK) << WQE_INDEX_SHIFT), self.doorbell_value]
                    .into_iter()
                    .enumerate()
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

impl SendQueue {
    /// # Safety
    ///
    /// As for [`SendEngine::post`].
    #[inline(always)]
    unsafe fn write(
        &mut self,
        qp_type: QpType,
        request: &Request<'_>,
    ) -> Result<PostedWqe, PostError> {
        let encoding = Encoding::new(request.operation)?;
        if let Payload::Gather(sges) = request.payload {
            check_lengths(sges)?;
        }
        // SAFETY: the caller's promise.
        let [flags, immediate] = unsafe { encoding.flags_and_immediate(qp_type, request) }?;
        if self.head == self.fast_limit {
            cold_path();
            self.prepare()?;
        }

        let index = self.head;
        let owner = self.owner;
        self.head = index.wrapping_add(1);
        let slot = self.wqes.claim(index, request.wr_id);
        // SAFETY: the slot is free, and was sized for any request within the QP's caps.
        let mut wqe = unsafe { Writer::new(slot) };
        encoding.write_segments(&mut wqe, request);
        if wqe.size() > CHUNK {
            // This slot needs stamping when the ring has come round, a headroom before its reuse.
            self.stamps_due = self.wqes.slots() - self.headroom;
            self.fast_limit = self.head;
        }

        let fence =
            if request.flags.contains(SendFlags::FENCE) { MLX4_WQE_CTRL_FENCE as u8 } else { 0 };
        let control = slot.cast::<mlx4_wqe_ctrl_seg>().as_ptr();
        // SAFETY: the slot is ours until its first word is stored.
        unsafe {
            *(*control).fence_size_mut() = fence | (wqe.size() / UNIT) as u8;
            *(*control).srcrb_flags_mut() = flags;
            (*control).imm = immediate;
            barrier::before_handover();
            (&raw mut (*control).owner_opcode)
                .write_volatile(Be32::from_raw(owner.raw() | Be32::new(encoding.opcode).raw()));
        }
        let blueflame_size = if self_contained(request) { wqe.size() as u32 } else { 0 };
        Ok(PostedWqe { index, slot, blueflame_size })
    }
}

impl SendEngine for SendQueue {
    #[inline(always)]
    fn profile(&self, _: QpType) -> SendProfile {
        SendProfile::new(
            Operations::TRANSFERS | Operations::ATOMICS | Operations::WINDOWS | Operations::TSO,
            SendFlags::SIGNALED | SendFlags::FENCE | SendFlags::SOLICITED | SendFlags::CHECKSUM,
        )
    }

    /// The token is the WQE's `blueflame_size`.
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
                |wqe| self.ring_doorbell(wqe),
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
                self.ring_doorbell(PostedWqe { index, slot: self.wqes.slot(index), blueflame_size })
            };
        }
        Ok(())
    }

    fn restart(&mut self) {
        for index in 0..self.wqes.slots() {
            let mut control =
                mlx4_wqe_ctrl_seg { owner_opcode: Be32::new(WQE_OWNER), ..Default::default() };
            *control.fence_size_mut() = (MAX_WQE.min(self.wqes.stride() as usize) / UNIT) as u8;
            // SAFETY: the device leaves the ring of a QP in reset alone.
            unsafe {
                self.wqes.slot(index).cast().write(control);
                stamp(self.wqes.slot(index));
            }
        }
        [self.head, self.fast_limit, self.rung] = [Ledger::FIRST; 3];
        self.stamps_due = 0;
        self.link.sends.0.restart();
    }
}
