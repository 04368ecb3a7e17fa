//! What is wrong with a kernel struct in itself, and whether that is news.

use std::collections::HashMap;

use super::finding::{Findings, Site};
use super::knowledge::is_reserved;
use super::rule::Rule;
use super::shape::{Shape, length, offset};
use crate::model::{Field, Item, Scalar, Type};
use crate::target::Target;

/// Reports the hazards of `new` that `old` did not have.
pub(super) fn check(old: Option<&Shape<'_>>, new: &Shape<'_>, findings: &mut Findings) {
    union_bitfields(old, new, findings);
    if new.is_kernel() {
        padding(old, new, findings);
        word_sized_members(old, new, findings);
        word_size_layout(old, new, findings);
    }
}

/// For each union that a struct spells out, the bitfields that it declares itself.
fn bitfields_of_unions<'a>(shape: &Shape<'a>) -> Vec<Vec<&'a Field>> {
    let (mut pending, mut unions) = (vec![shape.record], Vec::new());
    while let Some(record) = pending.pop() {
        let bitfields = record.fields.iter().filter(|it| record.is_union && it.is_bitfield);
        let mut bitfields: Vec<_> = bitfields.collect();
        // Reserved bits after the last live ones push nothing, and so mislead nobody.
        while bitfields.pop_if(|it| is_reserved(&it.name)).is_some() {}
        unions.push(bitfields);
        pending.extend(record.fields.iter().filter_map(|field| match field.ty.element() {
            Type::Record(name) if name.contains('.') => shape.model.record(name, shape.target),
            _ => None,
        }));
    }
    unions
}

fn union_bitfields(old: Option<&Shape<'_>>, new: &Shape<'_>, findings: &mut Findings) {
    let known = old.map(bitfields_of_unions).unwrap_or_default();
    let is_known = |field: &Field| {
        known.iter().filter(|it| it.len() > 1).flatten().any(|it| it.name == field.name)
    };
    for fields in bitfields_of_unions(new) {
        if let Some(field) =
            fields.iter().skip(1).find(|it| !is_known(it) && !is_reserved(&it.name))
        {
            let item = new.qualify(&field.name);
            let text = format!(
                "`{item}` starts at the same bit as `{}`, since their union declares both",
                fields[0].name
            );
            findings.add(
                new.target,
                Rule::UnionBitfields,
                item,
                Site { line: field.line, ..new.site() },
                text,
            );
        }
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
    // A 32-bit target's `asm/` is not the 64-bit one's, unless both are x86.
    let is_same = |it: &&Item| {
        it.file == narrow.item.file
            && (!it.file.starts_with("asm/") || narrow.target == Target::I686)
    };
    let wide = model.targets.iter().find(|it| it.pointer_size() > narrow.target.pointer_size());
    let Some(wide) = wide
        .and_then(|it| Shape::new(model, model.tag(narrow.name(), it).filter(is_same)?, it, model))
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
            new.qualify(""),
            site,
            format!("`{}` {text}", new.qualify("")),
        );
    }
}
