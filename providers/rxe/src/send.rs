//! The send queue. Its doorbell is a system call, in which the kernel starts on the work.
#![allow(unsafe_code)] // Writes into a ring.

use std::sync::Arc;

use verbs_abi::Be32;
use verbs_abi::linux::v7_2::{ib_uverbs_wr_opcode as Op, *};
use verbs_abi::rdma_core::v65::ibv_send_flags as Flag;
use verbs_core::provider::{
    Operation, Operations, Posted, SendEngine, SendFlags, SendProfile, Uverbs,
};
use verbs_core::{Payload, PostError, QpCaps, QpType, Remote, Request, Result};

use crate::recv::{cursor, list_size, write_wqe};
use crate::ring::Ring;

/// The posting end of a send queue.
#[derive(Debug)]
pub struct SendQueue {
    ring: Ring,
    /// Whether a request has been posted since the last doorbell.
    unannounced: bool,
    qp_handle: u32,
    kernel: Arc<Uverbs>,
}

impl SendQueue {
    pub(crate) fn map(
        kernel: &Arc<Uverbs>,
        qp_handle: u32,
        place: mminfo,
        caps: &QpCaps,
    ) -> Result<Self> {
        let payload = list_size(caps.max_send_sge).max(caps.max_inline_data as usize);
        let ring = Ring::map(kernel, place, size_of::<rxe_send_wqe>().saturating_add(payload))?;
        Ok(Self { ring, unannounced: false, qp_handle, kernel: kernel.clone() })
    }

    pub(crate) fn capacity(&self) -> u32 {
        self.ring.capacity()
    }
}

#[inline(always)]
fn encode(request: &Request<'_>) -> Result<rxe_send_wqe, PostError> {
    let mut wqe = rxe_send_wqe { dma: cursor(request.payload)?, ..Default::default() };
    wqe.wr.opcode = operation(&mut wqe, request.operation)?.0;
    wqe.wr.wr_id = request.wr_id;
    wqe.wr.send_flags = flags(request).bits();
    if let Some(to) = request.destination {
        *wqe.wr.wr.ud_mut() = rxe_send_wr__wr__ud {
            remote_qpn: to.qp_num,
            remote_qkey: to.qkey,
            ..to.ah.vector().get()
        };
    }
    Ok(wqe)
}

/// Fills in what is particular to the operation, and gives its opcode.
#[inline(always)]
fn operation(wqe: &mut rxe_send_wqe, operation: Operation<'_>) -> Result<Op, PostError> {
    let rdma = |wqe: &mut rxe_send_wqe, remote: Remote| {
        wqe.iova = remote.addr;
        wqe.wr.wr.rdma_mut().remote_addr = remote.addr;
        wqe.wr.wr.rdma_mut().rkey = remote.rkey;
    };
    let atomic = |wqe: &mut rxe_send_wqe, remote: Remote, compare_add, swap| {
        wqe.iova = remote.addr;
        let atomic = wqe.wr.wr.atomic_mut();
        atomic.remote_addr = remote.addr;
        atomic.rkey = remote.rkey;
        atomic.compare_add = compare_add;
        atomic.swap = swap;
    };
    Ok(match operation {
        Operation::Send => Op::IB_UVERBS_WR_SEND,
        Operation::SendWithImm(imm) => {
            *wqe.wr.ex.imm_data_mut() = Be32::new(imm);
            Op::IB_UVERBS_WR_SEND_WITH_IMM
        }
        Operation::SendWithInvalidate(rkey) => {
            *wqe.wr.ex.invalidate_rkey_mut() = rkey;
            Op::IB_UVERBS_WR_SEND_WITH_INV
        }
        Operation::Write(remote) => {
            rdma(wqe, remote);
            Op::IB_UVERBS_WR_RDMA_WRITE
        }
        Operation::WriteWithImm(remote, imm) => {
            rdma(wqe, remote);
            *wqe.wr.ex.imm_data_mut() = Be32::new(imm);
            Op::IB_UVERBS_WR_RDMA_WRITE_WITH_IMM
        }
        Operation::Read(remote) => {
            rdma(wqe, remote);
            Op::IB_UVERBS_WR_RDMA_READ
        }
        Operation::CompareSwap { remote, expected, new } => {
            atomic(wqe, remote, expected, new);
            Op::IB_UVERBS_WR_ATOMIC_CMP_AND_SWP
        }
        Operation::FetchAdd(remote, addend) => {
            atomic(wqe, remote, addend, 0);
            Op::IB_UVERBS_WR_ATOMIC_FETCH_AND_ADD
        }
        Operation::Bind(binding) => {
            *wqe.wr.wr.mw_mut() = rxe_send_wr__wr__mw {
                addr: binding.window.addr,
                length: binding.len,
                mr_lkey: binding.lkey,
                mw_rkey: binding.old_rkey,
                rkey: binding.window.rkey,
                access: binding.access.bits(),
            };
            Op::IB_UVERBS_WR_BIND_MW
        }
        Operation::Invalidate(rkey) => {
            *wqe.wr.ex.invalidate_rkey_mut() = rkey;
            Op::IB_UVERBS_WR_LOCAL_INV
        }
        _ => return Err(PostError::Unsupported),
    })
}

#[inline(always)]
fn flags(request: &Request<'_>) -> Flag {
    let mut flags = Flag::empty();
    flags.set(Flag::IBV_SEND_SIGNALED, request.flags.contains(SendFlags::SIGNALED));
    flags.set(Flag::IBV_SEND_FENCE, request.flags.contains(SendFlags::FENCE));
    flags.set(Flag::IBV_SEND_SOLICITED, request.flags.contains(SendFlags::SOLICITED));
    flags.set(Flag::IBV_SEND_INLINE, matches!(request.payload, Payload::Inline(_)));
    flags
}

impl SendEngine for SendQueue {
    #[inline(always)]
    fn profile(&self, qp_type: QpType) -> SendProfile {
        let mut operations = Operations::TRANSFERS | Operations::ATOMICS | Operations::WINDOWS;
        if qp_type == QpType::Uc {
            operations -= Operations::SEND_WITH_INVALIDATE;
        }
        SendProfile::new(operations, SendFlags::SIGNALED | SendFlags::FENCE | SendFlags::SOLICITED)
    }

    #[inline(always)]
    unsafe fn post(&mut self, _: QpType, request: &Request<'_>) -> Result<Posted, PostError> {
        let wqe = encode(request)?;
        // SAFETY: the slot is free, and `map` checked that it holds any payload within the caps.
        self.ring.push(|slot| unsafe { write_wqe(slot, wqe, request.payload) })?;
        self.unannounced = true;
        Ok(Posted::default())
    }

    #[inline(always)]
    unsafe fn ring(&mut self, _: Option<Posted>) -> Result<(), PostError> {
        if self.unannounced {
            self.kernel.ring_send_queue(self.qp_handle)?;
            self.unannounced = false;
        }
        Ok(())
    }
}
