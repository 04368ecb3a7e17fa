//! Questions about the device, its ports and their tables.

use std::net::Ipv6Addr;

use bytemuck::{bytes_of, bytes_of_mut, cast, cast_slice_mut};
use rustix::net::{AddressFamily, SocketFlags, SocketType, netdevice, socket_with};
use verbs_abi::Reply;
use verbs_abi::linux::v7_2::*;

use super::{Method, Uverbs, Vendor};
use crate::{DeviceAttr, Error, ErrorKind, Gid, GidEntry, GidType, LinkLayer, PortAttr, Result};

impl Uverbs {
    /// Queries the device. The driver's part of the reply goes to `vendor`, which a kernel
    /// without the extended query leaves as it is.
    pub fn query_device(&self, vendor: &mut impl bytemuck::Pod) -> Result<DeviceAttr> {
        let request = ib_uverbs_ex_query_device::default();
        // SAFETY: there is no input that could hold an address.
        let reply = match unsafe { self.execute(request, Vendor::reply(vendor)) } {
            Ok(reply) => Reply::new(reply),
            // Kernels from before extended commands say EINVAL.
            Err(e) if matches!(e.kind(), ErrorKind::Unsupported | ErrorKind::InvalidInput) => {
                let base = self.ask(ib_uverbs_query_device::default())?;
                let reply = ib_uverbs_ex_query_device_resp { base, ..Default::default() };
                Reply::with_length(reply, size_of_val(&base))
            }
            Err(error) => return Err(error),
        };
        DeviceAttr::decode(&reply)
            .ok_or_else(|| Error::bad_reply("query the device", "the reply is too short"))
    }

    /// Queries a port.
    pub fn query_port(&self, port: u8) -> Result<PortAttr> {
        let reply = self.ask(ib_uverbs_query_port { port_num: port, ..Default::default() })?;
        Ok(PortAttr::decode(&reply))
    }

    /// The used entries of a port's GID table.
    pub fn gids(&self, port: u8) -> Result<Vec<GidEntry>> {
        let mut table = self.gids_by_ioctl(port).or_else(|_| self.gids_by_sysfs(port))?;
        table.retain(|entry| !entry.gid.is_hole());
        Ok(table)
    }

    /// One call for the whole device, from Linux 5.10 on.
    fn gids_by_ioctl(&self, port: u8) -> Result<Vec<GidEntry>> {
        use uverbs_attrs_query_gid_table_cmd_attr_ids as Attr;
        const ENTRY_SIZE: usize = size_of::<ib_uverbs_gid_entry>();
        let mut entries = vec![ib_uverbs_gid_entry::default(); usize::from(u16::MAX) / ENTRY_SIZE];
        let (entry_size, mut count) = (ENTRY_SIZE as u64, 0_u64);
        let mut method = Method::new(
            uverbs_default_objects::UVERBS_OBJECT_DEVICE.0,
            uverbs_methods_device::UVERBS_METHOD_QUERY_GID_TABLE.0,
        );
        method
            .input(Attr::UVERBS_ATTR_QUERY_GID_TABLE_ENTRY_SIZE.0, bytes_of(&entry_size))
            .output(Attr::UVERBS_ATTR_QUERY_GID_TABLE_RESP_ENTRIES.0, cast_slice_mut(&mut entries))
            .output(Attr::UVERBS_ATTR_QUERY_GID_TABLE_RESP_NUM_ENTRIES.0, bytes_of_mut(&mut count));
        // SAFETY: no input holds an address.
        unsafe { method.call(self, "read the GID table") }?;

        let decode = |entry: &ib_uverbs_gid_entry| GidEntry {
            index: entry.gid_index,
            gid: Gid(cast(entry.gid)),
            gid_type: match ib_uverbs_gid_type(entry.gid_type) {
                ib_uverbs_gid_type::IB_UVERBS_GID_TYPE_ROCE_V1 => GidType::RoceV1,
                ib_uverbs_gid_type::IB_UVERBS_GID_TYPE_ROCE_V2 => GidType::RoceV2,
                _ => GidType::InfiniBand,
            },
            interface: interface_name(entry.netdev_ifindex),
        };
        let used = entries.iter().take(count as usize);
        Ok(used.filter(|entry| entry.port_num == port.into()).map(decode).collect())
    }

    fn gids_by_sysfs(&self, port: u8) -> Result<Vec<GidEntry>> {
        let attr = self.query_port(port)?;
        // sysfs has one name for InfiniBand and RoCE v1.
        let is_roce = attr.link_layer == LinkLayer::Ethernet && !self.is_iwarp;
        let read = |table: &str, index: u32| {
            let text = self.node.attribute(&format!("ports/{port}/{table}/{index}")).ok()?;
            Some(text.trim().to_owned())
        };
        let entry = |index| {
            let gid = Gid(read("gids", index)?.parse::<Ipv6Addr>().ok()?.octets());
            if gid.is_hole() {
                return None;
            }
            let gid_type = match read("gid_attrs/types", index).as_deref() {
                Some("RoCE v2") => GidType::RoceV2,
                _ if is_roce => GidType::RoceV1,
                _ => GidType::InfiniBand,
            };
            Some(GidEntry { index, gid, gid_type, interface: read("gid_attrs/ndevs", index) })
        };
        // A route holds the index in a byte, so later entries could not be used.
        Ok((0..attr.gid_table_len.min(256)).filter_map(entry).collect())
    }

    pub(crate) fn pkey(&self, port: u8, index: u16) -> Result<u16> {
        const VERB: &str = "read a P_Key";
        let text = self.node.attribute(&format!("ports/{port}/pkeys/{index}"));
        let text = text.map_err(|error| Error::os(VERB, error))?;
        u16::from_str_radix(text.trim().trim_start_matches("0x"), 16)
            .map_err(|_| Error::bad_reply(VERB, format!("sysfs gives {text:?}")))
    }
}

fn interface_name(index: u32) -> Option<String> {
    if index == 0 {
        return None;
    }
    let socket = socket_with(AddressFamily::UNIX, SocketType::DGRAM, SocketFlags::CLOEXEC, None);
    netdevice::index_to_name(socket.ok()?, index).ok()
}
