//! Work requests and completions in no vendor's format.

use std::ops::Range;

use super::port::Path;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Sge {
    pub(crate) address: u64,
    pub(crate) len: u32,
    pub(crate) key: u32,
}

/// Part of a request's data.
#[derive(Clone, Debug)]
pub(crate) enum Piece {
    /// Bytes of the WQE itself.
    Inline(Range<usize>),
    Pointer(Sge),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Remote {
    pub(crate) address: u64,
    pub(crate) key: u32,
}

impl Remote {
    pub(super) fn range(self, len: usize) -> Sge {
        Sge { address: self.address, len: len as u32, key: self.key }
    }
}

/// How a message shows at its receiver.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Message {
    Send,
    SendImmediate(u32),
    SendInvalidate(u32),
    WriteImmediate(u32),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Atomic {
    CompareSwap { compare: u64, swap: u64 },
    FetchAdd(u64),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Binding {
    /// The window's new key, which also says which window it is.
    pub(crate) key: u32,
    pub(crate) type_2: bool,
    /// The part of a region to open.
    pub(crate) address: u64,
    pub(crate) len: u64,
    pub(crate) region_key: u32,
    pub(crate) zero_based: bool,
    pub(crate) access: super::Access,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Operation {
    Nop,
    Send(Message),
    /// A TCP send that the device cuts up. The data starts with the headers.
    Segment {
        header_len: usize,
        mss: usize,
    },
    Write {
        to: Remote,
        immediate: Option<u32>,
    },
    Read(Remote),
    Atomic(Remote, Atomic),
    Bind(Binding),
    Invalidate(u32),
}

/// Where a UD request goes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Datagram {
    pub(crate) path: Path,
    pub(crate) mac: [u8; 6],
    pub(crate) qp_num: u32,
    pub(crate) qkey: u32,
}

/// A pair of facts about the IP header's checksum and the TCP or UDP one.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Checksums {
    pub(crate) ip: bool,
    pub(crate) transport: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Request {
    pub(crate) operation: Operation,
    pub(crate) signaled: bool,
    pub(crate) solicited: bool,
    /// Which checksums the device is to fill in.
    pub(crate) checksums: Checksums,
    pub(crate) datagram: Option<Datagram>,
}

/// A send WQE, copied out of its ring. Its buffers are reused.
#[derive(Debug, Default)]
pub(crate) struct Wqe {
    pub(crate) index: u16,
    /// The vendor's opcode, which its completion repeats.
    pub(crate) opcode: u8,
    pub(crate) bytes: Vec<u8>,
    pub(crate) data: Vec<Piece>,
}

/// Why a work request failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Failure {
    LocalLength,
    LocalOperation,
    LocalProtection,
    Flushed,
    Bind,
    LocalAccess,
    RemoteInvalidRequest,
    RemoteAccess,
    RemoteOperation,
    RetriesExceeded,
    RnrRetriesExceeded,
}

/// What the device found in a received packet.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Inspection {
    pub(crate) ipv4: bool,
    pub(crate) ipv6: bool,
    pub(crate) correct: Checksums,
}

/// What a receive completion says about the message and its sender.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Arrival {
    pub(crate) message: Message,
    pub(crate) solicited: bool,
    pub(crate) source_qp: u32,
    pub(crate) source_lid: u16,
    pub(crate) service_level: u8,
    pub(crate) path_bits: u8,
    pub(crate) has_grh: bool,
    pub(crate) ethernet: bool,
    pub(crate) inspection: Inspection,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Outcome {
    Sent { opcode: u8 },
    SendFailed { opcode: u8, failure: Failure },
    Received(Arrival),
    ReceiveFailed(Failure),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Completion<'a> {
    pub(crate) qp_num: u32,
    pub(crate) tag: u32,
    pub(crate) index: u16,
    pub(crate) outcome: Outcome,
    pub(crate) len: u32,
    /// Data that was not scattered, for the provider to copy.
    pub(crate) inline: Option<&'a [u8]>,
    pub(crate) timestamp: u64,
}
