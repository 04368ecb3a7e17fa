//! Compares two versions of a struct on one target, by their bytes.

use std::collections::HashMap;

use super::finding::{Findings, Site};
use super::pairing::{Counterparts, Pairing};
use super::rule::{Rule, Verdict};
use super::shape::{Shape, length, offset};
use super::types::{Change, Types, is_big_endian};
use super::usage::{Usage, states_stride};
use crate::model::{Scalar, Span, Type};

/// How many of the members that moved together a message names.
const NAMED_MOVES: usize = 8;

/// How many members must gain a byte order together for that to count as an annotation.
const ANNOTATED: usize = 5;

/// For each name in the bound of an array that changed: whether all such arrays could grow.
pub(super) type Bounds<'a> = HashMap<&'a str, bool>;

pub(super) struct Comparison<'s, 'a> {
    old: &'s Shape<'a>,
    new: &'s Shape<'a>,
    pairing: Pairing,
    in_new: Counterparts<'s, 'a>,
    in_old: Counterparts<'s, 'a>,
    usage: &'s Usage<'a>,
    bounds: &'s mut Bounds<'a>,
    findings: &'s mut Findings,
    is_broken: bool,
    /// Its closing array of one element became a flexible one.
    has_lost_its_stub: bool,
    moves: Vec<Move<'a>>,
    /// The first new member, which is where the edit is.
    first_addition: Option<usize>,
}

/// An old member, and where it is now.
struct Move<'a> {
    was: usize,
    to: Span,
    site: Site<'a>,
}

impl<'s, 'a> Comparison<'s, 'a> {
    pub(super) fn run(
        old: &'s Shape<'a>,
        new: &'s Shape<'a>,
        usage: &'s Usage<'a>,
        bounds: &'s mut Bounds<'a>,
        findings: &'s mut Findings,
    ) {
        let mut comparison = Self {
            old,
            new,
            pairing: Pairing::new(old, new),
            in_new: Counterparts::new(old, new),
            in_old: Counterparts::new(new, old),
            usage,
            bounds,
            findings,
            is_broken: false,
            has_lost_its_stub: false,
            moves: Vec::new(),
            first_addition: None,
        };
        for was in old.live() {
            match (comparison.in_new.seal(was), comparison.pairing.successor[was]) {
                (Some(holder), _) => comparison.sealed(holder),
                (None, Some(is)) => comparison.kept(was, is),
                (None, None) => comparison.gone(was),
            }
        }
        comparison.report_moves();
        for is in new.live() {
            // An inner struct cannot know that it grew into the padding of this one.
            let is_ours = comparison.in_old.seal(is).is_none()
                || comparison.takes_command_padding(&new.members[is].path, new.members[is].span);
            if !comparison.pairing.is_taken[is] && is_ours {
                comparison.added(is);
            }
        }
        comparison.named_padding();
        comparison.size();
    }

    fn report(&mut self, rule: Rule, path: &str, site: Site<'_>, text: String) {
        self.is_broken |= rule.verdict() == Verdict::Break;
        let item = self.new.qualify(path);
        let text = format!("`{item}` {text}");
        self.findings.add(self.new.target, rule, item, site, text);
    }

    fn sealed(&mut self, holder: usize) {
        let was = &self.old.members[holder];
        if let Some(is) = self.in_new.of(holder).filter(|is| is.span.start != was.span.start) {
            self.moved(holder, is.span, Site { line: is.field.line, ..self.new.site() });
        }
    }

    /// Notes the outermost member that moved as this one did, and not each one inside it.
    fn moved(&mut self, was: usize, to: Span, site: Site<'a>) {
        let distance =
            |from: usize, to: Span| to.start.wrapping_sub(self.old.members[from].span.start);
        let holders =
            self.old.lineage(was).skip(1).filter_map(|it| Some((it, self.in_new.of(it)?)));
        let (was, to, site) =
            match holders.filter(|(it, is)| distance(*it, is.span) == distance(was, to)).last() {
                Some((holder, is)) if is.within.is_none() => {
                    (holder, is.span, Site { line: is.field.line, ..site })
                }
                _ => (was, to, site),
            };
        if self.moves.last().is_none_or(|last| last.was != was) {
            self.moves.push(Move { was, to, site });
        }
    }

    /// One edit pushes every later member equally far, and is one finding.
    fn report_moves(&mut self) {
        let (old, moves) = (self.old, std::mem::take(&mut self.moves));
        let distance = |it: &Move<'_>| it.to.start.wrapping_sub(old.members[it.was].span.start);
        for run in moves.chunk_by(|a, b| distance(a) == distance(b)) {
            let was = &old.members[run[0].was];
            let mut text =
                format!("moved from offset {} to {}", offset(was.span), offset(run[0].to));
            if old.extent.start > 0 {
                text += ", with the ends of both versions lined up";
            }
            if let [_, others @ ..] = run
                && !others.is_empty()
            {
                let names = others
                    .iter()
                    .take(NAMED_MOVES)
                    .map(|it| format!("`{}`", old.members[it.was].path));
                let more =
                    others.len().checked_sub(NAMED_MOVES + 1).map(|it| format!("{} more", it + 1));
                text += &format!(
                    "; with it moved {}",
                    names.chain(more).collect::<Vec<_>>().join(", ")
                );
            }
            self.report(Rule::FieldMoved, &was.path, run[0].site, text);
        }
    }

    fn kept(&mut self, from: usize, to: usize) {
        let (was, is, site) =
            (&self.old.members[from], &self.new.members[to], self.new.site_of(to));
        if was.span.start != is.span.start {
            // `char end[]` is there to be the struct's size.
            if was.span.bits() == 0
                && is.span.bits() == 0
                && was.field.name.trim_matches('_') == "end"
            {
                return;
            }
            self.moved(from, is.span, site);
        } else if was.path != is.path {
            let (old_path, new_path) = differing_parts(&was.path, &is.path);
            let text = format!("is now `{new_path}`, at the same offset");
            self.report(Rule::FieldRenamed, old_path, site, text);
        }

        let target = self.new.target;
        // BTF has every array in one dimension.
        let is_btf = self.old.model.is_btf || self.new.model.is_btf;
        let flat = |ty: &Type| match ty {
            Type::Array { len, .. } if is_btf => {
                Type::Array { of: Box::new(ty.element().clone()), len: *len }
            }
            other => other.clone(),
        };
        let (old_type, new_type) = (flat(&was.field.ty), flat(&is.field.ty));
        let stride = |shape: &Shape<'_>, ty: &Type| match ty {
            Type::Array { of, .. } => shape.model.layout(of, target).map(|it| it.size),
            _ => None,
        };
        let strides = stride(self.old, &old_type).zip(stride(self.new, &new_type));
        // Bytes are a view of any tail, and `[1]` was how a flexible one used to be written.
        let is_tail = is.span.bits() == 0
            && strides.is_some_and(|(old, new)| match was.span.size() {
                0 => new == 1 && old != 1,
                size => (size, new) == (old, old),
            });
        if is_tail {
            self.has_lost_its_stub |= was.span.bits() > 0 && was.span.start == is.span.start;
            let text =
                format!("changed from `{}` to `{}`", self.old.type_of(from), self.new.type_of(to));
            return self.report(Rule::FieldRetyped, &was.path, site, text);
        }
        let may_grow = is.span.bits() == 0 && states_stride(self.old.record);
        if let Some((old, new)) = strides.filter(|(old, new)| old > new || old < new && !may_grow) {
            let text = format!("has elements of {new} bytes, and had elements of {old}");
            return self.report(Rule::ElementResized, &was.path, site, text);
        }
        if was.span.bits() != is.span.bits() {
            let could_grow = strides.is_some() && self.array_grew(from, to);
            for name in &is.field.uses {
                *self.bounds.entry(name).or_insert(true) &= could_grow;
            }
            if !could_grow {
                let text = format!("went from {} to {}", length(was.span), length(is.span));
                return self.report(Rule::FieldResized, &was.path, site, text);
            }
        }

        let types = Types { old: self.old.model, new: self.new.model, target };
        let rule = match types.compare(&old_type, &new_type) {
            Change::None => return,
            Change::Spelling => Rule::FieldRetyped,
            Change::ByteOrder if self.is_annotated_throughout() => Rule::FieldRetyped,
            Change::ByteOrder => Rule::FieldByteOrder,
            Change::Meaning => Rule::FieldReplaced,
        };
        let text =
            format!("changed from `{}` to `{}`", self.old.type_of(from), self.new.type_of(to));
        self.report(rule, &was.path, site, text);
    }

    /// Whether all the plain integers of a struct were given a byte order at once. That documents
    /// a format for sparse, where a change to a few members would alter it.
    fn is_annotated_throughout(&self) -> bool {
        let orders = |shape: &Shape<'_>| -> Vec<bool> {
            let own = shape.live().map(|it| &shape.members[it]).filter(|it| it.within.is_none());
            let order = |ty: &Type| match ty.element() {
                Type::Scalar(it) if it.size(shape.target) > 1 => Some(it.has_byte_order()),
                _ => None,
            };
            own.filter_map(|it| order(&it.field.ty)).collect()
        };
        let (was, is) = (orders(self.old), orders(self.new));
        was.iter().filter(|it| !**it).count() >= ANNOTATED && is == vec![true; was.len()]
    }

    /// Reports an array that grew without pushing anything, and says whether it did.
    fn array_grew(&mut self, from: usize, to: usize) -> bool {
        let (was, is) = (&self.old.members[from], &self.new.members[to]);
        let gain = Span { start: was.span.end, end: is.span.end };
        if was.span.start != is.span.start || gain.end < gain.start || self.displaces(gain) {
            return false;
        }
        let text = format!("grew from {} to {}", length(was.span), length(is.span));
        let (rule, text) = match self.takes_command_padding(&is.path, gain) {
            true => (Rule::FieldInPadding, text + ", into padding"),
            false => (Rule::ArrayGrew, text),
        };
        self.report(rule, &is.path, self.new.site_of(to), text);
        true
    }

    /// Whether a live member used to be in `span` and no longer is.
    fn displaces(&self, span: Span) -> bool {
        self.old.live_in(span).any(|it| {
            !self.pairing.stays(self.old, self.new, it)
                && !self.pairing.is_aliased(self.old, self.new, it)
        })
    }

    /// Whether old binaries leave their leftovers in `span`, where the other side now reads `path`.
    fn takes_command_padding(&self, path: &str, span: Span) -> bool {
        let is_below = |parent: &str| {
            parent.is_empty()
                || path.strip_prefix(parent).is_some_and(|it| it.starts_with(['.', '[']))
        };
        self.old.holes.iter().any(|hole| hole.span.overlaps(span) && is_below(&hole.parent))
            && !self.usage.is_reply(self.old)
            && (self.old.is_kernel()
                || self.usage.is_allocated_by_callers(self.old)
                    && !self.usage.is_extensible(self.old))
    }

    fn gone(&mut self, position: usize) {
        let (old, new) = (self.old, self.new);
        let span = old.members[position].span;
        let subject = &old.members[self.in_new.outermost_unmatched(position)].path;
        let is_aliased = self.pairing.is_aliased(old, new, position);
        let heirs = self.heirs(position, is_aliased);

        if let Some(&heir) = heirs.first() {
            let name = &new.members[self.in_old.outermost_unmatched(heir)].path;
            let (rule, text) =
                match self.is_other_view(position, &heirs) || self.is_halved(position, &heirs) {
                    true => (Rule::FieldRetyped, format!("is now `{name}`, of another type")),
                    false => (Rule::FieldReplaced, format!("is gone, and `{name}` has its bytes")),
                };
            return self.report(rule, subject, new.site_of(heir), text);
        }
        let cover = new.reserved().find(|&it| new.members[it].span.overlaps(span));
        let (rule, text) = if is_aliased || span.bits() == 0 || !old.extent.contains(span) {
            (Rule::FieldRemoved, "is gone")
        } else if !new.extent.contains(span) {
            (Rule::FieldReplaced, "is gone, with the bytes that it had")
        } else if cover.is_some() {
            (Rule::FieldRetired, "is now reserved")
        } else {
            (Rule::FieldRetired, "is now padding")
        };
        let site = cover.filter(|_| !is_aliased).map_or(new.site(), |it| new.site_of(it));
        self.report(rule, subject, site, text.to_owned());
    }

    /// The live members that have the bytes of an old one. Beside another view of a union, only
    /// new members of its own view count.
    fn heirs(&self, position: usize, is_aliased: bool) -> Vec<usize> {
        let was = &self.old.members[position];
        let is_new_in_view = |it: usize| {
            let is_in_view = self.new.members[it].holder_path() == was.holder_path();
            was.parent.is_some() && is_in_view && !self.pairing.is_taken[it]
        };
        self.new.live_in(was.span).filter(|&it| !is_aliased || is_new_in_view(it)).collect()
    }

    /// Whether raw bytes were given a structure, or a structure became raw bytes, under one name.
    fn is_other_view(&self, position: usize, heirs: &[usize]) -> bool {
        let is_bytes = |shape: &Shape<'_>, it: usize| {
            let ty = &shape.members[it].field.ty;
            shape.members[it].field.is_array()
                && shape.model.layout(ty.element(), shape.target).is_some_and(|it| it.size == 1)
        };
        let keeps_span =
            |it| self.in_new.of(it).is_some_and(|is| is.span == self.old.members[it].span);
        let is_opaque = |shape: &Shape<'_>, it: usize| {
            is_bytes(shape, it)
                || !shape.members[it].has_members
                    && matches!(shape.members[it].field.ty, Type::Record(_))
        };
        is_opaque(self.old, position) && keeps_span(position)
            || heirs.iter().all(|&it| is_opaque(self.new, it))
                && self.old.lineage(position).skip(1).any(keeps_span)
    }

    /// Whether `x` became `x_lo` and `x_hi`, each where that half of it was.
    fn is_halved(&self, position: usize, heirs: &[usize]) -> bool {
        let was = &self.old.members[position];
        let (&[first, second], Type::Scalar(whole)) = (heirs, &was.field.ty) else { return false };
        let is_big_endian = |it: &Scalar| is_big_endian(*it, self.new.target);
        let endings = if is_big_endian(whole) { ["_hi", "_lo"] } else { ["_lo", "_hi"] };
        [first, second].into_iter().zip(endings).all(|(heir, ending)| {
            let is = &self.new.members[heir];
            is.path == was.path.clone() + ending
                && is.span.bits() * 2 == was.span.bits()
                && matches!(&is.field.ty, Type::Scalar(half) if is_big_endian(half) == is_big_endian(whole))
        })
    }

    fn added(&mut self, position: usize) {
        let span = self.new.members[position].span;
        let subject = self.in_old.outermost_unmatched(position);
        self.first_addition.get_or_insert(subject);
        if self.displaces(span) {
            return;
        }
        let (is, site) = (&self.new.members[subject], self.new.site_of(subject));
        let place = format!("{} at offset {}", length(is.span), offset(is.span));
        let reserved = self.old.reserved().find(|&it| self.old.members[it].span.overlaps(span));
        let (rule, text) =
            if self.takes_command_padding(&is.path, span) && !self.is_new_view(subject) {
                (
                    Rule::FieldInPadding,
                    format!("takes {place}, where old binaries leave padding uncleared"),
                )
            } else if let Some(reserved) = reserved {
                (
                    Rule::ReservedSpent,
                    format!("takes {place}, from `{}`", self.old.members[reserved].path),
                )
            } else {
                (Rule::FieldAdded, format!("is new: {place}"))
            };
        self.report(rule, &is.path, site, text);
    }

    /// Whether a new member shares bytes with old ones that are still there. No old binary sends it.
    fn is_new_view(&self, position: usize) -> bool {
        let is = &self.new.members[position];
        is.has_members
            && is.within.is_none()
            && is.parent.is_none()
            && self.old.live_in(is.span).any(|it| self.pairing.stays(self.old, self.new, it))
    }

    fn named_padding(&mut self) {
        for position in self.new.reserved() {
            let is = &self.new.members[position];
            if !self.is_broken
                && is.within.is_none()
                && self.in_old.of(position).is_none_or(|was| was.span != is.span)
                && self.old.holes.iter().any(|hole| hole.span.overlaps(is.span))
            {
                let text = format!("names the padding at offset {}", offset(is.span));
                self.report(Rule::PaddingNamed, &is.path, self.new.site_of(position), text);
            }
        }
    }

    fn size(&mut self) {
        let (old, new) = (self.old, self.new);
        let (was, is) = (old.record.layout[old.target], new.record.layout[new.target]);
        let site = self.first_addition.map_or(new.site(), |it| new.site_of(it));
        let grew = format!("grew from {} to {} bytes", was.size, is.size);
        if is.size < was.size && self.has_lost_its_stub && self.usage.forbids_growth(old).is_none()
        {
            return;
        }
        if is.size < was.size {
            self.report(
                Rule::StructShrank,
                "",
                site,
                format!("shrank from {} to {} bytes", was.size, is.size),
            );
        } else if is.size == was.size {
            if is.align != was.align && !old.model.is_btf && !new.model.is_btf {
                let text = format!("is aligned to {} bytes, and was to {}", is.align, was.align);
                self.report(Rule::AlignmentChanged, "", site, text);
            }
        } else if let Some((rule, reason)) = self.usage.forbids_growth(old) {
            self.report(rule, "", site, format!("{grew}, but {reason}"));
        } else if !self.is_broken {
            let mut spans = new.live().map(|it| new.members[it].span);
            if new.is_kernel()
                && !spans.any(|it| new.extent.contains(it) && !old.extent.contains(it))
            {
                let (rule, cause) = match self.usage.has_room_for(old, new) {
                    true => (Rule::PaddingNamed, "into the padding of the structs that hold it"),
                    false => {
                        (Rule::ReservedGrowth, "and the new bytes are all reserved or padding")
                    }
                };
                self.report(rule, "", site, format!("{grew}, {cause}"));
            } else {
                self.report(Rule::StructGrew, "", site, grew);
            }
        }
    }
}

/// Two paths without the tail that they share: `av.grh.dgid` and `ud.av.grh.dgid` differ as `av`
/// and `ud.av`.
fn differing_parts<'p>(mut old: &'p str, mut new: &'p str) -> (&'p str, &'p str) {
    while let (Some((old_head, a)), Some((new_head, b))) =
        (old.rsplit_once('.'), new.rsplit_once('.'))
        && a == b
    {
        (old, new) = (old_head, new_head);
    }
    (old.trim_end_matches("[]"), new.trim_end_matches("[]"))
}
