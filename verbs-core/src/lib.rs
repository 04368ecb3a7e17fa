//! RDMA verbs in pure Rust: discovery, kernel commands, resources and the provider traits.

mod device_info;
pub mod transport;

pub use device_info::DeviceInfo;
