//! The provider for Mellanox and NVIDIA Connect-IB, and ConnectX-4 onwards.
//!
//! Use it as `verbs_core::Device<Mlx5>`, and posting and polling inline into your code. It has RC,
//! UC, UD and raw packet QPs, SRQs, checksum offload, TSO, completion timestamps with the time of
//! day, [scatter to CQE](QpOptions::scatter_to_cqe), ECE, and the [dynamically connected](Dci)
//! transport.
//!
//! It has been checked against a model of the device and against rdma-core's provider, and has
//! never run on a card.
//!
//! ```
//! use verbs_core::Device;
//! use verbs_mlx5::Mlx5;
//!
//! // With a card: `Device::<Mlx5>::open_named("mlx5_0")`.
//! let simulator = verbs_sim::Simulator::new("sim:mlx5")?;
//! let device = Device::<Mlx5>::open(&simulator.device_info())?;
//! let (pd, cq) = (device.alloc_pd()?, device.cq(64).create()?);
//! let qp = pd.rc_qp(cq.handle()).max_inline(64).create()?;
//! assert!(qp.caps().max_inline_data >= 64);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![warn(clippy::missing_errors_doc)]

mod address;
mod clock;
mod context;
mod cq;
mod cqe;
mod device;
mod dynamic;
mod ece;
mod hardware;
mod link;
mod qp;
mod recv;
mod request;
mod scatter;
mod send;
mod targets;
mod uar;
mod usage;
mod user_index;
mod wqe;

pub use cq::CqOptions;
pub use device::Mlx5;
pub use dynamic::{Dci, Dct};
pub use scatter::QpOptions;
