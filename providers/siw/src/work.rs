//! Send and receive queues.
#![allow(unsafe_code)] // Writes into a ring.

use std::mem::offset_of;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use bytemuck::{Pod, bytes_of, cast_slice_mut};
use verbs_abi::linux::v7_2::{siw_opcode as Op, siw_wqe_flags as Flag, *};
use verbs_core::provider::{
    Operation, Operations, Posted, RecvEngine, SendEngine, SendFlags, SendProfile, Uverbs,
};
use verbs_core::{Payload, PostError, QpType, Request, Result, Sge};

use crate::ring::Ring;

const VALID: u16 = Flag::SIW_WQE_VALID.bits();
/// Where the flags are in both kinds of entry.
const FLAGS: usize = offset_of!(siw_sqe, flags);
const _: () = assert!(FLAGS == offset_of!(siw_rqe, flags));

impl<T: Pod> Ring<T> {
    /// The flags of a send or receive entry.
    #[inline(always)]
    fn flags(&self, index: u32) -> &AtomicU16 {
        // SAFETY: they are aligned and within the entry, and both sides access them atomically.
        unsafe { AtomicU16::from_ptr(self.slot(index).byte_add(FLAGS).cast()) }
    }

    /// Copies all of `entry` but its flags, and then makes it valid.
    #[inline(always)]
    fn push(&mut self, entry: &T, flags: u16) -> Result<(), PostError> {
        if self.flags(self.next).load(Ordering::Acquire) & VALID != 0 {
            return Err(PostError::QueueFull);
        }
        let from = bytes_of(entry);
        let to = self.slot(self.next).cast::<u8>();
        for part in [0..FLAGS, FLAGS + size_of::<u16>()..from.len()] {
            // SAFETY: a slot that is not valid is ours to write.
            unsafe {
                to.add(part.start).copy_from_nonoverlapping(from[part.clone()].as_ptr(), part.len())
            };
        }
        self.flags(self.next).store(flags | VALID, Ordering::Release);
        self.next = self.next.wrapping_add(1);
        Ok(())
    }

    /// Takes back every entry that the kernel has yet to read.
    fn withdraw_all(&self) {
        (0..self.entries()).for_each(|index| self.flags(index).store(0, Ordering::Relaxed));
    }
}

/// A QP's rings, which are emptied when both its queues have gone.
///
/// Failing a QP that has failed already flushes nothing, but the end of its TCP stream does, from a
/// work queue. That could come after the QP's completions have been purged.
#[derive(Debug)]
struct Rings {
    send: Ring<siw_sqe>,
    recv: Option<Ring<siw_rqe>>,
}

impl Drop for Rings {
    fn drop(&mut self) {
        self.send.withdraw_all();
        self.recv.iter().for_each(Ring::withdraw_all);
    }
}

/// Maps the queues of a new QP. It has no receive queue if it `has_srq`.
pub(crate) fn map_queues(
    kernel: &Arc<Uverbs>,
    qp_handle: u32,
    reply: &siw_uresp_create_qp,
    has_srq: bool,
) -> Result<(SendQueue, Option<RecvQueue>)> {
    let send = Ring::map(kernel, reply.sq_key, reply.num_sqe, 0)?;
    let recv = (!has_srq).then(|| Ring::map(kernel, reply.rq_key, reply.num_rqe, 0)).transpose()?;
    let rings = Arc::new(Rings { send: send.clone(), recv: recv.clone() });
    let recv = recv.map(|ring| RecvQueue { ring, _of_qp: Some(rings.clone()) });
    Ok((SendQueue { ring: send, rung: 0, qp_handle, kernel: kernel.clone(), _of_qp: rings }, recv))
}

#[inline(always)]
fn list(to: &mut [siw_sge], sges: &[Sge]) -> Result<u8, PostError> {
    if Payload::Gather(sges).size() > i32::MAX as u64 {
        return Err(PostError::MessageTooLong);
    }
    // The kernel follows a null pointer when it sends from an empty SGE among others.
    let mut count = 0;
    for (to, sge) in to.iter_mut().zip(sges.iter().filter(|sge| sge.len != 0)) {
        *to = siw_sge { laddr: sge.addr, length: sge.len, lkey: sge.lkey };
        count += 1;
    }
    Ok(count)
}

/// A request's entry, and its flags. Its inline bytes are within the QP's limit.
#[inline(always)]
fn encode(request: &Request<'_>) -> Result<(siw_sqe, Flag), PostError> {
    let inline = matches!(request.payload, Payload::Inline(_));
    let (opcode, raddr, rkey) = match (request.operation, request.payload) {
        (Operation::Send, _) => (Op::SIW_OP_SEND, 0, 0),
        (Operation::Write(remote), _) => (Op::SIW_OP_WRITE, remote.addr, remote.rkey),
        // The protocol's read request names one local buffer.
        (Operation::Read(_), Payload::Gather([_, _, ..])) => {
            return Err(PostError::TooManySges);
        }
        // The kernel would neither run it nor complete it, nor anything after it.
        (Operation::Read(_), _) if request.flags.contains(SendFlags::FENCE) => {
            return Err(PostError::Unsupported);
        }
        (Operation::Read(remote), _) => (Op::SIW_OP_READ, remote.addr, remote.rkey),
        (Operation::SendWithInvalidate(rkey), _) if !inline => {
            (Op::SIW_OP_SEND_REMOTE_INV, 0, rkey)
        }
        (Operation::Invalidate(rkey), _) => (Op::SIW_OP_INVAL_STAG, 0, rkey),
        _ => return Err(PostError::Unsupported),
    };
    let mut entry =
        siw_sqe { id: request.wr_id, opcode: opcode.0 as u8, rkey, ..Default::default() };
    *entry.raddr_mut() = raddr;
    entry.num_sge = match request.payload {
        Payload::Gather(sges) => list(entry.sge_mut(), sges)?,
        Payload::Inline(bytes) => {
            let [first, rest @ ..] = entry.sge_mut();
            first.length = bytes.len() as u32;
            cast_slice_mut(rest)[..bytes.len()].copy_from_slice(bytes);
            1
        }
    };
    let mut flags = Flag::empty();
    flags.set(Flag::SIW_WQE_INLINE, inline);
    flags.set(Flag::SIW_WQE_SIGNALLED, request.flags.contains(SendFlags::SIGNALED));
    flags.set(Flag::SIW_WQE_SOLICITED, request.flags.contains(SendFlags::SOLICITED));
    flags.set(Flag::SIW_WQE_READ_FENCE, request.flags.contains(SendFlags::FENCE));
    Ok((entry, flags))
}

/// The posting end of a send queue.
#[derive(Debug)]
pub struct SendQueue {
    ring: Ring<siw_sqe>,
    /// The index that the kernel was last told of.
    rung: u32,
    qp_handle: u32,
    kernel: Arc<Uverbs>,
    _of_qp: Arc<Rings>,
}

impl SendEngine for SendQueue {
    #[inline(always)]
    fn profile(&self, _: QpType) -> SendProfile {
        let invalidation = Operations::SEND_WITH_INVALIDATE | Operations::INVALIDATE;
        SendProfile::new(
            Operations::SEND | Operations::WRITE | Operations::READ | invalidation,
            SendFlags::SIGNALED | SendFlags::FENCE | SendFlags::SOLICITED,
        )
    }

    #[inline(always)]
    unsafe fn post(&mut self, _: QpType, request: &Request<'_>) -> Result<Posted, PostError> {
        let (entry, flags) = encode(request)?;
        self.ring.push(&entry, flags.bits()).map(|()| Posted::default())
    }

    #[inline(always)]
    unsafe fn ring(&mut self, _: Option<Posted>) -> Result<(), PostError> {
        let waiting = self.ring.next.wrapping_sub(self.rung);
        if waiting == 0 {
            return Ok(());
        }
        // A kernel that has yet to take the entry before ours will go on to ours. It clears that
        // flag and then looks at the next, as we set the next and then look at that.
        std::sync::atomic::fence(Ordering::SeqCst);
        let before = self.ring.flags(self.rung.wrapping_sub(1)).load(Ordering::Relaxed);
        if waiting >= self.ring.entries() || before & VALID == 0 {
            self.kernel.ring_send_queue(self.qp_handle)?;
        }
        self.rung = self.ring.next;
        Ok(())
    }
}

/// The posting end of a receive queue or an SRQ.
#[derive(Debug)]
pub struct RecvQueue {
    ring: Ring<siw_rqe>,
    _of_qp: Option<Arc<Rings>>,
}

impl RecvQueue {
    pub(crate) fn map_shared(kernel: &Uverbs, key: u64, entries: u32) -> Result<Self> {
        Ring::map(kernel, key, entries, 0).map(|ring| Self { ring, _of_qp: None })
    }
}

impl RecvEngine for RecvQueue {
    #[inline(always)]
    unsafe fn post(&mut self, wr_id: u64, sges: &[Sge]) -> Result<(), PostError> {
        let mut entry = siw_rqe { id: wr_id, ..Default::default() };
        entry.num_sge = list(&mut entry.sge, sges)?;
        self.ring.push(&entry, 0)
    }
}

#[cfg(test)]
mod tests {
    use verbs_core::Remote;

    use super::*;

    #[test]
    fn any_request_but_a_read_may_be_fenced() {
        let fence = |request: Request<'_>| {
            encode(&request).map(|(_, flags)| flags.contains(Flag::SIW_WQE_READ_FENCE))
        };
        let (sges, remote) = ([Sge { addr: 0x1000, len: 8, lkey: 1 }], Remote::default());
        assert_eq!(fence(Request::write(1, &sges, remote).fenced()), Ok(true));
        assert_eq!(fence(Request::read(1, &sges, remote)), Ok(false));
        assert_eq!(fence(Request::read(1, &sges, remote).fenced()), Err(PostError::Unsupported));
    }
}
