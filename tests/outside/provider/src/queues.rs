//! The data path: requests to descriptors, and descriptors to completions.

use verbs_core::fields::Selection;
use verbs_core::provider::*;
use verbs_core::*;

use crate::abi::{echo_opcode as Op, echo_status as Code, *};
use crate::card::{Card, RECEIVES, SENDS};

/// The posting end of a QP's send queue or receive queue.
#[derive(Debug)]
pub struct WorkQueue {
    pub(crate) card: Card,
    pub(crate) number: u32,
    pub(crate) depth: u32,
    pub(crate) signal_all: bool,
}

impl WorkQueue {
    fn push(&self, queue: usize, wqe: echo_wqe) -> Result<(), PostError> {
        let mut card = self.card.lock();
        let queue = &mut card.qp(self.number).queues[queue];
        if queue.len() == self.depth as usize {
            return Err(PostError::QueueFull);
        }
        queue.push_back(wqe);
        Ok(())
    }
}

fn sge(addr: u64, len: u32, key: u32) -> echo_sge {
    echo_sge { addr: Le64::new(addr), len: Le32::new(len), key: Le32::new(key) }
}

fn descriptor(wr_id: u64, opcode: Op, payload: Payload<'_>) -> Result<echo_wqe, PostError> {
    if payload.size() > i32::MAX as u64 {
        return Err(PostError::MessageTooLong);
    }
    let mut wqe = echo_wqe { id: Le64::new(wr_id), opcode: opcode.0 as u8, ..Default::default() };
    match payload {
        Payload::Gather(sges) => {
            for (to, from) in wqe.sge_mut().iter_mut().zip(sges) {
                *to = sge(from.addr, from.len, from.lkey);
            }
            wqe.count = Le16::new(sges.len() as u16);
        }
        Payload::Inline(bytes) => {
            wqe.data_mut()[..bytes.len()].copy_from_slice(bytes);
            (wqe.count, wqe.flags) = (Le16::new(bytes.len() as u16), ECHO_INLINE as u8);
        }
    }
    Ok(wqe)
}

impl SendEngine for WorkQueue {
    #[inline(always)]
    fn profile(&self, _: QpType) -> SendProfile {
        // The card does one request at a time and raises no events, so the last two need no bit.
        let flags = SendFlags::SIGNALED | SendFlags::FENCE | SendFlags::SOLICITED;
        SendProfile::new(Operations::TRANSFERS, flags)
    }

    #[inline(always)]
    unsafe fn post(&mut self, _: QpType, request: &Request<'_>) -> Result<Posted, PostError> {
        let (opcode, remote, imm) = match request.operation {
            Operation::Send => (Op::ECHO_SEND, None, None),
            Operation::SendWithImm(imm) => (Op::ECHO_SEND, None, Some(imm)),
            Operation::Write(to) => (Op::ECHO_WRITE, Some(to), None),
            Operation::WriteWithImm(to, imm) => (Op::ECHO_WRITE, Some(to), Some(imm)),
            Operation::Read(from) => (Op::ECHO_READ, Some(from), None),
            _ => return Err(PostError::Unsupported),
        };
        let mut wqe = descriptor(request.wr_id, opcode, request.payload)?;
        if let Some(remote) = remote {
            wqe.remote = sge(remote.addr, request.payload.size() as u32, remote.rkey);
        }
        if let Some(imm) = imm {
            (wqe.imm, wqe.flags) = (Be32::new(imm), wqe.flags | ECHO_IMM as u8);
        }
        if self.signal_all || request.flags.contains(SendFlags::SIGNALED) {
            wqe.flags |= ECHO_SIGNALED as u8;
        }
        self.push(SENDS, wqe).map(|()| Posted::default())
    }

    #[inline(always)]
    unsafe fn ring(&mut self, _: Option<Posted>) -> Result<(), PostError> {
        self.card.lock().ring(self.number);
        Ok(())
    }
}

impl RecvEngine for WorkQueue {
    #[inline(always)]
    unsafe fn post(&mut self, wr_id: u64, sges: &[Sge]) -> Result<(), PostError> {
        self.push(RECEIVES, descriptor(wr_id, Op::ECHO_RECV, Payload::Gather(sges))?)
    }

    #[inline(always)]
    fn ring(&mut self) {
        self.card.lock().run(self.number);
    }
}

/// The polling end of a CQ.
#[derive(Debug)]
pub struct Cq {
    pub(crate) card: Card,
    pub(crate) handle: u32,
}

#[inline(always)]
fn decode(cqe: &echo_cqe, fields: impl Selection) -> Decoded {
    let (wr_id, qp_num) = (cqe.id.get(), cqe.qp_num.get());
    let failure = |status| Ok(Err(Failure::new(wr_id, qp_num, status, cqe.status.into())));
    let opcode = match (Code(cqe.status.into()), Op(cqe.opcode.into())) {
        (Code::ECHO_OK, Op::ECHO_SEND) => Opcode::Send,
        (Code::ECHO_OK, Op::ECHO_WRITE) => Opcode::Write,
        (Code::ECHO_OK, Op::ECHO_READ) => Opcode::Read,
        (Code::ECHO_OK, Op::ECHO_RECV) => Opcode::Recv,
        (Code::ECHO_OK, Op::ECHO_RECV_WRITE) => Opcode::RecvWriteWithImm,
        (Code::ECHO_OK, Op(unknown)) => return Err(PollError::UnknownOpcode(unknown)),
        (Code::ECHO_FLUSHED, _) => return failure(Status::Flushed),
        (Code::ECHO_BAD_LOCAL_KEY, _) => return failure(Status::LocalProtection),
        (Code::ECHO_BAD_REMOTE_KEY, _) => return failure(Status::RemoteAccess),
        (Code::ECHO_TOO_LONG, _) => return failure(Status::LocalLength),
        (Code::ECHO_PEER_FAILED, _) => return failure(Status::RemoteOperation),
        (Code::ECHO_PEER_NOT_READY, _) => return failure(Status::RnrRetriesExceeded),
        (Code::ECHO_NO_PEER, _) => return failure(Status::RetriesExceeded),
        _ => return failure(Status::General),
    };
    let mut entry = Entry::new(wr_id, opcode);
    (entry.qp_num, entry.byte_len) = (qp_num, cqe.len.get());
    if fields.has(WcFlags::IMM) && opcode.is_recv() && cqe.flags & ECHO_IMM as u8 != 0 {
        (entry.word, entry.flags) = (cqe.imm.get(), EntryFlags::IMM);
    }
    Ok(Ok(entry))
}

impl CqEngine for Cq {
    #[inline(always)]
    fn fields(&self) -> WcFlags {
        WcFlags::BYTE_LEN | WcFlags::IMM | WcFlags::QP_NUM
    }

    #[inline(always)]
    fn poll(
        &mut self,
        fields: impl Selection,
        max: usize,
        mut deliver: impl FnMut(Result<Entry, Failure>),
    ) -> Result<usize, PollError> {
        for count in 0..max {
            // An entry that makes no sense waits until it is the first.
            let is_due = |cqe: &echo_cqe| count == 0 || decode(cqe, fields).is_ok();
            let next = {
                let mut card = self.card.lock();
                let entries = card.cq(self.handle);
                if entries.front().is_some_and(is_due) { entries.pop_front() } else { None }
            };
            let Some(cqe) = next else { return Ok(count) };
            deliver(decode(&cqe, fields)?);
        }
        Ok(max)
    }

    fn purge(&mut self, qp_num: u32, _: bool) {
        self.card.lock().cq(self.handle).retain(|cqe| cqe.qp_num.get() != qp_num);
    }
}
