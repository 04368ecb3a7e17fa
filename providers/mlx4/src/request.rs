//! Which segments a request's WQE has.
#![allow(unsafe_code)] // Reads the start of a frame.

use verbs_abi::Be32;
use verbs_abi::rdma_core::v65::*;
use verbs_core::provider::{Operation, SendFlags};
use verbs_core::{Binding, Payload, PostError, QpType, Remote, Request};

use crate::hardware::{ETHERNET_HEADER, MIN_FRAME, WQE_REREAD};
use crate::wqe::Writer;

/// The segments that an operation needs between the control segment and the payload.
#[derive(Clone, Copy)]
enum Segments<'r> {
    None,
    Remote(Remote),
    Atomic { remote: Remote, operand: u64, compare: u64 },
    Bind(&'r Binding),
    Invalidate(u32),
    Tso { header: &'r [u8], mss: u16 },
}

/// An operation in the device's terms. Only [`new`](Self::new) looks at which operation it is, so
/// none can get its opcode without its segments.
#[derive(Clone, Copy)]
pub(crate) struct Encoding<'r> {
    pub(crate) opcode: u32,
    immediate: u32,
    segments: Segments<'r>,
}

impl<'r> Encoding<'r> {
    #[inline(always)]
    pub(crate) fn new(operation: Operation<'r>) -> Result<Self, PostError> {
        let encoding =
            |opcode: i32, immediate, segments| Self { opcode: opcode as u32, immediate, segments };
        let atomic = |remote, operand, compare| Segments::Atomic { remote, operand, compare };
        Ok(match operation {
            Operation::Send => encoding(MLX4_OPCODE_SEND, 0, Segments::None),
            Operation::SendWithImm(imm) => encoding(MLX4_OPCODE_SEND_IMM, imm, Segments::None),
            Operation::SendWithInvalidate(rkey) => {
                encoding(MLX4_OPCODE_SEND_INVAL, rkey, Segments::None)
            }
            Operation::Write(to) => encoding(MLX4_OPCODE_RDMA_WRITE, 0, Segments::Remote(to)),
            Operation::WriteWithImm(to, imm) => {
                encoding(MLX4_OPCODE_RDMA_WRITE_IMM, imm, Segments::Remote(to))
            }
            Operation::Read(from) => encoding(MLX4_OPCODE_RDMA_READ, 0, Segments::Remote(from)),
            Operation::CompareSwap { remote, expected, new } => {
                encoding(MLX4_OPCODE_ATOMIC_CS, 0, atomic(remote, new, expected))
            }
            Operation::FetchAdd(remote, addend) => {
                encoding(MLX4_OPCODE_ATOMIC_FA, 0, atomic(remote, addend, 0))
            }
            Operation::Bind(binding) => encoding(MLX4_OPCODE_BIND_MW, 0, Segments::Bind(binding)),
            Operation::Invalidate(rkey) => {
                encoding(MLX4_OPCODE_LOCAL_INVAL, 0, Segments::Invalidate(rkey))
            }
            // The kernel's Ethernet driver sets the bit on every such WQE.
            Operation::Tso { header, mss } => {
                encoding(MLX4_OPCODE_LSO | WQE_REREAD as i32, 0, Segments::Tso { header, mss })
            }
            _ => return Err(PostError::Unsupported),
        })
    }

    /// The control segment's last two words.
    ///
    /// # Safety
    ///
    /// On a raw packet QP the frame's first bytes must be readable.
    #[inline(always)]
    pub(crate) unsafe fn flags_and_immediate(
        self,
        qp_type: QpType,
        request: &Request<'_>,
    ) -> Result<[Be32; 2], PostError> {
        let mut flags = control_flags(request.flags);
        let mut immediate = self.immediate;
        if let Segments::Bind(_) | Segments::Invalidate(_) = self.segments {
            flags |= MLX4_WQE_CTRL_STRONG_ORDER as u32;
        }
        if qp_type == QpType::RawPacket {
            let frame = match self.segments {
                Segments::Tso { header, .. } => Payload::Inline(header),
                _ if request.payload.size() < MIN_FRAME => return Err(PostError::FrameTooShort),
                _ => request.payload,
            };
            // SAFETY: this is a raw packet QP, for which the caller keeps these bytes readable.
            let [a, b, c, d, e, f, ..] =
                unsafe { frame.head::<ETHERNET_HEADER>() }.ok_or(PostError::FrameTooShort)?;
            // Here the solicit bit means "add no ICRC", and the destination MAC serves loopback.
            flags |= MLX4_WQE_CTRL_SOLICIT as u32 | u32::from_be_bytes([a, b, 0, 0]);
            immediate = u32::from_be_bytes([c, d, e, f]);
        }
        Ok([flags, immediate].map(Be32::new))
    }

    /// Writes all that follows the control segment.
    #[inline(always)]
    pub(crate) fn write_segments(self, wqe: &mut Writer, request: &Request<'_>) {
        if let Some(destination) = request.destination {
            wqe.datagram(destination);
        }
        match self.segments {
            Segments::Remote(remote) => wqe.remote(remote),
            Segments::Atomic { remote, operand, compare } => wqe.atomic(remote, operand, compare),
            Segments::Bind(binding) => wqe.bind(binding),
            Segments::Invalidate(rkey) => wqe.invalidate(rkey),
            // The TSO segment is written after the payload.
            Segments::None | Segments::Tso { .. } => {}
        }
        match (self.segments, request.payload) {
            (Segments::Tso { header, mss }, Payload::Gather(sges)) => wqe.tso(header, mss, sges),
            (_, Payload::Gather(sges)) => wqe.gather(sges),
            (_, Payload::Inline(bytes)) => wqe.inline(bytes),
        }
    }
}

/// The flags of a control segment's third word.
#[inline(always)]
pub(crate) const fn control_flags(flags: SendFlags) -> u32 {
    let mut word = 0;
    if flags.contains(SendFlags::SIGNALED) {
        word |= MLX4_WQE_CTRL_CQ_UPDATE;
    }
    if flags.contains(SendFlags::SOLICITED) {
        word |= MLX4_WQE_CTRL_SOLICIT;
    }
    if flags.contains(SendFlags::CHECKSUM) {
        word |= MLX4_WQE_CTRL_IP_HDR_CSUM | MLX4_WQE_CTRL_TCP_UDP_CSUM;
    }
    word as u32
}

/// BlueFlame pays when the device then has nothing more to fetch before it can send.
#[inline(always)]
pub(crate) fn self_contained(request: &Request<'_>) -> bool {
    matches!(
        (request.operation, request.payload),
        (_, Payload::Inline([_, ..]))
            | (Operation::Read(_), _)
            | (
                Operation::Write(_) | Operation::WriteWithImm(..),
                Payload::Gather([]) | Payload::Inline([])
            )
    )
}
