//! What is wrong with a kernel struct in itself, and whether that is news.

use std::collections::HashMap;

use super::finding::{Findings, Site};
use super::rule::Rule;
use super::shape::{Shape, length, offset};
use crate::model::{Scalar, Type};

/// Reports the hazards of `new` that `old` did not have.
pub(super) fn check(old: Option<&Shape<'_>>, new: &Shape<'_>, findings: &mut Findings) {
    if new.is_kernel() {
        padding(old, new, findings);
        word_sized_members(old, new, findings);
        word_size_layout(old, new, findings);
    }
}

fn padding(old: Option<&Shape<'_>>, new: &Shape<'_>, findings: &mut Findings) {
    let known = old.map_or(&[][..], |old| &old.holes);
    for hole in new.holes.iter().filter(|hole| !known.iter().any(|it| it.span.contains(hole.span)))
    {
        let holder = new.qualify(&hole.parent);
        let (item, place) = match hole.before {
            Some(field) if !field.is_anonymous() => {
                (format!("{holder}.{}", field.name), format!("before `{}`", field.name))
            }
            Some(field) => {
                (format!("{holder}.{}", field.name), "before an anonymous member".to_owned())
            }
            None => (holder.clone(), "after its last member".to_owned()),
        };
        let text = format!(
            "`{holder}` has {} of padding at offset {}, {place}",
            length(hole.span),
            offset(hole.span)
        );
        findings.add(
            new.target,
            Rule::ImplicitPadding,
            item,
            Site { line: hole.line, ..new.site() },
            text,
        );
    }
}

fn word_sized_members(old: Option<&Shape<'_>>, new: &Shape<'_>, findings: &mut Findings) {
    let rule = |ty: &Type| match ty.element() {
        Type::Pointer { .. } | Type::Function(_) => Some(Rule::KernelPointer),
        Type::Scalar(Scalar::Long | Scalar::Ulong | Scalar::Isize | Scalar::Usize) => {
            Some(Rule::KernelLong)
        }
        _ => None,
    };
    for (position, is) in new.members.iter().enumerate().filter(|(_, it)| it.within.is_none()) {
        let Some(found) = rule(&is.field.ty) else { continue };
        let mut known = old.into_iter().flat_map(|old| &old.members);
        if !known.any(|was| {
            rule(&was.field.ty) == Some(found) && (was.path == is.path || was.span == is.span)
        }) {
            let item = new.qualify(&is.path);
            let text = format!(
                "`{item}` is `{}`, whose size follows the word size",
                new.type_of(position)
            );
            findings.add(new.target, found, item, new.site_of(position), text);
        }
    }
}

/// One way in which a 32-bit layout departs from the 64-bit one.
struct Departure {
    /// By how many bits. Members that are out by as much as others already were add nothing.
    distance: i128,
    member: Option<usize>,
    text: String,
}

fn departures(narrow: &Shape<'_>) -> Vec<Departure> {
    let model = narrow.model;
    let wide = model.targets.iter().find(|it| it.pointer_size() > narrow.target.pointer_size());
    let Some(wide) =
        wide.and_then(|it| Shape::new(model, model.tag(narrow.name(), it)?, it, model))
    else {
        return Vec::new();
    };
    let on = wide.target;
    let mut departures = Vec::new();
    let mut note = |here: u64, there: u64, member, text: &dyn Fn() -> String| {
        if here != there {
            departures.push(Departure {
                distance: i128::from(there) - i128::from(here),
                member,
                text: text(),
            });
        }
    };
    let wide_spans: HashMap<_, _> = wide.members.iter().map(|it| (&it.path, it.span)).collect();
    for position in narrow.live() {
        let (here, path) = (narrow.members[position].span, &narrow.members[position].path);
        let Some(&there) = wide_spans.get(path) else { continue };
        note(here.start, there.start, Some(position), &|| {
            format!("has `{path}` at offset {}, but at {} on {on}", offset(here), offset(there))
        });
    }
    note(narrow.extent.end, wide.extent.end, None, &|| {
        format!("has {} bytes, but {} on {on}", narrow.size(), wide.size())
    });
    departures
}

fn word_size_layout(old: Option<&Shape<'_>>, new: &Shape<'_>, findings: &mut Findings) {
    let known = old.map(departures).unwrap_or_default();
    let is_news = |it: &Departure| known.iter().all(|known| known.distance != it.distance);
    if let Some(Departure { member, text, .. }) = departures(new).into_iter().find(is_news) {
        let site = member.map_or(new.site(), |it| new.site_of(it));
        findings.add(
            new.target,
            Rule::WordSizeLayout,
            new.name().to_owned(),
            site,
            format!("`{}` {text}", new.name()),
        );
    }
}
