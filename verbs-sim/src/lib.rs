//! A software uverbs kernel and RDMA NIC models, for testing without a card.
//!
//! A [`Simulator`] stands behind verbs-core's transport seam. It checks commands as Linux does,
//! executes the work requests that it finds in the rings, moves the bytes and writes completions.
//! A provider runs on it unchanged.
//!
//! ```
//! let sim = verbs_sim::Simulator::new("sim:mlx4")?;
//! let device = sim.device_info(); // Open it as any other device, and post work.
//! sim.step(); // The device does that work now.
//! assert!(sim.violations().is_empty());
//! # Ok::<(), verbs_sim::Error>(())
//! ```
//!
//! Each port is plugged into itself. On mlx4 and mlx5, port 1 is InfiniBand and 2 is Ethernet.
//! A [`Fabric`] joins several devices, with a connection manager and with faults of its own.
//! Another vendor's device can be added with the module [`model`].

mod config;
mod connections;
mod driver;
mod efa;
mod fabric;
mod faults;
#[doc(hidden)] // Shared with verbs-cards, and no part of the stable API.
pub mod hardware;
mod host;
mod kernel;
mod mellanox;
mod memory;
mod mlx4;
mod mlx5;
pub mod model;
mod network;
mod nic;
mod node;
mod report;
mod running;
mod simulator;
mod table;

pub use config::{Config, Error};
pub use efa::Efa;
pub use fabric::Fabric;
pub use faults::Call;
pub use host::Host;
pub use report::{Trace, Violation};
pub use running::Running;
pub use simulator::Simulator;

use verbs_abi::linux::v7_2 as uapi;
use verbs_abi::rdma_core::v65 as verbs;
