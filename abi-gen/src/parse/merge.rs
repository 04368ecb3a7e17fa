//! Folds the items of each target into one list that states each declaration once.

use std::collections::{HashMap, HashSet};
use std::mem::{Discriminant, discriminant};

use crate::model::{Def, Family, Item};
use crate::target::{PerTarget, Target};

#[derive(Default)]
pub(super) struct Merger {
    items: Vec<Item>,
    positions: HashMap<(String, Discriminant<Def>), Vec<usize>>,
}

impl Merger {
    pub(super) fn items_on(&self, target: Target) -> impl Iterator<Item = &Item> {
        self.items.iter().filter(move |item| item.targets.contains(target))
    }

    /// Leaves out names that the target has: the kernel's win over rdma-core's copies and renamings.
    pub(super) fn add_unless_named(&mut self, mut items: Vec<Item>, target: Target) {
        let members =
            self.items_on(target).filter_map(Item::enumeration).flat_map(|it| &it.members);
        let enumerators: HashSet<_> = members.map(|it| &it.name).collect();
        let mut known: HashSet<_> = self.items_on(target).map(key).collect();
        items.retain(|item| !enumerators.contains(&item.name) && known.insert(key(item)));
        self.add(items, target);
    }

    pub(super) fn add(&mut self, items: Vec<Item>, target: Target) {
        for mut item in items {
            if item.family() == Family::Foreign {
                forget_lines(&mut item.def);
            }
            let positions = self.positions.entry(key(&item)).or_default();
            if !positions.iter().any(|&it| absorb(&mut self.items[it], &item, target)) {
                positions.push(self.items.len());
                self.items.push(item);
            }
        }
    }

    pub(super) fn finish(mut self) -> Vec<Item> {
        self.items.sort_by(|a, b| (&a.file, a.line, &a.name).cmp(&(&b.file, b.line, &b.name)));
        self.items
    }
}

fn key(item: &Item) -> (String, Discriminant<Def>) {
    (item.name.clone(), discriminant(&item.def))
}

fn forget_lines(def: &mut Def) {
    match def {
        Def::Record(record) => record.fields.iter_mut().for_each(|field| field.line = 0),
        Def::Enum(it) => it.members.iter_mut().for_each(|member| member.line = 0),
        _ => {}
    }
}

/// Adds the numbers of `new` to `known`, if they differ in nothing else.
fn absorb(known: &mut Item, new: &Item, target: Target) -> bool {
    let mut probe = Item { targets: known.targets, ..new.clone() };
    copy_numbers(&mut probe.def, &known.def, None);
    let is_same = probe == *known;
    if is_same {
        copy_numbers(&mut known.def, &new.def, Some(target));
        known.targets = known.targets | target.into();
    }
    is_same
}

/// Copies the numbers of one target, or of all.
fn copy_numbers(to: &mut Def, from: &Def, target: Option<Target>) {
    fn copy<T: Copy>(to: &mut PerTarget<T>, from: &PerTarget<T>, target: Option<Target>) {
        match target {
            Some(target) => to[target] = from[target],
            None => *to = *from,
        }
    }
    match (to, from) {
        (Def::Record(to), Def::Record(from)) => {
            copy(&mut to.layout, &from.layout, target);
            for (to, from) in to.fields.iter_mut().zip(&from.fields) {
                copy(&mut to.span, &from.span, target);
            }
        }
        (Def::Enum(to), Def::Enum(from)) => {
            for (to, from) in to.members.iter_mut().zip(&from.members) {
                copy(&mut to.constant.value, &from.constant.value, target);
            }
        }
        (Def::Constant(to), Def::Constant(from)) => copy(&mut to.value, &from.value, target),
        _ => {}
    }
}
