//! Requests that own their buffer.

use super::{Buffer, Part};
use crate::values::{Destination, Operation, Remote, SendFlags};

/// A request for a safe send queue. It owns its buffer, which its completion gives back, and it is
/// signaled by default.
///
/// The request at the crate's root is the raw level's, and takes an id and SGEs.
///
/// It corresponds to `ibv_send_wr` in C.
///
/// # Examples
///
/// ```
/// use verbs_core::safe::Request;
///
/// # let simulator = verbs_sim::Simulator::new("sim:mlx5")?;
/// # let device = verbs_core::Device::<verbs_mlx5::Mlx5>::open(&simulator.device_info())?;
/// # let pd = device.alloc_pd()?;
/// # let mut cq = device.cq(256).safe().create()?;
/// # let new = || pd.rc_qp(cq.handle()).create();
/// # let (mut qp, mut peer) = new()?.connect_pair(new()?)?;
/// # let mut pool = pd.pool(1, 4096)?;
/// # let mut target = pd.alloc_mr_with(64, verbs_core::Access::REMOTE_READ)?;
/// # target.write(0, b"hello");
/// # let remote = target.remote();
/// qp.send_queue().post(Request::read(pool.take()?.with_wr_id(7), 5, remote))?;
/// # simulator.step();
/// let count = cq.poll(1, |outcome, buffer| {
///     assert_eq!((outcome.unwrap().wr_id(), &buffer[..]), (7, &b"hello"[..]));
/// })?;
/// # assert_eq!(count, 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
#[must_use]
#[doc(alias = "ibv_send_wr")]
pub struct Request<'a> {
    pub(crate) buffer: Buffer,
    pub(crate) shape: Shape<'a>,
}

/// All of a request but its buffer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape<'a> {
    pub(super) operation: Operation<'a>,
    pub(crate) flags: SendFlags,
    pub(super) inline: bool,
    pub(super) destination: Option<Destination<'a>>,
    pub(super) parts: &'a [Part<'a>],
}

impl Shape<'_> {
    /// Whether the device writes to the parts.
    #[inline(always)]
    pub(super) fn is_read(&self) -> bool {
        matches!(self.operation, Operation::Read(_))
    }

    #[inline(always)]
    pub(super) fn may_name(&self, part: Part<'_>) -> bool {
        !self.is_read() || part.region.is_mutable
    }
}

impl<'a> Request<'a> {
    #[inline(always)]
    fn new(operation: Operation<'a>, buffer: Buffer) -> Self {
        let flags = SendFlags::SIGNALED;
        Self {
            buffer,
            shape: Shape { operation, flags, inline: false, destination: None, parts: &[] },
        }
    }

    /// Sends a message, which fills the peer's next receive.
    #[inline(always)]
    pub fn send(message: Buffer) -> Self {
        Self::new(Operation::Send, message)
    }

    /// Sends a message, and `imm` to the peer's completion.
    #[inline(always)]
    pub fn send_with_imm(message: Buffer, imm: u32) -> Self {
        Self::new(Operation::SendWithImm(imm), message)
    }

    /// Sends a message, and invalidates the peer's key `rkey`.
    #[inline(always)]
    pub fn send_with_invalidate(message: Buffer, rkey: u32) -> Self {
        Self::new(Operation::SendWithInvalidate(rkey), message)
    }

    /// Writes the buffer's bytes to the peer's memory. The peer gets no completion.
    #[inline(always)]
    pub fn write(from: Buffer, to: Remote) -> Self {
        Self::new(Operation::Write(to), from)
    }

    /// Writes to the peer's memory, and completes its next receive with `imm`.
    #[inline(always)]
    pub fn write_with_imm(from: Buffer, to: Remote, imm: u32) -> Self {
        Self::new(Operation::WriteWithImm(to, imm), from)
    }

    /// Reads `len` bytes of the peer's memory.
    ///
    /// # Panics
    ///
    /// If they do not fit the buffer.
    #[inline(always)]
    #[track_caller]
    pub fn read(mut into: Buffer, len: usize, from: Remote) -> Self {
        into.set_len(len);
        Self::new(Operation::Read(from), into)
    }

    /// Stores `new` in the peer's aligned word if it holds `expected`. The 8 bytes that it held go
    /// to `old`.
    #[inline(always)]
    pub fn compare_swap(old: Buffer, remote: Remote, expected: u64, new: u64) -> Self {
        Self::new(Operation::CompareSwap { remote, expected, new }, one_word(old))
    }

    /// Adds to the peer's aligned word. The 8 bytes that it held go to `old`.
    #[inline(always)]
    pub fn fetch_add(old: Buffer, remote: Remote, addend: u64) -> Self {
        Self::new(Operation::FetchAdd(remote, addend), one_word(old))
    }

    /// Sends a TCP payload as segments of at most `mss` bytes. `header` holds the Ethernet, IP and
    /// TCP headers of the first; the device adjusts them for each, checksums included.
    #[inline(always)]
    pub fn tso(header: &'a [u8], mss: u16, payload: Buffer) -> Self {
        Self::new(Operation::Tso { header, mss }, payload).with_checksum()
    }

    /// Adds up to [`Part::MOST`] parts of regions, which follow the buffer's bytes in the message.
    /// With an empty buffer they are the whole message. The QP needs an SGE for each, and one for a
    /// buffer that is not empty.
    ///
    /// The buffer keeps their regions in use until it returns to its pool.
    #[inline(always)]
    pub fn with_parts(mut self, parts: &'a [Part<'a>]) -> Self {
        self.shape.parts = parts;
        self
    }

    /// Makes the request give no completion if it succeeds. Its buffer then returns to the pool
    /// when a later request's completion is polled, so signal a request before the queue or the
    /// pool runs out.
    ///
    /// The post is refused where a later completion would not show that the device has finished
    /// with the buffer: where requests complete [out of order](crate::QpCaps::in_order), for a read
    /// on iWARP, and from 4,096 bytes on where the driver sends without a copy, as siw does.
    #[inline(always)]
    pub fn unsignaled(mut self) -> Self {
        self.shape.flags -= SendFlags::SIGNALED;
        self
    }

    /// Copies the bytes into the request, which saves the device a fetch. They must fit the QP's
    /// `max_inline`.
    #[inline(always)]
    pub fn inline(mut self) -> Self {
        self.shape.inline = true;
        self
    }

    /// Starts only when earlier reads and atomics have completed.
    #[inline(always)]
    pub fn fenced(mut self) -> Self {
        self.shape.flags |= SendFlags::FENCE;
        self
    }

    /// Wakes a peer that has armed its CQ for solicited events.
    #[inline(always)]
    pub fn solicited(mut self) -> Self {
        self.shape.flags |= SendFlags::SOLICITED;
        self
    }

    /// Has the device fill in the IP and the TCP or UDP checksum.
    #[inline(always)]
    pub fn with_checksum(mut self) -> Self {
        self.shape.flags |= SendFlags::CHECKSUM;
        self
    }

    /// Addresses a datagram. The buffer keeps the address handle alive.
    #[inline(always)]
    pub fn to(mut self, destination: Destination<'a>) -> Self {
        self.shape.destination = Some(destination);
        self
    }
}

/// A buffer that is too small is refused at the post, and so comes back.
#[inline(always)]
fn one_word(mut buffer: Buffer) -> Buffer {
    buffer.set_len(size_of::<u64>().min(buffer.capacity()));
    buffer
}
