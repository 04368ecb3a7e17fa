//! The seam at which a simulator stands in for the kernel's connection manager.

use std::fmt::Debug;
use std::io;
use std::net::IpAddr;
use std::os::fd::AsFd;
use std::sync::OnceLock;

use crate::kernel::DeviceInfo;

static SIMULATED: OnceLock<Box<dyn Manager>> = OnceLock::new();

/// A connection manager that is not the kernel's.
pub trait Manager: Debug + Send + Sync {
    /// Whether listening at this address, or connecting to it, is its business.
    fn serves(&self, ip: IpAddr) -> bool;

    /// Does what opening `/dev/infiniband/rdma_cm` without blocking does.
    ///
    /// # Errors
    ///
    /// The error that the system call would give.
    fn open(&self) -> io::Result<Box<dyn ManagerFile>>;

    /// The device that its routes name by this index.
    fn device(&self, index: u32) -> Option<DeviceInfo>;
}

/// An open connection manager. Its descriptor is readable while an event waits.
pub trait ManagerFile: AsFd + Debug + Send + Sync {
    /// Executes one command, header included, as `write(2)` does.
    ///
    /// # Errors
    ///
    /// The errno with which the kernel refuses the command.
    ///
    /// # Safety
    ///
    /// Every address in `command` must be valid for what the command does with it.
    unsafe fn write(&self, command: &[u8]) -> io::Result<()>;
}

/// From now on, `manager` has the addresses that it serves and every new event channel. Returns
/// whether it does: a process has only one.
#[must_use]
pub fn simulate_manager(manager: Box<dyn Manager>) -> bool {
    SIMULATED.set(manager).is_ok()
}

/// What was given to [`simulate_manager`].
pub fn simulated_manager() -> Option<&'static dyn Manager> {
    SIMULATED.get().map(Box::as_ref)
}
