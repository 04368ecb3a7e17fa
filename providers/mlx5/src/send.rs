//! The send queue: a ring of blocks, of which a WQE takes one or more.
#![allow(unsafe_code)] // Writes into a ring and to the device's registers.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering, compiler_fence};

use verbs_abi::Be32;
use verbs_abi::rdma_core::v65::*;
use verbs_core::internal::cold_path;
use verbs_core::provider::*;
use verbs_core::ring_kit::{Ledger, WorkRing, check_lengths, usual_lengths};
use verbs_core::{Payload, PostError, QpType, Request, Sge};

use crate::hardware::{BLOCK, QP_NUM_SHIFT, UNIT, WQE_INDEX_MASK, WQE_SIZE_MASK};
use crate::link::Link;
use crate::request::Checked;
use crate::uar::Uar;
use crate::wqe::Writer;

/// The posting end of a send queue.
///
/// The device counts blocks, and the queue's depth counts requests. Only a WQE of several blocks
/// makes the two differ, so only that is noted. All else that is rare hides behind one comparison
/// of `head` with `fast_limit`: a queue that may be full, and a fence that is due.
#[derive(Debug)]
pub struct SendQueue {
    wqes: WorkRing,
    /// The index of the next block.
    head: u32,
    /// The first index that may not be posted without calling `make_room`.
    fast_limit: u32,
    /// The `head` that the device was last told of.
    rung: u32,
    /// The QP's number, as a WQE's second word has it.
    qp_word: Be32,
    counter: NonNull<Be32>,
    uar: Arc<Uar>,
    depth: u32,
    /// The first block of the oldest WQE that was in flight when `make_room` last looked.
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
            wqes: link.send_ring.clone(),
            head: Ledger::FIRST,
            fast_limit: Ledger::FIRST,
            rung: Ledger::FIRST,
            qp_word: Be32::new(link.qp_num << QP_NUM_SHIFT),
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

    /// Moves the fast limit past as many requests as fit, and says whether any do.
    #[inline(always)]
    fn make_room(&mut self) -> bool {
        // A completion names a WQE's first block, and the ring still tells how many follow that.
        let head = self.head;
        let in_flight = self.link.sends.0.in_flight(self.head);
        while head.wrapping_sub(self.tail) > in_flight {
            if self.extra_blocks == 0 {
                self.tail = head.wrapping_sub(in_flight);
                break;
            }
            // Keeps this rare loop's state in memory, so that no post saves registers for it.
            compiler_fence(Ordering::SeqCst);
            let extra = self.size_at(self.tail).div_ceil(BLOCK as u32).saturating_sub(1);
            let extra = extra.min(self.extra_blocks);
            self.tail = self.tail.wrapping_add(1 + extra);
            self.extra_blocks -= extra;
        }
        let requests = head.wrapping_sub(self.tail).wrapping_sub(self.extra_blocks);
        let room = self.depth.saturating_sub(requests);
        self.fast_limit = head.wrapping_add(room);
        room != 0
    }

    /// The first two words of the WQE at `index`.
    #[inline(always)]
    fn first_words(&self, index: u32) -> [Be32; 2] {
        // SAFETY: only we write the ring.
        unsafe { self.wqes.slot(index).cast().read() }
    }

    /// The size of the WQE at `index`.
    #[inline(always)]
    fn size_at(&self, index: u32) -> u32 {
        (self.first_words(index)[1].get() & WQE_SIZE_MASK) * UNIT as u32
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

#[inline(always)]
fn sges_of<'r>(request: &Request<'r>) -> &'r [Sge] {
    if let Payload::Gather(sges) = request.payload { sges } else { &[] }
}

impl SendQueue {
    /// Posts a request if there is room, no fence is due, and no buffer is empty or too long.
    /// Its size and flags are then constants.
    ///
    /// # Safety
    ///
    /// As for [`SendEngine::post`].
    #[inline(always)]
    unsafe fn post_fast(&mut self, raw: bool, request: &Request<'_>) -> Option<Posted> {
        if self.head == self.fast_limit {
            cold_path();
            if self.fence_due || !self.make_room() {
                return None;
            }
        }
        if !usual_lengths(sges_of(request)) {
            return None;
        }
        // SAFETY: the fast limit guarantees the room, and the caller for the rest.
        unsafe {
            let mut checked = Checked::new(request, raw, self.headers_inline).ok()?;
            checked.none_empty = true;
            Some(self.write(request, checked))
        }
    }

    /// Posts or refuses any request, and may ring.
    ///
    /// # Safety
    ///
    /// As for [`SendEngine::post`].
    #[cold]
    #[inline(never)]
    unsafe fn post_slow(
        &mut self,
        raw: bool,
        request: &Request<'_>,
        and_ring: bool,
    ) -> Result<(), PostError> {
        // SAFETY: the caller's promise.
        let mut checked = unsafe { Checked::new(request, raw, self.headers_inline) }?;
        check_lengths(sges_of(request))?;
        if !self.make_room() {
            return Err(PostError::QueueFull);
        }
        checked.follows_key_change = std::mem::take(&mut self.fence_due);
        // SAFETY: there is room, and the token is that of the latest post.
        unsafe {
            let posted = self.write(request, checked);
            if and_ring { self.ring(Some(posted)) } else { Ok(()) }
        }
    }

    /// Writes the WQE of a request that has passed every check.
    ///
    /// # Safety
    ///
    /// There must be room for a request, and this one be within the QP's caps.
    #[inline(always)]
    unsafe fn write(&mut self, request: &Request<'_>, checked: Checked<'_>) -> Posted {
        let index = self.head;
        let qp_word = self.qp_word;
        let first_block = self.wqes.claim(index, request.wr_id);
        // SAFETY: there is room for a request, and any within the QP's caps fits that room.
        let wqe = unsafe { Writer::new(&self.wqes, index, first_block) };
        let size = checked.write(request, wqe, qp_word);
        let blocks = size.div_ceil(BLOCK as u32);
        self.head = index.wrapping_add(blocks);
        if blocks > 1 {
            self.extra_blocks += blocks - 1;
            self.fast_limit = self.fast_limit.wrapping_add(blocks - 1);
        }
        if checked.changes_key() {
            self.fence_due = true;
            self.fast_limit = self.head;
        }
        Posted(size)
    }
}

/// Gives `then` a copy, so that the request and a lone SGE need not be in memory on the fast path.
#[inline(always)]
fn with_copy<T>(request: &Request<'_>, then: impl FnOnce(&Request<'_>) -> T) -> T {
    let (mut copy, lone);
    copy = *request;
    if let Payload::Gather(&[sge]) = request.payload {
        lone = [sge];
        copy.payload = Payload::Gather(&lone);
    }
    then(&copy)
}

impl SendEngine for SendQueue {
    #[inline(always)]
    fn profile(&self, _: QpType) -> SendProfile {
        SendProfile::new(
            Operations::TRANSFERS | Operations::ATOMICS | Operations::WINDOWS | Operations::TSO,
            SendFlags::SIGNALED | SendFlags::FENCE | SendFlags::SOLICITED | SendFlags::CHECKSUM,
        )
    }

    /// The token is the WQE's size, or 0 if that is left for `ring` to find.
    #[inline(always)]
    unsafe fn post(&mut self, qp_type: QpType, request: &Request<'_>) -> Result<Posted, PostError> {
        let raw = matches!(qp_type, QpType::RawPacket);
        // SAFETY: the caller's promise.
        unsafe {
            if let Some(posted) = self.post_fast(raw, request) {
                return Ok(posted);
            }
            with_copy(
                request,
                #[inline(always)]
                |request| self.post_slow(raw, request, false),
            )?;
            Ok(Posted(0))
        }
    }

    /// The usual request has a doorbell to itself, in which its size is a constant.
    #[inline(always)]
    unsafe fn post_and_ring(
        &mut self,
        qp_type: QpType,
        request: &Request<'_>,
    ) -> Result<(), PostError> {
        let raw = matches!(qp_type, QpType::RawPacket);
        // SAFETY: as above, and the token is that of the latest post.
        unsafe {
            if let Some(posted) = self.post_fast(raw, request) {
                return self.ring(Some(posted));
            }
            with_copy(
                request,
                #[inline(always)]
                |request| self.post_slow(raw, request, true),
            )
        }
    }

    #[inline(always)]
    unsafe fn ring(&mut self, last: Option<Posted>) -> Result<(), PostError> {
        let head = self.head;
        let waiting = self.head.wrapping_sub(self.rung);
        let size = match last {
            Some(Posted(size @ 1..)) => size,
            _ if waiting == 0 => return Ok(()),
            _ => {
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
        counter.store(Be32::new(head & WQE_INDEX_MASK).raw(), Ordering::Relaxed);

        // A lone WQE goes to the device whole, which saves it the fetch.
        let alone = waiting == blocks && size > UNIT as u32;
        let pushed = alone
            && self.uar.blueflame.as_ref().is_some_and(|blueflame| {
                let block = |nth| self.wqes.slot(index.wrapping_add(nth));
                // SAFETY: the blocks fit the register, whose halves are never smaller than one.
                (blocks == 1 || size <= blueflame.capacity())
                    && unsafe { blueflame.try_write(blocks, || (), block) }
            });
        if !pushed {
            self.uar.ring_doorbell(self.first_words(index));
        }
        Ok(())
    }

    fn restart(&mut self) {
        [self.head, self.fast_limit, self.rung, self.tail] = [Ledger::FIRST; 4];
        self.extra_blocks = 0;
        self.fence_due = false;
        self.link.memory.record.set(MLX5_SND_DBR as usize, 0);
        self.link.sends.0.restart();
    }
}
