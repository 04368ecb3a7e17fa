//! Finding the QP that a completion belongs to, without a lock.

use std::collections::{HashMap, HashSet};
use std::mem;
use std::sync::Arc;

use crate::values::shared::{Mutex, lock};

/// Each has its key, and its QP number if that is another.
type Arrivals<L> = Arc<Mutex<Vec<(u32, Option<u32>, Arc<L>)>>>;

/// No `u32` equals it, so one comparison tells both that a slot is used and by whom.
const VACANT: u64 = u64::MAX;

/// How sparse the table may get in order to give every QP its first place.
const MOST_SLOTS_PER_QP: usize = 32;

#[derive(Debug)]
#[repr(C, align(16))]
struct Slot<L> {
    key: u64,
    link: Option<Arc<L>>,
}

/// A CQ owner's private map from the number in a CQE to what it knows of that QP.
///
/// Devices number their QPs densely, so the low bits of the number are the hash, and a table
/// that is a few times larger has no collisions even if a CQ gets only every eighth. A new QP waits
/// in a locked list until its first completion misses the table.
#[derive(Debug)]
pub struct QpTable<L> {
    /// A power of two long, at most half full, probed linearly.
    slots: Box<[Slot<L>]>,
    mask: u32,
    /// Twice the mask: x86 scales an index by 8 at no cost, and not by 16.
    word_mask: u32,
    used: usize,
    /// Whether any entry may lie beyond its first place.
    has_displaced: bool,
    /// The keys of those QPs that were attached with their number.
    keys: HashMap<u32, u32>,
    arrivals: Arrivals<L>,
}

/// Adds QPs to a [`QpTable`] from any thread.
#[derive(Debug)]
pub struct QpTableHandle<L>(Arrivals<L>);

impl<L> QpTableHandle<L> {
    /// Adds a QP. Do so before it can complete anything; doing it twice does no harm.
    pub fn attach(&self, key: u32, link: &Arc<L>) {
        lock(&self.0).push((key, None, link.clone()));
    }

    /// Does the same, for a QP whose key is not its number. [`QpTable::key_of`] then finds it.
    #[doc(hidden)]
    pub fn attach_numbered(&self, key: u32, qp_num: u32, link: &Arc<L>) {
        lock(&self.0).push((key, Some(qp_num), link.clone()));
    }
}

impl<L> QpTable<L> {
    /// An empty table, and the way to fill it.
    pub fn new() -> (Self, QpTableHandle<L>) {
        let arrivals = Arrivals::default();
        let table = Self {
            slots: vacant(8),
            mask: 7,
            word_mask: 14,
            used: 0,
            has_displaced: false,
            keys: HashMap::with_capacity(4),
            arrivals: arrivals.clone(),
        };
        (table, QpTableHandle(arrivals))
    }

    /// The QP with this key, if it is in the first place to look. Nearly all are, once
    /// [`get`](Self::get) has found them.
    #[inline(always)]
    pub fn get_quickly(&self, key: u32) -> Option<&L> {
        let word = (key << 1 & self.word_mask) as usize;
        // SAFETY: a slot has two such words, and the mask keeps to the first of one.
        let home = unsafe { &*self.slots.as_ptr().cast::<u64>().add(word).cast::<Slot<L>>() };
        // SAFETY: a slot with a key has a link.
        (home.key == key.into()).then(|| unsafe { home.link.as_deref().unwrap_unchecked() })
    }

    /// The QP with this key, which may be anything that a device wrote.
    #[inline]
    pub fn get(&mut self, key: u32) -> Option<&L> {
        if self.get_quickly(key).is_some() { self.get_quickly(key) } else { self.search(key) }
    }

    /// The key of a QP for which `wanted` holds. This looks at every QP.
    pub fn find_key(&mut self, wanted: impl Fn(&L) -> bool) -> Option<u32> {
        self.admit_arrivals();
        let slot = self.slots.iter().find(|slot| slot.link.as_deref().is_some_and(&wanted))?;
        Some(slot.key as u32)
    }

    /// The key of a QP that was attached with its number. If it is `gone`, that is forgotten.
    #[doc(hidden)]
    pub fn key_of(&mut self, qp_num: u32, gone: bool) -> Option<u32> {
        self.admit_arrivals();
        if gone { self.keys.remove(&qp_num) } else { self.keys.get(&qp_num).copied() }
    }

    /// Forgets several QPs, in at most one pass over the table.
    pub fn remove_all(&mut self, keys: &HashSet<u32>) {
        self.admit_arrivals();
        if !self.has_displaced {
            return keys.iter().for_each(|&key| self.remove(key));
        }
        for slot in self.slots.iter_mut().filter(|slot| keys.contains(&(slot.key as u32))) {
            slot.link = None;
        }
        self.grow(self.slots.len());
    }

    /// Forgets a QP.
    pub fn remove(&mut self, key: u32) {
        self.admit_arrivals();
        let mut at = (key & self.mask) as usize;
        if self.has_displaced {
            at = self.probe(key);
        } else if self.slots[at].key != key.into() {
            return;
        }
        self.take(at);
        // Entries behind the new gap may have been pushed past it.
        while self.has_displaced {
            at = (at + 1) & self.mask as usize;
            let Some((key, link)) = self.take(at) else { break };
            self.insert(key, link);
        }
    }

    #[cold]
    #[inline(never)]
    fn search(&mut self, key: u32) -> Option<&L> {
        let mut at = self.probe(key);
        if self.slots[at].key == VACANT {
            self.admit_arrivals();
            at = self.probe(key);
        }
        self.slots[at].link.as_deref()
    }

    /// Where `key` is, or would go.
    fn probe(&self, key: u32) -> usize {
        let mut at = (key & self.mask) as usize;
        while ![VACANT, key.into()].contains(&self.slots[at].key) {
            at = (at + 1) & self.mask as usize;
        }
        at
    }

    fn take(&mut self, at: usize) -> Option<(u32, Arc<L>)> {
        let slot = mem::replace(&mut self.slots[at], Slot { key: VACANT, link: None });
        let link = slot.link?;
        self.used -= 1;
        Some((slot.key as u32, link))
    }

    fn insert(&mut self, key: u32, link: Arc<L>) {
        let slot = Slot { key: key.into(), link: Some(link) };
        let at = self.probe(key);
        self.has_displaced |= at != (key & self.mask) as usize;
        self.used += usize::from(mem::replace(&mut self.slots[at], slot).key == VACANT);
    }

    fn admit_arrivals(&mut self) {
        let arrivals = mem::take(&mut *lock(&self.arrivals));
        let needed = ((self.used + arrivals.len()) * 2).next_power_of_two();
        if needed > self.slots.len() {
            self.grow(needed);
        }
        for (key, qp_num, link) in arrivals {
            self.keys.extend(qp_num.map(|qp_num| (qp_num, key)));
            while self.probe(key) != (key & self.mask) as usize
                && self.slots.len() <= self.used * MOST_SLOTS_PER_QP / 2
            {
                self.grow(self.slots.len() * 2);
            }
            self.insert(key, link);
        }
    }

    fn grow(&mut self, len: usize) {
        let old = mem::replace(&mut self.slots, vacant(len));
        self.mask = len as u32 - 1;
        self.word_mask = (len as u32 - 1) << 1;
        self.used = 0;
        self.has_displaced = false;
        for slot in old {
            slot.link.into_iter().for_each(|link| self.insert(slot.key as u32, link));
        }
    }
}

fn vacant<L>(len: usize) -> Box<[Slot<L>]> {
    (0..len).map(|_| Slot { key: VACANT, link: None }).collect()
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn evenly_spaced_keys_all_get_their_first_place() {
        for spacing in [1, 2, 3, 8, 16] {
            let ((mut table, handle), keys) =
                (QpTable::new(), (0..100).map(|nth| 0x48 + nth * spacing));
            keys.clone().for_each(|key| handle.attach(key, &Arc::new(key)));
            table.get(0);
            assert!(
                keys.clone().all(|key| table.get_quickly(key) == Some(&key)),
                "every {spacing}"
            );
        }
    }

    #[test]
    fn agrees_with_a_hash_map_when_keys_collide() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut table, handle) = QpTable::new();
        let mut model = HashMap::new();
        for step in 0..20_000 {
            let key = random.u32(..12) << random.u32(..8) | random.u32(..2).wrapping_neg() << 8;
            match random.u8(..4) {
                3 if step % 16 == 0 => {
                    let keys = model.keys().copied().filter(|other| other % 3 == key % 3).collect();
                    table.remove_all(&keys);
                    model.retain(|other, _| other % 3 != key % 3);
                }
                0 => {
                    handle.attach(key, &Arc::new(key));
                    model.insert(key, key);
                }
                1 => {
                    table.remove(key);
                    model.remove(&key);
                }
                _ => assert_eq!(table.get(key), model.get(&key), "step {step}"),
            }
        }
        assert_eq!(table.get(u32::MAX), None);
    }
}
