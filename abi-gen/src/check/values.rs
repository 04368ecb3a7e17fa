//! What it means that a constant has another value.

use super::Sides;
use super::closing::{Header, is_count};
use super::knowledge::Topic;
use super::records::Bounds;
use super::rule::Rule;
use super::shape::Shape;
use super::usage::{has_own_size, ioctl_size, is_ioctl};
use super::versions::names_a_version;
use super::words::{has_word, shared_words, words};
use crate::model::{Model, NamedConstant};

/// A constant on both sides, each among those of its header.
pub(super) struct Change<'s, 'a> {
    pub(super) sides: &'s Sides<'a>,
    pub(super) bounds: &'s Bounds<'a>,
    pub(super) was: &'s NamedConstant<'a>,
    pub(super) is: &'s NamedConstant<'a>,
    pub(super) old: &'s Header<'a>,
    pub(super) new: &'s Header<'a>,
    /// The constants that its header gained.
    pub(super) gained: &'s [NamedConstant<'a>],
    /// Whether a bound is defined in terms of a name.
    pub(super) is_in_bound: &'s dyn Fn(&str, &str) -> bool,
}

impl Change<'_, '_> {
    pub(super) fn rule(&self) -> Rule {
        let Self { was, is, .. } = self;
        let (old, new) = (was.integer.value, is.integer.value);
        let sizes = [was, is].map(|it| it.integer.ty.size(self.sides.target));
        if is_ioctl(is.uses) || is_ioctl(was.uses) {
            if self.is_grown_ioctl() { Rule::IoctlGrew } else { Rule::IoctlChanged }
        } else if sizes[0] == sizes[1] && (old - new).abs() == 1 << (8 * sizes[0].min(8))
            || old < 0 && new - old == 1 << 64
        {
            // `1 << 31` became `1U << 31`, or `-1` became `-1ULL`: the same bits.
            Rule::DeclarationChanged
        } else if self.is_raised_version() {
            Rule::VersionRaised
        } else if new > old && self.is_grown_sentinel() || new < old && self.opens_a_grown_list() {
            Rule::SentinelGrew
        } else if self.is_grown_mask() {
            Rule::MaskGrew
        } else if new > old && (self.sizes_grown_arrays() || self.is_size_of_grown_struct()) {
            Rule::BoundGrew
        } else {
            Rule::ConstantChanged
        }
    }

    /// Whether only the size in it grew, in a subsystem that reads the size from there.
    fn is_grown_ioctl(&self) -> bool {
        let [old, new] = [self.was, self.is].map(|it| it.integer.value);
        let [was, is] = [old, new].map(ioctl_size);
        self.is.uses.iter().any(|name| Topic::SIZED_IOCTL.lists(name))
            && was < is
            && new - old == i128::from(is - was) << 16
    }

    fn is_raised_version(&self) -> bool {
        let Self { was, is, old, new, .. } = self;
        // A lesser part starts again when a greater one rises.
        let has_risen =
            is.integer.value > was.integer.value || has_word(is.name, Topic::LESSER_VERSION);
        (names_a_version(is.name, &is.item.file) || new.is_part_of_a_version(is.name))
            && has_risen
            && !is.is_counted
            && !(old.is_id_among_others(was.name) && new.is_id_among_others(is.name))
    }

    fn is_grown_sentinel(&self) -> bool {
        let Self { was, is, old, new, .. } = self;
        let on_both =
            |test: fn(&Header<'_>, &str) -> bool| test(old, was.name) && test(new, is.name);
        // A macro that moved into the enum that it counted had no list of its own.
        let has_joined = !was.item.is_tag() && is.item.is_tag();
        let range = was.integer.value..=is.integer.value;
        let has_gained = self.gained.iter().any(|it| range.contains(&it.integer.value));
        // BTF does not say how a value came about, so the side that has headers decides.
        if self.sides.is_btf {
            return old.closes_a_list(was.name) || new.closes_a_list(is.name);
        }
        // A figure that was edited by itself counts nothing new.
        let has_cause = is.is_counted || !is.uses.is_empty() || !self.gained.is_empty();
        has_cause && new.closes_a_list(is.name) && (has_joined || old.closes_a_list(was.name))
            || has_gained
                && (!is.item.is_tag() && is_count(&words(is.name))
                    || on_both(|it, name| it.repeats_the_last_id(name))
                    || on_both(|it, name| it.ends_a_range(name)))
    }

    /// Whether `X_MIN` is now the name of a new id, which comes before the others.
    fn opens_a_grown_list(&self) -> bool {
        let Self { was, is, .. } = self;
        let is_new = |name: &String| self.gained.iter().any(|it| it.name == name);
        words(is.name).last().is_some_and(|it| Topic::OPENING_WORD.lists(it))
            && was.uses.len() == 1
            && matches!(is.uses, [only] if is_new(only))
    }

    /// Whether it is a set of flags, and took in or made way for none but new ones.
    fn is_grown_mask(&self) -> bool {
        let Self { was, is, .. } = self;
        let (old, new) = (was.integer.value, is.integer.value);
        let bits = self.gained.iter().map(|flag| match flag.integer.value {
            // It may be the number of a bit.
            number @ 0..64 if is.uses.iter().any(|it| it == flag.name) => number | 1 << number,
            value
                if is.uses.iter().any(|it| it == flag.name)
                    || shared_words(flag.name, is.name) > 0 =>
            {
                value
            }
            _ => 0,
        });
        let new_bits = bits.fold(0, |all, bits| all | bits);
        let is_named = has_word(is.name, Topic::MASK_WORD);
        let is_union = is.uses.len() > 1 && was.uses.iter().all(|it| is.uses.contains(it));
        let is_complement = old < 0 || words(is.name).iter().any(|it| it == "RESERVED");
        let is_one_way =
            if is_complement && is_named { old & new == new } else { old & new == old };
        let follows_a_mask = was.uses == is.uses
            && matches!(is.uses, [only] if has_word(only, Topic::MASK_WORD))
            && new_bits != 0;
        // `(1 << X_COUNT) - 1`
        let follows_a_count =
            was.uses == is.uses && is.uses.iter().any(|it| self.new.closes_a_list(it));
        let has_only_new_bits = (old ^ new) & !new_bits == 0 || follows_a_mask || follows_a_count;
        (is_named || is_union) && is_one_way && has_only_new_bits
    }

    /// Whether it is in the bound of arrays that could grow and of no other, itself or through a macro.
    fn sizes_grown_arrays(&self) -> bool {
        let mut verdicts = self
            .bounds
            .iter()
            .filter(|(bound, _)| (self.is_in_bound)(bound, self.is.name))
            .peekable();
        verdicts.peek().is_some() && verdicts.all(|(_, &could_grow)| could_grow)
    }

    /// `#define ATTR_SIZE sizeof(struct attr)`, for a struct that carries its own size.
    fn is_size_of_grown_struct(&self) -> bool {
        let target = self.sides.target;
        let is_size = |model: &Model, it: &NamedConstant<'_>| {
            let shapes = it
                .uses
                .iter()
                .filter_map(|name| Shape::new(model, model.tag(name, target)?, target, model));
            shapes
                .into_iter()
                .any(|shape| i128::from(shape.size()) == it.integer.value && has_own_size(&shape))
        };
        is_size(self.sides.old, self.was) && is_size(self.sides.new, self.is)
    }
}
