//! Decoding one completion entry.

use std::hint::cold_path;

use verbs_abi::Be32;
use verbs_abi::rdma_core::v65::*;
use verbs_core::fields::Selection;
use verbs_core::provider::{Entry, EntryFlags};
use verbs_core::{Failure, Opcode, PollError, Status, WcFlags};

use crate::hardware::{CQE_GRH, CQE_INLINED};
use crate::link::Link;

const IS_SEND: u8 = MLX4_CQE_IS_SEND_MASK as u8;
const OPCODE: u8 = MLX4_CQE_OPCODE_MASK as u8;
const PLAIN_RECEIVE: u8 = MLX4_RECV_OPCODE_SEND as u8;

type Decoded = Result<Entry, Failure>;

#[inline(always)]
pub(crate) fn qp_num(cqe: &mlx4_cqe) -> u32 {
    cqe.vlan_my_qpn.get() & MLX4_CQE_QPN_MASK as u32
}

pub(crate) fn is_receive(cqe: &mlx4_cqe) -> bool {
    cqe.owner_sr_opcode & IS_SEND == 0
}

/// Decodes `fields` and retires the request. `kind` is the last byte without its owner bit.
/// An entry that makes no sense retires nothing.
#[inline(always)]
pub(crate) fn decode(
    cqe: &mlx4_cqe,
    kind: u8,
    qp: &Link,
    fields: impl Selection,
) -> Result<Decoded, PollError> {
    let mut entry = if kind != PLAIN_RECEIVE && kind & IS_SEND != 0 {
        let Some(opcode) = SENT[usize::from(kind & OPCODE)] else { return failed(cqe, kind, qp) };
        let mut entry = Entry::new(qp.sends.0.retire(cqe.wqe_index.get().into()), opcode);
        if fields.has(WcFlags::BYTE_LEN) {
            let atomic = matches!(opcode, Opcode::CompareSwap | Opcode::FetchAdd);
            entry.byte_len = if atomic { 8 } else { cqe.byte_cnt.get() };
        }
        entry
    } else {
        let (mut opcode, mut flags) = (Opcode::Recv, EntryFlags::empty());
        if kind != PLAIN_RECEIVE {
            (opcode, flags) = match i32::from(kind & OPCODE) {
                MLX4_RECV_OPCODE_SEND_IMM => (Opcode::Recv, EntryFlags::IMM),
                MLX4_RECV_OPCODE_RDMA_WRITE_IMM => (Opcode::RecvWriteWithImm, EntryFlags::IMM),
                MLX4_RECV_OPCODE_SEND_INVAL => (Opcode::Recv, EntryFlags::INVALIDATED),
                MLX4_RECV_OPCODE_SEND => (opcode, flags),
                _ => return failed(cqe, kind, qp),
            };
            if kind & CQE_INLINED != 0 && opcode == Opcode::Recv {
                cold_path();
                let scatter =
                    qp.inline_receive.as_ref().ok_or(PollError::UnknownOpcode(kind.into()))?;
                // The copy comes first: retiring lets the poster overwrite the WQE.
                if !scatter.deliver(qp.receives.0.oldest(), cqe.byte_cnt.get()) {
                    return Ok(Err(Failure::new(
                        retire_receive(cqe, qp),
                        qp_num(cqe),
                        Status::LocalLength,
                        0,
                    )));
                }
            }
        }
        received(cqe, qp, Entry::new(retire_receive(cqe, qp), opcode), flags, fields)
    };
    entry.qp_num = qp_num(cqe);
    if fields.has(WcFlags::TIMESTAMP) {
        let low = u16::from_be_bytes([cqe.ts_15_8, cqe.ts_7_0]);
        entry.timestamp = u64::from(cqe.ts_47_16().get()) << 16 | u64::from(low);
    }
    Ok(Ok(entry))
}

/// The opcode of a send queue's completion, by that of its WQE.
const SENT: [Option<Opcode>; OPCODE as usize + 1] = {
    let (mut table, mut code) = ([None; _], 0);
    while code <= OPCODE {
        table[code as usize] = match code as i32 {
            MLX4_OPCODE_SEND | MLX4_OPCODE_SEND_IMM | MLX4_OPCODE_SEND_INVAL => Some(Opcode::Send),
            MLX4_OPCODE_RDMA_WRITE | MLX4_OPCODE_RDMA_WRITE_IMM => Some(Opcode::Write),
            MLX4_OPCODE_RDMA_READ => Some(Opcode::Read),
            MLX4_OPCODE_ATOMIC_CS => Some(Opcode::CompareSwap),
            MLX4_OPCODE_ATOMIC_FA => Some(Opcode::FetchAdd),
            MLX4_OPCODE_BIND_MW => Some(Opcode::Bind),
            MLX4_OPCODE_LOCAL_INVAL => Some(Opcode::Invalidate),
            MLX4_OPCODE_LSO => Some(Opcode::Tso),
            _ => None,
        };
        code += 1;
    }
    table
};

#[inline(always)]
fn received(
    cqe: &mlx4_cqe,
    qp: &Link,
    mut entry: Entry,
    flags: EntryFlags,
    fields: impl Selection,
) -> Entry {
    const CHECKSUMS_OK: Be32 = Be32::new(mlx4_cqe_status::MLX4_CQE_STATUS_IPV4_CSUM_OK.0);
    let source = cqe.g_mlpath_rqpn.get();
    entry.flags = flags;
    entry.flags.set(EntryFlags::GRH, source & CQE_GRH != 0);
    entry.flags.set(
        EntryFlags::CHECKSUM_OK,
        cqe.status.raw() & qp.checksum_bits.raw() == CHECKSUMS_OK.raw(),
    );
    if fields.has(WcFlags::BYTE_LEN) {
        entry.byte_len = cqe.byte_cnt.get();
    }
    if fields.has(WcFlags::IMM) {
        entry.word = cqe.immed_rss_invalid.get();
    }
    if fields.has(WcFlags::SRC_QP) {
        entry.src_qp = source & MLX4_CQE_QPN_MASK as u32;
    }
    if fields.has(WcFlags::PATH_BITS) {
        entry.path_bits = ((source & !CQE_GRH) >> 24) as u8;
    }
    if fields.has(WcFlags::SLID) {
        entry.slid = cqe.rlid().get();
    }
    if fields.has(WcFlags::SL) {
        entry.sl = u32::from(cqe.sl_vid().get()).wrapping_shr(qp.sl_shift.into()) as u8;
    }
    entry
}

/// A QP's own receives complete in order. Only an SRQ needs the entry's index.
#[inline(always)]
fn retire_receive(cqe: &mlx4_cqe, qp: &Link) -> u64 {
    match &qp.srq {
        None => qp.receives.0.retire(qp.receives.0.oldest()),
        Some(srq) => {
            cold_path();
            srq.retire(cqe.wqe_index.get())
        }
    }
}

#[inline(always)]
fn failed(cqe: &mlx4_cqe, kind: u8, qp: &Link) -> Result<Decoded, PollError> {
    cold_path();
    if i32::from(kind & OPCODE) != MLX4_CQE_OPCODE_ERROR {
        return Err(PollError::UnknownOpcode(kind.into()));
    }
    let wr_id = match kind & IS_SEND {
        0 => retire_receive(cqe, qp),
        _ => qp.sends.0.retire(cqe.wqe_index.get().into()),
    };
    let error: &mlx4_err_cqe = bytemuck::cast_ref(cqe);
    Ok(Err(Failure::new(wr_id, qp_num(cqe), status(error.syndrome), error.vendor_err.into())))
}

#[inline]
fn status(syndrome: u8) -> Status {
    match i32::from(syndrome) {
        MLX4_CQE_SYNDROME_LOCAL_LENGTH_ERR => Status::LocalLength,
        MLX4_CQE_SYNDROME_LOCAL_QP_OP_ERR => Status::LocalQpOperation,
        MLX4_CQE_SYNDROME_LOCAL_PROT_ERR => Status::LocalProtection,
        MLX4_CQE_SYNDROME_WR_FLUSH_ERR => Status::Flushed,
        MLX4_CQE_SYNDROME_MW_BIND_ERR => Status::WindowBind,
        MLX4_CQE_SYNDROME_BAD_RESP_ERR => Status::BadResponse,
        MLX4_CQE_SYNDROME_LOCAL_ACCESS_ERR => Status::LocalAccess,
        MLX4_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR => Status::RemoteInvalidRequest,
        MLX4_CQE_SYNDROME_REMOTE_ACCESS_ERR => Status::RemoteAccess,
        MLX4_CQE_SYNDROME_REMOTE_OP_ERR => Status::RemoteOperation,
        MLX4_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR => Status::RetriesExceeded,
        MLX4_CQE_SYNDROME_RNR_RETRY_EXC_ERR => Status::RnrRetriesExceeded,
        MLX4_CQE_SYNDROME_REMOTE_ABORTED_ERR => Status::RemoteAborted,
        _ => Status::General,
    }
}
