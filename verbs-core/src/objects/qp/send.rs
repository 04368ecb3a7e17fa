//! Posting sends.
#![allow(unsafe_code)] // Posting lends memory to the device.

use std::fmt::{self, Debug};
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use super::QpHandle;
use super::handle::Shared;
use crate::contract::{Posted, Provider, SendEngine, posting};
use crate::objects::{Level, Raw};
use crate::values::kind::{Kind, Rc};
use crate::values::{Payload, PostError, QpCaps, Remote, Request, Sge, Stopped};

/// The send queue of a QP. It has one owner, who posts to it without a lock of its own.
///
/// # Examples
///
/// ```
/// use verbs_core::Request;
///
/// # let simulator = verbs_sim::Simulator::new("sim:mlx5")?;
/// # let device = verbs_core::Device::<verbs_mlx5::Mlx5>::open(&simulator.device_info())?;
/// # let pd = device.alloc_pd()?;
/// # let mut cq = device.cq(256).create()?;
/// # let new = || pd.rc_qp(cq.handle()).create();
/// # let (mut qp, mut peer) = new()?.connect_pair(new()?)?;
/// # let target = pd.alloc_mr_with(4096, verbs_core::Access::REMOTE_WRITE)?;
/// # let remote = target.remote();
/// let mut source = pd.alloc_mr(4096)?;
/// source.write(0, b"hello");
/// // SAFETY: `source` is left alone until the request has completed.
/// unsafe { qp.send_queue().post(Request::write(1, &source.sge(..5), remote)) }?;
/// # simulator.step();
/// assert_eq!(cq.poll(1, |outcome| assert!(outcome.is_ok()))?, 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct SendQueue<P: Provider, K = Rc, L: Level = Raw> {
    pub(super) engine: P::SendQueue,
    pub(crate) level: L::Queue,
    /// A copy, to save the data path a pointer.
    caps: QpCaps,
    pub(super) qp: Arc<Shared<P>>,
    kind: PhantomData<K>,
}

impl<P: Provider, K: Kind, L: Level> SendQueue<P, K, L> {
    pub(super) fn new(engine: P::SendQueue, level: L::Queue, qp: Arc<Shared<P>>) -> Self {
        Self { engine, level, caps: qp.handle.caps, qp, kind: PhantomData }
    }

    /// Returns the QP that it belongs to.
    #[inline]
    pub fn qp(&self) -> &QpHandle {
        &self.qp.handle
    }

    /// Starts a batch of requests, which share one doorbell.
    ///
    /// It corresponds to `ibv_wr_start` in C.
    #[inline(always)]
    #[doc(alias = "ibv_wr_start")]
    pub fn batch(&mut self) -> SendBatch<'_, P, K, L> {
        SendBatch { queue: self, last: None }
    }

    /// # Safety
    ///
    /// As for the raw [`SendBatch::post`].
    #[inline(always)]
    pub(crate) unsafe fn post_raw(&mut self, request: &Request<'_>) -> Result<(), PostError> {
        // SAFETY: the kind and the caps are this engine's QP's, and the caller keeps the memory.
        unsafe { posting::post::<K, true>(&mut self.engine, &self.caps, request, drop) }
    }
}

impl<P: Provider, K: Kind> SendQueue<P, K, Raw> {
    /// Posts one request, and rings the doorbell.
    ///
    /// It corresponds to `ibv_post_send` in C.
    ///
    /// # Errors
    ///
    /// The same as [`SendBatch::post`], and [`PostError::Doorbell`](crate::PostError::Doorbell) if
    /// the request was posted but the system call that rings the doorbell failed.
    ///
    /// # Safety
    ///
    /// As for [`SendBatch::post`].
    #[inline(always)]
    #[doc(alias = "ibv_post_send")]
    pub unsafe fn post(&mut self, request: Request<'_>) -> Result<(), PostError> {
        // SAFETY: the caller keeps the request's memory and address handle until it completes.
        unsafe { self.post_raw(&request) }
    }

    /// Posts requests until one is refused, and then rings the doorbell once.
    ///
    /// A [`batch`](Self::batch) does the same, but `rdma-verbs` then finds the vendor again for
    /// each request, and here only once.
    ///
    /// A request borrows its SGEs, so an iterator's closure cannot return one whose SGE it has just
    /// made. Collect the SGEs first, as below, or use a batch, whose [`write`](SendBatch::write)
    /// and [`read`](SendBatch::read) take an SGE by value.
    ///
    /// # Errors
    ///
    /// [`Stopped`] says how many requests were posted, and has one of the errors of
    /// [`post`](Self::post).
    ///
    /// # Safety
    ///
    /// As for [`SendBatch::post`], for each request.
    ///
    /// # Examples
    ///
    /// ```
    /// use verbs_core::Request;
    ///
    /// # let simulator = verbs_sim::Simulator::new("sim:mlx5")?;
    /// # let device = verbs_core::Device::<verbs_mlx5::Mlx5>::open(&simulator.device_info())?;
    /// # let pd = device.alloc_pd()?;
    /// # let mut cq = device.cq(256).create()?;
    /// # let new = || pd.rc_qp(cq.handle()).create();
    /// # let (mut qp, mut peer) = new()?.connect_pair(new()?)?;
    /// # let target = pd.alloc_mr_with(4096, verbs_core::Access::REMOTE_WRITE)?;
    /// # let (remote, source) = (target.remote(), pd.alloc_mr(4096)?);
    /// let stripes = Vec::from_iter((0..4).map(|nth| source.sge(nth * 1024..(nth + 1) * 1024)));
    /// let write = |(nth, stripe)| Request::write(nth, stripe, remote.offset(nth * 1024));
    /// // SAFETY: `source` is left alone until the requests have completed.
    /// unsafe { qp.send_queue().post_all((0..).zip(&stripes).map(write)) }?;
    /// # simulator.step();
    /// # assert_eq!(cq.poll(16, |outcome| assert!(outcome.is_ok()))?, 4);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline(always)]
    pub unsafe fn post_all<'r>(
        &mut self,
        requests: impl IntoIterator<Item = Request<'r>>,
    ) -> Result<(), Stopped> {
        // SAFETY: the kind and the caps are this engine's QP's, and the caller keeps the memory.
        unsafe { self.engine.post_list::<K>(&self.caps, requests.into_iter()) }
    }
}

/// A batch of requests, which are written to the queue one by one and share one doorbell.
///
/// A request is committed when its call returns `Ok`, and the device may start on it at once. To
/// be able to abandon requests, use a [`Draft`](crate::Draft). Dropping the batch rings the doorbell. Forgetting it
/// delays the doorbell until the next post or batch.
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
/// # let target = pd.alloc_mr_with(4096, verbs_core::Access::REMOTE_WRITE)?;
/// # let (remote, source) = (target.remote(), pd.alloc_mr(4096)?);
/// let mut batch = qp.send_queue().batch();
/// for start in (0..4096).step_by(1024) {
///     // SAFETY: `source` is left alone until the requests have completed.
///     unsafe { batch.write(0, source.sge(start..start + 1024), remote.offset(start as u64)) }?;
/// }
/// batch.ring()?;
/// # simulator.step();
/// # assert_eq!(cq.poll(16, |outcome| assert!(outcome.is_ok()))?, 4);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct SendBatch<'q, P: Provider, K: Kind = Rc, L: Level = Raw> {
    pub(crate) queue: &'q mut SendQueue<P, K, L>,
    last: Option<Posted>,
}

impl<P: Provider, K: Kind> SendBatch<'_, P, K, Raw> {
    /// Adds a request.
    ///
    /// # Errors
    ///
    /// A [`PostError`] if the queue is full, if the request exceeds the QP's [`QpCaps`], or if the
    /// QP's type or its provider lacks the operation or a flag. The device sees nothing of that
    /// request, and the ones before it stay valid.
    ///
    /// # Safety
    ///
    /// Until this request has completed, or a later one that [implies](QpCaps::in_order) it,
    /// or the QP is reset or dropped:
    /// - the memory of its SGEs must not be written, nor touched at all if the device writes it;
    /// - its address handle, which must be of this QP's PD, must live.
    ///
    /// On siw no later completion implies that of an unsignaled send or write of a page or more,
    /// since TCP reads its memory until the peer has it.
    ///
    /// On a raw packet QP the frame's first 18 bytes are read at once, which is more than an
    /// Ethernet header. The SGEs that hold them must be addresses of this process.
    #[inline(always)]
    pub unsafe fn post(&mut self, request: Request<'_>) -> Result<(), PostError> {
        // SAFETY: the caller keeps the request's memory and address handle until it completes.
        unsafe { self.post_raw(&request) }
    }

    /// Adds a signaled send of one buffer.
    ///
    /// It corresponds to `ibv_wr_send` in C.
    ///
    /// # Errors
    ///
    /// The same as [`post`](Self::post).
    ///
    /// # Safety
    ///
    /// As for [`post`](Self::post).
    #[inline(always)]
    #[doc(alias = "ibv_wr_send")]
    pub unsafe fn send(&mut self, wr_id: u64, from: Sge) -> Result<(), PostError> {
        // SAFETY: the caller does not write to `from` until the request completes.
        unsafe { self.post(Request::send(wr_id, &from)) }
    }

    /// Adds a signaled send of `bytes`, which are copied into the request at once.
    ///
    /// It corresponds to `ibv_wr_set_inline_data` in C.
    ///
    /// # Errors
    ///
    /// The same as [`post`](Self::post), including
    /// [`PostError::InlineTooLong`](crate::PostError::InlineTooLong).
    #[inline(always)]
    #[doc(alias = "ibv_wr_set_inline_data")]
    pub fn send_inline(&mut self, wr_id: u64, bytes: &[u8]) -> Result<(), PostError> {
        // SAFETY: there is no SGE and no address handle.
        unsafe { self.post(Request::send(wr_id, Payload::Inline(bytes))) }
    }

    /// Adds a signaled RDMA write of one buffer.
    ///
    /// It corresponds to `ibv_wr_rdma_write` in C.
    ///
    /// # Errors
    ///
    /// The same as [`post`](Self::post).
    ///
    /// # Safety
    ///
    /// As for [`post`](Self::post).
    #[inline(always)]
    #[doc(alias = "ibv_wr_rdma_write")]
    pub unsafe fn write(&mut self, wr_id: u64, from: Sge, to: Remote) -> Result<(), PostError> {
        // SAFETY: the caller does not write to `from` until the request completes.
        unsafe { self.post(Request::write(wr_id, &from, to)) }
    }

    /// Adds a signaled RDMA read into one buffer.
    ///
    /// It corresponds to `ibv_wr_rdma_read` in C.
    ///
    /// # Errors
    ///
    /// The same as [`post`](Self::post).
    ///
    /// # Safety
    ///
    /// As for [`post`](Self::post).
    #[inline(always)]
    #[doc(alias = "ibv_wr_rdma_read")]
    pub unsafe fn read(&mut self, wr_id: u64, into: Sge, from: Remote) -> Result<(), PostError> {
        // SAFETY: the caller does not touch `into` until the request completes.
        unsafe { self.post(Request::read(wr_id, &[into], from)) }
    }
}

impl<P: Provider, K: Kind, L: Level> SendBatch<'_, P, K, L> {
    /// # Safety
    ///
    /// As for the raw [`post`](Self::post).
    #[inline(always)]
    pub(crate) unsafe fn post_raw(&mut self, request: &Request<'_>) -> Result<(), PostError> {
        let SendQueue { engine, caps, .. } = self.queue;
        // SAFETY: the kind and the caps are this engine's QP's, and the caller keeps the memory.
        unsafe { posting::post::<K, false>(engine, caps, request, |token| self.last = Some(token)) }
    }

    /// Rings the doorbell, as dropping the batch does.
    ///
    /// It corresponds to `ibv_wr_complete` in C.
    ///
    /// # Errors
    ///
    /// [`PostError::Doorbell`](crate::PostError::Doorbell) if the doorbell is a system call, as on
    /// rxe and siw, and that fails. The requests stay posted.
    #[inline(always)]
    #[doc(alias = "ibv_wr_complete")]
    pub fn ring(self) -> Result<(), PostError> {
        ManuallyDrop::new(self).ring_doorbell()
    }

    #[inline(always)]
    fn ring_doorbell(&mut self) -> Result<(), PostError> {
        // SAFETY: `last` is set by each successful post, and by nothing else.
        unsafe { self.queue.engine.ring(self.last) }
    }
}

impl<P: Provider, K: Kind, L: Level> Drop for SendBatch<'_, P, K, L> {
    #[inline(always)]
    fn drop(&mut self) {
        let _ = self.ring_doorbell();
    }
}

impl<P: Debug + Provider, K: Debug, L: Debug + Level> Debug for SendQueue<P, K, L>
where
    P::SendQueue: Debug,
    L::Queue: Debug,
{
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SendQueue")
            .field("qp", &self.qp.handle)
            .field("depth", &self.caps.max_send_wr)
            .finish_non_exhaustive()
    }
}
