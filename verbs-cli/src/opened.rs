//! From a device's name, or its absence, to open devices.

use anyhow::Result;
use rdma_verbs::{Device, DeviceInfo, ErrorKind};
use verbs_sim::Simulator;

use crate::{Usage, say};

pub(crate) const DEFAULT_SIMULATOR: &str = "sim:mlx4";

/// This machine's devices. A lack of descriptors is an error, and not an empty list.
pub(crate) fn real_devices() -> Result<Vec<DeviceInfo>> {
    let found = rdma_verbs::devices();
    // Only the search for a name says why it finds nothing.
    match found.is_empty().then(|| rdma_verbs::find_device("")) {
        Some(Err(error)) if error.kind() != ErrorKind::NoDevice => Err(error.into()),
        _ => Ok(found),
    }
}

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
