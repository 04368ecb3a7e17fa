//! Decoding one completion entry.

use verbs_abi::Be32;
use verbs_abi::rdma_core::v65::*;
use verbs_core::fields::Selection;
use verbs_core::provider::{Decoded, Entry, EntryFlags};
use verbs_core::ring_kit::{CqeFormat, Written};
use verbs_core::{Failure, Opcode, PollError, Status, WcFlags};

use crate::hardware::{CQE_GRH, CQE_INLINED, CQE_PATH_BITS_SHIFT};
use crate::link::Link;

const IS_SEND: u8 = MLX4_CQE_IS_SEND_MASK as u8;
const OPCODE: u8 = MLX4_CQE_OPCODE_MASK as u8;

pub(crate) const RECEIVE_OPCODES: u8 = 4;

/// What comes with a receive, by the entry's opcode.
const CARRIED: [EntryFlags; 256] = {
    let mut table = [EntryFlags::empty(); 256];
    table[MLX4_RECV_OPCODE_RDMA_WRITE_IMM as usize] = EntryFlags::IMM;
    table[MLX4_RECV_OPCODE_SEND_IMM as usize] = EntryFlags::IMM;
    table[MLX4_RECV_OPCODE_SEND_INVAL as usize] = EntryFlags::INVALIDATED;
    table
};

/// What a send is, by the entry's whole last byte, so that no other test is needed.
const SENT: [Option<Opcode>; 256] = {
    let (mut table, mut code) = ([None; 256], 0);
    while code <= OPCODE {
        table[(IS_SEND | code) as usize] = match code as i32 {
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

#[derive(Clone, Copy, Debug)]
pub(crate) struct Format;

// SAFETY: the offset depends on the stride alone, and no request has the last opcode.
#[allow(unsafe_code)]
unsafe impl CqeFormat for Format {
    type Cqe = mlx4_cqe;
    type Link = Link;
    const OWNER: u8 = MLX4_CQE_OWNER_MASK as u8;
    const UNWRITTEN: u8 = 0;

    /// Only in a 64-byte entry is it the second 32 bytes that count.
    fn offset(stride: usize) -> usize {
        if stride == 64 { size_of::<mlx4_cqe>() } else { 0 }
    }

    fn ends_ring(cqe: &mlx4_cqe) -> bool {
        i32::from(cqe.owner_sr_opcode & OPCODE) == MLX4_CQE_OPCODE_RESIZE
    }

    #[inline(always)]
    fn key(self, cqe: &mlx4_cqe) -> u32 {
        cqe.vlan_my_qpn.get() & MLX4_CQE_QPN_MASK as u32
    }

    #[inline(always)]
    fn retire_receive(entry: &Written<'_, Self>, qp: &Link) -> Option<u64> {
        (entry.kind() < qp.fast_receives).then(|| qp.receives.0.retire_oldest())
    }

    #[inline(always)]
    fn retire_shared(entry: &Written<'_, Self>, qp: &Link) -> Option<u64> {
        let srq = qp.srq.as_ref().filter(|_| entry.kind() < RECEIVE_OPCODES)?;
        srq.retire_quickly(entry.cqe().wqe_index.get())
    }

    #[inline(always)]
    fn received(entry: &Written<'_, Self>, qp: &Link, wr_id: u64, fields: impl Selection) -> Entry {
        receive(entry.cqe(), qp, wr_id, entry.kind(), fields)
    }

    #[inline(always)]
    fn sent(entry: &Written<'_, Self>, qp: &Link, fields: impl Selection) -> Option<Entry> {
        let cqe = entry.cqe();
        let opcode = SENT[usize::from(entry.kind())]?;
        Some(common(cqe, qp, qp.sends.0.retire(cqe.wqe_index.get().into()), opcode, fields))
    }

    #[inline(always)]
    fn decode(entry: &Written<'_, Self>, qp: &Link, fields: impl Selection) -> Decoded {
        let cqe = entry.cqe();
        let kind = entry.kind();
        let unknown = PollError::UnknownOpcode(kind.into());
        let fail = |status, vendor_error: u8| {
            Ok(Err(Failure::new(retire(cqe, qp)?, qp.qp_num, status, vendor_error.into())))
        };
        if i32::from(kind & OPCODE) == MLX4_CQE_OPCODE_ERROR {
            let error: &mlx4_err_cqe = bytemuck::cast_ref(cqe);
            return fail(status(error.syndrome), error.vendor_err);
        }
        if kind & IS_SEND != 0 {
            let opcode = SENT[usize::from(kind & !CQE_INLINED)].ok_or(unknown)?;
            return Ok(Ok(common(cqe, qp, retire(cqe, qp)?, opcode, fields)));
        }
        let code = Some(kind & OPCODE).filter(|&code| code < RECEIVE_OPCODES).ok_or(unknown)?;
        if kind & CQE_INLINED != 0 && !is_write(code) {
            // The copy comes first: retiring lets the poster overwrite the WQE.
            let scatter = qp.inline_receive.as_ref().ok_or(unknown)?;
            if !scatter.deliver(qp.receives.0.oldest(), cqe.byte_cnt.get()) {
                return fail(Status::LocalLength, 0);
            }
        }
        Ok(Ok(receive(cqe, qp, retire(cqe, qp)?, code, fields)))
    }

    fn discard(cqe: &mlx4_cqe, qp: &Link) {
        Self::reclaim(cqe, qp);
    }

    fn reclaim(cqe: &mlx4_cqe, qp: &Link) -> Option<(u32, u64)> {
        let srq = qp.srq.as_ref().filter(|_| cqe.owner_sr_opcode & IS_SEND == 0)?;
        Some((Self.key(cqe), srq.retire(cqe.wqe_index.get())?))
    }
}

/// The mask changes no receive's opcode. Without it the compiler compares the entry's byte with the
/// lap, and keeps both in registers.
#[inline(always)]
fn is_write(code: u8) -> bool {
    i32::from(code % RECEIVE_OPCODES) == MLX4_RECV_OPCODE_RDMA_WRITE_IMM
}

/// A QP's own receives complete in order, and need no index.
#[inline]
fn retire(cqe: &mlx4_cqe, qp: &Link) -> Result<u64, PollError> {
    let index = cqe.wqe_index.get();
    match &qp.srq {
        _ if cqe.owner_sr_opcode & IS_SEND != 0 => Ok(qp.sends.0.retire(index.into())),
        Some(srq) => srq.retire(index).ok_or(PollError::UnknownRequest(index.into())),
        None => Ok(qp.receives.0.retire_oldest()),
    }
}

#[inline(always)]
fn common(cqe: &mlx4_cqe, qp: &Link, wr_id: u64, opcode: Opcode, fields: impl Selection) -> Entry {
    let mut entry = Entry::new(wr_id, opcode);
    entry.qp_num = qp.qp_num;
    if fields.has(WcFlags::BYTE_LEN) {
        entry.byte_len = cqe.byte_cnt.get();
    }
    if fields.has(WcFlags::TIMESTAMP) {
        let low = u16::from_be_bytes([cqe.ts_15_8, cqe.ts_7_0]);
        // The device carries into the upper bits one tick late.
        let high = cqe.ts_47_16().get().wrapping_add((low == 0).into());
        entry.timestamp = u64::from(high) << 16 | u64::from(low);
    }
    entry
}

#[inline(always)]
fn receive(cqe: &mlx4_cqe, qp: &Link, wr_id: u64, code: u8, fields: impl Selection) -> Entry {
    const CHECKSUMS_OK: Be32 = Be32::new(mlx4_cqe_status::MLX4_CQE_STATUS_IPV4_CSUM_OK.0);
    // The opcode comes from no table, so that the compiler knows it to be a receive's.
    let opcode = if is_write(code) { Opcode::RecvWriteWithImm } else { Opcode::Recv };
    let mut entry = common(cqe, qp, wr_id, opcode, fields);
    let source = cqe.g_mlpath_rqpn.get();
    let checksums_ok = cqe.status.raw() & qp.checksum_bits.raw() == CHECKSUMS_OK.raw();
    entry.flags = CARRIED[usize::from(code)]
        | EntryFlags::GRH.only_if(source & CQE_GRH != 0)
        | EntryFlags::CHECKSUM_OK.only_if(checksums_ok);
    if fields.has(WcFlags::IMM) {
        entry.word = cqe.immed_rss_invalid.get();
    }
    if fields.has(WcFlags::SRC_QP) {
        entry.src_qp = source;
    }
    if fields.has(WcFlags::PATH_BITS) {
        entry.path_bits = (source >> CQE_PATH_BITS_SHIFT) as u8;
    }
    if fields.has(WcFlags::SLID) {
        entry.slid = cqe.rlid().get();
    }
    if fields.has(WcFlags::SL) {
        entry.sl = u32::from(cqe.sl_vid().get().to_be_bytes()[0]).wrapping_shr(qp.sl_shift) as u8;
    }
    entry
}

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
