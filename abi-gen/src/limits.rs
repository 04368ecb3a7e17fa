//! Limits on input, each far above what real headers need.

use std::fmt;

/// Bytes in one header.
pub(crate) const HEADER_BYTES: u64 = 8 << 20;

/// Bytes in a snapshot, or in all the headers of a tree.
pub(crate) const SOURCE_BYTES: u64 = 256 << 20;

/// Headers in a tree.
pub(crate) const HEADERS: usize = 32768;

/// Commits in a range, or mails in a mailbox, that change headers.
pub(crate) const CHANGES: usize = 1024;

/// Levels of struct in struct, of typedef of typedef, or of pointer, array and function in one type.
pub(crate) const NESTING: usize = 64;

/// Members of one struct, counting those of the structs inside it.
pub(crate) const MEMBERS: u64 = 32768;

/// Bytes in one struct.
pub(crate) const RECORD_BYTES: u64 = 1 << 32;

/// Names and numbers in the expansion of one macro.
pub(crate) const MACRO_WORDS: usize = 65536;

/// Macros within macros.
pub(crate) const MACRO_LEVELS: usize = 2048;

/// The limit that a declaration is beyond. It reads on from the declaration's name.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Exceeded {
    Nesting,
    Members,
    RecordBytes,
    MacroWords,
}

impl fmt::Display for Exceeded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nesting => write!(f, "nests deeper than the limit of {NESTING} levels"),
            Self::Members => write!(f, "has more members than the limit of {MEMBERS}"),
            Self::RecordBytes => write!(f, "is larger than the limit of {RECORD_BYTES} bytes"),
            Self::MacroWords => write!(
                f,
                "expands to more than the limit of {MACRO_WORDS} words or {MACRO_LEVELS} levels"
            ),
        }
    }
}

/// How deep a struct is, and how many members it has at every depth together.
#[derive(Clone, Copy, Default)]
pub(crate) struct Extent {
    pub(crate) depth: usize,
    pub(crate) members: u64,
}

impl Extent {
    /// With one more member, which may be a struct itself.
    pub(crate) fn with_member(self, inner: Option<Self>) -> Self {
        Self {
            depth: self.depth.max(inner.map_or(0, |it| it.depth + 1)),
            members: self.members + 1 + inner.map_or(0, |it| it.members),
        }
    }

    pub(crate) fn checked(self) -> Result<Self, Exceeded> {
        match self {
            Self { depth, .. } if depth > NESTING => Err(Exceeded::Nesting),
            Self { members, .. } if members > MEMBERS => Err(Exceeded::Members),
            _ => Ok(self),
        }
    }
}
