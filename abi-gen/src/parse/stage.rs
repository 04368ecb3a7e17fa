//! One C file that includes some headers, and what is known of the files that clang opens for it.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use super::clang::Place;
use super::options::{Globs, Options};
use crate::error::{Error, Result};
use crate::model::{Def, Item};
use crate::target::Target;

/// clang takes a macro that nobody defines for a function, and says only this of its result.
pub(super) const NOT_CONSTANT: &str = "is not an integer constant expression";

pub(super) struct Stage {
    pub(super) target: Target,
    /// The C file, which [`write_main`](Self::write_main) makes.
    pub(super) main_file: PathBuf,
    /// Its text.
    pub(super) main: String,
    pub(super) include_path: Vec<PathBuf>,
    /// The headers that are read for their own sake, and what messages call each.
    pub(super) subjects: HashMap<String, PathBuf>,
    pub(super) manner: Manner,
}

pub(super) enum Manner {
    /// Any error is fatal, and bindgen gives the types.
    Strict,
    /// Only these names are read, from the subjects and the user's `-I`. Other errors do not count.
    Excerpt(Globs, Vec<PathBuf>),
    /// What is sound is read, and the rest is reported.
    Tolerant,
}

/// The user's `-I`, `-D` and `--include`, checked.
pub(super) struct Flags {
    pub(super) include_folders: Vec<PathBuf>,
    /// What a C file starts with.
    pub(super) preamble: String,
}

impl Flags {
    pub(super) fn new(options: &Options) -> Result<Self> {
        let locate = |flag: &str, path: &Path, is_folder: bool| {
            let fault = |cause: &dyn std::fmt::Display| {
                Error::new(format!("{flag} {}: {cause}", path.display()))
            };
            let real = fs::canonicalize(path).map_err(|cause| fault(&cause))?;
            match real.is_dir() {
                true if !is_folder => Err(fault(&"is a folder")),
                false if is_folder => Err(fault(&"is no folder")),
                _ if real.to_string_lossy().contains(['"', '\n']) => {
                    Err(fault(&"C cannot name a path with a quote or a line break"))
                }
                _ => Ok(real),
            }
        };
        let mut preamble = String::new();
        for definition in &options.definitions {
            let (name, value) = definition.split_once('=').unwrap_or((definition, "1"));
            let bare_name = name.split('(').next().unwrap_or_default();
            if !crate::model::is_identifier(bare_name) || definition.contains('\n') {
                return Err(Error::new(format!("-D {definition:?}: write NAME or NAME=VALUE")));
            }
            preamble += &format!("#define {name} {value}\n");
        }
        preamble += "#include \"first.h\"\n";
        for file in &options.first_includes {
            preamble += &format!("#include \"{}\"\n", locate("--include", file, false)?.display());
        }
        let folders = options.include_folders.iter().map(|it| locate("-I", it, true));
        Ok(Self { include_folders: folders.collect::<Result<_>>()?, preamble })
    }
}

impl Stage {
    pub(super) fn write_main(&self) -> Result<()> {
        write(&self.main_file, self.main.as_bytes())
    }

    /// Writes a C file with `probes` after the headers, and returns it and their first line.
    pub(super) fn write_probes(&self, probes: &str) -> Result<(PathBuf, u32)> {
        let file = self.main_file.with_extension("probes.c");
        write(&file, format!("{}{probes}", self.main).as_bytes())?;
        Ok((file, self.main.lines().count() as u32 + 1))
    }

    pub(super) fn arguments(&self) -> Vec<String> {
        let triple = match self.target {
            Target::Armv7 => "armv7-unknown-linux-gnueabihf".to_owned(),
            Target::Ppc64le => "powerpc64le-unknown-linux-gnu".to_owned(),
            other => format!("{other}-unknown-linux-gnu"),
        };
        let fixed = [
            "-std=gnu11",
            "-nostdinc",
            "-Wno-everything",
            "-fno-spell-checking",
            "-ferror-limit=0",
        ];
        let mut arguments = vec![format!("--target={triple}")];
        arguments.extend(fixed.map(str::to_owned));
        arguments.extend(self.include_path.iter().map(|it| format!("-I{}", it.display())));
        arguments
    }

    pub(super) fn is_subject(&self, path: &str) -> bool {
        let is_below = |folder: &PathBuf| Path::new(path).starts_with(folder);
        self.subjects.contains_key(path)
            || matches!(&self.manner, Manner::Excerpt(_, folders) if folders.iter().any(is_below))
    }

    /// Whether the declaration of `name` in `path` is read for its own sake.
    pub(super) fn wants(&self, path: &str, name: impl FnOnce() -> String) -> bool {
        self.is_subject(path)
            && !matches!(&self.manner, Manner::Excerpt(keep, _) if !keep.matches(&name()))
    }

    /// How `#include` names `path`, unless it lies outside the tree and the stand-ins.
    pub(super) fn include_name<'a>(&self, path: &'a str) -> Option<&'a str> {
        let mut roots =
            self.include_path.iter().map(PathBuf::as_path).chain(self.main_file.parent());
        roots.find_map(|root| {
            path.strip_prefix(root.to_str()?.trim_end_matches('/'))?.strip_prefix('/')
        })
    }

    pub(super) fn item(&self, place: &Place, name: String, def: Def) -> Item {
        let header = self.include_name(&place.path).unwrap_or("built-in");
        // A borrowed type's line would tie a snapshot to where `linux/` came from.
        let (file, line) = match self.is_subject(&place.path) {
            true => (header.to_owned(), place.line),
            false => (format!("<{header}>"), 0),
        };
        Item { name, file, line, targets: self.target.into(), def, body: None }
    }

    /// An error at a place in the user's own file.
    pub(super) fn error(&self, place: &Place, message: &str) -> Error {
        let Place { path, line, column } = place;
        if self.main_file == Path::new(path) {
            return Error::new(format!("at the end of the headers: {message}"));
        }
        let message = match place.word().filter(|_| message.contains(NOT_CONSTANT)) {
            Some(word) => format!("{message}; user space may lack `{word}`"),
            None => message.to_owned(),
        };
        let path = match (self.subjects.get(path), &self.manner) {
            (Some(original), _) => original,
            (None, Manner::Tolerant) => Path::new(self.include_name(path).unwrap_or(path)),
            (None, _) => Path::new(path),
        };
        Error::new(format!("{}:{line}:{column}: {message}", path.display()))
    }
}

pub(crate) fn scratch_folder() -> Result<tempfile::TempDir> {
    tempfile::TempDir::with_prefix("abi-gen-")
        .map_err(|cause| Error::at(&std::env::temp_dir(), cause))
}

pub(crate) fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)
        .and_then(|()| fs::write(path, bytes))
        .map_err(|it| Error::at(path, it))
}
