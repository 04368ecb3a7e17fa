//! The provider for Mellanox ConnectX to ConnectX-3 Pro.
//!
//! Use it as `verbs_core::Device<Mlx4>`, and posting and polling inline into your code. It has RC,
//! UC, UD and raw packet QPs, SRQs, checksum offload, TSO, completion timestamps and
//! [inline receive](QpOptions::inline_receive).
//!
//! It has been checked against a model of the device and against rdma-core's provider, and has
//! never run on a card.

mod address;
mod cq;
mod cqe;
mod device;
mod hardware;
mod inline_receive;
mod link;
mod qp;
mod recv;
mod send;

mod wqe;

pub use device::Mlx4;
pub use inline_receive::QpOptions;
