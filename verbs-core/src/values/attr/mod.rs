//! What devices and ports say about themselves, and how peers are addressed.

mod addressing;
mod device;
mod gid;
mod odp;
mod port;
mod route;
mod topology;

pub use addressing::Addressing;
pub(crate) use addressing::AddressingByPort;
pub use device::{AtomicCap, DeviceAttr, DeviceFlags, QpTypes, TsoCaps};
pub(crate) use gid::Standing;
pub use gid::{Gid, GidChoice, GidEntry, GidType};
pub use odp::{OdpCaps, OdpOperations, Prefetch};
pub use port::{LinkLayer, Mtu, PortAttr, PortState};
pub use route::{Address, Endpoint, GlobalRoute, Route};
pub use topology::{PciAddress, PortCounters, Rate};
