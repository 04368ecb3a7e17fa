//! The send queue: a ring of blocks, of which a WQE takes one or more.
#![allow(unsafe_code)] // Writes into a ring and to the device's registers.

mod transfer;

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use verbs_abi::Be32;
use verbs_abi::rdma_core::v65::*;
use verbs_core::internal::{Taken, Transfer, cold_path};
use verbs_core::provider::*;
use verbs_core::ring_kit::{Ledger, WorkRing, check_lengths};
use verbs_core::{Payload, PostError, QpType, Request};

use crate::hardware::{BLOCK, QP_NUM_SHIFT, UNIT, WQE_INDEX_MASK, WQE_SIZE_MASK};
use crate::link::Link;
use crate::request::Checked;
use crate::uar::Lease;
use crate::usage::Usage;
use crate::wqe::Writer;

/// Where a WQE is in the ring.
#[derive(Clone, Copy)]
struct Place {
    /// Its first block, and that one's index.
    start: NonNull<u8>,
    index: u32,
    blocks: u32,
    /// In bytes.
    size: u32,
}

/// The posting end of a send queue.
///
/// The device counts blocks, and the queue's depth counts requests. Only a WQE of several blocks
/// makes the two differ, so only that is noted. All else that is rare hides behind one comparison
/// of `head` with `fast_limit`: a queue that may be full, and a fence that is due.
#[derive(Debug)]
pub struct SendQueue {
    wqes: WorkRing,
    /// The address after the last block.
    ring_end: usize,
    /// The index of the next block.
    head: u32,
    /// The first index that may not be posted without calling `make_room`.
    fast_limit: u32,
    /// The `head` that the device was last told of.
    rung: u32,
    /// The QP's number, as a WQE's second word has it.
    qp_word: Be32,
    counter: NonNull<Be32>,
    lease: Lease,
    depth: u32,
    usage: Usage,
    /// Whether the last WQE changed a key, which the next must wait for.
    fence_due: bool,
    headers_inline: bool,
    link: Arc<Link>,
}

// SAFETY: the counter lives as long as `link`, and all writes need `&mut self`.
unsafe impl Send for SendQueue {}
// SAFETY: a shared reference reaches neither the ring nor the counter.
unsafe impl Sync for SendQueue {}

impl SendQueue {
    /// The ring must hold `depth` of the longest WQEs.
    pub(crate) fn new(link: Arc<Link>, lease: Lease, depth: u32, headers_inline: bool) -> Self {
        Self {
            wqes: link.send_ring.clone(),
            ring_end: link.send_ring.slot(u32::MAX).addr().get() + BLOCK,
            head: Ledger::FIRST,
            fast_limit: Ledger::FIRST,
            rung: Ledger::FIRST,
            qp_word: Be32::new(link.qp_num << QP_NUM_SHIFT),
            counter: link.memory.record.word(MLX5_SND_DBR as usize),
            lease,
            depth,
            usage: Usage::new(link.send_ring.slots()),
            fence_due: false,
            headers_inline,
            link,
        }
    }

    /// Moves the fast limit past as many requests as fit, and says whether any do.
    fn make_room(&mut self) -> bool {
        let requests = self.usage.requests(self.head, self.link.sends.0.in_flight(self.head));
        self.set_fast_limit(requests)
    }

    /// Does the same if each WQE in flight has one block, and otherwise says no.
    #[inline(always)]
    fn make_room_quickly(&mut self) -> bool {
        let in_flight = self.link.sends.0.in_flight(self.head);
        self.usage.short_requests(self.head, in_flight).is_some_and(|it| self.set_fast_limit(it))
    }

    #[inline(always)]
    fn set_fast_limit(&mut self, requests_in_flight: u32) -> bool {
        let room = self.depth.saturating_sub(requests_in_flight);
        self.fast_limit = self.head.wrapping_add(room);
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

    /// Takes the blocks of a WQE that starts at `index`, which is the head.
    #[inline(always)]
    fn advance(&mut self, index: u32, blocks: u32) {
        self.head = index.wrapping_add(blocks);
        if blocks > 1 {
            self.usage.note_long(index, blocks);
            self.fast_limit = self.fast_limit.wrapping_add(blocks - 1);
        }
    }

    /// Tells the device of all the WQEs up to the last, whose blocks `block` finds.
    ///
    /// # Safety
    ///
    /// `index`, `blocks` and `size` must be those of the WQE that ends at `head`.
    #[inline(always)]
    unsafe fn announce(
        &mut self,
        Place { start, index, blocks, size }: Place,
        block: impl Fn(&WorkRing, u32) -> NonNull<u8>,
    ) {
        let is_alone = self.rung == index;
        let head = index.wrapping_add(blocks);
        self.rung = head;
        barrier::before_handover();
        // SAFETY: the record lives as long as `link`.
        let counter = unsafe { self.counter.cast::<AtomicU32>().as_ref() };
        counter.store(Be32::new(head & WQE_INDEX_MASK).raw(), Ordering::Relaxed);

        // A lone WQE goes to the device whole, which saves it the fetch.
        let Lease { uar, is_sole } = &self.lease;
        let pushed = is_alone
            && size > UNIT as u32
            && (blocks == 1 || size <= uar.blueflame.capacity())
            // SAFETY: the blocks fit the register, whose halves are never smaller than one. A sole
            // lease is this queue's, which is borrowed mutably.
            && unsafe {
                uar.blueflame.try_write_as(*is_sole, blocks, || (), |nth| block(&self.wqes, nth))
            };
        if !pushed {
            // SAFETY: that is the start of a WQE, and only we write the ring.
            uar.ring_doorbell(unsafe { start.cast().read() });
        }
    }
}

impl SendEngine for SendQueue {
    #[inline(always)]
    fn profile(&self, qp_type: QpType) -> SendProfile {
        if matches!(qp_type, QpType::Driver(_)) {
            return crate::dynamic::send_profile(self.depth != 0);
        }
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
        self.head == self.fast_limit && !self.fence_due && self.make_room()
    }

    /// The token is the WQE's size.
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

    #[inline(always)]
    unsafe fn post(&mut self, qp_type: QpType, request: &Request<'_>) -> Result<Posted, PostError> {
        // SAFETY: on a raw packet QP the caller keeps the frame's first bytes readable.
        let mut checked = unsafe { Checked::new(request, qp_type, self.headers_inline) }?;
        if let Payload::Gather(sges) = request.payload {
            check_lengths(sges)?;
        }
        if self.head == self.fast_limit {
            cold_path();
            if !self.make_room() {
                return Err(PostError::QueueFull);
            }
            checked.follows_key_change = std::mem::take(&mut self.fence_due);
        }
        let index = self.head;
        let first_block = self.wqes.claim(index, request.wr_id);
        // SAFETY: below the fast limit the ring has room for any request within the QP's caps.
        let wqe = unsafe { Writer::new(&self.wqes, index, first_block) };
        let size = checked.write(request, wqe, self.qp_word);
        self.advance(index, size.div_ceil(BLOCK as u32));
        if checked.changes_key() {
            self.fence_due = true;
            self.fast_limit = self.head;
        }
        Ok(Posted(size))
    }

    #[inline(always)]
    unsafe fn ring(&mut self, last: Option<Posted>) -> Result<(), PostError> {
        let size = match last {
            Some(Posted(size)) => size,
            None if self.head == self.rung => return Ok(()),
            None => {
                cold_path();
                self.size_of_last()
            }
        };
        let blocks = size.div_ceil(BLOCK as u32);
        let index = self.head.wrapping_sub(blocks);
        let place = Place { start: self.wqes.slot(index), index, blocks, size };
        // SAFETY: the caller's token is the size of the last WQE, which so starts at `index`.
        unsafe { self.announce(place, |ring, nth| ring.slot(index.wrapping_add(nth))) };
        Ok(())
    }

    fn restart(&mut self) {
        [self.head, self.fast_limit, self.rung] = [Ledger::FIRST; 3];
        self.usage = Usage::new(self.wqes.slots());
        self.fence_due = false;
        self.link.memory.record.set(MLX5_SND_DBR as usize, 0);
        self.link.sends.0.restart();
    }
}
