//! The numbers by which CQEs of version 1 name their QPs.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use verbs_core::internal::lock;

#[derive(Debug, Default)]
struct Numbers {
    issued: u32,
    returned: BTreeSet<u32>,
}

/// Numbers of our own for QPs, by which CQEs of version 1 name them. Small ones come first, which
/// keeps a CQ's table dense.
#[derive(Debug, Default)]
pub(crate) struct UserIndexes(Arc<Mutex<Numbers>>);

/// It is free again once no CQ knows its QP.
#[derive(Debug)]
pub(crate) struct UserIndex {
    pub(crate) number: u32,
    numbers: Arc<Mutex<Numbers>>,
}

impl UserIndexes {
    pub(crate) fn take(&self) -> UserIndex {
        let mut numbers = lock(&self.0);
        let number = numbers.returned.pop_first().unwrap_or_else(|| {
            numbers.issued += 1;
            numbers.issued - 1
        });
        UserIndex { number, numbers: self.0.clone() }
    }
}

impl Drop for UserIndex {
    fn drop(&mut self) {
        lock(&self.numbers).returned.insert(self.number);
    }
}
