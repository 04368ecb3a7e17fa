//! What a model of a vendor's device is made from.
//!
//! The kernel and the NIC's transport serve every vendor. A model is a [`Driver`], whose
//! [`DriverContext`] turns the driver's part of each command into a [`SendRing`], a [`ReceiveRing`]
//! and a [`CompletionRing`]. Those decode WQEs and encode completions, and the NIC does the rest.
//! [`Config::with_driver`](crate::Config::with_driver) plugs it in.
//!
//! [`Errno`] is that of rustix 1, and stays so.
//!
//! The source of [`Efa`](crate::Efa) is a whole model that uses nothing but this module.

pub use rustix::io::Errno;
pub use rustix::param::page_size;
pub use verbs_core::transport::Protection;

pub use crate::driver::{Driver, DriverContext, NewAh, NewCq, NewQp, NewSrq, Profile, QpCaps};
pub use crate::kernel::{Command, Method, extensible, require};
pub use crate::memory::{Caller, Memory, Pages};
pub use crate::nic::{
    Access, Arming, Arrival, Atomic, Binding, Broken, Checksums, Completion, CompletionRing,
    Datagram, Doorbell, Failure, GlobalRoute, Inspection, Message, Operation, Outcome, Path, Piece,
    Port, QpRings, QpType, ReceiveRing, Remote, Request, SendRing, Sge, Way, Wqe,
};

/// What a command ends in.
pub type Result<T, E = Errno> = std::result::Result<T, E>;
