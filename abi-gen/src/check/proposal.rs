//! An order of members that keeps the old ones in place and has no padding.

use std::cmp::Reverse;
use std::ops::Range;

use super::knowledge::{Topic, is_reserved};
use super::shape::Shape;
use crate::model::Field;
use crate::target::Target;

#[derive(Debug)]
pub(crate) struct Proposal {
    pub(crate) size: u64,
    /// The struct in C.
    pub(crate) code: String,
}

/// Keeps every old member where it was, and puts each new one in the first reserved bytes that
/// hold it or else at the end. Members are naturally aligned and gaps are named, so the result is
/// the same on every target. There is no proposal where no order of members would help.
pub(super) fn propose(
    old: Option<&Shape<'_>>,
    new: &Shape<'_>,
    may_grow: bool,
) -> Option<Proposal> {
    let is_simple =
        |it: &Shape<'_>| !it.record.is_union && !it.record.fields.iter().any(|it| it.is_bitfield);
    if !is_simple(new) || !old.is_none_or(is_simple) || Topic::GROWS_AT_FRONT.lists(new.name()) {
        return None;
    }
    let live = new.record.fields.iter().filter(|field| is_live(field));
    let mut pending = live.map(|field| Piece::new(new, field)).collect::<Option<Vec<_>>>()?;
    let mut plan = Plan { placed: Vec::new(), free: Vec::new(), end: 0, may_grow };
    if let Some(old) = old {
        plan.keep(old, &mut pending)?;
    }
    pending.sort_by_key(|piece| (piece.size == 0, Reverse(piece.align)));
    pending.into_iter().try_for_each(|piece| plan.place(piece))?;
    plan.placed.sort_by_key(|(start, piece)| (*start, piece.size == 0));

    let size = plan.end.next_multiple_of(plan.align());
    // Growth by reserved bytes alone would be a hazard of its own.
    let is_possible = (size == plan.end || old.is_none_or(|old| plan.end > old.size()))
        && plan.placed.iter().all(|(start, piece)| start.is_multiple_of(piece.align));
    let is_as_written = on_all(new, |it| new.record.layout[it].size) == Some(size)
        && new.holes.iter().all(|hole| !hole.parent.is_empty())
        && plan
            .placed
            .iter()
            .all(|(start, it)| on_all(new, |on| it.field.span[on].offset()) == Some(*start));
    (is_possible && !is_as_written).then(|| Proposal { size, code: code(new, &plan.placed, size) })
}

fn is_live(field: &Field) -> bool {
    field.is_anonymous() || !is_reserved(&field.name)
}

/// A number, if it is the same on every target.
fn on_all(shape: &Shape<'_>, measure: impl Fn(Target) -> u64) -> Option<u64> {
    let number = measure(shape.target);
    shape.item.targets.iter().all(|it| measure(it) == number).then_some(number)
}

struct Piece<'a> {
    field: &'a Field,
    size: u64,
    /// The strictest among the targets.
    align: u64,
}

impl<'a> Piece<'a> {
    fn new(shape: &Shape<'_>, field: &'a Field) -> Option<Self> {
        let layouts = shape.item.targets.iter().filter_map(|it| shape.model.layout(&field.ty, it));
        let align = layouts.map(|it| it.align).max()?;
        Some(Self { field, size: on_all(shape, |it| field.span[it].size())?, align })
    }
}

struct Plan<'a> {
    placed: Vec<(u64, Piece<'a>)>,
    /// The old struct's reserved bytes that are still unspent.
    free: Vec<Range<u64>>,
    end: u64,
    may_grow: bool,
}

impl<'a> Plan<'a> {
    fn align(&self) -> u64 {
        self.placed.iter().map(|(_, piece)| piece.align).max().unwrap_or(1)
    }

    /// Takes the members of `old` out of `pending`, and places them where they were.
    fn keep(&mut self, old: &Shape<'_>, pending: &mut Vec<Piece<'a>>) -> Option<()> {
        self.end = on_all(old, |it| old.record.layout[it].size)?;
        for was in &old.record.fields {
            let (start, size) =
                (on_all(old, |it| was.span[it].offset())?, was.span[old.target].size());
            if is_live(was) {
                let same =
                    pending.iter().position(|is| is.field.name == was.name && is.size == size)?;
                self.placed.push((start, pending.remove(same)));
                self.may_grow &= size > 0;
            } else if let Some(gap) = self.free.last_mut().filter(|gap| gap.end == start) {
                gap.end += size;
            } else {
                self.free.push(start..start + size);
            }
        }
        Some(())
    }

    fn place(&mut self, piece: Piece<'a>) -> Option<()> {
        let start_in = |gap: &Range<u64>| gap.start.next_multiple_of(piece.align);
        let fits = |gap: &Range<u64>| piece.size > 0 && start_in(gap) + piece.size <= gap.end;
        let start = match self.free.iter().position(fits) {
            Some(position) => {
                let (gap, start) = (self.free[position].clone(), start_in(&self.free[position]));
                self.free
                    .splice(position..=position, [gap.start..start, start + piece.size..gap.end]);
                start
            }
            None if self.may_grow => {
                // Nothing may follow a flexible array, not even reserved bytes.
                let align =
                    if piece.size == 0 { piece.align.max(self.align()) } else { piece.align };
                self.end = self.end.next_multiple_of(align) + piece.size;
                self.end - piece.size
            }
            None => return None,
        };
        self.placed.push((start, piece));
        Some(())
    }
}

fn code(shape: &Shape<'_>, placed: &[(u64, Piece<'_>)], total: u64) -> String {
    let (mut lines, mut end, mut gaps) = (Vec::new(), 0, 0..);
    let mut reserve = |lines: &mut Vec<String>, bytes: u64| {
        if bytes > 0 {
            let number =
                gaps.next().filter(|&it| it > 0).map(|it| it.to_string()).unwrap_or_default();
            let bound = if bytes == 1 { String::new() } else { format!("[{bytes}]") };
            lines.push(format!("\t__u8 reserved{number}{bound};\n"));
        }
    };
    // The kernel's RDMA headers align every 64-bit member, and a struct that does not must not start.
    let is_aligned = shape.item.targets.iter().all(|it| shape.record.layout[it].align >= 8);
    for &(start, Piece { field, size, .. }) in placed {
        reserve(&mut lines, start - end);
        end = start + size;
        let declaration =
            shape.model.declare(&field.ty, if field.is_anonymous() { "" } else { &field.name });
        let declaration = match declaration.strip_prefix("__u64 ") {
            Some(rest) if is_aligned => format!("__aligned_u64 {rest}"),
            _ => declaration,
        };
        lines.push(format!("\t{declaration};\n"));
    }
    reserve(&mut lines, total - end);
    format!("struct {} {{\n{}}};", shape.name(), lines.concat())
}
