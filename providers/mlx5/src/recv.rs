//! The receive queue: a ring of scatter lists, and a counter that the device reads.
#![allow(unsafe_code)] // Writes into a ring.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use verbs_abi::Be32;
use verbs_abi::rdma_core::v65::MLX5_RCV_DBR;
use verbs_core::provider::RecvEngine;
use verbs_core::ring_kit::RecvRing;
use verbs_core::{PostError, Sge};

use crate::link::Link;
use crate::wqe::DataSegments;

/// The posting end of a receive queue.
#[derive(Debug)]
pub struct RecvQueue {
    ring: RecvRing<DataSegments>,
    /// A raw packet QP would receive before it is ready to. Until then its counter goes here.
    decoy: Option<Arc<AtomicU32>>,
    link: Arc<Link>,
}

impl RecvQueue {
    pub(crate) fn new(link: Arc<Link>, raw_packet: bool) -> Self {
        // SAFETY: slots are aligned to their stride, and `link` holds the ring and the record.
        let ring = unsafe { RecvRing::new(link.recv_ring.clone(), counter(&link)) };
        let mut queue = Self { ring, decoy: raw_packet.then(Arc::default), link };
        queue.restart();
        queue
    }
}

fn counter(link: &Link) -> NonNull<Be32> {
    link.memory.record.word(MLX5_RCV_DBR as usize)
}

impl RecvEngine for RecvQueue {
    #[inline(always)]
    unsafe fn post(&mut self, wr_id: u64, sges: &[Sge]) -> Result<(), PostError> {
        // SAFETY: the caller promises that the SGEs fit, and the ledger knows which slots are free.
        unsafe {
            self.ring.post(wr_id, sges, |head, slots, _| self.link.receives.0.room(head, slots))
        }
    }

    #[inline(always)]
    fn ring(&mut self) {
        self.ring.ring();
    }

    fn start(&mut self) {
        // SAFETY: `link` holds the record.
        unsafe { self.ring.use_counter(counter(&self.link)) };
        self.ring.ring();
    }

    fn restart(&mut self) {
        self.link.receives.0.restart();
        self.ring.restart();
        if let Some(decoy) = &self.decoy {
            // SAFETY: an atomic may be written through a shared reference, and this one stays put.
            unsafe { self.ring.use_counter(NonNull::from(&**decoy).cast()) };
        }
    }
}
