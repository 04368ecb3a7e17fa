//! Decoding one completion entry.
#![allow(unsafe_code)] // Reads a word whose place depends on the CQE version.

use std::mem::offset_of;
use std::ptr;

use verbs_abi::Be32;
use verbs_abi::rdma_core::v65::*;
use verbs_core::fields::Selection;
use verbs_core::provider::{Decoded, Entry, EntryFlags};
use verbs_core::ring_kit::{CqeFormat, Written};
use verbs_core::{Failure, Opcode, PollError, Status, WcFlags};

use crate::hardware::{
    CQE_GRH, CQE_L3_TYPE_SHIFT, CQE_OPCODE_SHIFT, CQE_SL_SHIFT, NUMBER_MASK, UNIT,
};
use crate::link::{Link, Scatters};
use crate::{scatter, wqe};

// The last byte has the entry's opcode in its high half, and below that where its data is.
const DATA_INSIDE: u8 = MLX5_INLINE_SCATTER_32 as u8;
const DATA_BEFORE: u8 = MLX5_INLINE_SCATTER_64 as u8;
const HAS_DATA: u8 = DATA_INSIDE | DATA_BEFORE;

const VERIFIED: u8 = (MLX5_CQE_L3_OK | MLX5_CQE_L4_OK) as u8;
/// In `hds_ip_ext` and `l4_hdr_type_etc` together: both checksums, and the kind of IP header.
pub(crate) const CHECKSUM_BITS: u16 = u16::from_ne_bytes([VERIFIED, 3 << CQE_L3_TYPE_SHIFT]);
const CHECKSUMS_OK: u16 =
    u16::from_ne_bytes([VERIFIED, (MLX5_CQE_L3_HDR_TYPE_IPV4 << CQE_L3_TYPE_SHIFT) as u8]);

/// The four opcodes of a receive start here.
const FIRST_RECEIVE: i32 = MLX5_CQE_RESP_WR_IMM;
/// What comes with each, by the entry's whole last byte.
const CARRIED: [EntryFlags; 256] = {
    let (mut table, mut kind) = ([EntryFlags::empty(); 256], 0);
    while kind < table.len() {
        table[kind] = match kind as i32 >> CQE_OPCODE_SHIFT {
            MLX5_CQE_RESP_WR_IMM | MLX5_CQE_RESP_SEND_IMM => EntryFlags::IMM,
            MLX5_CQE_RESP_SEND_INV => EntryFlags::INVALIDATED,
            _ => EntryFlags::empty(),
        };
        kind += 1;
    }
    table
};

/// What a send is, by its WQE's opcode.
const SENT: [Option<Opcode>; 256] = {
    let mut table = [None; 256];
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

/// A CQE version, as the place of the number by which it names QPs.
#[derive(Clone, Copy, Debug)]
#[repr(usize)]
pub(crate) enum Format {
    ByQpNumber = offset_of!(mlx5_cqe64, sop_drop_qpn),
    ByUserIndex = offset_of!(mlx5_cqe64, srqn_uidx),
}

impl Format {
    pub(crate) fn of_version(version: u8) -> Self {
        if version == 0 { Self::ByQpNumber } else { Self::ByUserIndex }
    }
}

// SAFETY: the offset depends on the stride alone, and opcode 15 is neither a send nor a receive.
unsafe impl CqeFormat for Format {
    type Cqe = mlx5_cqe64;
    type Link = Link;
    const OWNER: u8 = MLX5_CQE_OWNER_MASK as u8;
    const UNWRITTEN: u8 = (MLX5_CQE_INVALID << CQE_OPCODE_SHIFT) as u8;

    fn offset(stride: usize) -> usize {
        stride - size_of::<mlx5_cqe64>()
    }

    fn ends_ring(cqe: &mlx5_cqe64) -> bool {
        i32::from(cqe.op_own >> CQE_OPCODE_SHIFT) == MLX5_CQE_RESIZE_CQ
    }

    #[inline(always)]
    fn key(self, cqe: &mlx5_cqe64) -> u32 {
        // SAFETY: each variant is the offset of such a word.
        unsafe { *ptr::from_ref(cqe).byte_add(self as usize).cast::<Be32>() }.get() & NUMBER_MASK
    }

    #[inline(always)]
    fn retire_receive(entry: &Written<'_, Self>, qp: &Link) -> Option<u64> {
        is_receive(entry.kind(), qp.slow_bits).then(|| qp.receives.0.retire_oldest())
    }

    #[inline(always)]
    fn retire_shared(entry: &Written<'_, Self>, qp: &Link) -> Option<u64> {
        let srq = qp.srq.as_ref().filter(|_| is_receive(entry.kind(), slow_bits(false)))?;
        srq.retire_quickly(entry.cqe().wqe_counter.get())
    }

    #[inline(always)]
    fn received(entry: &Written<'_, Self>, qp: &Link, wr_id: u64, fields: impl Selection) -> Entry {
        let mut received = receive(entry, qp, wr_id, fields);
        describe_source(entry.cqe(), qp, &mut received, fields);
        received
    }

    #[inline(always)]
    fn sent(entry: &Written<'_, Self>, qp: &Link, fields: impl Selection) -> Option<Entry> {
        let cqe = entry.cqe();
        if entry.kind() != qp.fast_send {
            return None;
        }
        let opcode = SENT[usize::from(wqe_opcode(cqe))]?;
        Some(common(cqe, qp, qp.sends.0.retire(cqe.wqe_counter.get().into()), opcode, fields))
    }

    /// Data is copied before its request is retired, which lets the poster overwrite the WQE.
    #[inline(always)]
    fn decode(entry: &Written<'_, Self>, qp: &Link, fields: impl Selection) -> Decoded {
        let cqe = entry.cqe();
        let kind = entry.kind();
        let index = cqe.wqe_counter.get();
        let unknown = PollError::UnknownOpcode(kind.into());
        let fail = |status, vendor_error: u8| {
            Ok(Err(Failure::new(retire(cqe, qp)?, qp.qp_num, status, vendor_error.into())))
        };
        match i32::from(kind >> CQE_OPCODE_SHIFT) {
            MLX5_CQE_REQ_ERR | MLX5_CQE_RESP_ERR => {
                let error: &mlx5_err_cqe = bytemuck::cast_ref(cqe);
                fail(status(error.syndrome), error.vendor_err_synd)
            }
            MLX5_CQE_REQ => {
                let opcode = send_opcode(cqe, qp)?;
                let len = if opcode == Opcode::Read { cqe.byte_cnt.get() } else { 8 };
                if kind & HAS_DATA != 0
                    && !scatter::to_request(qp, index, data(entry, len).ok_or(unknown)?)
                {
                    return fail(Status::LocalLength, 0);
                }
                Ok(Ok(common(cqe, qp, retire(cqe, qp)?, opcode, fields)))
            }
            _ if !is_receive(kind & !HAS_DATA, slow_bits(false)) => Err(unknown),
            _ => {
                let len = cqe.byte_cnt.get();
                if kind & HAS_DATA != 0
                    && !scatter::to_receive(qp, index, data(entry, len).ok_or(unknown)?)
                {
                    return fail(Status::LocalLength, 0);
                }
                let mut received = receive(entry, qp, retire(cqe, qp)?, fields);
                if kind & DATA_INSIDE == 0 {
                    describe_source(cqe, qp, &mut received, fields);
                }
                Ok(Ok(received))
            }
        }
    }

    fn discard(cqe: &mlx5_cqe64, qp: &Link) {
        Self::reclaim(cqe, qp);
    }

    fn reclaim(cqe: &mlx5_cqe64, qp: &Link) -> Option<(u32, u64)> {
        let srq = qp.srq.as_ref().filter(|_| !is_send(cqe))?;
        Some((qp.qp_num, srq.retire(cqe.wqe_counter.get())?))
    }
}

/// The bits that make [`is_receive`] send an entry down the slow path: those of any opcode but a
/// receive's, and those of data in the entry. With `all`, every entry takes that path.
pub(crate) const fn slow_bits(all: bool) -> u8 {
    const BEYOND_FOUR_OPCODES: u8 = !3 << CQE_OPCODE_SHIFT;
    BEYOND_FOUR_OPCODES | HAS_DATA | if all { Format::OWNER } else { 0 }
}

/// The last byte of a send that takes the fast path, or one that no entry has.
pub(crate) const fn fast_send(none: bool) -> u8 {
    (MLX5_CQE_REQ << CQE_OPCODE_SHIFT) as u8 | if none { Format::OWNER } else { 0 }
}

/// Whether this is the last byte of a receive without data in its entry. One test rules out all else.
#[inline(always)]
fn is_receive(kind: u8, slow_bits: u8) -> bool {
    // The subtraction makes the opcodes of receives 0 to 3. It also sets the owner bit, which is
    // always clear in `kind`, so a mask that has that bit rejects every entry.
    kind.wrapping_sub((FIRST_RECEIVE << CQE_OPCODE_SHIFT) as u8 - Format::OWNER) & slow_bits == 0
}

#[inline]
fn is_send(cqe: &mlx5_cqe64) -> bool {
    matches!(i32::from(cqe.op_own >> CQE_OPCODE_SHIFT), MLX5_CQE_REQ | MLX5_CQE_REQ_ERR)
}

#[inline(always)]
fn wqe_opcode(cqe: &mlx5_cqe64) -> u8 {
    cqe.sop_drop_qpn.get().to_be_bytes()[0]
}

/// Binding and invalidating have one opcode. The WQE's size tells them apart.
fn send_opcode(cqe: &mlx5_cqe64, qp: &Link) -> Result<Opcode, PollError> {
    let code = wqe_opcode(cqe);
    if i32::from(code) != MLX5_OPCODE_UMR {
        return SENT[usize::from(code)].ok_or(PollError::UnknownOpcode(code.into()));
    }
    let [.., units] = qp.control_segment(cqe.wqe_counter.get()).qpn_ds.get().to_be_bytes();
    Ok(if usize::from(units) * UNIT == wqe::BIND_SIZE { Opcode::Bind } else { Opcode::Invalidate })
}

/// The `len` bytes of data in the entry's slot, if it can hold them.
#[inline]
fn data<'w>(entry: &'w Written<'_, Format>, len: u32) -> Option<&'w [u8]> {
    let (before, inside) = entry.slot().split_last_chunk::<{ size_of::<mlx5_cqe64>() }>()?;
    match entry.kind() & HAS_DATA {
        DATA_INSIDE => inside[..inside.len() / 2].get(..len as usize),
        DATA_BEFORE => before.get(..len as usize),
        // A compressed run of entries, which we never ask for.
        _ => None,
    }
}

/// We never let a QP place messages out of order, so its own receives need no index.
///
/// Where the poller copies data, it must know exactly which requests are under way. There every
/// entry comes here, and may retire only such a request.
#[inline]
fn retire(cqe: &mlx5_cqe64, qp: &Link) -> Result<u64, PollError> {
    let index = cqe.wqe_counter.get();
    let Scatters { receives, responses } = qp.scatters;
    let wr_id = match &qp.srq {
        _ if is_send(cqe) => {
            (!responses || qp.is_sending(index)).then(|| qp.sends.0.retire(index.into()))
        }
        Some(srq) => srq.retire(index),
        None => (!receives || qp.is_receiving()).then(|| qp.receives.0.retire_oldest()),
    };
    wr_id.ok_or(PollError::UnknownRequest(index.into()))
}

#[inline(always)]
fn common(
    cqe: &mlx5_cqe64,
    qp: &Link,
    wr_id: u64,
    opcode: Opcode,
    fields: impl Selection,
) -> Entry {
    let mut entry = Entry::new(wr_id, opcode);
    entry.qp_num = qp.qp_num;
    if fields.has(WcFlags::BYTE_LEN) {
        entry.byte_len = cqe.byte_cnt.get();
    }
    if fields.has(WcFlags::TIMESTAMP) {
        entry.timestamp = cqe.timestamp.get();
    }
    entry
}

#[inline(always)]
fn receive(written: &Written<'_, Format>, qp: &Link, wr_id: u64, fields: impl Selection) -> Entry {
    let cqe = written.cqe();
    let kind = written.kind();
    // The opcode comes from no table, so that the compiler knows it to be a receive's.
    let is_write = i32::from(kind) < MLX5_CQE_RESP_SEND << CQE_OPCODE_SHIFT;
    let opcode = if is_write { Opcode::RecvWriteWithImm } else { Opcode::Recv };
    let mut entry = common(cqe, qp, wr_id, opcode, fields);
    entry.flags = CARRIED[usize::from(kind)];
    if fields.has(WcFlags::IMM) {
        entry.word = cqe.imm_inval_pkey.get();
    }
    entry
}

/// Adds what is in the entry's first half.
#[inline(always)]
fn describe_source(cqe: &mlx5_cqe64, qp: &Link, entry: &mut Entry, fields: impl Selection) {
    let source = cqe.flags_rqpn().get();
    let checks = u16::from_ne_bytes([*cqe.hds_ip_ext(), *cqe.l4_hdr_type_etc()]);
    entry.flags |= EntryFlags::GRH.only_if(source & CQE_GRH != 0)
        | EntryFlags::CHECKSUM_OK.only_if(checks & qp.checksum_bits == CHECKSUMS_OK);
    if fields.has(WcFlags::SRC_QP) {
        entry.src_qp = source;
    }
    if fields.has(WcFlags::SL) {
        entry.sl = (source >> CQE_SL_SHIFT) as u8;
    }
    if fields.has(WcFlags::SLID) {
        entry.slid = cqe.slid().get();
    }
    if fields.has(WcFlags::PATH_BITS) {
        entry.path_bits = *cqe.ml_path();
    }
}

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
