//! Devices that reach each other, under their one lock, and running them.

use std::ops::{Deref, DerefMut, Range};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use crate::Running;
use crate::connections::Connections;
use crate::kernel::Kernel;
use crate::nic::{Nic, Peers, Timers};

/// A doorbell is a store to memory and wakes nobody. So the thread scans without a pause for this
/// long after any work, and then naps for an eighth of the time for which it has been idle.
const EAGER: Duration = Duration::from_micros(500);
const LONGEST_NAP: Duration = Duration::from_millis(20);

/// A fabric, or a device on its own.
pub(crate) struct Site {
    pub(crate) is_fabric: bool,
    network: Mutex<Network>,
    called: Condvar,
}

pub(crate) struct Network {
    pub(crate) kernels: Vec<Kernel>,
    pub(crate) connections: Connections,
    /// The numbers that no host or address has had yet.
    pub(crate) numbers: Range<u16>,
    /// How many threads run the fabric.
    pub(crate) threads: usize,
    /// How many of them are asleep.
    sleepers: usize,
}

impl Site {
    pub(crate) fn alone(kernel: Kernel) -> Arc<Self> {
        Self::new(false, vec![kernel], 0..0)
    }

    pub(crate) fn fabric(numbers: Range<u16>) -> Arc<Self> {
        Self::new(true, Vec::new(), numbers)
    }

    fn new(is_fabric: bool, kernels: Vec<Kernel>, numbers: Range<u16>) -> Arc<Self> {
        let connections = Connections::default();
        let network = Network { kernels, connections, numbers, threads: 0, sleepers: 0 };
        Arc::new(Self { is_fabric, network: Mutex::new(network), called: Condvar::new() })
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, Network> {
        // A provider must still be able to close the device while a test unwinds.
        self.network.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// For a call after which there may be work.
    pub(crate) fn lock_and_wake(&self) -> MutexGuard<'_, Network> {
        let network = self.lock();
        if network.sleepers > 0 {
            self.called.notify_all();
        }
        network
    }

    pub(crate) fn step(&self) {
        let mut network = self.lock();
        // Other tests may share a running fabric, and their timers must not run out early.
        let timers = if network.threads == 0 { Timers::Expired } else { Timers::Real };
        // The last round announces what one device has completed on another.
        while network.step(timers) {}
    }

    pub(crate) fn spawn(self: &Arc<Self>) -> Running {
        self.lock().threads += 1;
        let site = Arc::clone(self);
        Running::start(Some(Arc::clone(self)), move |stopped| {
            site.run(stopped);
            site.lock().threads -= 1;
        })
    }

    fn run(&self, stopped: &AtomicBool) {
        let mut last_busy = Instant::now();
        loop {
            let mut network = self.lock();
            if stopped.load(Ordering::Relaxed) {
                return;
            }
            if network.step(Timers::Real) {
                last_busy = Instant::now();
            }
            let idle = last_busy.elapsed();
            if idle < EAGER {
                drop(network);
                thread::yield_now();
                continue;
            }
            let nap = if network.is_unused() {
                Duration::from_secs(3600)
            } else {
                LONGEST_NAP.min(idle / 8)
            };
            network.sleepers += 1;
            let woken = self.called.wait_timeout(network, nap);
            let (mut network, nap) = woken.unwrap_or_else(PoisonError::into_inner);
            network.sleepers -= 1;
            if !nap.timed_out() {
                last_busy = Instant::now();
            }
        }
    }
}

impl fmt::Debug for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Site").finish_non_exhaustive()
    }
}

impl Network {
    /// Gives each device a turn. Returns whether any had work.
    fn step(&mut self, timers: Timers) -> bool {
        let mut worked = false;
        for slot in 0..self.kernels.len() {
            worked |= self.step_device(slot, timers);
        }
        self.connections.step(&self.kernels, timers);
        worked
    }

    /// Does what a running fabric's thread may not have come to yet, and a card would have done
    /// before a connection ends or a fault strikes.
    pub(crate) fn catch_up(&mut self) {
        if self.threads > 0 {
            self.step(Timers::Real);
        }
    }

    pub(crate) fn step_device(&mut self, slot: usize, timers: Timers) -> bool {
        let (before, rest) = self.kernels.split_at_mut(slot);
        let (kernel, after) = rest.split_first_mut().expect("a device never leaves its fabric");
        kernel.step(timers, &mut Others(before, after))
    }

    fn is_unused(&self) -> bool {
        self.kernels.iter().all(Kernel::is_unused) && !self.connections.is_waiting()
    }
}

struct Others<'a>(&'a mut [Kernel], &'a mut [Kernel]);

impl Others<'_> {
    /// The users of a removed device have freed its memory, so nothing may reach it.
    fn nics(&mut self) -> impl Iterator<Item = &mut Nic> {
        let kernels = self.0.iter_mut().chain(self.1.iter_mut());
        kernels.filter(|kernel| !kernel.faults.removed).map(|kernel| &mut kernel.nic)
    }
}

impl Peers for Others<'_> {
    fn find(&mut self, wanted: &dyn Fn(&Nic) -> bool) -> Option<&mut Nic> {
        self.nics().find(|nic| wanted(nic))
    }

    fn for_each(&mut self, visit: &mut dyn FnMut(&mut Nic)) {
        self.nics().for_each(visit);
    }
}

/// One device's kernel, with its whole site locked.
pub(crate) struct KernelGuard<'a> {
    network: MutexGuard<'a, Network>,
    slot: usize,
}

impl<'a> KernelGuard<'a> {
    pub(crate) fn new(network: MutexGuard<'a, Network>, slot: usize) -> Self {
        Self { network, slot }
    }
}

impl Deref for KernelGuard<'_> {
    type Target = Kernel;

    fn deref(&self) -> &Kernel {
        &self.network.kernels[self.slot]
    }
}

impl DerefMut for KernelGuard<'_> {
    fn deref_mut(&mut self) -> &mut Kernel {
        &mut self.network.kernels[self.slot]
    }
}
