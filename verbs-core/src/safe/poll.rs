//! Polling for buffers.

use super::Buffer;
use super::level::Safe;
use super::slots::RECEIVES_PARTS;
use crate::contract::Provider;
use crate::objects::{Cq, CqHandle};
use crate::values::fields::{ByteLen, Fields};
use crate::values::{Completion, Entry, Failure, Opcode, PollError, Status, keep_apart};

impl<P: Provider, F: Fields> Cq<P, F, Safe> {
    /// Calls `each` on up to `max` completions and their buffers, oldest first, and returns how
    /// many there were. It does not wait.
    ///
    /// A receive's buffer has the length of its message. On a UD QP that includes the 40 bytes for
    /// a routing header at its start. An RDMA write with an immediate value leaves the buffer
    /// empty. After a failure, the bytes of a receive, a read or an atomic mean nothing.
    ///
    /// `each` may post. If it panics, its buffer returns to the pool.
    ///
    /// # Errors
    ///
    /// A [`PollError`] if the device wrote an entry that makes no sense. A completion that fits no
    /// request is counted but not delivered, and the next poll reports it. On siw, which can flush a
    /// read twice, a flush that fits no request is counted too, but is no error.
    #[inline(always)]
    pub fn poll(
        &mut self,
        max: usize,
        mut each: impl FnMut(Result<&Completion<F>, Failure>, Buffer),
    ) -> Result<usize, PollError> {
        self.poll_entries(
            <(ByteLen, F)>::default(),
            max,
            #[inline(always)]
            // SAFETY: we own the CQ, and this is one of its completions.
            |cq, entry| unsafe { hand_over(cq, entry, &mut each) },
        )
    }
}

/// Finds a completion's buffer, and gives both to `each`.
///
/// # Safety
///
/// The caller must be the CQ's owner, and `entry` one of its completions.
#[inline(always)]
unsafe fn hand_over<P: Provider, F: Fields>(
    cq: &CqHandle<P, Safe>,
    entry: Result<Entry, Failure>,
    each: &mut impl FnMut(Result<&Completion<F>, Failure>, Buffer),
) {
    let id = match &entry {
        Ok(entry) => entry.wr_id,
        Err(failure) => failure.wr_id(),
    };
    // The opcode is looked at first, so that it need not be kept for the rare paths.
    // SAFETY: the caller owns the CQ, and the id is from one of its completions.
    let buffer = unsafe {
        match entry {
            Ok(Entry { opcode, byte_len, .. }) if opcode.is_recv() => {
                keep_apart();
                match opcode {
                    Opcode::Recv => buffer_of(cq, id, Some(byte_len)),
                    _ => buffer_of(cq, id, Some(0)),
                }
            }
            Ok(_) => buffer_of(cq, id, None),
            Err(failure) => buffer_of_failed(cq, id, failure.status()),
        }
    };
    let Some(mut buffer) = buffer else { return };
    let completion = match entry {
        Ok(entry) => Ok(Completion::new(Entry { wr_id: buffer.wr_id(), ..entry }, F::default())),
        Err(f) => {
            // Only a failure brings an unsignaled request's buffer here, to be posted again.
            buffer.header_mut().unsignaled = false;
            Err(Failure::new(buffer.wr_id(), f.qp_num(), f.status(), f.vendor_error()))
        }
    };
    each(completion.as_ref().map_err(|failure| *failure), buffer);
}

/// The buffer of the request `id`, which has `received` so many bytes if any.
///
/// # Safety
///
/// As for [`hand_over`].
#[inline(always)]
unsafe fn buffer_of<P: Provider>(
    cq: &CqHandle<P, Safe>,
    id: u64,
    received: Option<u32>,
) -> Option<Buffer> {
    // SAFETY: the caller owns the CQ, and the id is from one of its completions.
    let Some(mut buffer) = (unsafe { cq.level.complete(id) }) else {
        // SAFETY: the same holds here.
        return unsafe { complete_marked(cq, id, received) };
    };
    if received.is_some_and(|len| !buffer.receive(len)) {
        nonsense(cq, id, Some(buffer));
        return None;
    }
    Some(buffer)
}

/// Does the same for an id that has a mark.
///
/// # Safety
///
/// As for [`hand_over`].
#[cold]
#[inline(never)]
unsafe fn complete_marked<P: Provider>(
    cq: &CqHandle<P, Safe>,
    id: u64,
    received: Option<u32>,
) -> Option<Buffer> {
    // SAFETY: the caller owns the CQ, and the id is from one of its completions.
    let mut buffer = unsafe {
        match (id & RECEIVES_PARTS, received) {
            (0, None) => cq.level.complete_with_earlier(id),
            (0, Some(_)) => None,
            _ => cq.level.complete(id ^ RECEIVES_PARTS),
        }
    };
    match (&mut buffer, received) {
        (None, _) => nonsense(cq, id, None),
        (Some(buffer), Some(len)) => buffer.set_len(buffer.len().min(len as usize)),
        (Some(_), None) => {}
    }
    buffer
}

/// The buffer of the request `id`, which has failed.
///
/// # Safety
///
/// As for [`hand_over`].
#[cold]
#[inline(never)]
unsafe fn buffer_of_failed<P: Provider>(
    cq: &CqHandle<P, Safe>,
    id: u64,
    status: Status,
) -> Option<Buffer> {
    // SAFETY: the caller owns the CQ, and the id is from one of its completions.
    let buffer = unsafe {
        cq.level.complete(id & !RECEIVES_PARTS).or_else(|| cq.level.complete_with_earlier(id))
    };
    if buffer.is_none() && !(status == Status::Flushed && cq.shared.repeats_flushes) {
        nonsense(cq, id, None);
    }
    buffer
}

#[cold]
#[inline(never)]
fn nonsense<P: Provider>(cq: &CqHandle<P, Safe>, id: u64, _: Option<Buffer>) {
    cq.shared.defer(PollError::UnknownRequest(id));
}
