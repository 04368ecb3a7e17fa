//! Compares macros and enumerators, which are one kind of thing to a binary.

use std::collections::HashMap;

use super::Sides;
use super::finding::{Findings, Site};
use super::records::Bounds;
use super::rule::Rule;
use super::sentinel::{has_sentinel_word, is_sentinel};
use super::usage::is_ioctl;
use crate::model::{Def, Integer, Model, NamedConstant};

type Constants<'a> = HashMap<&'a str, NamedConstant<'a>>;

pub(super) fn compare<'a>(sides: &Sides<'a>, bounds: &Bounds<'a>, findings: &mut Findings) {
    let Sides { old, new, target, .. } = *sides;
    let by_name = |model: &'a Model| {
        model.constants(target).map(|it| (it.name, it)).collect::<Constants<'_>>()
    };
    let judge = Judge { sides, old: by_name(old), new: by_name(new), bounds };
    let mut report = |rule, model, it: &NamedConstant<'_>, name: &str, text: String| {
        let site = Site { model, item: it.item, line: it.line };
        findings.add(target, rule, name.to_owned(), site, format!("`{name}` {text}"));
    };

    let mut additions: HashMap<_, Vec<_>> = HashMap::new();
    for is in
        new.constants(target).filter(|it| sides.covers(it.item) && !judge.old.contains_key(it.name))
    {
        additions.entry(slot(&is)).or_default().push(is);
    }
    for was in old.constants(target).filter(|it| sides.covers(it.item)) {
        match judge.new.get(was.name) {
            Some(is) if is.integer.value == was.integer.value => {}
            Some(is) => {
                let text = format!("changed from {} to {}", show(was.integer), show(is.integer));
                report(judge.change(&was, is), new, is, is.name, text);
            }
            None => {
                match additions.get_mut(&slot(&was)).filter(|it| it.len() == 1).and_then(Vec::pop) {
                    Some(is) => report(
                        Rule::ItemRenamed,
                        new,
                        &is,
                        was.name,
                        format!("is gone, and `{}` has its value", is.name),
                    ),
                    None => report(Rule::ItemRemoved, old, &was, was.name, "is gone".to_owned()),
                }
            }
        }
    }
    for is in additions.values().flatten() {
        report(Rule::ItemAdded, new, is, is.name, format!("is new: {}", show(is.integer)));
    }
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

struct Judge<'s, 'a> {
    sides: &'s Sides<'a>,
    old: Constants<'a>,
    new: Constants<'a>,
    bounds: &'s Bounds<'a>,
}

impl Judge<'_, '_> {
    fn change(&self, was: &NamedConstant<'_>, is: &NamedConstant<'_>) -> Rule {
        let (old, new, target) = (was.integer.value, is.integer.value, self.sides.target);
        let sizes = [was, is].map(|it| it.integer.ty.size(target));
        if is_ioctl(is.uses) || is_ioctl(was.uses) {
            Rule::IoctlChanged
        } else if sizes[0] == sizes[1] && (old - new).abs() == 1 << (8 * sizes[0].min(8)) {
            // `1 << 31` became `1U << 31`: the same bits.
            Rule::DeclarationChanged
        } else if new < old {
            Rule::ConstantChanged
        } else if self.is_grown_sentinel(was, is) || self.follows_sentinel(was, is) {
            Rule::SentinelGrew
        } else if self.is_grown_mask(was, is) {
            Rule::MaskGrew
        } else if self.sizes_grown_arrays(is.name) {
            Rule::BoundGrew
        } else {
            Rule::ConstantChanged
        }
    }

    fn is_grown_sentinel(&self, was: &NamedConstant<'_>, is: &NamedConstant<'_>) -> bool {
        let Sides { old, new, target, .. } = *self.sides;
        // A macro that moved into the enum that it counted had no list of its own.
        let has_joined = !was.item.is_tag() && is.item.is_tag();
        is_sentinel(new, target, is) && (has_joined || is_sentinel(old, target, was))
    }

    /// `#define X_MAX (__X_MAX - 1)`
    fn follows_sentinel(&self, was: &NamedConstant<'_>, is: &NamedConstant<'_>) -> bool {
        let [name] = is.uses else { return false };
        let sides = self.old.get(name.as_str()).zip(self.new.get(name.as_str()));
        was.uses == is.uses
            && has_sentinel_word(is.name)
            && sides.is_some_and(|(was, is)| self.is_grown_sentinel(was, is))
    }

    /// Whether it is the union of the flags that it names, before and after, and gained only new ones.
    fn is_grown_mask(&self, was: &NamedConstant<'_>, is: &NamedConstant<'_>) -> bool {
        let union =
            |constants: &Constants<'_>, names: &[String], is_counted: &dyn Fn(&str) -> bool| {
                let flags = names
                    .iter()
                    .filter(|it| is_counted(it))
                    .filter_map(|it| constants.get(it.as_str()));
                flags.fold(0, |union, flag| union | flag.integer.value)
            };
        let (old, new) = (was.integer.value, is.integer.value);
        union(&self.old, was.uses, &|_| true) == old
            && union(&self.new, is.uses, &|_| true) == new
            && old | union(&self.new, is.uses, &|name| !self.old.contains_key(name)) == new
    }

    /// Whether it is in the bound of arrays that could grow and of no other, itself or through a macro.
    fn sizes_grown_arrays(&self, name: &str) -> bool {
        let is_in = |bound: &str| {
            bound == name
                || self.new.get(bound).is_some_and(|it| it.uses.iter().any(|it| it == name))
        };
        let mut verdicts = self.bounds.iter().filter(|(bound, _)| is_in(bound)).peekable();
        verdicts.peek().is_some() && verdicts.all(|(_, &could_grow)| could_grow)
    }
}
