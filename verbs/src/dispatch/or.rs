//! A queue of one provider, or of any of those after it.
#![allow(unsafe_code)] // Passes each engine's contracts on, unchanged.

use std::collections::HashSet;
use std::fmt;

use verbs_core::fields::Selection;
use verbs_core::internal::{Taken, Transfer};
use verbs_core::kind::Kind;
use verbs_core::provider::{CqEngine, Entry, Posted, RecvEngine, SendEngine, SendProfile};
use verbs_core::{
    Failure, PollError, PostError, QpCaps, QpType, Request, Result, Sge, Stopped, WcFlags,
};

/// Each step of a chain has its own tag, and takes two instructions to pass. Searching one tag for
/// all the providers would take five or more.
#[repr(u8)] // Keeps the tag out of a niche of the next.
pub enum Or<A, B> {
    First(A),
    Rest(B),
}

/// Evaluates `$body` on whichever queue is there.
macro_rules! either {
    ($value:expr, $inner:ident => $body:expr) => {
        match $value {
            Or::First($inner) => $body,
            Or::Rest($inner) => $body,
        }
    };
}

impl<A: fmt::Debug, B: fmt::Debug> fmt::Debug for Or<A, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        either!(self, queue => queue.fmt(f))
    }
}

/// Both sides must check each request against their own profile.
impl<A: SendEngine, B: SendEngine> SendEngine for Or<A, B> {
    #[inline(always)]
    fn profile(&self, _: QpType) -> SendProfile {
        SendProfile::FORWARDED
    }

    #[inline(always)]
    unsafe fn post(&mut self, qp_type: QpType, request: &Request<'_>) -> Result<Posted, PostError> {
        // SAFETY: this is the queue for which the caller keeps the same method's contract.
        either!(self, queue => unsafe { queue.post(qp_type, request) })
    }

    #[inline(always)]
    unsafe fn ring(&mut self, last: Option<Posted>) -> Result<(), PostError> {
        // SAFETY: this is the queue for which the caller keeps the same method's contract.
        either!(self, queue => unsafe { queue.ring(last) })
    }

    #[inline(always)]
    unsafe fn post_and_ring(
        &mut self,
        qp_type: QpType,
        request: &Request<'_>,
    ) -> Result<(), PostError> {
        // SAFETY: this is the queue for which the caller keeps the same method's contract.
        either!(self, queue => unsafe { queue.post_and_ring(qp_type, request) })
    }

    #[inline(always)]
    fn takes_transfers(&self) -> bool {
        true
    }

    #[inline(always)]
    fn catch_up(&mut self) -> bool {
        either!(self, queue => queue.catch_up())
    }

    #[inline(always)]
    unsafe fn post_transfer(&mut self, transfer: &Transfer<'_>) -> Taken {
        // SAFETY: this is the queue for which the caller keeps the same method's contract.
        either!(self, queue => unsafe { queue.post_transfer(transfer) })
    }

    #[inline(always)]
    unsafe fn post_transfer_and_ring(&mut self, transfer: &Transfer<'_>) -> Taken {
        // SAFETY: this is the queue for which the caller keeps the same method's contract.
        either!(self, queue => unsafe { queue.post_transfer_and_ring(transfer) })
    }

    #[inline(always)]
    unsafe fn post_list<'r, K: Kind>(
        &mut self,
        caps: &QpCaps,
        requests: impl Iterator<Item = Request<'r>>,
    ) -> Result<(), Stopped> {
        // SAFETY: this is the queue for which the caller keeps the same method's contract.
        either!(self, queue => unsafe { queue.post_list::<K>(caps, requests) })
    }

    fn restart(&mut self) {
        either!(self, queue => queue.restart());
    }
}

impl<A: RecvEngine, B: RecvEngine> RecvEngine for Or<A, B> {
    #[inline(always)]
    unsafe fn post(&mut self, wr_id: u64, sges: &[Sge]) -> Result<(), PostError> {
        // SAFETY: this is the queue for which the caller keeps the same method's contract.
        either!(self, queue => unsafe { queue.post(wr_id, sges) })
    }

    #[inline(always)]
    fn ring(&mut self) {
        either!(self, queue => queue.ring());
    }

    #[inline(always)]
    unsafe fn post_and_ring(&mut self, wr_id: u64, sges: &[Sge]) -> Result<(), PostError> {
        // SAFETY: this is the queue for which the caller keeps the same method's contract.
        either!(self, queue => unsafe { queue.post_and_ring(wr_id, sges) })
    }

    fn start(&mut self) {
        either!(self, queue => queue.start());
    }

    fn restart(&mut self) {
        either!(self, queue => queue.restart());
    }
}

impl<A: CqEngine, B: CqEngine> CqEngine for Or<A, B> {
    fn fields(&self) -> WcFlags {
        either!(self, cq => cq.fields())
    }

    #[inline(always)]
    fn poll_declared(
        &mut self,
        fields: impl Selection,
        max: usize,
        deliver: impl FnMut(Result<Entry, Failure>),
    ) -> Result<usize, PollError> {
        either!(self, cq => cq.poll_declared(fields, max, deliver))
    }

    #[inline(always)]
    fn poll(
        &mut self,
        fields: impl Selection,
        max: usize,
        deliver: impl FnMut(Result<Entry, Failure>),
    ) -> Result<usize, PollError> {
        either!(self, cq => cq.poll(fields, max, deliver))
    }

    fn is_specialised(&self) -> bool {
        either!(self, cq => cq.is_specialised())
    }

    fn purge(&mut self, qp_num: u32, gone: bool) {
        either!(self, cq => cq.purge(qp_num, gone));
    }

    fn purge_gone(&mut self, qp_nums: &HashSet<u32>) {
        either!(self, cq => cq.purge_gone(qp_nums));
    }

    fn take_shared_receives(&mut self, qp_nums: &HashSet<u32>) -> Vec<(u32, u64)> {
        either!(self, cq => cq.take_shared_receives(qp_nums))
    }

    fn arm(&mut self, solicited_only: bool, events_read: u32) -> Result<()> {
        either!(self, cq => cq.arm(solicited_only, events_read))
    }

    fn resize(&mut self, entries: u32) -> Result<u32> {
        either!(self, cq => cq.resize(entries))
    }
}
