//! The user's memory and the device's pages, as the other side of a bus sees them.
//!
//! Both change under our hands, so they are only ever copied or accessed atomically.
#![allow(unsafe_code)] // DMA is access through addresses that a command gave us.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, Ordering};
use std::{io, ptr};

use rustix::fs::{MemfdFlags, ftruncate, memfd_create};
use rustix::io::{Errno, Result};
use rustix::mm::{Advice, MsyncFlags, madvise, msync};
use rustix::param::page_size;
use verbs_core::transport::{Mapping, Protection};

/// Proof that the sender of the current command vouches for the addresses in it.
#[derive(Clone, Copy, Debug)]
pub struct Caller(());

impl Caller {
    /// # Safety
    ///
    /// Each range later passed to this value must stay valid for as long as it is used: for the
    /// command itself or, if pinned, until the object that the command makes is destroyed.
    pub(crate) unsafe fn vouching() -> Self {
        Self(())
    }

    /// A buffer of the command itself.
    pub fn buffer(self, address: u64, len: usize) -> Result<Memory> {
        let start = usize::try_from(address).map_err(|_| Errno::FAULT)?;
        if len > 0 && (start == 0 || start.checked_add(len).is_none()) {
            return Err(Errno::FAULT);
        }
        Ok(Memory { start, len, _page: None })
    }

    /// Memory that the device keeps. Like the kernel, refuses a range that is not mapped.
    pub fn pin(self, address: u64, len: usize) -> Result<Memory> {
        if len == 0 {
            return Err(Errno::INVAL);
        }
        let memory = self.buffer(address, len)?;
        let skew = memory.start % page_size();
        let first_page = ptr::with_exposed_provenance_mut(memory.start - skew);
        // SAFETY: an asynchronous `msync` changes nothing; it only fails on a hole in the range.
        unsafe { msync(first_page, skew + len, MsyncFlags::ASYNC) }.map_err(|_| Errno::FAULT)?;
        // That passes a guard page. Before Linux 5.14 this fails for any page.
        // SAFETY: the advice only reads.
        let readable = |page| unsafe { madvise(page, 1, Advice::LinuxPopulateRead) }.is_ok();
        let last_page = first_page.wrapping_byte_add((skew + len - 1) / page_size() * page_size());
        if !readable(last_page) && readable(first_page) {
            return Err(Errno::FAULT);
        }
        Ok(memory)
    }

    /// Pins memory that the device can only address from a multiple of `alignment`.
    pub fn pin_aligned(self, address: u64, len: usize, alignment: usize) -> Result<Memory> {
        if !address.is_multiple_of(alignment as u64) {
            return Err(Errno::INVAL);
        }
        self.pin(address, len)
    }

    /// A descriptor of our own for one that the command names.
    pub(crate) fn descriptor(self, fd: i32) -> Result<OwnedFd> {
        if fd < 0 {
            return Err(Errno::BADF);
        }
        // SAFETY: it is only duplicated, which fails cleanly if it is not open.
        rustix::io::fcntl_dupfd_cloexec(unsafe { std::os::fd::BorrowedFd::borrow_raw(fd) }, 0)
    }
}

/// A range that may be accessed. An access outside it is a fault of the model, and panics.
#[derive(Clone, Debug, Default)]
pub struct Memory {
    start: usize,
    len: usize,
    _page: Option<Arc<Mapping>>,
}

impl Memory {
    /// Its size in bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The `len` bytes at `offset`.
    pub fn part(&self, offset: usize, len: usize) -> Self {
        Self { start: self.at(offset, len).addr(), len, ..self.clone() }
    }

    pub(crate) fn is_aligned_to(&self, alignment: usize) -> bool {
        self.start.is_multiple_of(alignment)
    }

    /// Copies the `len` bytes at `offset` to the end of `bytes`.
    pub fn append_to(&self, offset: usize, len: usize, bytes: &mut Vec<u8>) {
        let from = self.at(offset, len);
        bytes.reserve(len);
        // SAFETY: `at` checked the source, and `len` bytes were reserved and are now written.
        unsafe {
            ptr::copy_nonoverlapping(from, bytes.as_mut_ptr().add(bytes.len()), len);
            bytes.set_len(bytes.len() + len);
        }
    }

    pub(crate) fn to_vec(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.append_to(0, self.len, &mut bytes);
        bytes
    }

    /// Copies out the bytes at `offset`.
    pub fn read<const N: usize>(&self, offset: usize) -> [u8; N] {
        // SAFETY: `at` checked the range, and bytes need no alignment.
        unsafe { self.at(offset, N).cast::<[u8; N]>().read() }
    }

    /// Copies `bytes` in at `offset`.
    pub fn write(&self, offset: usize, bytes: &[u8]) {
        // SAFETY: `at` checked the range, which no slice of ours overlaps.
        unsafe {
            ptr::copy_nonoverlapping(bytes.as_ptr(), self.at(offset, bytes.len()), bytes.len())
        }
    }

    /// Sets every byte.
    pub fn fill(&self, byte: u8) {
        // SAFETY: `at` checked the range.
        unsafe { self.at(0, self.len).write_bytes(byte, self.len) }
    }

    /// Writes `bytes`, the last of them after all that was written before.
    pub fn publish(&self, offset: usize, bytes: &[u8]) {
        let Some((&last, rest)) = bytes.split_last() else { return };
        self.write(offset, rest);
        // SAFETY: `at` checked the range.
        unsafe { AtomicU8::from_ptr(self.at(offset + rest.len(), 1)) }
            .store(last, Ordering::Release);
    }

    /// Reads a word before anything that it announces.
    pub(crate) fn load_be32(&self, offset: usize) -> u32 {
        u32::from_be(self.word(offset).load(Ordering::Acquire))
    }

    pub(crate) fn swap_be32(&self, offset: usize, value: u32) -> u32 {
        u32::from_be(self.word(offset).swap(value.to_be(), Ordering::AcqRel))
    }

    /// The eight aligned bytes at `offset`.
    pub fn double_word(&self, offset: usize) -> &AtomicU64 {
        let at = self.at(offset, 8).cast::<AtomicU64>();
        assert!(at.is_aligned());
        // SAFETY: the range and its alignment were checked.
        unsafe { &*at }
    }

    /// The four aligned bytes at `offset`.
    pub fn word(&self, offset: usize) -> &AtomicU32 {
        let at = self.at(offset, 4).cast::<AtomicU32>();
        assert!(at.is_aligned());
        // SAFETY: the range and its alignment were checked.
        unsafe { &*at }
    }

    fn at(&self, offset: usize, len: usize) -> *mut u8 {
        assert!(offset <= self.len && len <= self.len - offset, "access outside pinned memory");
        ptr::with_exposed_provenance_mut(self.start + offset)
    }
}

/// Zeroed pages of the device or its driver, which users can map. Clones share them.
#[derive(Clone, Debug)]
pub struct Pages {
    file: Arc<OwnedFd>,
    offset: usize,
    pub(crate) memory: Memory,
}

impl Pages {
    /// Allocates `count` pages. They take up a descriptor, which their parts share.
    pub fn new(count: usize) -> Result<Self> {
        let len = count.checked_mul(page_size()).ok_or(Errno::NOMEM)?;
        let file = memfd_create("verbs-sim", MemfdFlags::CLOEXEC)?;
        ftruncate(&file, len as u64)?;
        let ours = Mapping::shared(&file, 0, len, Protection::ReadWrite)
            .map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::NOMEM))?;
        let start = ours.start().as_ptr().expose_provenance();
        let memory = Memory { start, len, _page: Some(Arc::new(ours)) };
        Ok(Self { file: Arc::new(file), offset: 0, memory })
    }

    /// The `count` pages from the `first` on.
    pub fn part(&self, first: usize, count: usize) -> Self {
        let memory = self.memory.part(first * page_size(), count * page_size());
        Self { file: self.file.clone(), offset: self.offset + first * page_size(), memory }
    }

    /// The device's view of them.
    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    /// The kernel maps them whole or not at all.
    pub(crate) fn map(&self, len: usize, protection: Protection) -> io::Result<Mapping> {
        if len.checked_next_multiple_of(page_size()) != Some(self.memory.len) {
            return Err(Errno::INVAL.into());
        }
        Mapping::shared(&self.file, self.offset as u64, len, protection)
    }
}

/// Big-endian fields of a copied descriptor.
pub(crate) trait Fields {
    fn array<const N: usize>(&self, offset: usize) -> [u8; N];
    fn put(&mut self, offset: usize, bytes: &[u8]);

    fn be16(&self, offset: usize) -> u16 {
        u16::from_be_bytes(self.array(offset))
    }

    fn be32(&self, offset: usize) -> u32 {
        u32::from_be_bytes(self.array(offset))
    }

    fn be64(&self, offset: usize) -> u64 {
        u64::from_be_bytes(self.array(offset))
    }

    fn put16(&mut self, offset: usize, value: u16) {
        self.put(offset, &value.to_be_bytes());
    }

    fn put32(&mut self, offset: usize, value: u32) {
        self.put(offset, &value.to_be_bytes());
    }
}

impl Fields for [u8] {
    fn array<const N: usize>(&self, offset: usize) -> [u8; N] {
        *self[offset..].first_chunk().expect("the descriptor's length was checked")
    }

    fn put(&mut self, offset: usize, bytes: &[u8]) {
        self[offset..offset + bytes.len()].copy_from_slice(bytes);
    }
}
