//! Polling for buffers.

use std::hint::cold_path;

use super::Buffer;
use super::slots::Arena;
use crate::cq::notice::CqShared;
use crate::fields::{ByteLen, Fields};
use crate::level::Safe;
use crate::provider::Entry;
use crate::{Completion, Cq, Failure, Opcode, PollError, Provider, Status};

impl<P: Provider, F: Fields> Cq<P, F, Safe> {
    /// Calls `each` on up to `max` completions and their buffers, oldest first, and says how many
    /// there were.
    ///
    /// A receive's buffer has the length of its message, a datagram's 40 bytes for a routing header
    /// included. An RDMA write with an immediate value leaves it empty. After a failure, the bytes
    /// of a receive, a read or an atomic mean nothing.
    ///
    /// `each` may post. If it panics, its buffer returns to the pool.
    #[inline(always)]
    pub fn poll(
        &mut self,
        max: usize,
        mut each: impl FnMut(Result<&Completion<F>, Failure>, Buffer),
    ) -> Result<usize, PollError> {
        let mut delivered = 0;
        self.poll_entries(
            <(ByteLen, F)>::default(),
            max,
            #[inline(always)]
            |cq, entry| {
                let mut deliver = |outcome: Result<&Completion<F>, Failure>, buffer| {
                    delivered += 1;
                    each(outcome, buffer);
                };
                // SAFETY: we own the CQ, and this is one of its completions.
                unsafe { hand_over(&cq.level, &cq.shared, entry, &mut deliver) };
            },
        )?;
        Ok(delivered)
    }
}

/// Finds a completion's buffer, and gives both to `deliver`. An id that no request has is reported
/// by the next poll.
///
/// # Safety
///
/// As for [`Arena::complete`].
#[inline(always)]
unsafe fn hand_over<F: Fields>(
    arena: &Arena,
    cq: &CqShared,
    entry: Result<Entry, Failure>,
    deliver: &mut impl FnMut(Result<&Completion<F>, Failure>, Buffer),
) {
    let (id, may_be_send) = match &entry {
        Ok(entry) => (entry.wr_id, !entry.opcode.is_recv()),
        Err(failure) => (failure.wr_id(), true),
    };
    // SAFETY: the caller's promise.
    let Some(mut buffer) = (unsafe { arena.complete(id, may_be_send) }) else {
        return cq.defer(PollError::UnknownRequest(id));
    };
    let (qp_num, status, vendor_error) = match entry {
        Ok(mut entry) => {
            let len = if entry.opcode == Opcode::Recv { entry.byte_len } else { 0 };
            if may_be_send || buffer.receive(len) {
                entry.wr_id = buffer.wr_id();
                return deliver(Ok(&Completion::new(entry, F::default())), buffer);
            }
            (entry.qp_num, Status::LocalLength, 0)
        }
        Err(failure) => (failure.qp_num(), failure.status(), failure.vendor_error()),
    };
    cold_path();
    deliver(Err(Failure::new(buffer.wr_id(), qp_num, status, vendor_error)), buffer);
}
