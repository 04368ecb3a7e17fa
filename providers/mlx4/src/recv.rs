//! The receive queue: a ring of scatter lists, and a counter that the device reads.
#![allow(unsafe_code)] // Writes into a ring.

use std::hint::cold_path;
use std::ptr::NonNull;
use std::sync::Arc;

use verbs_abi::Be32;
use verbs_core::provider::{RecvEngine, WorkRing, barrier};
use verbs_core::{PostError, Sge};

use crate::hardware::UNIT;
use crate::link::Link;
use crate::qp::Memory;
use crate::wqe;

/// The posting end of a receive queue.
#[derive(Debug)]
pub struct RecvQueue {
    ring: WorkRing,
    /// The index of the next WQE.
    head: u32,
    /// The first index that may not be posted without calling `prepare`.
    checkpoint: u32,
    /// How many segments the device looks for in a WQE.
    segments: u32,
    counter: NonNull<Be32>,
    link: Arc<Link>,
    _memory: Arc<Memory>,
}

// SAFETY: the counter lives as long as `_memory`, and all writes need `&mut self`.
unsafe impl Send for RecvQueue {}
// SAFETY: as above.
unsafe impl Sync for RecvQueue {}

impl RecvQueue {
    /// `counter` is the record in `memory`.
    pub(crate) fn new(
        ring: WorkRing,
        counter: NonNull<Be32>,
        link: Arc<Link>,
        memory: Arc<Memory>,
    ) -> Self {
        let segments = ring.stride() / UNIT as u32;
        Self { ring, head: 0, checkpoint: 0, segments, counter, link, _memory: memory }
    }

    /// With inline receive every post comes here, so that other QPs need not ask.
    #[inline(always)]
    fn prepare(&mut self, sges: &[Sge]) -> Result<(), PostError> {
        let mut run = self.link.receives.0.room(self.head, self.ring.slots());
        if run == 0 {
            return Err(PostError::QueueFull);
        }
        if let Some(scatter) = &self.link.inline_receive {
            scatter.remember(self.head, sges);
            run = 1;
        }
        self.checkpoint = self.head.wrapping_add(run);
        Ok(())
    }
}

impl RecvEngine for RecvQueue {
    #[inline(always)]
    unsafe fn post(&mut self, wr_id: u64, sges: &[Sge]) -> Result<(), PostError> {
        if wqe::too_long(sges) {
            cold_path();
            return Err(PostError::MessageTooLong);
        }
        if self.head == self.checkpoint {
            cold_path();
            self.prepare(sges)?;
        }
        let index = self.head;
        self.head = index.wrapping_add(1);
        // SAFETY: the slot is free, and the caller promises that the SGEs fit it.
        unsafe { wqe::scatter(self.ring.claim(index, wr_id).cast(), self.segments, sges) };
        Ok(())
    }

    #[inline(always)]
    fn ring(&mut self) {
        let (counter, posted) = (self.counter, Be32::new(self.head & 0xffff));
        barrier::before_handover();
        // SAFETY: the record lives as long as `_memory`.
        unsafe { counter.write_volatile(posted) };
    }

    fn restart(&mut self) {
        (self.head, self.checkpoint) = (0, 0);
        self.link.receives.0.restart();
        self.link.inline_receive.iter().for_each(|scatter| scatter.forget_all());
        self.ring();
    }
}
