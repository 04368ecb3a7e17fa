//! Which segments a request's WQE has.
#![allow(unsafe_code)] // Reads the start of a frame.

use verbs_abi::Be32;
use verbs_abi::rdma_core::v65::*;
use verbs_core::provider::{Operation, SendFlags};
use verbs_core::{PostError, Request};

use crate::hardware::{ETHERNET_HEADER, INLINE_HEADER};
use crate::wqe::Writer;

/// What is known of a request that the device can do.
#[derive(Clone, Copy)]
pub(crate) struct Checked {
    raw: bool,
    opcode: i32,
    immediate: u32,
    frame_start: Option<[u8; INLINE_HEADER]>,
    /// Whether it is known that no SGE is empty.
    pub(crate) none_empty: bool,
    pub(crate) follows_key_change: bool,
}

impl Checked {
    /// # Safety
    ///
    /// On a `raw` packet QP the frame's first bytes must be readable.
    #[inline(always)]
    pub(crate) unsafe fn new(
        request: &Request<'_>,
        raw: bool,
        headers_inline: bool,
    ) -> Result<Self, PostError> {
        let (opcode, immediate) = opcode_and_immediate(request.operation)?;
        let frame_start = match raw {
            // SAFETY: the caller's promise.
            true => unsafe { inline_header(request, headers_inline) }?,
            false => None,
        };
        Ok(Self {
            raw,
            opcode,
            immediate,
            frame_start,
            none_empty: false,
            follows_key_change: false,
        })
    }

    #[inline(always)]
    pub(crate) fn changes_key(self) -> bool {
        self.opcode == MLX5_OPCODE_UMR
    }

    /// Writes the request's WQE, and gives its size. `qp_word` is the QP's number, as a WQE has it.
    #[inline(always)]
    pub(crate) fn write(self, request: &Request<'_>, mut wqe: Writer<'_>, qp_word: Be32) -> u32 {
        let Self { raw, none_empty, opcode, immediate, frame_start, .. } = self;
        let checksum = request.flags.contains(SendFlags::CHECKSUM);
        if let Some(destination) = request.destination {
            wqe.datagram(destination);
        }
        match request.operation {
            Operation::Tso { header, mss } => wqe.ethernet(checksum, mss, header),
            _ if raw => match &frame_start {
                Some(header) => wqe.ethernet(checksum, 0, header),
                None => wqe.ethernet(checksum, 0, &[]),
            },
            Operation::Write(at) | Operation::WriteWithImm(at, _) | Operation::Read(at) => {
                wqe.remote(at)
            }
            Operation::CompareSwap { remote, expected, new } => {
                wqe.remote(remote);
                wqe.operands(new, expected);
            }
            Operation::FetchAdd(remote, addend) => {
                wqe.remote(remote);
                wqe.operands(addend, 0);
            }
            Operation::Bind(binding) => wqe.bind(binding, qp_word.get() >> 8),
            Operation::Invalidate(_) => wqe.invalidate(),
            _ => {}
        }
        let skip = frame_start.map_or(0, |header| header.len() as u32);
        wqe.payload(request.payload, skip, none_empty);

        let bit = |flag, bit: i32| if request.flags.contains(flag) { bit as u8 } else { 0 };
        let fence = match (request.flags.contains(SendFlags::FENCE), self.follows_key_change) {
            (true, _) => MLX5_WQE_CTRL_FENCE as u8,
            (false, true) => MLX5_WQE_CTRL_INITIATOR_SMALL_FENCE as u8,
            (false, false) => 0,
        };
        let flags = fence
            | bit(SendFlags::SIGNALED, MLX5_WQE_CTRL_CQ_UPDATE)
            | bit(SendFlags::SOLICITED, MLX5_WQE_CTRL_SOLICITED);
        wqe.finish(opcode as u32, qp_word, flags, immediate)
    }
}

/// The opcode, and the control segment's last word.
#[inline(always)]
fn opcode_and_immediate(operation: Operation<'_>) -> Result<(i32, u32), PostError> {
    Ok(match operation {
        Operation::Send => (MLX5_OPCODE_SEND, 0),
        Operation::SendWithImm(value) => (MLX5_OPCODE_SEND_IMM, value),
        Operation::SendWithInvalidate(rkey) => (MLX5_OPCODE_SEND_INVAL, rkey),
        Operation::Write(_) => (MLX5_OPCODE_RDMA_WRITE, 0),
        Operation::WriteWithImm(_, value) => (MLX5_OPCODE_RDMA_WRITE_IMM, value),
        Operation::Read(_) => (MLX5_OPCODE_RDMA_READ, 0),
        Operation::CompareSwap { .. } => (MLX5_OPCODE_ATOMIC_CS, 0),
        Operation::FetchAdd(..) => (MLX5_OPCODE_ATOMIC_FA, 0),
        Operation::Bind(binding) if binding.len > 1 << 31 => return Err(PostError::MessageTooLong),
        // The device would take a range of no bytes for 2 GiB.
        Operation::Bind(binding) if binding.len == 0 => return Err(PostError::Unsupported),
        Operation::Bind(binding) => (MLX5_OPCODE_UMR, binding.old_rkey),
        Operation::Invalidate(rkey) => (MLX5_OPCODE_UMR, rkey),
        Operation::Tso { .. } => (MLX5_OPCODE_TSO, 0),
        _ => return Err(PostError::Unsupported),
    })
}

/// The start of a frame, if the device needs it in the WQE.
///
/// # Safety
///
/// Those bytes must be readable.
#[inline(always)]
unsafe fn inline_header(
    request: &Request<'_>,
    headers_inline: bool,
) -> Result<Option<[u8; INLINE_HEADER]>, PostError> {
    let len = match request.operation {
        Operation::Tso { header, .. } => header.len() as u64,
        _ if headers_inline => {
            // SAFETY: the caller's promise.
            return unsafe { request.payload.head() }.map(Some).ok_or(PostError::FrameTooShort);
        }
        _ => request.payload.size(),
    };
    if len < ETHERNET_HEADER as u64 { Err(PostError::FrameTooShort) } else { Ok(None) }
}
