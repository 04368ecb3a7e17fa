//! Protection domains, memory regions and memory windows.

use rustix::io::{Errno, Result};
use rustix::param::page_size;

use super::handles::Kind;
use super::{Command, Kernel, require};
use crate::memory::Memory;
use crate::nic::Access;
use crate::uapi::*;

/// Flags that a kernel may ignore, whether it knows them or not.
const OPTIONAL_ACCESS: u32 = 0x3ff << 20;

/// The bytes of a region. Those that are paged on demand need not be mapped yet.
pub(super) fn memory(
    command: &Command,
    [start, iova, len]: [u64; 3],
    access: Access,
) -> Result<Memory> {
    require((start ^ iova).is_multiple_of(page_size() as u64))?;
    require(len != 0 && start.checked_add(len).is_some())?;
    let len = usize::try_from(len).map_err(|_| Errno::INVAL)?;
    if access.contains(Access::IB_UVERBS_ACCESS_ON_DEMAND) {
        return command.caller.buffer(start, len);
    }
    let memory = command.caller.pin(start, len)?;
    // Binding a window may open the region to writes later.
    let writes = Access::IB_UVERBS_ACCESS_LOCAL_WRITE | Access::IB_UVERBS_ACCESS_MW_BIND;
    if access.intersects(writes) && memory.has_read_only_end() {
        return Err(Errno::FAULT);
    }
    Ok(memory)
}

impl Kernel {
    /// The access that a registration asks for. The core checks it before any driver does.
    pub(super) fn checked_access(&self, asked: Access) -> Result<Access> {
        let access = Access::from_bits_retain(asked.bits() & !OPTIONAL_ACCESS);
        let local_write = Access::IB_UVERBS_ACCESS_LOCAL_WRITE;
        let remote_writes =
            Access::IB_UVERBS_ACCESS_REMOTE_WRITE | Access::IB_UVERBS_ACCESS_REMOTE_ATOMIC;
        let mut lacking =
            Access::IB_UVERBS_ACCESS_FLUSH_GLOBAL | Access::IB_UVERBS_ACCESS_FLUSH_PERSISTENT;
        lacking.set(Access::IB_UVERBS_ACCESS_ON_DEMAND, !self.pages_on_demand());
        let supported = local_write
            | remote_writes
            | Access::IB_UVERBS_ACCESS_REMOTE_READ
            | Access::IB_UVERBS_ACCESS_MW_BIND
            | Access::IB_UVERBS_ACCESS_ZERO_BASED
            | Access::IB_UVERBS_ACCESS_ON_DEMAND
            | Access::IB_UVERBS_ACCESS_HUGETLB;
        require((supported | lacking).contains(access))?;
        require(access.contains(local_write) || !access.intersects(remote_writes))?;
        if access.intersects(lacking) { Err(Errno::OPNOTSUPP) } else { Ok(access) }
    }

    pub(super) fn alloc_pd(&mut self, command: &Command) -> Result<()> {
        command.request::<ib_uverbs_alloc_pd>()?;
        let number = self.pds.vacancy(|_| true)?;
        self.context(command.file)?.driver.alloc_pd(command, number)?;
        self.pds.put(number, ());
        let pd_handle = self.handles(command)?.add(Kind::Pd, number, &[])?;
        command.reply(ib_uverbs_alloc_pd_resp { pd_handle, ..Default::default() })
    }

    pub(super) fn dealloc_pd(&mut self, command: &Command) -> Result<()> {
        self.destroy(command, Kind::Pd, command.request::<ib_uverbs_dealloc_pd>()?.pd_handle)
    }

    pub(super) fn reg_mr(&mut self, command: &Command) -> Result<()> {
        let request: ib_uverbs_reg_mr = command.request()?;
        let access = self.checked_access(request.access_flags)?;
        let pd = self.handles(command)?.get(Kind::Pd, request.pd_handle)?;
        let memory = memory(command, [request.start, request.hca_va, request.length], access)?;
        let key = self.nic.keys.add_region(pd, request.hca_va, memory, access)?;
        let mr_handle = self.handles(command)?.add(Kind::Mr, key, &[request.pd_handle])?;
        command.reply(ib_uverbs_reg_mr_resp {
            mr_handle,
            lkey: key,
            rkey: key,
            ..Default::default()
        })
    }

    pub(super) fn dereg_mr(&mut self, command: &Command) -> Result<()> {
        let handle = command.request::<ib_uverbs_dereg_mr>()?.mr_handle;
        let key = self.handles(command)?.get(Kind::Mr, handle)?;
        if self.profile.windows_hold_regions && self.nic.keys.has_windows(key) {
            return Err(Errno::BUSY);
        }
        self.destroy(command, Kind::Mr, handle)
    }

    pub(super) fn alloc_mw(&mut self, command: &Command) -> Result<()> {
        let request: ib_uverbs_alloc_mw = command.request()?;
        let pd = self.handles(command)?.get(Kind::Pd, request.pd_handle)?;
        require(matches!(request.mw_type, 1 | 2))?;
        let rkey = self.nic.keys.add_window(pd, request.mw_type == 2)?;
        let mw_handle = self.handles(command)?.add(Kind::Mw, rkey, &[request.pd_handle])?;
        command.reply(ib_uverbs_alloc_mw_resp { mw_handle, rkey, ..Default::default() })
    }

    pub(super) fn dealloc_mw(&mut self, command: &Command) -> Result<()> {
        self.destroy(command, Kind::Mw, command.request::<ib_uverbs_dealloc_mw>()?.mw_handle)
    }
}
