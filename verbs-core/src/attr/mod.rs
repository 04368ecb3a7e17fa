//! What devices and ports say about themselves, and how peers are addressed.

mod device;
pub(crate) mod fixed;
mod gid;
mod port;
mod route;

pub use device::{AtomicCap, DeviceAttr, DeviceFlags, QpTypes, TsoCaps};
pub use gid::{Gid, GidChoice, GidEntry, GidType};
pub use port::{LinkLayer, Mtu, PortAttr, PortState};
pub use route::{Address, Endpoint, GlobalRoute, Route};
