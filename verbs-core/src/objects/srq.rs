//! Shared receive queues.
#![allow(unsafe_code)] // Posting lends memory to the device.

use std::fmt::{self, Debug};
use std::sync::{Arc, Mutex};

use super::{CqHandle, Object, Pd, Receiver, RecvBatch};
use crate::contract::Provider;
use crate::values::{Error, ObjectId, ObjectKind, PostError, Result, Sge, SrqSpec, at_most, lock};

const CREATE: &str = "create an SRQ";

/// The settings of a shared receive queue to be.
#[derive(Debug)]
#[must_use]
pub struct SrqBuilder<P> {
    pd: Pd<P>,
    depth: u32,
    sges: u32,
}

impl<P: Provider> SrqBuilder<P> {
    pub(crate) fn new(pd: &Pd<P>, depth: u32) -> Self {
        Self { pd: pd.clone(), depth, sges: 1 }
    }

    /// The most SGEs in a request. The default is 1.
    pub fn sges(self, sges: u32) -> Self {
        Self { sges, ..self }
    }

    /// Creates a lock-free SRQ, for QPs whose receives all complete on `cq`.
    pub fn create(self, cq: CqHandle<P>) -> Result<Srq<P>> {
        self.finish(Some(cq.id()))
    }

    /// Creates a locked SRQ, for QPs on any CQs, to which any thread may post.
    pub fn create_shared(self) -> Result<SharedSrq<P>> {
        let Srq { receiver, handle } = self.finish(None)?;
        Ok(SharedSrq { receiver: Mutex::new(receiver), handle })
    }

    fn finish(self, only_cq: Option<ObjectId>) -> Result<Srq<P>> {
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
        let new = self.pd.device().provider().create_srq(&spec)?;
        let object =
            self.pd.object.child(ObjectKind::Srq, new.handle, new.memory.into_iter().collect());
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

/// What a QP needs to take its receives from an SRQ.
pub struct SrqHandle<P: Provider>(pub(crate) Arc<Shared<P>>);

impl<P: Provider> Clone for SrqHandle<P> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<P: Provider> SrqHandle<P> {
    /// The SRQ's name in events.
    pub fn id(&self) -> ObjectId {
        self.0.id
    }

    /// How many requests it holds.
    pub fn capacity(&self) -> u32 {
        self.0.capacity
    }

    /// Asks for one [`SrqLimitReached`](crate::AsyncEventKind::SrqLimitReached) event, when fewer
    /// than `limit` requests are left.
    pub fn arm(&self, limit: u32) -> Result<()> {
        at_most("arm an SRQ", "requests", limit, self.0.capacity)?;
        self.0.object.control().arm_srq(self.0.object.handle(), limit)
    }
}

/// A shared receive queue that has one owner, feeds one CQ and takes no lock.
#[derive(Debug)]
pub struct Srq<P: Provider> {
    receiver: Receiver<P::Srq>,
    handle: SrqHandle<P>,
}

impl<P: Provider> Srq<P> {
    /// The handle by which QPs use it.
    pub fn handle(&self) -> SrqHandle<P> {
        self.handle.clone()
    }

    /// Starts on several receives that the device is told of at once.
    #[inline(always)]
    pub fn batch(&mut self) -> RecvBatch<'_, P::Srq> {
        RecvBatch::new(&mut self.receiver)
    }

    /// Posts one receive.
    ///
    /// # Safety
    ///
    /// As for [`RecvBatch::post`].
    #[inline(always)]
    pub unsafe fn post(&mut self, wr_id: u64, sges: &[Sge]) -> Result<(), PostError> {
        // SAFETY: the caller's promise.
        unsafe { self.batch().post(wr_id, sges) }
    }
}

/// A shared receive queue that feeds any CQs and takes posts from any thread, under a lock.
#[derive(Debug)]
pub struct SharedSrq<P: Provider> {
    receiver: Mutex<Receiver<P::Srq>>,
    handle: SrqHandle<P>,
}

impl<P: Provider> SharedSrq<P> {
    /// The handle by which QPs use it.
    pub fn handle(&self) -> SrqHandle<P> {
        self.handle.clone()
    }

    /// Has `fill` post several receives, under one taking of the lock.
    pub fn batch<T>(&self, fill: impl FnOnce(&mut RecvBatch<'_, P::Srq>) -> T) -> T {
        fill(&mut RecvBatch::new(&mut lock(&self.receiver)))
    }

    /// Posts one receive.
    ///
    /// # Safety
    ///
    /// As for [`RecvBatch::post`].
    pub unsafe fn post(&self, wr_id: u64, sges: &[Sge]) -> Result<(), PostError> {
        // SAFETY: the caller's promise.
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
