//! Protection domains and what lives in them: regions, windows and address handles.

use std::os::fd::AsRawFd;

use bytemuck::{Pod, bytes_of, bytes_of_mut};
use verbs_abi::linux::v7_2::*;
use verbs_abi::rdma_core::v65::ibv_mw_type;

use super::{Method, Uverbs, Vendor};
use crate::values::{
    Access, Error, Keys, MrChange, MrSource, MrSpec, Prefetch, Result, Route, Sge,
};

impl Uverbs {
    /// Allocates a protection domain, and gives its handle. The driver's reply goes to `vendor`.
    ///
    /// # Errors
    ///
    /// Fails with the kernel's error, as [`Error::os`](crate::Error::os) classifies it.
    pub fn alloc_pd(&self, vendor: &mut impl Pod) -> Result<u32> {
        // SAFETY: there is no input that could hold an address.
        let reply = unsafe { self.execute(ib_uverbs_alloc_pd::default(), Vendor::reply(vendor)) };
        Ok(reply?.pd_handle)
    }

    /// Registers memory.
    ///
    /// # Errors
    ///
    /// [`LockedMemory`](crate::ErrorKind::LockedMemory) if the memory exceeds the limit on locked
    /// memory, or the kernel's error, as [`Error::os`](crate::Error::os) classifies it.
    ///
    /// # Safety
    ///
    /// Every address in `vendor` must be valid for what the driver does with it.
    pub unsafe fn register(&self, spec: &MrSpec<'_>, vendor: Vendor<'_>) -> Result<Keys> {
        let start = match spec.source {
            MrSource::Memory(start) => start as u64,
            MrSource::DmaBuf { fd, offset } => {
                return self.register_dmabuf(spec, fd.as_raw_fd(), offset);
            }
        };
        let request = ib_uverbs_reg_mr {
            start,
            length: spec.len as u64,
            hca_va: spec.iova,
            pd_handle: spec.pd.handle,
            access_flags: self.access_flags(spec.access),
            ..Default::default()
        };
        // SAFETY: an `MrSpec` exists only for memory that may be registered, and the caller keeps
        // the addresses in `vendor` valid.
        let reply = unsafe { self.execute(request, vendor) };
        let reply = reply.map_err(|error| error.while_pinning(spec.len))?;
        Ok(Keys::new(reply.mr_handle, reply.lkey, reply.rkey))
    }

    fn access_flags(&self, access: Access) -> ib_uverbs_access_flags {
        let taken = match self.takes_optional_access {
            true => access,
            false => access - Access::RELAXED_ORDERING,
        };
        ib_uverbs_access_flags::from_bits_retain(taken.bits())
    }

    pub(crate) fn reregister(&self, change: MrChange, spec: &MrSpec<'_>) -> Result<Keys> {
        let mut request = ib_uverbs_rereg_mr {
            mr_handle: change.handle,
            flags: change.flags(),
            pd_handle: spec.pd.handle,
            access_flags: self.access_flags(spec.access),
            ..Default::default()
        };
        if let (true, MrSource::Memory(start)) = (change.new_memory, spec.source) {
            (request.start, request.hca_va) = (start as u64, spec.iova);
            request.length = spec.len as u64;
        }
        // SAFETY: an `MrSpec` exists only for memory that may be registered.
        let reply = unsafe { self.execute(request, Vendor::default()) }?;
        Ok(Keys::new(change.handle, reply.lkey, reply.rkey))
    }

    pub(crate) fn prefetch(&self, pd_handle: u32, range: Sge, purpose: Prefetch) -> Result<()> {
        use uverbs_attrs_advise_mr_cmd_attr_ids as Attr;
        let advice = u64::from(purpose.code());
        let waits = ib_uverbs_advise_mr_flag::IB_UVERBS_ADVISE_MR_FLAG_FLUSH.bits();
        let list = ib_uverbs_sge { addr: range.addr, length: range.len, lkey: range.lkey };
        let mut method = Method::new(
            uverbs_default_objects::UVERBS_OBJECT_MR.0,
            uverbs_methods_mr::UVERBS_METHOD_ADVISE_MR.0,
        );
        method
            .object(Attr::UVERBS_ATTR_ADVISE_MR_PD_HANDLE.0, pd_handle)
            .input(Attr::UVERBS_ATTR_ADVISE_MR_ADVICE.0, bytes_of(&advice))
            .input(Attr::UVERBS_ATTR_ADVISE_MR_FLAGS.0, bytes_of(&waits))
            .input(Attr::UVERBS_ATTR_ADVISE_MR_SGE_LIST.0, bytes_of(&list));
        // SAFETY: the kernel checks the range against its key, and changes none of its bytes.
        unsafe { method.call(self, "prefetch memory") }
    }

    fn register_dmabuf(&self, spec: &MrSpec<'_>, fd: i32, offset: u64) -> Result<Keys> {
        use uverbs_attrs_reg_dmabuf_mr_cmd_attr_ids as Attr;
        const VERB: &str = "register a dma-buf";
        let len = spec.len as u64;
        let access = self.access_flags(spec.access).bits();
        let mut lkey = 0_u32;
        let mut rkey = 0_u32;
        let mut method = Method::new(
            uverbs_default_objects::UVERBS_OBJECT_MR.0,
            uverbs_methods_mr::UVERBS_METHOD_REG_DMABUF_MR.0,
        );
        method
            .object(Attr::UVERBS_ATTR_REG_DMABUF_MR_HANDLE.0, 0)
            .object(Attr::UVERBS_ATTR_REG_DMABUF_MR_PD_HANDLE.0, spec.pd.handle)
            .input(Attr::UVERBS_ATTR_REG_DMABUF_MR_OFFSET.0, bytes_of(&offset))
            .input(Attr::UVERBS_ATTR_REG_DMABUF_MR_LENGTH.0, bytes_of(&len))
            .input(Attr::UVERBS_ATTR_REG_DMABUF_MR_IOVA.0, bytes_of(&spec.iova))
            .input(Attr::UVERBS_ATTR_REG_DMABUF_MR_FD.0, bytes_of(&fd))
            .input(Attr::UVERBS_ATTR_REG_DMABUF_MR_ACCESS_FLAGS.0, bytes_of(&access))
            .output(Attr::UVERBS_ATTR_REG_DMABUF_MR_RESP_LKEY.0, bytes_of_mut(&mut lkey))
            .output(Attr::UVERBS_ATTR_REG_DMABUF_MR_RESP_RKEY.0, bytes_of_mut(&mut rkey));
        // SAFETY: the kernel takes the iova as a name, not as an address of ours.
        unsafe { method.call(self, VERB) }?;
        let handle = method.handle(Attr::UVERBS_ATTR_REG_DMABUF_MR_HANDLE.0);
        Ok(Keys::new(handle.ok_or_else(|| Error::bad_reply(VERB, "no handle"))?, lkey, rkey))
    }

    /// Allocates a memory window of type 2.
    ///
    /// # Errors
    ///
    /// Fails with the kernel's error, as [`Error::os`](crate::Error::os) classifies it.
    ///
    /// # Safety
    ///
    /// Every address in `vendor` must be valid for what the driver does with it.
    pub unsafe fn alloc_mw(&self, pd_handle: u32, vendor: Vendor<'_>) -> Result<Keys> {
        let mw_type = ibv_mw_type::IBV_MW_TYPE_2.0 as u8;
        let request = ib_uverbs_alloc_mw { pd_handle, mw_type, ..Default::default() };
        // SAFETY: the only addresses are in `vendor`, and the caller keeps those valid.
        let reply = unsafe { self.execute(request, vendor) }?;
        Ok(Keys::new(reply.mw_handle, 0, reply.rkey))
    }

    /// Creates an address handle in the kernel. The driver's reply goes to `vendor`.
    ///
    /// # Errors
    ///
    /// Fails with the kernel's error, as [`Error::os`](crate::Error::os) classifies it.
    pub fn create_ah(&self, pd_handle: u32, route: &Route, vendor: &mut impl Pod) -> Result<u32> {
        let request =
            ib_uverbs_create_ah { pd_handle, attr: route.ah_attr(), ..Default::default() };
        // SAFETY: there is no input that could hold an address.
        Ok(unsafe { self.execute(request, Vendor::reply(vendor)) }?.ah_handle)
    }
}
