//! Completion queues.

mod builder;
pub(crate) mod channel;
pub(crate) mod notice;
mod poll;

use std::collections::{HashMap, VecDeque};
use std::fmt::{self, Debug};
use std::sync::Arc;
use std::sync::atomic::Ordering;

pub use builder::CqBuilder;
pub use channel::CompletionChannel;
pub use poll::PollVariant;

use self::notice::{CqShared, Retired};
use super::{Level, Object, Raw};
use crate::contract::{CqEngine, Provider};
use crate::values::fields::{Selection, Standard};
use crate::values::{Failure, ObjectId, Result, Status, WcFlags, at_most};

/// The most completions delivered before the device is told that their slots are free. A CQ has
/// this many slots more than it admits to, so that reposting from within a poll cannot overrun it.
const BURST: u32 = 32;

/// A completion queue. It has one owner, who polls it without a lock.
///
/// `F` says which fields of a completion are decoded. It is a type from [`fields`](crate::fields),
/// or [`WcFlags`] for a set that is chosen at run time. `L` is the [`Level`] of the CQ and of its
/// QPs.
///
/// It corresponds to `ibv_cq` and `ibv_cq_ex` in C.
///
/// # Examples
///
/// ```
/// use verbs_core::fields::{QpNum, Timestamp};
///
/// # let simulator = verbs_sim::Simulator::new("sim:mlx5")?;
/// # let device = verbs_core::Device::<verbs_mlx5::Mlx5>::open(&simulator.device_info())?;
/// # let pd = device.alloc_pd()?;
/// # let target = pd.alloc_mr_with(4096, verbs_core::Access::REMOTE_WRITE)?;
/// let mut cq = device.cq(256).fields::<(QpNum, Timestamp)>().create()?;
/// let new = || pd.rc_qp(cq.handle()).create();
/// let (mut qp, _peer) = new()?.connect_pair(new()?)?;
/// # unsafe { qp.send_queue().post(verbs_core::Request::write(7, &[], target.remote())) }?;
/// # simulator.step();
///
/// // After a request has been posted:
/// let count = cq.poll(16, |outcome| match outcome {
///     Ok(wc) => println!("{} completed on QP {} at {}", wc.wr_id(), wc.qp_num(), wc.timestamp()),
///     Err(failure) => eprintln!("{failure}"),
/// })?;
/// assert_eq!(count, 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[repr(align(64))] // A poller shares no cache line with a poster whose queue lies beside it.
#[doc(alias = "ibv_cq")]
#[doc(alias = "ibv_cq_ex")]
pub struct Cq<P: Provider, F = Standard, L: Level = Raw> {
    engine: P::Cq,
    fields: F,
    variant: PollVariant,
    entries: u32,
    max_entries: u32,
    pub(crate) handle: CqHandle<P, L>,
    flushed: Flushed,
}

/// The receives of an SRQ whose completions were purged, and that polls report as flushed.
#[derive(Default)]
struct Flushed {
    waiting: VecDeque<Failure>,
    /// The QP of each, after those of some that were delivered. No other has its number meanwhile.
    qps: VecDeque<Arc<Object>>,
}

/// A reference to a CQ, which is what a QP is created with. It can be cloned and sent to any
/// thread.
pub struct CqHandle<P: Provider, L: Level = Raw> {
    pub(crate) link: Arc<P::CqLink>,
    pub(crate) shared: Arc<CqShared>,
    pub(crate) level: L::Cq,
}

impl<P: Provider, L: Level> Clone for CqHandle<P, L> {
    fn clone(&self) -> Self {
        Self { link: self.link.clone(), shared: self.shared.clone(), level: self.level.clone() }
    }
}

impl<P: Provider, L: Level> CqHandle<P, L> {
    /// Returns the id by which events name the CQ.
    pub fn id(&self) -> ObjectId {
        self.shared.id
    }
}

impl<P: Provider, F: Selection, L: Level> Cq<P, F, L> {
    /// Returns the handle with which QPs are created on this CQ.
    pub fn handle(&self) -> CqHandle<P, L> {
        self.handle.clone()
    }

    /// Returns the id by which events name the CQ.
    pub fn id(&self) -> ObjectId {
        self.handle.id()
    }

    /// Returns how many completions may be outstanding without overrunning the CQ.
    pub fn capacity(&self) -> u32 {
        self.entries.saturating_sub(BURST)
    }

    /// Returns the fields that it was created for and that its device has. The getter of a field
    /// that was asked for and is not among these gives `None`.
    pub fn available_fields(&self) -> WcFlags {
        self.fields.flags() & self.engine.fields()
    }

    /// Returns the poll routine that was chosen for it.
    ///
    /// `rdma-verbs` calls libibverbs and registered providers through a pointer, and tells them the
    /// fields at run time. Their routine is always [`General`](PollVariant::General).
    pub fn variant(&self) -> PollVariant {
        if self.engine.is_specialised() { self.variant } else { PollVariant::General }
    }

    /// Asks for one event on the CQ's channel, at the next completion. Poll once more after arming,
    /// since a completion that arrived earlier need not raise an event.
    ///
    /// It corresponds to `ibv_req_notify_cq` in C.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](crate::ErrorKind::Unsupported) if the provider's CQs raise no events, or the
    /// kernel's error, as [`Error::os`](crate::Error::os) classifies it.
    #[doc(alias = "ibv_req_notify_cq")]
    pub fn arm(&mut self) -> Result<()> {
        self.engine.arm(false, self.handle.shared.events_read.load(Ordering::Relaxed))
    }

    /// Does the same as [`arm`](Self::arm), but only a solicited receive or a failure raises the
    /// event.
    ///
    /// # Errors
    ///
    /// The same as [`arm`](Self::arm), and [`Unsupported`](crate::ErrorKind::Unsupported) on efa.
    pub fn arm_solicited(&mut self) -> Result<()> {
        self.engine.arm(true, self.handle.shared.events_read.load(Ordering::Relaxed))
    }
}

impl<P: Provider, F: Selection> Cq<P, F, Raw> {
    /// Changes the capacity to at least `entries`, and keeps the completions that are waiting.
    ///
    /// It corresponds to `ibv_resize_cq` in C.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](crate::ErrorKind::Unsupported) if the device's CQs have a fixed size,
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if `entries` is beyond its limit or too few
    /// for what is waiting, and [`LockedMemory`](crate::ErrorKind::LockedMemory) if the new ring
    /// exceeds the limit on locked memory.
    #[doc(alias = "ibv_resize_cq")]
    pub fn resize(&mut self, entries: u32) -> Result<()> {
        let entries = with_headroom("resize a CQ", entries, self.max_entries)?;
        self.entries = self.engine.resize(entries)?;
        Ok(())
    }
}

impl<P: Provider, F, L: Level> Cq<P, F, L> {
    /// Purges the QPs that were dropped, and only then lets them be destroyed. Says whether flushed
    /// receives are waiting.
    pub(crate) fn purge_retired(&mut self) -> bool {
        let retired = self.handle.shared.take_retired();
        self.reclaim(retired.iter().filter(|qp| qp.has_srq).map(|qp| (qp.qp_num, &qp.object)));
        self.purge_all(&retired);
        drop(retired);
        self.has_flushed()
    }

    /// Whether flushed receives are waiting. The next poll then attends to them too.
    fn has_flushed(&mut self) -> bool {
        let Flushed { waiting, qps } = &mut self.flushed;
        qps.drain(..qps.len() - waiting.len());
        if !waiting.is_empty() {
            self.handle.shared.raise_attention();
        }
        !waiting.is_empty()
    }

    /// The same for one who is not the CQ's poller.
    #[cfg(feature = "tokio")]
    pub(crate) fn purge_for_owner(&mut self) {
        self.purge_retired();
        self.handle.shared.remind_of_deferred();
    }

    /// Turns the waiting completions of these QPs' SRQ receives into flushed ones.
    fn reclaim<'q>(&mut self, qps: impl Iterator<Item = (u32, &'q Arc<Object>)>) {
        let qps: HashMap<_, _> = qps.collect();
        if qps.is_empty() {
            return;
        }
        let receives = self.engine.take_shared_receives(&qps.keys().copied().collect());
        for (qp_num, wr_id) in receives.into_iter().filter(|(qp_num, _)| qps.contains_key(qp_num)) {
            self.flushed.waiting.push_back(Failure::new(wr_id, qp_num, Status::Flushed, 0));
            self.flushed.qps.push_back(Arc::clone(qps[&qp_num]));
        }
    }

    fn purge_all(&mut self, retired: &[Arc<Retired>]) {
        match retired {
            [] => {}
            [only] => self.engine.purge(only.qp_num, true),
            several => self.engine.purge_gone(&several.iter().map(|qp| qp.qp_num).collect()),
        }
    }
}

impl<P: Provider, F, L: Level> Drop for Cq<P, F, L> {
    fn drop(&mut self) {
        // QPs that outlive their CQ's owner have nobody to wait for.
        self.purge_all(&self.handle.shared.close());
    }
}

fn with_headroom(verb: &'static str, entries: u32, max_entries: u32) -> Result<u32> {
    at_most(verb, "entries", entries, max_entries.saturating_sub(BURST))?;
    Ok(entries + BURST)
}

/// The CQs of a QP, as [`Qp::reset`](crate::Qp::reset) borrows them: `&mut cq`, or `(&mut send_cq,
/// &mut recv_cq)`. Each may be a [`Cq`] or an `AsyncCq`.
pub trait CqsOfQp: sealed::Purge {}

impl<T: sealed::Purge> CqsOfQp for T {}

pub(crate) mod sealed {
    use super::{Arc, Cq, CqEngine, Level, Object, ObjectId, Provider};

    /// A QP in the reset state. Anyone can call the methods of a sealed trait, but only this crate
    /// can make one of these, and so nobody can purge a QP that is at work.
    #[derive(Debug)]
    pub struct ResetQp {
        pub(crate) number: u32,
        pub(crate) cqs: [ObjectId; 2],
        /// The QP, if it takes its receives from an SRQ.
        pub(crate) with_srq: Option<Arc<Object>>,
    }

    pub trait Purge {
        fn includes(&self, cq: ObjectId) -> bool;
        /// Purges a QP from those of these CQs that are its own.
        fn purge(&mut self, qp: &ResetQp);
    }

    impl<P: Provider, F, L: Level> Purge for &mut Cq<P, F, L> {
        fn includes(&self, cq: ObjectId) -> bool {
            self.handle.id() == cq
        }

        fn purge(&mut self, qp: &ResetQp) {
            if qp.cqs.contains(&self.handle.id()) {
                self.reclaim(qp.with_srq.iter().map(|object| (qp.number, object)));
                self.engine.purge(qp.number, false);
                if self.has_flushed() {
                    self.handle.shared.wake();
                }
            }
        }
    }

    impl<A: Purge, B: Purge> Purge for (A, B) {
        fn includes(&self, cq: ObjectId) -> bool {
            self.0.includes(cq) || self.1.includes(cq)
        }

        fn purge(&mut self, qp: &ResetQp) {
            self.0.purge(qp);
            self.1.purge(qp);
        }
    }
}

impl<P: Debug + Provider, F: Debug, L: Debug + Level> Debug for Cq<P, F, L>
where
    P::Cq: Debug,
{
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cq")
            .field("id", &self.handle.id())
            .field("capacity", &self.entries.saturating_sub(BURST))
            .field("variant", &format_args!("{}", self.variant))
            .finish_non_exhaustive()
    }
}

impl<P: Debug + Provider, L: Debug + Level> Debug for CqHandle<P, L>
where
    P::CqLink: Debug,
    L::Cq: Debug,
{
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CqHandle").field("id", &self.id()).finish_non_exhaustive()
    }
}
