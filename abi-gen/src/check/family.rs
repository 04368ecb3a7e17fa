//! The family of a constant: those that its name and its place say it belongs with.

use super::knowledge::Topic;
use super::words::{shared_words, words};
use crate::model::NamedConstant;

/// Whether both are enumerators of one enum.
pub(super) fn share_an_enum(a: &NamedConstant<'_>, b: &NamedConstant<'_>) -> bool {
    a.item.is_tag() && std::ptr::eq(a.item, b.item)
}

/// The unbroken run around a constant whose names start with its first `shared` words.
pub(super) fn run<'s, 'a>(
    constants: &'s [NamedConstant<'a>],
    at: usize,
    shared: usize,
) -> &'s [NamedConstant<'a>] {
    let it = &constants[at];
    let belongs = |other: &&NamedConstant<'_>| {
        let is_same_list = share_an_enum(other, it) || !other.item.is_tag() && !it.item.is_tag();
        is_same_list && shared_words(other.name, it.name) >= shared
    };
    let before = constants[..at].iter().rev().take_while(belongs).count();
    &constants[at - before..at + constants[at..].iter().take_while(belongs).count()]
}

/// Whether its name says that it is about flags, or is a quantity, and is no flag itself.
pub(super) fn is_summary(it: &NamedConstant<'_>) -> bool {
    let mut name = words(it.name);
    // `X_END_V2`
    name.pop_if(|word| word.strip_prefix('V').is_some_and(|it| it.parse::<u8>().is_ok()));
    match &name[..] {
        [.., marker, last] if is_flag_marker(marker) && Topic::MEASURE.lists(last) => false,
        [.., last] => Topic::NO_FLAG.lists(last) || Topic::MEASURE.lists(last),
        [] => false,
    }
}

/// The word after which a name is a flag's: `ATTR_F_SIZE` is no size.
pub(super) fn is_flag_marker(word: &str) -> bool {
    matches!(word, "F" | "FLAG")
}
