//! Memory regions.
#![allow(unsafe_code)] // Copies to and from memory that a device may write.

mod builder;
mod change;

use std::ops::{Bound, Range, RangeBounds};
use std::os::fd::AsFd;
use std::ptr::{self, NonNull};
use std::sync::Arc;

pub use builder::MrBuilder;
pub(crate) use builder::Source;

use super::{Object, Pd};
use crate::contract::{Provider, barrier};
use crate::values::{Access, Hold, Remote, Result, Sge};

/// A registered memory region.
///
/// The device or a peer may write to it at any time, so it is never lent as a slice. Copy to and
/// from it with [`write`](Self::write) and [`read`](Self::read), and name a part of it in a request
/// with [`sge`](Self::sge).
///
/// It corresponds to `ibv_mr` in C.
///
/// # Examples
///
/// ```
/// use verbs_core::Access;
///
/// # let simulator = verbs_sim::Simulator::new("sim:mlx5")?;
/// # let device = verbs_core::Device::<verbs_mlx5::Mlx5>::open(&simulator.device_info())?;
/// # let pd = device.alloc_pd()?;
/// let mut region = pd.alloc_mr_with(4096, Access::REMOTE_READ)?;
/// region.write(100, b"hello");
/// let mut copy = [0; 5];
/// region.read(100, &mut copy);
/// assert_eq!(&copy, b"hello");
///
/// let for_a_request = region.sge(100..105);
/// let for_the_peer = region.remote().offset(100);
/// assert_eq!(for_a_request.addr, for_the_peer.addr);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
#[must_use = "dropping it deregisters the memory"]
#[doc(alias = "ibv_mr")]
pub struct Mr {
    pub(crate) object: Arc<Object>,
    /// `None` for memory that the CPU cannot reach through this.
    start: Option<NonNull<u8>>,
    /// What a new registration starts from. A dma-buf can have none.
    source: Option<Source<'static>>,
    access: Access,
    pd: Arc<Object>,
    /// What owns the bytes, unless the caller does. `object` holds this and the PD too.
    memory: Option<Hold>,
    iova: u64,
    size: usize,
    lkey: u32,
    rkey: u32,
}

// SAFETY: the bytes are valid for as long as the region, and are written only through `&mut self`.
unsafe impl Send for Mr {}
// SAFETY: a shared reference only reads the bytes, and writing needs `&mut self`.
unsafe impl Sync for Mr {}

impl<P: Provider> Pd<P> {
    /// Allocates `size` bytes of zeroes, and registers them for local use only.
    ///
    /// # Errors
    ///
    /// The same as [`alloc_mr_with`](Self::alloc_mr_with).
    pub fn alloc_mr(&self, size: usize) -> Result<Mr> {
        self.alloc_mr_with(size, Access::LOCAL_WRITE)
    }

    /// Allocates `size` bytes of zeroes, and registers them with `access`.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if `size` is 0 or more than the device
    /// allows, [`LockedMemory`](crate::ErrorKind::LockedMemory) if it exceeds the process's limit
    /// on locked memory, and [`Unsupported`](crate::ErrorKind::Unsupported) if the device lacks
    /// some of `access`.
    pub fn alloc_mr_with(&self, size: usize, access: Access) -> Result<Mr> {
        self.mr(size, access).alloc()
    }

    /// Registers memory that the caller owns. [`mr`](Self::mr) has other contracts, for memory that
    /// is read-only or is a device's.
    ///
    /// On kernels before 5.13, a `fork` can leave the device with other pages than the process has,
    /// unless the caller has given them `MADV_DONTFORK`.
    ///
    /// It corresponds to `ibv_reg_mr` in C.
    ///
    /// # Errors
    ///
    /// The same as [`alloc_mr_with`](Self::alloc_mr_with), and [`Os`](crate::ErrorKind::Os) if some
    /// of the memory is not mapped, or is read-only and `access` allows writes.
    ///
    /// # Safety
    ///
    /// The `size` bytes at `start` must stay valid for reads and writes until the region, and
    /// every window bound to it, is dropped. No reference to them may exist while the device, a
    /// peer or [`Mr::write`] may write them.
    #[doc(alias = "ibv_reg_mr")]
    pub unsafe fn register_mr(
        &self,
        start: NonNull<u8>,
        size: usize,
        access: Access,
    ) -> Result<Mr> {
        // SAFETY: the two have the same contract.
        unsafe { self.mr(size, access).register(start) }
    }

    /// Registers `size` bytes of a dma-buf, starting at `offset`. Requests address these bytes by
    /// their offset in the dma-buf.
    ///
    /// It corresponds to `ibv_reg_dmabuf_mr` in C.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](crate::ErrorKind::Unsupported) before Linux 5.12, if the driver takes no
    /// dma-bufs, or if `access` allows windows. [`InvalidInput`](crate::ErrorKind::InvalidInput) if
    /// the range is empty or does not fit.
    #[doc(alias = "ibv_reg_dmabuf_mr")]
    pub fn register_dmabuf(
        &self,
        dmabuf: impl AsFd,
        offset: u64,
        size: usize,
        access: Access,
    ) -> Result<Mr> {
        self.mr(size, access).register_dmabuf(dmabuf, offset)
    }
}

impl Mr {
    /// Returns the region's length in bytes.
    #[inline]
    pub fn size(&self) -> usize {
        self.size
    }

    /// Returns the key by which local requests name the region.
    #[inline]
    pub fn lkey(&self) -> u32 {
        self.lkey
    }

    /// Returns the address of the region's first byte, or `None` for a dma-buf or device memory.
    #[inline]
    pub fn as_ptr(&self) -> Option<NonNull<u8>> {
        self.start
    }

    /// Returns the address and the key that a peer needs to reach the region's first byte.
    #[inline]
    pub fn remote(&self) -> Remote {
        Remote { addr: self.iova, rkey: self.rkey }
    }

    /// Returns an SGE that names the bytes in `range`, for use in a request.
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

    /// Copies `bytes` into the region, starting at `offset`.
    ///
    /// # Panics
    ///
    /// If they do not fit, or the region is read-only, a dma-buf or device memory.
    #[inline]
    #[track_caller]
    pub fn write(&mut self, offset: usize, bytes: &[u8]) {
        assert!(!matches!(self.source, Some(Source::ReadOnly(_))), "the region is read-only");
        // SAFETY: `place` checks the bounds, and no reference into the region exists.
        unsafe { ptr::copy(bytes.as_ptr(), self.place(offset, bytes.len()), bytes.len()) };
    }

    /// Fills `into` from the region, starting at `offset`. If a device is writing those bytes
    /// meanwhile, the result may be partly old and partly new.
    ///
    /// # Panics
    ///
    /// If the region ends before `into` is full, or is a dma-buf or device memory.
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
        self.start
            .expect("the CPU cannot reach a dma-buf or device memory")
            .as_ptr()
            .wrapping_add(offset)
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
        if start > end || end > size {
            outside(start, end, size);
        }
        start..end
    }
}

/// It takes values, so that the caller need not keep them in memory for the message.
#[cold]
#[inline(never)]
#[track_caller]
fn outside(start: usize, end: usize, size: usize) -> ! {
    panic!("{start}..{end} is outside a region of {size} bytes");
}
