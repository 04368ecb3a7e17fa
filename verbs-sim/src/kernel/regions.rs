//! Changing a region that exists: registering it again, and prefetching its pages.

use rustix::io::{Errno, Result};

use super::handles::Kind;
use super::protection::memory;
use super::{Command, Kernel, Method, require};
use crate::Call;
use crate::nic::Sge;
use crate::uapi::*;
use crate::verbs::ibv_rereg_mr_flags as Change;

impl Kernel {
    pub(super) fn pages_on_demand(&self) -> bool {
        !self.profile.attributes.odp_caps.general_caps.is_empty()
    }

    pub(super) fn rereg_mr(&mut self, command: &Command) -> Result<()> {
        let request: ib_uverbs_rereg_mr = command.request()?;
        let change = Change::from_bits_retain(request.flags);
        require(!change.is_empty())?;
        if !Change::all().contains(change) {
            return Err(Errno::OPNOTSUPP);
        }
        let key = self.handles(command)?.get(Kind::Mr, request.mr_handle)?;
        let access = match change.contains(Change::IBV_REREG_MR_CHANGE_ACCESS) {
            true => self.checked_access(request.access_flags)?,
            false => self.nic.keys.access(key).ok_or(Errno::INVAL)?,
        };
        let handles = self.handles(command)?;
        let moves = change.contains(Change::IBV_REREG_MR_CHANGE_PD);
        let pd = moves.then(|| handles.get(Kind::Pd, request.pd_handle)).transpose()?;
        let range = [request.start, request.hca_va, request.length];
        let bytes = match change.contains(Change::IBV_REREG_MR_CHANGE_TRANSLATION) {
            true => Some((request.hca_va, memory(command, range, access)?)),
            false => None,
        };
        if self.profile.windows_hold_regions && self.nic.keys.has_windows(key) {
            return Err(Errno::BUSY);
        }
        self.nic.keys.change_region(key, pd, access, bytes)?;
        if moves {
            self.handles(command)?.move_to(request.mr_handle, request.pd_handle);
        }
        command.reply(ib_uverbs_rereg_mr_resp { lkey: key, rkey: key, ..Default::default() })
    }

    /// The model meets no delay at a page fault, so there is only the range to check.
    pub(super) fn advise_method(&mut self, file: u32, method: &mut Method) -> Result<()> {
        type Attribute = uverbs_attrs_advise_mr_cmd_attr_ids;
        type Advice = ib_uverbs_advise_mr_advice;
        const PD: u32 = Attribute::UVERBS_ATTR_ADVISE_MR_PD_HANDLE.0;
        const ADVICE: u32 = Attribute::UVERBS_ATTR_ADVISE_MR_ADVICE.0;
        const FLAGS: u32 = Attribute::UVERBS_ATTR_ADVISE_MR_FLAGS.0;
        const LIST: u32 = Attribute::UVERBS_ATTR_ADVISE_MR_SGE_LIST.0;

        self.faults.admit(Call::Command)?;
        method.accept(&[PD, ADVICE, FLAGS, LIST])?;
        let pd = self.context(file)?.handles.get(Kind::Pd, *method.handle(PD)? as u32)?;
        let advice = method.constant(ADVICE)?;
        let last = Advice::IB_UVERBS_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT.0;
        if !self.pages_on_demand() || advice > last.into() {
            return Err(Errno::OPNOTSUPP);
        }
        let waits = ib_uverbs_advise_mr_flag::IB_UVERBS_ADVISE_MR_FLAG_FLUSH.bits();
        let (flags, list) = (method.flags(FLAGS)?, method.input(LIST)?);
        require(flags & !u64::from(waits) == 0)?;
        require(!list.is_empty() && list.len().is_multiple_of(size_of::<ib_uverbs_sge>()))?;
        let writes = advice == Advice::IB_UVERBS_ADVISE_MR_ADVICE_PREFETCH_WRITE.0.into();
        list.chunks(size_of::<ib_uverbs_sge>()).try_for_each(|entry| {
            let ib_uverbs_sge { addr, length, lkey } = bytemuck::pod_read_unaligned(entry);
            let range = Sge { address: addr, len: length, key: lkey };
            let is_mapped = self.nic.keys.is_paged_in(pd, range, writes)?;
            if is_mapped || flags == 0 { Ok(()) } else { Err(Errno::FAULT) }
        })
    }
}
