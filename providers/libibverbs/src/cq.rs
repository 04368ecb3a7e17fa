//! Completion queues, and keeping a dropped QP's completions from their owner.
//!
//! The library cannot remove entries from a CQ, and its providers differ in what they remove of
//! their own accord. So a purge takes everything out, and keeps the other QPs' entries in a backlog.

use std::cell::UnsafeCell;
use std::collections::{HashMap, HashSet, VecDeque};
use std::os::fd::AsRawFd;
use std::ptr;
use std::sync::{Arc, Mutex};

use rustix::io::Errno;
use verbs_abi::rdma_core::v65::*;
use verbs_core::fields::Selection;
use verbs_core::provider::{CqEngine, CqSpec, Decoded, Entry};
use verbs_core::{Failure, PollError, Result, WcFlags};

use crate::context::{Context, as_context, extended_op, lacks, lock};
use crate::driver::Driver;
use crate::library::{Raw, done, made};
use crate::tagged::TaggedReceives;
use crate::wc::{self, BATCH, Source};

const CREATE: &str = "create a CQ";

/// An entry, with the QP that it names.
type Taken = (u32, Decoded);

/// What a CQ's owner shares with whoever creates and destroys its QPs.
#[derive(Debug)]
pub struct SharedCq {
    pub(crate) raw: Raw<ibv_cq>,
    source: Source,
    driver: Driver,
    state: Mutex<State>,
    _channel: Option<Box<Channel>>,
}

#[derive(Debug, Default)]
struct State {
    /// Older than anything in the library's CQ.
    backlog: VecDeque<Taken>,
    /// The QPs that are purged and not yet destroyed. One that could only be put in the error
    /// state may go on flushing.
    stopped: HashSet<u32>,
    /// By their tags.
    tagged: HashMap<u64, Arc<TaggedReceives>>,
}

/// The struct by which the library knows a CQ's channel. It counts references in there.
#[derive(Debug)]
struct Channel(UnsafeCell<ibv_comp_channel>);

// SAFETY: only the library touches it, under its context's lock.
unsafe impl Send for Channel {}
// SAFETY: as above.
unsafe impl Sync for Channel {}

impl SharedCq {
    pub(crate) fn create(context: &Context, spec: &CqSpec<'_>) -> Result<Self> {
        let owned_channel = spec.channel.map(|fd| {
            let channel =
                ibv_comp_channel { context: context.raw.get(), fd: fd.as_raw_fd(), refcnt: 0 };
            Box::new(Channel(channel.into()))
        });
        let channel = owned_channel.as_ref().map_or(ptr::null_mut(), |channel| channel.0.get());
        let (cqe, cq_context, comp_vector) = (spec.entries, as_context(spec.id), spec.vector);
        let (raw, source) = if spec.fields.contains(WcFlags::TIMESTAMP) {
            let create = extended_op!(context, create_cq_ex).ok_or_else(|| lacks(CREATE))?;
            let wc_flags = ibv_create_cq_wc_flags((spec.fields | WcFlags::QP_NUM).bits().into());
            let mut attr = ibv_cq_init_attr_ex {
                cqe,
                cq_context,
                channel,
                comp_vector,
                wc_flags,
                ..Default::default()
            };
            // SAFETY: the context is open, and the channel stays where it is for the CQ's life.
            (unsafe { create(context.raw.get(), &mut attr) }.cast(), Source::Extended(wc_flags))
        } else {
            let source = Source::Classic(context.ops().poll_cq.ok_or_else(|| lacks(CREATE))?);
            let create = context.library.ibv_create_cq;
            // SAFETY: as above.
            (
                unsafe {
                    create(context.raw.get(), cqe as i32, cq_context, channel, comp_vector as i32)
                },
                source,
            )
        };
        let (raw, driver) = (made(CREATE, raw)?, context.driver);
        Ok(Self { raw, source, driver, state: Mutex::default(), _channel: owned_channel })
    }

    pub(crate) fn capacity(&self) -> u32 {
        // SAFETY: the CQ is live, and its size changes only under its lock here.
        unsafe { (*self.raw.get()).cqe as u32 }
    }

    /// Moves up to `max` entries to the backlog, and says whether the library may have more.
    fn fetch(&self, State { backlog, stopped, tagged }: &mut State, max: usize) -> bool {
        let take = |wc: &ibv_wc, timestamp| {
            let receives = if tagged.is_empty() { None } else { tagged.get(&wc.wr_id) };
            let wc = &receives.map_or(*wc, |receives| receives.complete(wc));
            if stopped.is_empty() || !stopped.contains(&wc.qp_num) {
                backlog.push_back((wc.qp_num, wc::decode(wc, timestamp, self.driver)));
            }
        };
        // SAFETY: the CQ is live, and was made for this source.
        match unsafe { self.source.poll(self.raw.get(), max, take) } {
            Ok(count) => count == max.min(BATCH),
            // So the library's efa drops a late flush of a QP that is destroyed.
            Err(PollError::Provider(status))
                if self.driver == Driver::Efa && status == -Errno::INVAL.raw_os_error() =>
            {
                true
            }
            Err(error) => {
                backlog.push_back((u32::MAX, Err(error)));
                false
            }
        }
    }

    /// Removes every entry that a QP has had so far.
    fn remove(&self, state: &mut State, qp_num: u32) {
        self.remove_where(state, |of| of == qp_num);
    }

    fn remove_where(&self, state: &mut State, is_purged: impl Fn(u32) -> bool) {
        // Other QPs may keep it from ever being empty. What it held at first is out after this.
        for _ in 0..=self.capacity() as usize / BATCH {
            if !self.fetch(state, BATCH) {
                break;
            }
        }
        state.backlog.retain(|(of, _)| !is_purged(*of));
    }

    /// Calls `destroy` on a QP, and removes its last entries before the number's next owner can be
    /// attached to either CQ.
    pub(crate) fn forget_qp(
        cqs: &[Arc<Self>; 2],
        qp_num: u32,
        destroy: impl FnOnce() -> i32,
    ) -> i32 {
        let mut cqs = Vec::from_iter(cqs);
        cqs.sort_by_key(|cq| Arc::as_ptr(cq));
        cqs.dedup_by_key(|cq| Arc::as_ptr(cq));
        let mut locked: Vec<_> = cqs.into_iter().map(|cq| (cq, lock(&cq.state))).collect();
        // Some providers can make nothing of an entry once its QP is gone.
        locked.iter_mut().for_each(|(cq, state)| cq.remove(state, qp_num));
        let status = destroy();
        for (cq, state) in locked.iter_mut().filter(|_| status == 0) {
            cq.remove(state, qp_num);
            state.stopped.remove(&qp_num);
            state.tagged.retain(|_, receives| receives.qp_num != qp_num);
        }
        status
    }

    /// Waits until no destruction of an earlier QP of the same number can be under way.
    pub(crate) fn attach(&self) {
        drop(lock(&self.state));
    }

    /// From now on, mends the completions of these receives.
    pub(crate) fn expect(&self, receives: Arc<TaggedReceives>) {
        lock(&self.state).tagged.insert(receives.tag, receives);
    }
}

/// The polling end of a CQ.
#[derive(Debug)]
pub struct Cq {
    context: Arc<Context>,
    shared: Arc<SharedCq>,
    /// Taken from the backlog, so that no lock is held while the caller's closure runs.
    ready: VecDeque<Taken>,
}

impl Cq {
    pub(crate) fn new(context: Arc<Context>, shared: Arc<SharedCq>) -> Self {
        Self { context, shared, ready: VecDeque::with_capacity(BATCH) }
    }

    /// Makes `max` entries ready, if there are as many.
    fn top_up(&mut self, max: usize) {
        let (wanted, state) =
            (max.saturating_sub(self.ready.len()), &mut *lock(&self.shared.state));
        while let missing @ 1.. = wanted.saturating_sub(state.backlog.len())
            && self.shared.fetch(state, missing)
        {}
        self.ready.extend(state.backlog.drain(..wanted.min(state.backlog.len())));
    }
}

impl CqEngine for Cq {
    fn poll(
        &mut self,
        _: impl Selection,
        max: usize,
        mut deliver: impl FnMut(Result<Entry, Failure>),
    ) -> Result<usize, PollError> {
        self.top_up(max);
        for count in 0..max {
            let next = self.ready.pop_front_if(|(_, decoded)| decoded.is_ok() || count == 0);
            let Some((_, decoded)) = next else { return Ok(count) };
            deliver(decoded?);
        }
        Ok(max)
    }

    fn purge(&mut self, qp_num: u32, gone: bool) {
        self.ready.retain(|(of, _)| *of != qp_num);
        let state = &mut *lock(&self.shared.state);
        state.stopped.extend(gone.then_some(qp_num));
        self.shared.remove(state, qp_num);
    }

    fn purge_gone(&mut self, qp_nums: &HashSet<u32>) {
        self.ready.retain(|(of, _)| !qp_nums.contains(of));
        let state = &mut *lock(&self.shared.state);
        state.stopped.extend(qp_nums);
        self.shared.remove_where(state, |of| qp_nums.contains(&of));
    }

    fn arm(&mut self, solicited_only: bool, _: u32) -> Result<()> {
        const VERB: &str = "arm a CQ";
        let arm = self.context.ops().req_notify_cq.ok_or_else(|| lacks(VERB))?;
        // SAFETY: the CQ is live.
        done(VERB, unsafe { arm(self.shared.raw.get(), solicited_only.into()) })
    }

    fn resize(&mut self, entries: u32) -> Result<u32> {
        let _alone = lock(&self.shared.state);
        // SAFETY: the CQ is live.
        let status =
            unsafe { (self.context.library.ibv_resize_cq)(self.shared.raw.get(), entries as i32) };
        done("resize a CQ", status).map(|()| self.shared.capacity())
    }
}
