//! Compares macros and enumerators, which are one kind of thing to a binary.

use std::collections::HashMap;

use super::closing::Header;
use super::finding::{Findings, Site};
use super::namesakes::Namesakes;
use super::records::Bounds;
use super::rule::Rule;
use super::values::Change;
use super::{Sides, constant_hazards};
use crate::model::{Def, Integer, Model, NamedConstant};

pub(super) fn compare<'a>(sides: &Sides<'a>, bounds: &Bounds<'a>, findings: &mut Findings) {
    let Sides { old, new, target, .. } = *sides;
    let by_name = |model: &'a Model| {
        Namesakes::new(model.constants(target).map(|it| (it.name, &*it.item.file, it)))
    };
    let (in_old, in_new) = (by_name(old), by_name(new));
    let mut report = |rule, model, it: &NamedConstant<'_>, name: &str, text: String| {
        let site = Site { model, header: &it.item.file, line: it.line };
        findings.add(target, rule, name.to_owned(), site, format!("`{name}` {text}"));
    };

    let (mut additions, mut gained) = (HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
    // For each header, those in which the old side has its constants.
    let mut origins = HashMap::<&str, Vec<&str>>::new();
    for is in new.constants(target).filter(|it| sides.covers(it.item)) {
        match in_old.counterpart(&is.name, &is.item.file, &in_new) {
            Some(was) if was.item.file != is.item.file => {
                origins.entry(&is.item.file).or_default().push(&was.item.file)
            }
            Some(_) => {}
            None => {
                additions
                    .entry(slot(&is))
                    .or_default()
                    .extend(sides.is_whole(is.item).then_some(is));
                gained.entry(&*is.item.file).or_default().push(is);
            }
        }
    }
    let mut unjudged = Vec::new();
    let unevaluated = |model: &'a Model, it: &NamedConstant<'_>| {
        let mut items = model.items_in(&it.item.file).iter();
        items.find(|other| {
            other.name == it.name && other.def == Def::Macro && other.targets.contains(target)
        })
    };
    let is_in_bound = |bound: &str, name: &str| {
        bound == name || in_new.all(&bound).any(|it| it.uses.iter().any(|it| it == name))
    };
    for was in old.constants(target).filter(|it| sides.covers(it.item)) {
        match in_new.counterpart(&was.name, &was.item.file, &in_old) {
            Some(is) if is.integer.value == was.integer.value => {}
            // The kernel's own enums use some of the uAPI's names again.
            Some(is) if sides.is_btf && list_name(&was) != list_name(&is) => {}
            // It may hold the size of a struct that did not compile.
            Some(is) if !is.uses.is_empty() && !sides.is_sound(is.item) => {}
            Some(is) => {
                let (before, after) = (
                    Header::new(old, &was.item.file, target),
                    Header::new(new, &is.item.file, target),
                );
                let gained = gained.get(&*is.item.file).map_or(&[][..], |it| it);
                let change = Change {
                    sides,
                    bounds,
                    was: &was,
                    is: &is,
                    old: &before,
                    new: &after,
                    gained,
                    is_in_bound: &is_in_bound,
                };
                let text = format!("changed from {} to {}", show(was.integer), show(is.integer));
                report(change.rule(), new, &is, is.name, text);
            }
            None if !sides.is_whole(was.item) => {}
            // Its header now takes it from another.
            None if in_new.all(&was.name).any(|it| it.integer.value == was.integer.value) => {}
            None => {
                match additions.get_mut(&slot(&was)).filter(|it| it.len() == 1).and_then(Vec::pop) {
                    Some(is) => {
                        let text = format!("is gone, and `{}` has its value", is.name);
                        report(Rule::ItemRenamed, new, &is, was.name, text);
                    }
                    None => {
                        let is = unevaluated(new, &was);
                        let text = if is.is_some() { "is no longer a constant" } else { "is gone" };
                        report(Rule::ItemRemoved, old, &was, was.name, text.to_owned());
                        unjudged
                            .extend(is.map(|it| (it, "this constant can no longer be evaluated")));
                    }
                }
            }
        }
    }
    for is in additions.values().flatten() {
        report(Rule::ItemAdded, new, is, is.name, format!("is new: {}", show(is.integer)));
        unjudged
            .extend(unevaluated(old, is).map(|_| (is.item, "its old value cannot be evaluated")));
    }
    for (item, reason) in unjudged {
        findings.cannot_judge(target, &item.name, Site::of(new, item), reason.to_owned());
    }

    for items in new.items.chunk_by(|a, b| a.file == b.file) {
        let header = &*items[0].file;
        if sides.covers_header(header) && sides.is_whole(&items[0]) && old.items_in(header) != items
        {
            let mut headers = origins.remove(header).unwrap_or_default();
            headers.push(header);
            headers.sort_unstable();
            headers.dedup();
            constant_hazards::check(Some((old, &headers)), new, header, target, findings);
        }
    }
}

/// The tag of its enum, which may be empty. A macro has none.
fn list_name<'a>(it: &NamedConstant<'a>) -> Option<&'a str> {
    it.item.is_tag().then(|| it.item.name.split(['#', '@']).next().unwrap_or_default())
}

/// Its header, its list and its value. A new constant in the slot of one that is gone is taken for
/// its new name. Without an enum's tag, the list is the first two words of the name.
fn slot<'a>(it: &NamedConstant<'a>) -> (&'a str, &'a str, i128) {
    let list = match it.item.def {
        Def::Enum(_) if it.item.is_named() => it.item.name.as_str(),
        _ => {
            &it.name
                [..it.name.match_indices('_').take(2).last().map_or(it.name.len(), |(at, _)| at)]
        }
    };
    (&it.item.file, list, it.integer.value)
}

pub(crate) fn show(integer: Integer) -> String {
    if integer.value > 4096 { format!("{:#x}", integer.value) } else { integer.value.to_string() }
}
