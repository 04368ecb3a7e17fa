//! The provider for Mellanox and NVIDIA Connect-IB, and ConnectX-4 onwards.
//!
//! Use it as `verbs_core::Device<Mlx5>`, and posting and polling inline into your code. It has RC,
//! UC, UD and raw packet QPs, SRQs, checksum offload, TSO, completion timestamps with the time of
//! day, and [scatter to CQE](QpOptions::scatter_to_cqe).
//!
//! It has been checked against a model of the device and against rdma-core's provider, and has
//! never run on a card.

mod address;
mod clock;
mod cq;
mod cqe;
mod device;
mod hardware;
mod link;
mod qp;
mod recv;
mod scatter;
mod send;
mod uar;
mod wqe;

pub use cq::CqOptions;
pub use device::Mlx5;
pub use scatter::QpOptions;
