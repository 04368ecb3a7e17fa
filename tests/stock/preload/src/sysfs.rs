//! The files through which libibverbs discovers a device.

use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::{env, fs, io, process};

use verbs_core::DeviceInfo;

/// The device number of `/dev/null`, which is opened in place of a node.
const NULL_DEVICE: &str = "1:3";

pub(crate) fn root() -> PathBuf {
    env::temp_dir().join(format!("verbs-sim-sysfs-{}", process::id()))
}

/// Describes `device` as the node `uverbs{index}`, and returns its name.
pub(crate) fn describe(index: usize, device: &DeviceInfo) -> io::Result<String> {
    let model = device.name().trim_start_matches("sim:");
    let name = format!("{}_{index}", model.split_once('-').map_or(model, |(driver, _)| driver));

    let mut attributes = Vec::from(["node_type", "node_guid", "device/modalias"].map(String::from));
    for port in 1..=2 {
        for table in ["gids", "gid_attrs/types", "pkeys"] {
            attributes.extend((0..16).map(|entry| format!("ports/{port}/{table}/{entry}")));
        }
    }
    let function = format!("devices/function{index}");
    for path in attributes {
        if let Ok(text) = device.node().attribute(&path) {
            put(&format!("{function}/infiniband/{name}/{path}"), text.trim_end())?;
        }
    }
    // UCX knows a card by these, which it finds by following the link.
    let alias = device.node().attribute("device/modalias").unwrap_or_default();
    if let Some((vendor, id)) = alias.strip_prefix("pci:v").and_then(|ids| ids.split_once('d')) {
        put(&format!("{function}/vendor"), &format!("0x{vendor}"))?;
        put(&format!("{function}/device"), &format!("0x{}", id.get(..8).unwrap_or(id)))?;
    }
    let class = root().join("class/infiniband");
    fs::create_dir_all(&class)?;
    symlink(format!("../../{function}/infiniband/{name}"), class.join(&name))?;
    let node = format!("class/infiniband_verbs/uverbs{index}");
    put("class/infiniband_verbs/abi_version", "6")?;
    put(&format!("{node}/abi_version"), &device.abi_version().to_string())?;
    put(&format!("{node}/dev"), NULL_DEVICE)?;
    put(&format!("{node}/ibdev"), &name)?;
    Ok(name)
}

fn put(path: &str, line: &str) -> io::Result<()> {
    let path = root().join(path);
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(path, format!("{line}\n"))
}
