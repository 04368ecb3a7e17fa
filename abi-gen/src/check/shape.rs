//! One struct on one target, as a list of members that own bytes.

use super::finding::Site;
use super::knowledge::{Topic, is_filler, is_reserved};
use crate::model::{Family, Hole, Item, Member, Model, Record, Span, c_name};
use crate::target::Target;

pub(super) struct Shape<'a> {
    pub(super) model: &'a Model,
    pub(super) item: &'a Item,
    pub(super) record: &'a Record,
    pub(super) target: Target,
    /// All of its bits.
    pub(super) extent: Span,
    pub(super) members: Vec<Member<'a>>,
    pub(super) holes: Vec<Hole<'a>>,
    /// For each member: it, or one that holds it, is reserved.
    reserved: Vec<bool>,
}

impl<'a> Shape<'a> {
    /// `other` is the model that this one is compared with.
    pub(super) fn new(
        model: &'a Model,
        item: &'a Item,
        target: Target,
        other: &Model,
    ) -> Option<Self> {
        let record = item.record()?;
        // A borrowed type may be a stand-in on one side. Then only its size can be compared.
        let is_opaque = |name: &str| {
            let sides = [model, other].map(|side| side.tag(name, target));
            let names = |side: Option<&Item>| {
                Some(side?.record()?.fields.iter().map(|it| it.name.clone()).collect::<Vec<_>>())
            };
            sides.iter().flatten().any(|it| it.family() == Family::Foreign)
                && names(sides[0]) != names(sides[1])
        };
        let members = model.members(record, target, &is_opaque);
        let mut reserved = Vec::with_capacity(members.len());
        for member in &members {
            reserved.push(
                member.parent.is_some_and(|it| reserved[it])
                    || is_reserved(&member.field.name)
                    || is_filler(&member.field.name, member.field.is_array()),
            );
        }
        let extent = Span::bytes(0, record.layout[target].size);
        Some(Self {
            model,
            item,
            record,
            target,
            extent,
            members,
            holes: model.holes(record, target),
            reserved,
        })
    }

    pub(super) fn name(&self) -> &'a str {
        &self.item.name
    }

    pub(super) fn size(&self) -> u64 {
        self.extent.size()
    }

    pub(super) fn is_kernel(&self) -> bool {
        self.item.family() == Family::Kernel
    }

    pub(super) fn is_reply(&self) -> bool {
        Topic::REPLY.lists(self.name())
            || self.members.iter().any(|it| it.path == "response_length")
    }

    /// Lines up the ends of two versions of a struct that grows at the front.
    pub(super) fn line_up_with(&mut self, new: &Self) {
        if !Topic::GROWS_AT_FRONT.lists(self.name()) {
            return;
        }
        let bits = new.extent.end.saturating_sub(self.extent.end);
        let members = self.members.iter_mut().map(|it| &mut it.span);
        for span in
            members.chain(self.holes.iter_mut().map(|it| &mut it.span)).chain([&mut self.extent])
        {
            *span = span.shifted(bits);
        }
    }

    /// The positions of the members that own bytes: all but the structs, whose members do.
    fn leaves(&self, reserved: bool) -> impl Iterator<Item = usize> + Clone {
        (0..self.members.len()).filter(move |&position| {
            let member = &self.members[position];
            self.reserved[position] == reserved && (!member.has_members || member.field.is_array())
        })
    }

    pub(super) fn live(&self) -> impl Iterator<Item = usize> + Clone {
        self.leaves(false)
    }

    pub(super) fn reserved(&self) -> impl Iterator<Item = usize> + Clone {
        self.leaves(true)
    }

    pub(super) fn live_in(&self, span: Span) -> impl Iterator<Item = usize> + Clone {
        self.live().filter(move |&it| self.members[it].span.overlaps(span))
    }

    /// A member, then each member that holds it.
    pub(super) fn lineage(&self, position: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(position), |&it| self.members[it].parent)
    }

    /// `struct.member`
    pub(super) fn qualify(&self, path: &str) -> String {
        let name = c_name(self.name());
        if path.is_empty() { name } else { format!("{name}.{path}") }
    }

    pub(super) fn site(&self) -> Site<'a> {
        Site::of(self.model, self.item)
    }

    /// The line of a member, or of the one through which this struct has it.
    pub(super) fn site_of(&self, position: usize) -> Site<'a> {
        let own = self.members[position].within.unwrap_or(position);
        Site { line: self.members[own].field.line, ..self.site() }
    }

    pub(super) fn type_of(&self, position: usize) -> String {
        self.model.declare(&self.members[position].field.ty, "")
    }
}

/// `20`, or `20 bit 3`.
pub(super) fn offset(span: Span) -> String {
    match span.start % 8 {
        0 => span.offset().to_string(),
        bit => format!("{} bit {bit}", span.offset()),
    }
}

/// `4 bytes`, or `3 bits`.
pub(super) fn length(span: Span) -> String {
    let (count, unit) = if span.bits().is_multiple_of(8) {
        (span.bits() / 8, "byte")
    } else {
        (span.bits(), "bit")
    };
    format!("{count} {unit}{}", if count == 1 { "" } else { "s" })
}
