//! Memory regions and windows: what a key lets the device reach.

use std::fmt::Arguments;
use std::ops::Range;

use rustix::io::Errno;

use super::bus::Bus;
use super::region::{Region, Remap, offset_within};
use super::work::{Binding, Failure, Sge};
use crate::Violation;
use crate::memory::Memory;
use crate::model::Result;
use crate::table::Table;
pub use crate::uapi::ib_uverbs_access_flags as Access;

/// Peers may write only where the device may, or through a window.
const WRITES: Access = Access::IB_UVERBS_ACCESS_LOCAL_WRITE.union(Access::IB_UVERBS_ACCESS_MW_BIND);

/// The queue pair on whose behalf a key is used.
#[derive(Clone, Copy, Debug)]
pub(crate) struct User {
    pub(crate) pd: u32,
    pub(super) qp_num: u32,
}

#[derive(Debug)]
enum Target {
    Region(Region),
    Window { type_2: bool, bound: Option<(Binding, u32)> },
}

#[derive(Debug)]
struct Entry {
    key: u32,
    pd: u32,
    target: Target,
    /// Whether a region's pages were pinned for writing.
    may_be_written: bool,
}

/// A key is an index into this table, followed by a byte that tells its uses apart.
#[derive(Debug)]
pub(crate) struct Keys {
    entries: Table<Entry>,
    generation: u8,
    /// The bits of the index that find an entry. The rest tell its uses apart, too.
    pub(crate) index_mask: u32,
    /// Where the pages of a card's regions are.
    pub(crate) bus: Bus,
    /// Present on a card: the uses of keys that were refused.
    pub(crate) refusals: Option<Vec<Violation>>,
}

impl Keys {
    pub(crate) fn new(indexes: Range<u32>) -> Self {
        Self {
            entries: Table::new(indexes.start, indexes.len() as u32),
            generation: 0,
            index_mask: u32::MAX,
            bus: Bus::default(),
            refusals: None,
        }
    }

    /// Registers `memory`, which work requests will know by `address`.
    pub(crate) fn add_region(
        &mut self,
        pd: u32,
        address: u64,
        memory: Memory,
        access: Access,
    ) -> Result<u32> {
        let key = self.unused()?;
        self.put_region(key, pd, Region::pinned(address, memory, access));
        Ok(key)
    }

    pub(crate) fn add_window(&mut self, pd: u32, type_2: bool) -> Result<u32> {
        let key = self.unused()?;
        self.put_window(key, pd, type_2);
        Ok(key)
    }

    pub(crate) fn put_region(&mut self, key: u32, pd: u32, region: Region) {
        let (may_be_written, target) = (region.access.intersects(WRITES), Target::Region(region));
        self.entries.put(self.index(key), Entry { key, pd, target, may_be_written });
    }

    pub(crate) fn put_window(&mut self, key: u32, pd: u32, type_2: bool) {
        let target = Target::Window { type_2, bound: None };
        self.entries.put(self.index(key), Entry { key, pd, target, may_be_written: false });
    }

    pub(crate) fn access(&self, key: u32) -> Option<Access> {
        Some(self.region(self.entries.get(self.index(key))?.pd, key)?.access)
    }

    /// Gives a region another access, and perhaps another domain, or other memory and its address.
    pub(crate) fn change_region(
        &mut self,
        key: u32,
        pd: Option<u32>,
        access: Access,
        bytes: Option<(u64, Memory)>,
    ) -> Result<()> {
        let entry = self.entries.get_mut(self.index(key)).ok_or(Errno::INVAL)?;
        let Target::Region(region) = &mut entry.target else { return Err(Errno::INVAL) };
        match bytes {
            Some((address, memory)) => {
                *region = Region::pinned(address, memory, access);
                entry.may_be_written = access.intersects(WRITES);
            }
            None if access.intersects(WRITES) && !entry.may_be_written => {
                return Err(Errno::ACCESS);
            }
            None => region.access = access,
        }
        entry.pd = pd.unwrap_or(entry.pd);
        Ok(())
    }

    /// Whether all of a range of an on-demand region is mapped.
    pub(crate) fn is_paged_in(&self, pd: u32, range: Sge, for_writing: bool) -> Result<bool> {
        let region = self.region(pd, range.key).ok_or(Errno::NOENT)?;
        if !region.access.contains(Access::IB_UVERBS_ACCESS_ON_DEMAND) {
            return Err(Errno::INVAL);
        }
        if for_writing && !region.access.intersects(WRITES) {
            return Err(Errno::PERM);
        }
        Ok(region.memory(range.address, range.len.into(), Access::empty(), &self.bus).is_some())
    }

    /// Whether a range that a card's region covers has a page that its driver has yet to provide.
    pub(super) fn is_absent(&self, pd: u32, range: Sge, writes: bool) -> bool {
        let region = self.region(pd, range.key);
        region.is_some_and(|region| region.lacks_page(range.address, range.len.into(), writes))
    }

    /// Whether a window is bound to the region that has this key.
    pub(crate) fn has_windows(&self, key: u32) -> bool {
        self.entries.iter().any(|(_, entry)| match entry.target {
            Target::Window { bound: Some((window, _)), .. } => {
                self.index(window.region_key) == self.index(key)
            }
            _ => false,
        })
    }

    pub(crate) fn remove(&mut self, key: u32) {
        self.entries.remove(self.index(key));
    }

    fn index(&self, key: u32) -> u32 {
        key >> 8 & self.index_mask
    }

    fn unused(&mut self) -> Result<u32> {
        let index = self.entries.vacancy(|_| true)?;
        self.generation = self.generation.wrapping_add(1);
        Ok(index << 8 | u32::from(self.generation))
    }

    /// Passes a verdict on, and takes note of a refusal.
    fn noted<T>(&mut self, user: User, verdict: Option<T>, what: Arguments) -> Option<T> {
        if let (None, Some(refusals)) = (&verdict, &mut self.refusals) {
            refusals.push(Violation { qp_num: user.qp_num, rule: format!("it may not {what}") });
        }
        verdict
    }

    /// The memory of a local buffer. Only a region's key will do.
    pub(super) fn local(&mut self, user: User, sge: Sge, access: Access) -> Option<Memory> {
        let Sge { address, len, key } = sge;
        let memory = self.in_region(user.pd, key, address, len.into(), access);
        let verb = if access.is_empty() { "read" } else { "write" };
        self.noted(
            user,
            memory,
            format_args!("{verb} {len} bytes at {address:#x} with key {key:#x}"),
        )
    }

    pub(super) fn scatter(
        &mut self,
        user: User,
        buffers: &[Sge],
        mut data: &[u8],
    ) -> Result<(), Failure> {
        if buffers.iter().map(|sge| u64::from(sge.len)).sum::<u64>() < data.len() as u64 {
            return Err(Failure::LocalLength);
        }
        for sge in buffers {
            let (part, rest) = data.split_at(data.len().min(sge.len as usize));
            if !part.is_empty() {
                let used = Sge { len: part.len() as u32, ..*sge };
                let memory = self.local(user, used, Access::IB_UVERBS_ACCESS_LOCAL_WRITE);
                memory.ok_or(Failure::LocalProtection)?.write(0, part);
            }
            data = rest;
        }
        Ok(())
    }

    /// The memory that a peer names, through a region or a window.
    pub(super) fn remote(&mut self, user: User, sge: Sge, access: Access) -> Option<Memory> {
        let (Sge { address, len, key }, memory) = (sge, self.exposed(user, sge, access));
        self.noted(
            user,
            memory,
            format_args!("serve its peer {len} bytes at {address:#x} with key {key:#x}"),
        )
    }

    pub(super) fn bind(&mut self, user: User, binding: Binding) -> Option<()> {
        let (Binding { key, region_key, .. }, bound) = (binding, self.try_bind(user, binding));
        self.noted(user, bound, format_args!("bind window {key:#x} to region {region_key:#x}"))
    }

    pub(super) fn invalidate(&mut self, user: User, key: u32) -> Option<()> {
        let closed = self.try_invalidate(user, key);
        self.noted(user, closed, format_args!("invalidate key {key:#x}"))
    }

    pub(super) fn remap(&mut self, user: User, change: &Remap, pages: &[u8]) -> Option<()> {
        let changed = self.try_remap(user, change, pages);
        self.noted(user, changed, format_args!("change region {:#x}", change.key))
    }

    fn exposed(&self, user: User, sge: Sge, access: Access) -> Option<Memory> {
        let Sge { address, len, key } = self.behind(user, sge, access)?;
        // A window has rights of its own, but writes only where the device may.
        let written = access - Access::IB_UVERBS_ACCESS_REMOTE_READ;
        let access = match key == sge.key {
            true => access,
            false if written.is_empty() => Access::empty(),
            false => Access::IB_UVERBS_ACCESS_LOCAL_WRITE,
        };
        self.in_region(user.pd, key, address, len.into(), access)
    }

    /// The part of a region that a peer names, if its key allows the access.
    pub(super) fn behind(&self, user: User, sge: Sge, access: Access) -> Option<Sge> {
        let (type_2, bound) = match &self.entry(user.pd, sge.key)?.target {
            Target::Region(region) => return region.access.contains(access).then_some(sge),
            Target::Window { type_2, bound } => (*type_2, *bound),
        };
        let (window, qp_num) = bound?;
        let start = if window.zero_based { 0 } else { window.address };
        let offset = offset_within(start, window.len, sge.address, sge.len.into())?;
        if !window.access.contains(access) || type_2 && qp_num != user.qp_num {
            return None;
        }
        Some(Sge { address: window.address + offset, key: window.region_key, ..sge })
    }

    fn try_bind(&mut self, user: User, binding: Binding) -> Option<()> {
        if binding.len > 0 {
            let mut needed = Access::IB_UVERBS_ACCESS_MW_BIND;
            let writes =
                Access::IB_UVERBS_ACCESS_REMOTE_WRITE | Access::IB_UVERBS_ACCESS_REMOTE_ATOMIC;
            needed.set(Access::IB_UVERBS_ACCESS_LOCAL_WRITE, binding.access.intersects(writes));
            self.region(user.pd, binding.region_key)?.admit(
                binding.address,
                binding.len,
                needed,
            )?;
        }
        let entry =
            self.entries.get_mut(self.index(binding.key)).filter(|entry| entry.pd == user.pd)?;
        let Target::Window { type_2, bound } = &mut entry.target else { return None };
        // A type 2 window must be invalidated before it is bound again.
        if *type_2 != binding.type_2 || *type_2 && (bound.is_some() || binding.len == 0) {
            return None;
        }
        *bound = (binding.len > 0).then_some((binding, user.qp_num));
        entry.key = binding.key;
        Some(())
    }

    /// Closes a type 2 window, or a region that a kernel has made for one transfer.
    fn try_invalidate(&mut self, user: User, key: u32) -> Option<()> {
        self.entry(user.pd, key)?;
        match &mut self.entries.get_mut(self.index(key))?.target {
            Target::Window { type_2: true, bound } => {
                bound.is_none_or(|(_, qp_num)| qp_num == user.qp_num).then(|| *bound = None)
            }
            Target::Window { .. } => None,
            Target::Region(region) => region.invalidatable.then(|| region.free = true),
        }
    }

    fn try_remap(&mut self, user: User, change: &Remap, pages: &[u8]) -> Option<()> {
        let entry = self.entries.get_mut(self.index(change.key))?;
        let Target::Region(region) = &mut entry.target else { return None };
        if entry.pd != user.pd && !change.any_domain {
            return None;
        }
        region.remap(change, pages, &self.bus)?;
        entry.key = change.new_key.unwrap_or(entry.key);
        entry.pd = change.pd.unwrap_or(entry.pd);
        Some(())
    }

    fn entry(&self, pd: u32, key: u32) -> Option<&Entry> {
        self.entries.get(self.index(key)).filter(|entry| entry.key == key && entry.pd == pd)
    }

    fn region(&self, pd: u32, key: u32) -> Option<&Region> {
        match &self.entry(pd, key)?.target {
            Target::Region(region) => Some(region),
            Target::Window { .. } => None,
        }
    }

    fn in_region(
        &self,
        pd: u32,
        key: u32,
        address: u64,
        len: u64,
        access: Access,
    ) -> Option<Memory> {
        self.region(pd, key)?.memory(address, len, access, &self.bus)
    }
}
