//! Finds a declaration on the other side, where several headers may each have one of its name.

use std::collections::HashMap;
use std::hash::Hash;

/// Things by their name, each with its header.
pub(super) struct Namesakes<'a, K, T>(HashMap<K, Vec<(&'a str, T)>>);

impl<'a, K: Hash + Eq, T: Copy> Namesakes<'a, K, T> {
    pub(super) fn new(all: impl Iterator<Item = (K, &'a str, T)>) -> Self {
        let mut map: HashMap<K, Vec<_>> = HashMap::new();
        all.for_each(|(key, header, it)| map.entry(key).or_default().push((header, it)));
        Self(map)
    }

    pub(super) fn all(&self, key: &K) -> impl Iterator<Item = T> {
        self.0.get(key).into_iter().flatten().map(|&(_, it)| it)
    }

    fn in_header(&self, key: &K, header: &str) -> Option<T> {
        self.0.get(key)?.iter().find(|(file, _)| *file == header).map(|&(_, it)| it)
    }

    /// What here is the one that `other` has in `header`: it stayed there, or moved to a header that
    /// had none.
    pub(super) fn counterpart(&self, key: &K, header: &str, other: &Self) -> Option<T> {
        self.in_header(key, header).or_else(|| {
            let is_free = |(file, _): &&(&str, T)| other.in_header(key, file).is_none();
            self.0.get(key)?.iter().find(is_free).map(|&(_, it)| it)
        })
    }
}
