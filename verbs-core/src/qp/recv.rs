//! Posting receives.
#![allow(unsafe_code)] // Posting lends memory to the device.

use std::sync::Arc;

use super::caps::ensure_sges;
use super::handle::Shared;
use super::{PostError, QpHandle};
use crate::provider::RecvEngine;
use crate::{Provider, Sge};

/// A provider's receive queue or SRQ, with the limit that requests are held to.
#[derive(Debug)]
pub(crate) struct Receiver<E> {
    engine: E,
    max_sge: u32,
}

impl<E> Receiver<E> {
    pub(crate) fn new(engine: E, max_sge: u32) -> Self {
        Self { engine, max_sge }
    }
}

/// The receiving half of a QP. It has one owner, who posts with no lock.
#[derive(Debug)]
pub struct RecvQueue<P: Provider> {
    /// `None` with an SRQ.
    receiver: Option<Receiver<P::RecvQueue>>,
    pub(super) qp: Arc<Shared<P>>,
}

impl<P: Provider> RecvQueue<P> {
    pub(super) fn new(receiver: Option<Receiver<P::RecvQueue>>, qp: Arc<Shared<P>>) -> Self {
        Self { receiver, qp }
    }

    pub(super) fn engine(&mut self) -> Option<&mut P::RecvQueue> {
        self.receiver.as_mut().map(|receiver| &mut receiver.engine)
    }

    /// The QP that it is half of.
    #[inline]
    pub fn qp(&self) -> &QpHandle {
        &self.qp.handle
    }

    /// Starts on several receives that the device is told of at once.
    #[inline(always)]
    pub fn batch(&mut self) -> RecvBatch<'_, P::RecvQueue> {
        RecvBatch::new(self.receiver.as_mut())
    }

    /// Posts one receive.
    ///
    /// # Safety
    ///
    /// As for [`RecvBatch::post`].
    #[inline(always)]
    pub unsafe fn post(&mut self, wr_id: u64, sges: &[Sge]) -> Result<(), PostError> {
        let receiver = self.receiver.as_mut().ok_or(PostError::NoReceiveQueue)?;
        ensure_sges(sges.len(), &receiver.max_sge)?;
        // SAFETY: the SGEs were counted just now, and the rest is the caller's promise.
        unsafe { receiver.engine.post_and_ring(wr_id, sges) }
    }
}

/// Receives that the device is told of at once, when this is dropped.
#[derive(Debug)]
pub struct RecvBatch<'q, E: RecvEngine> {
    receiver: Option<&'q mut Receiver<E>>,
}

impl<'q, E: RecvEngine> RecvBatch<'q, E> {
    #[inline(always)]
    pub(crate) fn new(receiver: Option<&'q mut Receiver<E>>) -> Self {
        Self { receiver }
    }

    /// Adds a receive, which fills its SGEs in order.
    ///
    /// # Safety
    ///
    /// The memory of the SGEs must not be touched until the receive has completed, or its QP is
    /// reset or dropped; on an SRQ, until the SRQ and all its QPs are. Where a vendor's option has
    /// the CPU deliver messages, that option adds to this contract.
    #[inline(always)]
    pub unsafe fn post(&mut self, wr_id: u64, sges: &[Sge]) -> Result<(), PostError> {
        let receiver = self.receiver.as_mut().ok_or(PostError::NoReceiveQueue)?;
        ensure_sges(sges.len(), &receiver.max_sge)?;
        // SAFETY: the SGEs were counted just now, and the rest is the caller's promise.
        unsafe { receiver.engine.post(wr_id, sges) }
    }

    /// Tells the device, as dropping does.
    #[inline(always)]
    pub fn ring(self) {}
}

impl<E: RecvEngine> Drop for RecvBatch<'_, E> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(receiver) = &mut self.receiver {
            receiver.engine.ring();
        }
    }
}
