//! What a command calls SOURCE: anything that a model can be loaded from.

mod git;

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::error::{Error, Result, bail};
use crate::limits;
use crate::model::{Family, Model};
use crate::parse::Options;
use crate::release::{find_release, release_names};
use crate::target::Targets;

/// A release's name, a snapshot, a header, an include folder, a source tree or `git:REV`.
#[derive(Clone, Debug)]
pub struct Source {
    name: PathBuf,
    targets: Targets,
    options: Options,
}

impl Source {
    /// A file or folder of this name comes before a release of it.
    pub fn new(name: impl Into<OsString>) -> Self {
        Self { name: name.into().into(), targets: Targets::ALL, options: Options::default() }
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

    /// Loads the model.
    ///
    /// # Errors
    /// The source does not exist, does not parse, or is a snapshot that lacks one of the targets.
    pub fn load(&self) -> Result<Model> {
        let (path, name) = (&self.name, self.name.to_string_lossy());
        let parse = |path: &Path| Model::parse(path, self.targets, &self.options);
        let mut model = if path.is_dir()
            || path.extension().is_some_and(|it| it.eq_ignore_ascii_case("h")) && path.exists()
        {
            parse(path)?
        } else if path.exists() {
            read_snapshot(path)?
        } else if let Some(revision) = name.strip_prefix("git:") {
            git::load(revision, parse)?
        } else if let Ok(release) =
            find_release(name.trim_start_matches("linux-").trim_start_matches('v'))
        {
            Model::from_release(release)?
        } else {
            bail!("`{name}` is no file, folder or release; the releases are {}", release_names());
        };
        model.origin = name.into_owned();
        model.require(self.targets)?;
        Ok(model)
    }

    /// Loads two sources to compare. A tree with both families is read as the family that the other
    /// source has, since rdma-core declares some of the kernel's structs in its own way.
    ///
    /// # Errors
    /// As for [`load`](Self::load).
    pub fn load_pair(old: Self, new: Self) -> Result<(Model, Model)> {
        let was = old.load()?;
        let is = new.only(was.family()).load()?;
        match (was.family(), is.family()) {
            (None, Some(family)) => Ok((old.only(Some(family)).load()?, is)),
            _ => Ok((was, is)),
        }
    }
}

fn read_snapshot(path: &Path) -> Result<Model> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(limits::SOURCE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|cause| Error::at(path, cause))?;
    if bytes.len() as u64 > limits::SOURCE_BYTES {
        return Err(Error::at(
            path,
            format!("larger than the limit of {} MiB", limits::SOURCE_BYTES >> 20),
        ));
    }
    Model::from_snapshot(&String::from_utf8_lossy(&bytes)).map_err(|cause| Error::at(path, cause))
}
