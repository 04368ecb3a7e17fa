//! Simulated devices, on which an application runs with no card, no kernel module and no privilege.
//!
//! [`open`](crate::open) takes `sim:mlx4`, `sim:mlx5` and `sim:efa`. The same name gives the same
//! device again, and each suffix another, as in `sim:mlx5:1` or `sim:mlx5:server`. They are the
//! hosts of [`Fabric::shared`], so they reach each other, and the [connection manager](crate::cm)
//! serves their addresses. A [`Host`] has those addresses, and the faults.
//!
//! ```
//! use rdma_verbs::sim::Fabric;
//! use rdma_verbs::{PortState, cm};
//!
//! let device = rdma_verbs::open("sim:mlx5")?;
//! let host = Fabric::shared().host("sim:mlx5")?;
//! let listener = cm::Listener::bind((host.ip(2)?, 7174).into())?;
//!
//! host.unplug(2)?;
//! assert_eq!(device.port(2)?.state, PortState::Down);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use verbs_core::{ErrorKind, Result};
pub use verbs_sim::{Call, Config, Error, Fabric, Host, Running, Simulator, Violation};

use crate::Device;

pub(crate) fn open(name: &str) -> Result<Device> {
    const FIND: &str = "find the device";
    let host = Fabric::shared().host(name).map_err(|error| match error {
        Error::Io(error) => crate::Error::os(FIND, error),
        other => crate::Error::new(ErrorKind::NoDevice, FIND, other.to_string()),
    })?;
    Device::open(&host.device_info())
}
