//! What the user says about how headers are read.

use std::path::PathBuf;

use glob::Pattern;

use crate::error::{Error, Result, bail};
use crate::model::{Family, is_core_header};
use crate::target::Targets;

#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    pub(crate) only: Option<Family>,
    /// `-I`
    pub(crate) include_folders: Vec<PathBuf>,
    /// `-D`
    pub(crate) definitions: Vec<String>,
    /// `--include`
    pub(crate) first_includes: Vec<PathBuf>,
    /// The names of an excerpt.
    pub(crate) keep: Vec<String>,
    /// `--headers`
    pub(crate) headers: Vec<String>,
    /// `--exclude`
    pub(crate) exclude: Vec<String>,
    /// Unless told otherwise, read only the kernel's RDMA headers and the verbs headers.
    pub(crate) core_only: bool,
    /// The targets that the user asked for, if more are parsed.
    pub(crate) wanted: Targets,
    /// It is the new side of a comparison, where an enumerator without a value is a finding.
    pub(crate) is_under_review: bool,
    pub(crate) progress: Option<fn(&str)>,
}

impl Options {
    pub(crate) fn has_globs(&self) -> bool {
        !self.headers.is_empty() || !self.exclude.is_empty()
    }

    /// Whether the compiler is given the same flags.
    pub(crate) fn compiles_like(&self, other: &Self) -> bool {
        (&self.include_folders, &self.definitions, &self.first_includes, &self.keep)
            == (&other.include_folders, &other.definitions, &other.first_includes, &other.keep)
    }
}

/// Which headers are wanted, by the name that `#include` uses.
pub(crate) struct Choice {
    headers: Globs,
    exclude: Globs,
    core_only: bool,
}

impl Choice {
    pub(crate) fn new(options: &Options) -> Result<Self> {
        if !options.keep.is_empty() && !options.headers.is_empty() {
            bail!(
                "--keep and --headers do not go together: name one header that includes the others"
            );
        }
        Ok(Self {
            headers: Globs::new("--headers", &options.headers)?,
            exclude: Globs::new("--exclude", &options.exclude)?,
            core_only: options.core_only,
        })
    }

    pub(super) fn takes(&self, header: &str) -> bool {
        let is_default =
            is_core_header(header) || !self.core_only && Family::of(header) == Family::RdmaCore;
        self.allows(header) && (is_default || !self.headers.is_empty())
    }

    /// Whether the globs, if there are any, let it through.
    pub(crate) fn allows(&self, header: &str) -> bool {
        (self.headers.is_empty() || self.headers.matches(header)) && !self.exclude.matches(header)
    }

    pub(crate) fn require_use<'a>(
        &self,
        headers: impl Iterator<Item = &'a str> + Clone,
    ) -> Result<()> {
        self.headers.require_use("--headers", headers.clone())?;
        self.exclude.require_use("--exclude", headers)
    }
}

/// Globs, in which `*` stops at a slash and `**` does not.
#[derive(Clone, Debug, Default)]
pub(crate) struct Globs(Vec<Pattern>);

impl Globs {
    pub(crate) fn new(flag: &str, globs: &[String]) -> Result<Self> {
        let compile = |glob: &String| {
            Pattern::new(glob).map_err(|cause| Error::new(format!("{flag} {glob}: {}", cause.msg)))
        };
        globs.iter().map(compile).collect::<Result<_>>().map(Self)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn matches(&self, name: &str) -> bool {
        self.0.iter().any(|glob| matches(glob, name))
    }

    /// Fails on a glob that matches none of `names`: it is most likely mistyped.
    pub(crate) fn require_use<'a>(
        &self,
        flag: &str,
        names: impl Iterator<Item = &'a str> + Clone,
    ) -> Result<()> {
        match self.0.iter().find(|glob| !names.clone().any(|name| matches(glob, name))) {
            Some(unused) => bail!("{flag} {unused} matches nothing"),
            None => Ok(()),
        }
    }
}

fn matches(glob: &Pattern, name: &str) -> bool {
    let options =
        glob::MatchOptions { require_literal_separator: true, ..glob::MatchOptions::new() };
    glob.matches_with(name, options)
}
