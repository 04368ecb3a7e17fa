//! The ways in which subsystems close a list, beyond the plain [sentinel](super::sentinel).
//!
//! An id that is pushed along looks just like a count that grows, so place and value never decide
//! alone: the name must also say nothing but which list it closes.

use super::family::share_an_enum;
use super::knowledge::Topic;
use super::sentinel::is_sentinel;
use super::usage::is_ioctl;
use super::words::{has_word, shared_words, singular, words};
use crate::model::{Model, NamedConstant};
use crate::target::Target;

/// How far a definition in terms of other constants is followed.
const DEPTH: usize = 4;

/// The constants of one header, in order.
pub(super) struct Header<'a> {
    model: &'a Model,
    target: Target,
    pub(super) constants: Vec<NamedConstant<'a>>,
}

fn is_closing_name(name: &str) -> bool {
    has_word(name, Topic::CLOSING_WORD) && !Topic::ID.lists(name)
        || name.ends_with("_ID_SIZE")
        || is_count(&words(name))
}

/// Two underscores mark what is no id: `__ATTR_AFTER_LAST`, but not `__NR_read`.
fn is_private(name: &str) -> bool {
    name.starts_with("__") && !name.contains(char::is_lowercase)
}

/// `NUM_EVENTS`, `NR_FILTERS`, `NUMBER_OF_PORTS`, `NUMHOOKS`
pub(super) fn is_count(words: &[String]) -> bool {
    match words {
        [.., count, plural] if Topic::COUNT_WORD.lists(count) => plural.ends_with('S'),
        [.., count, of, plural] if of == "OF" => {
            Topic::COUNT_WORD.lists(count) && plural.ends_with('S')
        }
        [.., last] => last.starts_with("NUM") && last.ends_with('S'),
        [] => false,
    }
}

impl<'a> Header<'a> {
    pub(super) fn new(model: &'a Model, header: &str, target: Target) -> Self {
        Self { model, target, constants: model.constants_in(header, target).collect() }
    }

    pub(super) fn position(&self, name: &str) -> Option<usize> {
        self.constants.iter().position(|it| it.name == name)
    }

    pub(super) fn closes_a_list(&self, name: &str) -> bool {
        self.closes(name, DEPTH)
    }

    fn closes(&self, name: &str, depth: usize) -> bool {
        let Some(at) = self.position(name) else { return false };
        let it = &self.constants[at];
        let follows = || depth > 0 && it.uses.iter().any(|used| self.closes(used, depth - 1));
        is_sentinel(self.model, self.target, it)
            || is_closing_name(name) && (is_private(name) || follows() || self.ends_its_run(at))
            || self.is_at_private_end(at)
    }

    /// Whether it has the value of a private enumerator that no id follows, whatever that is called.
    /// One that is counted after `X_MAX = __X_NUM - 1` has it too, and so is not in the list.
    fn is_at_private_end(&self, at: usize) -> bool {
        let it = &self.constants[at];
        let list = || self.constants.iter().filter(|other| share_an_enum(other, it));
        let Some(end) = list().rfind(|other| is_private(other.name) && other.is_counted) else {
            return false;
        };
        let is_id =
            |other: &NamedConstant<'_>| other.is_counted && other.integer.value > end.integer.value;
        it.is_counted
            && it.integer.value == end.integer.value
            && !list().any(is_id)
            && list().any(|other| !is_private(other.name))
    }

    fn ends_its_run(&self, at: usize) -> bool {
        let (it, name) = (&self.constants[at], words(self.constants[at].name));
        let is_generic = |word: &&String| {
            Topic::CLOSING_WORD.lists(word)
                || Topic::COUNT_WORD.lists(word)
                || Topic::LIST_NOUN.lists(singular(word))
                || *word == "SIZE"
        };
        let own = if is_count(&name) { &name[..name.len() - 1] } else { &name };
        let stem: Vec<_> = own.iter().filter(|word| !is_generic(word)).collect();
        let tag =
            if it.item.is_named() && it.item.is_tag() { words(&it.item.name) } else { Vec::new() };
        let has_stem = |other: &&NamedConstant<'_>| {
            let other = words(other.name);
            stem.iter()
                .all(|word| other.iter().chain(&tag).any(|it| singular(it) == singular(word)))
        };

        let is_in_list = |other: &&NamedConstant<'_>| match it.item.is_tag() {
            true => std::ptr::eq(other.item, it.item),
            false => has_stem(other),
        };
        let ids = |range: &'_ [NamedConstant<'a>]| {
            let ids = range.iter().filter(is_in_list).filter(|it| {
                !is_closing_name(it.name)
                    || !words(it.name).iter().all(|word| is_generic(&word) || stem.contains(&word))
            });
            ids.copied().collect::<Vec<_>>()
        };
        let (before, after) = (ids(&self.constants[..at]), ids(&self.constants[at + 1..]));
        let Some(last) = before.last() else { return false };
        let names_the_list =
            has_stem(&&before[0]) || before.iter().filter(has_stem).count() * 2 >= before.len();

        let number =
            |it: &NamedConstant<'_>| it.integer.value & if is_ioctl(it.uses) { 0xff } else { -1 };
        let value = it.integer.value;
        let closes = |last: i128| [last, last + 1, last * 2, last * 2 - 1].contains(&value);
        let highest = before.iter().map(number).filter(|&it| it <= value).max();
        // Where `_MIN` is an id, so is `_MAX`. One that is given its value only marks the start.
        let is_opener = |it: &NamedConstant<'_>| {
            let own = words(it.name);
            own.last().is_some_and(|it| Topic::OPENING_WORD.lists(it)) && own.len() <= name.len()
        };
        let has_opening_id = after.iter().any(|other| it.item.is_tag() && is_opener(other))
            || before.iter().any(|it| is_opener(it) && (it.is_counted || before.len() == 1));
        // A list may go on with flags or other names, but not with the next id.
        let goes_on = after.first().is_some_and(|next| {
            next.is_counted || next.uses.is_empty() && number(next) == value + 1
        });
        names_the_list
            && (closes(number(last))
                || before.iter().any(|id| it.uses.iter().any(|it| it == id.name))
                || highest.is_some_and(closes) && after.is_empty())
            && !has_opening_id
            && !goes_on
    }

    /// Whether a macro repeats the value of the unrelated name above it, as `NSIGTRAP` does.
    pub(super) fn repeats_the_last_id(&self, name: &str) -> bool {
        let pair = self.position(name).and_then(|at| self.constants.get(at.checked_sub(1)?..=at));
        pair.is_some_and(|pair| {
            name.starts_with('N')
                && pair[0].integer.value == pair[1].integer.value
                && shared_words(pair[0].name, name) == 0
        })
    }

    /// Whether it is the `X_END` of a range that an `X_START` opens.
    pub(super) fn ends_a_range(&self, name: &str) -> bool {
        name.strip_suffix("_END")
            .is_some_and(|stem| self.position(&format!("{stem}_START")).is_some())
            && self.position(name).is_some_and(|at| !self.constants[at].is_counted)
    }
}
