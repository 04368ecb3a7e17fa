//! The facts of one set of headers, on every target.

mod bit_layout;
mod coverage;
mod flatten;
mod same;
mod types;
mod validate;

use std::collections::{BTreeMap, BTreeSet, HashMap};

pub(crate) use bit_layout::{BitField, BitLayout, Content, bit_layout_name};
pub(crate) use coverage::{
    Body, BodyKind, HeaderFacts, HeaderState, LIBRDMACM_HEADERS, Symbol, VERBS_HEADERS, c_name,
    is_core_header,
};
pub(crate) use flatten::{Hole, Member};
pub(crate) use types::{Scalar, Signature, Type};
pub(crate) use validate::is_identifier;

use crate::error::{Result, bail};
use crate::target::{PerTarget, Target, Targets};

/// Everything that a set of headers declares, with its layout on each target.
#[derive(Clone, Debug)]
pub struct Model {
    /// What the headers are, if someone has said.
    pub(crate) title: Option<String>,
    /// Where they were loaded from. A snapshot leaves it out, so that equal headers give equal text.
    pub(crate) origin: String,
    pub(crate) targets: Targets,
    pub(crate) items: Vec<Item>,
    /// Every header of the source. A snapshot of format 1 does not say.
    pub(crate) headers: Option<BTreeMap<String, HeaderFacts>>,
    /// The headers of a snapshot that the user's globs leave out.
    pub(crate) unchosen: BTreeSet<String>,
    /// It has types, but no headers.
    pub(crate) is_btf: bool,
    /// What else a reader of a report must know. Each reads on from the title.
    pub(crate) notes: Vec<String>,
    /// What the libraries export, if the source has their version scripts.
    pub(crate) symbols: Vec<Symbol>,
    /// Where the user has each header, if the model was parsed from files. A header of `asm/` has
    /// its target in front.
    pub(crate) paths: HashMap<String, String>,
    /// The header that was parsed, if it was given alone.
    pub(crate) sole_header: Option<String>,
    /// The definitions of each struct, union and enum.
    tags: HashMap<String, Vec<usize>>,
}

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

/// Whose header declares an item.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Family {
    /// The kernel's: `rdma/`, or any other of its uAPI.
    Kernel,
    /// rdma-core's: `infiniband/`, and librdmacm's in `rdma/`.
    RdmaCore,
    /// A header that is only included by those that are read, such as `linux/in.h`.
    Foreign,
}

impl Family {
    pub(crate) fn of(header: &str) -> Self {
        if header.starts_with('<') {
            Self::Foreign
        } else if header.starts_with("infiniband/") || LIBRDMACM_HEADERS.contains(&header) {
            Self::RdmaCore
        } else {
            Self::Kernel
        }
    }
}

fn index_tags(items: &[Item]) -> HashMap<String, Vec<usize>> {
    let mut tags: HashMap<String, Vec<usize>> = HashMap::new();
    for (position, item) in items.iter().enumerate().filter(|(_, item)| item.is_tag()) {
        tags.entry(item.name.clone()).or_default().push(position);
    }
    tags
}

impl Model {
    pub(crate) fn new(title: Option<String>, targets: Targets, items: Vec<Item>) -> Result<Self> {
        let tags = index_tags(&items);
        let model = Self {
            title,
            origin: "RDMA headers".to_owned(),
            targets,
            items,
            headers: None,
            unchosen: BTreeSet::new(),
            is_btf: false,
            notes: Vec::new(),
            symbols: Vec::new(),
            paths: HashMap::new(),
            sole_header: None,
            tags,
        };
        validate::validate(&model)?;
        Ok(model)
    }

    /// What the headers are, such as `Linux 6.12.38`, or else where they came from.
    pub fn title(&self) -> &str {
        self.title.as_ref().unwrap_or(&self.origin)
    }

    /// Replaces the title.
    pub fn set_title(&mut self, title: &str) {
        let title = title.split_whitespace().collect::<Vec<_>>().join(" ");
        self.title = Some(title).filter(|it| !it.is_empty());
    }

    /// The targets that were measured.
    pub fn targets(&self) -> Targets {
        self.targets
    }

    /// Whose headers it holds, unless it holds both the kernel's and rdma-core's.
    pub fn family(&self) -> Option<Family> {
        let is_chosen =
            |it: &HeaderFacts| matches!(it.state, HeaderState::Read | HeaderState::Unaffected);
        let chosen = self
            .headers
            .iter()
            .flatten()
            .filter(|(_, it)| is_chosen(it))
            .map(|(name, _)| Family::of(name));
        let mut families =
            self.items.iter().map(Item::family).chain(chosen).filter(|&it| it != Family::Foreign);
        families.next().filter(|&first| families.all(|it| it == first))
    }

    pub(crate) fn require(&self, targets: Targets) -> Result<()> {
        if self.targets & targets != targets {
            bail!("{} has layouts only for {}", self.title(), self.targets);
        }
        Ok(())
    }

    pub(crate) fn items_on(&self, target: Target) -> impl Iterator<Item = &Item> {
        self.items.iter().filter(move |item| item.targets.contains(target))
    }

    /// The struct, union or enum of this name.
    pub(crate) fn tag(&self, name: &str, target: Target) -> Option<&Item> {
        self.definitions(name).find(|item| item.targets.contains(target))
    }

    /// Each target's definition of a struct, union or enum.
    pub(crate) fn definitions(&self, name: &str) -> impl Iterator<Item = &Item> {
        self.tags.get(name).into_iter().flatten().map(|&position| &self.items[position])
    }

    pub(crate) fn record(&self, name: &str, target: Target) -> Option<&Record> {
        self.tag(name, target)?.record()
    }

    /// `struct` or `union`.
    fn keyword(&self, tag: &str) -> &'static str {
        self.definitions(tag).find_map(Item::record).map_or("struct", Record::keyword)
    }

    /// A C declaration of `name`; with an empty name, the type alone.
    pub(crate) fn declare(&self, ty: &Type, name: &str) -> String {
        ty.declare(name, &|tag| self.keyword(tag))
    }

    pub(crate) fn declare_function(&self, function: &Function, name: &str) -> String {
        function.signature.declare(name, &|tag| self.keyword(tag))
    }

    /// Every enumerator and integer macro, in the order of the headers.
    pub(crate) fn constants(&self, target: Target) -> impl Iterator<Item = NamedConstant<'_>> {
        Self::constants_of(&self.items, target)
    }

    /// The items of one header. They lie together, since a model's are sorted by header.
    pub(crate) fn items_in(&self, header: &str) -> &[Item] {
        let start = self.items.partition_point(|it| *it.file < *header);
        &self.items[start..][..self.items[start..].partition_point(|it| it.file == header)]
    }

    pub(crate) fn constants_in(
        &self,
        header: &str,
        target: Target,
    ) -> impl Iterator<Item = NamedConstant<'_>> + use<'_> {
        Self::constants_of(self.items_in(header), target)
    }

    fn constants_of(items: &[Item], target: Target) -> impl Iterator<Item = NamedConstant<'_>> {
        items.iter().filter(move |it| it.targets.contains(target)).flat_map(move |item| {
            let members = item.enumeration().into_iter().flat_map(|it| &it.members);
            let members = members.map(|it| (&it.name, it.line, &it.constant, it.is_counted));
            let own = if let Def::Constant(it) = &item.def {
                Some((&item.name, item.line, it, false))
            } else {
                None
            };
            members.chain(own).map(move |(name, line, constant, is_counted)| NamedConstant {
                is_counted,
                name,
                item,
                line,
                integer: constant.value[target],
                uses: &constant.uses,
            })
        })
    }

    /// Where the user has a header, or else its name.
    pub(crate) fn path<'a>(&'a self, file: &'a str, target: Target) -> &'a str {
        let of_target = || self.paths.get(&format!("{target}/{file}"));
        self.paths.get(file).or_else(of_target).map_or(file, |path| path)
    }

    /// The layout of a type, before any attribute on the member that has it.
    pub(crate) fn layout(&self, ty: &Type, target: Target) -> Option<Layout> {
        let scalar = |it: Scalar| Some(Layout { size: it.size(target), align: it.align(target) });
        match ty {
            Type::Void => None,
            Type::Scalar(it) => scalar(*it),
            Type::Pointer { .. } | Type::Function(_) => scalar(Scalar::Usize),
            Type::Record(name) => Some(self.record(name, target)?.layout[target]),
            Type::Enum(name) => scalar(self.tag(name, target)?.enumeration()?.repr),
            Type::Array { of, len } => {
                let element = self.layout(of, target)?;
                Some(Layout { size: element.size.checked_mul(*len)?, ..element })
            }
        }
    }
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
