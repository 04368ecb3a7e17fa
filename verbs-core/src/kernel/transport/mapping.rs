//! Mapped memory that a device or the kernel shares with us.

use std::io;
use std::os::fd::AsFd;
use std::ptr::{self, NonNull};

use rustix::mm::{self, Advice, MapFlags, MremapFlags, ProtFlags};

/// What the CPU may do with a [`Mapping`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protection {
    /// Loads only, as for a clock page.
    Read,
    /// Stores only, as for a doorbell page.
    Write,
    /// Both, as for a ring.
    ReadWrite,
}

/// Whole pages of mapped memory, which are unmapped on drop. A device or the kernel may write to
/// them, so they are never lent as a slice.
#[derive(Debug)]
pub struct Mapping {
    start: NonNull<u8>,
    size: usize,
    /// How much is reserved on each side.
    guard: usize,
}

// SAFETY: a mapping belongs to the process, not to a thread, and hands out raw pointers only.
unsafe impl Send for Mapping {}
// SAFETY: it never accesses its pages, and only hands out their address.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Maps `size` bytes of `file`, starting at `offset`, as shared memory.
    ///
    /// # Errors
    ///
    /// The error of `mmap`.
    pub fn shared(
        file: impl AsFd,
        offset: u64,
        size: usize,
        protection: Protection,
    ) -> io::Result<Self> {
        let protection = match protection {
            Protection::Read => ProtFlags::READ,
            Protection::Write => ProtFlags::WRITE,
            Protection::ReadWrite => ProtFlags::READ | ProtFlags::WRITE,
        };
        // SAFETY: the kernel picks the address, so no existing memory is replaced.
        let start =
            unsafe { mm::mmap(ptr::null_mut(), size, protection, MapFlags::SHARED, file, offset) }?;
        let start = NonNull::new(start.cast()).ok_or(io::ErrorKind::OutOfMemory)?;
        Ok(Self { start, size, guard: 0 })
    }

    /// Maps `size` bytes of zeroes. Unless they are `inherited`, a child process does not get them,
    /// so that an old kernel's copy-on-write cannot leave a device with other pages than the
    /// process has.
    ///
    /// # Errors
    ///
    /// The error of `mmap` or `madvise`.
    pub fn private(size: usize, inherited: bool) -> io::Result<Self> {
        let protection = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks the address, so no existing memory is replaced.
        let start =
            unsafe { mm::mmap_anonymous(ptr::null_mut(), size, protection, MapFlags::PRIVATE) }?;
        let first = NonNull::new(start.cast()).ok_or(io::ErrorKind::OutOfMemory)?;
        let mapping = Self { start: first, size, guard: 0 };
        if !inherited {
            // SAFETY: these whole pages are ours alone, and the advice changes nothing in them.
            unsafe { mm::madvise(start, size, Advice::LinuxDontFork) }?;
        }
        Ok(mapping)
    }

    /// Moves the mapping between two guard ranges of at least `bytes` each, in which any access
    /// faults.
    ///
    /// # Errors
    ///
    /// The error of `mmap` or `mremap`, or `AlreadyExists` if it has guards already.
    pub fn guarded(self, bytes: usize) -> io::Result<Self> {
        let guard = bytes.checked_next_multiple_of(rustix::param::page_size());
        let whole = guard.and_then(|guard| guard.checked_mul(2)?.checked_add(self.size));
        let (guard, whole) = guard.zip(whole).ok_or(io::ErrorKind::OutOfMemory)?;
        if self.guard != 0 {
            return Err(io::ErrorKind::AlreadyExists.into());
        }
        // SAFETY: the kernel picks the address, so no existing memory is replaced.
        let reserved = unsafe {
            mm::mmap_anonymous(ptr::null_mut(), whole, ProtFlags::empty(), MapFlags::PRIVATE)
        }?;
        let middle = reserved.wrapping_byte_add(guard);
        let start = NonNull::new(middle.cast()).ok_or(io::ErrorKind::OutOfMemory)?;
        let from = self.start.as_ptr().cast();
        let size = self.size;
        let moved = Self { start, size, guard };
        // SAFETY: both ranges are ours, and no pointer into the old one outlives `self`.
        unsafe { mm::mremap_fixed(from, size, size, MremapFlags::MAYMOVE, middle) }?;
        std::mem::forget(self);
        Ok(moved)
    }

    /// Returns the address of its first byte, which is aligned to a page.
    #[inline]
    pub fn start(&self) -> NonNull<u8> {
        self.start
    }

    /// Returns its length in bytes.
    #[inline]
    pub fn size(&self) -> usize {
        self.size
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let first = self.start.as_ptr().wrapping_sub(self.guard);
        // SAFETY: the range is exactly what `mmap` returned, and no reference into it was lent.
        let _ = unsafe { mm::munmap(first.cast(), self.size + 2 * self.guard) };
    }
}
