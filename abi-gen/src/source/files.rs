//! Headers on disk, whether the user has them there or they were put there for the reading.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::rc::Rc;

use tempfile::TempDir;

use crate::error::{Error, Result, bail};
use crate::model::Model;

#[derive(Clone)]
pub(super) struct Files {
    /// A folder or a header.
    pub(super) path: PathBuf,
    pub(super) scratch: Option<Rc<Scratch>>,
}

pub(super) struct Scratch {
    pub(super) _folder: TempDir,
    /// The folder in it that messages and findings must not show.
    pub(super) top: PathBuf,
    /// What stands for that folder in a message, and in the path of a finding.
    pub(super) in_messages: String,
    pub(super) in_findings: String,
    /// What it has links to.
    pub(super) _base: Option<Rc<Scratch>>,
}

impl Files {
    pub(super) fn at(path: &Path) -> Self {
        Self { path: path.to_owned(), scratch: None }
    }

    pub(super) fn explain(&self, cause: Error) -> Error {
        match &self.scratch {
            Some(it) => Error::new(cause.to_string().replace(&it.prefix(), &it.in_messages)),
            None => cause,
        }
    }

    pub(super) fn rename_paths(&self, model: &mut Model) {
        if let Some(scratch) = &self.scratch {
            let prefix = scratch.prefix();
            for path in model.paths.values_mut() {
                *path = match path.strip_prefix(&prefix) {
                    Some(rest) => format!("{}{rest}", scratch.in_findings),
                    // Beside the mirror of a tree lie links to what is beside the tree.
                    None => std::fs::canonicalize(&*path)
                        .map_or(path.clone(), |it| it.display().to_string()),
                };
            }
            let faults = model.headers.iter_mut().flatten().flat_map(|(_, it)| &mut it.faults);
            faults.for_each(|(_, it)| *it = it.replace(&prefix, &scratch.in_messages));
        }
    }
}

impl Scratch {
    fn prefix(&self) -> String {
        format!("{}/", self.top.display())
    }
}

/// Whether a file of a source tree can matter. Of a kernel's 25,000 headers only the uAPI can.
pub(super) fn matters(path: &str, is_kernel: bool) -> bool {
    let endings = [".h", ".map", ".map.in", "asm-generic/kbuild"];
    let path = path.to_ascii_lowercase();
    endings.iter().any(|it| path.ends_with(it)) && (!is_kernel || path.contains("include/uapi/"))
}

/// The output of a program that must succeed.
pub(super) fn run(command: &mut Command) -> Result<Vec<u8>> {
    match command.output() {
        Ok(output) if output.status.success() => Ok(output.stdout),
        Ok(output) => bail!("{}", String::from_utf8_lossy(&output.stderr).trim()),
        Err(cause) => bail!("cannot run {}: {cause}", command.get_program().display()),
    }
}
