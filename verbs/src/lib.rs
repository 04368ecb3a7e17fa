//! RDMA verbs in pure Rust, on any device that one of its providers drives.
//!
//! ```
//! #![forbid(unsafe_code)]
//! use rdma_verbs::safe::Request;
//! # let simulator = verbs_sim::Simulator::new("sim:mlx4")?;
//! # let _running = simulator.spawn();
//! # let device = rdma_verbs::Device::open(&simulator.device_info())?;
//! # /*
//! let device = rdma_verbs::open("mlx4_0")?;
//! # */
//! let pd = device.alloc_pd()?;
//! let mut pool = pd.pool(8, 4096)?;
//! let mut cq = device.cq(256).safe().create()?;
//! let qp = || pd.rc_qp(cq.handle()).create();
//! let (mut alice, mut bob) = qp()?.connect_pair(qp()?)?;
//!
//! bob.recv_queue().post(pool.take()?)?;
//! alice.send_queue().post(Request::send(pool.copy(b"hello")?))?;
//!
//! let mut received = None;
//! while received.is_none() {
//!     cq.poll(16, |outcome, buffer| match outcome {
//!         Ok(wc) if wc.opcode().is_recv() => received = Some(buffer),
//!         Ok(_) => {}
//!         Err(failure) => panic!("{failure}"),
//!     })?;
//! }
//! assert_eq!(received.as_deref(), Some(&b"hello"[..]));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! That is the [`safe`] level, whose names the [`prelude`] imports. Without `.safe()`, posts are
//! `unsafe` and take any registered memory. The [`Request`], [`Qp`] and [`Cq`] at this crate's root are
//! those of that raw level. The feature `tokio` lets completions and connections be awaited, and the
//! feature `serde` serializes the [`Endpoint`] and [`Remote`] that peers exchange. With the feature
//! `sim`, [`open`] also takes the names of simulated devices, such as `sim:mlx5`.
//!
//! To find what corresponds to a C function, search these pages for its name, such as `ibv_post_send`.
//!
//! The types here are those of [`verbs_core`] with the provider [`Any`], which finds the vendor
//! with a `match`. Each provider is a cargo feature, and the native ones are on by default. The
//! feature `libibverbs` serves every other vendor through the system's library. A provider from
//! another crate is added with [`register`].
#![warn(clippy::missing_errors_doc)]

mod any;
mod built_in;
mod choice;
mod dispatch;
mod options;

pub mod prelude;
pub mod safe;
#[cfg(feature = "sim")]
pub mod sim;

pub use built_in::Any;
#[allow(unused_imports, unreachable_pub)] // A build may have no provider.
pub use built_in::crates::*;
pub use choice::{providers, register};
pub use options::{CqOptions, QpOptions};
pub use verbs_core::*;

/// The same types with the provider as a parameter, for code that is generic over it or that names
/// one, as in `generic::Device<mlx5::Mlx5>`. This is all of [`verbs_core`].
#[doc(no_inline)]
pub use verbs_core as generic;

/// An open RDMA device, from which PDs and CQs are made.
///
/// [`verbs_core::Device`] has the full description.
#[doc(alias = "ibv_context")]
pub type Device = verbs_core::Device<Any>;

/// A protection domain, from which memory regions and QPs are made.
///
/// [`verbs_core::Pd`] has the full description.
#[doc(alias = "ibv_pd")]
pub type Pd = verbs_core::Pd<Any>;

/// A completion queue that decodes the fields `F`.
///
/// [`verbs_core::Cq`] has the full description.
#[doc(alias = "ibv_cq")]
pub type Cq<F = fields::Standard, L = level::Raw> = verbs_core::Cq<Any, F, L>;

/// A CQ whose completions can be awaited on tokio.
///
/// [`verbs_core::AsyncCq`] has the full description.
#[cfg(feature = "tokio")]
pub type AsyncCq<F = fields::Standard, L = level::Raw> = verbs_core::AsyncCq<Any, F, L>;

/// A safe CQ that gives each request a future.
///
/// [`verbs_core::SharedCq`] has the full description.
#[cfg(feature = "tokio")]
pub type SharedCq<F = fields::Standard> = verbs_core::SharedCq<Any, F>;

/// A QP whose requests are futures.
///
/// [`verbs_core::SharedQp`] has the full description.
#[cfg(feature = "tokio")]
pub type SharedQp<K = kind::Rc, F = fields::Standard> = verbs_core::SharedQp<Any, K, F>;

/// A reference to a CQ, which is what a QP is created with.
///
/// [`verbs_core::CqHandle`] has the full description.
pub type CqHandle<L = level::Raw> = verbs_core::CqHandle<Any, L>;

/// A builder for a CQ.
///
/// [`verbs_core::CqBuilder`] has the full description.
pub type CqBuilder<'d, F = fields::Standard, L = level::Raw> = verbs_core::CqBuilder<'d, Any, F, L>;

/// A queue pair of kind `K` in state `S`.
///
/// [`verbs_core::Qp`] has the full description.
#[doc(alias = "ibv_qp")]
pub type Qp<K = kind::Rc, S = state::Ready, L = level::Raw> = verbs_core::Qp<Any, K, S, L>;

/// A builder for a QP.
///
/// [`verbs_core::QpBuilder`] has the full description.
pub type QpBuilder<K = kind::Rc, L = level::Raw> = verbs_core::QpBuilder<Any, K, L>;

/// The send queue of a QP.
///
/// [`verbs_core::SendQueue`] has the full description.
#[doc(alias = "ibv_post_send")]
pub type SendQueue<K = kind::Rc, L = level::Raw> = verbs_core::SendQueue<Any, K, L>;

/// A batch of sends that share one doorbell.
///
/// [`verbs_core::SendBatch`] has the full description.
#[doc(alias = "ibv_wr_start")]
pub type SendBatch<'q, K = kind::Rc, L = level::Raw> = verbs_core::SendBatch<'q, Any, K, L>;

/// A batch of sends that can be abandoned.
///
/// [`verbs_core::Draft`] has the full description.
pub type Draft<'q, K = kind::Rc> = verbs_core::Draft<'q, Any, K>;

/// The receive queue of a QP.
///
/// [`verbs_core::RecvQueue`] has the full description.
#[doc(alias = "ibv_post_recv")]
pub type RecvQueue<L = level::Raw> = verbs_core::RecvQueue<Any, L>;

/// A connection of the connection manager that is waiting for the other end.
///
/// [`verbs_core::cm::Connecting`] has the full description.
pub type Connecting<L = level::Raw> = verbs_core::cm::Connecting<Any, L>;

/// A QP that the connection manager has connected, and its connection.
///
/// [`verbs_core::cm::Established`] has the full description.
pub type Established<L = level::Raw> = verbs_core::cm::Established<Any, L>;

/// A shared receive queue that has one owner and takes no lock.
///
/// [`verbs_core::Srq`] has the full description.
#[doc(alias = "ibv_srq")]
pub type Srq = verbs_core::Srq<Any>;

/// A shared receive queue under a lock, for any threads and CQs.
///
/// [`verbs_core::SharedSrq`] has the full description.
pub type SharedSrq = verbs_core::SharedSrq<Any>;

/// A reference to an SRQ, which is what a QP is created with.
///
/// [`verbs_core::SrqHandle`] has the full description.
pub type SrqHandle = verbs_core::SrqHandle<Any>;

/// A builder for a shared receive queue.
///
/// [`verbs_core::SrqBuilder`] has the full description.
pub type SrqBuilder = verbs_core::SrqBuilder<Any>;

/// Opens this machine's device called `name`, such as `mlx4_0`. It never falls back to another.
///
/// With the feature `sim`, a name such as `sim:mlx5` or `sim:mlx5:1` opens a simulated device, which
/// the module `sim` describes.
///
/// It corresponds to `ibv_get_device_list` and `ibv_open_device` in C.
///
/// # Errors
///
/// [`NoDevice`](ErrorKind::NoDevice) if there is none of that name, and otherwise the errors of
/// [`Device::open`](verbs_core::Device::open).
#[doc(alias = "ibv_open_device")]
pub fn open(name: &str) -> Result<Device> {
    if name.starts_with("sim:") { open_simulated(name) } else { Device::open_named(name) }
}

#[cfg(feature = "sim")]
use sim::open as open_simulated;

#[cfg(not(feature = "sim"))]
fn open_simulated(name: &str) -> Result<Device> {
    // A real device may have been given such a name.
    Device::open_named(name).map_err(|error| match error.kind() {
        ErrorKind::NoDevice => {
            error.with_cure("for a simulated device, turn on the feature `sim` of rdma-verbs")
        }
        _ => error,
    })
}
