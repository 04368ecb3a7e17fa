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
//! That is the [`safe`] level. Without `.safe()`, posts are `unsafe` and take any registered memory.
//! The feature `tokio` lets completions and connections be awaited.
//!
//! The types here are those of [`verbs_core`] with the provider [`Any`], which finds the vendor
//! with a `match`. Each provider is a cargo feature, and the native ones are on by default. The
//! feature `libibverbs` serves every other vendor through the system's library. A provider from
//! another crate is added with [`register`].

mod any;
mod built_in;
mod choice;
mod dispatch;
mod options;

pub mod safe;

pub use built_in::Any;
#[allow(unused_imports, unreachable_pub)] // A build may have no provider.
pub use built_in::crates::*;
pub use choice::{providers, register};
pub use options::{CqOptions, QpOptions};
pub use verbs_core::*;

/// An open device.
pub type Device = verbs_core::Device<Any>;
/// A protection domain.
pub type Pd = verbs_core::Pd<Any>;
/// A completion queue that decodes the fields `F`.
pub type Cq<F = fields::Standard, L = level::Raw> = verbs_core::Cq<Any, F, L>;
/// A CQ whose completions are awaited.
#[cfg(feature = "tokio")]
pub type AsyncCq<F = fields::Standard, L = level::Raw> = verbs_core::AsyncCq<Any, F, L>;
/// What a QP needs to complete on a CQ.
pub type CqHandle<L = level::Raw> = verbs_core::CqHandle<Any, L>;
/// The settings of a CQ to be.
pub type CqBuilder<'d, F = fields::Standard, L = level::Raw> = verbs_core::CqBuilder<'d, Any, F, L>;
/// A queue pair of kind `K` in state `S`.
pub type Qp<K = kind::Rc, S = state::Ready, L = level::Raw> = verbs_core::Qp<Any, K, S, L>;
/// The settings of a QP to be.
pub type QpBuilder<K = kind::Rc, L = level::Raw> = verbs_core::QpBuilder<Any, K, L>;
/// The sending half of a QP.
pub type SendQueue<K = kind::Rc, L = level::Raw> = verbs_core::SendQueue<Any, K, L>;
/// Sends that share one doorbell.
pub type SendBatch<'q, K = kind::Rc, L = level::Raw> = verbs_core::SendBatch<'q, Any, K, L>;
/// The receiving half of a QP.
pub type RecvQueue<L = level::Raw> = verbs_core::RecvQueue<Any, L>;
/// A shared receive queue with one owner.
pub type Srq = verbs_core::Srq<Any>;
/// A shared receive queue under a lock.
pub type SharedSrq = verbs_core::SharedSrq<Any>;
/// What a QP needs to take its receives from an SRQ.
pub type SrqHandle = verbs_core::SrqHandle<Any>;
/// The settings of an SRQ to be.
pub type SrqBuilder = verbs_core::SrqBuilder<Any>;

/// Opens the machine's device called `name`, such as `mlx4_0`. It never falls back to another.
pub fn open(name: &str) -> Result<Device> {
    Device::open_named(name)
}
