//! Joins the items of many batches, in which one tag may stand for different types.

use std::collections::{HashMap, HashSet};

use crate::digest::Digest;
use crate::model::{Def, Item};
use crate::target::Target;

/// The definitions met so far on one target, by their name in C.
pub(super) struct Tags {
    target: Target,
    known: HashMap<String, Vec<Definition>>,
}

struct Definition {
    /// Tells it from others of its name.
    identity: u64,
    /// Its header is read for its own sake.
    is_owned: bool,
    name: String,
}

impl Tags {
    pub(super) fn new<'a>(target: Target, existing: impl Iterator<Item = &'a Item>) -> Self {
        let mut tags = Self { target, known: HashMap::new() };
        existing.filter(|item| item.is_tag()).for_each(|item| drop(tags.name(item)));
        tags
    }

    /// The name under which the model has this definition, and whether it is new.
    fn name(&mut self, item: &Item) -> (String, bool) {
        let size = match &item.def {
            Def::Record(record) => record.layout[self.target].size,
            Def::Enum(enumeration) => enumeration.repr.size(self.target),
            _ => u64::MAX,
        };
        // rdma-core installs copies of two kernel headers in its own folder.
        let file = item.file.trim_matches(['<', '>']).replace("infiniband/", "rdma/");
        let identity = Digest::EMPTY.add(file.as_bytes()).add(&size.to_le_bytes()).0;
        let is_owned = !item.file.starts_with('<');
        let known = self.known.entry(item.name.clone()).or_default();
        let is_same = |it: &&Definition| it.identity == identity && (it.is_owned || !is_owned);
        if let Some(same) = known.iter().find(is_same) {
            return (same.name.clone(), false);
        }
        let (outer, inner) = item.name.split_at(item.name.find('.').unwrap_or(item.name.len()));
        let name = match known.len() {
            0 => item.name.clone(),
            others => format!("{outer}@{others}{inner}"),
        };
        known.push(Definition { identity, is_owned, name: name.clone() });
        (name, true)
    }

    /// Each batch comes with the headers for which its reading counts.
    pub(super) fn unite(mut self, batches: Vec<(Vec<Item>, HashSet<&str>)>) -> Vec<Item> {
        let mut batches: Vec<_> = batches
            .into_iter()
            .map(|(items, owned)| (needed(items, &owned), HashMap::new()))
            .collect();
        // A definition in a chosen header comes before a borrowed one, and that before a mere name.
        let rank =
            |it: &Item| if it.def == Def::Opaque { 2 } else { u8::from(it.file.starts_with('<')) };
        for turn in 0..3 {
            for (items, renamed) in &mut batches {
                items.retain(|item| {
                    if !item.is_tag() || rank(item) != turn {
                        return true;
                    }
                    if item.def == Def::Opaque && self.known.contains_key(&item.name) {
                        return false;
                    }
                    let (name, is_new) = self.name(item);
                    renamed.extend((name != item.name).then(|| (item.name.clone(), name)));
                    is_new
                });
            }
        }
        for (items, renamed) in batches.iter_mut().filter(|(_, renamed)| !renamed.is_empty()) {
            items.iter_mut().for_each(|item| item.rename_tags(renamed));
        }
        batches.into_iter().flat_map(|(items, _)| items).collect()
    }
}

/// The items of the owned headers, and as borrowed ones the types that they name.
fn needed(mut items: Vec<Item>, owned: &HashSet<&str>) -> Vec<Item> {
    // Which header first names an undefined struct depends on the batch.
    let is_owned = |item: &Item| owned.contains(&*item.file) && item.def != Def::Opaque;
    let tags: HashMap<_, _> =
        items.iter().filter(|it| it.is_tag()).map(|it| (&*it.name, it)).collect();
    let (mut pending, mut named) =
        (Vec::from_iter(items.iter().filter(|it| is_owned(it))), HashSet::new());
    while let Some(item) = pending.pop() {
        item.for_each_tag(&mut |name| {
            if named.insert(name.to_owned()) {
                pending.extend(tags.get(name).filter(|it| !is_owned(it)));
            }
        });
    }
    items.retain_mut(|item| {
        if !is_owned(item) && !item.file.starts_with('<') {
            (item.file, item.line) = (format!("<{}>", item.file), 0);
        }
        !item.file.starts_with('<') || item.is_tag() && named.contains(&item.name)
    });
    items
}
