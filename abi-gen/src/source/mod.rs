//! What a command calls SOURCE: anything that a model can be loaded from.

#[cfg(feature = "check")]
mod blame;
mod btf;
#[cfg(feature = "check")]
mod changes;
mod files;
mod git;
mod load;
mod package;
#[cfg(feature = "check")]
mod patch;

use std::ffi::OsString;
use std::path::PathBuf;

use crate::model::Family;
use crate::parse::Options;
use crate::target::Targets;

/// A release's name, a snapshot, a header, an include folder, a source tree, `git:REV`, a package
/// of headers, or a kernel's BTF.
#[derive(Clone, Debug)]
pub struct Source {
    name: PathBuf,
    targets: Targets,
    options: Options,
    is_format_1: bool,
}

impl Source {
    /// A file or folder of this name comes before a release of it.
    pub fn new(name: impl Into<OsString>) -> Self {
        let (name, options) = (name.into().into(), Options::default());
        Self { name, targets: Targets::ALL, options, is_format_1: false }
    }

    /// Parses headers for these targets and not for all.
    #[must_use]
    pub fn targets(self, targets: Targets) -> Self {
        Self { targets, ..self }
    }

    /// Parses only this family's headers, in a tree that has both.
    #[must_use]
    pub fn only(mut self, only: Option<Family>) -> Self {
        self.options.only = only;
        self
    }

    /// Reads the headers whose include names match these globs, and not the RDMA ones.
    #[must_use]
    pub fn headers(mut self, globs: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.options.headers.extend(globs.into_iter().map(Into::into));
        self
    }

    /// Leaves out the headers whose include names match these globs.
    #[must_use]
    pub fn exclude(mut self, globs: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.options.exclude.extend(globs.into_iter().map(Into::into));
        self
    }

    /// Looks for included headers in these folders first, like a C compiler's `-I`.
    #[must_use]
    pub fn include_folders(
        mut self,
        folders: impl IntoIterator<Item = impl Into<PathBuf>>,
    ) -> Self {
        self.options.include_folders.extend(folders.into_iter().map(Into::into));
        self
    }

    /// Defines macros, each `NAME` or `NAME=VALUE`, like a C compiler's `-D`.
    #[must_use]
    pub fn define(mut self, macros: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.options.definitions.extend(macros.into_iter().map(Into::into));
        self
    }

    /// Reads these files before the headers, like a C compiler's `--include`.
    #[must_use]
    pub fn include_first(mut self, files: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        self.options.first_includes.extend(files.into_iter().map(Into::into));
        self
    }

    /// Reads only the declarations whose names match these globs, and the types in them, from the
    /// headers and from what they include out of the [folders](Self::include_folders). The rest
    /// need not compile.
    #[must_use]
    pub fn keep(mut self, globs: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.options.keep.extend(globs.into_iter().map(Into::into));
        self
    }

    /// Loads only what a snapshot of format 1 holds, which is also what becomes Rust: by default
    /// the kernel's RDMA headers and the verbs headers, and nothing about the others.
    #[must_use]
    pub fn format_1(mut self, is_wanted: bool) -> Self {
        (self.options.core_only, self.is_format_1) = (is_wanted, is_wanted);
        self
    }

    /// Calls `show` with a line of text whenever a long reading has come further.
    #[must_use]
    pub fn progress(mut self, show: fn(&str)) -> Self {
        self.options.progress = Some(show);
        self
    }
}
