//! Pairs the declarations of two models by name, and compares those that are not constants.

use std::collections::{HashMap, HashSet};

use super::finding::{Findings, Site};
use super::namesakes::Namesakes;
use super::records::{Bounds, Comparison};
use super::rule::Rule;
use super::shape::Shape;
use super::types::{Change, Types};
use super::usage::Usage;
use super::versions::names_a_version;
use super::{Sides, struct_hazards};
use crate::model::{BodyKind, Def, Item, Model, Type, c_name};

/// C has three name spaces here: tags, macros, and everything else.
fn key(item: &Item) -> (&str, bool, bool) {
    (item.name.split('@').next().unwrap_or_default(), item.is_tag(), matches!(item.def, Def::Macro))
}

fn kind(item: &Item) -> &'static str {
    match &item.def {
        Def::Record(record) => record.keyword(),
        Def::Opaque => "opaque struct",
        Def::Enum(_) => "enum",
        Def::Alias(_) => "type",
        Def::Function(_) => "function",
        _ if item.body.as_ref().is_some_and(|it| it.kind == BodyKind::Variable) => "variable",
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
    let by_key = |model| Namesakes::new(named(model).map(|it| (key(it), &*it.file, it)));
    let (in_old, in_new) = (by_key(old), by_key(new));
    // A function that became a macro, or the reverse, is still there for the code that calls it.
    let callable = |model| {
        named(model).filter(|it| !it.is_tag()).map(|it| it.name.as_str()).collect::<HashSet<_>>()
    };
    let (old_callable, new_callable) = (callable(old), callable(new));

    let mut additions: HashMap<_, Vec<&Item>> = HashMap::new();
    let is_new = |it: &'a Item| in_old.counterpart(&key(it), &it.file, &in_new).is_none();
    for is in named(new).filter(|it| sides.covers(it) && is_new(it) && sides.is_whole(it)) {
        if is.is_tag() || !old_callable.contains(is.name.as_str()) {
            additions.entry(signature(is, sides)).or_default().push(is);
        }
    }

    let usage = Usage::new(old, target).without_ioctls_kept_in(new, target);
    let mut items = Items { sides, usage, bounds, findings };
    for was in named(old).filter(|it| sides.covers(it)) {
        if let Some(is) = in_new.counterpart(&key(was), &was.file, &in_old) {
            items.kept(was, is);
        } else if !sides.is_whole(was) {
            continue;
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
        let name = c_name(&item.name);
        let text = format!("{} `{name}` {text}", kind(item));
        self.findings.add(self.sides.target, rule, name, site, text);
    }

    fn added(&mut self, is: &'a Item) {
        let Sides { new, target, .. } = *self.sides;
        self.report(Rule::ItemAdded, is, Site::of(new, is), "is new");
        if let Some(BodyKind::Lacks(name)) = is.body.as_ref().map(|it| &it.kind)
            && name.contains(' ')
        {
            let reason = format!("this macro cannot be evaluated without `{name}`");
            self.findings.cannot_judge(target, &is.name, Site::of(new, is), reason);
        }
        if let Some(shape) = Shape::new(new, is, target, new) {
            struct_hazards::check(None, &shape, self.findings);
        }
    }

    fn kept(&mut self, was: &'a Item, is: &'a Item) {
        let Sides { old, new, target, .. } = *self.sides;
        let (types, site) = (Types { old, new, target }, Site::of(new, is));
        let changed = |old: String, new: String| format!("changed from `{old}` to `{new}`");
        self.bodies(was, is);
        match (&was.def, &is.def) {
            (Def::Record(_), Def::Record(_)) => self.records(was, is),
            (Def::Opaque, _) | (_, Def::Opaque)
                if !self.sides.is_whole(was) || !self.sides.is_whole(is) => {}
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
                let is_resized = matches!((a, b), (Type::Scalar(a), Type::Scalar(b)) if a.size(target) != b.size(target));
                let rule = if is_resized { Rule::TypedefResized } else { Rule::DeclarationChanged };
                self.report(rule, is, site, &changed(old.declare(a, ""), new.declare(b, "")));
            }
            (Def::Text(a), Def::Text(b)) if a != b => {
                self.report(
                    if names_a_version(&is.name, &is.file) {
                        Rule::VersionRaised
                    } else {
                        Rule::ConstantChanged
                    },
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

    fn bodies(&mut self, was: &Item, is: &Item) {
        let (Some(old), Some(new)) = (&was.body, &is.body) else { return };
        let reason = match &new.kind {
            _ if old.digest == new.digest => return,
            BodyKind::Inline => "the body of this inline function changed".to_owned(),
            BodyKind::Parameters => "this macro with parameters changed".to_owned(),
            BodyKind::Variable => "this variable changed".to_owned(),
            BodyKind::Unevaluated => "this macro changed, and cannot be evaluated".to_owned(),
            BodyKind::Lacks(name) => {
                format!("this macro changed, and cannot be evaluated without `{name}`")
            }
        };
        self.findings.cannot_judge(
            self.sides.target,
            &is.name,
            Site::of(self.sides.new, is),
            reason,
        );
    }

    fn records(&mut self, was: &'a Item, is: &'a Item) {
        let Sides { old, new, target, .. } = *self.sides;
        if was.name == is.name && self.sides.unchanged.contains(was.name.as_str()) {
            return;
        }
        let shapes = Shape::new(old, was, target, new).zip(Shape::new(new, is, target, old));
        let Some((mut was, is)) = shapes else { return };
        if !self.sides.is_btf {
            struct_hazards::check(Some(&was), &is, self.findings);
        }
        was.line_up_with(&is);
        Comparison::run(&was, &is, &self.usage, self.bounds, self.findings);
    }
}
