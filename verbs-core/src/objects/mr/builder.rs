//! Registering memory of each kind.

use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::{self, NonNull};
use std::sync::Arc;

use rustix::param::page_size;

use super::Mr;
use crate::contract::Provider;
use crate::objects::Pd;
use crate::values::{Access, Error, Hold, MrSource, MrSpec, ObjectKind, Result};

const REGISTER: &str = "register memory";

/// Where a region's bytes are, and what the CPU may do with them.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Source<'a> {
    Writable(NonNull<u8>),
    ReadOnly(NonNull<u8>),
    Device(usize),
    DmaBuf(BorrowedFd<'a>, u64),
}

impl<'a> Source<'a> {
    /// What a provider is given, and the address by which requests name it unless one is chosen.
    fn for_provider(self) -> (MrSource<'a>, u64) {
        let start = match self {
            Self::Writable(start) | Self::ReadOnly(start) => start.as_ptr(),
            Self::Device(address) => ptr::without_provenance_mut(address),
            Self::DmaBuf(fd, offset) => return (MrSource::DmaBuf { fd, offset }, offset),
        };
        (MrSource::Memory(start), start.expose_provenance() as u64)
    }
}

/// A builder for a memory region, which [`Pd::mr`] returns. Its last call says where the bytes are.
///
/// It corresponds to `ibv_reg_mr_iova` in C.
///
/// # Examples
///
/// ```
/// use verbs_core::Access;
///
/// # let simulator = verbs_sim::Simulator::new("sim:mlx5")?;
/// # let device = verbs_core::Device::<verbs_mlx5::Mlx5>::open(&simulator.device_info())?;
/// # let pd = device.alloc_pd()?;
/// let region = pd.mr(8192, Access::REMOTE_WRITE | Access::RELAXED_ORDERING).iova(0).alloc()?;
/// assert_eq!((region.remote().addr, region.sge(100..).addr), (0, 100));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
#[must_use]
#[doc(alias = "ibv_reg_mr_iova")]
#[doc(alias = "ibv_reg_mr_iova2")]
pub struct MrBuilder<'p, P> {
    pd: &'p Pd<P>,
    size: usize,
    access: Access,
    iova: Option<u64>,
}

impl<P: Provider> Pd<P> {
    /// Returns a builder for a region of `size` bytes that has an address of the caller's choice,
    /// is read-only, or is a device's memory.
    pub fn mr(&self, size: usize, access: Access) -> MrBuilder<'_, P> {
        MrBuilder { pd: self, size, access: access.completed(), iova: None }
    }
}

impl<P: Provider> MrBuilder<'_, P> {
    /// Sets the address by which SGEs and peers name the first byte. It must lie as far into a page
    /// as that byte does. The default is the byte's own address, or its offset in a dma-buf.
    ///
    /// An SGE of such a region is no address of this process. So it must not be used where the CPU
    /// follows SGEs: for the start of a raw packet, with inline receive, or with scatter to CQE.
    pub fn iova(self, iova: u64) -> Self {
        Self { iova: Some(iova), ..self }
    }

    /// Allocates zeroes that start on a page, and registers them.
    ///
    /// # Errors
    ///
    /// The same as [`Pd::alloc_mr_with`]. [`InvalidInput`](crate::ErrorKind::InvalidInput) if the
    /// iova is at another place in its page or the region would wrap round, and
    /// [`Unsupported`](crate::ErrorKind::Unsupported) for an iova on siw or with on-demand paging.
    pub fn alloc(self) -> Result<Mr> {
        self.check_size()?;
        let memory = Arc::new(self.pd.object.control().dma_memory(self.size)?);
        self.create(Source::Writable(memory.start()), Some(memory))
    }

    /// Registers memory that the caller owns.
    ///
    /// # Errors
    ///
    /// Those of [`Pd::register_mr`] and of [`alloc`](Self::alloc).
    ///
    /// # Safety
    ///
    /// As for [`Pd::register_mr`]. With [`Access::ON_DEMAND`], a part need be valid only while a
    /// request, [`Mr::read`] or [`Mr::write`] names it, and whatever is mapped there at other times
    /// must be free for peers to access as far as the region allows.
    pub unsafe fn register(self, start: NonNull<u8>) -> Result<Mr> {
        self.create(Source::Writable(start), None)
    }

    /// Registers memory that may only be read, such as a constant or a file that is mapped
    /// read-only. [`Mr::write`] panics on it.
    ///
    /// # Errors
    ///
    /// The same as [`register`](Self::register), and
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if the access allows writes or windows.
    ///
    /// # Safety
    ///
    /// The bytes at `start` must stay valid for reads until the region is dropped. Shared references
    /// to them may exist meanwhile, but no mutable one.
    pub unsafe fn register_read_only(self, start: NonNull<u8>) -> Result<Mr> {
        self.create(Source::ReadOnly(start), None)
    }

    /// Registers memory that has an address in this process but that the CPU must not touch, such as
    /// a GPU's under a peer-memory module. [`Mr::read`] and [`Mr::write`] panic on it. Like a dma-buf,
    /// it must not be used where the CPU [follows SGEs](Self::iova).
    ///
    /// # Errors
    ///
    /// The same as [`register`](Self::register). The kernel takes an address that none of its
    /// modules knows for memory that is not mapped.
    ///
    /// # Safety
    ///
    /// The bytes at `address` must stay allocated until the region, and every window bound to it,
    /// is dropped. Their other users must expect the device and peers to access them as far as the
    /// region allows, and no reference to them may exist while those may write them.
    pub unsafe fn register_device_memory(self, address: usize) -> Result<Mr> {
        self.create(Source::Device(address), None)
    }

    /// Registers the bytes of a dma-buf from `offset` on.
    ///
    /// # Errors
    ///
    /// Those of [`Pd::register_dmabuf`], and those of [`alloc`](Self::alloc) for an iova.
    pub fn register_dmabuf(self, dmabuf: impl AsFd, offset: u64) -> Result<Mr> {
        if self.access.contains(Access::BIND_WINDOWS) {
            let cause = "the kernel allows no windows on a dma-buf";
            return Err(Error::unsupported("register a dma-buf", cause));
        }
        self.create(Source::DmaBuf(dmabuf.as_fd(), offset), None)
    }

    /// `memory` owns the bytes, unless the caller does.
    pub(crate) fn create(self, source: Source<'_>, memory: Option<Hold>) -> Result<Mr> {
        let spec = self.spec(source)?;
        let pd = &self.pd.object;
        let keys = pd.control().register(&spec).map_err(|error| pd.confirm(error))?;
        let (start, source) = match source {
            Source::Writable(start) => (Some(start), Some(Source::Writable(start))),
            Source::ReadOnly(start) => (Some(start), Some(Source::ReadOnly(start))),
            Source::Device(address) => (None, Some(Source::Device(address))),
            Source::DmaBuf(..) => (None, None),
        };
        Ok(Mr {
            object: pd.child(ObjectKind::Mr, keys.handle, Vec::from_iter(memory.clone())),
            start,
            source,
            access: spec.access,
            pd: pd.clone(),
            memory,
            iova: spec.iova,
            size: spec.len,
            lkey: keys.lkey,
            rkey: keys.rkey,
        })
    }

    /// Checks all that can be checked without the kernel, which would only give an errno.
    pub(super) fn spec<'s>(&self, source: Source<'s>) -> Result<MrSpec<'s>> {
        let &Self { pd, size, access, iova } = self;
        self.check_size()?;
        if matches!(source, Source::ReadOnly(_)) && access.allows_writes() {
            let cause = format!("a read-only region cannot have {access:?}");
            return Err(Error::invalid(REGISTER, cause));
        }
        if access.contains(Access::ON_DEMAND) && pd.device().attr().odp.is_none() {
            return Err(Error::unsupported(REGISTER, "the device has no on-demand paging"));
        }
        let (source, own_address) = source.for_provider();
        if let Some(iova) = iova.filter(|&iova| iova != own_address) {
            self.check_iova(iova, own_address)?;
        }
        Ok(MrSpec { pd: pd.id, source, len: size, iova: iova.unwrap_or(own_address), access })
    }

    fn check_size(&self) -> Result<()> {
        // No object is larger than that, though a 32-bit process could map more.
        let limit = self.pd.device().attr().max_mr_size.min(isize::MAX as u64);
        if (1..=limit).contains(&(self.size as u64)) {
            return Ok(());
        }
        Err(Error::invalid(REGISTER, format!("a region has 1 to {limit} bytes, not {}", self.size)))
    }

    fn check_iova(&self, iova: u64, own_address: u64) -> Result<()> {
        let [asked, actual] = [iova, own_address].map(|address| address % page_size() as u64);
        if asked != actual {
            let cause = format!("its iova is {asked} bytes into a page, and its memory {actual}");
            return Err(Error::invalid(REGISTER, cause));
        }
        if iova.checked_add(self.size as u64).is_none() {
            let cause = format!("{} bytes do not fit after the iova {iova:#x}", self.size);
            return Err(Error::invalid(REGISTER, cause));
        }
        if !self.pd.object.control().takes_any_iova() {
            return Err(Error::unsupported(REGISTER, "the device takes no chosen iova"));
        }
        // rxe would accept it, and then look for the pages at the iova.
        if self.access.contains(Access::ON_DEMAND) {
            return Err(Error::unsupported(REGISTER, "on-demand paging takes no chosen iova"));
        }
        Ok(())
    }
}
