//! The files that one target can include, and which of them include which.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use super::super::scan::{self, Name, Scan};
use super::super::tree::{self, Tree};
use crate::error::Result;
use crate::target::Target;

/// A header that at least this many others include is one that programs can be expected to have.
const WELL_KNOWN: usize = 8;

/// The position of a file among a target's.
pub(super) type FileId = usize;

pub(super) struct File {
    /// `None` for one of ours.
    pub(super) path: Option<PathBuf>,
    pub(super) text: Result<Vec<u8>>,
    pub(super) scan: Scan,
}

pub(super) type Named = BTreeMap<String, Arc<File>>;

impl File {
    fn new(path: Option<PathBuf>, text: Result<Vec<u8>>) -> Arc<Self> {
        let scan = text.as_deref().map(scan::scan).unwrap_or_default();
        Arc::new(Self { path, text, scan })
    }

    fn of_tree((name, path): (&String, &PathBuf)) -> (String, Arc<Self>) {
        (name.clone(), Self::new(Some(path.clone()), tree::read(path)))
    }
}

fn stand_ins(folder: &str) -> impl Iterator<Item = (String, Arc<File>)> {
    verbs_headers::PRELUDE.iter().filter_map(move |(path, text)| {
        Some((path.strip_prefix(folder)?.to_owned(), File::new(None, Ok(text.as_bytes().to_vec()))))
    })
}

/// What every target has: the tree, then stand-ins for what it lacks, and ours for the C library.
pub(super) fn common(tree: &Tree) -> Named {
    let mut files: Named = stand_ins("kernel/").chain(stand_ins("verbs/")).collect();
    files.extend(stand_ins("libc/").chain(stand_ins("posix/")));
    files.extend(tree.headers.iter().map(File::of_tree));
    files.extend(stand_ins("first.h").map(|(_, file)| ("first.h".to_owned(), file)));
    files
}

/// A target's `asm/`: its own headers, and those that the kernel's build would generate.
pub(super) fn asm(tree: &Tree, target: Target) -> Named {
    let generic = tree.headers.keys().filter_map(|name| name.strip_prefix("asm-generic/"));
    let wrappers = generic.map(|name| {
        let text = format!("#include <asm-generic/{name}>\n");
        (format!("asm/{name}"), File::new(None, Ok(text.into_bytes())))
    });
    match tree.asm.get(&target) {
        Some(own) => {
            stand_ins("arch/").chain(wrappers).chain(own.iter().map(File::of_tree)).collect()
        }
        // Generic types are those of 32 bits, and ours follow the compiler.
        None => wrappers.chain(stand_ins("arch/")).collect(),
    }
}

pub(super) struct Files<'a> {
    pub(super) names: Vec<&'a str>,
    pub(super) files: Vec<&'a File>,
    ids: HashMap<&'a str, FileId>,
    includes: Vec<Vec<FileId>>,
    includers: Vec<Vec<FileId>>,
}

impl<'a> Files<'a> {
    pub(super) fn new(common: &'a Named, asm: &'a Named) -> Self {
        let (names, files): (Vec<_>, Vec<_>) =
            common.iter().chain(asm).map(|(name, file)| (name.as_str(), &**file)).unzip();
        let ids: HashMap<_, _> = names.iter().copied().zip(0..).collect();
        let (mut includes, mut includers) = (Vec::new(), vec![Vec::new(); files.len()]);
        for (id, (name, file)) in names.iter().zip(&files).enumerate() {
            let folder = &name[..name.rfind('/').map_or(0, |slash| slash + 1)];
            let find = |it: &String| ids.get(&**it).or_else(|| ids.get(&*format!("{folder}{it}")));
            let found: Vec<FileId> = file.scan.includes.iter().filter_map(find).copied().collect();
            found.iter().for_each(|&it| includers[it].push(id));
            includes.push(found);
        }
        Self { names, files, ids, includes, includers }
    }

    pub(super) fn id(&self, name: &str) -> Option<FileId> {
        self.ids.get(name).copied()
    }

    /// What every C file starts with. Many headers leave the macros for ioctls to the program.
    pub(super) fn opening(&self) -> impl Iterator<Item = FileId> {
        ["first.h", "linux/ioctl.h"].into_iter().filter_map(|name| self.id(name))
    }

    pub(super) fn scan(&self, id: FileId) -> &'a Scan {
        &self.files[id].scan
    }

    pub(super) fn includers(&self, id: FileId) -> &[FileId] {
        &self.includers[id]
    }

    /// Whether another header chooses between it and others, as `asm/byteorder.h` does.
    pub(super) fn is_variant(&self, id: FileId) -> bool {
        let name = self.names[id];
        let is_it = |it: &String| {
            name == it || name.strip_suffix(&**it).is_some_and(|it| it.ends_with('/'))
        };
        self.includers(id).iter().any(|&it| self.scan(it).alternatives.iter().any(is_it))
    }

    /// The target's own header that tunes a generic one, or chooses a variant.
    pub(super) fn in_asm(&self, id: FileId) -> Option<FileId> {
        let includers =
            self.includers(id).iter().copied().filter(|&it| self.names[it].starts_with("asm/"));
        let namesake = self.names[id]
            .strip_prefix("asm-generic/")
            .and_then(|it| self.id(&format!("asm/{it}")));
        let is_trees = |id: &FileId| self.files[*id].path.is_some();
        let namesake = namesake.filter(|&it| self.closure([it]).contains(&id));
        namesake.filter(is_trees).or(includers.clone().find(is_trees)).or(namesake)
    }

    /// These files and all that they may include, sorted.
    pub(super) fn closure(&self, files: impl IntoIterator<Item = FileId>) -> Vec<FileId> {
        reach(files, &self.includes)
    }

    /// These files and all that may include them, sorted.
    pub(super) fn dependents(&self, files: impl IntoIterator<Item = FileId>) -> Vec<FileId> {
        reach(files, &self.includers)
    }

    /// The files that define each name.
    pub(super) fn definers(&self) -> Definers {
        let mut definers: HashMap<Name, Vec<FileId>> = HashMap::new();
        for (id, file) in self.files.iter().enumerate() {
            for &name in file.scan.macros.iter().chain(&file.scan.declared) {
                definers.entry(name).or_default().push(id);
            }
        }
        Definers(definers)
    }
}

fn reach(start: impl IntoIterator<Item = FileId>, edges: &[Vec<FileId>]) -> Vec<FileId> {
    let (mut pending, mut found) = (Vec::from_iter(start), std::collections::BTreeSet::new());
    while let Some(id) = pending.pop() {
        if found.insert(id) {
            pending.extend(&edges[id]);
        }
    }
    found.into_iter().collect()
}

pub(super) struct Definers(HashMap<Name, Vec<FileId>>);

impl Definers {
    /// The files that a program might include first to give `header` a `name`, the likeliest first.
    ///
    /// A macro with parameters must come from a well-known one, or from one that includes `header`:
    /// that some driver's header has a `BIT()` of its own does not give user space one.
    pub(super) fn of(&self, name: Name, header: FileId, files: &Files<'_>) -> Vec<FileId> {
        let is_ours = |id: FileId| files.files[id].path.is_none();
        let mut found = self.0.get(&name).cloned().unwrap_or_default();
        found.retain(|&id| {
            files.scan(id).callables.binary_search(&name).is_err()
                || is_ours(id)
                || files.includers(header).contains(&id)
                || files.dependents([id]).len() > WELL_KNOWN
        });
        found.sort_by_key(|&id| (!is_ours(id), std::cmp::Reverse(files.includers(id).len()), id));
        let is_indirect = |id: FileId| {
            files.names[id].starts_with("asm-generic/") || !is_ours(id) && files.is_variant(id)
        };
        found
            .into_iter()
            .map(|id| files.in_asm(id).filter(|_| is_indirect(id)).unwrap_or(id))
            .collect()
    }
}
