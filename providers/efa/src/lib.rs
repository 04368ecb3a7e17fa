//! The provider for Amazon's Elastic Fabric Adapter.
//!
//! Use it as `verbs_core::Device<Efa>`, and posting and polling inline into your code. It has UD
//! and [`Srd`] QPs, and no connections.
//!
//! ```
//! use verbs_core::{Destination, Device, Payload, Request};
//! use verbs_efa::{Efa, Srd};
//!
//! # let simulator = verbs_sim::Simulator::new("sim:efa")?;
//! # let info = simulator.device_info();
//! let device = Device::<Efa>::open(&info)?;
//! let (pd, mut cq) = (device.alloc_pd()?, device.cq(256).create()?);
//! let mut qp = pd.datagram_qp::<Srd, _>(cq.handle(), 7).max_inline(32).create()?.activate()?;
//!
//! let peer = qp.endpoint()?; // This QP will do for one.
//! let ah = pd.create_ah(&qp.route_to(&peer.address)?)?;
//! let to = Destination { ah: &ah, qp_num: peer.qp_num, qkey: 7 };
//! let inbox = pd.alloc_mr(4096)?;
//! // SAFETY: `inbox` and `ah` are left alone until both requests have completed.
//! unsafe {
//!     qp.recv_queue().post(1, &[inbox.sge(..)])?;
//!     qp.send_queue().post(Request::send(2, Payload::Inline(b"hello")).to(to))?;
//! }
//! # simulator.step();
//! assert_eq!(cq.poll(16, |entry| assert!(entry.is_ok()))?, 2);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Every request is signaled and has a completion of its own, in any order. An unsignaled, fenced
//! or solicited one is refused.
//!
//! It has been checked against a model of the device and against rdma-core's provider, and has
//! never run on a card.
#![warn(clippy::missing_errors_doc)]

mod atomic;
mod context;
mod cq;
mod device;
mod hardware;
mod link;
mod qp;
mod recv;
mod requests;
mod send;
mod sub_cq;

pub use device::Efa;
pub use qp::{QpOptions, Srd};
pub use send::ah_number;
