//! What is known of a device before it is opened.

use std::sync::Arc;

use crate::transport::Node;

/// A device that discovery found, or that a simulator offers.
#[derive(Clone, Debug)]
pub struct DeviceInfo {
    name: String,
    driver_id: Option<u32>,
    abi_version: u32,
    node: Arc<dyn Node>,
}

impl DeviceInfo {
    /// Describes the device behind `node`.
    pub fn new(
        name: impl Into<String>,
        driver_id: Option<u32>,
        abi_version: u32,
        node: Arc<dyn Node>,
    ) -> Self {
        Self { name: name.into(), driver_id, abi_version, node }
    }

    /// The kernel's name for the device, such as `mlx4_0`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The driver's `rdma_driver_id`. Only netlink reports it, from Linux 5.3 on.
    pub fn driver_id(&self) -> Option<u32> {
        self.driver_id
    }

    /// The version of the driver's own command layouts.
    pub fn abi_version(&self) -> u32 {
        self.abi_version
    }

    /// The way to the device.
    pub fn node(&self) -> &Arc<dyn Node> {
        &self.node
    }
}
