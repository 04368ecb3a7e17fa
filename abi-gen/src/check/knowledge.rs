//! What no header states: see `data/checker`.

use std::collections::HashMap;
use std::sync::LazyLock;

use crate::data;

static TOPICS: LazyLock<HashMap<&str, Vec<&str>>> = LazyLock::new(|| {
    let entries = data::entries(include_str!("../../data/checker"));
    entries.into_iter().map(|mut words| (words.remove(0), words)).collect()
});

/// A list of names in the data.
#[derive(Clone, Copy)]
pub(super) struct Topic(&'static str);

impl Topic {
    pub(super) const RESERVED_WORD: Self = Self("reserved-word");
    pub(super) const RESERVED_MEMBER: Self = Self("reserved-member");
    pub(super) const SENTINEL_WORD: Self = Self("sentinel-word");
    pub(super) const SENTINEL_NOUN: Self = Self("sentinel-noun");
    pub(super) const OPENING_WORD: Self = Self("opening-word");
    pub(super) const ID: Self = Self("id");
    pub(super) const STRIDED: Self = Self("strided");
    pub(super) const FOLLOWED: Self = Self("followed");
    pub(super) const REPLY: Self = Self("reply");
    pub(super) const GROWS_AT_FRONT: Self = Self("grows-at-front");
    pub(super) const MASK_MEMBER: Self = Self("mask-member");
    pub(super) const EXTENSIBLE: Self = Self("extensible");
    pub(super) const FILLER_WORD: Self = Self("filler-word");
    pub(super) const CLOSING_WORD: Self = Self("closing-word");
    pub(super) const LIST_NOUN: Self = Self("list-noun");
    pub(super) const VERSION_WORD: Self = Self("version-word");
    pub(super) const LESSER_VERSION: Self = Self("lesser-version");
    pub(super) const VERSION_PART: Self = Self("version-part");
    pub(super) const MASK_WORD: Self = Self("mask-word");
    pub(super) const FLAG_WORD: Self = Self("flag-word");
    pub(super) const NO_FLAG: Self = Self("no-flag");
    pub(super) const QUANTITY: Self = Self("quantity");
    pub(super) const SIZED_IOCTL: Self = Self("sized-ioctl");
    pub(super) const SIZE_MEMBER: Self = Self("size-member");
    pub(super) const SIZE_PARAMETER: Self = Self("size-parameter");
    pub(super) const COUNT_WORD: Self = Self("count-word");
    pub(super) const VERSIONED_THING: Self = Self("versioned-thing");
    pub(super) const MEASURE: Self = Self("measure");
    pub(super) const STRIDE_MEMBER: Self = Self("stride-member");
    pub(super) const RESERVED_ARRAY: Self = Self("reserved-array");

    /// Whether `name` is listed under this topic.
    pub(super) fn lists(self, name: &str) -> bool {
        TOPICS[self.0].iter().any(|pattern| matches(pattern, name))
    }
}

fn matches(pattern: &str, name: &str) -> bool {
    match (pattern.strip_prefix('*'), pattern.strip_suffix('*')) {
        (Some(end), Some(_)) => name.contains(&end[..end.len() - 1]),
        (Some(end), None) => name.ends_with(end),
        (None, Some(start)) => name.starts_with(start),
        (None, None) => name == pattern,
    }
}

/// Whether a member of this name carries nothing. A bitfield without a name carries nothing.
pub(crate) fn is_reserved(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let mut words = name.split('_').filter(|word| !word.is_empty());
    let is_reserved = |word: &str| {
        Topic::RESERVED_WORD.lists(word.trim_end_matches(|it: char| it.is_ascii_digit()))
    };
    let is_numbering = |word: &str| {
        let is_hex = word.bytes().all(|it| it.is_ascii_hexdigit())
            && word.bytes().any(|it| it.is_ascii_digit());
        is_hex || word.len() == 1 || matches!(word, "at" | "bits" | "bytes" | "for" | "use")
    };
    name.starts_with('#')
        || words.next().is_some_and(is_reserved)
            && words.all(|it| is_numbering(it) || is_reserved(it))
        || Topic::RESERVED_MEMBER.lists(name.trim_end_matches(|it: char| it.is_ascii_digit()))
}

/// Whether a member only fills room, under its struct's prefix. A lone `tfc_pad` may be a number.
pub(super) fn is_filler(name: &str, is_array: bool) -> bool {
    if is_array && Topic::RESERVED_ARRAY.lists(name.trim_start_matches('_')) {
        return true;
    }
    let last = name.rsplit('_').next().unwrap_or(name).to_ascii_lowercase();
    match last.trim_end_matches(|it: char| it.is_ascii_digit()) {
        "res" | "future" => false,
        word if Topic::FILLER_WORD.lists(word) => is_array || word != last,
        word => Topic::RESERVED_WORD.lists(word),
    }
}

#[cfg(test)]
mod tests {
    use super::is_reserved;

    #[test]
    fn reserved_members_are_told_from_live_ones() {
        for name in
            ["reserved", "rsvd20", "reserved_1e0", "__pad", "pad_3", "cmd_hdr_reserved", "#0"]
        {
            assert!(is_reserved(name), "{name}");
        }
        for name in ["reserved_lkey", "tfc_pad", "pad_count", "res_id", "response", "resv_face"] {
            assert!(!is_reserved(name), "{name}");
        }
    }
}
