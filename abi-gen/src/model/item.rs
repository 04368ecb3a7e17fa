//! One declaration of a header, with its numbers on every target.

use std::collections::HashMap;

use super::{Body, Family, Scalar, Signature, Type};
use crate::target::{PerTarget, Targets};

/// A declaration. One that reads differently on some targets is several items.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Item {
    /// C's name. An unnamed struct is `outer.member`, and an unnamed enum `#FIRST_ENUMERATOR`.
    pub(crate) name: String,
    /// The header, as `#include` names it.
    pub(crate) file: String,
    pub(crate) line: u32,
    pub(crate) targets: Targets,
    pub(crate) def: Def,
    pub(crate) body: Option<Body>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Def {
    Record(Record),
    /// A struct that is named but never defined.
    Opaque,
    Enum(Enum),
    /// A macro that is an integer.
    Constant(Constant),
    /// A macro that is a string.
    Text(String),
    /// Any other macro with a body, or a variable: it has no value to record.
    Macro,
    /// A typedef, or a macro that renames a type.
    Alias(Type),
    Function(Function),
}

/// A struct or union.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Record {
    pub(crate) is_union: bool,
    pub(crate) layout: PerTarget<Layout>,
    pub(crate) fields: Vec<Field>,
}

/// Size and alignment, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Layout {
    pub(crate) size: u64,
    pub(crate) align: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Field {
    /// C's name. Members without one are `#0`, `#1` and so on.
    pub(crate) name: String,
    pub(crate) line: u32,
    pub(crate) ty: Type,
    pub(crate) is_bitfield: bool,
    pub(crate) span: PerTarget<Span>,
    /// The names in its array bounds.
    pub(crate) uses: Vec<String>,
}

/// A run of bits, counted in the order in which the target lays out bitfields.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Span {
    pub(crate) start: u64,
    pub(crate) end: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Enum {
    pub(crate) repr: Scalar,
    pub(crate) members: Vec<Enumerator>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Enumerator {
    pub(crate) name: String,
    pub(crate) line: u32,
    /// It has no `=`: its value is its predecessor's plus one.
    pub(crate) is_counted: bool,
    pub(crate) constant: Constant,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Constant {
    pub(crate) value: PerTarget<Integer>,
    /// The names in its definition.
    pub(crate) uses: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Integer {
    pub(crate) ty: Scalar,
    pub(crate) value: i128,
}

/// An enumerator or an integer macro, on one target.
#[derive(Clone, Copy, Debug)]
pub(crate) struct NamedConstant<'a> {
    pub(crate) name: &'a str,
    /// Its enum, or the macro itself.
    pub(crate) item: &'a Item,
    pub(crate) line: u32,
    pub(crate) integer: Integer,
    pub(crate) uses: &'a [String],
    /// It is an enumerator without an `=`.
    pub(crate) is_counted: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Function {
    pub(crate) signature: Signature,
    pub(crate) params: Vec<Param>,
    /// It is compiled into the caller, so no library exports it.
    pub(crate) is_inline: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Param {
    pub(crate) name: String,
    /// It is declared with `[]`, so it points at several elements.
    pub(crate) is_array: bool,
}

impl Item {
    pub(crate) fn is_tag(&self) -> bool {
        matches!(self.def, Def::Record(_) | Def::Opaque | Def::Enum(_))
    }

    /// Whether C gives it a name.
    pub(crate) fn is_named(&self) -> bool {
        !self.name.contains(['.', '#'])
    }

    pub(crate) fn record(&self) -> Option<&Record> {
        if let Def::Record(record) = &self.def { Some(record) } else { None }
    }

    pub(crate) fn enumeration(&self) -> Option<&Enum> {
        if let Def::Enum(enumeration) = &self.def { Some(enumeration) } else { None }
    }

    pub(crate) fn family(&self) -> Family {
        Family::of(&self.file)
    }

    /// Gives it, if it is a tag, and the tags that it names their new names.
    pub(crate) fn rename_tags(&mut self, names: &HashMap<String, String>) {
        if let Some(name) = names.get(&self.name).filter(|_| self.is_tag()) {
            self.name = name.clone();
        }
        match &mut self.def {
            Def::Record(record) => record.fields.iter_mut().for_each(|it| it.ty.rename_tags(names)),
            Def::Alias(ty) => ty.rename_tags(names),
            Def::Function(function) => function.signature.rename_tags(names),
            _ => {}
        }
    }

    /// Calls `visit` with each struct, union and enum that its definition names.
    pub(crate) fn for_each_tag<'a>(&'a self, visit: &mut dyn FnMut(&'a str)) {
        match &self.def {
            Def::Record(record) => record.fields.iter().for_each(|it| it.ty.for_each_tag(visit)),
            Def::Alias(ty) => ty.for_each_tag(visit),
            Def::Function(Function { signature, .. }) => {
                for part in signature.params.iter().chain([&signature.returns]) {
                    part.for_each_tag(visit);
                }
            }
            _ => {}
        }
    }
}

impl Record {
    pub(crate) fn keyword(&self) -> &'static str {
        if self.is_union { "union" } else { "struct" }
    }
}

impl Field {
    pub(crate) fn is_anonymous(&self) -> bool {
        self.name.starts_with('#')
    }

    /// Whether it is the empty struct that `__DECLARE_FLEX_ARRAY` puts before its array.
    pub(crate) fn is_filler(&self) -> bool {
        self.name.starts_with("__empty_")
    }

    pub(crate) fn is_array(&self) -> bool {
        matches!(self.ty, Type::Array { .. })
    }
}

impl Span {
    pub(crate) fn bytes(offset: u64, size: u64) -> Self {
        Self { start: offset * 8, end: (offset + size) * 8 }
    }

    pub(crate) fn bits(self) -> u64 {
        self.end - self.start
    }

    /// The first byte that it touches.
    pub(crate) fn offset(self) -> u64 {
        self.start / 8
    }

    /// How many bytes it touches.
    pub(crate) fn size(self) -> u64 {
        self.end.div_ceil(8) - self.offset()
    }

    pub(crate) fn overlaps(self, other: Self) -> bool {
        self.start.max(other.start) < self.end.min(other.end)
    }

    pub(crate) fn contains(self, other: Self) -> bool {
        self.start <= other.start && other.end <= self.end
    }

    pub(crate) fn is_whole_bytes(self) -> bool {
        self.start.is_multiple_of(8) && self.end.is_multiple_of(8)
    }

    pub(crate) fn shifted(self, bits: u64) -> Self {
        Self { start: self.start + bits, end: self.end + bits }
    }
}
