//! Finds two flags of one family on one bit.
//!
//! Equal values are common in a header, so the family must be told by structure: its names start
//! alike or share an enum, its values are bits, and it does not start again from the lowest one.

use std::collections::HashSet;

use super::family::{is_flag_marker, is_summary, run, share_an_enum};
use super::knowledge::Topic;
use super::words::{has_word, shared_words, words};
use crate::model::NamedConstant;

/// The earlier flag that has the bit of the constant at `at`, and is not declared as its other name.
pub(super) fn collision<'a>(constants: &[NamedConstant<'a>], at: usize) -> Option<&'a str> {
    let it = &constants[at];
    if !is_bit(it.integer.value) && !it.name.contains("F_") && !it.name.contains("BIT") {
        return None;
    }
    let is_twin = |&other: &usize| {
        let other = &constants[other];
        other.integer.value == it.integer.value
            && (share_an_enum(other, it) || shared_words(other.name, it.name) > 0)
    };
    let mut twins = (0..at).rev().filter(is_twin).peekable();
    let nearest = *twins.peek().filter(|_| is_flag_like(it))?;
    if (Pair { constants, at, twin: nearest }).breaks_a_rising_run() {
        return Some(constants[nearest].name);
    }
    let twin = twins.find(|&other| is_flag_like(&constants[other]))?;
    let pair = Pair { constants, at, twin };
    let mut shared = shared_words(constants[twin].name, it.name);
    // `REPORT_DIR_FID` and `REPORT_DIR_NAME` alone are no family, but may be in `REPORT_`'s.
    if shared > 1 && pair.family(shared)?.len() == 2 && !has_word(it.name, Topic::FLAG_WORD) {
        shared -= 1;
    }
    pair.collides(shared).then_some(constants[twin].name)
}

fn ends_in_bit(it: &NamedConstant<'_>) -> bool {
    it.name.ends_with("_BIT")
}

fn is_flag_like(it: &NamedConstant<'_>) -> bool {
    !is_summary(it) || ends_in_bit(it)
}

fn is_bit(value: i128) -> bool {
    (value as u64).is_power_of_two() || value == i32::MIN.into()
}

/// Two constants of equal value, by their positions among those of their header.
struct Pair<'s, 'a> {
    constants: &'s [NamedConstant<'a>],
    at: usize,
    twin: usize,
}

impl<'s, 'a> Pair<'s, 'a> {
    /// The flags that start with their first `shared` words, unless the two are of different lists.
    fn family(&self, shared: usize) -> Option<Vec<&'s NamedConstant<'a>>> {
        let (it, twin) = (&self.constants[self.at], &self.constants[self.twin]);
        let mut family: Vec<_> = run(self.constants, self.at, shared).iter().collect();
        if !family.iter().any(|it| it.name == twin.name) {
            // Other lines may interrupt a family, if its prefix says that it is one of flags.
            let names_flags =
                words(it.name)[..shared].last().is_some_and(|it| Topic::FLAG_WORD.lists(it));
            if !names_flags || it.item.is_tag() && twin.item.is_tag() {
                return None;
            }
            let has_prefix =
                |other: &&NamedConstant<'_>| shared_words(other.name, it.name) >= shared;
            family = self.constants.iter().filter(has_prefix).collect();
        }
        let names: HashSet<_> =
            family.iter().filter(|it| is_flag_like(it)).map(|it| it.name).collect();
        let is_derived = |it: &NamedConstant<'_>| it.uses.iter().any(|it| names.contains(&**it));
        let is_bit_number = ends_in_bit(it);
        family.retain(|it| {
            names.contains(it.name) && !is_derived(it) && ends_in_bit(it) == is_bit_number
        });
        let has = |name| family.iter().any(|it| it.name == name);
        (has(it.name) && has(twin.name)).then_some(family)
    }

    /// Whether what follows the shared words names a family of its own, or a quantity.
    fn stands_apart(&self, at: usize, shared: usize) -> bool {
        let name = words(self.constants[at].name);
        let (prefix, rest) = name.split_at(shared);
        let is_quantity = |word: &String| Topic::QUANTITY.lists(word);
        let is_marked = prefix.iter().any(|word| is_flag_marker(word));
        rest.is_empty()
            || rest.iter().any(|word| is_flag_marker(word))
            || !is_marked && name.iter().any(is_quantity)
            || shared < 2 && run(self.constants, at, shared + 1).len() > 1
    }

    /// Whether it closes or interrupts a run of rising bits, with one from the midst of that run.
    /// This needs no family, so it also works where several lists share one prefix.
    fn breaks_a_rising_run(&self) -> bool {
        let (it, twin) = (&self.constants[self.at], &self.constants[self.twin]);
        let rises = |pair: &[NamedConstant<'_>]| {
            let [a, b] = [0, 1].map(|at| pair[at].integer.value);
            is_bit(a) && is_bit(b) && a < b && shared_words(pair[0].name, it.name) > 0
        };
        let before = &self.constants[..self.at];
        let start = before.len() - 1 - before.windows(2).rev().take_while(|it| rises(it)).count();
        let run = &before[start..];
        let prefix = run.iter().map(|other| shared_words(other.name, twin.name)).min();
        // A new list stands further off than the flags do, or goes on under a longer prefix.
        let gap = |a: &NamedConstant<'_>, b: &NamedConstant<'_>| b.line.abs_diff(a.line);
        let widest_gap = run.windows(2).map(|pair| gap(&pair[0], &pair[1])).max();
        let opens_a_list = run.last().map(|last| gap(last, it)) > widest_gap
            || self.constants.get(self.at + 1).is_some_and(|next| {
                shared_words(next.name, it.name) > shared_words(twin.name, it.name)
                    || next.integer.value == 2 * it.integer.value && self.twin + 1 != self.at
            });
        let is_derived = it.uses.iter().any(|used| run.iter().any(|other| other.name == used));
        run.len() >= 3
            && self.twin > start
            && prefix.is_some_and(|words| words > 0 && shared_words(it.name, twin.name) >= words)
            && !(opens_a_list || is_derived || has_word(it.name, Topic::QUANTITY))
    }

    fn collides(&self, shared: usize) -> bool {
        let it = &self.constants[self.at];
        let Some(family) = self.family(shared) else { return false };
        if self.stands_apart(self.at, shared) || self.stands_apart(self.twin, shared) {
            return false;
        }
        let mut values: Vec<_> = family.iter().map(|it| it.integer.value).collect();
        values.sort_unstable();
        let repeated: Vec<_> =
            values.windows(2).filter(|it| it[0] == it[1]).map(|it| it[0]).collect();
        values.dedup();

        // A few values may join two flags, but in a list of ids most would.
        let bits: Vec<_> = values.iter().copied().filter(|&it| is_bit(it)).collect();
        let all_bits = bits.iter().fold(0, |all, bit| all | bit);
        let others: Vec<_> = values.iter().filter(|&&it| it != 0 && !is_bit(it)).collect();
        let are_bits = is_bit(it.integer.value)
            && others.len() * 4 < bits.len()
            && others.iter().all(|&it| it & !all_bits == 0);
        // 0, 1 and 2 may as well be ids.
        let is_telling = bits.len() > 1 && bits.iter().any(|&it| it > 2)
            || shared > 0 && has_word(it.name, Topic::FLAG_WORD);
        let are_bit_numbers = match &words(it.name)[..shared] {
            [.., last] if matches!(&**last, "F" | "BIT") => true,
            _ => ends_in_bit(it) && values.len() > 3,
        };

        // Families that share a prefix each start again from the lowest bit.
        let lowest = values.iter().copied().find(|&it| it != 0);
        let repeats_lowest = repeated.iter().any(|&it| it == 0 || Some(it) == lowest);
        let goes_on = family.last().is_some_and(|last| last.name != it.name);
        let may_open_a_family = words(it.name).len() > shared + 1;
        let starts_again = match repeated.len() {
            1 => {
                lowest == Some(it.integer.value)
                    && (values[0] == 0
                        || (goes_on || may_open_a_family) && self.twin + 1 != self.at)
            }
            2 => repeats_lowest || values.len() < 4,
            _ => true,
        };
        (are_bits && is_telling || are_bit_numbers) && !starts_again
    }
}
