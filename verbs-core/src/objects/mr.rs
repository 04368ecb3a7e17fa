//! Memory regions.
#![allow(unsafe_code)] // Copies to and from memory that a device may write.

use std::ops::{Bound, Range, RangeBounds};
use std::os::fd::AsFd;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use super::{Object, Pd};
use crate::contract::{Provider, barrier};
use crate::values::{Access, Error, Hold, MrSource, MrSpec, ObjectKind, Remote, Result, Sge};

/// Registered memory. The device may write it at any time, so it is copied to and from, never lent.
#[derive(Debug)]
#[must_use = "dropping it deregisters the memory"]
pub struct Mr {
    pub(crate) object: Arc<Object>,
    /// `None` for a dma-buf, which the CPU cannot reach through this.
    start: Option<NonNull<u8>>,
    iova: u64,
    size: usize,
    lkey: u32,
    rkey: u32,
}

// SAFETY: the bytes are valid for as long as the region, and are written only through `&mut self`.
unsafe impl Send for Mr {}
// SAFETY: as above.
unsafe impl Sync for Mr {}

impl<P: Provider> Pd<P> {
    /// Allocates `size` bytes of zeroes, and registers them for local use only.
    pub fn alloc_mr(&self, size: usize) -> Result<Mr> {
        self.alloc_mr_with(size, Access::LOCAL_WRITE)
    }

    /// Allocates `size` bytes of zeroes, and registers them with `access`.
    pub fn alloc_mr_with(&self, size: usize, access: Access) -> Result<Mr> {
        self.check_size(size)?;
        let memory = Arc::new(self.object.control().dma_memory(size)?);
        let start = memory.start().as_ptr();
        self.register(MrSource::Memory(start), size, start as u64, access, vec![memory])
    }

    /// Registers memory that the caller owns.
    ///
    /// On kernels before 5.13, a `fork` can part this memory from the device unless the caller
    /// has given its pages `MADV_DONTFORK`.
    ///
    /// # Safety
    ///
    /// The `size` bytes at `start` must stay valid for reads and writes until the region, and
    /// every window bound to it, is dropped. No reference to them may exist while the device, a
    /// peer or [`Mr::write`] may write them.
    pub unsafe fn register_mr(
        &self,
        start: NonNull<u8>,
        size: usize,
        access: Access,
    ) -> Result<Mr> {
        self.check_size(size)?;
        let start = start.as_ptr();
        self.register(MrSource::Memory(start), size, start as u64, access, Vec::new())
    }

    /// Registers `size` bytes of a dma-buf from `offset`. Requests address them by their offset
    /// in the dma-buf. This needs Linux 5.12 and a driver that has it.
    pub fn register_dmabuf(
        &self,
        dmabuf: impl AsFd,
        offset: u64,
        size: usize,
        access: Access,
    ) -> Result<Mr> {
        self.check_size(size)?;
        let source = MrSource::DmaBuf { fd: dmabuf.as_fd(), offset };
        self.register(source, size, offset, access, Vec::new())
    }

    fn check_size(&self, size: usize) -> Result<()> {
        // No object is larger than that, though a 32-bit process could map more.
        let limit = self.device().attr().max_mr_size.min(isize::MAX as u64);
        if (1..=limit).contains(&(size as u64)) {
            return Ok(());
        }
        Err(Error::invalid(
            "register memory",
            format!("a region has 1 to {limit} bytes, not {size}"),
        ))
    }

    fn register(
        &self,
        source: MrSource<'_>,
        size: usize,
        iova: u64,
        access: Access,
        holds: Vec<Hold>,
    ) -> Result<Mr> {
        let spec = MrSpec { pd: self.id, source, len: size, iova, access: access.completed() };
        let keys = self.object.control().register(&spec)?;
        let start = match source {
            MrSource::Memory(start) => NonNull::new(start),
            MrSource::DmaBuf { .. } => None,
        };
        let object = self.object.child(ObjectKind::Mr, keys.handle, holds);
        Ok(Mr { object, start, iova, size, lkey: keys.lkey, rkey: keys.rkey })
    }
}

impl Mr {
    /// Its length in bytes.
    #[inline]
    pub fn size(&self) -> usize {
        self.size
    }

    /// The key by which local requests name it.
    #[inline]
    pub fn lkey(&self) -> u32 {
        self.lkey
    }

    /// Its first byte, unless it is a dma-buf.
    #[inline]
    pub fn as_ptr(&self) -> Option<NonNull<u8>> {
        self.start
    }

    /// What a peer needs to reach its first byte.
    #[inline]
    pub fn remote(&self) -> Remote {
        Remote { addr: self.iova, rkey: self.rkey }
    }

    /// The bytes in `range`, for a request.
    ///
    /// # Panics
    ///
    /// If the range is outside the region, or 2 GiB or more long: no message is.
    #[inline]
    #[track_caller]
    pub fn sge(&self, range: impl RangeBounds<usize>) -> Sge {
        let range = self.within(range);
        let len = i32::try_from(range.len()).expect("an SGE is shorter than 2 GiB") as u32;
        Sge { addr: self.iova + range.start as u64, len, lkey: self.lkey }
    }

    /// Copies `bytes` in at `offset`.
    ///
    /// # Panics
    ///
    /// If they do not fit, or the region is a dma-buf.
    #[inline]
    #[track_caller]
    pub fn write(&mut self, offset: usize, bytes: &[u8]) {
        // SAFETY: `place` checks the bounds, and no reference into the region exists.
        unsafe { ptr::copy(bytes.as_ptr(), self.place(offset, bytes.len()), bytes.len()) };
    }

    /// Copies out the bytes at `offset`. What a device is writing meanwhile may be torn.
    ///
    /// # Panics
    ///
    /// If the region ends before `into` is full, or is a dma-buf.
    #[inline]
    #[track_caller]
    pub fn read(&self, offset: usize, into: &mut [u8]) {
        // A loop that waits for a peer's write must read afresh each time.
        barrier::after_ownership_check();
        // SAFETY: `place` checks the bounds, and any bytes are valid.
        unsafe { ptr::copy(self.place(offset, into.len()), into.as_mut_ptr(), into.len()) };
    }

    #[inline]
    #[track_caller]
    fn place(&self, offset: usize, len: usize) -> *mut u8 {
        let offset = self.within(offset..offset.saturating_add(len)).start;
        self.start.expect("the CPU cannot reach a dma-buf region").as_ptr().wrapping_add(offset)
    }

    #[inline]
    #[track_caller]
    pub(crate) fn within(&self, range: impl RangeBounds<usize>) -> Range<usize> {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&start) => start.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&end) => end.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => self.size,
        };
        let size = self.size;
        assert!(start <= end && end <= size, "{start}..{end} is outside a region of {size} bytes");
        start..end
    }
}
