//! From a device's name, or its absence, to open devices.

use anyhow::Result;
use rdma_verbs::{Device, DeviceInfo};
use verbs_sim::Simulator;

use crate::{Usage, say};

pub(crate) const DEFAULT_SIMULATOR: &str = "sim:mlx4";

/// An open device, and the model behind it if it is simulated.
pub(crate) struct Opened {
    pub(crate) device: Device,
    pub(crate) simulator: Option<Simulator>,
}

impl Opened {
    pub(crate) fn real(info: &DeviceInfo) -> Result<Self> {
        Ok(Self { device: Device::open(info)?, simulator: None })
    }

    pub(crate) fn named(name: &str) -> Result<Self> {
        if !name.starts_with("sim:") {
            return Self::real(&rdma_verbs::find_device(name)?);
        }
        let simulator = Simulator::new(name).map_err(|error| Usage(error.to_string()))?;
        Ok(Self { device: Device::open(&simulator.device_info())?, simulator: Some(simulator) })
    }

    /// Says which device this is, plainly if it is not a real one, and then `more`.
    pub(crate) fn introduce(&self, more: &str) -> Result<()> {
        let (name, provider) = (self.device.name(), self.device.provider_name());
        let note = if self.simulator.is_some() {
            "; simulated in this process, no hardware is used"
        } else {
            ""
        };
        say!("device: {name} (provider {provider}{note}){more}");
        Ok(())
    }
}
