//! Telling an SRQ's receives from sends, where a failed completion does not say which it is.
//!
//! The receives of a QP that is dropped must come back, and its sends must not. So each receive is
//! posted under a stand-in id, which starts with a random mark, and its own id waits here.

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex};

use crate::values::{Hold, ObjectId, PostError, lock};

const INDEX_BITS: u32 = 26;

/// The ids of the receives that are outstanding on one device's SRQs.
#[derive(Debug)]
#[doc(hidden)]
pub struct SrqIds {
    mark: u64,
    table: Mutex<Table>,
}

#[derive(Debug, Default)]
struct Table {
    places: Vec<Option<(ObjectId, u64)>>,
    vacant: Vec<usize>,
}

impl Default for SrqIds {
    fn default() -> Self {
        // Neither a small number nor an address of a program's has these two top bits.
        let mark = (RandomState::new().hash_one(()) >> 2 | 1 << 63) >> INDEX_BITS;
        Self { mark, table: Mutex::default() }
    }
}

impl SrqIds {
    /// Has `post` post the receive `wr_id` of `srq` under a stand-in.
    ///
    /// # Errors
    ///
    /// The error of `post`.
    pub fn post(
        &self,
        srq: ObjectId,
        wr_id: u64,
        post: impl FnOnce(u64) -> Result<(), PostError>,
    ) -> Result<(), PostError> {
        let mut table = lock(&self.table);
        let index = table.vacant.pop().unwrap_or(table.places.len());
        match table.places.get_mut(index) {
            Some(place) => *place = Some((srq, wr_id)),
            None if index >> INDEX_BITS != 0 => return Err(PostError::QueueFull),
            None => table.places.push(Some((srq, wr_id))),
        }
        drop(table);
        let stand_in = self.mark << INDEX_BITS | index as u64;
        post(stand_in).inspect_err(|_| _ = self.take(stand_in))
    }

    /// Whether `id` has the mark of a stand-in.
    #[inline(always)]
    pub fn is_stand_in(&self, id: u64) -> bool {
        id >> INDEX_BITS == self.mark
    }

    /// The receive's own id, if `id` is a stand-in, which is then used up.
    #[inline(always)]
    pub fn take(&self, id: u64) -> Option<u64> {
        if self.is_stand_in(id) { self.take_marked(id) } else { None }
    }

    fn take_marked(&self, id: u64) -> Option<u64> {
        let index = (id % (1 << INDEX_BITS)) as usize;
        let mut table = lock(&self.table);
        let (_, wr_id) = table.places.get_mut(index)?.take()?;
        table.vacant.push(index);
        Some(wr_id)
    }

    /// Forgets the receives of an SRQ that has been destroyed.
    fn forget(&self, srq: ObjectId) {
        let Table { places, vacant } = &mut *lock(&self.table);
        for (index, place) in places.iter_mut().enumerate() {
            vacant.extend(place.take_if(|(of, _)| *of == srq).map(|_| index));
        }
    }

    /// Something for an SRQ to hold, which forgets its receives once it has been destroyed.
    pub fn until_destroyed(self: &Arc<Self>, srq: ObjectId) -> Hold {
        Arc::new(Forgetter(self.clone(), srq))
    }
}

struct Forgetter(Arc<SrqIds>, ObjectId);

impl Drop for Forgetter {
    fn drop(&mut self) {
        self.0.forget(self.1);
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_stand_in_gives_its_id_once_and_leaves_nothing_behind() {
        let (ids, srq) = (Arc::new(SrqIds::default()), ObjectId::unique());
        let post = |wr_id| {
            let mut stand_in = 0;
            ids.post(srq, wr_id, |id| {
                stand_in = id;
                Ok(())
            })
            .unwrap();
            stand_in
        };
        let [first, second] = [7, u64::MAX].map(post);
        assert_eq!(ids.post(srq, 9, |_| Err(PostError::QueueFull)), Err(PostError::QueueFull));
        assert_eq!([ids.take(7), ids.take(first), ids.take(first)], [None, Some(7), None]);
        drop(ids.until_destroyed(srq));
        assert_eq!(ids.take(second), None);
        assert_eq!(lock(&ids.table).vacant.len(), 3);
    }
}
