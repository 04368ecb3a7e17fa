//! Which types two models agree on.

use std::collections::{HashMap, HashSet};

use super::{Def, Field, Item, Model};

impl Model {
    /// The structs that have the same names and layout in `other` on every target, as has every
    /// struct that they name. An enum agrees with any enum of its name.
    pub(crate) fn same_types(&self, other: &Self) -> HashSet<&str> {
        let mut same = HashSet::new();
        let mut users: HashMap<&str, Vec<&str>> = HashMap::new();
        let mut changed = Vec::new();
        for item in self.items.iter().filter(|item| item.is_tag()) {
            item.for_each_tag(&mut |name| users.entry(name).or_default().push(&item.name));
            let ours: Vec<_> = self.definitions(&item.name).collect();
            let theirs: Vec<_> = other.definitions(&item.name).collect();
            if ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(a, b)| agree(a, b)) {
                same.insert(item.name.as_str());
            } else {
                changed.push(item.name.as_str());
            }
        }
        while let Some(name) = changed.pop() {
            changed.extend(users.get(name).into_iter().flatten().filter(|&user| same.remove(user)));
        }
        same
    }
}

fn agree(a: &Item, b: &Item) -> bool {
    let same_field = |(a, b): (&Field, &Field)| {
        (&a.name, &a.ty, a.is_bitfield, a.span) == (&b.name, &b.ty, b.is_bitfield, b.span)
    };
    a.targets == b.targets
        && match (&a.def, &b.def) {
            (Def::Record(a), Def::Record(b)) => {
                (a.is_union, a.layout, a.fields.len()) == (b.is_union, b.layout, b.fields.len())
                    && a.fields.iter().zip(&b.fields).all(same_field)
            }
            (Def::Enum(_), Def::Enum(_)) | (Def::Opaque, Def::Opaque) => true,
            _ => false,
        }
}
