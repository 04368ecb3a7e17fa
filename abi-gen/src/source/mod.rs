//! What a command calls SOURCE: anything that a model can be loaded from.

mod git;

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::error::{Error, Result, bail};
use crate::limits;
use crate::model::{Family, Model};
use crate::release::{find_release, release_names};
use crate::target::Targets;

/// A release's name, a snapshot, a header, an include folder, a source tree or `git:REV`.
#[derive(Clone, Debug)]
pub struct Source {
    name: PathBuf,
    targets: Targets,
    only: Option<Family>,
}

impl Source {
    /// A file or folder of this name comes before a release of it.
    pub fn new(name: impl Into<OsString>) -> Self {
        Self { name: name.into().into(), targets: Targets::ALL, only: None }
    }

    /// Parses headers for these targets and not for all.
    #[must_use]
    pub fn targets(self, targets: Targets) -> Self {
        Self { targets, ..self }
    }

    /// Parses only this family's headers, in a tree that has both.
    #[must_use]
    pub fn only(self, only: Option<Family>) -> Self {
        Self { only, ..self }
    }

    /// Loads the model.
    ///
    /// # Errors
    /// The source does not exist, does not parse, or is a snapshot that lacks one of the targets.
    pub fn load(&self) -> Result<Model> {
        let (path, name) = (&self.name, self.name.to_string_lossy());
        let parse = |path: &Path| Model::from_family(path, self.targets, self.only);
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
