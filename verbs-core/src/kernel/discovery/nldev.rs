//! Asking RDMA netlink.

use std::io;
use std::path::Path;
use std::sync::OnceLock;

use rustix::io::Errno;
use rustix::net::netlink::RDMA;
use verbs_abi::linux::v7_2::{RDMA_NL_NLDEV, rdma_nldev_attr as Attr, rdma_nldev_command as Cmd};

use super::DeviceInfo;
use super::info::Offered;
use crate::kernel::netlink::{Message, Netlink};
use crate::values::is_shortage;

/// `RDMA_NL_GET_TYPE`, which is a macro with arguments.
fn message_type(command: Cmd) -> u16 {
    (RDMA_NL_NLDEV as u16) << 10 | command.0 as u16
}

pub(super) fn devices() -> io::Result<Vec<DeviceInfo>> {
    let netlink = Netlink::open(Some(RDMA))?;
    let listed = netlink.dump(message_type(Cmd::RDMA_NLDEV_CMD_GET), &[])?;
    let described = listed.iter().filter_map(|device| describe(&netlink, device));
    let described: Vec<_> = described.collect::<io::Result<_>>()?;
    // Before Linux 5.3 netlink lists devices but not their nodes.
    if !described.is_empty() && described.iter().all(|info| info.check_module().is_err()) {
        let by_sysfs = super::sysfs::devices(Path::new("/sys"))?;
        if by_sysfs.iter().any(|info| info.check_module().is_ok()) {
            return Err(Errno::OPNOTSUPP.into());
        }
    }
    Ok(described)
}

fn describe(netlink: &Netlink, device: &Message) -> Option<io::Result<DeviceInfo>> {
    let name = device.attributes().text(Attr::RDMA_NLDEV_ATTR_DEV_NAME.0)?;
    let index: u32 = device.attributes().value(Attr::RDMA_NLDEV_ATTR_DEV_INDEX.0)?;
    let question: [(_, &[u8]); 2] = [
        (Attr::RDMA_NLDEV_ATTR_DEV_INDEX.0, &index.to_ne_bytes()),
        (Attr::RDMA_NLDEV_ATTR_CHARDEV_TYPE.0, b"uverbs\0"),
    ];
    let answer = match netlink.get(message_type(Cmd::RDMA_NLDEV_CMD_GET_CHARDEV), &[], &question) {
        Err(error) if is_shortage(&error) => return Some(Err(error)),
        answer => answer.ok(),
    };
    let chardev = answer.as_ref().map(Message::attributes);
    let node = chardev.and_then(|chardev| {
        let abi: u64 = chardev.value(Attr::RDMA_NLDEV_ATTR_CHARDEV_ABI.0)?;
        Some(Offered {
            name: chardev.text(Attr::RDMA_NLDEV_ATTR_CHARDEV_NAME.0)?,
            number: chardev.value(Attr::RDMA_NLDEV_ATTR_CHARDEV.0),
            abi_version: abi as u32,
        })
    });
    let guid = device.attributes().value(Attr::RDMA_NLDEV_ATTR_NODE_GUID.0);
    let mut info = DeviceInfo::of_system(Path::new("/sys"), name, guid, node);
    info.driver_id = chardev.and_then(|c| c.value(Attr::RDMA_NLDEV_ATTR_UVERBS_DRIVER_ID.0));
    info.index = Some(index);
    info.node_type = device.attributes().value(Attr::RDMA_NLDEV_ATTR_DEV_NODE_TYPE.0);
    Some(Ok(info))
}

pub(super) fn port_interface(device: u32, port: u8) -> io::Result<Option<String>> {
    let question: [(_, &[u8]); 2] = [
        (Attr::RDMA_NLDEV_ATTR_DEV_INDEX.0, &device.to_ne_bytes()),
        (Attr::RDMA_NLDEV_ATTR_PORT_INDEX.0, &u32::from(port).to_ne_bytes()),
    ];
    let command = message_type(Cmd::RDMA_NLDEV_CMD_PORT_GET);
    let answer = Netlink::open(Some(RDMA))?.get(command, &[], &question)?;
    Ok(answer.attributes().text(Attr::RDMA_NLDEV_ATTR_NDEV_NAME.0))
}

/// Whether `fork` gives the child copies of pinned pages, and so leaves the parent's with the device.
pub(crate) fn kernel_copies_on_fork() -> bool {
    static COPIES: OnceLock<bool> = OnceLock::new();
    let ask =
        || Netlink::open(Some(RDMA))?.get(message_type(Cmd::RDMA_NLDEV_CMD_SYS_GET), &[], &[]);
    COPIES.get().copied().unwrap_or_else(|| match ask() {
        // "No" is always safe, and the next call asks again.
        Err(error) if is_shortage(&error) => false,
        answer => *COPIES.get_or_init(|| {
            let copies =
                |it: Message| it.attributes().value(Attr::RDMA_NLDEV_SYS_ATTR_COPY_ON_FORK.0);
            answer.ok().and_then(copies).is_some_and(|copies: u8| copies != 0)
        }),
    })
}
