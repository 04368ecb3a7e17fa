//! Why a post was refused.

use std::{fmt, io};

/// Why a post failed. Except after [`Doorbell`](Self::Doorbell), the device has seen nothing of the
/// request, and the queue is unchanged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PostError {
    /// The queue is full until more of its completions are polled. If all its requests are
    /// unsignaled there will be none, and it stays full until the QP is reset.
    QueueFull,
    /// The request has more SGEs than the queue was created for, or than the device has for a read.
    TooManySges,
    /// The request has more inline bytes than the queue was created for.
    InlineTooLong,
    /// This kind of QP, or this device, lacks the operation.
    Unsupported,
    /// The QP does not offload checksums.
    NoChecksumOffload,
    /// The QP was created without TSO.
    NoTso,
    /// The TSO header is longer than the QP's `max_tso_header`.
    TsoHeaderTooLong,
    /// The TSO payload is longer than the device's `max_tso`.
    TsoPayloadTooLong,
    /// The TSO segment size is 0.
    ZeroMss,
    /// A raw frame or a TSO header is too short to hold an Ethernet header.
    FrameTooShort,
    /// A datagram has no destination that the device can name, or another request has one.
    WrongDestination,
    /// The address handle of a safe request belongs to another PD than the QP.
    ForeignAh,
    /// An atomic needs an aligned remote word, and a local buffer of 8 bytes.
    BadAtomic,
    /// The message is 2 GiB or longer, or longer than the device can read or write.
    MessageTooLong,
    /// The QP takes its receives from an SRQ, or is an initiator and has none.
    NoReceiveQueue,
    /// The library behind the provider refused it, for a reason of its own.
    Provider {
        /// Why.
        errno: i32,
    },
    /// The requests were posted, but the system call that rings this device's doorbell failed.
    Doorbell {
        /// Why.
        errno: i32,
    },
    /// The buffer or a part of a safe request belongs to another PD than the QP.
    ForeignBuffer,
    /// A safe request would have the device write to a region that it may only read.
    ReadOnly,
}

impl fmt::Display for PostError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::QueueFull => {
                "the queue is full; poll its CQ, unless all its requests are unsignaled: then no \
                 completion will come, so reset or replace the QP, and signal some"
            }
            Self::TooManySges => {
                "the request has more SGEs than the queue was created for, or than a read may have"
            }
            Self::InlineTooLong => "the request has more inline bytes than the QP's max_inline",
            Self::Unsupported => {
                "this kind of QP, or this device, lacks the operation or one of its flags"
            }
            Self::NoChecksumOffload => "the QP does not offload checksums",
            Self::NoTso => "the QP was created without max_tso_header",
            Self::TsoHeaderTooLong => "the TSO header is longer than the QP's max_tso_header",
            Self::TsoPayloadTooLong => "the TSO payload is longer than the device's max_tso",
            Self::ZeroMss => "the TSO segment size is 0",
            Self::FrameTooShort => "the frame is too short to hold an Ethernet header",
            Self::WrongDestination => {
                "datagrams and an initiator's requests need a destination, and no others"
            }
            Self::ForeignAh => "the address handle belongs to another PD",
            Self::ForeignBuffer => "the buffer or region belongs to another PD",
            Self::ReadOnly => "the region was registered without LOCAL_WRITE",
            Self::BadAtomic => "an atomic needs an aligned remote word and 8 local bytes",
            Self::MessageTooLong => "the message is too long for the device",
            Self::NoReceiveQueue => "the QP takes its receives from an SRQ, or only sends",
            &Self::Provider { errno } => {
                return write!(f, "it was refused: {}", io::Error::from_raw_os_error(errno));
            }
            &Self::Doorbell { errno } => {
                return write!(f, "the doorbell failed: {}", io::Error::from_raw_os_error(errno));
            }
        })
    }
}

impl std::error::Error for PostError {}

/// The error of [`SendQueue::post_all`](crate::SendQueue::post_all): not every request was posted,
/// or the doorbell failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stopped {
    /// How many of its requests were posted.
    pub posted: usize,
    /// Why it stopped.
    pub error: PostError,
}

impl fmt::Display for Stopped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "after {} requests: {}", self.posted, self.error)
    }
}

impl std::error::Error for Stopped {}
