//! Which items a module holds, and which of them it can share with another.

use std::collections::HashSet;

use crate::model::{Def, Family, Field, Item, Model};

/// The vendor whose header `file` is, by the start of its name. Other headers are neutral.
pub(crate) fn vendor(file: &str) -> Option<&str> {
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
pub(super) fn select<'a>(model: &'a Model, vendors: Option<&[String]>) -> Vec<&'a Item> {
    let is_wanted = |item: &Item| match (vendor(&item.file), vendors) {
        _ if item.family() == Family::Foreign => false,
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

/// The structs among `items` that are the same in `other`, as is every struct that they name.
pub(super) fn shared<'a>(items: &[&'a Item], model: &Model, other: &Model) -> HashSet<&'a str> {
    let mut same: HashSet<&str> = HashSet::new();
    for item in items.iter().filter(|item| item.is_tag()) {
        let ours: Vec<_> = model.definitions(&item.name).collect();
        let theirs: Vec<_> = other.definitions(&item.name).collect();
        if ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(a, b)| agree(a, b)) {
            same.insert(&item.name);
        }
    }
    loop {
        let before = same.len();
        for item in items.iter().filter(|item| item.is_tag()) {
            item.for_each_tag(&mut |name| {
                if !same.contains(name) {
                    same.remove(item.name.as_str());
                }
            });
        }
        if same.len() == before {
            return same;
        }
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
            // One enum type serves every release.
            (Def::Enum(_), Def::Enum(_)) | (Def::Opaque, Def::Opaque) => true,
            _ => false,
        }
}
