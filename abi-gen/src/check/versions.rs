//! Tells a version number, which may rise, from a value that binaries must agree on.

use super::closing::Header;
use super::knowledge::Topic;
use super::words::{has_word, shared_words, words};

/// `X_VERSION`, `X_VERSION_MINOR` and `X_API_LEVEL` do. `X_VERSION_MIN` sets a floor, and `X_MINOR`
/// may be a device's.
pub(super) fn names_a_version(name: &str, header: &str) -> bool {
    let words = words(name);
    let is_part =
        |word: &&String| Topic::LESSER_VERSION.lists(word) || Topic::VERSION_PART.lists(word);
    let parts = words.iter().rev().take_while(is_part).count();
    let is_version = words.iter().rev().nth(parts).is_some_and(|word| {
        Topic::VERSION_WORD.lists(word) || parts > 0 && Topic::VERSIONED_THING.lists(word)
    });
    // libibverbs refuses a device whose ABI version it does not know.
    is_version && !(header.starts_with("rdma/") && name.ends_with("ABI_VERSION"))
}

impl Header<'_> {
    /// Whether it is one of `X_MAJOR`, `X_MINOR` and `X_PATCHLEVEL`. A device has only the first two.
    pub(super) fn is_part_of_a_version(&self, name: &str) -> bool {
        let Some((stem, last)) = name.rsplit_once('_') else { return false };
        let has = |part: &str| self.position(&format!("{stem}_{part}")).is_some();
        (last == "MAJOR" || Topic::LESSER_VERSION.lists(last))
            && has("MINOR")
            && ["PATCH", "PATCHLEVEL", "MICRO", "SUBLEVEL"].into_iter().any(has)
    }

    /// Whether it is an id among others, as `CMD_VERSION` is: a neighbour's value is one away.
    pub(super) fn is_id_among_others(&self, name: &str) -> bool {
        let at = self.position(name).unwrap_or_default();
        let are_consecutive = |first: Option<usize>| {
            let Some([a, b]) = first.and_then(|it| self.constants.get(it..it + 2)) else {
                return false;
            };
            shared_words(a.name, b.name) > 0
                && a.item.is_tag() == b.item.is_tag()
                && has_word(a.name, Topic::VERSION_WORD) != has_word(b.name, Topic::VERSION_WORD)
                && a.integer.value + 1 == b.integer.value
        };
        are_consecutive(at.checked_sub(1)) || are_consecutive(Some(at))
    }
}
