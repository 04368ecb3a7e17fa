//! The interface between the library and a uverbs kernel, real or simulated.
//!
//! It carries commands, descriptors and mappings, byte for byte as the system calls do. The data
//! path of a card does not go through it.
#![allow(unsafe_code)] // Commands carry addresses that the kernel reads and writes.

mod manager;
mod mapping;
mod system;

use std::fmt::Debug;
use std::io;

#[doc(hidden)] // Shared with verbs-sim, and no part of the stable API.
pub use manager::{Manager, ManagerFile, simulate_manager, simulated_manager};
pub use mapping::{Mapping, Protection};
pub(crate) use system::{SystemNode, node_error, parse_guid};

/// A device that can be opened: its character node and its sysfs folder.
pub trait Node: Debug + Send + Sync {
    /// Opens the node, as `open("/dev/infiniband/uverbsN")` does.
    ///
    /// # Errors
    ///
    /// The error that the system call would give.
    fn open(&self) -> io::Result<Box<dyn Transport>>;

    /// Reads a file such as `ports/1/gids/0` below `/sys/class/infiniband/NAME`.
    ///
    /// # Errors
    ///
    /// The error of reading the file, such as `NotFound`.
    fn attribute(&self, path: &str) -> io::Result<String>;

    /// Lists the files of a folder such as `ports/1/counters`. By default there is no folder.
    ///
    /// # Errors
    ///
    /// The error of reading the folder, such as `NotFound`.
    fn attributes_in(&self, folder: &str) -> io::Result<Vec<String>> {
        let _ = folder;
        Err(io::ErrorKind::NotFound.into())
    }

    /// The card's name on its bus.
    #[doc(hidden)]
    fn bus_address(&self) -> io::Result<String> {
        let uevent = self.attribute("device/uevent")?;
        let slot = uevent.lines().find_map(|line| line.strip_prefix("PCI_SLOT_NAME="));
        Ok(slot.ok_or(io::ErrorKind::NotFound)?.into())
    }

    /// The name of the card's bus driver.
    #[doc(hidden)]
    fn bus_driver(&self) -> Option<String> {
        let uevent = self.attribute("device/uevent").ok()?;
        uevent.lines().find_map(|line| line.strip_prefix("DRIVER=")).map(Into::into)
    }

    /// Whether pages that the device uses stay the parent's after a `fork`, with no help from us.
    fn copies_on_fork(&self) -> bool {
        true
    }

    /// Whether what it maps is ordinary memory, as a simulator's is, and not a card's.
    fn maps_ordinary_memory(&self) -> bool {
        false
    }
}

/// An open uverbs node. Dropping it closes the node.
///
/// # Safety
///
/// An implementation must behave as the kernel does. It touches only the memory that a command
/// names, and only while the object made by that command exists. A descriptor in a reply is open
/// and becomes the caller's. A mapping is backed for its whole length.
pub unsafe trait Transport: Debug + Send + Sync {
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

    /// Executes `RDMA_VERBS_IOCTL` on an `ib_uverbs_ioctl_hdr` followed by its attributes.
    /// A kernel without that interface answers `ENOTTY`.
    ///
    /// # Errors
    ///
    /// The errno with which the kernel refuses the method.
    ///
    /// # Safety
    ///
    /// The header's length must lie within `request`, and every address in the attributes must be
    /// valid for what the method does with it.
    unsafe fn ioctl(&self, request: &mut [u64]) -> io::Result<()>;

    /// Maps `len` bytes of device memory, as a shared `mmap(2)` of the node at `offset` does.
    ///
    /// # Errors
    ///
    /// The errno with which the kernel refuses the mapping.
    fn map(&self, offset: u64, len: usize, protection: Protection) -> io::Result<Mapping>;

    /// Allocates memory for the device. It must be the same as [`Mapping::private`] would give.
    ///
    /// # Errors
    ///
    /// The same as [`Mapping::private`].
    fn allocate(&self, size: usize, inherited: bool) -> io::Result<Mapping> {
        Mapping::private(size, inherited)
    }
}
