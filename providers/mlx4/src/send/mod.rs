//! The send queue: a ring of WQEs of one size, each made valid by its first word.
#![allow(unsafe_code)] // Writes into a ring and to the device's registers.

mod transfer;

use std::ptr::NonNull;
use std::sync::Arc;

use verbs_abi::Be32;
use verbs_abi::rdma_core::v65::*;
use verbs_core::internal::{Taken, Transfer, cold_path, keep_rolled};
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
use crate::wqe::{Control, Writer};

/// The bits of `fence_size` that are the size.
const SIZE_MASK: u8 = (MAX_WQE / UNIT) as u8;

/// The most slots that one post stamps, so that none takes long.
const STAMPS_AT_ONCE: u32 = 64;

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
    /// The index after the last WQE of several chunks. Slots need stamping up to there.
    long_until: u32,
    headroom: u32,
    doorbell: NonNull<Be32>,
    doorbell_value: Be32,
    context: Arc<Context>,
    link: Arc<Link>,
    _memory: Arc<Memory>,
}

// SAFETY: the doorbell is a register, which `context` keeps mapped; all writes need `&mut self`.
unsafe impl Send for SendQueue {}
// SAFETY: a shared reference reaches neither the ring nor the register.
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
            long_until: 0,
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

    /// How many slots from `head` on are free, up to the end of the lap.
    #[inline(always)]
    fn free_run(&self) -> u32 {
        let (head, slots) = (self.head, self.wqes.slots());
        self.link.sends.0.room(head, slots - self.headroom).min(slots - (head & (slots - 1)))
    }

    /// Each post brings one more slot within the device's prefetch. This is the index of the WQE
    /// that was last in the next such slot.
    #[inline(always)]
    fn next_to_stamp(&self) -> u32 {
        self.head.wrapping_add(self.headroom).wrapping_sub(self.wqes.slots())
    }

    #[inline(always)]
    fn needs_stamps(&self) -> bool {
        self.long_until.wrapping_sub(self.next_to_stamp()) <= self.wqes.slots()
    }

    /// Moves the fast limit past a `run` of slots that are ready, and says whether there are any.
    #[inline(always)]
    fn advance_limit(&mut self, run: u32) -> bool {
        self.owner = Be32::new(if self.head & self.wqes.slots() == 0 { 0 } else { WQE_OWNER });
        self.fast_limit = self.head.wrapping_add(run);
        run != 0
    }

    /// Makes some slots from `head` on ready, and says whether any were free.
    fn prepare(&mut self) -> bool {
        let mut run = self.free_run();
        if self.needs_stamps() {
            run = run.min(STAMPS_AT_ONCE);
            let first = self.next_to_stamp();
            for nth in 0..run {
                // SAFETY: there is room for `run` requests, so as many of these have completed.
                unsafe { stamp(self.wqes.slot(first.wrapping_add(nth))) };
            }
        }
        self.advance_limit(run)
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
        // SAFETY: `latest` is the WQE before the head, as this function requires too.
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
        let blueflame = &self.context.blueflame;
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
        let chunks = if size <= CHUNK as u32 { 1 } else { (size - 1) / CHUNK as u32 + 1 };
        // SAFETY: the chunks fit the register, and are within the WQE's slot.
        size <= blueflame.capacity()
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
    // SAFETY: the slot is ours, and each stamp lies within the size that it records.
    unsafe {
        let size =
            usize::from(slot.cast::<mlx4_wqe_ctrl_seg>().as_ref().fence_size() & SIZE_MASK) * UNIT;
        let mut offset = CHUNK;
        while offset < size {
            keep_rolled();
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
        // SAFETY: on a raw packet QP the caller keeps the frame's first bytes readable.
        let [flags_word, immediate] = unsafe { encoding.flags_and_immediate(qp_type, request) }?;
        let index = self.head;
        if index == self.fast_limit {
            cold_path();
            if !self.prepare() {
                return Err(PostError::QueueFull);
            }
        }
        let slot = self.wqes.claim(index, request.wr_id);
        // SAFETY: the slot is free, and was sized for any request within the QP's caps.
        let mut wqe = unsafe { Writer::new(slot) };
        wqe.flags_and_immediate(flags_word, immediate);
        encoding.write_segments(&mut wqe, request);
        let control = Control::new(encoding.opcode as u8, request.flags, self_contained(request));
        // SAFETY: that is the free slot at the head, and it holds the segments.
        Ok(unsafe { self.commit(index, &wqe, control) })
    }

    /// Completes a WQE's control segment, whose first word gives it to the device.
    ///
    /// # Safety
    ///
    /// `index` must be the head, and below the fast limit. `wqe` must have written its slot.
    #[inline(always)]
    unsafe fn commit(&mut self, index: u32, wqe: &Writer, control: Control) -> PostedWqe {
        let (slot, size) = (wqe.slot(), wqe.size() as u32);
        let first_word = Be32::from_raw(self.owner.raw() | Be32::new(control.opcode.into()).raw());
        if size > CHUNK as u32 {
            self.long_until = index.wrapping_add(1);
        }
        self.head = index.wrapping_add(1);
        let segment = slot.cast::<mlx4_wqe_ctrl_seg>().as_ptr();
        // SAFETY: the slot is ours until its first word is stored.
        unsafe {
            *(*segment).fence_size_mut() = control.fence | (size / UNIT as u32) as u8;
            barrier::before_handover();
            (&raw mut (*segment).owner_opcode).write_volatile(first_word);
        }
        PostedWqe { index, slot, blueflame_size: if control.is_self_contained { size } else { 0 } }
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

    #[inline(always)]
    fn takes_transfers(&self) -> bool {
        true
    }

    #[inline(always)]
    fn catch_up(&mut self) -> bool {
        self.head == self.fast_limit && self.prepare()
    }

    #[inline(always)]
    unsafe fn post_transfer(&mut self, transfer: &Transfer<'_>) -> Taken {
        // SAFETY: the caller has made the transfer for this QP.
        unsafe { self.take_transfer::<false>(transfer) }
    }

    #[inline(always)]
    unsafe fn post_transfer_and_ring(&mut self, transfer: &Transfer<'_>) -> Taken {
        // SAFETY: the caller has made the transfer for this QP.
        unsafe { self.take_transfer::<true>(transfer) }
    }

    /// The token is the WQE's `blueflame_size`.
    #[inline(always)]
    unsafe fn post(&mut self, qp_type: QpType, request: &Request<'_>) -> Result<Posted, PostError> {
        // SAFETY: the caller has checked the request against this QP's caps, and keeps its memory.
        Ok(Posted(unsafe { self.write(qp_type, request) }?.blueflame_size))
    }

    /// Spares the doorbell finding the WQE again.
    #[inline(always)]
    unsafe fn post_and_ring(
        &mut self,
        qp_type: QpType,
        request: &Request<'_>,
    ) -> Result<(), PostError> {
        // SAFETY: the caller has checked the request against this QP's caps, and its WQE is the latest.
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
        self.long_until = Ledger::FIRST.wrapping_sub(self.wqes.slots());
        self.link.sends.0.restart();
    }
}
