//! The facts of one set of headers, on every target.

mod bit_layout;
mod coverage;
mod flatten;
mod item;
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
pub(crate) use item::{
    Constant, Def, Enum, Enumerator, Field, Function, Integer, Item, Layout, NamedConstant, Param,
    Record, Span,
};
pub(crate) use types::{Scalar, Signature, Type};
pub(crate) use validate::is_identifier;

use crate::error::{Result, bail};
use crate::target::{Target, Targets};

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
