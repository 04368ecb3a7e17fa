//! Creating and polling a CQ.

use std::collections::{HashSet, VecDeque};
use std::os::fd::AsRawFd;
use std::ptr;
use std::sync::Arc;

use verbs_abi::rdma_core::v65::*;
use verbs_core::fields::Selection;
use verbs_core::internal::lock;
use verbs_core::provider::{CqEngine, CqSpec, Entry};
use verbs_core::{Failure, PollError, Result, WcFlags};

use crate::context::{Context, as_context, extended_op, lacks};
use crate::library::{done, made};
use crate::shared_cq::{Channel, SharedCq, Taken};
use crate::wc::{BATCH, Source};

const CREATE: &str = "create a CQ";

pub(crate) fn create(context: &Context, spec: &CqSpec<'_>) -> Result<SharedCq> {
    let owned_channel = spec.channel.map(|fd| {
        let channel =
            ibv_comp_channel { context: context.raw.get(), fd: fd.as_raw_fd(), refcnt: 0 };
        Box::new(Channel(channel.into()))
    });
    let channel = owned_channel.as_ref().map_or(ptr::null_mut(), |channel| channel.0.get());
    let cqe = spec.entries;
    let cq_context = as_context(spec.id);
    let comp_vector = spec.vector;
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
        // SAFETY: the context is open, and the channel stays where it is for the CQ's life.
        (
            unsafe {
                create(context.raw.get(), cqe as i32, cq_context, channel, comp_vector as i32)
            },
            source,
        )
    };
    let device = (context.driver, context.srq_ids.clone());
    Ok(SharedCq::new(made(CREATE, raw)?, source, device, owned_channel))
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
        let wanted = max.saturating_sub(self.ready.len());
        let state = &mut *lock(&self.shared.state);
        while let missing @ 1.. = wanted.saturating_sub(state.backlog.len())
            && self.shared.fetch(state, missing)
        {}
        self.ready.extend(state.backlog.drain(..wanted.min(state.backlog.len())));
    }
}

impl CqEngine for Cq {
    #[inline(always)]
    fn fields(&self) -> WcFlags {
        self.context.driver.fields()
    }

    fn poll(
        &mut self,
        _: impl Selection,
        max: usize,
        mut deliver: impl FnMut(Result<Entry, Failure>),
    ) -> Result<usize, PollError> {
        self.top_up(max);
        for count in 0..max {
            // An entry that makes no sense waits until it is the first of a poll.
            let is_due =
                self.ready.front().is_some_and(|taken| taken.decoded.is_ok() || count == 0);
            let next = if is_due { self.ready.pop_front() } else { None };
            let Some(Taken { decoded, .. }) = next else { return Ok(count) };
            deliver(decoded?);
        }
        Ok(max)
    }

    fn purge(&mut self, qp_num: u32, gone: bool) {
        self.ready.retain(|taken| taken.qp_num != qp_num);
        let state = &mut *lock(&self.shared.state);
        state.stopped.extend(gone.then_some(qp_num));
        self.shared.remove(state, qp_num);
    }

    fn purge_gone(&mut self, qp_nums: &HashSet<u32>) {
        self.ready.retain(|taken| !qp_nums.contains(&taken.qp_num));
        let state = &mut *lock(&self.shared.state);
        state.stopped.extend(qp_nums);
        self.shared.remove_where(state, |of| qp_nums.contains(&of));
    }

    fn take_shared_receives(&mut self, qp_nums: &HashSet<u32>) -> Vec<(u32, u64)> {
        let state = &mut *lock(&self.shared.state);
        self.shared.fetch_all(state);
        let mut receives = Vec::new();
        for entries in [&mut self.ready, &mut state.backlog] {
            entries.retain(|taken| {
                let wr_id = taken.srq_receive.filter(|_| qp_nums.contains(&taken.qp_num));
                receives.extend(wr_id.map(|wr_id| (taken.qp_num, wr_id)));
                wr_id.is_none()
            });
        }
        receives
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
