//! Regions in a dma-buf. Any file that can be mapped for reading and writing stands for one.

use std::os::fd::OwnedFd;

use bytemuck::bytes_of;
use rustix::fs::fstat;
use rustix::io::{Errno, Result};
use rustix::param::page_size;

use super::handles::Kind;
use super::{Kernel, Method, require};
use crate::Call;
use crate::memory::{Caller, Memory};
use crate::nic::Access;
use crate::uapi::*;

type Attribute = uverbs_attrs_reg_dmabuf_mr_cmd_attr_ids;
const HANDLE: u32 = Attribute::UVERBS_ATTR_REG_DMABUF_MR_HANDLE.0;
const PD: u32 = Attribute::UVERBS_ATTR_REG_DMABUF_MR_PD_HANDLE.0;
const OFFSET: u32 = Attribute::UVERBS_ATTR_REG_DMABUF_MR_OFFSET.0;
const LENGTH: u32 = Attribute::UVERBS_ATTR_REG_DMABUF_MR_LENGTH.0;
const IOVA: u32 = Attribute::UVERBS_ATTR_REG_DMABUF_MR_IOVA.0;
const FD: u32 = Attribute::UVERBS_ATTR_REG_DMABUF_MR_FD.0;
const ACCESS: u32 = Attribute::UVERBS_ATTR_REG_DMABUF_MR_ACCESS_FLAGS.0;
const LKEY: u32 = Attribute::UVERBS_ATTR_REG_DMABUF_MR_RESP_LKEY.0;
const RKEY: u32 = Attribute::UVERBS_ATTR_REG_DMABUF_MR_RESP_RKEY.0;

/// The rights that the core lets a dma-buf have. A driver may allow fewer.
pub(crate) const DMABUF_RIGHTS: Access = Access::IB_UVERBS_ACCESS_LOCAL_WRITE
    .union(Access::IB_UVERBS_ACCESS_REMOTE_READ)
    .union(Access::IB_UVERBS_ACCESS_REMOTE_WRITE)
    .union(Access::IB_UVERBS_ACCESS_REMOTE_ATOMIC);

impl Kernel {
    pub(super) fn dmabuf_method(
        &mut self,
        file: u32,
        caller: Caller,
        method: &mut Method,
    ) -> Result<()> {
        self.faults.admit(Call::Command)?;
        method.accept(&[HANDLE, PD, OFFSET, LENGTH, IOVA, FD, ACCESS, LKEY, RKEY])?;
        // Nothing may fail once the region exists.
        method.handle(HANDLE)?;
        for key in [LKEY, RKEY] {
            require(method.output(key)?.len() == size_of::<u32>())?;
        }
        let pd_handle = *method.handle(PD)? as u32;
        let pd = self.context(file)?.handles.get(Kind::Pd, pd_handle)?;
        let allowed = self.profile.dmabuf_access.ok_or(Errno::OPNOTSUPP)?;

        let (offset, iova): (u64, u64) = (method.value(OFFSET)?, method.value(IOVA)?);
        require((offset ^ iova).is_multiple_of(page_size() as u64))?;
        let asked = u32::try_from(method.flags(ACCESS)?).map_err(|_| Errno::INVAL)?;
        let asked = Access::from_bits_retain(asked);
        require((DMABUF_RIGHTS | Access::IB_UVERBS_ACCESS_RELAXED_ORDERING).contains(asked))?;
        let access = self.checked_access(asked)?;
        if !allowed.contains(access) {
            return Err(Errno::OPNOTSUPP);
        }
        let memory = attach(caller.descriptor(method.value(FD)?)?, offset, method.value(LENGTH)?)?;

        let key = self.nic.keys.add_region(pd, iova, memory, access)?;
        let handle = self.context(file)?.handles.add(Kind::Mr, key, &[pd_handle])?;
        *method.handle(HANDLE)? = handle.into();
        [LKEY, RKEY].into_iter().try_for_each(|id| method.answer(id, bytes_of(&key)))?;
        method.outputs().for_each(|output| self.edit(&output));
        Ok(())
    }
}

/// The `len` bytes at `offset`, in a mapping that keeps them when every descriptor is closed.
fn attach(dmabuf: OwnedFd, offset: u64, len: u64) -> Result<Memory> {
    let size = usize::try_from(fstat(&dmabuf)?.st_size).map_err(|_| Errno::NOMEM)?;
    require(len != 0 && offset.checked_add(len).is_some_and(|end| end <= size as u64))?;
    let whole = Memory::map(dmabuf, 0, size).map_err(|_| Errno::INVAL)?;
    Ok(whole.part(offset as usize, len as usize))
}
