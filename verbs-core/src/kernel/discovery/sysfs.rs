//! Reading sysfs.

use std::fs;
use std::path::Path;

use super::DeviceInfo;

pub(super) fn devices(sysfs: &Path) -> Vec<DeviceInfo> {
    let entries = |class: &str| {
        let entries = fs::read_dir(sysfs.join("class").join(class)).into_iter().flatten().flatten();
        entries.map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry.path()))
    };
    let read =
        |folder: &Path, file| Some(fs::read_to_string(folder.join(file)).ok()?.trim().to_owned());
    let nodes: Vec<(String, String, u32)> = entries("infiniband_verbs")
        .filter_map(|(node, folder)| {
            Some((read(&folder, "ibdev")?, node, read(&folder, "abi_version")?.parse().ok()?))
        })
        .collect();
    let describe = |(name, folder): (String, std::path::PathBuf)| {
        let node = nodes.iter().find(|(device, ..)| *device == name);
        let node = node.map(|(_, node, abi)| (node.clone(), *abi));
        let mut info = DeviceInfo::of_system(sysfs, name, node);
        info.node_guid = read(&folder, "node_guid")
            .and_then(|guid| u64::from_str_radix(&guid.replace(':', ""), 16).ok());
        info
    };
    entries("infiniband").map(describe).collect()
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
        let mut found = devices(root.path());
        found.sort_by_key(|info| info.name().to_owned());
        let [good, odd] = &found[..] else { panic!("{found:?}") };

        assert_eq!((good.abi_version(), good.node_guid()), (4, Some(0x0002_c903_0000_0001)));
        assert_eq!(good.bus_driver().as_deref(), Some("mlx4_core"));
        assert_eq!(good.check().unwrap_err().kind(), ErrorKind::NodeMissing);
        assert_eq!(odd.check().unwrap_err().kind(), ErrorKind::ModuleNotLoaded);
    }

    #[test]
    fn no_sysfs_is_no_devices() {
        assert!(devices(&tempfile::tempdir().unwrap().path().join("sys")).is_empty());
    }
}
