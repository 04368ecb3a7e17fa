//! What is wrong with a header's constants in themselves, and whether that is news.

use super::finding::{Findings, Site};
use super::knowledge::Topic;
use super::rule::Rule;
use super::words::{has_word, shared_words, singular, words};
use crate::model::{BodyKind, Def, Item, Model, NamedConstant, Scalar, Type};
use crate::target::Target;

struct Hazard<'a> {
    rule: Rule,
    name: &'a str,
    line: u32,
    /// The constant that it clashes with.
    other: Option<&'a str>,
    text: String,
}

/// Reports the hazards of a header of `new` that `old` did not have, wherever it had those names.
pub(super) fn check(
    old: Option<(&Model, &[&str])>,
    new: &Model,
    header: &str,
    target: Target,
    findings: &mut Findings,
) {
    let found = hazards(new, header, target);
    let (old, old_headers) = old.filter(|_| !found.is_empty()).unzip();
    let sides =
        old.into_iter().flat_map(|old| old_headers.into_iter().flatten().map(move |it| (old, *it)));
    let known: Vec<_> =
        sides.clone().flat_map(|(old, header)| hazards(old, header, target)).collect();
    // A snapshot of format 1 does not say why a macro has no value.
    let was_unread = |name| {
        let mut items = sides.clone().flat_map(|(old, header)| old.items_in(header));
        items.any(|it| it.name == name && it.def == Def::Macro && it.body.is_none())
    };
    for Hazard { rule, name, line, other, text } in found {
        let is_known = |it: &Hazard<'_>| {
            it.rule == rule
                && ((it.name, it.other) == (name, other)
                    || (it.other, Some(it.name)) == (Some(name), other))
        };
        if !known.iter().any(is_known) && !was_unread(name) {
            let site = Site { model: new, header, line };
            findings.add(target, rule, name.to_owned(), site, format!("`{name}` {text}"));
        }
    }
}

fn hazards<'a>(model: &'a Model, header: &str, target: Target) -> Vec<Hazard<'a>> {
    let constants: Vec<_> = model.constants_in(header, target).collect();
    let items = || model.items_in(header).iter().filter(|it| it.targets.contains(target));
    let mut hazards = Vec::new();
    for (at, it) in constants.iter().enumerate() {
        let mut add = |rule, other, text| {
            hazards.push(Hazard { rule, name: it.name, line: it.line, other, text })
        };
        if let Some(other) = collision(&constants, at) {
            add(Rule::FlagCollision, Some(other), format!("has the same bit as `{other}`"));
        }
        if is_extended_top_bit(it)
            && let Some(mask) = wide_mask(&constants, at, items(), target)
        {
            add(
                Rule::SignedFlag,
                None,
                format!("is a negative int, so beside `{mask}` it sets bits 31 to 63"),
            );
        }
    }
    for item in items() {
        // An ioctl's struct may be another architecture's.
        if let Some(BodyKind::Lacks(missing)) = item.body.as_ref().map(|it| &it.kind)
            && !missing.contains(' ')
        {
            let text = format!("needs `{missing}`, which user space does not have");
            hazards.push(Hazard {
                rule: Rule::MacroUndefined,
                name: &item.name,
                line: item.line,
                other: None,
                text,
            });
        }
    }
    hazards
}

/// The unbroken run around a constant whose names start with its first `shared` words.
fn run<'s, 'a>(
    constants: &'s [NamedConstant<'a>],
    at: usize,
    shared: usize,
) -> &'s [NamedConstant<'a>] {
    let it = &constants[at];
    let belongs = |other: &&NamedConstant<'_>| {
        let is_same_list =
            std::ptr::eq(other.item, it.item) || !other.item.is_tag() && !it.item.is_tag();
        is_same_list && shared_words(other.name, it.name) >= shared
    };
    let before = constants[..at].iter().rev().take_while(belongs).count();
    &constants[at - before..at + constants[at..].iter().take_while(belongs).count()]
}

/// Whether its name says that it is about flags, or a quantity, and not a flag itself.
fn is_summary(it: &NamedConstant<'_>) -> bool {
    words(it.name).last().is_some_and(|it| Topic::NoFlag.lists(it))
}

/// The earlier flag of its family that has the same bit, and is not declared as another name for it.
fn collision<'a>(constants: &[NamedConstant<'a>], at: usize) -> Option<&'a str> {
    let it = &constants[at];
    let earlier =
        (0..at).rev().take_while(|&other| shared_words(constants[other].name, it.name) > 0);
    let mut twins = earlier.filter(|&other| constants[other].integer.value == it.integer.value);
    let twin = twins.find(|&other| !is_summary(&constants[other])).filter(|_| !is_summary(it))?;
    let (other, shared) = (&constants[twin], shared_words(constants[twin].name, it.name));
    let family = run(constants, at, shared);
    let is_derived = |it: &NamedConstant<'_>| {
        it.uses.iter().any(|used| family.iter().any(|it| it.name == used && !is_summary(it)))
    };

    // What follows the shared words may name a family of its own, or a quantity.
    let is_apart = |at: usize| {
        let rest = &words(constants[at].name)[shared..];
        let leads_a_family =
            |word: &String| matches!(&**word, "F" | "FLAG") || Topic::Quantity.lists(word);
        rest.is_empty()
            || rest.iter().any(leads_a_family)
            || shared == 1 && run(constants, at, 2).len() > 1
    };
    let is_in_run = family.iter().any(|it| it.name == other.name);
    if is_derived(it) || is_derived(other) || is_apart(at) || is_apart(twin) || !is_in_run {
        return None;
    }

    let flags = family.iter().filter(|it| !is_derived(it) && !is_summary(it));
    let mut values: Vec<_> = flags.map(|it| it.integer.value).collect();
    let count = values.len();
    values.sort_unstable();
    values.dedup();
    let is_bit = |value: &i128| (*value as u64).is_power_of_two() || *value == i32::MIN.into();
    let are_bits = is_bit(&it.integer.value) && values.iter().all(|it| *it == 0 || is_bit(it));
    // 0, 1 and 2 may as well be ids.
    let is_telling =
        values.len() > 1 && values.iter().any(|&it| it > 2) || has_word(it.name, Topic::FlagWord);
    let is_numbered = matches!(&*words(it.name)[shared - 1], "F" | "BIT");
    // Families that share a prefix each start again from the lowest bit.
    let is_lowest = values.iter().find(|&&it| it != 0) == Some(&it.integer.value);
    let goes_on = family.last().is_some_and(|last| last.name != it.name);
    let starts_again =
        count - values.len() > 1 || is_lowest && (values[0] == 0 || goes_on && twin + 1 != at);
    ((are_bits && is_telling || is_numbered) && !starts_again).then_some(other.name)
}

fn is_extended_top_bit(it: &NamedConstant<'_>) -> bool {
    let negative = i128::from(i32::MIN);
    [negative, negative + (1 << 64)].contains(&it.integer.value)
        && !it.uses.iter().any(|it| it.ends_with("_MIN"))
        && !is_summary(it)
}

/// The 64-bit flag of its family, or else the 64-bit member that its name says it is for.
fn wide_mask<'a>(
    constants: &[NamedConstant<'a>],
    at: usize,
    items: impl Iterator<Item = &'a Item>,
    target: Target,
) -> Option<String> {
    let it = &constants[at];
    let near = [at.wrapping_sub(1), at + 1]
        .map(|other| constants.get(other).map_or(0, |other| shared_words(other.name, it.name)));
    let family = run(constants, at, near[0].max(near[1]).clamp(1, 2));
    let is_wide = |it: &&NamedConstant<'_>| {
        it.integer.value >> 32 > 0 || matches!(it.integer.ty, Scalar::U64 | Scalar::I64)
    };
    if let Some(wide) = family.iter().filter(|other| other.name != it.name).find(is_wide) {
        return Some(wide.name.to_owned());
    }
    let own = words(it.name);
    let likeness = |name: &str| {
        words(&name.replace('.', "_"))
            .iter()
            .filter(|word| own.iter().any(|it| singular(it) == singular(word)))
            .count()
    };
    let masks = items.flat_map(|item| {
        let fields = item.record().into_iter().flat_map(|record| &record.fields);
        let masks = fields.filter(|it| {
            matches!(it.ty, Type::Scalar(_))
                && words(&it.name).iter().any(|it| Topic::FlagWord.lists(singular(it)))
        });
        masks.map(move |field| {
            (
                2 * likeness(&field.name) + likeness(&item.name),
                field.span[target].bits() < 64,
                item,
                field,
            )
        })
    });
    // Where a narrow member fits as well, it is given the benefit of the doubt.
    let (_, is_narrow, item, field) =
        masks.max_by_key(|&(likeness, is_narrow, ..)| (likeness, is_narrow))?;
    (!is_narrow).then(|| format!("{}.{}", crate::model::c_name(&item.name), field.name))
}
