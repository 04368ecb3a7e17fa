//! The handle that a test holds.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread;
use std::time::Duration;

use verbs_core::DeviceInfo;

use crate::config::Model;
use crate::driver::Driver;
use crate::kernel::Kernel;
use crate::mlx4::Mlx4;
use crate::mlx5::Mlx5;
use crate::network::{KernelGuard, Site};
use crate::nic::{Alone, Timers};
use crate::node::SimulatedNode;
use crate::{Config, Error, Running, Trace, Violation};

/// How often an idle device yields before it starts to sleep between scans.
const EAGER_SCANS: u32 = 2000;
const NAP: Duration = Duration::from_micros(100);

/// One simulated device with its kernel. Clones share it.
///
/// Commands take effect at once. The device itself works only in [`step`](Self::step), or on
/// the thread that [`spawn`](Self::spawn) starts. On the device of a [`Host`](crate::Host), these
/// two are the same as its fabric's.
#[derive(Clone)]
pub struct Simulator {
    pub(crate) name: String,
    pub(crate) site: Arc<Site>,
    /// Its place among the site's devices.
    pub(crate) slot: usize,
}

impl Simulator {
    /// The models. `sim:mlx4-a0` is a first-generation ConnectX, whose TSO repeats the IP id.
    pub const NAMES: &[&str] = &["sim:mlx4", "sim:mlx4-a0", "sim:mlx5", "sim:efa"];

    /// Makes one of [`NAMES`](Self::NAMES) with its default settings.
    pub fn new(name: &str) -> Result<Self, Error> {
        Self::with_config(Config::new(name)?)
    }

    /// Makes a device with other settings.
    pub fn with_config(config: Config) -> Result<Self, Error> {
        let (name, driver) = (config.name.into(), driver_of(&config)?);
        Ok(Self { name, site: Site::alone(Kernel::new(config, driver)), slot: 0 })
    }

    /// What a provider needs to open the device. It keeps the device alive.
    #[allow(unsafe_code)]
    pub fn device_info(&self) -> DeviceInfo {
        let kernel = self.kernel();
        let profile = &kernel.profile;
        let guid = self.site.is_fabric.then(|| profile.attributes.base.node_guid.get());
        let node = Arc::new(SimulatedNode(self.clone()));
        // SAFETY: the profile is that of the driver behind the node.
        let info = unsafe {
            DeviceInfo::new(&self.name, Some(profile.driver_id), profile.abi_version, node)
        };
        info.identified(kernel.index, guid)
    }

    /// Runs the device on this thread until it is idle.
    ///
    /// Retry timers run out meanwhile: a request that would be retried a limited number of
    /// times fails now, and one that would be retried for ever waits for a later step.
    pub fn step(&self) {
        if self.site.is_fabric {
            return self.site.step();
        }
        self.kernel().step(Timers::Expired, &mut Alone);
    }

    /// Runs the device on a thread of its own, with retry timers in real time.
    pub fn spawn(&self) -> Running {
        if self.site.is_fabric {
            return self.site.spawn();
        }
        let sim = self.clone();
        self.kernel().threads += 1;
        Running::start(None, move |stopped| {
            let mut idle_scans = 0_u32;
            while !stopped.load(Ordering::Relaxed) {
                let worked = sim.kernel().step(Timers::Real, &mut Alone);
                idle_scans = if worked { 0 } else { idle_scans.saturating_add(1) };
                if idle_scans < EAGER_SCANS { thread::yield_now() } else { thread::sleep(NAP) }
            }
            sim.kernel().threads -= 1;
        })
    }

    /// Every rule of the hardware that a provider has broken so far.
    pub fn violations(&self) -> Vec<Violation> {
        self.kernel().nic.violations.clone()
    }

    /// Keeps the frames that leave the Ethernet port from now on.
    pub fn start_capture(&self) {
        self.kernel().nic.capture.get_or_insert_default();
    }

    /// The frames captured since the last call, without their frame check sequence.
    pub fn take_frames(&self) -> Vec<Vec<u8>> {
        self.kernel().nic.capture.as_mut().map(std::mem::take).unwrap_or_default()
    }

    /// What a device in [lockstep](Config::lockstep) has seen since the last call.
    pub fn take_trace(&self) -> Vec<Trace> {
        self.kernel().nic.trace.as_mut().map(std::mem::take).unwrap_or_default()
    }

    /// Sets the device's free-running clock, for instance to just before it wraps.
    pub fn set_clock(&self, ticks: u64) {
        self.kernel().set_clock(ticks);
    }

    pub(crate) fn kernel(&self) -> KernelGuard<'_> {
        KernelGuard::new(self.site.lock(), self.slot)
    }

    /// The same, once a running fabric has done what was posted to this device. A card needs less
    /// time for that than a command takes.
    pub(crate) fn kernel_after_work(&self) -> KernelGuard<'_> {
        let mut network = self.site.lock_and_wake();
        if network.threads > 0 {
            network.step_device(self.slot, Timers::Real);
        }
        KernelGuard::new(network, self.slot)
    }
}

pub(crate) fn driver_of(config: &Config) -> Result<Arc<dyn Driver>, Error> {
    Ok(match &config.model {
        Model::Mlx4 | Model::Mlx4A0 => Arc::new(Mlx4::new(config)?),
        Model::Mlx5 => Arc::new(Mlx5::new(config)?),
        Model::Plugged(driver) => driver.clone(),
    })
}

impl std::fmt::Debug for Simulator {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Simulator").field(&self.name).finish()
    }
}
