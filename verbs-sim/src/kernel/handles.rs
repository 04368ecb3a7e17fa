//! A context's names for its objects, and which of them are in use.

use rustix::io::{Errno, Result};

use crate::table::Table;

/// Parents come after their children.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Flow,
    Ah,
    Mw,
    Qp,
    Srq,
    Mr,
    Cq,
    Pd,
}

/// An object and its number or key in the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Object(pub(super) Kind, pub(super) u32);

#[derive(Debug)]
struct Entry {
    object: Object,
    parents: Vec<u32>,
    children: u32,
}

#[derive(Debug)]
pub(super) struct Handles(Table<Entry>);

impl Handles {
    pub(super) fn new() -> Self {
        Self(Table::new(0, u32::MAX))
    }

    /// Names a new object, which keeps the objects behind the handles `parents` busy.
    pub(super) fn add(&mut self, kind: Kind, number: u32, parents: &[u32]) -> Result<u32> {
        parents.iter().for_each(|&parent| self.0[parent].children += 1);
        self.0.insert(Entry { object: Object(kind, number), parents: parents.into(), children: 0 })
    }

    pub(super) fn get(&self, kind: Kind, handle: u32) -> Result<u32> {
        let Object(actual, number) = self.0.get(handle).ok_or(Errno::NOENT)?.object;
        super::require(actual == kind).map(|()| number)
    }

    pub(super) fn remove(&mut self, kind: Kind, handle: u32) -> Result<u32> {
        let number = self.get(kind, handle)?;
        if self.0[handle].children > 0 {
            return Err(Errno::BUSY);
        }
        for parent in self.0.remove(handle).into_iter().flat_map(|entry| entry.parents) {
            self.0[parent].children -= 1;
        }
        Ok(number)
    }

    /// Gives an object that has one parent another.
    pub(super) fn move_to(&mut self, handle: u32, parent: u32) {
        let old = std::mem::replace(&mut self.0[handle].parents[0], parent);
        self.0[old].children -= 1;
        self.0[parent].children += 1;
    }

    pub(super) fn count(&self) -> usize {
        self.0.iter().count()
    }

    /// Children first.
    pub(super) fn into_objects(self) -> impl Iterator<Item = Object> {
        let mut objects = Vec::from_iter(self.0.iter().map(|(_, entry)| entry.object));
        objects.sort_unstable();
        objects.into_iter()
    }
}
