//! Requests for a send queue. Where a request's opcode, flags and number of SGEs are constants at
//! the call, the compiler resolves the checks and branches on them.
#![allow(unsafe_code)] // A provider may need a frame's first bytes, which only an SGE points to.

use std::slice;

use bitflags::bitflags;

use super::{Ah, Binding, Remote, Sge};

/// The bytes that a request sends, or the buffers for the bytes that it fetches.
#[derive(Clone, Copy, Debug)]
pub enum Payload<'a> {
    /// Registered memory, which the device reads or writes later.
    Gather(&'a [Sge]),
    /// Any memory, registered or not. The post copies it into the request, so it can be reused at
    /// once.
    ///
    /// It corresponds to `IBV_SEND_INLINE` in C.
    #[doc(alias = "IBV_SEND_INLINE")]
    Inline(&'a [u8]),
}

impl Payload<'_> {
    /// Its length in bytes.
    #[inline(always)]
    pub fn size(&self) -> u64 {
        match self {
            Self::Gather(sges) => sges.iter().map(|sge| u64::from(sge.len)).sum(),
            Self::Inline(bytes) => bytes.len() as u64,
        }
    }

    /// Returns its first `N` bytes, if it has that many. Only providers need this.
    ///
    /// # Safety
    ///
    /// The SGEs' addresses must be readable by the CPU.
    #[inline(always)]
    pub unsafe fn head<const N: usize>(&self) -> Option<[u8; N]> {
        let sges = match self {
            Self::Inline(bytes) => return bytes.first_chunk().copied(),
            Self::Gather(sges) => sges,
        };
        if let Some(first) = sges.first().filter(|first| first.len as usize >= N) {
            // SAFETY: the first SGE has at least `N` bytes, which the caller keeps readable.
            return Some(unsafe { (first.addr as *const [u8; N]).read() });
        }
        let places = sges.iter().flat_map(|sge| sge.addr..sge.addr + u64::from(sge.len));
        let (mut head, mut found) = ([0; N], 0);
        for (byte, place) in head.iter_mut().zip(places) {
            // SAFETY: the byte is within an SGE, and the caller keeps those readable.
            *byte = unsafe { (place as *const u8).read() };
            found += 1;
        }
        (found == N).then_some(head)
    }
}

impl<'a> From<&'a Sge> for Payload<'a> {
    #[inline(always)]
    fn from(sge: &'a Sge) -> Self {
        Self::Gather(slice::from_ref(sge))
    }
}

impl<'a> From<&'a [Sge]> for Payload<'a> {
    #[inline(always)]
    fn from(sges: &'a [Sge]) -> Self {
        Self::Gather(sges)
    }
}

impl<'a, const N: usize> From<&'a [Sge; N]> for Payload<'a> {
    #[inline(always)]
    fn from(sges: &'a [Sge; N]) -> Self {
        Self::Gather(sges)
    }
}

/// The peer that a datagram is sent to.
///
/// It corresponds to `ibv_wr_set_ud_addr` in C.
#[derive(Clone, Copy, Debug)]
#[doc(alias = "ibv_wr_set_ud_addr")]
pub struct Destination<'a> {
    /// The way to the peer's port.
    pub ah: &'a Ah,
    /// The peer's QP, or [`MULTICAST_QP`](Self::MULTICAST_QP).
    pub qp_num: u32,
    /// The key that the peer's QP expects.
    pub qkey: u32,
}

impl Destination<'_> {
    /// The QP number of every multicast group.
    pub const MULTICAST_QP: u32 = 0xff_ffff;
}

/// What a request does. Its values are in host byte order.
///
/// It corresponds to `ibv_wr_opcode` in C.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
#[doc(alias = "ibv_wr_opcode")]
pub enum Operation<'a> {
    /// Fills the peer's next receive.
    Send,
    /// A send that also delivers this value.
    SendWithImm(u32),
    /// A send that also invalidates this key of the peer's.
    SendWithInvalidate(u32),
    /// Writes the peer's memory.
    Write(Remote),
    /// A write that also uses up a receive, to deliver this value.
    WriteWithImm(Remote, u32),
    /// Reads the peer's memory.
    Read(Remote),
    /// Stores `new` in a word of the peer's if it holds `expected`.
    CompareSwap {
        /// The word.
        remote: Remote,
        /// What it must hold.
        expected: u64,
        /// What it then gets.
        new: u64,
    },
    /// Adds to a word of the peer's.
    FetchAdd(Remote, u64),
    /// Binds a memory window.
    Bind(&'a Binding),
    /// Invalidates this local key.
    Invalidate(u32),
    /// Sends a TCP payload in segments.
    Tso {
        /// The headers that each segment starts from.
        header: &'a [u8],
        /// The most payload in a segment.
        mss: u16,
    },
}

bitflags! {
    /// How a request is carried out.
    ///
    /// It corresponds to `ibv_send_flags` in C.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    #[doc(alias = "ibv_send_flags")]
    pub struct SendFlags: u8 {
        /// It has a completion even if it succeeds.
        const SIGNALED = 1;
        /// It waits for earlier reads and atomics.
        const FENCE = 1 << 1;
        /// It wakes a peer that armed for solicited events.
        const SOLICITED = 1 << 2;
        /// The device fills in its checksums.
        const CHECKSUM = 1 << 3;
    }
}

/// A request for a send queue of the raw level. It borrows its SGEs, and it is signaled by default.
///
/// A safe queue takes a [`safe::Request`](crate::safe::Request) in its place, which owns a buffer
/// and has no id argument.
///
/// It corresponds to `ibv_send_wr` in C.
#[derive(Clone, Copy, Debug)]
#[must_use]
#[non_exhaustive]
#[doc(alias = "ibv_send_wr")]
pub struct Request<'a> {
    /// The id that its completion will have.
    pub wr_id: u64,
    /// What it does.
    pub operation: Operation<'a>,
    /// Its local memory.
    pub payload: Payload<'a>,
    /// How it is carried out.
    pub flags: SendFlags,
    /// Where it goes, on a datagram QP.
    pub destination: Option<Destination<'a>>,
}

impl<'a> Request<'a> {
    #[inline(always)]
    fn new(wr_id: u64, operation: Operation<'a>, payload: impl Into<Payload<'a>>) -> Self {
        Self {
            wr_id,
            operation,
            payload: payload.into(),
            flags: SendFlags::SIGNALED,
            destination: None,
        }
    }

    /// Sends a message, which fills the peer's next receive.
    ///
    /// It corresponds to `IBV_WR_SEND` in C.
    #[inline(always)]
    #[doc(alias = "IBV_WR_SEND")]
    pub fn send(wr_id: u64, payload: impl Into<Payload<'a>>) -> Self {
        Self::new(wr_id, Operation::Send, payload)
    }

    /// Sends a message, and puts `imm` in the peer's completion. Both ends see it in host byte
    /// order.
    ///
    /// It corresponds to `ibv_wr_send_imm` in C.
    #[inline(always)]
    #[doc(alias = "ibv_wr_send_imm")]
    pub fn send_with_imm(wr_id: u64, payload: impl Into<Payload<'a>>, imm: u32) -> Self {
        Self::new(wr_id, Operation::SendWithImm(imm), payload)
    }

    /// Sends a message, and invalidates the peer's key `rkey`.
    ///
    /// It corresponds to `ibv_wr_send_inv` in C.
    #[inline(always)]
    #[doc(alias = "ibv_wr_send_inv")]
    pub fn send_with_invalidate(wr_id: u64, payload: impl Into<Payload<'a>>, rkey: u32) -> Self {
        Self::new(wr_id, Operation::SendWithInvalidate(rkey), payload)
    }

    /// Writes to the peer's memory. The peer gets no completion.
    ///
    /// It corresponds to `IBV_WR_RDMA_WRITE` in C.
    #[inline(always)]
    #[doc(alias = "IBV_WR_RDMA_WRITE")]
    pub fn write(wr_id: u64, payload: impl Into<Payload<'a>>, to: Remote) -> Self {
        Self::new(wr_id, Operation::Write(to), payload)
    }

    /// Writes to the peer's memory, and completes its next receive with `imm`.
    ///
    /// It corresponds to `ibv_wr_rdma_write_imm` in C.
    #[inline(always)]
    #[doc(alias = "ibv_wr_rdma_write_imm")]
    pub fn write_with_imm(
        wr_id: u64,
        payload: impl Into<Payload<'a>>,
        to: Remote,
        imm: u32,
    ) -> Self {
        Self::new(wr_id, Operation::WriteWithImm(to, imm), payload)
    }

    /// Reads the peer's memory until the buffers of `into` are full. For a single SGE,
    /// [`read_one`](Self::read_one) is shorter.
    ///
    /// It corresponds to `IBV_WR_RDMA_READ` in C.
    #[inline(always)]
    #[doc(alias = "IBV_WR_RDMA_READ")]
    pub fn read(wr_id: u64, into: &'a [Sge], from: Remote) -> Self {
        Self::new(wr_id, Operation::Read(from), into)
    }

    /// Reads the peer's memory into one buffer, which it takes as [`write`](Self::write) does.
    #[inline(always)]
    pub fn read_one(wr_id: u64, into: &'a Sge, from: Remote) -> Self {
        Self::new(wr_id, Operation::Read(from), into)
    }

    /// Stores `new` in an aligned word of the peer's, if that holds `expected`. The word's previous
    /// value goes to the 8 bytes of `old`.
    ///
    /// It corresponds to `ibv_wr_atomic_cmp_swp` in C.
    #[inline(always)]
    #[doc(alias = "ibv_wr_atomic_cmp_swp")]
    pub fn compare_swap(wr_id: u64, old: &'a Sge, remote: Remote, expected: u64, new: u64) -> Self {
        Self::new(wr_id, Operation::CompareSwap { remote, expected, new }, old)
    }

    /// Adds to an aligned word of the peer's. The word's previous value goes to the 8 bytes of
    /// `old`.
    ///
    /// It corresponds to `ibv_wr_atomic_fetch_add` in C.
    #[inline(always)]
    #[doc(alias = "ibv_wr_atomic_fetch_add")]
    pub fn fetch_add(wr_id: u64, old: &'a Sge, remote: Remote, addend: u64) -> Self {
        Self::new(wr_id, Operation::FetchAdd(remote, addend), old)
    }

    /// Binds a memory window.
    ///
    /// It corresponds to `ibv_wr_bind_mw` in C.
    #[inline(always)]
    #[doc(alias = "ibv_wr_bind_mw")]
    pub fn bind(wr_id: u64, binding: &'a Binding) -> Self {
        Self::new(wr_id, Operation::Bind(binding), &[])
    }

    /// Invalidates the key of a local memory window.
    ///
    /// It corresponds to `ibv_wr_local_inv` in C.
    #[inline(always)]
    #[doc(alias = "ibv_wr_local_inv")]
    pub fn invalidate(wr_id: u64, rkey: u32) -> Self {
        Self::new(wr_id, Operation::Invalidate(rkey), &[])
    }

    /// Sends a TCP payload as segments of at most `mss` bytes. `header` holds the Ethernet, IP and
    /// TCP headers of the first; the device adjusts them for each, checksums included.
    ///
    /// It corresponds to `ibv_wr_send_tso` in C.
    #[inline(always)]
    #[doc(alias = "ibv_wr_send_tso")]
    pub fn tso(wr_id: u64, header: &'a [u8], mss: u16, payload: &'a [Sge]) -> Self {
        Self::new(wr_id, Operation::Tso { header, mss }, payload).with_checksum()
    }

    /// Makes the request give no completion if it succeeds. Only a later request's completion frees
    /// its place in the queue, so signal a request before the queue fills up.
    #[inline(always)]
    pub fn unsignaled(self) -> Self {
        Self { flags: self.flags - SendFlags::SIGNALED, ..self }
    }

    /// Makes the request wait until earlier reads and atomics have completed.
    ///
    /// It corresponds to `IBV_SEND_FENCE` in C.
    #[inline(always)]
    #[doc(alias = "IBV_SEND_FENCE")]
    pub fn fenced(self) -> Self {
        Self { flags: self.flags | SendFlags::FENCE, ..self }
    }

    /// Makes the request wake a peer that has armed its CQ for solicited events.
    ///
    /// It corresponds to `IBV_SEND_SOLICITED` in C.
    #[inline(always)]
    #[doc(alias = "IBV_SEND_SOLICITED")]
    pub fn solicited(self) -> Self {
        Self { flags: self.flags | SendFlags::SOLICITED, ..self }
    }

    /// Has the device fill in the IP and the TCP or UDP checksum.
    ///
    /// It corresponds to `IBV_SEND_IP_CSUM` in C.
    #[inline(always)]
    #[doc(alias = "IBV_SEND_IP_CSUM")]
    pub fn with_checksum(self) -> Self {
        Self { flags: self.flags | SendFlags::CHECKSUM, ..self }
    }

    /// Sets the peer that a datagram is sent to.
    #[inline(always)]
    pub fn to(self, destination: Destination<'a>) -> Self {
        Self { destination: Some(destination), ..self }
    }
}
