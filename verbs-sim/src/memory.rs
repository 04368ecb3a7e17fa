//! The user's memory and the device's pages, as the other side of a bus sees them.
//!
//! Both change under our hands, so they are only ever copied or accessed atomically.
#![allow(unsafe_code)] // DMA is access through addresses that a command gave us.

use std::os::fd::{AsFd, OwnedFd};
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
        Ok(Memory { start, len, backing: Backing::Pinned })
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
    backing: Backing,
}

#[derive(Clone, Debug, Default)]
enum Backing {
    /// A [`Caller`] vouches for it.
    #[default]
    Pinned,
    Mapped(Arc<Mapping>),
    /// Contiguous runs, each with its offset in the whole. `start` is such an offset, too.
    Joined(Arc<[(usize, Memory)]>),
}

impl Memory {
    /// Brings its pages in as a device's page fault does, and says whether they allow the access.
    /// Before Linux 5.14 this can tell only whether they are mapped.
    pub(crate) fn fault_in(&self, for_writing: bool) -> bool {
        let skew = self.start % page_size();
        let (pages, len) = (ptr::with_exposed_provenance_mut(self.start - skew), skew + self.len);
        let advice =
            if for_writing { Advice::LinuxPopulateWrite } else { Advice::LinuxPopulateRead };
        // SAFETY: none of these calls changes a byte or a mapping.
        unsafe {
            match madvise(pages, 0, advice) {
                Ok(()) => madvise(pages, len, advice).is_ok(),
                Err(_) => msync(pages, len, MsyncFlags::ASYNC).is_ok(),
            }
        }
    }

    /// Maps `len` bytes of a file that another process shares.
    pub(crate) fn map(file: impl AsFd, offset: u64, len: usize) -> io::Result<Self> {
        let mapping = Mapping::shared(file, offset, len, Protection::ReadWrite)?;
        let start = mapping.start().as_ptr().expose_provenance();
        Ok(Self { start, len, backing: Backing::Mapped(Arc::new(mapping)) })
    }

    /// Mapped ranges, one after another. They may meet only at the boundaries of pages, so that no
    /// aligned word has parts in two of them.
    pub(crate) fn join(parts: impl IntoIterator<Item = Self>) -> Self {
        let (mut runs, mut len) = (Vec::<(usize, Self)>::new(), 0);
        for part in parts {
            let offset = len;
            len += part.len;
            match runs.last_mut() {
                Some((_, last)) if last.is_followed_by(&part) => last.len += part.len,
                _ => runs.push((offset, part)),
            }
        }
        match runs.len() {
            0 | 1 => runs.pop().unwrap_or_default().1,
            _ => Self { start: 0, len, backing: Backing::Joined(runs.into()) },
        }
    }

    fn is_followed_by(&self, next: &Self) -> bool {
        matches!((&self.backing, &next.backing), (Backing::Mapped(a), Backing::Mapped(b))
            if Arc::ptr_eq(a, b) && self.start + self.len == next.start)
    }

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
        self.check(offset, len);
        Self { start: self.start + offset, len, backing: self.backing.clone() }
    }

    /// Whether its first or last page can only be read. Before Linux 5.14 that cannot be told.
    /// Asking about every page would take memory for all of a region that is hardly used.
    pub(crate) fn has_read_only_end(&self) -> bool {
        [0, self.len - 1].into_iter().any(|offset| {
            let page = self.at(offset, 1).map_addr(|address| address - address % page_size());
            // SAFETY: this advice faults a page in, and changes none of its bytes.
            let populate = |advice| unsafe { madvise(page.cast(), 1, advice) };
            populate(Advice::LinuxPopulateWrite) == Err(Errno::INVAL)
                && populate(Advice::LinuxPopulateRead).is_ok()
        })
    }

    pub(crate) fn is_aligned_to(&self, alignment: usize) -> bool {
        self.run_at(0).0.addr().is_multiple_of(alignment)
    }

    /// Copies the `len` bytes at `offset` to the end of `bytes`.
    pub fn append_to(&self, offset: usize, len: usize, bytes: &mut Vec<u8>) {
        bytes.reserve(len);
        self.for_each_run(offset, len, |from, _, len| {
            // SAFETY: the run lies in the range, and its bytes were reserved and are now written.
            unsafe {
                ptr::copy_nonoverlapping(from, bytes.as_mut_ptr().add(bytes.len()), len);
                bytes.set_len(bytes.len() + len);
            }
        });
    }

    pub(crate) fn to_vec(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.append_to(0, self.len, &mut bytes);
        bytes
    }

    /// Copies out the bytes at `offset`.
    pub fn read<const N: usize>(&self, offset: usize) -> [u8; N] {
        let mut bytes = [0; N];
        self.for_each_run(offset, N, |from, done, len| {
            // SAFETY: the run lies in the range, and `done + len` is at most `N`.
            unsafe { ptr::copy_nonoverlapping(from, bytes.as_mut_ptr().add(done), len) }
        });
        bytes
    }

    /// Copies `bytes` in at `offset`.
    pub fn write(&self, offset: usize, bytes: &[u8]) {
        self.for_each_run(offset, bytes.len(), |to, done, len| {
            // SAFETY: the run lies in the range, which no slice of ours overlaps.
            unsafe { ptr::copy_nonoverlapping(bytes[done..].as_ptr(), to, len) }
        });
    }

    /// Sets every byte.
    pub fn fill(&self, byte: u8) {
        // SAFETY: each run lies in the range.
        self.for_each_run(0, self.len, |to, _, len| unsafe { to.write_bytes(byte, len) });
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

    /// The address of `len` bytes that are contiguous.
    fn at(&self, offset: usize, len: usize) -> *mut u8 {
        self.check(offset, len);
        let (address, contiguous) = self.run_at(offset);
        assert!(len <= contiguous, "a word lies in two pages");
        address
    }

    fn check(&self, offset: usize, len: usize) {
        assert!(offset <= self.len && len <= self.len - offset, "access outside pinned memory");
    }

    /// The address of a byte, and how many are contiguous from it on.
    fn run_at(&self, offset: usize) -> (*mut u8, usize) {
        let at = self.start + offset;
        let Backing::Joined(runs) = &self.backing else {
            return (ptr::with_exposed_provenance_mut(at), self.len - offset);
        };
        let (first, run) = &runs[runs.partition_point(|(first, _)| *first <= at) - 1];
        run.run_at(at - first)
    }

    /// Gives `visit` the address of each run, the number of bytes before it, and its length.
    fn for_each_run(
        &self,
        offset: usize,
        len: usize,
        mut visit: impl FnMut(*mut u8, usize, usize),
    ) {
        self.check(offset, len);
        let mut done = 0;
        while done < len {
            let (address, contiguous) = self.run_at(offset + done);
            let step = contiguous.min(len - done);
            visit(address, done, step);
            done += step;
        }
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
        let memory = Memory::map(&file, 0, len)
            .map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::NOMEM))?;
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

    pub(crate) fn file(&self) -> &OwnedFd {
        &self.file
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
