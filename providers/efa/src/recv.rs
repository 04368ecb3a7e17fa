//! The receive queue: a ring in the driver's memory, with a descriptor for each buffer.
#![allow(unsafe_code)] // Writes the ring.

use std::slice;
use std::sync::Arc;

use verbs_core::internal::{cold_path, keep_rolled};
use verbs_core::provider::{RecvEngine, barrier};
use verbs_core::transport::Mapping;
use verbs_core::{PostError, Sge};

use crate::hardware::{Descriptor, Doorbell, descriptor};
use crate::link::Link;
use crate::requests::{Ids, START};

/// The posting end of a receive queue.
#[derive(Debug)]
pub struct RecvQueue {
    ring: Mapping,
    /// One less than the number of descriptors, which suffice for every id to list the most buffers.
    mask: u16,
    /// How many descriptors have been written.
    head: u16,
    /// The count of posts at which ids run out.
    fast_limit: u32,
    ids: Ids,
    doorbell: Doorbell,
    link: Arc<Link>,
}

impl RecvQueue {
    /// A queue whose ring is the first `descriptors` of `ring`: a power of two.
    pub(crate) fn new(
        ring: Mapping,
        descriptors: u32,
        doorbell: Doorbell,
        ids: Ids,
        link: Arc<Link>,
    ) -> Self {
        assert!((1..=ring.size() / size_of::<Descriptor>()).contains(&(descriptors as usize)));
        let mask = (descriptors - 1) as u16;
        Self { ring, mask, head: 0, fast_limit: START, ids, doorbell, link }
    }

    /// Writes a request's descriptors. An id must be free.
    #[inline(always)]
    fn write(&mut self, wr_id: u64, sges: &[Sge]) {
        let ring = self.ring.start().cast::<Descriptor>();
        let mask = self.mask;
        let head = self.head;
        self.head = head.wrapping_add(sges.len() as u16);
        let mut start =
            u64::from(self.ids.take(wr_id, None)) << descriptor::ID_SHIFT | descriptor::FIRST;
        for (nth, sge) in sges.iter().enumerate() {
            keep_rolled();
            // No message is as long as the longest buffer that a descriptor can name.
            let control = std::mem::take(&mut start)
                | u64::from(sge.len.min(0xffff)) << descriptor::LENGTH_SHIFT
                | u64::from(sge.lkey & descriptor::KEY) << descriptor::KEY_SHIFT
                | if nth + 1 == sges.len() { descriptor::LAST } else { 0 };
            let index = head.wrapping_add(nth as u16) & mask;
            // SAFETY: the index is masked to the ring. With an id free, the device has read it.
            unsafe { ring.add(index.into()).write([sge.addr.to_le(), control.to_le()]) };
        }
    }
}

impl RecvEngine for RecvQueue {
    #[inline(always)]
    unsafe fn post(&mut self, wr_id: u64, sges: &[Sge]) -> Result<(), PostError> {
        const NOTHING: Sge = Sge { addr: 0, len: 0, lkey: 0 };
        if self.ids.taken() == self.fast_limit {
            cold_path();
            self.fast_limit = self.fast_limit.wrapping_add(self.ids.room(&self.link.receives));
            if self.ids.taken() == self.fast_limit {
                return Err(PostError::QueueFull);
            }
        }
        match sges {
            // One buffer needs no loop.
            &[sge] => self.write(wr_id, &[sge]),
            // The device knows of a request only by its descriptors.
            _ => self.write(wr_id, if sges.is_empty() { slice::from_ref(&NOTHING) } else { sges }),
        }
        Ok(())
    }

    #[inline(always)]
    fn ring(&mut self) {
        let head = self.head;
        barrier::before_doorbell();
        self.doorbell.write(head.into());
    }

    fn restart(&mut self) {
        self.ids.restart(&self.link.receives);
        self.head = 0;
        self.fast_limit = START;
    }
}
