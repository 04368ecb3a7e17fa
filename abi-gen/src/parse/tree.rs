//! Finds the headers in a folder, whichever way it is laid out.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use crate::error::{Error, Result};
use crate::limits;
use crate::model::{LIBRDMACM_HEADERS, VERBS_HEADERS};
use crate::target::{Target, Targets};

/// The headers that rdma-core installs, in its source tree.
const PUBLISHED: [&str; 20] = [
    "libibverbs/arch.h",
    "libibverbs/opcode.h",
    "libibverbs/sa*.h",
    "libibverbs/tm_types.h",
    "libibverbs/verbs*.h",
    "librdmacm/acm.h",
    "librdmacm/ib.h",
    "librdmacm/rdma_*.h",
    "librdmacm/rsocket.h",
    "libibumad/umad*.h",
    "libibmad/iba_types.h",
    "libibmad/mad.h",
    "libibmad/mad_osd.h",
    "libibnetdisc/ibnetdisc.h",
    "libibnetdisc/ibnetdisc_osd.h",
    "ibacm/include/infiniband/acm_prov.h",
    "providers/*/*dv.h",
    "providers/mlx5/mlx5_api.h",
    "kernel-headers/rdma/ib_user_ioctl_verbs.h",
    "kernel-headers/rdma/mlx5_user_ioctl_verbs.h",
];

/// Where the include folders may be. A kernel tree's `include/rdma` is not its ABI, so
/// `include/uapi` comes first. Debian's packages for cross-compilers come last.
const INCLUDE_ROOTS: [&str; 8] = [
    "include/uapi",
    "uapi",
    "",
    "usr/include",
    "include",
    "kernel-headers",
    "usr/src/*/include/uapi",
    "usr/*-linux-*/include",
];

/// In a folder that also has the C library and whatever else is installed, these are looked at.
const ABI_FOLDERS: [&str; 14] = [
    "asm-generic",
    "cxl",
    "drm",
    "fwctl",
    "infiniband",
    "linux",
    "misc",
    "mtd",
    "rdma",
    "regulator",
    "scsi",
    "sound",
    "video",
    "xen",
];

/// Paths, by the name that `#include` uses.
pub(super) type Headers = BTreeMap<String, PathBuf>;

#[derive(Debug)]
pub(super) struct Tree {
    /// The folder that holds `linux/`, if any does.
    pub(super) root: PathBuf,
    /// The top of rdma-core's source tree, if this is one.
    pub(super) checkout: Option<PathBuf>,
    /// All but those of `asm/`.
    pub(super) headers: Headers,
    /// For each target, its `asm/`.
    pub(super) asm: BTreeMap<Target, Headers>,
    /// The header, or the folder with its slash, that the user named in place of the tree.
    pub(super) part: Option<String>,
}

impl Tree {
    pub(super) fn find(path: &Path) -> Result<Self> {
        if path.is_dir() { Self::in_folder(path) } else { Self::around(path) }
    }

    fn in_folder(folder: &Path) -> Result<Self> {
        let has = |root: &Path, names: &[&str]| names.iter().any(|it| root.join(it).is_dir());
        let roots = INCLUDE_ROOTS.iter().flat_map(|pattern| matching(folder, pattern));
        let roots: Vec<_> = roots.collect();
        let root = (roots.iter().find(|it| has(it, &["rdma", "infiniband"])))
            .or_else(|| roots.iter().find(|it| has(it, &["linux"])));
        if is_checkout(folder) {
            return Self::new(root.cloned().unwrap_or(folder.join("kernel-headers")), Some(folder));
        }
        if let Some(root) = root {
            return Self::new(root.clone(), None);
        }
        // The folder may be `rdma/` or `infiniband/` itself.
        let real = fs::canonicalize(folder).map_err(|cause| Error::at(folder, cause))?;
        let (Some(parent), Some(name @ ("rdma" | "infiniband" | "linux"))) =
            (real.parent(), real.file_name().and_then(OsStr::to_str))
        else {
            return Self::new(folder.to_owned(), None);
        };
        let mut tree = Self::above(parent)?;
        walk(folder, &format!("{name}/"), &mut tree.headers)?;
        Ok(Self { part: Some(format!("{name}/")), ..tree })
    }

    /// The tree in which a single header lies.
    fn around(path: &Path) -> Result<Self> {
        let absolute = std::path::absolute(path).map_err(|cause| Error::at(path, cause))?;
        let folder = absolute.parent().unwrap_or(&absolute);
        let file = absolute.file_name().unwrap_or_default().to_string_lossy();
        let is_top = |it: &&Path| it.ends_with("rdma") || it.ends_with("infiniband");
        let root = (folder.ancestors().take(2).find(is_top).and_then(Path::parent))
            .or_else(|| folder.ancestors().find(|it| it.join("linux/types.h").is_file()))
            .or_else(|| folder.ancestors().take(3).find(|it| it.ends_with("linux"))?.parent());
        let checkout = folder.ancestors().take(4).find(|it| is_checkout(it));
        let mut tree = match (checkout, root) {
            (Some(top), _) => Self::new(top.join("kernel-headers"), Some(top))?,
            (None, Some(root)) => Self::above(root)?,
            (None, None) => match folder.ancestors().find(|it| it.join("include/uapi").is_dir()) {
                Some(kernel) => Self::new(kernel.join("include/uapi"), None)?,
                None => Self::empty(folder),
            },
        };

        let real = fs::canonicalize(folder).unwrap_or_default();
        let is_it = |(_, path): &(&String, &PathBuf)| {
            path.file_name() == absolute.file_name()
                && path.parent().and_then(|it| fs::canonicalize(it).ok()).as_ref() == Some(&real)
        };
        let mut is_asm = false;
        for headers in tree.asm.values_mut() {
            let name = headers.iter().find(is_it).map(|(name, _)| name.clone());
            is_asm |= name.is_some();
            tree.part = tree.part.or(name);
        }
        if !is_asm {
            let verbs = format!("infiniband/{file}");
            let is_verbs = VERBS_HEADERS.contains(&&*verbs) && !file.ends_with("ioctl_verbs.h");
            let below_root =
                root.filter(|_| checkout.is_none()).and_then(|it| absolute.strip_prefix(it).ok());
            let name = (tree.headers.iter().rfind(is_it).map(|(name, _)| name.clone()))
                .or(below_root
                    .map(|it| it.to_string_lossy().into_owned())
                    .filter(|it| it.contains('/')))
                .unwrap_or(if is_verbs { verbs } else { format!("rdma/{file}") });
            tree.headers.insert(name.clone(), path.to_owned());
            tree.part = Some(name);
        }
        Ok(tree)
    }

    fn empty(root: &Path) -> Self {
        let (headers, asm) = Default::default();
        Self { root: root.to_owned(), checkout: None, headers, asm, part: None }
    }

    /// The tree at a root that the user did not name. It may be any folder, such as their home.
    fn above(root: &Path) -> Result<Self> {
        Self::with_folders(root, &ABI_FOLDERS)
    }

    fn with_folders(root: &Path, folders: &[&str]) -> Result<Self> {
        let mut tree = Self::empty(root);
        for folder in folders {
            walk(&root.join(folder), &format!("{folder}/"), &mut tree.headers)?;
        }
        for target in Targets::ALL.iter() {
            if let Some(arch) = tree.arch_root(target) {
                walk(&arch.join("asm"), "asm/", tree.asm.entry(target).or_default())?;
            }
        }
        Ok(tree)
    }

    fn new(root: PathBuf, checkout: Option<&Path>) -> Result<Self> {
        let mut tree = Self::above(&root)?;
        if !root.join("stdio.h").exists() && root.is_dir() {
            let entries = fs::read_dir(&root).map_err(|cause| Error::at(&root, cause))?;
            for name in entries.flatten().map(|it| it.file_name().to_string_lossy().into_owned()) {
                let is_a_targets = name == "asm" || name.contains("-linux-");
                if !ABI_FOLDERS.contains(&&*name) && !is_a_targets && !name.starts_with('.') {
                    walk(&root.join(&name), &format!("{name}/"), &mut tree.headers)?;
                }
            }
        }
        for path in
            checkout.into_iter().flat_map(|top| PUBLISHED.iter().flat_map(|it| matching(top, it)))
        {
            let file = path.file_name().unwrap_or_default().to_string_lossy();
            let beside_kernels = format!("rdma/{file}");
            let name = match LIBRDMACM_HEADERS.contains(&&*beside_kernels) {
                true => beside_kernels,
                false => format!("infiniband/{file}"),
            };
            tree.headers.insert(name, path);
        }
        Ok(Self { checkout: checkout.map(Path::to_owned), ..tree })
    }

    /// The headers that a target has.
    pub(super) fn on(&self, target: Target) -> impl Iterator<Item = (&String, &PathBuf)> {
        self.headers.iter().chain(self.asm.get(&target).into_iter().flatten())
    }

    /// The folder that holds the tree's own `asm/` for `target`.
    pub(super) fn arch_root(&self, target: Target) -> Option<PathBuf> {
        // Its name in Debian, in the kernel and in Zig, and a header that only it installs.
        let (debian, kernel, zig, marker) = match target {
            Target::X86_64 => ("x86_64-linux-gnu", "x86", "x86", "ldt.h"),
            Target::I686 => ("i386-linux-gnu", "x86", "x86", "ldt.h"),
            Target::Aarch64 => ("aarch64-linux-gnu", "arm64", "aarch64", "sve_context.h"),
            Target::Armv7 => ("arm-linux-gnueabihf", "arm", "arm", "unistd-eabi.h"),
            Target::Ppc64le => ("powerpc64le-linux-gnu", "powerpc", "powerpc", "cputable.h"),
            Target::Riscv64 => ("riscv64-linux-gnu", "riscv", "riscv", "hwprobe.h"),
            Target::S390x => ("s390x-linux-gnu", "s390", "s390x", "zcrypt.h"),
        };
        let own = self.root.join("asm").join(marker).is_file().then(|| self.root.clone());
        let others = [
            debian.to_owned(),
            format!("../../arch/{kernel}/include/uapi"),
            format!("../{zig}-linux-any"),
            format!("../../{}/include", debian.replace("i386", "i686")),
        ];
        // A target's asm/ builds on the tree's asm-generic/.
        let mut candidates = own.into_iter().chain(others.map(|it| self.root.join(it)));
        candidates.find(|it| it.join("asm").is_dir() && self.root.join("asm-generic").is_dir())
    }
}

fn is_checkout(folder: &Path) -> bool {
    ["libibverbs", "librdmacm", "libibumad"].iter().any(|it| folder.join(it).is_dir())
}

/// The paths below `folder` that match a glob, in order.
pub(super) fn matching(folder: &Path, pattern: &str) -> Vec<PathBuf> {
    if !pattern.contains('*') {
        return Vec::from_iter(
            Some(folder.join(pattern)).filter(|it| it.symlink_metadata().is_ok()),
        );
    }
    let pattern = format!("{}/{pattern}", glob::Pattern::escape(&folder.to_string_lossy()));
    let options =
        glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    glob::glob_with(&pattern, options).into_iter().flatten().flatten().collect()
}

/// Adds the headers at or below `path`. Their names start with `prefix`, which ends in a slash.
fn walk(path: &Path, prefix: &str, headers: &mut Headers) -> Result<()> {
    if !path.exists() {
        return Ok(());
    }
    // Editors and archivers leave hidden files such as `._mlx4-abi.h` beside the real ones.
    let is_visible = |name: &OsStr| !name.as_encoded_bytes().starts_with(b".");
    let entries = WalkDir::new(path).follow_links(true).into_iter();
    for entry in entries.filter_entry(|it| it.depth() == 0 || is_visible(it.file_name())) {
        let found = match entry {
            Ok(entry) => entry.into_path(),
            Err(cause) if cause.loop_ancestor().is_some() => continue,
            // If it is a header and is wanted, reading it says what is wrong.
            Err(cause) => match cause.path().filter(|it| !it.is_dir()) {
                Some(it) if it.file_name().is_some_and(is_visible) => it.to_owned(),
                None if ABI_FOLDERS.contains(&prefix.trim_end_matches('/')) => {
                    return Err(Error::at(path, cause));
                }
                _ => continue,
            },
        };
        let name = format!("{prefix}{}", found.strip_prefix(path).unwrap_or(&found).display());
        let name = name.trim_end_matches('/');
        if name.to_ascii_lowercase().ends_with(".h") {
            headers.insert(name.to_owned(), found);
        }
        if headers.len() > limits::HEADERS {
            return Err(Error::at(
                path,
                format!("more than the limit of {} headers", limits::HEADERS),
            ));
        }
    }
    Ok(())
}

/// A header's text, if it is fit to be one.
pub(super) fn read(path: &Path) -> Result<Vec<u8>> {
    let metadata = fs::metadata(path).map_err(|cause| Error::at(path, cause))?;
    if !metadata.is_file() {
        return Err(Error::at(path, "not a regular file"));
    }
    if metadata.len() > limits::HEADER_BYTES {
        let limit = limits::HEADER_BYTES >> 20;
        return Err(Error::at(path, format!("larger than the limit of {limit} MiB")));
    }
    let bytes = fs::read(path).map_err(|cause| Error::at(path, cause))?;
    if bytes.contains(&0) {
        return Err(Error::at(path, "holds NUL bytes: it is binary, or saved as UTF-16"));
    }
    Ok(bytes)
}
