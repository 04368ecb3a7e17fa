//! The simulator's side of the transport seam.
#![allow(unsafe_code)] // The seam's contract is what lets the model follow a command's addresses.

use std::io;

use verbs_core::transport::{Mapping, Node, Protection, Transport};

use crate::memory::Caller;
use crate::{Call, Simulator};

/// As far as a 16-bit index reaches in a ring of 128-byte slots.
const GUARD: usize = 8 << 20;

#[derive(Debug)]
pub(crate) struct SimulatedNode(pub(crate) Simulator);

impl Node for SimulatedNode {
    fn open(&self) -> io::Result<Box<dyn Transport>> {
        let file = self.0.kernel().open()?;
        Ok(Box::new(OpenNode { sim: self.0.clone(), file }))
    }

    fn attribute(&self, path: &str) -> io::Result<String> {
        let mut kernel = self.0.kernel();
        kernel.faults.admit(Call::Attribute)?;
        Ok(kernel.attribute(path)? + "\n")
    }

    fn maps_ordinary_memory(&self) -> bool {
        true
    }
}

#[derive(Debug)]
struct OpenNode {
    sim: Simulator,
    file: u32,
}

impl OpenNode {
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
        Ok(self.sim.kernel().write(self.file, caller, command)?)
    }

    unsafe fn ioctl(&self, request: &mut [u64]) -> io::Result<()> {
        // SAFETY: our caller vouches for the attributes' addresses.
        let caller = unsafe { Caller::vouching() };
        Ok(self.sim.kernel().ioctl(self.file, caller, request)?)
    }

    fn map(&self, offset: u64, len: usize, protection: Protection) -> io::Result<Mapping> {
        let pages = self.sim.kernel().pages(self.file, offset, protection)?;
        self.guard(pages.map(len, protection)?)
    }

    fn allocate(&self, size: usize, inherited: bool) -> io::Result<Mapping> {
        self.sim.kernel().faults.admit(Call::Allocate)?;
        self.guard(Mapping::private(size, inherited)?)
    }
}

impl Drop for OpenNode {
    fn drop(&mut self) {
        self.sim.kernel().close(self.file);
    }
}
