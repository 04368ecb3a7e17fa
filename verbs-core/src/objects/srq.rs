//! Shared receive queues.
#![allow(unsafe_code)] // Posting lends memory to the device.

use std::fmt::{self, Debug};
use std::sync::{Arc, Mutex};

use super::{CqHandle, Object, Pd, Receiver, RecvBatch};
use crate::contract::Provider;
use crate::values::{
    Error, Hold, ObjectId, ObjectKind, PostError, Result, Sge, SrqSpec, at_most, lock,
};

const CREATE: &str = "create an SRQ";

/// A builder for a shared receive queue, which [`Pd::srq`](crate::Pd::srq) returns.
///
/// It corresponds to `ibv_srq_init_attr` in C.
#[derive(Debug)]
#[must_use]
#[doc(alias = "ibv_srq_init_attr")]
pub struct SrqBuilder<P> {
    pub(crate) pd: Pd<P>,
    pub(crate) depth: u32,
    sges: u32,
}

impl<P: Provider> SrqBuilder<P> {
    pub(crate) fn new(pd: &Pd<P>, depth: u32) -> Self {
        Self { pd: pd.clone(), depth, sges: 1 }
    }

    /// Sets the most SGEs that a request may have. The default is 1.
    pub fn sges(self, sges: u32) -> Self {
        Self { sges, ..self }
    }

    /// Creates an SRQ that takes no lock. All the QPs that use it must complete their receives on
    /// `cq`.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](crate::ErrorKind::Unsupported) if the device has no SRQs,
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if a size is beyond its limits, and
    /// [`LockedMemory`](crate::ErrorKind::LockedMemory) if the ring exceeds the limit on locked
    /// memory.
    pub fn create(self, cq: CqHandle<P>) -> Result<Srq<P>> {
        self.finish(Some(cq.id()), None)
    }

    /// Creates an SRQ with a lock. QPs on any CQs may use it, and any thread may post to it.
    ///
    /// # Errors
    ///
    /// The same as [`create`](Self::create).
    pub fn create_shared(self) -> Result<SharedSrq<P>> {
        let Srq { receiver, handle } = self.finish(None, None)?;
        Ok(SharedSrq { receiver: Mutex::new(receiver), handle })
    }

    /// `hold` is kept until the SRQ is destroyed.
    pub(crate) fn finish(self, only_cq: Option<ObjectId>, hold: Option<Hold>) -> Result<Srq<P>> {
        let attr = self.pd.device().attr();
        if attr.max_srq == 0 {
            return Err(Error::unsupported(CREATE, "the device has none"));
        }
        at_most(CREATE, "requests", self.depth, attr.max_srq_wr)?;
        at_most(CREATE, "SGEs", self.sges, attr.max_srq_sge)?;
        let spec = SrqSpec {
            id: ObjectId::unique(),
            pd: self.pd.id,
            max_wr: self.depth.max(1),
            max_sge: self.sges.max(1),
            feeds_many_cqs: only_cq.is_none(),
        };
        let new = self.pd.device().provider().create_srq(&spec);
        let new = new.map_err(|error| self.pd.object.confirm(error))?;
        let object = self.pd.object.child(
            ObjectKind::Srq,
            new.handle,
            new.memory.into_iter().chain(hold).collect(),
        );
        let shared = Shared { link: new.link, object, id: spec.id, capacity: new.max_wr, only_cq };
        Ok(Srq {
            receiver: Receiver::new(new.engine, new.max_sge),
            handle: SrqHandle(Arc::new(shared)),
        })
    }
}

#[derive(Debug)]
pub(crate) struct Shared<P: Provider> {
    pub(crate) link: P::SrqLink,
    pub(crate) object: Arc<Object>,
    id: ObjectId,
    capacity: u32,
    pub(crate) only_cq: Option<ObjectId>,
}

/// A reference to an SRQ, which [`QpBuilder::srq`](crate::QpBuilder::srq) takes. It can be cloned
/// and sent to any thread.
pub struct SrqHandle<P: Provider>(pub(crate) Arc<Shared<P>>);

impl<P: Provider> Clone for SrqHandle<P> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<P: Provider> SrqHandle<P> {
    /// Returns the id by which asynchronous events name the SRQ.
    pub fn id(&self) -> ObjectId {
        self.0.id
    }

    /// Returns how many requests the SRQ holds.
    pub fn capacity(&self) -> u32 {
        self.0.capacity
    }

    /// Asks for one [`SrqLimitReached`](crate::AsyncEventKind::SrqLimitReached) event, as soon as
    /// fewer than `limit` requests are left.
    ///
    /// It corresponds to `ibv_modify_srq` in C.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if `limit` exceeds the capacity, or the
    /// kernel's error, as [`Error::os`](crate::Error::os) classifies it.
    #[doc(alias = "ibv_modify_srq")]
    pub fn arm(&self, limit: u32) -> Result<()> {
        at_most("arm an SRQ", "requests", limit, self.0.capacity)?;
        self.0.object.control().arm_srq(self.0.object.handle(), limit)
    }
}

/// A shared receive queue that has one owner and takes no lock. All its receives complete on one
/// CQ. For several CQs or threads, use a [`SharedSrq`].
///
/// It corresponds to `ibv_srq` in C.
///
/// # Examples
///
/// ```
/// use verbs_core::{Payload, Request};
///
/// # let simulator = verbs_sim::Simulator::new("sim:mlx5")?;
/// # let device = verbs_core::Device::<verbs_mlx5::Mlx5>::open(&simulator.device_info())?;
/// # let pd = device.alloc_pd()?;
/// let mut cq = device.cq(256).create()?;
/// let mut srq = pd.srq(64).create(cq.handle())?;
/// let server = pd.rc_qp(cq.handle()).srq(srq.handle()).create()?;
/// let (server, mut client) = server.connect_pair(pd.rc_qp(cq.handle()).max_inline(8).create()?)?;
///
/// let inbox = pd.alloc_mr(4096)?;
/// // SAFETY: `inbox` is left alone until the receive has completed, and the send has no SGE.
/// unsafe {
///     srq.post(1, &[inbox.sge(..)])?;
///     client.send_queue().post(Request::send(2, Payload::Inline(b"hello")))?;
/// }
/// # simulator.step();
/// let mut receivers = Vec::new();
/// cq.poll(16, |outcome| match outcome {
///     Ok(wc) if wc.opcode().is_recv() => receivers.push(wc.qp_num()),
///     other => assert!(other.is_ok()),
/// })?;
/// assert_eq!(receivers, [server.number()]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
#[doc(alias = "ibv_srq")]
pub struct Srq<P: Provider> {
    pub(crate) receiver: Receiver<P::Srq>,
    handle: SrqHandle<P>,
}

impl<P: Provider> Srq<P> {
    /// Returns the handle by which QPs take their receives from it.
    pub fn handle(&self) -> SrqHandle<P> {
        self.handle.clone()
    }

    /// Starts a batch of receives, which the device is told of all at once.
    #[inline(always)]
    pub fn batch(&mut self) -> RecvBatch<'_, P::Srq> {
        RecvBatch::new(&mut self.receiver)
    }

    /// Posts one receive, which fills its SGEs in order.
    ///
    /// It corresponds to `ibv_post_srq_recv` in C.
    ///
    /// # Errors
    ///
    /// The same as [`RecvBatch::post`].
    ///
    /// # Safety
    ///
    /// As for [`RecvBatch::post`].
    #[inline(always)]
    #[doc(alias = "ibv_post_srq_recv")]
    pub unsafe fn post(&mut self, wr_id: u64, sges: &[Sge]) -> Result<(), PostError> {
        // SAFETY: the caller keeps the SGEs' memory untouched until the request completes.
        unsafe { self.receiver.post_and_ring(wr_id, sges) }
    }
}

/// A shared receive queue under a lock. Any thread may post to it, and its receives may complete on
/// any CQs.
///
/// # Examples
///
/// ```
/// # let simulator = verbs_sim::Simulator::new("sim:mlx5")?;
/// # let device = verbs_core::Device::<verbs_mlx5::Mlx5>::open(&simulator.device_info())?;
/// # let pd = device.alloc_pd()?;
/// let srq = pd.srq(64).create_shared()?;
/// let inbox = pd.alloc_mr(2 * 4096)?;
/// std::thread::scope(|scope| {
///     for half in 0..2 {
///         let (srq, sge) = (&srq, inbox.sge(half * 4096..(half + 1) * 4096));
///         // SAFETY: `inbox` is left alone for as long as the SRQ exists.
///         scope.spawn(move || unsafe { srq.post(half as u64, &[sge]) }.unwrap());
///     }
/// });
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct SharedSrq<P: Provider> {
    receiver: Mutex<Receiver<P::Srq>>,
    handle: SrqHandle<P>,
}

impl<P: Provider> SharedSrq<P> {
    /// Returns the handle by which QPs take their receives from it.
    pub fn handle(&self) -> SrqHandle<P> {
        self.handle.clone()
    }

    /// Takes the lock, and calls `fill` with a batch to post receives to.
    pub fn batch<T>(&self, fill: impl FnOnce(&mut RecvBatch<'_, P::Srq>) -> T) -> T {
        fill(&mut RecvBatch::new(&mut lock(&self.receiver)))
    }

    /// Takes the lock, and posts one receive.
    ///
    /// # Errors
    ///
    /// The same as [`RecvBatch::post`].
    ///
    /// # Safety
    ///
    /// As for [`RecvBatch::post`].
    pub unsafe fn post(&self, wr_id: u64, sges: &[Sge]) -> Result<(), PostError> {
        // SAFETY: the caller keeps the SGEs' memory untouched until the request completes.
        self.batch(|batch| unsafe { batch.post(wr_id, sges) })
    }
}

impl<P: Debug + Provider> Debug for SrqHandle<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SrqHandle")
            .field("id", &self.id())
            .field("capacity", &self.capacity())
            .finish_non_exhaustive()
    }
}
