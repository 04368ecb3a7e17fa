//! The receive queue: a ring of scatter lists, and a counter that the device reads.
#![allow(unsafe_code)] // Writes into a ring.

use std::sync::Arc;

use verbs_core::provider::{RecvEngine, RecvRing};
use verbs_core::{PostError, Sge};

use crate::link::Link;
use crate::qp::Memory;
use crate::wqe::DataSegments;

/// The posting end of a receive queue.
#[derive(Debug)]
pub struct RecvQueue {
    pub(crate) ring: RecvRing<DataSegments>,
    pub(crate) link: Arc<Link>,
    pub(crate) _memory: Arc<Memory>,
}

impl RecvEngine for RecvQueue {
    #[inline(always)]
    unsafe fn post(&mut self, wr_id: u64, sges: &[Sge]) -> Result<(), PostError> {
        // With inline receive every post comes here, so that other QPs need not ask.
        let room =
            |head, slots| match (self.link.receives.0.room(head, slots), &self.link.inline_receive)
            {
                (1.., Some(scatter)) => {
                    scatter.remember(head, sges);
                    1
                }
                (room, _) => room,
            };
        // SAFETY: the caller promises that the SGEs fit, and the ledger knows which slots are free.
        unsafe { self.ring.post(wr_id, sges, room) }
    }

    #[inline(always)]
    fn ring(&mut self) {
        self.ring.ring();
    }

    fn restart(&mut self) {
        self.link.receives.0.restart();
        self.link.inline_receive.iter().for_each(|scatter| scatter.forget_all());
        self.ring.restart();
    }
}
