//! What is wrong with a header's constants in themselves, and whether that is news.

use super::collisions::collision;
use super::finding::{Findings, Site};
use super::rule::Rule;
use super::signed_flags::extending_mask;
use crate::model::{BodyKind, Def, Model};
use crate::target::Target;

struct Hazard<'a> {
    rule: Rule,
    name: &'a str,
    line: u32,
    /// The constant that it clashes with.
    other: Option<&'a str>,
    text: String,
}

/// Reports the hazards of a header of `new` that `old` did not have, wherever it had those names.
pub(super) fn check(
    old: Option<(&Model, &[&str])>,
    new: &Model,
    header: &str,
    target: Target,
    findings: &mut Findings,
) {
    let found = hazards(new, header, target);
    let (old, old_headers) = old.filter(|_| !found.is_empty()).unzip();
    let sides =
        old.into_iter().flat_map(|old| old_headers.into_iter().flatten().map(move |it| (old, *it)));
    let known: Vec<_> =
        sides.clone().flat_map(|(old, header)| hazards(old, header, target)).collect();
    // A snapshot of format 1 does not say why a macro has no value.
    let was_unread = |name| {
        let mut items = sides.clone().flat_map(|(old, header)| old.items_in(header));
        items.any(|it| it.name == name && it.def == Def::Macro && it.body.is_none())
    };
    for Hazard { rule, name, line, other, text } in found {
        let is_known = |it: &Hazard<'_>| {
            it.rule == rule
                && ((it.name, it.other) == (name, other)
                    || (it.other, Some(it.name)) == (Some(name), other))
        };
        if !known.iter().any(is_known) && !was_unread(name) {
            let site = Site { model: new, header, line };
            findings.add(target, rule, name.to_owned(), site, format!("`{name}` {text}"));
        }
    }
}

fn hazards<'a>(model: &'a Model, header: &str, target: Target) -> Vec<Hazard<'a>> {
    let constants: Vec<_> = model.constants_in(header, target).collect();
    let items = || model.items_in(header).iter().filter(|it| it.targets.contains(target));
    let mut hazards = Vec::new();
    for (at, it) in constants.iter().enumerate() {
        let mut add = |rule, other, text| {
            hazards.push(Hazard { rule, name: it.name, line: it.line, other, text })
        };
        if let Some(other) = collision(&constants, at) {
            add(Rule::FlagCollision, Some(other), format!("has the same bit as `{other}`"));
        }
        if let Some(mask) = extending_mask(&constants, at, items(), target) {
            add(
                Rule::SignedFlag,
                None,
                format!("is a negative int, so beside `{mask}` it also sets bits 32 to 63"),
            );
        }
    }
    for item in items() {
        // An ioctl's struct may be another architecture's.
        if let Some(BodyKind::Lacks(missing)) = item.body.as_ref().map(|it| &it.kind)
            && !missing.contains(' ')
        {
            let text = format!("needs `{missing}`, which user space does not have");
            hazards.push(Hazard {
                rule: Rule::MacroUndefined,
                name: &item.name,
                line: item.line,
                other: None,
                text,
            });
        }
    }
    hazards
}
