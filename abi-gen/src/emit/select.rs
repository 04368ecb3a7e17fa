//! Which items a module holds.

use std::collections::HashSet;

use super::flags::FlagSets;
use crate::model::{Def, Item, Model, bit_layout_name};

/// The vendor whose header `file` is, by the start of its name. Other headers are neutral.
fn vendor(file: &str) -> Option<&str> {
    let name = file.rsplit('/').next()?.strip_suffix(".h")?;
    let vendor = match name {
        "rdma_user_rxe" => "rxe",
        _ if name.starts_with("hfi1_") => "hfi1",
        _ if name.starts_with("mlx5_") => "mlx5",
        _ => return name.strip_suffix("-abi").or_else(|| name.strip_suffix("dv")),
    };
    Some(vendor)
}

/// The items in the neutral headers and in those of `vendors`, with every type that they name.
/// Borrowed types such as `sockaddr_in` are neutral, whoever names them.
pub(super) fn select<'a>(model: &'a Model, vendors: Option<&[String]>) -> Vec<&'a Item> {
    let is_wanted = |item: &Item| match (vendor(&item.file), vendors) {
        (Some(vendor), Some(wanted)) => wanted.iter().any(|it| it == vendor),
        _ => true,
    };
    let mut items = model.items.iter().collect();
    keep(model, &is_wanted, &mut items);
    items
}

/// Drops the bit layouts that are neither in `names` nor inside an item that stays.
pub(super) fn keep_bit_layouts<'a>(model: &'a Model, names: &[String], items: &mut Vec<&'a Item>) {
    // Some enums have the prefix of the layouts, too.
    let is_wanted = |item: &Item| {
        matches!(item.def, Def::Enum(_))
            || bit_layout_name(&item.name).is_none_or(|it| names.contains(&it))
    };
    keep(model, &is_wanted, items);
}

/// Drops the functions, and the types that are neither in `names` nor named by one that stays.
pub(super) fn keep_types<'a>(
    model: &'a Model,
    names: &HashSet<String>,
    flags: &FlagSets,
    items: &mut Vec<&'a Item>,
) {
    let is_wanted = |item: &Item| match item.def {
        Def::Constant(_) | Def::Text(_) => true,
        Def::Enum(_) if !item.is_named() => true,
        _ => names.contains(&item.name),
    };
    let mut kept = items.clone();
    keep(model, &is_wanted, &mut kept);
    // In C, a member that holds a set of flags is a plain integer.
    let mut sets = HashSet::new();
    for item in kept {
        for field in item.record().map_or(&[][..], |record| &record.fields) {
            sets.extend(flags.held_by(&item.name, &field.name));
        }
    }
    keep(model, &|item| is_wanted(item) || sets.contains(&*item.name), items);
}

/// Keeps the items that are wanted, and the types that those name at any depth.
fn keep<'a>(model: &'a Model, is_wanted: &dyn Fn(&Item) -> bool, items: &mut Vec<&'a Item>) {
    let mut pending = items.clone();
    pending.retain(|item| is_wanted(item));
    let mut named = HashSet::new();
    while let Some(item) = pending.pop() {
        item.for_each_tag(&mut |name| {
            if named.insert(name) {
                pending.extend(model.definitions(name));
            }
        });
    }
    items.retain(|item| is_wanted(item) || item.is_tag() && named.contains(&*item.name));
}
