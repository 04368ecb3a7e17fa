//! Reading a port's GIDs: by ioctl from Linux 5.10 on, and from sysfs before.

use std::net::Ipv6Addr;

use bytemuck::{bytes_of, bytes_of_mut, cast, cast_slice_mut};
use rustix::net::{AddressFamily, SocketFlags, SocketType, netdevice, socket_with};
use verbs_abi::linux::v7_2::*;

use super::{Method, Uverbs};
use crate::values::{Error, ErrorKind, Gid, GidEntry, GidType, GlobalRoute, LinkLayer, Result};

const READ: &str = "read the GID table";

impl Uverbs {
    /// Returns the entries of a port's GID table that are in use.
    ///
    /// # Errors
    ///
    /// Fails with the kernel's error, as [`Error::os`](crate::Error::os) classifies it, if the port
    /// cannot be queried.
    pub fn gids(&self, port: u8) -> Result<Vec<GidEntry>> {
        let mut table = match self.gids_by_ioctl(port) {
            Err(error) if !error.is_shortage() => self.gids_by_sysfs(port),
            read => read,
        }?;
        table.retain(|entry| !entry.gid.is_hole());
        Ok(table)
    }

    /// Returns the current GID entry that a route starts from, for making an address handle.
    ///
    /// # Errors
    ///
    /// [`NoGid`](crate::ErrorKind::NoGid) if that entry is not in use, and
    /// [`DeviceRemoved`](crate::ErrorKind::DeviceRemoved) if the device has gone.
    pub fn source_gid(&self, port: u8, route: &GlobalRoute) -> Result<GidEntry> {
        let index = route.source_index.into();
        let entry = match self.gid_by_ioctl(port, index) {
            Ok(entry) => Some(entry),
            Err(error) if error.kind() == ErrorKind::DeviceRemoved || error.is_shortage() => {
                return Err(error);
            }
            Err(_) => self.gid_by_sysfs(port, index, self.is_roce(port)?)?,
        };
        entry.filter(|entry| !entry.gid.is_hole()).ok_or_else(|| {
            let cause = format!("port {port} has no GID at index {index}");
            Error::new(ErrorKind::NoGid, "create an address handle", cause)
                .with_cure("its address has gone or moved, so find the route again")
        })
    }

    /// One call for the whole device.
    fn gids_by_ioctl(&self, port: u8) -> Result<Vec<GidEntry>> {
        use uverbs_attrs_query_gid_table_cmd_attr_ids as Attr;
        const ENTRY_SIZE: usize = size_of::<ib_uverbs_gid_entry>();
        let mut entries = vec![ib_uverbs_gid_entry::default(); usize::from(u16::MAX) / ENTRY_SIZE];
        let entry_size = ENTRY_SIZE as u64;
        let mut count = 0_u64;
        let mut method = device_method(uverbs_methods_device::UVERBS_METHOD_QUERY_GID_TABLE);
        method
            .input(Attr::UVERBS_ATTR_QUERY_GID_TABLE_ENTRY_SIZE.0, bytes_of(&entry_size))
            .output(Attr::UVERBS_ATTR_QUERY_GID_TABLE_RESP_ENTRIES.0, cast_slice_mut(&mut entries))
            .output(Attr::UVERBS_ATTR_QUERY_GID_TABLE_RESP_NUM_ENTRIES.0, bytes_of_mut(&mut count));
        // SAFETY: no input holds an address.
        unsafe { method.call(self, READ) }?;
        let used = entries.iter().take(count as usize);
        used.filter(|entry| entry.port_num == port.into()).map(decode).collect()
    }

    fn gid_by_ioctl(&self, port: u8, index: u32) -> Result<GidEntry> {
        use uverbs_attrs_query_gid_entry_cmd_attr_ids as Attr;
        let port = u64::from(port);
        let index = u64::from(index);
        let flags = 0_u32;
        let mut entry = ib_uverbs_gid_entry::default();
        let mut method = device_method(uverbs_methods_device::UVERBS_METHOD_QUERY_GID_ENTRY);
        method
            .input(Attr::UVERBS_ATTR_QUERY_GID_ENTRY_PORT.0, bytes_of(&port))
            .input(Attr::UVERBS_ATTR_QUERY_GID_ENTRY_GID_INDEX.0, bytes_of(&index))
            .input(Attr::UVERBS_ATTR_QUERY_GID_ENTRY_FLAGS.0, bytes_of(&flags))
            .output(Attr::UVERBS_ATTR_QUERY_GID_ENTRY_RESP_ENTRY.0, bytes_of_mut(&mut entry));
        // SAFETY: no input holds an address.
        unsafe { method.call(self, READ) }?;
        decode(&entry)
    }

    fn gids_by_sysfs(&self, port: u8) -> Result<Vec<GidEntry>> {
        let len = self.query_port(port)?.gid_table_len;
        let is_roce = self.is_roce(port)?;
        // A route holds the index in a byte, so later entries could not be used.
        let entries = (0..len.min(256)).map(|index| self.gid_by_sysfs(port, index, is_roce));
        entries.filter_map(Result::transpose).collect()
    }

    fn gid_by_sysfs(&self, port: u8, index: u32, is_roce: bool) -> Result<Option<GidEntry>> {
        let read = |table: &str| {
            let text = self.node.attribute(&format!("ports/{port}/{table}/{index}"));
            Error::if_shortage(READ, text.map(|text| text.trim().to_owned()))
        };
        let gid = read("gids")?.and_then(|text| text.parse::<Ipv6Addr>().ok());
        let Some(gid) = gid.map(|ip| Gid(ip.octets())).filter(|gid| !gid.is_hole()) else {
            return Ok(None);
        };
        // sysfs has one name for InfiniBand and RoCE v1.
        let gid_type = match read("gid_attrs/types")?.as_deref() {
            Some("RoCE v2") => GidType::RoceV2,
            _ if is_roce => GidType::RoceV1,
            _ => GidType::InfiniBand,
        };
        let interface = read("gid_attrs/ndevs")?;
        Ok(Some(GidEntry { interface, ..GidEntry::new(index, gid, gid_type) }))
    }

    fn is_roce(&self, port: u8) -> Result<bool> {
        Ok(self.addressing(port)?.link_layer == LinkLayer::Ethernet && !self.is_iwarp)
    }
}

fn device_method<'a>(method: uverbs_methods_device) -> Method<'a> {
    Method::new(uverbs_default_objects::UVERBS_OBJECT_DEVICE.0, method.0)
}

fn decode(entry: &ib_uverbs_gid_entry) -> Result<GidEntry> {
    let gid_type = match ib_uverbs_gid_type(entry.gid_type) {
        ib_uverbs_gid_type::IB_UVERBS_GID_TYPE_ROCE_V1 => GidType::RoceV1,
        ib_uverbs_gid_type::IB_UVERBS_GID_TYPE_ROCE_V2 => GidType::RoceV2,
        _ => GidType::InfiniBand,
    };
    let interface = interface_name(entry.netdev_ifindex)?;
    Ok(GidEntry { interface, ..GidEntry::new(entry.gid_index, Gid(cast(entry.gid)), gid_type) })
}

/// The name of the network interface that has this number in this namespace.
///
/// # Errors
///
/// [`Os`](crate::ErrorKind::Os) if the process lacks the descriptor to ask with.
pub fn interface_name(index: u32) -> Result<Option<String>> {
    if index == 0 {
        return Ok(None);
    }
    let socket = socket_with(AddressFamily::UNIX, SocketType::DGRAM, SocketFlags::CLOEXEC, None);
    Error::if_shortage(READ, socket.and_then(|socket| netdevice::index_to_name(socket, index)))
}
