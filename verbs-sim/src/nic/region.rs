//! A memory region: the addresses that it covers, and where their bytes are.

use super::MAX_MESSAGE;
use super::bus::Bus;
use super::keys::Access;
use crate::memory::Memory;

/// The size of an entry in a list of pages.
const ENTRY: usize = 8;
/// The bits of an entry by which its page may be read, and written.
const PRESENT: [u64; 2] = [1, 2];

/// Where a region's bytes are.
#[derive(Debug)]
pub enum Translation {
    /// In this process.
    Pinned(Memory),
    /// At the physical address that a request gives.
    Physical,
    /// In pages of one size.
    Pages {
        /// The logarithm of that size.
        shift: u32,
        /// Their physical addresses, as far as they have been set.
        addresses: Vec<u64>,
        /// How many it has room for.
        room: usize,
    },
}

/// A memory region.
#[derive(Debug)]
pub struct Region {
    /// The address by which requests know its first byte.
    pub address: u64,
    /// Its length.
    pub len: u64,
    /// What may be done to it, beside reading it locally.
    pub access: Access,
    /// Where its bytes are.
    pub translation: Translation,
    /// Whether it covers nothing until a [`Remap`] fills it.
    pub free: bool,
    /// Whether a [`Remap`] may change it.
    pub changeable: bool,
    /// Whether a request or a peer may make it free.
    pub invalidatable: bool,
    /// Whether each entry of its list says if its page may be read, and if it may be written.
    pub marks_pages: bool,
}

/// A kernel's request to change a region. What is `None` stays as it is.
#[derive(Clone, Copy, Debug, Default)]
pub struct Remap {
    pub(crate) key: u32,
    /// Whether the region may be in another protection domain than the QP.
    pub(crate) any_domain: bool,
    pub(crate) must_be_free: Option<bool>,
    pub(crate) new_key: Option<u32>,
    pub(crate) pd: Option<u32>,
    pub(crate) free: Option<bool>,
    pub(crate) invalidatable: Option<bool>,
    pub(crate) address: Option<u64>,
    pub(crate) len: Option<u64>,
    pub(crate) page_shift: Option<u32>,
    pub(crate) withdrawn: Access,
    pub(crate) granted: Access,
    /// The first entry of the region's list that the request's replaces.
    pub(crate) first_page: u64,
    /// The physical address of the whole list, if that is not the request's data.
    pub(crate) pages_at: Option<u64>,
}

impl Region {
    /// A region that nothing but its destruction changes.
    pub fn fixed(address: u64, len: u64, access: Access, translation: Translation) -> Self {
        Self {
            address,
            len,
            access,
            translation,
            free: false,
            changeable: false,
            invalidatable: false,
            marks_pages: false,
        }
    }

    pub(super) fn pinned(address: u64, memory: Memory, access: Access) -> Self {
        Self::fixed(address, memory.len() as u64, access, Translation::Pinned(memory))
    }

    /// The offset of a range, if the region covers it and allows the access.
    pub(super) fn admit(&self, address: u64, len: u64, access: Access) -> Option<u64> {
        let allowed = !self.free && self.access.contains(access);
        offset_within(self.address, self.len, address, len).filter(|_| allowed)
    }

    /// Whether it allows the access to a range, but has a page there that is not marked for it.
    pub(super) fn lacks_page(&self, address: u64, len: u64, writes: bool) -> bool {
        let Translation::Pages { shift, addresses, .. } = &self.translation else { return false };
        let access = if writes { Access::IB_UVERBS_ACCESS_LOCAL_WRITE } else { Access::empty() };
        let last = len.checked_sub(1).filter(|_| self.marks_pages && *shift < u64::BITS);
        self.admit(address, len, access).zip(last).is_some_and(|(_, last)| {
            let nth = |address: u64| ((address >> shift) - (self.address >> shift)) as usize;
            let pages = addresses.get(nth(address)..=nth(address + last)).unwrap_or_default();
            pages.iter().any(|page| page & PRESENT[usize::from(writes)] == 0)
        })
    }

    pub(super) fn memory(
        &self,
        address: u64,
        len: u64,
        access: Access,
        bus: &Bus,
    ) -> Option<Memory> {
        let offset = self.admit(address, len, access)?;
        let writes = !(access - Access::IB_UVERBS_ACCESS_REMOTE_READ).is_empty();
        match &self.translation {
            Translation::Pinned(memory) => {
                let part = memory.part(offset as usize, len as usize);
                let is_pinned = !self.access.contains(Access::IB_UVERBS_ACCESS_ON_DEMAND);
                (is_pinned || part.fault_in(writes)).then_some(part)
            }
            Translation::Physical => bus.memory(address, len),
            Translation::Pages { .. } if self.lacks_page(address, len, writes) => None,
            Translation::Pages { shift, addresses, .. } => {
                let skew = self.address % 1_u64.checked_shl(*shift)?;
                let page = |nth| addresses.get(usize::try_from(nth).ok()?).copied();
                bus.pages(*shift, skew.checked_add(offset)?, len, page)
            }
        }
    }

    /// `list` holds big-endian addresses of pages.
    pub(super) fn remap(&mut self, change: &Remap, list: &[u8], bus: &Bus) -> Option<()> {
        let Translation::Pages { shift, addresses, room } = &mut self.translation else {
            return None;
        };
        if !self.changeable || change.must_be_free.is_some_and(|free| free != self.free) {
            return None;
        }
        let new_shift = change.page_shift.unwrap_or(*shift);
        let (address, len) =
            (change.address.unwrap_or(self.address), change.len.unwrap_or(self.len));
        let list = match change.pages_at {
            None => list.to_vec(),
            Some(at) => {
                let size = 1_u64.checked_shl(new_shift)?;
                let count = (address % size).checked_add(len)?.div_ceil(size);
                let bytes = count.checked_mul(ENTRY as u64)?;
                bus.memory(at, Some(bytes).filter(|&bytes| bytes <= MAX_MESSAGE as u64)?)?.to_vec()
            }
        };
        let (entries, first) =
            (list.as_chunks::<ENTRY>().0, usize::try_from(change.first_page).ok()?);
        // A list is filled from its start, so that it takes no more memory than was sent.
        if first > addresses.len() || first + entries.len() > *room {
            return None;
        }
        let replaced = first..addresses.len().min(first + entries.len());
        addresses.splice(replaced, entries.iter().map(|entry| u64::from_be_bytes(*entry)));

        (*shift, self.address, self.len) = (new_shift, address, len);
        self.access = self.access.difference(change.withdrawn) | change.granted;
        self.free = change.free.unwrap_or(self.free);
        self.invalidatable = change.invalidatable.unwrap_or(self.invalidatable);
        Some(())
    }
}

pub(super) fn offset_within(start: u64, size: u64, address: u64, len: u64) -> Option<u64> {
    let fits = address.checked_add(len).is_some();
    address.checked_sub(start).filter(|&offset| fits && offset <= size && len <= size - offset)
}
