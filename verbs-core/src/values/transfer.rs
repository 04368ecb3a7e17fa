//! The requests that most traffic is made of, in a form that an engine encodes in one pass.

use super::{Destination, Operation, Payload, PostError, QpCaps, QpType, Remote, Request};
use super::{SendFlags, Sge, cold_path, ensure};

/// A send, an RDMA write or an RDMA read whose operation, flags and destination suit its QP's type.
#[derive(Clone, Copy, Debug)]
pub struct Transfer<'r> {
    qp_type: QpType,
    request: Request<'r>,
    caps: &'r QpCaps,
}

/// The payload of a [`Transfer`], which is within the QP's caps.
#[derive(Clone, Copy, Debug)]
pub enum Data<'r> {
    /// One buffer, of at least one byte and less than 2 GiB.
    One(Sge),
    /// One buffer of no bytes.
    Empty(Sge),
    /// No buffer, or several, of any lengths.
    List(&'r [Sge]),
    /// Bytes to copy into the request, which may be none.
    Inline(&'r [u8]),
}

/// A device's opcodes for transfers.
#[derive(Clone, Copy, Debug)]
pub struct TransferOpcodes([u8; 11]);

impl TransferOpcodes {
    /// Takes the opcodes of sends and of writes, each without an immediate value and then with one.
    pub const fn new(send: [i32; 2], write: [i32; 2], read: i32) -> Self {
        let (send, write) = ([send[0] as u8, send[1] as u8], [write[0] as u8, write[1] as u8]);
        Self([send[0], send[1], 0, write[0], write[1], read as u8, 0, 0, 0, 0, 0])
    }
}

impl<'r> Transfer<'r> {
    /// The flags that a transfer can have. They are the lowest bits, so they can index a table.
    pub const FLAGS: SendFlags =
        SendFlags::SIGNALED.union(SendFlags::FENCE).union(SendFlags::SOLICITED);

    /// Whether a request is a transfer for this type of QP.
    #[inline(always)]
    pub(crate) fn suits(qp_type: QpType, request: &Request<'_>) -> bool {
        use Operation::{Read, Send, SendWithImm, Write, WriteWithImm};
        let is_allowed = match request.operation {
            Send | SendWithImm(_) => !matches!(qp_type, QpType::RawPacket),
            Write(_) | WriteWithImm(..) => !matches!(qp_type, QpType::RawPacket | QpType::Ud),
            Read(_) => matches!(qp_type, QpType::Rc | QpType::Driver(_)),
            _ => false,
        };
        let is_datagram = matches!(qp_type, QpType::Ud | QpType::Driver(_));
        is_allowed
            && request.destination.is_some() == is_datagram
            && Self::FLAGS.contains(request.flags)
    }

    /// Takes a request that [`suits`](Self::suits) a QP of that type and with those caps.
    #[inline(always)]
    pub(crate) fn new(qp_type: QpType, request: Request<'r>, caps: &'r QpCaps) -> Self {
        Self { qp_type, request, caps }
    }

    /// The type of its QP, which is never that of raw packets.
    #[inline(always)]
    pub fn qp_type(&self) -> QpType {
        self.qp_type
    }

    /// The id that its completion will have.
    #[inline(always)]
    pub fn wr_id(&self) -> u64 {
        self.request.wr_id
    }

    /// Some of [`Self::FLAGS`].
    #[inline(always)]
    pub fn flags(&self) -> SendFlags {
        self.request.flags & Self::FLAGS
    }

    /// Datagrams have one, and other transfers do not.
    #[inline(always)]
    pub fn destination(&self) -> Option<Destination<'r>> {
        self.request.destination.filter(|_| matches!(self.qp_type, QpType::Ud | QpType::Driver(_)))
    }

    /// Its opcode on a device that has these.
    #[inline(always)]
    pub fn opcode(&self, opcodes: &TransferOpcodes) -> u8 {
        // The places are the numbers of the variants, so finding one takes no instruction.
        opcodes.0[match self.request.operation {
            Operation::Send => 0,
            Operation::SendWithImm(_) => 1,
            Operation::SendWithInvalidate(_) => 2,
            Operation::Write(_) => 3,
            Operation::WriteWithImm(..) => 4,
            Operation::Read(_) => 5,
            Operation::CompareSwap { .. } => 6,
            Operation::FetchAdd(..) => 7,
            Operation::Bind(_) => 8,
            Operation::Invalidate(_) => 9,
            Operation::Tso { .. } => 10,
        }]
    }

    /// Whether it is an RDMA read.
    #[inline(always)]
    pub fn is_read(&self) -> bool {
        matches!(self.request.operation, Operation::Read(_))
    }

    /// Its immediate value.
    #[inline(always)]
    pub fn immediate(&self) -> Option<u32> {
        match self.request.operation {
            Operation::SendWithImm(value) | Operation::WriteWithImm(_, value) => Some(value),
            _ => None,
        }
    }

    /// The peer's memory. Writes and reads have it, and sends do not.
    #[inline(always)]
    pub fn remote(&self) -> Option<Remote> {
        match self.request.operation {
            Operation::Write(at) | Operation::WriteWithImm(at, _) | Operation::Read(at) => Some(at),
            _ => None,
        }
    }

    /// Its payload, if that is within the QP's caps.
    #[inline(always)]
    pub fn payload(&self) -> Option<Payload<'r>> {
        let fits = match self.request.payload {
            Payload::Gather([_]) => true,
            _ => self.data().is_ok(),
        };
        fits.then_some(self.request.payload)
    }

    /// Checks the payload. An engine matches on the result at once, so that checking and encoding
    /// share one branch.
    ///
    /// # Errors
    ///
    /// The error for a payload that is beyond the QP's caps, is one buffer of 2 GiB or more, or is
    /// inline and to be read into.
    #[inline(always)]
    pub fn data(&self) -> Result<Data<'r>, PostError> {
        let caps = self.caps;
        match self.request.payload {
            // Field by field, or the compiler loads the length and the key as one word.
            Payload::Gather(&[Sge { addr, len, lkey }]) => {
                if has_usual_length(&Sge { addr, len, lkey }) {
                    return Ok(Data::One(Sge { addr, len, lkey }));
                }
                cold_path();
                ensure(len == 0, PostError::MessageTooLong)?;
                Ok(Data::Empty(Sge { addr, len, lkey }))
            }
            Payload::Gather(sges) => {
                let limit = if self.is_read() { &caps.max_read_sge } else { &caps.max_send_sge };
                ensure(sges.len() <= *limit as usize, PostError::TooManySges)?;
                Ok(Data::List(sges))
            }
            Payload::Inline(bytes) => {
                ensure(!self.is_read(), PostError::Unsupported)?;
                ensure(bytes.len() <= caps.max_inline_data as usize, PostError::InlineTooLong)?;
                Ok(Data::Inline(bytes))
            }
        }
    }
}

/// Whether a buffer is neither empty nor 2 GiB or more. One test rules out both.
#[inline(always)]
pub fn has_usual_length(sge: &Sge) -> bool {
    sge.len.cast_signed() > 0
}
