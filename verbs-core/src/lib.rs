//! RDMA verbs in pure Rust: discovery, kernel commands, resources and the provider traits.
//!
//! Everything here is generic over a [`Provider`]. Name one, as in `Device<Mlx4>`, and posting and
//! polling inline into your code. Applications that run on any device use the `rdma-verbs` crate.
//!
//! - A [`Device`] makes [`Cq`]s and [`Pd`]s. A `Pd` makes [`Mr`]s and [`Qp`]s.
//! - A connected `Qp` splits into a [`SendQueue`] and a [`RecvQueue`]. Each of those, and each
//!   `Cq`, has one owner and can move to its own thread. None takes a lock.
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

mod ah;
mod attr;
mod clock;
pub mod cm;
mod cq;
mod device;
mod discovery;
mod error;
mod event;
pub mod level;
mod mr;
mod mw;
mod netlink;
mod object;
mod pd;
pub mod provider;
mod qp;
pub mod safe;
mod srq;
mod sync;
pub mod transport;
mod uverbs;
#[cfg(feature = "tokio")]
mod watch;

pub use ah::Ah;
pub use attr::*;
pub use clock::Clock;
pub use cq::*;
pub use device::Device;
pub use discovery::{DeviceInfo, devices, find_device};
pub use error::{Error, ErrorKind, Result};
pub use event::{AsyncEvent, AsyncEventKind, AsyncEvents};
pub use mr::{Access, Mr, Remote, Sge};
pub use mw::{Binding, Mw};
pub use object::ObjectId;
pub use pd::Pd;
pub use provider::Provider;
pub use qp::*;
pub use srq::{SharedSrq, Srq, SrqBuilder, SrqHandle};
