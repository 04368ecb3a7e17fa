//! RDMA verbs in pure Rust: discovery, kernel commands, resources and the provider traits.
//!
//! Everything here is generic over a [`Provider`]. Name one, as in `Device<Mlx4>`, and posting and
//! polling inline into your code. Applications that run on any device use the `rdma-verbs` crate.
//!
//! - A [`Device`] makes [`Cq`]s and [`Pd`]s. A `Pd` makes [`Mr`]s and [`Qp`]s.
//! - A connected `Qp` splits into a [`SendQueue`] and a [`RecvQueue`]. Each of those, and each
//!   `Cq`, has one owner and can move to its own thread, so none needs a lock of its own.
//!   Queues that share a BlueFlame register or a [`SharedSrq`] do synchronise on that.
//! - Posting is [`safe`] with a pool's buffers, or `unsafe` with any registered memory.
//! - Children keep their parents alive, so things can be dropped in any order.
//!
//! ```
//! use verbs_core::{Device, Provider, Qp, Result};
//!
//! /// Works on any vendor's device, and is compiled for each that it is used with.
//! fn loopback<P: Provider>(device: &Device<P>) -> Result<(Qp<P>, Qp<P>)> {
//!     let (pd, cq) = (device.alloc_pd()?, device.cq(64).create()?);
//!     pd.rc_qp(cq.handle()).create()?.connect_pair(pd.rc_qp(cq.handle()).create()?)
//! }
//!
//! for info in verbs_core::devices() {
//!     println!("{}: {:?}", info.name(), info.check());
//! }
//! ```
#![warn(clippy::missing_errors_doc)]

// The layers, from the lowest up. Each imports only from those before it, and never from the public
// paths below. tests/structure.rs checks that.
mod values;

mod kernel;

mod contract;

#[doc(hidden)]
pub mod ring_kit;

mod objects;

pub mod safe;

mod conveniences;

// The public paths, which do not follow the folders.
pub mod provider;

pub use contract::Provider;
pub use conveniences::cm;
#[cfg(feature = "tokio")]
pub use conveniences::{AsyncCq, SharedCq, SharedPool, SharedQp};
pub use kernel::{DeviceInfo, devices, find_device, transport, try_devices};
pub use objects::{
    AsKernelObject, AsyncEvents, Clock, CompletionChannel, Cq, CqBuilder, CqHandle, CqsOfQp,
    Device, Draft, Flow, Flusher, KernelObject, Membership, Mr, MrBuilder, Mw, Pd, PollVariant, Qp,
    QpBuilder, QpHandle, RecvBatch, RecvQueue, SendBatch, SendQueue, Sender, SharedSrq, Srq,
    SrqBuilder, SrqHandle,
};
pub use values::{
    Access, Address, Ah, AsyncEvent, AsyncEventKind, AtomicCap, Binding, Completion, Destination,
    DeviceAttr, DeviceFlags, Ece, Endpoint, Error, ErrorKind, Failure, FlowRule, Gid, GidChoice,
    GidEntry, GidType, GlobalRoute, LinkLayer, Mtu, ObjectId, OdpCaps, OdpOperations, Opcode,
    Payload, PciAddress, PollError, PortAttr, PortCounters, PortState, PostError, Prefetch, QpCaps,
    QpState, QpType, QpTypes, Rate, Rejection, Remote, Request, Result, Route, Sge, Slot, Status,
    Stopped, TsoCaps, TsoLimits, Tuning, WcFlags, fields, kind, state,
};

/// The two levels of posting and polling, as types. A CQ has a level, and its QPs have the same.
pub mod level {
    pub use crate::objects::{Level, Raw};
    pub use crate::safe::level::Safe;
}

/// What this project's crates share. It is no part of the stable API.
#[doc(hidden)]
pub mod internal {
    pub use crate::contract::posting::with_copy;
    pub use crate::contract::{Taken, copy_inline};
    pub use crate::kernel::interface_name;
    pub use crate::values::{
        Data, Transfer, TransferOpcodes, cold_path, has_usual_length, keep_rolled, lock,
    };
}
