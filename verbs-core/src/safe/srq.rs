//! Shared receive queues that own their buffers.

use std::fmt::{self, Debug};

use super::level::Safe;
use super::slots::Slots;
use super::{Buffer, Refused};
use crate::contract::Provider;
use crate::objects::level::sealed::Parts;
use crate::objects::{
    self, AsKernelObject, CqHandle, KernelObject, QpBuilder, RecvBatch, SrqBuilder,
};
use crate::values::kind::Kind;
use crate::values::{ObjectId, Result};

/// A shared receive queue at the safe level. It has one owner, and all its receives complete on one
/// CQ, which gives their buffers back. Those that a dropped or reset QP had taken come back as
/// flushed.
///
/// It corresponds to `ibv_srq` in C.
///
/// # Examples
///
/// ```
/// use verbs_core::safe::Request;
///
/// # let simulator = verbs_sim::Simulator::new("sim:mlx5")?;
/// # let device = verbs_core::Device::<verbs_mlx5::Mlx5>::open(&simulator.device_info())?;
/// # let pd = device.alloc_pd()?;
/// # let mut pool = pd.pool(2, 64)?;
/// let mut cq = device.cq(256).safe().create()?;
/// let mut srq = pd.srq(64).create_safe(cq.handle())?;
/// let server = pd.rc_qp(cq.handle()).safe_srq(srq.handle()).create()?;
/// let (server, mut client) = server.connect_pair(pd.rc_qp(cq.handle()).create()?)?;
///
/// srq.post(pool.take()?)?;
/// client.send_queue().post(Request::send(pool.copy(b"hello")?))?;
/// # simulator.step();
/// let count = cq.poll(16, |outcome, buffer| {
///     if outcome.unwrap().qp_num() == server.number() {
///         assert_eq!(&buffer[..], b"hello");
///     }
/// })?;
/// # assert_eq!(count, 2);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[doc(alias = "ibv_srq")]
pub struct Srq<P: Provider> {
    raw: objects::Srq<P>,
    slots: Slots,
    depth: u32,
}

/// A reference to a safe SRQ, which [`QpBuilder::safe_srq`] takes. It can be cloned and sent to any
/// thread.
#[derive(Debug)]
pub struct SrqHandle<P: Provider> {
    raw: objects::SrqHandle<P>,
    depth: u32,
}

impl<P: Provider> SrqBuilder<P> {
    /// Creates an SRQ at the [`safe`](crate::safe) level. It holds exactly as many receives as were
    /// asked for, and `cq` must have room for them. All the QPs that use it must receive on `cq`.
    ///
    /// # Errors
    ///
    /// The same as [`create`](Self::create), and [`InvalidInput`](crate::ErrorKind::InvalidInput)
    /// if `cq` has no room.
    pub fn create_safe(self, cq: CqHandle<P, Safe>) -> Result<Srq<P>> {
        let depth = self.depth.max(1);
        let (slots, reservation) = Safe::queue(&cq.level, self.pd.name, depth)?;
        Ok(Srq { raw: self.finish(Some(cq.id()), reservation)?, slots, depth })
    }
}

impl<P: Provider, K: Kind> QpBuilder<P, K, Safe> {
    /// Makes the QP take its receives from a safe SRQ, in place of a receive queue of its own.
    pub fn safe_srq(mut self, srq: SrqHandle<P>) -> Self {
        self.shared_queue = Some(srq.raw);
        self
    }
}

impl<P: Provider> Srq<P> {
    /// Returns the handle by which QPs take their receives from it.
    pub fn handle(&self) -> SrqHandle<P> {
        SrqHandle { raw: self.raw.handle(), depth: self.depth }
    }

    /// Starts a batch of receives, which the device is told of all at once.
    #[inline(always)]
    pub fn batch(&mut self) -> RecvBatch<'_, P::Srq, Safe> {
        RecvBatch::at_level(&mut self.raw.receiver, &mut self.slots)
    }

    /// Posts one receive, which may fill the buffer's whole capacity.
    ///
    /// It corresponds to `ibv_post_srq_recv` in C.
    ///
    /// # Errors
    ///
    /// [`Refused`], with the buffer, if the SRQ is full or the buffer is another PD's.
    #[inline(always)]
    #[doc(alias = "ibv_post_srq_recv")]
    pub fn post(&mut self, buffer: Buffer) -> Result<(), Refused> {
        self.batch().post(buffer)
    }
}

impl<P: Provider> SrqHandle<P> {
    /// Returns the id by which asynchronous events name the SRQ.
    pub fn id(&self) -> ObjectId {
        self.raw.id()
    }

    /// Returns how many requests the SRQ holds.
    pub fn capacity(&self) -> u32 {
        self.depth
    }

    /// Does the same as the raw level's [`arm`](crate::SrqHandle::arm).
    ///
    /// # Errors
    ///
    /// The same as there.
    pub fn arm(&self, limit: u32) -> Result<()> {
        self.raw.arm(limit)
    }
}

impl<P: Provider> AsKernelObject for Srq<P> {
    fn kernel_object(&self) -> KernelObject {
        self.raw.kernel_object()
    }
}

impl<P: Provider> AsKernelObject for SrqHandle<P> {
    fn kernel_object(&self) -> KernelObject {
        self.raw.kernel_object()
    }
}

impl<P: Provider> Clone for SrqHandle<P> {
    fn clone(&self) -> Self {
        Self { raw: self.raw.clone(), depth: self.depth }
    }
}

impl<P: Provider> Debug for Srq<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Srq").field("id", &self.handle().id()).field("slots", &self.slots).finish()
    }
}
