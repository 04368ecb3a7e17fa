//! The provider for Mellanox ConnectX to ConnectX-3 Pro.
//!
//! Use it as `verbs_core::Device<Mlx4>`, and posting and polling inline into your code. It has RC,
//! UC, UD and raw packet QPs, SRQs, checksum offload, TSO, completion timestamps and
//! [inline receive](QpOptions::inline_receive).
//!
//! It has been checked against a model of the device and against rdma-core's provider, and has
//! never run on a card.
//!
//! ```
//! use verbs_core::Device;
//! use verbs_mlx4::Mlx4;
//!
//! // With a card: `Device::<Mlx4>::open_named("mlx4_0")`.
//! let simulator = verbs_sim::Simulator::new("sim:mlx4")?;
//! let device = Device::<Mlx4>::open(&simulator.device_info())?;
//! let (pd, cq) = (device.alloc_pd()?, device.cq(64).create()?);
//! let qp = pd.rc_qp(cq.handle()).max_inline(64).create()?;
//! assert!(qp.caps().max_inline_data >= 64);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![warn(clippy::missing_errors_doc)]

mod address;
mod context;
mod cq;
mod cqe;
mod device;
mod hardware;
mod inline_receive;
mod link;
mod memory;
mod qp;
mod recv;
mod request;
mod send;
mod wqe;

pub use device::Mlx4;
pub use inline_receive::QpOptions;
