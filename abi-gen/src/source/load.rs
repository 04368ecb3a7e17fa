//! Tells what kind of thing a source is, and loads it by itself or beside others.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::files::Files;
use super::{Source, btf, git, package};
use crate::error::{Error, Result, bail};
use crate::limits;
use crate::model::{Family, Model, is_core_header};
use crate::parse::{Choice, Options, Reader};
use crate::release::{find_release, release_names};

pub(super) enum Found {
    Headers(Files),
    Facts(Box<Model>),
    Patch(Vec<u8>),
}

/// A source whose headers are chosen, but not yet compiled.
enum Opened {
    Headers(Box<Reader>, Files),
    Facts(Box<Model>),
}

impl Source {
    /// Loads the model.
    ///
    /// # Errors
    /// The source does not exist, does not parse, or is a snapshot that lacks one of the targets.
    /// Or a setting has nothing to act on.
    pub fn load(&self) -> Result<Model> {
        let model = self.finish(self.open(self.find()?)?)?;
        self.require_use(&[&model])?;
        Ok(model)
    }

    /// Loads two sources to compare. A tree with both families is read as the family that the other
    /// source has, since rdma-core declares some of the kernel's structs in its own way.
    ///
    /// Of the [`headers`](Self::headers) of two trees, those that cannot differ are not compiled.
    ///
    /// # Errors
    /// As for [`load`](Self::load).
    pub fn load_pair(old: Self, new: Self) -> Result<(Model, Model)> {
        let (was, is) = (old.find()?, new.find()?);
        let (was, is) = load_found([(old.clone(), was), (new.clone(), is)])?;
        [old, new].iter().try_for_each(|source| source.require_use(&[&was, &is]))?;
        Ok((was, is))
    }

    /// Loads sources that have the same settings, of which each need act on only one of them.
    ///
    /// # Errors
    /// As for [`load`](Self::load).
    pub fn load_all(sources: &[Self]) -> Result<Vec<Model>> {
        let load = |source: &Self| source.finish(source.open(source.find()?)?);
        let models = sources.iter().map(load).collect::<Result<Vec<_>>>()?;
        sources.iter().try_for_each(|source| source.require_use(&Vec::from_iter(&models)))?;
        Ok(models)
    }

    pub(super) fn find(&self) -> Result<Found> {
        let (path, name) = (&self.name, self.name.to_string_lossy());
        let is_header = path.extension().is_some_and(|it| it.eq_ignore_ascii_case("h"));
        if path.is_dir() || is_header && path.exists() {
            Ok(Found::Headers(Files::at(path)))
        } else if path.exists() {
            self.find_in_file(path)
        } else if let Some(revision) = name.strip_prefix("git:") {
            git::files(revision).map(Found::Headers)
        } else if let Ok(release) =
            find_release(name.trim_start_matches("linux-").trim_start_matches('v'))
        {
            Ok(Found::Facts(Box::new(Model::from_release(release)?)))
        } else {
            bail!("`{name}` is no file, folder or release; the releases are {}", release_names());
        }
    }

    fn find_in_file(&self, path: &Path) -> Result<Found> {
        let (mut file, mut bytes) =
            (File::open(path).map_err(|cause| Error::at(path, cause))?, Vec::new());
        let mut read = |most: u64, bytes: &mut Vec<u8>| {
            (&mut file).take(most).read_to_end(bytes).map_err(|cause| Error::at(path, cause))
        };
        read(64, &mut bytes)?;
        if bytes.starts_with(package::DEB) || bytes.starts_with(package::RPM) {
            return package::unpack(path, bytes.starts_with(package::DEB)).map(Found::Headers);
        }
        let facts = if bytes.starts_with(btf::ELF) {
            btf::from_elf(path)
                .and_then(|section| btf::model(&section, self.targets, &self.options))
        } else {
            read(limits::SOURCE_BYTES, &mut bytes)?;
            if bytes.len() as u64 > limits::SOURCE_BYTES {
                let limit = limits::SOURCE_BYTES >> 20;
                return Err(Error::at(path, format!("larger than the limit of {limit} MiB")));
            }
            if btf::is_btf(&bytes) {
                btf::model(&bytes, self.targets, &self.options)
            } else if bytes.starts_with(b"\xff\xfe") || bytes.starts_with(b"\xfe\xff") {
                Err(Error::new("is saved as UTF-16; save it as UTF-8"))
            } else if bytes.trim_ascii().is_empty() {
                Err(Error::new("is empty, and so not a snapshot or a patch"))
            } else if is_patch(&bytes) {
                return Ok(Found::Patch(bytes));
            } else {
                Model::from_snapshot(&String::from_utf8_lossy(&bytes))
            }
        };
        facts.map(|model| Found::Facts(Box::new(model))).map_err(|cause| Error::at(path, cause))
    }

    fn open(&self, found: Found) -> Result<Opened> {
        match found {
            Found::Headers(files) => match Reader::open(&files.path, self.targets, &self.options) {
                Ok(reader) => Ok(Opened::Headers(Box::new(reader), files)),
                Err(cause) => Err(files.explain(cause)),
            },
            Found::Facts(mut model) => {
                let choice = Choice::new(&self.options)?;
                if !model.is_btf && self.options.has_globs() {
                    model.choose(&|header| choice.allows(header));
                }
                Ok(Opened::Facts(model))
            }
            Found::Patch(_) => bail!(
                "{0} is a patch, and needs a tree: abi-gen diff TREE {0}",
                self.name.display()
            ),
        }
    }

    fn finish(&self, opened: Opened) -> Result<Model> {
        let mut model = match opened {
            Opened::Headers(reader, files) => {
                let mut model = reader.read().map_err(|cause| files.explain(cause))?;
                files.rename_paths(&mut model);
                model
            }
            Opened::Facts(model) => *model,
        };
        model.origin = self.name.to_string_lossy().into_owned();
        if !model.is_btf {
            model.require(self.targets)?;
        }
        if self.is_format_1 {
            if let Some(fault) = model.faults().first() {
                bail!("{fault}");
            }
            model.forget_coverage();
        }
        Ok(model)
    }

    /// Refuses a setting that none of `models` had a use for.
    pub(super) fn require_use(&self, models: &[&Model]) -> Result<()> {
        let keep =
            if models.iter().any(|it| it.is_btf) { self.options.keep.clone() } else { Vec::new() };
        let was_compiled = models.iter().any(|model| !model.paths.is_empty());
        if !was_compiled && !self.options.compiles_like(&Options { keep, ..Options::default() }) {
            bail!("-I, -D, --include and --keep act on headers, and no source here has any");
        }
        let names: Vec<_> = models.iter().flat_map(|model| model.header_names()).collect();
        let paths = models.iter().flat_map(|model| model.paths.keys().map(String::as_str));
        Choice::new(&self.options)?.require_use(names.iter().copied().chain(paths))
    }
}

/// Loads the two sides of a comparison, each as much as the other can be compared with.
pub(super) fn load_found(mut sides: [(Source, Found); 2]) -> Result<(Model, Model)> {
    // A header given alone says which of the tree's is meant.
    let is_swapped = matches!(&sides[1].1, Found::Headers(files) if !files.path.is_dir());
    sides.rotate_left(is_swapped.into());
    let [(first, found), (mut second, other)] = sides;
    let mut a = first.open(found)?;
    if let (Opened::Headers(reader, _), Found::Headers(files)) = (&a, &other)
        && let Some(header) = reader.sole_header().filter(|it| !is_core_header(it))
        && files.path.is_dir()
        && second.options.headers.is_empty()
    {
        second.options.headers.push(glob::Pattern::escape(header));
    }
    let mut b = second.open(other)?;

    let narrow = |source: &Source, opened, family| match opened {
        Opened::Headers(_, files) => source.clone().only(family).open(Found::Headers(files)),
        facts => Ok(facts),
    };
    match (a.family(), b.family()) {
        (None, family @ Some(_)) => a = narrow(&first, a, family)?,
        (family @ Some(_), None) => b = narrow(&second, b, family)?,
        _ => {}
    }
    if let (Opened::Headers(a, _), Opened::Headers(b, _)) = (&mut a, &mut b) {
        a.skip_unaffected(b);
    }
    let (a, b) = (first.finish(a)?, second.finish(b)?);
    Ok(if is_swapped { (b, a) } else { (a, b) })
}

impl Opened {
    fn family(&self) -> Option<Family> {
        match self {
            Self::Headers(reader, _) => reader.family(),
            Self::Facts(model) => model.family(),
        }
    }
}

fn is_patch(bytes: &[u8]) -> bool {
    let starts = ["diff --git ", "@@ -", "Subject: "].map(str::as_bytes);
    bytes
        .split(|byte| b"\r\n".contains(byte))
        .any(|line| starts.iter().any(|it| line.starts_with(it)))
}
