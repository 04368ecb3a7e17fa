//! Which items a module holds.

use std::collections::HashSet;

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
    let mut pending: Vec<_> = model.items.iter().filter(|item| is_wanted(item)).collect();
    let mut named = HashSet::new();
    while let Some(item) = pending.pop() {
        item.for_each_tag(&mut |name| {
            if named.insert(name) {
                pending.extend(model.definitions(name).filter(|it| !is_wanted(it)));
            }
        });
    }
    let is_named = |item: &Item| item.is_tag() && named.contains(item.name.as_str());
    model.items.iter().filter(|item| is_wanted(item) || is_named(item)).collect()
}

/// Drops the bit layouts that are neither in `names` nor inside an item that stays.
pub(super) fn keep_bit_layouts<'a>(model: &'a Model, names: &[String], items: &mut Vec<&'a Item>) {
    // Some enums have the prefix of the layouts, too.
    let is_wanted = |item: &&Item| {
        matches!(item.def, Def::Enum(_))
            || bit_layout_name(&item.name).is_none_or(|it| names.contains(&it))
    };
    let mut pending: Vec<_> = items.iter().copied().filter(is_wanted).collect();
    let mut inside = HashSet::new();
    while let Some(item) = pending.pop() {
        item.for_each_tag(&mut |name| {
            if inside.insert(name) {
                pending.extend(model.definitions(name));
            }
        });
    }
    items.retain(|item| is_wanted(item) || inside.contains(item.name.as_str()));
}
