//! Headers to model.
//!
//! libclang says where each declaration is, how it is laid out on each target and what each macro
//! is worth: there bindgen is silent or wrong. The headers that become Rust are read [strictly](strict),
//! with their types from bindgen. Any others are [surveyed](survey).

mod clang;
mod declare;
mod extent;
mod macros;
mod measure;
mod merge;
mod options;
mod scan;
mod stage;
mod strict;
mod survey;
mod translate;
mod tree;
mod version_script;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

use merge::Merger;
pub(crate) use options::{Choice, Globs, Options};
pub(crate) use stage::{scratch_folder, write};
use survey::Survey;
pub(crate) use translate::portable;
use tree::Tree;

use crate::digest::Digest;
use crate::error::{Error, Result, bail};
use crate::limits;
use crate::model::{Family, HeaderFacts, HeaderState, Model, is_core_header};
use crate::target::Targets;

impl Model {
    /// Parses the kernel's RDMA headers and the verbs headers: in an include folder, or in the source
    /// tree of the kernel or of rdma-core. Or parses one header.
    ///
    /// # Errors
    /// There is no RDMA header at `path`, one does not parse, or libclang is not installed.
    pub fn from_headers(path: &Path, targets: Targets) -> Result<Self> {
        Reader::open(path, targets, &Options { core_only: true, ..Options::default() })?.read()
    }
}

/// A tree whose headers are chosen, and not yet compiled.
pub(crate) struct Reader {
    tree: Tree,
    targets: Targets,
    options: Options,
    headers: BTreeMap<String, HeaderFacts>,
    /// The chosen headers that are read strictly.
    strict: Vec<String>,
    /// For the other chosen ones.
    survey: Option<Survey>,
}

impl Reader {
    pub(crate) fn open(path: &Path, targets: Targets, options: &Options) -> Result<Self> {
        let tree = Tree::find(path)?;
        let mut headers = list(&tree)?;
        let choice = Choice::new(options)?;
        let is_sole = !path.is_dir();
        let mut chosen: BTreeSet<_> = (headers.keys())
            .filter(|name| choice.takes(name) || is_sole && options.headers.is_empty())
            .cloned()
            .collect();
        if chosen.iter().any(|name| Some(Family::of(name)) == options.only) {
            chosen.retain(|name| Some(Family::of(name)) == options.only);
        }
        if chosen.is_empty() && options.headers.is_empty() || headers.is_empty() {
            let cure = if headers.is_empty() { "" } else { "; --headers '**' reads the others" };
            bail!(
                "{}: no RDMA headers: found neither rdma/*.h nor infiniband/verbs.h, here or \
                 under include/uapi, include or usr/include{cure}",
                path.display()
            );
        }
        let is_empty = |name| {
            tree.headers.get(name).is_some_and(|it| it.metadata().is_ok_and(|it| it.len() == 0))
        };
        if !chosen.is_empty() && chosen.iter().all(is_empty) {
            return Err(Error::at(path, "no RDMA headers but empty files"));
        }
        for name in &chosen {
            headers.entry(name.clone()).and_modify(|it| it.state = HeaderState::Read);
        }

        let is_strict = |name: &String| {
            !options.keep.is_empty() && tree.headers.contains_key(name)
                || options.headers.is_empty() && is_core_header(name)
        };
        let (strict, others): (Vec<_>, Vec<_>) = chosen.into_iter().partition(is_strict);
        let survey =
            (!others.is_empty()).then(|| Survey::new(&tree, others, targets)).transpose()?;
        Ok(Self { tree, targets, options: options.clone(), headers, strict, survey })
    }

    /// The header, if one was given alone.
    pub(crate) fn sole_header(&self) -> Option<&str> {
        self.tree.part.as_deref().filter(|part| !part.ends_with('/'))
    }

    /// Whose headers are chosen, unless both the kernel's and rdma-core's are.
    pub(crate) fn family(&self) -> Option<Family> {
        let chosen = self.headers.iter().filter(|(_, it)| it.state == HeaderState::Read);
        let mut families = chosen.map(|(name, _)| Family::of(name));
        families.next().filter(|&first| families.all(|it| it == first))
    }

    /// Spares both the reading of headers that no difference between them can affect.
    pub(crate) fn skip_unaffected(&mut self, other: &mut Self) {
        if let (Some(ours), Some(theirs)) = (&mut self.survey, &mut other.survey)
            && !self.options.headers.is_empty()
            && self.options.compiles_like(&other.options)
        {
            for name in Survey::drop_unaffected(ours, theirs) {
                for headers in [&mut self.headers, &mut other.headers] {
                    headers.entry(name.clone()).and_modify(|it| it.state = HeaderState::Unaffected);
                }
            }
        }
    }

    pub(crate) fn read(mut self) -> Result<Model> {
        let (tree, targets, options) = (&self.tree, self.targets, &self.options);
        let (mut merger, mut notes) = (Merger::default(), Vec::new());
        // Apart, because rdma-core installs its own copies of two kernel headers.
        for family in [Family::Kernel, Family::RdmaCore] {
            let names =
                self.strict.iter().map(String::as_str).filter(|it| Family::of(it) == family);
            let mut names: Vec<_> = names.collect();
            names.sort_by_key(|name| {
                (crate::model::VERBS_HEADERS.iter().position(|it| it == name), Path::new(*name))
            });
            let Err(cause) = strict::read(tree, &names, targets, options, &mut merger) else {
                continue;
            };
            // `A = BIT(0)` in an enum is the mistake that it is in a macro, and is judged as one.
            let is_finding = options.is_under_review
                && options.keep.is_empty()
                && cause.to_string().contains(stage::NOT_CONSTANT);
            if !is_finding {
                return Err(cause);
            }
            let names = names.into_iter().map(str::to_owned).collect();
            Survey::new(tree, names, targets)?.read(options, &mut merger, &mut self.headers)?;
        }
        if let Some(survey) = &self.survey {
            survey.read(options, &mut merger, &mut self.headers)?;
            let lacking: Targets = targets.iter().filter(|it| !tree.asm.contains_key(it)).collect();
            if !options.headers.is_empty() && lacking.first().is_some() {
                notes.push(format!("has no asm/ for {lacking}, so generic headers stand in there"));
            }
        }
        let sole_header = self.sole_header().map(str::to_owned);
        if let Some((_, fault)) =
            sole_header.as_ref().and_then(|it| self.headers[it].faults.first())
        {
            bail!("{fault}");
        }

        let mut model = Model::new(None, targets, merger.finish())?;
        if !options.keep.is_empty() {
            notes.push(format!("holds only what matches --keep {}", options.keep.join(",")));
        }
        let is_library = |(name, it): (&String, &HeaderFacts)| {
            Family::of(name) == Family::RdmaCore && it.state != HeaderState::NotChosen
        };
        if let Some(top) = tree.checkout.as_ref().filter(|_| tree.part.is_none())
            && self.headers.iter().any(is_library)
        {
            model.symbols = version_script::read_all(top)?;
            for script in model.symbols.iter().map(|it| &it.script) {
                model.paths.insert(script.clone(), tidy(&top.join(script)));
            }
        }
        for target in targets.iter() {
            for (name, path) in tree.on(target) {
                let key = if name.starts_with("asm/") {
                    format!("{target}/{name}")
                } else {
                    name.clone()
                };
                model.paths.entry(key).or_insert_with(|| tidy(path));
            }
        }
        (model.headers, model.notes, model.sole_header) = (Some(self.headers), notes, sole_header);
        Ok(model)
    }
}

/// Every header of the tree, or of the part of it that the user named, as not chosen.
fn list(tree: &Tree) -> Result<BTreeMap<String, HeaderFacts>> {
    let is_named = |name: &str| {
        let is_in = |part: &str| name == part || part.ends_with('/') && name.starts_with(part);
        tree.part.as_deref().is_none_or(is_in)
    };
    let common = tree.headers.iter().map(|header| (Targets::ALL, header));
    let own =
        tree.asm.iter().flat_map(|(&target, asm)| asm.iter().map(move |it| (target.into(), it)));
    let (mut headers, mut bytes) = (BTreeMap::new(), 0);
    for (targets, (name, path)) in common.chain(own).filter(|(_, (name, _))| is_named(name)) {
        // If it is chosen, reading it again says what is wrong.
        let text = tree::read(path).unwrap_or_default();
        bytes += text.len() as u64;
        if bytes > limits::SOURCE_BYTES {
            let limit = limits::SOURCE_BYTES >> 20;
            return Err(Error::at(
                &tree.root,
                format!("more headers than the limit of {limit} MiB"),
            ));
        }
        let facts = headers.entry(name.clone()).or_insert(HeaderFacts {
            digest: Digest::EMPTY.0,
            state: HeaderState::NotChosen,
            targets,
            faults: Vec::new(),
        });
        facts.digest = Digest(facts.digest).add(&scan::digest(&text).to_le_bytes()).0;
        facts.targets = facts.targets | targets;
    }
    Ok(headers)
}

/// A path without its `.`, and without the `..` by which a target's `asm/` was found.
fn tidy(path: &Path) -> String {
    let mut tidy = PathBuf::new();
    for part in path.components().filter(|it| *it != Component::CurDir) {
        let is_real_folder = || tidy.file_name().is_some() && !tidy.is_symlink();
        if part == Component::ParentDir && is_real_folder() {
            tidy.pop();
        } else {
            tidy.push(part);
        }
    }
    tidy.display().to_string()
}
