//! What a CQ shares with its QPs, and keeping a dropped QP's completions from their owner.
//!
//! The library cannot remove entries from a CQ, and its providers differ in what they remove of
//! their own accord. So a purge takes everything out, and keeps the other QPs' entries in a backlog.

use std::cell::UnsafeCell;
use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use verbs_abi::rdma_core::v65::*;
use verbs_core::internal::lock;
use verbs_core::provider::Decoded;
use verbs_core::ring_kit::SrqIds;
use verbs_core::{Failure, Status};

use crate::driver::Driver;
use crate::library::Raw;
use crate::tagged::TaggedReceives;
use crate::wc::{self, BATCH, Source};

/// How long a failed QP may take to flush, where it cannot be destroyed before that.
const FLUSH_TIME: Duration = Duration::from_secs(2);

/// How many of a QP's requests the library has yet to give a completion for.
#[derive(Debug, Default)]
pub(crate) struct Unfinished(AtomicU32);

impl Unfinished {
    pub(crate) fn add_one(&self) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }
}

/// An entry, with the QP that it names.
#[derive(Debug)]
pub(crate) struct Taken {
    pub(crate) qp_num: u32,
    /// Its id, if it is a receive of an SRQ.
    pub(crate) srq_receive: Option<u64>,
    pub(crate) decoded: Decoded,
}

/// What a CQ's owner shares with whoever creates and destroys its QPs.
#[derive(Debug)]
pub struct SharedCq {
    pub(crate) raw: Raw<ibv_cq>,
    source: Source,
    driver: Driver,
    srq_ids: Arc<SrqIds>,
    pub(crate) state: Mutex<State>,
    _channel: Option<Box<Channel>>,
}

#[derive(Debug, Default)]
pub(crate) struct State {
    /// Older than anything in the library's CQ.
    pub(crate) backlog: VecDeque<Taken>,
    /// The QPs that are purged and not yet destroyed. One that could only be put in the error
    /// state may go on flushing.
    pub(crate) stopped: HashSet<u32>,
    /// By their tags.
    tagged: HashMap<u64, Arc<TaggedReceives>>,
    /// By QP number, if the driver [needs it](Driver::misplaces_late_flushes).
    unfinished: HashMap<u32, Arc<Unfinished>>,
}

/// The struct by which the library knows a CQ's channel. It counts references in there.
#[derive(Debug)]
pub(crate) struct Channel(pub(crate) UnsafeCell<ibv_comp_channel>);

// SAFETY: only the library touches it, under its context's lock.
unsafe impl Send for Channel {}
// SAFETY: we never read it, and the library writes it only under its context's lock.
unsafe impl Sync for Channel {}

impl SharedCq {
    pub(crate) fn new(
        raw: Raw<ibv_cq>,
        source: Source,
        (driver, srq_ids): (Driver, Arc<SrqIds>),
        channel: Option<Box<Channel>>,
    ) -> Self {
        Self { raw, source, driver, srq_ids, state: Mutex::default(), _channel: channel }
    }

    pub(crate) fn capacity(&self) -> u32 {
        // SAFETY: the CQ is live, and its size changes only under its lock here.
        unsafe { (*self.raw.get()).cqe as u32 }
    }

    /// Moves up to `max` entries to the backlog, and says whether the library may have more.
    pub(crate) fn fetch(&self, state: &mut State, max: usize) -> bool {
        let State { backlog, stopped, tagged, unfinished } = state;
        let take = |wc: &ibv_wc, timestamp| {
            if let Some(requests) = unfinished.get(&wc.qp_num) {
                requests.0.fetch_sub(1, Ordering::Relaxed);
            }
            let receives = if tagged.is_empty() { None } else { tagged.get(&wc.wr_id) };
            let mut wc = receives.map_or(*wc, |receives| receives.complete(wc));
            let srq_receive = self.srq_ids.take(wc.wr_id);
            wc.wr_id = srq_receive.unwrap_or(wc.wr_id);
            let decoded = match (!stopped.is_empty() && stopped.contains(&wc.qp_num), srq_receive) {
                (false, _) => wc::decode(&wc, timestamp, self.driver),
                (true, Some(wr_id)) => Ok(Err(Failure::new(wr_id, wc.qp_num, Status::Flushed, 0))),
                (true, None) => return,
            };
            backlog.push_back(Taken { qp_num: wc.qp_num, srq_receive, decoded });
        };
        // SAFETY: the CQ is live, and was made for this source.
        match unsafe { self.source.poll(self.raw.get(), max, take) } {
            Ok(count) => count == max.min(BATCH),
            Err(error) => {
                backlog.push_back(Taken {
                    qp_num: u32::MAX,
                    srq_receive: None,
                    decoded: Err(error),
                });
                false
            }
        }
    }

    /// Removes every entry that a QP has had so far.
    pub(crate) fn remove(&self, state: &mut State, qp_num: u32) {
        self.remove_where(state, |of| of == qp_num);
    }

    pub(crate) fn remove_where(&self, state: &mut State, is_purged: impl Fn(u32) -> bool) {
        self.fetch_all(state);
        // verbs-core has asked for an SRQ's receives already. Those that came later are not lost.
        state.backlog.retain(|taken| !is_purged(taken.qp_num) || taken.srq_receive.is_some());
    }

    /// Does the same as `remove`, but looks through the backlog only if the QP has not been purged.
    fn remove_last(&self, state: &mut State, qp_num: u32) {
        match state.stopped.contains(&qp_num) {
            true => self.fetch_all(state),
            false => self.remove(state, qp_num),
        }
    }

    /// Moves to the backlog all that the library has now.
    pub(crate) fn fetch_all(&self, state: &mut State) {
        // Other QPs may keep it from ever being empty. What it held at first is out after this.
        for _ in 0..=self.capacity() as usize / BATCH {
            if !self.fetch(state, BATCH) {
                break;
            }
        }
    }

    /// Calls `destroy` on a QP, and removes its last entries before the number's next owner can be
    /// attached to either CQ. It fails if it `awaits_flushes`, and those do not all come.
    pub(crate) fn forget_qp(
        cqs: &[Arc<Self>; 2],
        qp_num: u32,
        awaits_flushes: bool,
        destroy: impl FnOnce() -> i32,
    ) -> i32 {
        let mut cqs = Vec::from_iter(cqs);
        cqs.sort_by_key(|cq| Arc::as_ptr(cq));
        cqs.dedup_by_key(|cq| Arc::as_ptr(cq));
        let mut locked: Vec<_> = cqs.into_iter().map(|cq| (cq, lock(&cq.state))).collect();
        let start = Instant::now();
        loop {
            // Some providers can make nothing of an entry once its QP is gone.
            locked.iter_mut().for_each(|(cq, state)| cq.remove_last(state, qp_num));
            let requests = locked[0].1.unfinished.get(&qp_num).filter(|_| awaits_flushes);
            match requests.map_or(0, |requests| requests.0.load(Ordering::Relaxed)) {
                0 => break,
                _ if start.elapsed() > FLUSH_TIME => return Errno::BUSY.raw_os_error(),
                _ => thread::yield_now(),
            }
        }
        let status = destroy();
        for (cq, state) in locked.iter_mut().filter(|_| status == 0) {
            cq.remove_last(state, qp_num);
            state.stopped.remove(&qp_num);
            state.unfinished.remove(&qp_num);
            state.tagged.retain(|_, receives| receives.qp_num != qp_num);
        }
        status
    }

    /// Waits until no destruction of an earlier QP of the same number can be under way.
    pub(crate) fn attach(&self, qp_num: u32, requests: Option<Arc<Unfinished>>) {
        lock(&self.state).unfinished.extend(requests.map(|requests| (qp_num, requests)));
    }

    /// From now on, mends the completions of these receives.
    pub(crate) fn expect(&self, receives: Arc<TaggedReceives>) {
        lock(&self.state).tagged.insert(receives.tag, receives);
    }
}
