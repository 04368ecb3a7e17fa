//! A device's node in `/dev`. It is known by its number, since a container may give it any name.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::io::Errno;

/// Where a device's node is, or should be.
#[derive(Clone, Debug)]
pub(crate) struct DeviceFile {
    pub(super) path: PathBuf,
    /// Its `dev_t`, if the kernel said.
    number: Option<u64>,
}

impl DeviceFile {
    /// Looks in `folder`, first under the kernel's own `name` for the node.
    pub(super) fn find(folder: &Path, name: &str, number: Option<u64>) -> Self {
        let usual = Self { path: folder.join(name), number };
        if fs::metadata(&usual.path).is_ok_and(|found| usual.is(&found)) {
            return usual;
        }
        let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
        let mut paths = paths.filter(|_| number.is_some());
        let renamed = paths.find(|path| fs::metadata(path).is_ok_and(|found| usual.is(&found)));
        Self { path: renamed.unwrap_or(usual.path), number }
    }

    fn is(&self, found: &Metadata) -> bool {
        self.number.is_none_or(|it| found.file_type().is_char_device() && found.rdev() == it)
    }

    /// Whether something else lies at its path.
    pub(super) fn is_displaced(&self) -> bool {
        fs::metadata(&self.path).is_ok_and(|found| !self.is(&found))
    }

    /// Fails with `ENOENT` if something else lies at its path.
    pub(crate) fn open(&self) -> io::Result<File> {
        let file = File::options().read(true).write(true).open(&self.path)?;
        if self.is(&file.metadata()?) { Ok(file) } else { Err(Errno::NOENT.into()) }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_node_is_found_under_any_name_and_another_under_its_name_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        symlink("/dev/zero", folder.path().join("uverbs0")).unwrap();
        let number = |path| Some(fs::metadata(path).unwrap().rdev());
        let renamed = DeviceFile::find(folder.path(), "uverbs1", number("/dev/zero"));
        assert!(renamed.path.ends_with("uverbs0") && renamed.open().is_ok());
        let absent = DeviceFile::find(folder.path(), "uverbs0", number("/dev/null"));
        assert!(absent.is_displaced());
        assert_eq!(absent.open().unwrap_err().kind(), io::ErrorKind::NotFound);
    }
}
