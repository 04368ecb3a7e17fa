//! The provider for every vendor that has no native one: irdma, bnxt_re, hns, mana and the rest.
//!
//! It loads the system's libibverbs when it is first asked about a device, so building needs no C
//! library and a program starts without one. Applications turn on the feature `libibverbs` of
//! `rdma-verbs`.
//!
//! ```
//! use verbs_core::Device;
//! use verbs_libibverbs::Libibverbs;
//!
//! for info in verbs_core::devices() {
//!     match Device::<Libibverbs>::open(&info) {
//!         Ok(device) => println!("{} has {} ports", device.name(), device.attr().ports),
//!         Err(why) => println!("{why}"), // A missing library is one such reason.
//!     }
//! }
//! ```
//!
//! Unlike the native providers it takes locks, and rings a doorbell for each request of a batch:
//! only by posting a request can it learn whether the library takes it. It needs rdma-core 32 or
//! later, and a program that is linked dynamically to glibc.
#![warn(clippy::missing_errors_doc)]
#![allow(unsafe_code)] // Calling C is all that this crate does.

mod attr;
mod context;
mod control;
mod cq;
mod device;
mod driver;
mod library;
mod memory;
mod mlx5;
mod post;
mod shared_cq;
mod tagged;
mod wc;

pub use device::Libibverbs;
