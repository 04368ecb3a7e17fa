//! The provider for rxe, the Linux kernel's RoCE v2 in software.
//!
//! The kernel owns the rings and maps them to us. Receives and polls need no system call, and a
//! batch of sends needs one. It has RC, UC and UD QPs, SRQs, atomics and, from Linux 5.14, memory
//! windows.
//!
//! ```
//! use verbs_core::{Device, Provider};
//! use verbs_rxe::Rxe;
//!
//! // `rdma link add rxe0 type rxe netdev INTERFACE` makes one.
//! for info in verbs_core::devices().iter().filter(|info| Rxe::claims(info)) {
//!     match Device::<Rxe>::open(info) {
//!         Ok(device) => println!("{} is {}", device.name(), device.port(1)?.state),
//!         Err(why) => println!("{why}"),
//!     }
//! }
//! # Ok::<(), verbs_core::Error>(())
//! ```
#![warn(clippy::missing_errors_doc)]

mod address;
mod cq;
mod device;
mod recv;
mod ring;
mod send;

pub use device::Rxe;
