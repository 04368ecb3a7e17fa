//! Work requests and completions in no vendor's format.

use std::ops::Range;

use super::port::Path;

/// A buffer that a WQE names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sge {
    /// Its first byte.
    pub address: u64,
    /// Its length.
    pub len: u32,
    /// Its region's key.
    pub key: u32,
}

/// Part of a request's data.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Piece {
    /// Bytes of the WQE itself.
    Inline(Range<usize>),
    /// A buffer.
    Pointer(Sge),
}

/// A place in a peer's memory.
#[derive(Clone, Copy, Debug)]
pub struct Remote {
    /// The first byte.
    pub address: u64,
    /// The key of a region or a window.
    pub key: u32,
}

impl Remote {
    pub(super) fn range(self, len: usize) -> Sge {
        Sge { address: self.address, len: len as u32, key: self.key }
    }
}

/// How a message shows at its receiver.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Message {
    /// A send.
    Send,
    /// A send with this value.
    SendImmediate(u32),
    /// A send that invalidates this key.
    SendInvalidate(u32),
    /// A write with this value.
    WriteImmediate(u32),
}

/// An operation on a word of the peer's.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Atomic {
    /// Replaces it if it has a certain value.
    CompareSwap {
        /// That value.
        compare: u64,
        /// The new one.
        swap: u64,
    },
    /// Adds to it.
    FetchAdd(u64),
}

/// The binding of a memory window. Start from the default.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Binding {
    /// The window's new key, which also says which window it is.
    pub key: u32,
    /// Whether it is tied to the QP that binds it.
    pub type_2: bool,
    /// The start of the part of a region to open.
    pub address: u64,
    /// The length of that part.
    pub len: u64,
    /// The region.
    pub region_key: u32,
    /// Whether peers count addresses from 0.
    pub zero_based: bool,
    /// What they may do.
    pub access: super::Access,
}

/// What a request does.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Operation {
    /// Nothing.
    Nop,
    /// Fills the peer's next receive.
    Send(Message),
    /// A TCP send that the device cuts up.
    Segment {
        /// The data starts with so many bytes of headers.
        header_len: usize,
        /// The most payload in a segment.
        mss: usize,
    },
    /// Writes the peer's memory.
    Write {
        /// Where.
        to: Remote,
        /// The value with which it also completes a receive.
        immediate: Option<u32>,
    },
    /// Reads the peer's memory.
    Read(Remote),
    /// Changes a word there.
    Atomic(Remote, Atomic),
    /// Binds a window.
    Bind(Binding),
    /// Invalidates this local key.
    Invalidate(u32),
    /// Changes a region, as only a kernel may. The data is a list of pages.
    #[doc(hidden)]
    Remap(super::Remap),
}

/// How a WQE names the port that a datagram goes to.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Way {
    /// By the whole path, and on Ethernet the next hop's address.
    Path(Path, [u8; 6]),
    /// By the [number](crate::model::NewAh::number) of an address handle.
    Handle(u32),
}

/// Where a datagram goes.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Datagram {
    /// The port.
    pub way: Way,
    /// The QP there.
    pub qp_num: u32,
    /// The key that it expects.
    pub qkey: u32,
    /// The same for the target of a dynamic connection.
    pub(crate) access_key: u64,
}

impl Datagram {
    /// A datagram for that QP, with that key.
    pub fn new(way: Way, qp_num: u32, qkey: u32) -> Self {
        Self { way, qp_num, qkey, access_key: 0 }
    }
}

/// A pair of facts about a packet's checksums.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Checksums {
    /// That of the IP header.
    pub ip: bool,
    /// That of TCP or UDP.
    pub transport: bool,
}

/// A decoded send WQE, but for its data.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Request {
    /// What it does.
    pub operation: Operation,
    /// Whether it has a completion if it succeeds.
    pub signaled: bool,
    /// Whether it wakes a receiver that waits for solicited events.
    pub solicited: bool,
    /// Which checksums the device is to fill in.
    pub checksums: Checksums,
    /// Where it goes, on a datagram QP.
    pub datagram: Option<Datagram>,
}

impl Request {
    /// A signaled request with nothing else set.
    pub fn new(operation: Operation) -> Self {
        let checksums = Checksums::default();
        Self { operation, signaled: true, solicited: false, checksums, datagram: None }
    }
}

/// A send WQE, copied out of its ring. Its buffers are reused.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Wqe {
    /// The index or id that its completion repeats.
    pub index: u16,
    /// The vendor's opcode, which its completion repeats.
    pub opcode: u8,
    /// The copy.
    pub bytes: Vec<u8>,
    /// What it sends, or where it puts what it fetches.
    pub data: Vec<Piece>,
}

/// Why a work request failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Failure {
    /// The message is too long for its buffers or the link.
    LocalLength,
    /// The WQE is malformed, or does not suit the QP.
    LocalOperation,
    /// A buffer is outside its region, or its key is wrong.
    LocalProtection,
    /// The QP had already failed.
    Flushed,
    /// A window could not be bound or invalidated.
    Bind,
    /// A peer's request broke the access rights here.
    LocalAccess,
    /// The peer found the request invalid or too long.
    RemoteInvalidRequest,
    /// The remote key, range or rights are wrong.
    RemoteAccess,
    /// The peer could not carry it out.
    RemoteOperation,
    /// The peer did not answer.
    RetriesExceeded,
    /// The peer had no receive posted.
    RnrRetriesExceeded,
    /// The WQE names no address handle of its protection domain.
    NoAddressHandle,
    /// The peer has no such QP, or the QP has another key.
    NoSuchQp,
    /// The peer serves reads and writes only to ports for which it has an address handle.
    UnknownToPeer,
}

/// What the device found in a received packet.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Inspection {
    /// Whether it is IPv4.
    pub ipv4: bool,
    /// Whether it is IPv6.
    pub ipv6: bool,
    /// Which checksums are right.
    pub correct: Checksums,
}

/// What a receive completion says about the message and its sender.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Arrival {
    /// The kind of message.
    pub message: Message,
    /// Whether it asked for an event.
    pub solicited: bool,
    /// The sender's QP.
    pub source_qp: u32,
    /// The sender's LID.
    pub source_lid: u16,
    /// The number of the receiver's address handle for the sender, on a [`Port::Fabric`].
    ///
    /// [`Port::Fabric`]: crate::model::Port::Fabric
    pub source_handle: Option<u32>,
    /// The service level.
    pub service_level: u8,
    /// The low bits of the LID that was addressed.
    pub path_bits: u8,
    /// Whether the buffer starts with a global routing header.
    pub has_grh: bool,
    /// Whether it came by Ethernet.
    pub ethernet: bool,
    /// What its headers showed.
    pub inspection: Inspection,
    /// Whether it is for a management QP, whose driver reads more of a completion.
    pub(crate) management: bool,
    /// The GID that a datagram with a routing header came from.
    pub(crate) source: Option<super::GidEntry>,
}

/// How a request ended.
#[derive(Clone, Copy, Debug)]
pub enum Outcome {
    /// A send WQE was carried out.
    #[non_exhaustive]
    Sent {
        /// Its [`Wqe::opcode`].
        opcode: u8,
    },
    /// A send WQE failed.
    #[non_exhaustive]
    SendFailed {
        /// Its [`Wqe::opcode`].
        opcode: u8,
        /// Why.
        failure: Failure,
    },
    /// A receive was used up.
    Received(Arrival),
    /// A receive failed.
    ReceiveFailed(Failure),
}

/// What an entry of a CQ is to say.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Completion<'a> {
    /// The QP.
    pub qp_num: u32,
    /// The tag that its driver gave the queue.
    pub tag: u32,
    /// The WQE's index.
    pub index: u16,
    /// How it ended.
    pub outcome: Outcome,
    /// How many bytes arrived.
    pub len: u32,
    /// Data that was not scattered, for the provider to copy.
    pub inline: Option<&'a [u8]>,
    /// The device's clock.
    pub timestamp: u64,
    /// The seed of the damage that a test has asked for.
    pub(crate) damage: Option<u64>,
}

impl Completion<'_> {
    /// Damages the encoded entry, if a test has asked for that.
    pub fn disturb(&self, entry: &mut [u8]) {
        if let Some(seed) = self.damage {
            crate::faults::damage(&mut fastrand::Rng::with_seed(seed), entry);
        }
    }
}
