//! Queues behind a pointer.
//!
//! These methods are inlined beside those of the built-in providers. Were an indirect call given
//! the address of the caller's request, SGEs or closure, the compiler would have to keep that in
//! memory on every provider's path. So the calls get only copies, which each queue has room for.
#![allow(unsafe_code)] // Passes the provider's contracts on, unchanged.

use std::collections::{HashSet, VecDeque};
use std::fmt::Debug;

use verbs_core::fields::Selection;
use verbs_core::provider::{CqEngine, Entry, Posted, RecvEngine, SendEngine};
use verbs_core::{
    Failure, Payload, PollError, PostError, QpCaps, QpType, Request, Result, Sge, WcFlags,
};

/// Room for a copy of a request's SGEs or inline bytes.
#[derive(Debug)]
struct Room<T>(Box<[T]>);

impl<T: Copy + Default> Room<T> {
    fn new(len: u32) -> Self {
        Self(vec![T::default(); len.max(1) as usize].into())
    }

    #[inline(always)]
    fn copy(&mut self, items: &[T]) -> &[T] {
        let copy = &mut self.0[..items.len()];
        // Unlike `copy_from_slice`, this is always inlined before `items` is found to escape.
        copy.iter_mut().zip(items).for_each(|(to, from)| *to = *from);
        copy
    }
}

#[derive(Debug)]
pub struct SendQueue {
    engine: Box<dyn SendEngine>,
    qp_type: QpType,
    sges: Room<Sge>,
    inline: Room<u8>,
}

impl SendQueue {
    pub(super) fn new(engine: impl SendEngine, qp_type: QpType, caps: &QpCaps) -> Self {
        let (sges, inline) = (Room::new(caps.max_send_sge), Room::new(caps.max_inline_data));
        Self { engine: Box::new(engine), qp_type, sges, inline }
    }

    #[inline(always)]
    fn stage<'a>(&'a mut self, request: &Request<'a>) -> (&'a mut dyn SendEngine, Request<'a>) {
        let mut copy = *request;
        copy.payload = match request.payload {
            Payload::Gather(sges) => Payload::Gather(self.sges.copy(sges)),
            Payload::Inline(bytes) => Payload::Inline(self.inline.copy(bytes)),
        };
        (&mut *self.engine, copy)
    }
}

impl SendEngine for SendQueue {
    #[inline(always)]
    unsafe fn post(&mut self, _: QpType, request: &Request<'_>) -> Result<Posted, PostError> {
        let (qp_type, (engine, request)) = (self.qp_type, self.stage(request));
        // SAFETY: the caller's promise.
        unsafe { engine.post(qp_type, &request) }
    }

    #[inline(always)]
    unsafe fn ring(&mut self, last: Option<Posted>) -> Result<(), PostError> {
        // SAFETY: the caller's promise.
        unsafe { self.engine.ring(last) }
    }

    #[inline(always)]
    unsafe fn post_and_ring(&mut self, _: QpType, request: &Request<'_>) -> Result<(), PostError> {
        let (qp_type, (engine, request)) = (self.qp_type, self.stage(request));
        // SAFETY: the caller's promise.
        unsafe { engine.post_and_ring(qp_type, &request) }
    }

    fn restart(&mut self) {
        self.engine.restart();
    }
}

#[derive(Debug)]
pub struct RecvQueue {
    engine: Box<dyn RecvEngine>,
    sges: Room<Sge>,
}

impl RecvQueue {
    pub(super) fn new(engine: impl RecvEngine, max_sge: u32) -> Self {
        Self { engine: Box::new(engine), sges: Room::new(max_sge) }
    }
}

impl RecvEngine for RecvQueue {
    #[inline(always)]
    unsafe fn post(&mut self, wr_id: u64, sges: &[Sge]) -> Result<(), PostError> {
        // SAFETY: the caller's promise.
        unsafe { self.engine.post(wr_id, self.sges.copy(sges)) }
    }

    #[inline(always)]
    fn ring(&mut self) {
        self.engine.ring();
    }

    #[inline(always)]
    unsafe fn post_and_ring(&mut self, wr_id: u64, sges: &[Sge]) -> Result<(), PostError> {
        // SAFETY: the caller's promise.
        unsafe { self.engine.post_and_ring(wr_id, self.sges.copy(sges)) }
    }

    fn start(&mut self) {
        self.engine.start();
    }

    fn restart(&mut self) {
        self.engine.restart();
    }
}

type Fetched = VecDeque<Result<Entry, Failure>>;

/// Fetches a batch with one call, and then delivers it.
#[derive(Debug)]
pub struct Cq {
    engine: Box<dyn ErasedCq>,
    /// Empty between polls, unless the caller's closure panicked.
    fetched: Fetched,
}

impl Cq {
    pub(super) fn new(engine: impl CqEngine) -> Self {
        Self { engine: Box::new(engine), fetched: Fetched::with_capacity(32) }
    }
}

impl CqEngine for Cq {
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
        self.fetched.retain(|entry| entry.map_or_else(|f| f.qp_num(), |e| e.qp_num) != qp_num);
        self.engine.purge(qp_num, gone);
    }

    fn purge_gone(&mut self, qp_nums: &HashSet<u32>) {
        self.fetched
            .retain(|entry| !qp_nums.contains(&entry.map_or_else(|f| f.qp_num(), |e| e.qp_num)));
        self.engine.purge_gone(qp_nums);
    }

    fn arm(&mut self, solicited_only: bool, events_read: u32) -> Result<()> {
        self.engine.arm(solicited_only, events_read)
    }

    fn resize(&mut self, entries: u32) -> Result<u32> {
        self.engine.resize(entries)
    }
}

/// [`CqEngine`] without its type parameters.
trait ErasedCq: Debug + Send + Sync {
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
    fn arm(&mut self, solicited_only: bool, events_read: u32) -> Result<()>;
    fn resize(&mut self, entries: u32) -> Result<u32>;
}

impl<E: CqEngine> ErasedCq for E {
    fn top_up(
        &mut self,
        fetched: &mut Fetched,
        fields: WcFlags,
        max: usize,
    ) -> Result<(), PollError> {
        let room = max.saturating_sub(fetched.len());
        self.poll(fields | WcFlags::QP_NUM, room, |entry| fetched.push_back(entry)).map(drop)
    }

    fn purge(&mut self, qp_num: u32, gone: bool) {
        CqEngine::purge(self, qp_num, gone);
    }

    fn purge_gone(&mut self, qp_nums: &HashSet<u32>) {
        CqEngine::purge_gone(self, qp_nums);
    }

    fn arm(&mut self, solicited_only: bool, events_read: u32) -> Result<()> {
        CqEngine::arm(self, solicited_only, events_read)
    }

    fn resize(&mut self, entries: u32) -> Result<u32> {
        CqEngine::resize(self, entries)
    }
}
