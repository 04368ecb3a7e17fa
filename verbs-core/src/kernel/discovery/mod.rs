//! Finding the machine's devices: by RDMA netlink, and by sysfs where that is not to be had.

mod file;
mod info;
mod nldev;
mod sysfs;
mod topology;

use std::path::Path;

pub(crate) use file::DeviceFile;
pub use info::DeviceInfo;
pub(crate) use nldev::kernel_copies_on_fork;

use crate::values::{Error, ErrorKind, Result};

const LIST: &str = "list the devices";

/// Lists the RDMA devices that the kernel shows to this process, sorted by name. The list may be
/// empty, and it is if the process has run out of descriptors, which [`try_devices`] reports.
///
/// A device that cannot be used is listed too, and [`DeviceInfo::check`] says why it cannot.
///
/// It corresponds to `ibv_get_device_list` in C.
#[doc(alias = "ibv_get_device_list")]
pub fn devices() -> Vec<DeviceInfo> {
    try_devices().unwrap_or_default()
}

/// Does the same as [`devices`], but does not take a lack of resources for a lack of devices.
///
/// # Errors
///
/// [`Os`](crate::ErrorKind::Os) if the process lacks the descriptors or the memory to look.
pub fn try_devices() -> Result<Vec<DeviceInfo>> {
    let mut found = match Error::if_shortage(LIST, nldev::devices())? {
        Some(listed) => listed,
        None => sysfs::devices(Path::new("/sys")).map_err(|error| Error::os(LIST, error))?,
    };
    found.sort_by(|a, b| a.name().cmp(b.name()));
    Ok(found)
}

/// Finds the device called `name`.
///
/// # Errors
///
/// [`NoDevice`](crate::ErrorKind::NoDevice) if there is none, and [`Os`](crate::ErrorKind::Os) if
/// the process lacks the descriptors or the memory to look.
pub fn find_device(name: &str) -> Result<DeviceInfo> {
    let found = try_devices()?;
    if let Some(info) = found.iter().find(|info| info.name() == name) {
        return Ok(info.clone());
    }
    let names: Vec<_> = found.iter().map(DeviceInfo::name).collect();
    let cure = match &names[..] {
        [] => "this machine has no RDMA device: load its driver, or make a software one with \
               `rdma link add rxe0 type rxe netdev INTERFACE`"
            .into(),
        names => format!("the devices are {}", names.join(", ")),
    };
    let cause = format!("none is called {name:?}");
    Err(Error::new(ErrorKind::NoDevice, "find the device", cause).with_cure(cure))
}
