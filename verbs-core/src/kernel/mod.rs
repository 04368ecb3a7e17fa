//! The kernel's interfaces: uverbs commands and methods, netlink and sysfs. Nothing here knows of a
//! provider.

mod discovery;
mod neighbour;
pub(crate) mod netlink;
pub mod transport;
mod uverbs;
mod wait;

pub(crate) use discovery::try_devices;
pub use discovery::{DeviceInfo, devices, find_device};
pub use neighbour::Neighbour;
pub use uverbs::{Method, Uverbs, Vendor};
pub(crate) use wait::wait_for;
