//! Posting sends.
#![allow(unsafe_code)] // Posting lends memory to the device.

use std::fmt::{self, Debug};
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use super::QpHandle;
use super::handle::Shared;
use crate::contract::{Posted, Provider, SendEngine};
use crate::objects::{Level, Raw};
use crate::values::kind::{Kind, Rc};
use crate::values::{Payload, PostError, QpCaps, Remote, Request, Sge, Stopped};

/// The sending half of a QP. It has one owner, who posts with no lock.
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

    /// The QP that it is half of.
    #[inline]
    pub fn qp(&self) -> &QpHandle {
        &self.qp.handle
    }

    /// Starts on several requests that share one doorbell.
    #[inline(always)]
    pub fn batch(&mut self) -> SendBatch<'_, P, K, L> {
        SendBatch { queue: self, last: None }
    }

    #[inline(always)]
    fn admit(&self, request: &Request<'_>) -> Result<(), PostError> {
        self.caps.admit(K::TYPE, request)?;
        self.engine.profile(K::TYPE).check(request)
    }

    /// # Safety
    ///
    /// As for the raw [`SendBatch::post`].
    #[inline(always)]
    pub(crate) unsafe fn post_raw(&mut self, request: &Request<'_>) -> Result<(), PostError> {
        self.admit(request)?;
        // SAFETY: it was admitted just now, and the rest is the caller's promise.
        unsafe { self.engine.post_and_ring(K::TYPE, request) }
    }
}

impl<P: Provider, K: Kind> SendQueue<P, K, Raw> {
    /// Posts one request, and rings the doorbell.
    ///
    /// # Safety
    ///
    /// As for [`SendBatch::post`].
    #[inline(always)]
    pub unsafe fn post(&mut self, request: Request<'_>) -> Result<(), PostError> {
        // SAFETY: the caller's promise.
        unsafe { self.post_raw(&request) }
    }

    /// Posts a list of requests up to the first that is refused, and rings the doorbell once.
    ///
    /// A [`batch`](Self::batch) does the same, but `rdma-verbs` then finds the vendor anew for each
    /// request, and here only once.
    ///
    /// # Safety
    ///
    /// As for [`SendBatch::post`], for each request.
    #[inline(always)]
    pub unsafe fn post_all<'r>(
        &mut self,
        requests: impl IntoIterator<Item = Request<'r>>,
    ) -> Result<(), Stopped> {
        let mut requests = requests.into_iter();
        let caps = &self.caps;
        let profile = self.engine.profile(K::TYPE);
        // SAFETY: each is admitted first, and the rest is the caller's promise.
        unsafe {
            self.engine.post_all_and_ring(
                K::TYPE,
                #[inline(always)]
                || {
                    let request = requests.next()?;
                    Some(
                        caps.admit(K::TYPE, &request).and(profile.check(&request)).and(Ok(request)),
                    )
                },
            )
        }
    }
}

/// Requests that are built in place, one after another, and announced with one doorbell.
///
/// A request is committed when its call returns `Ok`, and the device may start on it at once: there
/// is no abort. Dropping the batch rings. Forgetting it delays the doorbell until the next batch.
#[derive(Debug)]
pub struct SendBatch<'q, P: Provider, K: Kind = Rc, L: Level = Raw> {
    pub(crate) queue: &'q mut SendQueue<P, K, L>,
    last: Option<Posted>,
}

impl<P: Provider, K: Kind> SendBatch<'_, P, K, Raw> {
    /// Adds a request. If it is refused, the ones before it stay valid.
    ///
    /// # Safety
    ///
    /// Until this request has completed, or a later one that [vouches](QpCaps::in_order) for it,
    /// or the QP is reset or dropped:
    /// - the memory of its SGEs must not be written, nor touched at all if the device writes it;
    /// - its address handle, which must be of this QP's PD, must live.
    ///
    /// On siw nothing vouches for an unsignaled send or write of a page or more: TCP reads its
    /// memory until the peer has it.
    ///
    /// On a raw packet QP the frame's first 18 bytes are read at once, which is more than an
    /// Ethernet header. The SGEs that hold them must be addresses of this process.
    #[inline(always)]
    pub unsafe fn post(&mut self, request: Request<'_>) -> Result<(), PostError> {
        // SAFETY: the caller's promise.
        unsafe { self.post_raw(&request) }
    }

    /// Adds a signaled send of one buffer.
    ///
    /// # Safety
    ///
    /// As for [`post`](Self::post).
    #[inline(always)]
    pub unsafe fn send(&mut self, wr_id: u64, from: Sge) -> Result<(), PostError> {
        // SAFETY: the caller's promise.
        unsafe { self.post(Request::send(wr_id, &from)) }
    }

    /// Adds a signaled send of a copy of `bytes`.
    #[inline(always)]
    pub fn send_inline(&mut self, wr_id: u64, bytes: &[u8]) -> Result<(), PostError> {
        // SAFETY: there is no SGE and no address handle.
        unsafe { self.post(Request::send(wr_id, Payload::Inline(bytes))) }
    }

    /// Adds a signaled RDMA write of one buffer.
    ///
    /// # Safety
    ///
    /// As for [`post`](Self::post).
    #[inline(always)]
    pub unsafe fn write(&mut self, wr_id: u64, from: Sge, to: Remote) -> Result<(), PostError> {
        // SAFETY: the caller's promise.
        unsafe { self.post(Request::write(wr_id, &from, to)) }
    }

    /// Adds a signaled RDMA read into one buffer.
    ///
    /// # Safety
    ///
    /// As for [`post`](Self::post).
    #[inline(always)]
    pub unsafe fn read(&mut self, wr_id: u64, into: Sge, from: Remote) -> Result<(), PostError> {
        // SAFETY: the caller's promise.
        unsafe { self.post(Request::read(wr_id, &[into], from)) }
    }
}

impl<P: Provider, K: Kind, L: Level> SendBatch<'_, P, K, L> {
    /// # Safety
    ///
    /// As for the raw [`post`](Self::post).
    #[inline(always)]
    pub(crate) unsafe fn post_raw(&mut self, request: &Request<'_>) -> Result<(), PostError> {
        self.queue.admit(request)?;
        // SAFETY: it was admitted just now, and the rest is the caller's promise.
        self.last = Some(unsafe { self.queue.engine.post(K::TYPE, request) }?);
        Ok(())
    }

    /// Rings the doorbell. That can fail only where it is a system call.
    #[inline(always)]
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
