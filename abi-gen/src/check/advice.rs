//! For a struct with a finding: its old and new bytes side by side, and an order of members that fits.

use std::collections::BTreeSet;

use super::proposal::{Proposal, propose};
use super::shape::Shape;
use crate::model::{Span, Type};
use crate::target::Target;

#[derive(Debug)]
pub(crate) struct Advice {
    /// The target that is drawn.
    pub(crate) target: Target,
    /// `None` for a struct that is new.
    pub(crate) old_size: Option<u64>,
    pub(crate) new_size: u64,
    pub(crate) rows: Vec<Row>,
    pub(crate) proposal: Option<Proposal>,
}

/// Bits that have one owner on each side. Past the end of a struct, the owner is empty.
#[derive(Debug)]
pub(crate) struct Row {
    pub(crate) span: Span,
    pub(crate) old: String,
    pub(crate) new: String,
}

/// The owner of bits that no member has.
pub(crate) const PADDING: &str = "(padding)";

type Parts<'s> = Vec<(Span, &'s str)>;

impl Advice {
    pub(super) fn new(old: Option<&Shape<'_>>, new: &Shape<'_>, may_grow: bool) -> Self {
        let (old_parts, new_parts) = (old.map(parts).unwrap_or_default(), parts(new));
        let edges = old_parts.iter().chain(&new_parts).flat_map(|(span, _)| [span.start, span.end]);
        let edges = Vec::from_iter(edges.collect::<BTreeSet<_>>());
        let mut rows: Vec<Row> = Vec::new();
        for edges in edges.windows(2) {
            let span = Span { start: edges[0], end: edges[1] };
            let (was, is) = (overlapping(&old_parts, span), overlapping(&new_parts, span));
            let (old, new) = (label(&was, &is), label(&is, &was));
            match rows.last_mut() {
                Some(last) if last.old == old && last.new == new => last.span.end = span.end,
                _ => rows.push(Row { span, old, new }),
            }
        }
        Self {
            target: new.target,
            old_size: old.map(Shape::size),
            new_size: new.size(),
            rows,
            proposal: propose(old, new, may_grow),
        }
    }
}

/// The holes, and the members that the struct's own declaration spells out.
fn parts<'s>(shape: &'s Shape<'_>) -> Parts<'s> {
    let own = shape.members.iter().filter(|it| it.within.is_none() && !it.path.contains('['));
    let whole = own.filter(|it| !matches!(&it.field.ty, Type::Record(name) if name.contains('.')));
    let members = whole
        .map(|it| (it.span, if it.field.is_anonymous() { "(unnamed)" } else { it.path.as_str() }));
    shape.holes.iter().map(|hole| (hole.span, PADDING)).chain(members).collect()
}

fn overlapping<'s>(parts: &Parts<'s>, span: Span) -> Parts<'s> {
    parts.iter().copied().filter(|(it, _)| it.overlaps(span)).collect()
}

/// The owner of some bits. Of the views of a union, it names one that the other side lacks.
fn label(owners: &Parts<'_>, others: &Parts<'_>) -> String {
    let own = owners.iter().find(|owner| !others.contains(owner)).or(owners.first());
    let more = if owners.len() > 1 { " / ..." } else { "" };
    own.map(|(_, name)| format!("{name}{more}")).unwrap_or_default()
}
