//! Queues behind a pointer.
//!
//! These methods are inlined beside those of the built-in providers. Were an indirect call given
//! the address of the caller's request, SGEs or closure, the compiler would have to keep that in
//! memory on every provider's path. So the calls get copies.
#![allow(unsafe_code)] // Passes the provider's contracts on, unchanged.

use std::collections::{HashSet, VecDeque};
use std::fmt::Debug;

use verbs_core::fields::Selection;
use verbs_core::internal::with_copy;
use verbs_core::provider::{CqEngine, Entry, Posted, RecvEngine, SendEngine, SendProfile};
use verbs_core::{Failure, PollError, PostError, QpType, Request, Result, Sge, WcFlags};

#[derive(Debug)]
pub struct SendQueue(pub(super) Box<dyn SendEngine>);

impl SendEngine for SendQueue {
    #[inline(always)]
    fn profile(&self, _: QpType) -> SendProfile {
        SendProfile::FORWARDED
    }

    /// It declines them all, which keeps the indirect call out of the caller's code.
    #[inline(always)]
    fn takes_transfers(&self) -> bool {
        true
    }

    #[inline(always)]
    unsafe fn post(&mut self, qp_type: QpType, request: &Request<'_>) -> Result<Posted, PostError> {
        // SAFETY: the copy names the same memory as the request that the caller answers for.
        with_copy(request, |request| unsafe { self.0.post(qp_type, request) })
    }

    #[inline(always)]
    unsafe fn ring(&mut self, last: Option<Posted>) -> Result<(), PostError> {
        // SAFETY: `last` came from our latest post, which returned what the engine's did.
        unsafe { self.0.ring(last) }
    }

    #[inline(always)]
    unsafe fn post_and_ring(
        &mut self,
        qp_type: QpType,
        request: &Request<'_>,
    ) -> Result<(), PostError> {
        // SAFETY: the copy names the same memory as the request that the caller answers for.
        with_copy(request, |request| unsafe { self.0.post_and_ring(qp_type, request) })
    }

    fn restart(&mut self) {
        self.0.restart();
    }
}

#[derive(Debug)]
pub struct RecvQueue(pub(super) Box<dyn RecvEngine>);

/// Gives `then` the SGEs, or a copy of a lone one.
#[inline(always)]
fn with_sges<T>(sges: &[Sge], then: impl FnOnce(&[Sge]) -> T) -> T {
    if let [sge] = *sges { then(&[sge]) } else { then(sges) }
}

impl RecvEngine for RecvQueue {
    #[inline(always)]
    unsafe fn post(&mut self, wr_id: u64, sges: &[Sge]) -> Result<(), PostError> {
        // SAFETY: the copy names the same memory as the request that the caller answers for.
        with_sges(sges, |sges| unsafe { self.0.post(wr_id, sges) })
    }

    #[inline(always)]
    fn ring(&mut self) {
        self.0.ring();
    }

    #[inline(always)]
    unsafe fn post_and_ring(&mut self, wr_id: u64, sges: &[Sge]) -> Result<(), PostError> {
        // SAFETY: the copy names the same memory as the request that the caller answers for.
        with_sges(sges, |sges| unsafe { self.0.post_and_ring(wr_id, sges) })
    }

    fn start(&mut self) {
        self.0.start();
    }

    fn restart(&mut self) {
        self.0.restart();
    }
}

type Fetched = VecDeque<Result<Entry, Failure>>;

fn qp_num_of(entry: &Result<Entry, Failure>) -> u32 {
    entry.map_or_else(|failure| failure.qp_num(), |entry| entry.qp_num)
}

/// Fetches a batch with one call, and then delivers it.
#[derive(Debug)]
pub struct Cq {
    engine: Box<dyn DynCq>,
    /// Empty between polls, unless the caller's closure panicked.
    fetched: Fetched,
    declared: WcFlags,
}

impl Cq {
    pub(super) fn new(engine: impl CqEngine) -> Self {
        Self {
            declared: engine.fields(),
            engine: Box::new(engine),
            fetched: Fetched::with_capacity(32),
        }
    }
}

impl CqEngine for Cq {
    fn fields(&self) -> WcFlags {
        self.declared
    }

    fn is_specialised(&self) -> bool {
        false
    }

    /// The entries were marked as they were fetched.
    #[inline(always)]
    fn poll_declared(
        &mut self,
        fields: impl Selection,
        max: usize,
        deliver: impl FnMut(Result<Entry, Failure>),
    ) -> Result<usize, PollError> {
        self.poll(fields, max, deliver)
    }

    #[inline(always)]
    fn poll(
        &mut self,
        fields: impl Selection,
        max: usize,
        mut deliver: impl FnMut(Result<Entry, Failure>),
    ) -> Result<usize, PollError> {
        self.engine.top_up(&mut self.fetched, fields.flags(), max)?;
        let mut count = 0;
        while count < max
            && let Some(entry) = self.fetched.pop_front()
        {
            deliver(entry);
            count += 1;
        }
        Ok(count)
    }

    fn purge(&mut self, qp_num: u32, gone: bool) {
        self.fetched.retain(|entry| qp_num_of(entry) != qp_num);
        self.engine.purge(qp_num, gone);
    }

    fn purge_gone(&mut self, qp_nums: &HashSet<u32>) {
        self.fetched.retain(|entry| !qp_nums.contains(&qp_num_of(entry)));
        self.engine.purge_gone(qp_nums);
    }

    /// A failure that was fetched before a panic does not say whether it is a receive, and is lost.
    fn take_shared_receives(&mut self, qp_nums: &HashSet<u32>) -> Vec<(u32, u64)> {
        let fetched = self.fetched.iter().flatten();
        let theirs = fetched.filter(|it| it.opcode.is_recv() && qp_nums.contains(&it.qp_num));
        let mut receives = Vec::from_iter(theirs.map(|entry| (entry.qp_num, entry.wr_id)));
        self.fetched.retain(|entry| !qp_nums.contains(&qp_num_of(entry)));
        receives.extend(self.engine.take_shared_receives(qp_nums));
        receives
    }

    fn arm(&mut self, solicited_only: bool, events_read: u32) -> Result<()> {
        self.engine.arm(solicited_only, events_read)
    }

    fn resize(&mut self, entries: u32) -> Result<u32> {
        self.engine.resize(entries)
    }
}

/// [`CqEngine`] without its type parameters.
trait DynCq: Debug + Send + Sync {
    /// Polls until `fetched` has `max` entries or the CQ is empty. Each has its QP's number, which
    /// a purge needs.
    fn top_up(
        &mut self,
        fetched: &mut Fetched,
        fields: WcFlags,
        max: usize,
    ) -> Result<(), PollError>;
    fn purge(&mut self, qp_num: u32, gone: bool);
    fn purge_gone(&mut self, qp_nums: &HashSet<u32>);
    fn take_shared_receives(&mut self, qp_nums: &HashSet<u32>) -> Vec<(u32, u64)>;
    fn arm(&mut self, solicited_only: bool, events_read: u32) -> Result<()>;
    fn resize(&mut self, entries: u32) -> Result<u32>;
}

impl<E: CqEngine> DynCq for E {
    fn top_up(
        &mut self,
        fetched: &mut Fetched,
        fields: WcFlags,
        max: usize,
    ) -> Result<(), PollError> {
        let room = max.saturating_sub(fetched.len());
        self.poll_declared(fields | WcFlags::QP_NUM, room, |entry| fetched.push_back(entry))
            .map(drop)
    }

    fn purge(&mut self, qp_num: u32, gone: bool) {
        CqEngine::purge(self, qp_num, gone);
    }

    fn purge_gone(&mut self, qp_nums: &HashSet<u32>) {
        CqEngine::purge_gone(self, qp_nums);
    }

    fn take_shared_receives(&mut self, qp_nums: &HashSet<u32>) -> Vec<(u32, u64)> {
        CqEngine::take_shared_receives(self, qp_nums)
    }

    fn arm(&mut self, solicited_only: bool, events_read: u32) -> Result<()> {
        CqEngine::arm(self, solicited_only, events_read)
    }

    fn resize(&mut self, entries: u32) -> Result<u32> {
        CqEngine::resize(self, entries)
    }
}
