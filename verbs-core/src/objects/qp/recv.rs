//! Posting receives.
#![allow(unsafe_code)] // Posting lends memory to the device.

use std::fmt::{self, Debug};
use std::hint::assert_unchecked;
use std::sync::Arc;

use super::QpHandle;
use super::handle::Shared;
use crate::contract::{Provider, RecvEngine};
use crate::objects::{Level, Raw};
use crate::values::{PostError, Sge, ensure_sges};

/// A provider's receive queue or SRQ, with the limit that requests are held to.
pub(crate) struct Receiver<E> {
    engine: E,
    max_sge: u32,
}

impl<E> Debug for Receiver<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Receiver").field("max_sge", &self.max_sge).finish_non_exhaustive()
    }
}

impl<E> Receiver<E> {
    pub(crate) fn new(engine: E, max_sge: u32) -> Self {
        Self { engine, max_sge }
    }

    /// # Safety
    ///
    /// The SGEs' memory must not be touched until the request completes.
    #[inline(always)]
    pub(crate) unsafe fn post_and_ring(&mut self, wr_id: u64, sges: &[Sge]) -> Result<(), PostError>
    where
        E: RecvEngine,
    {
        ensure_sges(sges.len(), &self.max_sge)?;
        // SAFETY: the SGEs were counted just now, and the caller keeps their memory untouched.
        unsafe { self.engine.post_and_ring(wr_id, sges) }
    }
}

/// The receive queue of a QP. It has one owner, who posts to it without a lock.
///
/// # Examples
///
/// ```
/// # let simulator = verbs_sim::Simulator::new("sim:mlx5")?;
/// # let device = verbs_core::Device::<verbs_mlx5::Mlx5>::open(&simulator.device_info())?;
/// # let pd = device.alloc_pd()?;
/// # let mut cq = device.cq(256).create()?;
/// # let new = || pd.rc_qp(cq.handle()).create();
/// # let (mut qp, mut peer) = new()?.connect_pair(new()?)?;
/// let inbox = pd.alloc_mr(8 * 512)?;
/// let mut batch = qp.recv_queue().batch();
/// for nth in 0..8 {
///     // SAFETY: each part of `inbox` is left alone until its receive has completed.
///     unsafe { batch.post(nth as u64, &[inbox.sge(nth * 512..(nth + 1) * 512)]) }?;
/// }
/// batch.ring();
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct RecvQueue<P: Provider, L: Level = Raw> {
    /// `None` with an SRQ.
    receiver: Option<Receiver<P::RecvQueue>>,
    pub(crate) level: L::Queue,
    pub(super) qp: Arc<Shared<P>>,
}

impl<P: Provider, L: Level> RecvQueue<P, L> {
    /// `depth` is what the level was asked for.
    pub(super) fn new(
        receiver: Option<Receiver<P::RecvQueue>>,
        (level, depth): (L::Queue, u32),
        qp: Arc<Shared<P>>,
    ) -> Self {
        let is_refusing = L::POSTS_WITHOUT_QUEUE || depth == 0;
        assert!(is_refusing || receiver.is_some(), "the provider made no receive queue");
        Self { receiver, level, qp }
    }

    pub(super) fn engine(&mut self) -> Option<&mut P::RecvQueue> {
        self.receiver.as_mut().map(|receiver| &mut receiver.engine)
    }

    /// Returns the QP that it belongs to.
    #[inline]
    pub fn qp(&self) -> &QpHandle {
        &self.qp.handle
    }

    /// Starts a batch of receives, which the device is told of all at once.
    #[inline(always)]
    pub fn batch(&mut self) -> RecvBatch<'_, P::RecvQueue, L> {
        RecvBatch { receiver: self.receiver.as_mut(), level: &mut self.level }
    }

    /// # Safety
    ///
    /// As for the raw [`RecvBatch::post`].
    #[inline(always)]
    pub(crate) unsafe fn post_raw(&mut self, wr_id: u64, sges: &[Sge]) -> Result<(), PostError> {
        // SAFETY: `new` has checked that only a queue of no depth has none, and such a level refuses
        // that QP's receives before it gets here.
        unsafe { assert_unchecked(L::POSTS_WITHOUT_QUEUE || self.receiver.is_some()) };
        let receiver = self.receiver.as_mut().ok_or(PostError::NoReceiveQueue)?;
        // SAFETY: the caller keeps the SGEs' memory untouched until the request completes.
        unsafe { receiver.post_and_ring(wr_id, sges) }
    }
}

impl<P: Provider> RecvQueue<P, Raw> {
    /// Posts one receive, which fills its SGEs in order.
    ///
    /// It corresponds to `ibv_post_recv` in C.
    ///
    /// # Errors
    ///
    /// The same as [`RecvBatch::post`].
    ///
    /// # Safety
    ///
    /// As for [`RecvBatch::post`].
    #[inline(always)]
    #[doc(alias = "ibv_post_recv")]
    pub unsafe fn post(&mut self, wr_id: u64, sges: &[Sge]) -> Result<(), PostError> {
        // SAFETY: the caller keeps the SGEs' memory untouched until the request completes.
        unsafe { self.post_raw(wr_id, sges) }
    }
}

/// A batch of receives, which the device is told of when the batch is dropped.
///
/// A function can take the batch of either a QP or an SRQ as `&mut RecvBatch<impl RecvEngine>`.
#[derive(Debug)]
pub struct RecvBatch<'q, E: RecvEngine, L: Level = Raw> {
    receiver: Option<&'q mut Receiver<E>>,
    pub(crate) level: &'q mut L::Queue,
}

impl<E: RecvEngine, L: Level> RecvBatch<'_, E, L> {
    /// Tells the device of the receives, as dropping the batch does.
    #[inline(always)]
    pub fn ring(self) {}

    /// # Safety
    ///
    /// As for the raw [`RecvBatch::post`].
    #[inline(always)]
    pub(crate) unsafe fn post_raw(&mut self, wr_id: u64, sges: &[Sge]) -> Result<(), PostError> {
        let receiver = self.receiver.as_mut().ok_or(PostError::NoReceiveQueue)?;
        ensure_sges(sges.len(), &receiver.max_sge)?;
        // SAFETY: the SGEs were counted just now, and the caller keeps the SGEs' memory untouched
        // until the request completes.
        unsafe { receiver.engine.post(wr_id, sges) }
    }
}

impl<'q, E: RecvEngine, L: Level> RecvBatch<'q, E, L> {
    #[inline(always)]
    pub(crate) fn at_level(receiver: &'q mut Receiver<E>, level: &'q mut L::Queue) -> Self {
        Self { receiver: Some(receiver), level }
    }
}

impl<'q, E: RecvEngine> RecvBatch<'q, E, Raw> {
    #[inline(always)]
    pub(crate) fn new(receiver: &'q mut Receiver<E>) -> Self {
        // A box of nothing allocates nothing.
        Self::at_level(receiver, Box::leak(Box::new(())))
    }

    /// Adds a receive, which fills its SGEs in order.
    ///
    /// # Errors
    ///
    /// [`PostError::QueueFull`](crate::PostError::QueueFull),
    /// [`PostError::TooManySges`](crate::PostError::TooManySges) or
    /// [`PostError::MessageTooLong`](crate::PostError::MessageTooLong), and
    /// [`PostError::NoReceiveQueue`](crate::PostError::NoReceiveQueue) if the QP uses an SRQ. The
    /// queue is then unchanged.
    ///
    /// # Safety
    ///
    /// The memory of the SGEs must not be touched until the receive has completed, or its QP is
    /// reset or dropped; on an SRQ, until the SRQ and all its QPs are. Where a vendor's option has
    /// the CPU deliver messages, that option adds to this contract.
    #[inline(always)]
    pub unsafe fn post(&mut self, wr_id: u64, sges: &[Sge]) -> Result<(), PostError> {
        // SAFETY: the caller keeps the SGEs' memory untouched until the request completes.
        unsafe { self.post_raw(wr_id, sges) }
    }
}

impl<E: RecvEngine, L: Level> Drop for RecvBatch<'_, E, L> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(receiver) = &mut self.receiver {
            receiver.engine.ring();
        }
    }
}

impl<P: Debug + Provider, L: Debug + Level> Debug for RecvQueue<P, L>
where
    P::RecvQueue: Debug,
    L::Queue: Debug,
{
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RecvQueue")
            .field("qp", &self.qp.handle)
            .field("depth", &self.qp.handle.caps.max_recv_wr)
            .finish_non_exhaustive()
    }
}
