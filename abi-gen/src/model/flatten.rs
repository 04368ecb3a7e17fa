//! A struct as C code sees it: its members at every depth, and the holes between them.

use super::{Field, Item, Model, Record, Span, Type};
use crate::target::Target;

/// A member at any depth of a struct, on one target.
#[derive(Clone, Debug)]
pub(crate) struct Member<'a> {
    /// What C code writes after the dot: `wr.rdma.rkey`. An array's first element is `sge[]`.
    pub(crate) path: String,
    pub(crate) field: &'a Field,
    /// Its place in the outermost struct.
    pub(crate) span: Span,
    /// The position of the named member that holds it.
    pub(crate) parent: Option<usize>,
    /// The position of the outermost member above it whose type is a struct with a name. Such a
    /// struct is declared elsewhere.
    pub(crate) within: Option<usize>,
    /// The members of its type follow it.
    pub(crate) has_members: bool,
}

impl Member<'_> {
    /// The path of the member that holds it.
    pub(crate) fn holder_path(&self) -> Option<&str> {
        self.path.rsplit_once('.').map(|(holder, _)| holder)
    }
}

/// Bits of a struct that no member covers.
#[derive(Clone, Debug)]
pub(crate) struct Hole<'a> {
    pub(crate) span: Span,
    /// The path of the unnamed struct that has it; empty for the outermost.
    pub(crate) parent: String,
    /// The member that it precedes; `None` at the end of a struct.
    pub(crate) before: Option<&'a Field>,
    /// The line of that member, or else of the last one.
    pub(crate) line: u32,
}

fn join(parent: &str, field: &Field) -> String {
    match parent {
        _ if field.is_anonymous() && !field.is_bitfield => parent.to_owned(),
        "" => field.name.clone(),
        _ => format!("{parent}.{}", field.name),
    }
}

/// What the members of one struct inherit from the member that holds them.
#[derive(Clone, Copy, Default)]
struct Holder<'p> {
    start: u64,
    path: &'p str,
    parent: Option<usize>,
    within: Option<usize>,
}

struct Walk<'a, 'f> {
    model: &'a Model,
    target: Target,
    is_opaque: &'f dyn Fn(&str) -> bool,
    members: Vec<Member<'a>>,
}

impl<'a> Walk<'a, '_> {
    fn enter(&mut self, record: &'a Record, holder: &Holder<'_>) {
        for field in record.fields.iter().filter(|field| !field.is_filler()) {
            let span = field.span[self.target].shifted(holder.start);
            let item = match field.ty.element() {
                Type::Record(name) if !(self.is_opaque)(name) => self.model.tag(name, self.target),
                _ => None,
            };
            let inner = item.and_then(Item::record);
            if let Some(inner) = inner.filter(|_| field.is_anonymous()) {
                self.enter(inner, &Holder { start: span.start, ..*holder });
                continue;
            }

            let (position, path) = (self.members.len(), join(holder.path, field));
            let Holder { parent, within, .. } = *holder;
            let has_members = inner.is_some();
            self.members.push(Member {
                path: path.clone(),
                field,
                span,
                parent,
                within,
                has_members,
            });
            if let Some(inner) = inner {
                let path = if field.is_array() { path + "[]" } else { path };
                let within = within.or(item.is_some_and(Item::is_named).then_some(position));
                self.enter(
                    inner,
                    &Holder { start: span.start, path: &path, parent: Some(position), within },
                );
            }
        }
    }
}

impl Model {
    /// The members of `record` in order, each followed by its own. Those of an anonymous struct
    /// take its place. A struct for which `is_opaque` holds is not entered.
    pub(crate) fn members<'a>(
        &'a self,
        record: &'a Record,
        target: Target,
        is_opaque: &dyn Fn(&str) -> bool,
    ) -> Vec<Member<'a>> {
        let mut walk = Walk { model: self, target, is_opaque, members: Vec::new() };
        walk.enter(record, &Holder::default());
        walk.members
    }

    /// The padding of `record` and of the unnamed structs in it, by offset.
    pub(crate) fn holes<'a>(&'a self, record: &'a Record, target: Target) -> Vec<Hole<'a>> {
        let mut holes = Vec::new();
        let mut pending = vec![(record, 0, String::new())];
        while let Some((record, base, parent)) = pending.pop() {
            let mut add = |start, end, before, line| {
                if start < end {
                    let span = Span { start, end }.shifted(base);
                    holes.push(Hole { span, parent: parent.clone(), before, line });
                }
            };
            let mut covered = 0;
            for field in &record.fields {
                let span = field.span[target];
                add(covered, span.start, Some(field), field.line);
                covered = covered.max(span.end);
                if let Type::Record(name) = field.ty.element()
                    && let Some(inner) = self.record(name, target).filter(|_| name.contains('.'))
                {
                    pending.push((inner, base + span.start, join(&parent, field)));
                }
            }
            // What follows the start of a flexible array is its elements.
            let last = record.fields.last();
            if let Some(last) = last.filter(|it| record.is_union || it.span[target].bits() > 0) {
                add(covered, record.layout[target].size * 8, None, last.line);
            }
        }
        holes.sort_by_key(|hole| hole.span);
        holes
    }
}
