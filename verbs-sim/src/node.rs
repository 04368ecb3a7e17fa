//! The simulator's side of the transport seam.
#![allow(unsafe_code)] // The seam's contract is what lets the model follow a command's addresses.

use std::io;

use verbs_core::transport::{Mapping, Node, Protection, Transport};

use crate::Simulator;
use crate::memory::Caller;

#[derive(Debug)]
pub(crate) struct SimulatedNode(pub(crate) Simulator);

impl Node for SimulatedNode {
    fn open(&self) -> io::Result<Box<dyn Transport>> {
        let file = self.0.kernel().open()?;
        Ok(Box::new(OpenNode { sim: self.0.clone(), file }))
    }

    fn attribute(&self, path: &str) -> io::Result<String> {
        Ok(self.0.kernel().attribute(path)? + "\n")
    }
}

#[derive(Debug)]
struct OpenNode {
    sim: Simulator,
    file: u32,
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
        self.sim.kernel().pages(self.file, offset, protection)?.map(len, protection)
    }
}

impl Drop for OpenNode {
    fn drop(&mut self) {
        self.sim.kernel().close(self.file);
    }
}
