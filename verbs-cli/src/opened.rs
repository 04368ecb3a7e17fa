//! From `-d DEVICE`, or its absence, to an open device.

use anyhow::Result;
use rdma_verbs::{Device, GidChoice};
use verbs_sim::Simulator;

use crate::{Usage, complain, say};

const DEFAULT_SIMULATOR: &str = "sim:mlx4";

/// An open device, and the model behind it if it is simulated.
pub(crate) struct Opened {
    pub(crate) device: Device,
    pub(crate) simulator: Option<Simulator>,
}

impl Opened {
    /// The named device, or the first usable one, or else a simulated one.
    pub(crate) fn choose(name: Option<&str>) -> Result<Self> {
        if let Some(name) = name {
            return Self::named(name);
        }
        for info in rdma_verbs::devices() {
            match Device::open(&info) {
                Ok(device) => return Ok(Self { device, simulator: None }),
                Err(error) => complain!("passing over {}: {error}", info.name()),
            }
        }
        Self::named(DEFAULT_SIMULATOR)
    }

    pub(crate) fn named(name: &str) -> Result<Self> {
        if !name.starts_with("sim:") {
            return Ok(Self { device: rdma_verbs::open(name)?, simulator: None });
        }
        let simulator = Simulator::new(name).map_err(|error| Usage(error.to_string()))?;
        Ok(Self { device: Device::open(&simulator.device_info())?, simulator: Some(simulator) })
    }

    /// Says which device this is, and plainly if it is not a real one.
    pub(crate) fn introduce(&self) -> Result<()> {
        let (name, provider) = (self.device.name(), self.device.provider_name());
        let note = if self.simulator.is_some() {
            "; simulated in this process, no hardware is used"
        } else {
            ""
        };
        say!("device: {name} (provider {provider}{note})");
        Ok(())
    }
}

/// The options that say where on a device traffic goes.
#[derive(clap::Args)]
pub(crate) struct Place {
    /// The device, such as mlx5_0 or sim:mlx4 [default: the first usable one, else sim:mlx4]
    #[arg(short, long, alias = "ib-dev")]
    pub(crate) device: Option<String>,
    /// The device's port
    #[arg(short, long, default_value_t = 1)]
    pub(crate) ib_port: u8,
    /// The index of the GID to send from [default: the best; none on InfiniBand]
    #[arg(short, long, alias = "gid-idx")]
    gid_index: Option<u32>,
}

impl Place {
    pub(crate) fn gid(&self) -> GidChoice {
        self.gid_index.map_or(GidChoice::Best, GidChoice::Index)
    }
}
