//! The receive queue: a ring of scatter lists, and a counter that the device reads.
#![allow(unsafe_code)] // Writes into a ring.

use std::sync::Arc;

use verbs_core::provider::RecvEngine;
use verbs_core::ring_kit::RecvRing;
use verbs_core::{PostError, Sge};

use crate::link::Link;
use crate::memory::Memory;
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
        let link = &*self.link;
        // SAFETY: the caller promises that the SGEs fit, and the ledger knows which slots are free.
        unsafe {
            self.ring.post(
                wr_id,
                sges,
                #[inline(always)]
                move |head, slots, sges| room(link, head, slots, sges),
            )
        }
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

/// With inline receive every post comes here, so that other QPs need not ask.
#[inline(always)]
fn room(link: &Link, head: u32, slots: u32, sges: Option<&[Sge]>) -> u32 {
    match (link.receives.0.room(head, slots), &link.inline_receive) {
        (1.., Some(scatter)) => sges.map_or(0, |sges| {
            scatter.remember(head, sges);
            1
        }),
        (room, _) => room,
    }
}
