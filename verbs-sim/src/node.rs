//! The simulator's side of the transport seam.
#![allow(unsafe_code)] // The seam's contract is what lets the model follow a command's addresses.

use std::io;

use rustix::io::Errno;
use verbs_core::transport::{Mapping, Node, Protection, Transport};

use crate::memory::Caller;
use crate::network::KernelGuard;
use crate::{Call, Simulator};

/// As far as a 16-bit index reaches in a ring of 128-byte slots.
const GUARD: usize = 8 << 20;

#[derive(Debug)]
pub(crate) struct SimulatedNode(pub(crate) Simulator);

impl Node for SimulatedNode {
    fn open(&self) -> io::Result<Box<dyn Transport>> {
        let mut kernel = self.0.kernel();
        Ok(Box::new(OpenNode { file: kernel.open()?, life: kernel.life, sim: self.0.clone() }))
    }

    fn attribute(&self, path: &str) -> io::Result<String> {
        let mut kernel = self.0.kernel();
        kernel.faults.admit(Call::Attribute)?;
        Ok(kernel.attribute(path).or_else(|errno| kernel.topology(path).ok_or(errno))? + "\n")
    }

    fn attributes_in(&self, folder: &str) -> io::Result<Vec<String>> {
        let mut kernel = self.0.kernel();
        kernel.faults.admit(Call::Attribute)?;
        let counters = kernel.counters(folder).ok_or(io::ErrorKind::NotFound)?;
        Ok(counters.into_iter().map(|(name, _)| name.into()).collect())
    }

    fn maps_ordinary_memory(&self) -> bool {
        true
    }
}

#[derive(Debug)]
struct OpenNode {
    sim: Simulator,
    file: u32,
    life: u32,
}

impl OpenNode {
    /// The kernel, ready for a call. To a user that has been killed, the device is gone.
    fn kernel(&self) -> io::Result<KernelGuard<'_>> {
        let kernel = self.sim.kernel_after_work();
        if kernel.life == self.life { Ok(kernel) } else { Err(Errno::IO.into()) }
    }

    fn guard(&self, mapping: Mapping) -> io::Result<Mapping> {
        if self.sim.kernel().config.guard_pages { mapping.guarded(GUARD) } else { Ok(mapping) }
    }
}

// SAFETY: memory is reached only through a command's `Caller`, and an object drops what it pinned
// when it is destroyed, under the lock that the device holds while it works. Descriptors in
// replies are fresh sockets, and mappings are whole pages of a memfd.
unsafe impl Transport for OpenNode {
    unsafe fn write(&self, command: &[u8]) -> io::Result<()> {
        // SAFETY: our caller vouches for the command's addresses.
        let caller = unsafe { Caller::vouching() };
        Ok(self.kernel()?.write(self.file, caller, command)?)
    }

    unsafe fn ioctl(&self, request: &mut [u64]) -> io::Result<()> {
        // SAFETY: our caller vouches for the attributes' addresses.
        let caller = unsafe { Caller::vouching() };
        Ok(self.kernel()?.ioctl(self.file, caller, request)?)
    }

    fn map(&self, offset: u64, len: usize, protection: Protection) -> io::Result<Mapping> {
        let pages = self.kernel()?.pages(self.file, offset, protection)?;
        self.guard(pages.map(len, protection)?)
    }

    fn allocate(&self, size: usize, inherited: bool) -> io::Result<Mapping> {
        self.sim.kernel().faults.admit(Call::Allocate)?;
        self.guard(Mapping::private(size, inherited)?)
    }
}

impl Drop for OpenNode {
    fn drop(&mut self) {
        if let Ok(mut kernel) = self.kernel() {
            kernel.close(self.file);
        }
    }
}
