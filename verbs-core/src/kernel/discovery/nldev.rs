//! Asking RDMA netlink.

use std::io;
use std::path::Path;
use std::sync::LazyLock;

use rustix::io::Errno;
use rustix::net::netlink::RDMA;
use verbs_abi::linux::v7_2::{RDMA_NL_NLDEV, rdma_nldev_attr as Attr, rdma_nldev_command as Cmd};

use super::DeviceInfo;
use crate::kernel::netlink::{Message, Netlink};

/// `RDMA_NL_GET_TYPE`, which is a macro with arguments.
fn message_type(command: Cmd) -> u16 {
    (RDMA_NL_NLDEV as u16) << 10 | command.0 as u16
}

pub(super) fn devices() -> io::Result<Vec<DeviceInfo>> {
    let netlink = Netlink::open(Some(RDMA))?;
    let listed = netlink.dump(message_type(Cmd::RDMA_NLDEV_CMD_GET), &[])?;
    let described: Vec<_> = listed.iter().filter_map(|device| describe(&netlink, device)).collect();
    // Before Linux 5.3 netlink lists devices but not their nodes.
    if !described.is_empty() && described.iter().all(|info| info.check_module().is_err()) {
        let by_sysfs = super::sysfs::devices(Path::new("/sys"));
        if by_sysfs.iter().any(|info| info.check_module().is_ok()) {
            return Err(Errno::OPNOTSUPP.into());
        }
    }
    Ok(described)
}

fn describe(netlink: &Netlink, device: &Message) -> Option<DeviceInfo> {
    let name = device.attributes().text(Attr::RDMA_NLDEV_ATTR_DEV_NAME.0)?;
    let index: u32 = device.attributes().value(Attr::RDMA_NLDEV_ATTR_DEV_INDEX.0)?;
    let question: [(_, &[u8]); 2] = [
        (Attr::RDMA_NLDEV_ATTR_DEV_INDEX.0, &index.to_ne_bytes()),
        (Attr::RDMA_NLDEV_ATTR_CHARDEV_TYPE.0, b"uverbs\0"),
    ];
    let answer = netlink.get(message_type(Cmd::RDMA_NLDEV_CMD_GET_CHARDEV), &[], &question).ok();
    let chardev = answer.as_ref().map(Message::attributes);
    let node = chardev.and_then(|chardev| {
        let abi: u64 = chardev.value(Attr::RDMA_NLDEV_ATTR_CHARDEV_ABI.0)?;
        Some((chardev.text(Attr::RDMA_NLDEV_ATTR_CHARDEV_NAME.0)?, abi as u32))
    });
    let mut info = DeviceInfo::of_system(Path::new("/sys"), name, node);
    info.driver_id = chardev.and_then(|c| c.value(Attr::RDMA_NLDEV_ATTR_UVERBS_DRIVER_ID.0));
    info.index = Some(index);
    info.node_type = device.attributes().value(Attr::RDMA_NLDEV_ATTR_DEV_NODE_TYPE.0);
    info.node_guid = device.attributes().value(Attr::RDMA_NLDEV_ATTR_NODE_GUID.0);
    Some(info)
}

/// Whether `fork` gives the child copies of pinned pages, and so leaves the parent's with the device.
pub(crate) fn kernel_copies_on_fork() -> bool {
    static COPIES: LazyLock<Option<u8>> = LazyLock::new(|| {
        let netlink = Netlink::open(Some(RDMA)).ok()?;
        let answer = netlink.get(message_type(Cmd::RDMA_NLDEV_CMD_SYS_GET), &[], &[]).ok()?;
        answer.attributes().value(Attr::RDMA_NLDEV_SYS_ATTR_COPY_ON_FORK.0)
    });
    COPIES.is_some_and(|copies| copies != 0)
}
