//! A scratch folder in which one family of a tree's headers is compiled, cut off from the host's.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::clang::Place;
use super::extent::MacroBodies;
use super::options::{Globs, Options};
use super::tree::{Header, Tree};
use crate::error::{Error, Result};
use crate::model::{Def, Family, Item};
use crate::target::{Target, Targets};

pub(super) struct Stage {
    folder: TempDir,
    /// The C file that includes every header.
    main: String,
    /// Where the user has each staged header.
    originals: HashMap<String, PathBuf>,
    include_paths: HashMap<Target, Vec<PathBuf>>,
    /// The user's `-D` and `--include`.
    flags: Vec<String>,
    /// The user's `-I`.
    include_folders: Vec<PathBuf>,
    /// The names of an excerpt.
    keep: Globs,
}

impl Stage {
    pub(super) fn new(tree: &Tree, family: Family, options: &Options) -> Result<Self> {
        let folder = TempDir::with_prefix("abi-gen-");
        let folder = folder.map_err(|cause| Error::at(&std::env::temp_dir(), cause))?;
        let at = |name: &str| folder.path().join(name);
        for (name, text) in verbs_headers::PRELUDE {
            write(&at(name), text.as_bytes())?;
        }

        let (mut main, mut originals) = ("#include \"first.h\"\n".to_owned(), HashMap::new());
        let include_folders = options.include_folders.iter().map(|it| locate("-I", it));
        let include_folders = include_folders.collect::<Result<Vec<_>>>()?;
        for file in &options.first_includes {
            main += &format!("#include \"{}\"\n", locate("--include", file)?.display());
        }
        let (mut homes, mut macros) = (Vec::new(), MacroBodies::default());
        let mut guards = HashMap::new();
        for header in tree.headers.iter().filter(|header| header.family == family) {
            let staged = at("subject").join(&header.name);
            let bytes = read(header)?;
            let text = String::from_utf8_lossy(&bytes);
            macros.add(&header.path, &text);
            // The second of two headers with one guard would be skipped without a word.
            if let Some(other) =
                include_guard(&text).and_then(|it| guards.insert(it.to_owned(), &header.path))
            {
                return Err(Error::at(
                    &header.path,
                    format!("has the same include guard as {}", other.display()),
                ));
            }
            write(&staged, &bytes)?;
            main += &format!("#include <{}>\n", header.name);
            originals.insert(staged.to_string_lossy().into_owned(), header.path.clone());
            homes.extend(header.path.parent().map(|it| Path::new(".").join(it)));
        }
        macros.check()?;
        write(&at("main.c"), main.as_bytes())?;

        let include_path = |target| {
            let mut path = vec![at("subject")];
            path.extend(include_folders.iter().cloned());
            path.push(at("libc"));
            // The stand-in asm/ precedes the tree, whose asm/ may be another target's.
            path.extend(tree.arch_root(target));
            path.extend([at("arch"), tree.root.clone(), at("kernel")]);
            path.extend((family == Family::RdmaCore).then(|| at("verbs")));
            path.extend(homes.first().cloned());
            (target, path)
        };
        let include_paths = Targets::ALL.iter().map(include_path).collect();
        let flags = options.definitions.iter().map(|it| format!("-D{it}")).collect();
        let keep = Globs::new("--keep", &options.keep)?;
        Ok(Self { folder, main, originals, include_paths, flags, include_folders, keep })
    }

    /// The names that are read, if only some are. Errors elsewhere then do not count.
    pub(super) fn excerpt(&self) -> Option<&Globs> {
        Some(&self.keep).filter(|it| !it.is_empty())
    }

    /// Whether the declaration of `name` in `path` is read for its own sake.
    pub(super) fn wants(&self, path: &str, name: impl FnOnce() -> String) -> bool {
        self.is_subject(path) && self.excerpt().is_none_or(|keep| keep.matches(&name()))
    }

    pub(super) fn main_file(&self) -> PathBuf {
        self.folder.path().join("main.c")
    }

    /// Writes a C file with `probes` after the headers, and returns it and their first line.
    pub(super) fn write_probes(&self, probes: &str) -> Result<(PathBuf, u32)> {
        let file = self.folder.path().join("probes.c");
        write(&file, format!("{}{probes}", self.main).as_bytes())?;
        Ok((file, self.main.lines().count() as u32 + 1))
    }

    pub(super) fn arguments(&self, target: Target) -> Vec<String> {
        let triple = match target {
            Target::Armv7 => "armv7-unknown-linux-gnueabihf".to_owned(),
            Target::Ppc64le => "powerpc64le-unknown-linux-gnu".to_owned(),
            other => format!("{other}-unknown-linux-gnu"),
        };
        let fixed = ["-std=gnu11", "-nostdinc", "-Wno-everything", "-fno-spell-checking"];
        let mut arguments = vec![format!("--target={triple}")];
        arguments.extend(fixed.map(str::to_owned));
        arguments.push("-ferror-limit=0".to_owned());
        arguments.extend(self.flags.iter().cloned());
        arguments
            .extend(self.include_paths[&target].iter().map(|it| format!("-I{}", it.display())));
        arguments
    }

    /// Whether `path` is one of the headers that are read for their own sake.
    pub(super) fn is_subject(&self, path: &str) -> bool {
        let is_given = || self.include_folders.iter().any(|it| Path::new(path).starts_with(it));
        self.originals.contains_key(path) || self.excerpt().is_some() && is_given()
    }

    /// How `#include` names `path`, unless it lies outside the tree and the stand-ins.
    pub(super) fn include_name<'a>(&self, path: &'a str, target: Target) -> Option<&'a Path> {
        let roots = self.include_paths[&target].iter().map(PathBuf::as_path);
        roots.chain([self.folder.path()]).find_map(|root| Path::new(path).strip_prefix(root).ok())
    }

    pub(super) fn item(&self, place: &Place, name: String, target: Target, def: Def) -> Item {
        let header = self.include_name(&place.path, target).unwrap_or(Path::new("built-in"));
        // A borrowed type's line would tie a snapshot to where `linux/` came from.
        let (file, line) = match self.is_subject(&place.path) {
            true => (header.to_string_lossy().into_owned(), place.line),
            false => (format!("<{}>", header.display()), 0),
        };
        Item { name, file, line, targets: target.into(), def }
    }

    /// An error at a place in the user's own file.
    pub(super) fn error(&self, place: &Place, message: &str) -> Error {
        let path = self.originals.get(&place.path).map_or(Path::new(&place.path), |it| it);
        if path == self.main_file() {
            return Error::new(format!("at the end of the headers: {message}"));
        }
        Error::new(format!("{}:{}:{}: {message}", path.display(), place.line, place.column))
    }
}

fn locate(flag: &str, path: &Path) -> Result<PathBuf> {
    fs::canonicalize(path)
        .map_err(|cause| Error::new(format!("{flag} {}: {cause}", path.display())))
}

fn read(header: &Header) -> Result<Vec<u8>> {
    let bytes = fs::read(&header.path).map_err(|cause| Error::at(&header.path, cause))?;
    if bytes.contains(&0) {
        return Err(Error::at(&header.path, "holds NUL bytes: it is binary, or saved as UTF-16"));
    }
    Ok(bytes)
}

fn include_guard(text: &str) -> Option<&str> {
    let mut directives =
        text.lines().filter_map(|line| line.strip_prefix('#')).map(str::split_whitespace);
    let (mut test, mut definition) = (directives.next()?, directives.next()?);
    let is_guard = test.next()? == "ifndef" && definition.next()? == "define";
    test.next().filter(|&name| is_guard && definition.next() == Some(name))
}

fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)
        .and_then(|()| fs::write(path, bytes))
        .map_err(|it| Error::at(path, it))
}
