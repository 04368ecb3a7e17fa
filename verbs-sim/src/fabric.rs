//! Several devices that reach each other.

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use verbs_core::transport::simulate_manager;

use crate::connections::SimulatedManager;
use crate::kernel::Kernel;
use crate::network::{Network, Site};
use crate::nic::Port;
use crate::simulator::driver_of;
use crate::{Config, Error, Host, Running, Simulator};

/// These differ so that no address of a fabric without a connection manager leads to the shared one.
const SHARED_NUMBERS: Range<u16> = 1..0x8000;
const PRIVATE_NUMBERS: Range<u16> = 0x8001..0xffff;
/// Above these are the LIDs of multicast groups.
const UNICAST_LIDS: usize = 0xc000;
/// Starts the suffix of a host that was added, which no call by name can then have made first.
const ADDED: char = '#';

/// [Hosts](Host) whose devices reach each other. Clones share it.
///
/// It has three networks: one joins the InfiniBand ports, one the Ethernet ports, and one those of
/// efa. A host stays for as long as its fabric does.
///
/// ```
/// use verbs_core::Device;
/// use verbs_mlx5::Mlx5;
///
/// let fabric = verbs_sim::Fabric::new();
/// let (alice, bob) = (fabric.host("sim:mlx5:alice")?, fabric.host("sim:mlx5:bob")?);
/// assert_ne!(alice.ip(2)?, bob.ip(2)?);
/// let device = Device::<Mlx5>::open(&alice.device_info())?; // Connect QPs, and post work.
/// fabric.step(); // All devices do their work now.
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Fabric(pub(crate) Arc<Site>);

impl Fabric {
    /// Makes a fabric with no hosts, which works only in [`step`](Self::step) or on the thread that
    /// [`spawn`](Self::spawn) starts. The connection manager does not serve it.
    pub fn new() -> Self {
        Self(Site::fabric(PRIVATE_NUMBERS))
    }

    /// The fabric of the whole process, which runs on a thread of its own and has the connection
    /// manager. Tests that run in parallel should each [`add`](Self::add) their own hosts.
    ///
    /// From the first call on, [`verbs_core::cm`] uses it in place of the kernel for 198.18.0.0/15,
    /// for its hosts' GIDs, for the unspecified address, and for each new event channel.
    pub fn shared() -> &'static Self {
        static SHARED: OnceLock<(Fabric, Running)> = OnceLock::new();
        let start = || {
            let fabric = Self(Site::fabric(SHARED_NUMBERS));
            let is_first = simulate_manager(Box::new(SimulatedManager(Arc::clone(&fabric.0))));
            assert!(is_first, "another copy of verbs-sim has this process's connection manager");
            let running = fabric.spawn();
            (fabric, running)
        };
        &SHARED.get_or_init(start).0
    }

    /// The host called `name`, which is made with its default settings if there is none yet. A name
    /// is one of [`Simulator::NAMES`], perhaps with a suffix, as in `sim:mlx5:1`.
    pub fn host(&self, name: &str) -> Result<Host, Error> {
        let mut network = self.0.lock();
        if let Some(slot) = network.kernels.iter().position(|kernel| kernel.name == name) {
            return Ok(self.host_at(&network, slot));
        }
        let model =
            match name.match_indices(':').nth(1).map(|(at, _)| (&name[..at], &name[at + 1..])) {
                Some((model, suffix)) if !suffix.is_empty() && !suffix.starts_with(ADDED) => model,
                _ => name,
            };
        self.join(&mut network, name.into(), Config::new(model)?)
    }

    /// Makes a host with these settings, and with a name that no other has.
    pub fn add(&self, config: Config) -> Result<Host, Error> {
        let mut network = self.0.lock();
        let name = format!("{}:{ADDED}{}", config.name, network.kernels.len());
        self.join(&mut network, name, config)
    }

    /// Runs all devices on this thread until they are idle. Unless the fabric also has a thread,
    /// retry timers run out meanwhile, as in [`Simulator::step`].
    pub fn step(&self) {
        self.0.step();
    }

    /// Runs all devices on one thread of their own, with retry timers in real time.
    pub fn spawn(&self) -> Running {
        self.0.spawn()
    }

    fn join(&self, network: &mut Network, name: String, config: Config) -> Result<Host, Error> {
        let (slot, driver) = (network.kernels.len(), driver_of(&config)?);
        // The first LIDs are those of the subnet manager, and of a device on its own.
        let lid = (slot + 2) << Port::InfiniBand.lmc();
        let number =
            network.numbers.next().filter(|_| lid < UNICAST_LIDS).ok_or(Error::FabricFull)?;
        let mut kernel = Kernel::new(config, driver);
        kernel.join_fabric(name, number, lid as u16);
        network.kernels.push(kernel);
        Ok(self.host_at(network, slot))
    }

    fn host_at(&self, network: &Network, slot: usize) -> Host {
        let name = network.kernels[slot].name.clone();
        Host(Simulator { name, site: Arc::clone(&self.0), slot })
    }
}

impl Default for Fabric {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Fabric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = Vec::from_iter(self.0.lock().kernels.iter().map(|kernel| kernel.name.clone()));
        f.debug_tuple("Fabric").field(&names).finish()
    }
}
