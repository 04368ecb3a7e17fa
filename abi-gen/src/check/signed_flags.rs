//! Finds a flag that is a negative `int`, and meets a 64-bit mask.

use super::family::{is_summary, run};
use super::knowledge::Topic;
use super::words::{shared_words, singular, words};
use crate::model::{Item, NamedConstant, Scalar, Type, c_name};
use crate::target::Target;

/// The 64-bit flag or member beside which the constant at `at` would be extended by its sign.
pub(super) fn extending_mask<'a>(
    constants: &[NamedConstant<'a>],
    at: usize,
    items: impl Iterator<Item = &'a Item>,
    target: Target,
) -> Option<String> {
    let it = Some(&constants[at]).filter(|it| is_shifted_into_sign(it))?;
    wide_relative(constants, at, target).or_else(|| wide_member(it, items, target))
}

/// `1 << 31` or `3 << 30`, also where an enum has widened it already. An error code is not.
fn is_shifted_into_sign(it: &NamedConstant<'_>) -> bool {
    let value = it.integer.value as i64;
    (i64::from(i32::MIN)..0).contains(&value)
        && value.trailing_zeros() >= 28
        && !it.uses.iter().any(|it| it.ends_with("_MIN"))
        && !is_summary(it)
}

fn wide_relative(constants: &[NamedConstant<'_>], at: usize, target: Target) -> Option<String> {
    let it = &constants[at];
    let neighbours = [at.wrapping_sub(1), at + 1].into_iter().filter_map(|at| constants.get(at));
    let shared = neighbours.clone().map(|other| shared_words(other.name, it.name)).max()?;
    let is_wide = |other: &&NamedConstant<'_>| {
        // `1UL` is often written for 32 bits, so it counts only right beside the flag.
        let is_near = neighbours.clone().any(|near| near.name == other.name);
        other.name != it.name
            && other.integer.ty.size(target) == 8
            && (is_near || other.integer.ty != Scalar::Ulong || other.integer.value >> 32 > 0)
    };
    let wide = run(constants, at, shared.clamp(1, 2)).iter().find(is_wide)?;
    Some(wide.name.to_owned())
}

/// The member whose name is most like the flag's, if that has 64 bits.
fn wide_member<'a>(
    flag: &NamedConstant<'_>,
    items: impl Iterator<Item = &'a Item>,
    target: Target,
) -> Option<String> {
    let own = words(flag.name);
    let likeness = |name: &str| {
        let is_own = |word: &&String| own.iter().any(|it| singular(it) == singular(word));
        words(&name.replace('.', "_")).iter().filter(is_own).count()
    };
    let may_hold_it = |name: &str| {
        let name = words(name);
        name.iter().any(|it| Topic::FLAG_WORD.lists(singular(it))) || name.first() == own.first()
    };
    let mut candidates = Vec::new();
    for item in items {
        for field in item.record().into_iter().flat_map(|record| &record.fields) {
            if matches!(field.ty, Type::Scalar(_)) && may_hold_it(&field.name) {
                let score = 2 * likeness(&field.name) + likeness(&item.name);
                candidates.push((score, field.span[target].bits() < 64, item, field));
            }
        }
    }
    // Where a narrow member fits as well, it is given the benefit of the doubt.
    let (_, is_narrow, item, field) =
        candidates.into_iter().max_by_key(|&(score, is_narrow, ..)| (score, is_narrow))?;
    (!is_narrow).then(|| format!("{}.{}", c_name(&item.name), field.name))
}
