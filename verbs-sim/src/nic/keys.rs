//! Memory regions and windows: what a key lets the device reach.

use std::ops::Range;

use rustix::io::Result;

use super::work::{Binding, Sge};
use crate::memory::Memory;
use crate::table::Table;
pub use crate::uapi::ib_uverbs_access_flags as Access;

/// The queue pair on whose behalf a key is used.
#[derive(Clone, Copy, Debug)]
pub(super) struct User {
    pub(super) pd: u32,
    pub(super) qp_num: u32,
}

#[derive(Debug)]
struct Region {
    address: u64,
    memory: Memory,
    access: Access,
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
}

/// A key is an index into this table, followed by a byte that tells its uses apart.
#[derive(Debug)]
pub(crate) struct Keys {
    entries: Table<Entry>,
    generation: u8,
}

impl Keys {
    pub(super) fn new(indexes: Range<u32>) -> Self {
        Self { entries: Table::new(indexes.start, indexes.len() as u32), generation: 0 }
    }

    /// Registers `memory`, which work requests will know by `address`.
    pub(crate) fn add_region(
        &mut self,
        pd: u32,
        address: u64,
        memory: Memory,
        access: Access,
    ) -> Result<u32> {
        self.add(pd, Target::Region(Region { address, memory, access }))
    }

    pub(crate) fn add_window(&mut self, pd: u32, type_2: bool) -> Result<u32> {
        self.add(pd, Target::Window { type_2, bound: None })
    }

    /// Whether a window is bound to the region that has this key.
    pub(crate) fn has_windows(&self, key: u32) -> bool {
        self.entries.iter().any(|(_, entry)| match entry.target {
            Target::Window { bound: Some((window, _)), .. } => window.region_key == key,
            _ => false,
        })
    }

    pub(crate) fn remove(&mut self, key: u32) {
        self.entries.remove(key >> 8);
    }

    fn add(&mut self, pd: u32, target: Target) -> Result<u32> {
        let index = self.entries.vacancy(|_| true)?;
        self.generation = self.generation.wrapping_add(1);
        let key = index << 8 | u32::from(self.generation);
        self.entries.put(index, Entry { key, pd, target });
        Ok(key)
    }

    /// The memory of a local buffer. Only a region's key will do.
    pub(super) fn local(&self, user: User, sge: Sge, access: Access) -> Option<Memory> {
        self.in_region(user.pd, sge.key, sge.address, sge.len.into(), access)
    }

    /// The memory that a peer names, through a region or a window.
    pub(super) fn remote(&self, user: User, sge: Sge, access: Access) -> Option<Memory> {
        let Target::Window { type_2, bound } = self.entry(user.pd, sge.key)?.target else {
            return self.local(user, sge, access);
        };
        let (window, qp_num) = bound?;
        let start = if window.zero_based { 0 } else { window.address };
        let offset = offset_within(start, window.len, sge.address, sge.len.into())?;
        if !window.access.contains(access) || type_2 && qp_num != user.qp_num {
            return None;
        }
        let address = window.address + offset;
        self.in_region(user.pd, window.region_key, address, sge.len.into(), Access::empty())
    }

    pub(super) fn bind(&mut self, user: User, binding: Binding) -> Option<()> {
        if binding.len > 0 {
            let mut needed = Access::IB_UVERBS_ACCESS_MW_BIND;
            let writes =
                Access::IB_UVERBS_ACCESS_REMOTE_WRITE | Access::IB_UVERBS_ACCESS_REMOTE_ATOMIC;
            needed.set(Access::IB_UVERBS_ACCESS_LOCAL_WRITE, binding.access.intersects(writes));
            self.in_region(user.pd, binding.region_key, binding.address, binding.len, needed)?;
        }
        let entry = self.entries.get_mut(binding.key >> 8).filter(|entry| entry.pd == user.pd)?;
        let Target::Window { type_2, bound } = &mut entry.target else { return None };
        // A type 2 window must be invalidated before it is bound again.
        if *type_2 != binding.type_2 || *type_2 && (bound.is_some() || binding.len == 0) {
            return None;
        }
        *bound = (binding.len > 0).then_some((binding, user.qp_num));
        entry.key = binding.key;
        Some(())
    }

    /// Closes a type 2 window. Nothing else that a user can make may be invalidated.
    pub(super) fn invalidate(&mut self, user: User, key: u32) -> Option<()> {
        self.entry(user.pd, key)?;
        let Target::Window { type_2: true, bound } = &mut self.entries[key >> 8].target else {
            return None;
        };
        if bound.is_some_and(|(_, qp_num)| qp_num != user.qp_num) {
            return None;
        }
        *bound = None;
        Some(())
    }

    fn entry(&self, pd: u32, key: u32) -> Option<&Entry> {
        self.entries.get(key >> 8).filter(|entry| entry.key == key && entry.pd == pd)
    }

    fn in_region(
        &self,
        pd: u32,
        key: u32,
        address: u64,
        len: u64,
        access: Access,
    ) -> Option<Memory> {
        let Target::Region(region) = &self.entry(pd, key)?.target else { return None };
        let offset = offset_within(region.address, region.memory.len() as u64, address, len)?;
        region.access.contains(access).then(|| region.memory.part(offset as usize, len as usize))
    }
}

fn offset_within(start: u64, size: u64, address: u64, len: u64) -> Option<u64> {
    address.checked_sub(start).filter(|&offset| offset <= size && len <= size - offset)
}
