//! The kinds of QP, as types.
//!
//! The kind decides how a QP is connected. An operation that a kind lacks, such as a read on a UC
//! QP, compiles and is refused at the post, at no cost to the kinds that have it.

use std::fmt::{self, Debug};

use verbs_abi::linux::v7_2::ib_uverbs_qp_type as Code;

/// The kind of a QP, as a value.
///
/// It corresponds to `ibv_qp_type` in C.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[doc(alias = "ibv_qp_type")]
pub enum QpType {
    /// Reliable connection.
    Rc,
    /// Unreliable connection.
    Uc,
    /// Unreliable datagram.
    Ud,
    /// Ethernet frames.
    RawPacket,
    /// A transport of one driver's own, by name. Its provider declares which operations it has, how
    /// it is addressed and whether it completes in order.
    Driver(&'static str),
}

impl QpType {
    /// Every type that is no vendor's own.
    pub const ALL: &[Self] = &[Self::Rc, Self::Uc, Self::Ud, Self::RawPacket];

    /// Returns the kernel's number for the type.
    pub fn code(self) -> u8 {
        let code = match self {
            Self::Rc => Code::IB_UVERBS_QPT_RC,
            Self::Uc => Code::IB_UVERBS_QPT_UC,
            Self::Ud => Code::IB_UVERBS_QPT_UD,
            Self::RawPacket => Code::IB_UVERBS_QPT_RAW_PACKET,
            Self::Driver(_) => Code::IB_UVERBS_QPT_DRIVER,
        };
        code.0 as u8
    }
}

impl fmt::Display for QpType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Rc => "RC",
            Self::Uc => "UC",
            Self::Ud => "UD",
            Self::RawPacket => "raw packet",
            Self::Driver(name) => name,
        })
    }
}

/// The kind of a QP. A provider's crate may add a [`Datagram`], an [`Initiator`] or a [`Target`]
/// kind, with [`QpType::Driver`].
pub trait Kind: Debug + Send + Sync + 'static {
    /// The same, as a value.
    const TYPE: QpType;
}

/// A kind that has one peer.
pub trait Connected: Kind {}

/// A kind that sends to anyone.
pub trait Unconnected: Kind {}

/// A kind whose requests each name a [`Destination`](crate::Destination).
pub trait Datagram: Unconnected {}

/// The sending half of a reliable transport whose halves are separate QPs. It has no receive queue,
/// and each of its requests names a [`Target`] as its [`Destination`](crate::Destination).
pub trait Initiator: Unconnected {}

/// The receiving half of such a transport. It serves any [`Initiator`], takes its receives from an
/// SRQ, and has no send queue.
pub trait Target: Kind {}

impl Datagram for Ud {}

macro_rules! kinds {
    ($($(#[$doc:meta])* $kind:ident: $class:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Debug)]
        pub enum $kind {}

        impl $class for $kind {}
        impl Kind for $kind {
            const TYPE: QpType = QpType::$kind;
        }
    )*};
}

kinds! {
    /// Reliable connection: every operation, delivered once and in order.
    Rc: Connected,
    /// Unreliable connection: sends and writes, which may be lost.
    Uc: Connected,
    /// Unreliable datagram: sends of one packet.
    Ud: Unconnected,
    /// Ethernet frames, headers included.
    RawPacket: Unconnected,
}
