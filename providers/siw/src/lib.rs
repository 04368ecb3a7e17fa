//! The provider for siw, the Linux kernel's iWARP in software.
//!
//! It has RC QPs and SRQs, with send, write, read and invalidation, and no immediate values or
//! atomics. Its QPs connect only through the connection manager. Receives, polls and arming need no
//! system call, and a batch of sends needs at most one.
//!
//! ```
//! use verbs_core::{Device, Provider};
//! use verbs_siw::Siw;
//!
//! // `rdma link add siw0 type siw netdev INTERFACE` makes one.
//! for info in verbs_core::devices().iter().filter(|info| Siw::claims(info)) {
//!     match Device::<Siw>::open(info) {
//!         Ok(device) => println!("{} is {}", device.name(), device.port(1)?.state),
//!         Err(why) => println!("{why}"),
//!     }
//! }
//! # Ok::<(), verbs_core::Error>(())
//! ```
#![warn(clippy::missing_errors_doc)]

mod cq;
mod device;
mod ring;
mod work;

pub use device::Siw;
