//! Decoding one completion entry.

use std::hint::cold_path;

use verbs_abi::rdma_core::v65::*;
use verbs_core::fields::Selection;
use verbs_core::provider::{CqeFormat, Entry, EntryFlags, Written};
use verbs_core::{Failure, Opcode, PollError, Status, WcFlags};

use crate::hardware::{CQE_GRH, CQE_SOLICITED, NUMBER_MASK, UNIT};
use crate::link::Link;
use crate::{scatter, wqe};

// The last byte has the entry's opcode in its high half, and below that where its data is.
const SENT: u8 = (MLX5_CQE_REQ << 4) as u8;
const RECEIVED: u8 = (MLX5_CQE_RESP_SEND << 4) as u8;
const DATA_INSIDE: u8 = MLX5_INLINE_SCATTER_32 as u8;
const DATA_BEFORE: u8 = MLX5_INLINE_SCATTER_64 as u8;

const VERIFIED: u8 = (MLX5_CQE_L3_OK | MLX5_CQE_L4_OK) as u8;
/// In `hds_ip_ext` and `l4_hdr_type_etc` together: both checksums, and the kind of IP header.
pub(crate) const CHECKSUM_BITS: u16 = u16::from_ne_bytes([VERIFIED, 3 << 2]);
const CHECKSUMS_OK: u16 = u16::from_ne_bytes([VERIFIED, (MLX5_CQE_L3_HDR_TYPE_IPV4 << 2) as u8]);

type Decoded = Result<Result<Entry, Failure>, PollError>;

#[derive(Debug)]
pub(crate) enum Format {}

impl CqeFormat for Format {
    type Cqe = mlx5_cqe64;
    const OWNER: u8 = MLX5_CQE_OWNER_MASK as u8;
    const UNWRITTEN: u8 = (MLX5_CQE_INVALID << 4) as u8;

    fn offset(stride: usize) -> usize {
        stride - size_of::<mlx5_cqe64>()
    }

    fn ends_ring(cqe: &mlx5_cqe64) -> bool {
        i32::from(cqe.op_own >> 4) == MLX5_CQE_RESIZE_CQ
    }
}

pub(crate) fn is_receive(cqe: &mlx5_cqe64) -> bool {
    !matches!(i32::from(cqe.op_own >> 4), MLX5_CQE_REQ | MLX5_CQE_REQ_ERR)
}

/// Decodes `fields` and retires the request. An entry that makes no sense retires nothing.
#[inline(always)]
pub(crate) fn decode(written: &Written<'_, Format>, qp: &Link, fields: impl Selection) -> Decoded {
    let (cqe, kind) = (written.cqe(), written.kind());
    let unknown = Err(PollError::UnknownOpcode(kind.into()));
    let mut entry = if kind != RECEIVED && kind >> 4 == SENT {
        let (index, code) = (cqe.wqe_counter.get(), (cqe.sop_drop_qpn.get() >> 24) as u8);
        let opcode = match OPCODES[usize::from(code)] {
            Some(opcode) => opcode,
            None if i32::from(code) == MLX5_OPCODE_UMR => key_change(qp, index),
            None => return Err(PollError::UnknownOpcode(code.into())),
        };
        let atomic = matches!(opcode, Opcode::CompareSwap | Opcode::FetchAdd);
        let len = if atomic { 8 } else { cqe.byte_cnt.get() };
        if kind != SENT {
            cold_path();
            let Some(data) = data(written, len) else { return unknown };
            // The copy comes first: retiring lets the poster overwrite the WQE.
            if !data.is_empty() && !scatter::to_request(qp, index, data) {
                return too_long(qp.sends.0.retire(index.into()), qp);
            }
        }
        let mut entry = Entry::new(qp.sends.0.retire(index.into()), opcode);
        entry.byte_len = len;
        entry
    } else {
        let (mut opcode, mut flags) = (Opcode::Recv, EntryFlags::empty());
        if kind != RECEIVED {
            (opcode, flags) = match i32::from(kind >> 4) {
                MLX5_CQE_RESP_SEND_IMM => (Opcode::Recv, EntryFlags::IMM),
                MLX5_CQE_RESP_WR_IMM => (Opcode::RecvWriteWithImm, EntryFlags::IMM),
                MLX5_CQE_RESP_SEND_INV => (Opcode::Recv, EntryFlags::INVALIDATED),
                MLX5_CQE_RESP_SEND => (opcode, flags),
                MLX5_CQE_REQ_ERR | MLX5_CQE_RESP_ERR => return Ok(Err(failed(cqe, qp))),
                _ => return unknown,
            };
            if kind & (DATA_INSIDE | DATA_BEFORE) != 0 {
                cold_path();
                let Some(data) = data(written, cqe.byte_cnt.get()) else { return unknown };
                if !scatter::to_receive(qp, cqe.wqe_counter.get(), data) {
                    return too_long(retire_receive(cqe, qp), qp);
                }
            }
        }
        let mut entry = Entry::new(retire_receive(cqe, qp), opcode);
        (entry.flags, entry.byte_len) = (flags, cqe.byte_cnt.get());
        if fields.has(WcFlags::IMM) {
            entry.word = cqe.imm_inval_pkey.get();
        }
        if kind & DATA_INSIDE == 0 {
            describe_source(cqe, qp, &mut entry, fields);
        }
        entry
    };
    entry.qp_num = qp.qp_num;
    if fields.has(WcFlags::TIMESTAMP) {
        entry.timestamp = cqe.timestamp.get();
    }
    Ok(Ok(entry))
}

/// The opcode of a send queue's completion, by that of its WQE.
const OPCODES: [Option<Opcode>; 256] = {
    let mut table = [None; _];
    table[MLX5_OPCODE_SEND as usize] = Some(Opcode::Send);
    table[MLX5_OPCODE_SEND_IMM as usize] = Some(Opcode::Send);
    table[MLX5_OPCODE_SEND_INVAL as usize] = Some(Opcode::Send);
    table[MLX5_OPCODE_RDMA_WRITE as usize] = Some(Opcode::Write);
    table[MLX5_OPCODE_RDMA_WRITE_IMM as usize] = Some(Opcode::Write);
    table[MLX5_OPCODE_RDMA_READ as usize] = Some(Opcode::Read);
    table[MLX5_OPCODE_ATOMIC_CS as usize] = Some(Opcode::CompareSwap);
    table[MLX5_OPCODE_ATOMIC_FA as usize] = Some(Opcode::FetchAdd);
    table[MLX5_OPCODE_TSO as usize] = Some(Opcode::Tso);
    table
};

/// Binding and invalidating have one opcode. The WQE's size tells them apart.
#[cold]
fn key_change(qp: &Link, index: u16) -> Opcode {
    let [.., units] = qp.control_segment(index).qpn_ds.get().to_be_bytes();
    if usize::from(units) * UNIT == wqe::BIND_SIZE { Opcode::Bind } else { Opcode::Invalidate }
}

/// The `len` bytes that the slot holds, or none if it holds no data. `None` if it cannot.
#[inline(always)]
fn data<'w>(written: &'w Written<'_, Format>, len: u32) -> Option<&'w [u8]> {
    let (before, entry) = written.slot().split_last_chunk::<{ size_of::<mlx5_cqe64>() }>()?;
    match written.kind() & 0xf & !CQE_SOLICITED {
        0 => Some(&[]),
        DATA_INSIDE => entry[..entry.len() / 2].get(..len as usize),
        DATA_BEFORE => before.get(..len as usize),
        // A compressed run of entries, which we never ask for.
        _ => None,
    }
}

#[inline(always)]
fn describe_source(cqe: &mlx5_cqe64, qp: &Link, entry: &mut Entry, fields: impl Selection) {
    let source = cqe.flags_rqpn().get();
    let checks = u16::from_ne_bytes([*cqe.hds_ip_ext(), *cqe.l4_hdr_type_etc()]);
    entry.flags.set(EntryFlags::GRH, source & CQE_GRH != 0);
    entry.flags.set(EntryFlags::CHECKSUM_OK, checks & qp.checksum_bits == CHECKSUMS_OK);
    if fields.has(WcFlags::SRC_QP) {
        entry.src_qp = source & NUMBER_MASK;
    }
    if fields.has(WcFlags::SL) {
        entry.sl = (source >> 24) as u8 & 0xf;
    }
    if fields.has(WcFlags::SLID) {
        entry.slid = cqe.slid().get();
    }
    if fields.has(WcFlags::PATH_BITS) {
        entry.path_bits = cqe.ml_path() & 0x7f;
    }
}

/// We never let a QP place messages out of order, so only an SRQ needs the entry's index.
#[inline(always)]
fn retire_receive(cqe: &mlx5_cqe64, qp: &Link) -> u64 {
    let Some(srq) = &qp.srq else { return qp.receives.0.retire(qp.receives.0.oldest()) };
    cold_path();
    srq.retire(cqe.wqe_counter.get())
}

#[inline(always)]
fn too_long(wr_id: u64, qp: &Link) -> Decoded {
    Ok(Err(Failure::new(wr_id, qp.qp_num, Status::LocalLength, 0)))
}

#[inline(always)]
fn failed(cqe: &mlx5_cqe64, qp: &Link) -> Failure {
    cold_path();
    let wr_id = match is_receive(cqe) {
        true => retire_receive(cqe, qp),
        false => qp.sends.0.retire(cqe.wqe_counter.get().into()),
    };
    let error: &mlx5_err_cqe = bytemuck::cast_ref(cqe);
    Failure::new(wr_id, qp.qp_num, status(error.syndrome), error.vendor_err_synd.into())
}

#[inline]
fn status(syndrome: u8) -> Status {
    match i32::from(syndrome) {
        MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR => Status::LocalLength,
        MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR => Status::LocalQpOperation,
        MLX5_CQE_SYNDROME_LOCAL_PROT_ERR => Status::LocalProtection,
        MLX5_CQE_SYNDROME_WR_FLUSH_ERR => Status::Flushed,
        MLX5_CQE_SYNDROME_MW_BIND_ERR => Status::WindowBind,
        MLX5_CQE_SYNDROME_BAD_RESP_ERR => Status::BadResponse,
        MLX5_CQE_SYNDROME_LOCAL_ACCESS_ERR => Status::LocalAccess,
        MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR => Status::RemoteInvalidRequest,
        MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR => Status::RemoteAccess,
        MLX5_CQE_SYNDROME_REMOTE_OP_ERR => Status::RemoteOperation,
        MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR => Status::RetriesExceeded,
        MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR => Status::RnrRetriesExceeded,
        MLX5_CQE_SYNDROME_REMOTE_ABORTED_ERR => Status::RemoteAborted,
        _ => Status::General,
    }
}
