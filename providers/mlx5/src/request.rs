//! Which segments a request's WQE has.
#![allow(unsafe_code)] // Reads the start of a frame.

use verbs_abi::Be32;
use verbs_abi::rdma_core::v65::*;
use verbs_core::provider::{Operation, SendFlags};
use verbs_core::{Binding, PostError, QpType, Remote, Request};

use crate::hardware::{ETHERNET_HEADER, INLINE_HEADER, QP_NUM_SHIFT};
use crate::wqe::{Control, Writer};

/// The segments that an operation needs between the control segment and the payload.
#[derive(Clone, Copy)]
enum Segments<'r> {
    None,
    Remote(Remote),
    Atomic { remote: Remote, operand: u64, compare: u64 },
    Bind(&'r Binding),
    Invalidate,
    Tso { header: &'r [u8], mss: u16 },
}

/// An operation in the device's terms. Only [`new`](Self::new) looks at which operation it is, so
/// none can get its opcode without its segments.
#[derive(Clone, Copy)]
struct Encoding<'r> {
    opcode: i32,
    /// The control segment's last word.
    immediate: u32,
    segments: Segments<'r>,
}

impl<'r> Encoding<'r> {
    #[inline(always)]
    fn new(operation: Operation<'r>) -> Result<Self, PostError> {
        let encoding = |opcode, immediate, segments| Self { opcode, immediate, segments };
        let atomic = |remote, operand, compare| Segments::Atomic { remote, operand, compare };
        Ok(match operation {
            Operation::Send => encoding(MLX5_OPCODE_SEND, 0, Segments::None),
            Operation::SendWithImm(imm) => encoding(MLX5_OPCODE_SEND_IMM, imm, Segments::None),
            Operation::SendWithInvalidate(rkey) => {
                encoding(MLX5_OPCODE_SEND_INVAL, rkey, Segments::None)
            }
            Operation::Write(to) => encoding(MLX5_OPCODE_RDMA_WRITE, 0, Segments::Remote(to)),
            Operation::WriteWithImm(to, imm) => {
                encoding(MLX5_OPCODE_RDMA_WRITE_IMM, imm, Segments::Remote(to))
            }
            Operation::Read(from) => encoding(MLX5_OPCODE_RDMA_READ, 0, Segments::Remote(from)),
            Operation::CompareSwap { remote, expected, new } => {
                encoding(MLX5_OPCODE_ATOMIC_CS, 0, atomic(remote, new, expected))
            }
            Operation::FetchAdd(remote, addend) => {
                encoding(MLX5_OPCODE_ATOMIC_FA, 0, atomic(remote, addend, 0))
            }
            Operation::Bind(binding) if binding.len > 1 << 31 => {
                return Err(PostError::MessageTooLong);
            }
            // The device would take a range of no bytes for 2 GiB.
            Operation::Bind(binding) if binding.len == 0 => return Err(PostError::Unsupported),
            Operation::Bind(binding) => {
                encoding(MLX5_OPCODE_UMR, binding.old_rkey, Segments::Bind(binding))
            }
            Operation::Invalidate(rkey) => encoding(MLX5_OPCODE_UMR, rkey, Segments::Invalidate),
            Operation::Tso { header, mss } => {
                encoding(MLX5_OPCODE_TSO, 0, Segments::Tso { header, mss })
            }
            _ => return Err(PostError::Unsupported),
        })
    }
}

/// What is known of a request that the device can do.
#[derive(Clone, Copy)]
pub(crate) struct Checked<'r> {
    raw: bool,
    dynamic: bool,
    encoding: Encoding<'r>,
    frame_start: Option<[u8; INLINE_HEADER]>,
    pub(crate) follows_key_change: bool,
}

impl<'r> Checked<'r> {
    /// # Safety
    ///
    /// On a raw packet QP the frame's first bytes must be readable.
    #[inline(always)]
    pub(crate) unsafe fn new(
        request: &Request<'r>,
        qp_type: QpType,
        headers_inline: bool,
    ) -> Result<Self, PostError> {
        let raw = matches!(qp_type, QpType::RawPacket);
        let dynamic = matches!(qp_type, QpType::Driver(_));
        let encoding = Encoding::new(request.operation)?;
        let frame_start = match raw {
            // SAFETY: this is a raw packet QP, for which the caller keeps the frame's first bytes
            // readable.
            true => unsafe { inline_header(request, headers_inline) }?,
            false => None,
        };
        Ok(Self { raw, dynamic, encoding, frame_start, follows_key_change: false })
    }

    #[inline(always)]
    pub(crate) fn changes_key(self) -> bool {
        self.encoding.opcode == MLX5_OPCODE_UMR
    }

    /// Writes the request's WQE, and gives its size. `qp_word` is the QP's number, as a WQE has it.
    #[inline(always)]
    pub(crate) fn write(self, request: &Request<'_>, mut wqe: Writer<'_>, qp_word: Be32) -> u32 {
        let Self { raw, dynamic, encoding, frame_start, .. } = self;
        let Encoding { opcode, immediate, segments } = encoding;
        let checksum = request.flags.contains(SendFlags::CHECKSUM);
        if let Some(destination) = request.destination {
            if dynamic { wqe.target(destination) } else { wqe.datagram(destination) }
        }
        match segments {
            Segments::Tso { header, mss } => wqe.ethernet(checksum, mss, header),
            _ if raw => match &frame_start {
                Some(header) => wqe.ethernet(checksum, 0, header),
                None => wqe.ethernet(checksum, 0, &[]),
            },
            Segments::None => {}
            Segments::Remote(remote) => wqe.remote(remote),
            Segments::Atomic { remote, operand, compare } => {
                wqe.remote(remote);
                wqe.operands(operand, compare);
            }
            Segments::Bind(binding) => wqe.bind(binding, qp_word.get() >> QP_NUM_SHIFT),
            Segments::Invalidate => wqe.invalidate(),
        }
        let skip = frame_start.map_or(0, |header| header.len() as u32);
        wqe.payload(request.payload, skip);

        let flags_word = flags_word(request.flags, self.follows_key_change);
        wqe.finish(Control { opcode: opcode as u32, flags_word, immediate }, qp_word)
    }
}

/// The word of a control segment that ends with its flags.
#[inline(always)]
pub(crate) const fn flags_word(flags: SendFlags, follows_key_change: bool) -> Be32 {
    let mut word = match (flags.contains(SendFlags::FENCE), follows_key_change) {
        (true, _) => MLX5_WQE_CTRL_FENCE,
        (false, true) => MLX5_WQE_CTRL_INITIATOR_SMALL_FENCE,
        (false, false) => 0,
    };
    if flags.contains(SendFlags::SIGNALED) {
        word |= MLX5_WQE_CTRL_CQ_UPDATE;
    }
    if flags.contains(SendFlags::SOLICITED) {
        word |= MLX5_WQE_CTRL_SOLICITED;
    }
    Be32::new(word as u32)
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
            // SAFETY: the caller keeps the frame's first bytes readable, and no more are read.
            return unsafe { request.payload.head() }.map(Some).ok_or(PostError::FrameTooShort);
        }
        _ => request.payload.size(),
    };
    if len < ETHERNET_HEADER as u64 { Err(PostError::FrameTooShort) } else { Ok(None) }
}
