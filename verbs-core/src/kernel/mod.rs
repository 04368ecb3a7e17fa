//! The kernel's interfaces: uverbs commands and methods, netlink and sysfs. Nothing here knows of a
//! provider.

pub(crate) mod addresses;
mod discovery;
mod neighbour;
pub(crate) mod netlink;
pub mod transport;
pub(crate) mod ucma;
mod uverbs;
mod wait;

pub use discovery::{DeviceInfo, devices, find_device, try_devices};
pub use neighbour::Neighbour;
pub use uverbs::{Method, Uverbs, Vendor, interface_name};
pub(crate) use wait::{Deadline, wait_for};
