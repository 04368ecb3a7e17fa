//! Gets a dma-buf without a GPU, and reaches its bytes as its exporter does.
#![allow(unsafe_code)] // Calls an ioctl, and copies to and from a mapping.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, FromRawFd, OwnedFd};

use rustix::fs::{MemfdFlags, OFlags, ftruncate, memfd_create};
use rustix::ioctl::{Opcode, Updater, ioctl};
use verbs_core::transport::{Mapping, Protection};

#[allow(dead_code, unreachable_pub, unused_imports)]
mod abi {
    include!(concat!(env!("OUT_DIR"), "/dma_heap.rs"));
}

pub(crate) const HEAP: &str = "/dev/dma_heap/system";

/// A dma-buf of ordinary memory.
pub fn from_heap(size: usize) -> io::Result<OwnedFd> {
    const ALLOCATE: Opcode = abi::DMA_HEAP_IOCTL_ALLOC as Opcode;
    let heap = File::open(HEAP)?;
    let fd_flags = (OFlags::RDWR | OFlags::CLOEXEC).bits();
    let mut request =
        abi::dma_heap_allocation_data { len: size as u64, fd_flags, ..Default::default() };
    // SAFETY: the header pairs that number with that struct, which holds no address.
    unsafe { ioctl(heap, Updater::<ALLOCATE, _>::new(&mut request)) }?;
    // SAFETY: the kernel has just opened it for us.
    Ok(unsafe { OwnedFd::from_raw_fd(request.fd.cast_signed()) })
}

/// A file that a simulated kernel takes for a dma-buf, and a real one does not.
pub(crate) fn stand_in(size: usize) -> io::Result<OwnedFd> {
    let file = memfd_create("dma-buf", MemfdFlags::CLOEXEC)?;
    ftruncate(&file, size as u64)?;
    Ok(file)
}

/// The exporter's mapping of a whole dma-buf. No request may be under way while it is used.
pub(crate) struct View(Mapping);

impl View {
    pub(crate) fn new(dmabuf: impl AsFd, size: usize) -> io::Result<Self> {
        Mapping::shared(dmabuf, 0, size, Protection::ReadWrite).map(Self)
    }

    pub(crate) fn contents(&self) -> Vec<u8> {
        let mut bytes = vec![0; self.0.size()];
        // SAFETY: both have that many bytes, and no reference points into the mapping.
        unsafe { self.0.start().as_ptr().copy_to_nonoverlapping(bytes.as_mut_ptr(), bytes.len()) };
        bytes
    }

    pub(crate) fn fill(&mut self, bytes: &[u8]) {
        assert_eq!(bytes.len(), self.0.size());
        // SAFETY: both have that many bytes, and no reference points into the mapping.
        unsafe { self.0.start().as_ptr().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
    }
}
