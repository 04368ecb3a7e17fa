//! Finds the RDMA headers in a folder, whichever way it is laid out.

use std::fs;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use crate::error::{Error, Result, bail};
use crate::limits;
use crate::model::Family;
use crate::target::Target;

/// The headers of rdma-core that are read, with the ones that they include. Each is given with
/// its folder in rdma-core's source tree.
const VERBS_HEADERS: [(&str, &str); 9] = [
    ("verbs.h", "libibverbs"),
    ("verbs_api.h", "libibverbs"),
    ("tm_types.h", "libibverbs"),
    ("mlx4dv.h", "providers/mlx4"),
    ("mlx5dv.h", "providers/mlx5"),
    ("mlx5_api.h", "providers/mlx5"),
    ("efadv.h", "providers/efa"),
    ("ib_user_ioctl_verbs.h", "kernel-headers/rdma"),
    ("mlx5_user_ioctl_verbs.h", "kernel-headers/rdma"),
];

/// librdmacm installs these beside the kernel's headers.
const LIBRDMACM_HEADERS: [&str; 4] = ["rdma_cma.h", "rdma_cma_abi.h", "rdma_verbs.h", "rsocket.h"];

/// Where `rdma/` and `infiniband/` may be. A kernel tree's `include/rdma` is not its ABI, so
/// `include/uapi` comes first.
const INCLUDE_ROOTS: [&str; 6] =
    ["include/uapi", "uapi", "", "usr/include", "include", "kernel-headers"];

#[derive(Debug)]
pub(super) struct Header {
    /// As `#include` names it.
    pub(super) name: String,
    pub(super) path: PathBuf,
    pub(super) family: Family,
}

#[derive(Debug)]
pub(super) struct Tree {
    /// The folder that holds `linux/`, if any does.
    pub(super) root: PathBuf,
    pub(super) headers: Vec<Header>,
}

impl Tree {
    pub(super) fn find(path: &Path, only: Option<Family>) -> Result<Self> {
        let mut tree = if path.is_dir() { Self::in_folder(path)? } else { Self::single(path)? };
        if tree.headers.iter().any(|header| Some(header.family) == only) {
            tree.headers.retain(|header| Some(header.family) == only);
        }
        if tree.headers.is_empty() {
            bail!(
                "{}: no RDMA headers: found neither rdma/*.h nor infiniband/verbs.h, here or \
                 under include/uapi, include or usr/include",
                path.display()
            );
        }
        let mut total = 0;
        for Header { path, .. } in &tree.headers {
            let metadata = fs::metadata(path).map_err(|cause| Error::at(path, cause))?;
            if !metadata.is_file() {
                return Err(Error::at(path, "not a regular file"));
            }
            if metadata.len() > limits::HEADER_BYTES {
                let limit = limits::HEADER_BYTES >> 20;
                return Err(Error::at(path, format!("larger than the limit of {limit} MiB")));
            }
            total += metadata.len();
        }
        if total == 0 {
            return Err(Error::at(path, "no RDMA headers but empty files"));
        }
        if total > limits::SOURCE_BYTES {
            let limit = limits::SOURCE_BYTES >> 20;
            return Err(Error::at(path, format!("more headers than the limit of {limit} MiB")));
        }
        Ok(tree)
    }

    fn single(path: &Path) -> Result<Self> {
        let absolute = std::path::absolute(path).map_err(|cause| Error::at(path, cause))?;
        let folder = absolute.parent().unwrap_or(&absolute);
        let file = absolute.file_name().unwrap_or_default().to_string_lossy();
        let is_verbs = folder.ends_with("infiniband")
            || VERBS_HEADERS.iter().any(|&(name, home)| name == file && !home.ends_with("rdma"));
        let (family, top) =
            if is_verbs { (Family::RdmaCore, "infiniband") } else { (Family::Kernel, "rdma") };
        // Its neighbours are found by `#include`, but only it is read for its own sake.
        let (root, name) = match folder.ancestors().take(2).find(|it| it.ends_with(top)) {
            Some(top) => {
                let root = top.parent().unwrap_or(top);
                (root, absolute.strip_prefix(root).unwrap_or(path).to_string_lossy().into_owned())
            }
            None => (folder, format!("{top}/{file}")),
        };
        let headers = vec![Header { name, path: path.to_owned(), family }];
        Ok(Self { root: root.to_owned(), headers })
    }

    fn in_folder(folder: &Path) -> Result<Self> {
        let is_root = |it: &PathBuf| it.join("rdma").is_dir() || it.join("infiniband").is_dir();
        let Some(root) = INCLUDE_ROOTS.iter().map(|it| folder.join(it)).find(is_root) else {
            // The folder may be `rdma/` or `infiniband/` itself.
            let real = fs::canonicalize(folder).map_err(|cause| Error::at(folder, cause))?;
            let headers = match real.file_name().and_then(|name| name.to_str()) {
                Some("rdma") => kernel_headers(folder)?,
                Some("infiniband") => verbs_headers(|name, _| folder.join(name)),
                _ => Vec::new(),
            };
            return Ok(Self { root: real.parent().unwrap_or(&real).to_owned(), headers });
        };
        let mut headers = kernel_headers(&root.join("rdma"))?;
        headers.extend(match folder.join("libibverbs").is_dir() {
            true => verbs_headers(|name, home| folder.join(home).join(name)),
            false => verbs_headers(|name, _| root.join("infiniband").join(name)),
        });
        Ok(Self { root, headers })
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
        ];
        // A target's asm/ builds on the tree's asm-generic/.
        let mut candidates = own.into_iter().chain(others.map(|it| self.root.join(it)));
        candidates.find(|it| it.join("asm").is_dir() && self.root.join("asm-generic").is_dir())
    }
}

fn kernel_headers(folder: &Path) -> Result<Vec<Header>> {
    let mut headers = Vec::new();
    if !folder.is_dir() {
        return Ok(headers);
    }
    // Editors and archivers leave hidden files such as `._mlx4-abi.h` beside the real ones.
    let is_visible = |name: &std::ffi::OsStr| !name.as_encoded_bytes().starts_with(b".");
    let walk = WalkDir::new(folder).follow_links(true).min_depth(1).sort_by_file_name();
    for entry in walk.into_iter().filter_entry(|entry| is_visible(entry.file_name())) {
        let path = match entry {
            Ok(entry) => entry.into_path(),
            Err(cause) if cause.loop_ancestor().is_some() => continue,
            Err(cause)
                if cause.path().and_then(Path::file_name).is_some_and(|it| !is_visible(it)) =>
            {
                continue;
            }
            Err(cause) => return Err(Error::at(folder, cause)),
        };
        let name = path.strip_prefix(folder).unwrap_or(&path).to_string_lossy().into_owned();
        if name.to_ascii_lowercase().ends_with(".h") && !LIBRDMACM_HEADERS.contains(&name.as_str())
        {
            headers.push(Header { name: format!("rdma/{name}"), path, family: Family::Kernel });
        }
        if headers.len() > limits::HEADERS {
            return Err(Error::at(
                folder,
                format!("more than the limit of {} headers", limits::HEADERS),
            ));
        }
    }
    Ok(headers)
}

fn verbs_headers(locate: impl Fn(&str, &str) -> PathBuf) -> Vec<Header> {
    let headers = VERBS_HEADERS.iter().map(|(name, home)| Header {
        name: format!("infiniband/{name}"),
        path: locate(name, home),
        family: Family::RdmaCore,
    });
    headers.filter(|header| header.path.symlink_metadata().is_ok()).collect()
}
