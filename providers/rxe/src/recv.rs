//! Receive queues, shared or not. The kernel looks at them when a packet arrives.
#![allow(unsafe_code)] // Writes into a ring.

use std::ptr::NonNull;
use std::sync::Arc;

use verbs_abi::linux::v7_2::{mminfo, rxe_dma_info, rxe_recv_wqe, rxe_sge};
use verbs_core::provider::{RecvEngine, Uverbs};
use verbs_core::ring_kit::SrqIds;
use verbs_core::{ObjectId, Payload, PostError, Result, Sge};

use crate::ring::Ring;

/// The posting end of a receive queue or an SRQ.
#[derive(Debug)]
pub struct RecvQueue {
    ring: Ring,
    /// Of an SRQ: where its ids wait, and its name there.
    shared: Option<(Arc<SrqIds>, ObjectId)>,
}

impl RecvQueue {
    pub(crate) fn map(kernel: &Uverbs, place: mminfo, max_sge: u32) -> Result<Self> {
        let ring = Ring::map(kernel, place, size_of::<rxe_recv_wqe>() + list_size(max_sge))?;
        Ok(Self { ring, shared: None })
    }

    pub(crate) fn shared(self, ids: Arc<SrqIds>, srq: ObjectId) -> Self {
        Self { shared: Some((ids, srq)), ..self }
    }

    pub(crate) fn capacity(&self) -> u32 {
        self.ring.capacity()
    }
}

pub(crate) fn list_size(sges: u32) -> usize {
    size_of::<rxe_sge>().saturating_mul(sges.max(1) as usize)
}

/// The cursor with which the kernel walks a payload, at its start.
#[inline(always)]
pub(crate) fn cursor(payload: Payload<'_>) -> Result<rxe_dma_info, PostError> {
    let length = i32::try_from(payload.size()).map_err(|_| PostError::MessageTooLong)? as u32;
    let num_sge = if let Payload::Gather(sges) = payload { sges.len() as u32 } else { 0 };
    Ok(rxe_dma_info { length, resid: length, num_sge, ..Default::default() })
}

/// Writes a WQE, and its payload straight after it.
///
/// # Safety
///
/// The slot must be ours to write, and hold both.
#[inline(always)]
pub(crate) unsafe fn write_wqe<T>(slot: NonNull<T>, wqe: T, payload: Payload<'_>) {
    // SAFETY: the caller owns the slot, which holds the WQE and the payload after it.
    unsafe {
        slot.write(wqe);
        let tail = slot.add(1);
        match payload {
            Payload::Inline(bytes) => {
                tail.cast().copy_from_nonoverlapping(NonNull::from(bytes).cast::<u8>(), bytes.len())
            }
            Payload::Gather(sges) => {
                for (at, &Sge { addr, len: length, lkey }) in sges.iter().enumerate() {
                    tail.cast().add(at).write(rxe_sge { addr, length, lkey });
                }
            }
        }
    }
}

impl RecvEngine for RecvQueue {
    #[inline(always)]
    unsafe fn post(&mut self, wr_id: u64, sges: &[Sge]) -> Result<(), PostError> {
        let payload = Payload::Gather(sges);
        let dma = cursor(payload)?;
        let mut post = |wr_id| {
            let wqe = rxe_recv_wqe { wr_id, dma, ..Default::default() };
            // SAFETY: the slot is free, and `map` checked that it holds as many SGEs as may come.
            self.ring.push(|slot| unsafe { write_wqe(slot, wqe, payload) })
        };
        match &self.shared {
            Some((ids, srq)) => ids.post(*srq, wr_id, post),
            None => post(wr_id),
        }
    }
}
