//! Pairs the declarations of two models by name, and compares those that are not constants.

use std::collections::{HashMap, HashSet};

use super::finding::{Findings, Site};
use super::records::{Bounds, Comparison};
use super::rule::Rule;
use super::shape::Shape;
use super::types::{Change, Types};
use super::usage::Usage;
use super::{Sides, hazards};
use crate::model::{Def, Item, Model};

/// C has three name spaces here: tags, macros, and everything else.
fn key(item: &Item) -> (&str, bool, bool) {
    (&item.name, item.is_tag(), matches!(item.def, Def::Macro))
}

fn kind(item: &Item) -> &'static str {
    match &item.def {
        Def::Record(record) => record.keyword(),
        Def::Opaque => "opaque struct",
        Def::Enum(_) => "enum",
        Def::Alias(_) => "type",
        Def::Function(_) => "function",
        Def::Constant(_) | Def::Text(_) | Def::Macro => "macro",
    }
}

/// What an item declares, apart from its own name.
fn contents(item: &Item) -> Option<Vec<&str>> {
    match &item.def {
        Def::Record(record) => Some(record.fields.iter().map(|it| it.name.as_str()).collect()),
        Def::Enum(it) => Some(it.members.iter().map(|it| it.name.as_str()).collect()),
        _ => None,
    }
}

pub(super) fn compare<'a>(sides: &Sides<'a>, bounds: &mut Bounds<'a>, findings: &mut Findings) {
    let Sides { old, new, target, .. } = *sides;
    let named = |model: &'a Model| {
        model.items_on(target).filter(|it| it.is_named() && !matches!(it.def, Def::Constant(_)))
    };
    let by_key = |model| named(model).map(|it| (key(it), it)).collect::<HashMap<_, _>>();
    let (in_old, in_new) = (by_key(old), by_key(new));
    // A function that became a macro, or the reverse, is still there for the code that calls it.
    let callable = |model| {
        named(model).filter(|it| !it.is_tag()).map(|it| it.name.as_str()).collect::<HashSet<_>>()
    };
    let (old_callable, new_callable) = (callable(old), callable(new));

    let mut additions: HashMap<_, Vec<&Item>> = HashMap::new();
    for is in named(new).filter(|it| sides.covers(it) && !in_old.contains_key(&key(it))) {
        if is.is_tag() || !old_callable.contains(is.name.as_str()) {
            additions.entry(signature(is, sides)).or_default().push(is);
        }
    }

    let mut items = Items { sides, usage: Usage::new(old, target), bounds, findings };
    for was in named(old).filter(|it| sides.covers(it)) {
        if let Some(is) = in_new.get(&key(was)) {
            items.kept(was, is);
        } else if let Some(is) = signature(was, sides)
            .and_then(|it| additions.get_mut(&Some(it)))
            .filter(|it| it.len() == 1)
            .and_then(Vec::pop)
        {
            let text = format!("is now `{}`", is.name);
            items.report(Rule::ItemRenamed, was, Site::of(new, is), &text);
            items.kept(was, is);
        } else if was.is_tag() || !new_callable.contains(was.name.as_str()) {
            items.report(Rule::ItemRemoved, was, Site::of(old, was), "is gone");
        }
    }
    for is in additions.into_values().flatten() {
        items.added(is);
    }
}

/// Equal for an item and the same item under a new name.
fn signature<'a>(item: &'a Item, sides: &Sides<'_>) -> Option<(&'a str, Vec<&'a str>, u64)> {
    let size = item.record().map_or(0, |it| it.layout[sides.target].size);
    Some((&item.file, contents(item)?, size))
}

struct Items<'s, 'a> {
    sides: &'s Sides<'a>,
    usage: Usage<'a>,
    bounds: &'s mut Bounds<'a>,
    findings: &'s mut Findings,
}

impl<'a> Items<'_, 'a> {
    fn report(&mut self, rule: Rule, item: &Item, site: Site<'_>, text: &str) {
        let text = format!("{} `{}` {text}", kind(item), item.name);
        self.findings.add(self.sides.target, rule, item.name.clone(), site, text);
    }

    fn added(&mut self, is: &'a Item) {
        let Sides { new, target, .. } = *self.sides;
        self.report(Rule::ItemAdded, is, Site::of(new, is), "is new");
        if let Some(shape) = Shape::new(new, is, target, new) {
            hazards::check(None, &shape, self.findings);
        }
    }

    fn kept(&mut self, was: &'a Item, is: &'a Item) {
        let Sides { old, new, target, .. } = *self.sides;
        let (types, site) = (Types { old, new, target }, Site::of(new, is));
        let changed = |old: String, new: String| format!("changed from `{old}` to `{new}`");
        match (&was.def, &is.def) {
            (Def::Record(_), Def::Record(_)) => self.records(was, is),
            (Def::Opaque, Def::Record(_)) => self.added(is),
            (Def::Function(a), Def::Function(b)) => {
                let rule = match types.signatures(&a.signature, &b.signature) {
                    Change::None => return,
                    Change::Spelling => Rule::DeclarationChanged,
                    // Old binaries have their own copy of an inline function, and call no new one.
                    _ if a.is_inline || b.is_inline => Rule::DeclarationChanged,
                    _ => Rule::SignatureChanged,
                };
                self.report(
                    rule,
                    is,
                    site,
                    &changed(old.declare_function(a, ""), new.declare_function(b, "")),
                );
            }
            (Def::Alias(a), Def::Alias(b)) if a != b => {
                self.report(
                    Rule::DeclarationChanged,
                    is,
                    site,
                    &changed(old.declare(a, ""), new.declare(b, "")),
                );
            }
            (Def::Text(a), Def::Text(b)) if a != b => {
                self.report(
                    Rule::ConstantChanged,
                    is,
                    site,
                    &format!("changed from {a:?} to {b:?}"),
                );
            }
            _ if kind(was) != kind(is) => {
                self.report(
                    Rule::DeclarationChanged,
                    was,
                    site,
                    &format!("is now declared as {}", kind(is)),
                );
            }
            _ => {}
        }
    }

    fn records(&mut self, was: &'a Item, is: &'a Item) {
        let Sides { old, new, target, .. } = *self.sides;
        if self.sides.unchanged.contains(was.name.as_str()) {
            return;
        }
        let shapes = Shape::new(old, was, target, new).zip(Shape::new(new, is, target, old));
        let Some((mut was, is)) = shapes else { return };
        hazards::check(Some(&was), &is, self.findings);
        was.line_up_with(&is);
        Comparison::run(&was, &is, &self.usage, self.bounds, self.findings);
    }
}
