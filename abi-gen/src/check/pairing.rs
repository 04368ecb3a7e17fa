//! Which member of the new struct each live member of the old one became.

use std::collections::HashMap;
use std::hash::Hash;

use super::shape::Shape;
use crate::model::{Family, Member, Type};

pub(super) struct Pairing {
    /// For each old member, the new one.
    pub(super) successor: Vec<Option<usize>>,
    /// For each new member, whether it is a successor.
    pub(super) is_taken: Vec<bool>,
}

impl Pairing {
    /// Names are the best evidence and offsets the next: a swap is two moves, not two renames.
    pub(super) fn new<'s>(old: &'s Shape<'_>, new: &'s Shape<'_>) -> Self {
        let mut pairing = Self {
            successor: vec![None; old.members.len()],
            is_taken: vec![false; new.members.len()],
        };
        let any = |_: &Self, _| true;
        // A member of another view of a union is another member, whatever its name or place.
        let unaliased = |pairing: &Self, it| !pairing.is_aliased(old, new, it);
        pairing.pair_by(old, new, |it| it.path.as_str(), any);
        pairing.pair_by(old, new, |it| (it.field.name.as_str(), it.span), any);
        pairing.pair_by(
            old,
            new,
            |it| it.field.name.as_str(),
            |pairing, it| old.members[it].within.is_none() && unaliased(pairing, it),
        );
        pairing.pair_by(old, new, |it| (it.holder_path(), it.span, it.field.is_array()), any);
        pairing.pair_by(old, new, |it| (it.span, it.field.is_array()), unaliased);
        pairing.pair_by(old, new, |it| it.span, unaliased);
        pairing
    }

    fn pair_by<'s, 'a, K: Hash + Eq>(
        &mut self,
        old: &'s Shape<'a>,
        new: &'s Shape<'a>,
        key: impl Fn(&'s Member<'a>) -> K,
        may_pair: impl Fn(&Self, usize) -> bool,
    ) {
        let mut free: HashMap<K, Vec<usize>> = HashMap::new();
        for position in new.live().filter(|&it| !self.is_taken[it]) {
            free.entry(key(&new.members[position])).or_default().push(position);
        }
        for position in old.live() {
            if self.successor[position].is_none()
                && let Some(candidates) = free.get_mut(&key(&old.members[position]))
                && !candidates.is_empty()
                && may_pair(self, position)
            {
                let successor = candidates.remove(0);
                self.successor[position] = Some(successor);
                self.is_taken[successor] = true;
            }
        }
    }

    /// Whether an old member is still where it was.
    pub(super) fn stays(&self, old: &Shape<'_>, new: &Shape<'_>, position: usize) -> bool {
        self.successor[position]
            .is_some_and(|it| new.members[it].span.start == old.members[position].span.start)
    }

    /// Whether an old member shared its bytes with another view that is still there.
    pub(super) fn is_aliased(&self, old: &Shape<'_>, new: &Shape<'_>, position: usize) -> bool {
        let is_other_view = |other| old.lineage(position).all(|it| it != other);
        old.live_in(old.members[position].span)
            .any(|it| is_other_view(it) && self.stays(old, new, it))
    }
}

/// Finds members of one shape in the other by path.
pub(super) struct Counterparts<'s, 'a> {
    shape: &'s Shape<'a>,
    others: HashMap<&'s str, &'s Member<'a>>,
}

impl<'s, 'a> Counterparts<'s, 'a> {
    pub(super) fn new(shape: &'s Shape<'a>, other: &'s Shape<'a>) -> Self {
        Self { shape, others: other.members.iter().map(|it| (it.path.as_str(), it)).collect() }
    }

    pub(super) fn of(&self, position: usize) -> Option<&'s Member<'a>> {
        self.others.get(self.shape.members[position].path.as_str()).copied()
    }

    /// The member above this one that has the same named struct as its type on both sides. What
    /// changed inside that struct is reported once, at the struct itself.
    pub(super) fn seal(&self, position: usize) -> Option<usize> {
        let holder = self.shape.members[position].within?;
        let ty = self.shape.members[holder].field.ty.element();
        let Type::Record(name) = ty else { return None };
        let is_checked =
            self.shape.model.definitions(name).all(|it| it.family() != Family::Foreign);
        (is_checked && self.of(holder)?.field.ty.element() == ty).then_some(holder)
    }

    /// The outermost member, from this one up, that the other side lacks.
    pub(super) fn outermost_unmatched(&self, position: usize) -> usize {
        self.shape.lineage(position).filter(|&it| self.of(it).is_none()).last().unwrap_or(position)
    }
}
