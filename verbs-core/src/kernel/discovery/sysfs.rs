//! Reading sysfs.

use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::makedev;

use super::DeviceInfo;
use super::info::Offered;
use crate::kernel::transport::parse_guid;
use crate::values::is_shortage;

/// What cannot be read is absent, unless the process is short of the means to read it.
fn if_present<T>(read: io::Result<T>) -> io::Result<Option<T>> {
    match read {
        Err(error) if is_shortage(&error) => Err(error),
        read => Ok(read.ok()),
    }
}

fn read(folder: &Path, file: &str) -> io::Result<Option<String>> {
    if_present(fs::read_to_string(folder.join(file)).map(|text| text.trim().to_owned()))
}

fn entries(sysfs: &Path, class: &str) -> io::Result<Vec<(String, PathBuf)>> {
    let entries = if_present(fs::read_dir(sysfs.join("class").join(class)))?.into_iter().flatten();
    let named = |entry: fs::DirEntry| (entry.file_name().to_string_lossy().into(), entry.path());
    entries.map(|entry| entry.map(named)).collect()
}

pub(super) fn devices(sysfs: &Path) -> io::Result<Vec<DeviceInfo>> {
    let mut nodes = Vec::new();
    for (name, folder) in entries(sysfs, "infiniband_verbs")? {
        let abi_version = read(&folder, "abi_version")?.and_then(|text| text.parse().ok());
        let number = read(&folder, "dev")?.and_then(|text| {
            let (major, minor) = text.split_once(':')?;
            Some(makedev(major.parse().ok()?, minor.parse().ok()?))
        });
        let offered = abi_version.map(|abi_version| Offered { name, number, abi_version });
        nodes.extend(read(&folder, "ibdev")?.zip(offered));
    }
    let describe = |(name, folder): (String, PathBuf)| {
        let node = nodes.iter().find(|(device, _)| *device == name).map(|(_, node)| node.clone());
        let guid = read(&folder, "node_guid")?.as_deref().and_then(parse_guid);
        Ok(DeviceInfo::of_system(sysfs, name, guid, node))
    };
    entries(sysfs, "infiniband")?.into_iter().map(describe).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::values::ErrorKind;

    #[test]
    fn one_damaged_device_does_not_hide_the_others() {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in [
            ("infiniband/good/node_guid", "0002:c903:0000:0001\n"),
            ("infiniband/good/device/uevent", "DRIVER=a read of this can hang\n"),
            ("infiniband/odd/node_guid", "?\n"),
            ("infiniband_verbs/abi_version", "6\n"),
            ("infiniband_verbs/uverbs0/ibdev", "odd\n"),
            ("infiniband_verbs/uverbs0/abi_version", "four\n"),
            ("infiniband_verbs/uverbs900/ibdev", "good\n"),
            ("infiniband_verbs/uverbs900/abi_version", "4\n"),
        ] {
            let path = root.path().join("class").join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let link = root.path().join("class/infiniband/good/device/driver");
        std::os::unix::fs::symlink("../../../bus/pci/drivers/mlx4_core", link).unwrap();
        let mut found = devices(root.path()).unwrap();
        found.sort_by_key(|info| info.name().to_owned());
        let [good, odd] = &found[..] else { panic!("{found:?}") };

        assert_eq!((good.abi_version(), good.node_guid()), (4, Some(0x0002_c903_0000_0001)));
        assert_eq!(good.bus_driver().as_deref(), Some("mlx4_core"));
        assert_eq!(good.device_file(), Some(Path::new("/dev/infiniband/uverbs900")));
        assert_eq!(odd.check().unwrap_err().kind(), ErrorKind::ModuleNotLoaded);
    }

    #[test]
    fn no_sysfs_is_no_devices() {
        assert!(devices(&tempfile::tempdir().unwrap().path().join("sys")).unwrap().is_empty());
    }
}
