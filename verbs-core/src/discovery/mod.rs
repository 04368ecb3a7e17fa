//! Finding the machine's devices: by RDMA netlink, and by sysfs where that is not to be had.

mod info;
mod nldev;
mod sysfs;

use std::path::Path;

pub use info::DeviceInfo;
pub(crate) use nldev::kernel_copies_on_fork;

use crate::{Error, ErrorKind, Result};

/// Every RDMA device that the kernel shows to this process, by name. There may well be none.
///
/// A device that cannot be used is listed all the same; [`DeviceInfo::check`] says why not.
pub fn devices() -> Vec<DeviceInfo> {
    let mut found = nldev::devices().unwrap_or_else(|_| sysfs::devices(Path::new("/sys")));
    found.sort_by(|a, b| a.name().cmp(b.name()));
    found
}

/// The device called `name`.
pub fn find_device(name: &str) -> Result<DeviceInfo> {
    let found = devices();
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
