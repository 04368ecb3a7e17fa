//! What the user says about how headers are read.

use std::path::PathBuf;

use glob::Pattern;

use crate::error::{Error, Result, bail};
use crate::model::Family;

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
}

/// Globs, each of which must come to match something.
#[derive(Clone, Debug, Default)]
pub(super) struct Globs(Vec<Pattern>);

impl Globs {
    pub(super) fn new(flag: &str, globs: &[String]) -> Result<Self> {
        let compile = |glob: &String| {
            Pattern::new(glob).map_err(|cause| Error::new(format!("{flag} {glob}: {}", cause.msg)))
        };
        globs.iter().map(compile).collect::<Result<_>>().map(Self)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn matches(&self, name: &str) -> bool {
        self.0.iter().any(|glob| matches(glob, name))
    }

    /// Fails on a glob that matches none of `names`: it is most likely mistyped.
    pub(super) fn require_use<'a>(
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
