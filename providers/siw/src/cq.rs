//! The completion queue.
#![allow(unsafe_code)] // Reads a ring that the kernel writes.

use std::collections::HashSet;
use std::sync::atomic::{AtomicU8, AtomicU32, Ordering, fence};

use verbs_abi::linux::v7_2::{siw_opcode as Op, siw_wc_status as Code, *};
use verbs_core::fields::Selection;
use verbs_core::provider::{Backlog, CqEngine, Entry, Uverbs, purge};
use verbs_core::{Failure, Opcode, PollError, Result, Status, WcFlags};

use crate::ring::Ring;

/// The polling end of a CQ.
#[derive(Debug)]
pub struct Cq(Ring<siw_cqe>);

impl Cq {
    pub(crate) fn map(kernel: &Uverbs, key: u64, entries: u32) -> Result<Self> {
        Ring::map(kernel, key, entries, size_of::<siw_cq_ctrl>()).map(Self)
    }

    #[inline(always)]
    fn slot(&self, ahead: u32) -> *mut siw_cqe {
        self.0.slot(self.0.next.wrapping_add(ahead))
    }

    #[inline(always)]
    fn flags(&self, ahead: u32) -> &AtomicU8 {
        // SAFETY: the slot is mapped, and both sides access its flags atomically.
        unsafe { AtomicU8::from_ptr(&raw mut (*self.slot(ahead)).flags) }
    }

    /// The entry `ahead` places after the oldest, if the kernel has written it.
    #[inline(always)]
    fn peek(&self, ahead: u32) -> Option<siw_cqe> {
        let flags = u32::from(self.flags(ahead).load(Ordering::Acquire));
        // SAFETY: the kernel leaves a valid entry alone.
        (flags & u32::from(siw_wqe_flags::SIW_WQE_VALID.bits()) != 0)
            .then(|| unsafe { self.slot(ahead).read() })
    }

    #[inline(always)]
    fn pop(&mut self) {
        self.flags(0).store(0, Ordering::Release);
        self.0.next = self.0.next.wrapping_add(1);
    }
}

/// An entry has only the length and the QP of the optional fields, and they cost a move each.
#[inline(always)]
fn decode(cqe: &siw_cqe) -> Result<Result<Entry, Failure>, PollError> {
    let qp_num = *cqe.qp_id() as u32;
    if let Some(status) = status(Code(cqe.status.into())) {
        return Ok(Err(Failure::new(cqe.id, qp_num, status, 0)));
    }
    let opcode = match Op(cqe.opcode.into()) {
        Op::SIW_OP_RECEIVE => Opcode::Recv,
        Op::SIW_OP_SEND | Op::SIW_OP_SEND_REMOTE_INV => Opcode::Send,
        Op::SIW_OP_WRITE => Opcode::Write,
        Op::SIW_OP_READ => Opcode::Read,
        Op::SIW_OP_INVAL_STAG => Opcode::Invalidate,
        Op(unknown) => return Err(PollError::UnknownOpcode(unknown)),
    };
    let mut entry = Entry::new(cqe.id, opcode);
    entry.byte_len = cqe.bytes;
    entry.qp_num = qp_num;
    Ok(Ok(entry))
}

#[inline(always)]
fn status(code: Code) -> Option<Status> {
    Some(match code {
        Code::SIW_WC_SUCCESS => return None,
        Code::SIW_WC_LOC_LEN_ERR => Status::LocalLength,
        Code::SIW_WC_LOC_PROT_ERR => Status::LocalProtection,
        Code::SIW_WC_LOC_QP_OP_ERR => Status::LocalQpOperation,
        Code::SIW_WC_WR_FLUSH_ERR => Status::Flushed,
        Code::SIW_WC_BAD_RESP_ERR => Status::BadResponse,
        Code::SIW_WC_LOC_ACCESS_ERR => Status::LocalAccess,
        Code::SIW_WC_REM_ACCESS_ERR => Status::RemoteAccess,
        Code::SIW_WC_REM_INV_REQ_ERR => Status::RemoteInvalidRequest,
        _ => Status::General,
    })
}

impl CqEngine for Cq {
    #[inline(always)]
    fn fields(&self) -> WcFlags {
        WcFlags::BYTE_LEN | WcFlags::QP_NUM
    }

    #[inline(always)]
    fn poll(
        &mut self,
        _: impl Selection,
        max: usize,
        mut deliver: impl FnMut(Result<Entry, Failure>),
    ) -> Result<usize, PollError> {
        for taken in 0..max {
            let Some(decoded) =
                self.peek(0).as_ref().map(decode).filter(|decoded| decoded.is_ok() || taken == 0)
            else {
                return Ok(taken);
            };
            self.pop();
            deliver(decoded?);
        }
        Ok(max)
    }

    fn purge(&mut self, qp_num: u32, _: bool) {
        purge(OfQps { cq: self, is_purged: |found| found == qp_num });
    }

    fn purge_gone(&mut self, qp_nums: &HashSet<u32>) {
        purge(OfQps { cq: self, is_purged: |found| qp_nums.contains(&found) });
    }

    fn take_shared_receives(&mut self, qp_nums: &HashSet<u32>) -> Vec<(u32, u64)> {
        let is_theirs = |cqe: &siw_cqe| {
            Op(cqe.opcode.into()) == Op::SIW_OP_RECEIVE && qp_nums.contains(&(*cqe.qp_id() as u32))
        };
        let waiting = (0..self.0.entries()).map_while(|ahead| self.peek(ahead));
        let receives = waiting.filter(is_theirs).map(|cqe| (*cqe.qp_id() as u32, cqe.id)).collect();
        self.purge_gone(qp_nums);
        receives
    }

    fn arm(&mut self, solicited_only: bool, _: u32) -> Result<()> {
        let mut when = siw_notify_flags::SIW_NOTIFY_SOLICITED;
        when.set(siw_notify_flags::SIW_NOTIFY_NEXT_COMPLETION, !solicited_only);
        // SAFETY: the control block follows the entries, and starts with its flags.
        unsafe { self.0.trailer().cast::<AtomicU32>().as_ref() }
            .store(when.bits(), Ordering::Relaxed);
        // The poll that follows must not overtake this, or a completion could go unannounced.
        fence(Ordering::SeqCst);
        Ok(())
    }
}

/// The waiting entries, seen as those of some QPs and the others.
struct OfQps<'c, P> {
    cq: &'c mut Cq,
    is_purged: P,
}

impl<P: Fn(u32) -> bool> Backlog for OfQps<'_, P> {
    fn waiting(&mut self) -> u32 {
        (0..self.cq.0.entries()).map_while(|ahead| self.cq.peek(ahead)).count() as u32
    }

    fn discard(&mut self, at: u32) -> bool {
        self.cq.peek(at).is_some_and(|cqe| (self.is_purged)(*cqe.qp_id() as u32))
    }

    fn shift(&mut self, from: u32, to: u32) {
        // SAFETY: both entries are valid, and so ours; the flags keep their value.
        unsafe { self.cq.slot(to).write(self.cq.slot(from).read()) };
    }

    fn release(&mut self, count: u32) {
        (0..count).for_each(|_| self.cq.pop());
    }
}
