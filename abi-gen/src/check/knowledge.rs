//! What no header states: see `data/checker`.

use std::collections::HashMap;
use std::sync::LazyLock;

use crate::data;

static TOPICS: LazyLock<HashMap<&str, Vec<&str>>> = LazyLock::new(|| {
    let entries = data::entries(include_str!("../../data/checker"));
    entries.into_iter().map(|mut words| (words.remove(0), words)).collect()
});

#[derive(Clone, Copy)]
pub(super) enum Topic {
    ReservedWord,
    ReservedMember,
    SentinelWord,
    SentinelNoun,
    OpeningWord,
    Id,
    Strided,
    Followed,
    Reply,
    GrowsAtFront,
    MaskMember,
    Extensible,
    FillerWord,
    ClosingWord,
    ListNoun,
    VersionWord,
    LesserVersion,
    VersionPart,
    MaskWord,
    FlagWord,
    NoFlag,
    Quantity,
    SizedIoctl,
    SizeMember,
    SizeParameter,
}

impl Topic {
    /// Whether `name` is listed under this topic.
    pub(super) fn lists(self, name: &str) -> bool {
        let topic = match self {
            Self::ReservedWord => "reserved-word",
            Self::ReservedMember => "reserved-member",
            Self::SentinelWord => "sentinel-word",
            Self::SentinelNoun => "sentinel-noun",
            Self::OpeningWord => "opening-word",
            Self::Id => "id",
            Self::Strided => "strided",
            Self::Followed => "followed",
            Self::Reply => "reply",
            Self::GrowsAtFront => "grows-at-front",
            Self::MaskMember => "mask-member",
            Self::Extensible => "extensible",
            Self::FillerWord => "filler-word",
            Self::ClosingWord => "closing-word",
            Self::ListNoun => "list-noun",
            Self::VersionWord => "version-word",
            Self::LesserVersion => "lesser-version",
            Self::VersionPart => "version-part",
            Self::MaskWord => "mask-word",
            Self::FlagWord => "flag-word",
            Self::NoFlag => "no-flag",
            Self::Quantity => "quantity",
            Self::SizedIoctl => "sized-ioctl",
            Self::SizeMember => "size-member",
            Self::SizeParameter => "size-parameter",
        };
        TOPICS[topic].iter().any(|pattern| matches(pattern, name))
    }
}

fn matches(pattern: &str, name: &str) -> bool {
    let core = pattern.trim_matches('*');
    match (pattern.starts_with('*'), pattern.ends_with('*')) {
        (true, true) => name.contains(core),
        (true, false) => name.ends_with(core),
        (false, true) => name.starts_with(core),
        (false, false) => name == core,
    }
}

/// Whether a member of this name carries nothing. A bitfield without a name carries nothing.
pub(crate) fn is_reserved(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let mut words = name.split('_').filter(|word| !word.is_empty());
    let is_reserved = |word: &str| {
        Topic::ReservedWord.lists(word.trim_end_matches(|it: char| it.is_ascii_digit()))
    };
    let is_numbering = |word: &str| {
        let is_hex = word.bytes().all(|it| it.is_ascii_hexdigit())
            && word.bytes().any(|it| it.is_ascii_digit());
        is_hex || word.len() == 1 || matches!(word, "at" | "bits" | "bytes")
    };
    name.starts_with('#')
        || words.next().is_some_and(is_reserved)
            && words.all(|it| is_numbering(it) || is_reserved(it))
        || Topic::ReservedMember.lists(name.trim_end_matches(|it: char| it.is_ascii_digit()))
}

/// Whether a member only fills room, under its struct's prefix. A lone `tfc_pad` may be a number.
pub(super) fn is_filler(name: &str, is_array: bool) -> bool {
    let last = name.rsplit('_').next().unwrap_or(name).to_ascii_lowercase();
    match last.trim_end_matches(|it: char| it.is_ascii_digit()) {
        "res" => false,
        word if Topic::FillerWord.lists(word) => is_array || word != last,
        word => Topic::ReservedWord.lists(word),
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
