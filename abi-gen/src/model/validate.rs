//! What the rest of the crate may assume of a model: names are identifiers, every type exists,
//! members lie inside their struct, and nesting is finite.

use std::collections::HashMap;

use super::{Def, Field, Item, Model, Record, Type};
use crate::error::Error;
use crate::limits::{self, Exceeded, Extent};
use crate::target::Target;

type Check = Result<(), String>;

pub(super) fn validate(model: &Model) -> crate::Result<()> {
    if model.targets.first().is_none() {
        return Err(Error::new("it names no target".to_owned()));
    }
    let mut extents = HashMap::new();
    for item in &model.items {
        check_item(model, item, &mut extents).map_err(|fault| {
            Error::new(format!("{}:{}: `{}` {fault}", item.file, item.line, item.name))
        })?;
    }
    Ok(())
}

fn check_item(model: &Model, item: &Item, extents: &mut Extents) -> Check {
    check_name(&item.name)?;
    if item.targets.first().is_none() || item.targets & model.targets != item.targets {
        return Err(format!("is not for some of {}", model.targets));
    }
    let mut missing = None;
    item.for_each_tag(&mut |name| {
        let defined = model.definitions(name).fold(Default::default(), |set, it| it.targets | set);
        if defined & item.targets != item.targets {
            missing = Some(name);
        }
    });
    if let Some(name) = missing {
        return Err(format!("refers to `{name}`, which is not declared"));
    }
    match &item.def {
        Def::Record(record) => {
            record.fields.iter().try_for_each(|field| check_name(&field.name))?;
            item.targets.iter().try_for_each(|target| check_layout(model, record, target))?;
            extent(model, item, 0, extents).map(drop).map_err(|limit| limit.to_string())
        }
        Def::Enum(it) => it.members.iter().try_for_each(|member| check_name(&member.name)),
        Def::Function(it) => it.params.iter().try_for_each(|param| check_name(&param.name)),
        _ => Ok(()),
    }
}

pub(crate) fn is_identifier(name: &str) -> bool {
    name.bytes().next().is_some_and(|first| !first.is_ascii_digit())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

fn check_name(name: &str) -> Check {
    if is_identifier(name) || is_identifier(&name.replace(['.', '#', '@'], "_")) {
        return Ok(());
    }
    Err(format!("has the name `{name}`; names may hold only ASCII letters, digits and `_`"))
}

fn check_layout(model: &Model, record: &Record, target: Target) -> Check {
    let layout = record.layout[target];
    if layout.size > limits::RECORD_BYTES {
        return Err(Exceeded::RecordBytes.to_string());
    }
    if !layout.align.is_power_of_two() {
        return Err(format!("has an alignment of {}", layout.align));
    }
    let fits = |field: &Field| {
        let span = field.span[target];
        let fills_its_type = match model.layout(&field.ty, target) {
            Some(natural) if field.is_bitfield => span.bits().div_ceil(8) <= natural.size,
            Some(natural) => span.size() == natural.size,
            None => false,
        };
        fills_its_type && span.end <= layout.size * 8
    };
    match record.fields.iter().find(|field| !fits(field)) {
        Some(field) => Err(format!("has a member `{}` of unknown layout on {target}", field.name)),
        None => Ok(()),
    }
}

type Extents = HashMap<*const Item, Extent>;

fn extent(
    model: &Model,
    item: &Item,
    level: usize,
    known: &mut Extents,
) -> Result<Extent, Exceeded> {
    if let Some(&extent) = known.get(&std::ptr::from_ref(item)) {
        return Ok(extent);
    }
    Extent { depth: level, members: 0 }.checked()?;
    let mut total = Extent::default();
    for field in item.record().into_iter().flat_map(|record| &record.fields) {
        let mut widest = total.with_member(None);
        if let Type::Record(name) = field.ty.element() {
            for inner in model.definitions(name) {
                let with = total.with_member(Some(extent(model, inner, level + 1, known)?));
                widest = Extent {
                    depth: widest.depth.max(with.depth),
                    members: widest.members.max(with.members),
                };
            }
        }
        total = widest.checked()?;
    }
    known.insert(item, total);
    Ok(total)
}
