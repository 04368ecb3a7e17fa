//! The files of sysfs that place the device in its machine, and its ports' counters.

use super::Kernel;
use crate::nic::Port;

impl Kernel {
    /// A file of the device's folder in sysfs, if it is one of those.
    pub(crate) fn topology(&self, path: &str) -> Option<String> {
        Some(match Vec::from_iter(path.split('/'))[..] {
            ["device", "numa_node"] => "0".into(),
            ["device", "uevent"] => {
                // Devices that have different GUIDs are on different buses.
                let [.., domain, bus, _] =
                    self.profile.attributes.base.node_guid.get().to_be_bytes();
                format!("PCI_SLOT_NAME={domain:04x}:{bus:02x}:01.0")
            }
            ["ports", port, "rate"] => match self.port_named(port)? {
                Port::Fabric => "100 Gb/sec (4X EDR)".into(),
                Port::InfiniBand | Port::Ethernet => "40 Gb/sec (4X QDR)".into(),
            },
            ["ports", port, "gid_attrs", "ndevs", index] => {
                self.attribute(&format!("ports/{port}/gid_attrs/types/{index}")).ok()?;
                // No real interface can have this name.
                (self.port_named(port)? == Port::Ethernet).then(|| "sim:eth0".into())?
            }
            _ => {
                let (folder, name) = path.rsplit_once('/')?;
                self.counters(folder)?.into_iter().find(|counter| counter.0 == name)?.1.to_string()
            }
        })
    }

    /// The names and the values in a folder of counters.
    pub(crate) fn counters(&self, folder: &str) -> Option<Vec<(&'static str, u64)>> {
        let (port, folder) = folder.strip_prefix("ports/")?.split_once('/')?;
        let traffic = self.nic.traffic.of(self.port_named(port)?);
        match folder {
            "counters" => Some(vec![
                ("port_xmit_packets", traffic.sent.packets),
                ("port_xmit_data", traffic.sent.bytes / 4),
                ("port_rcv_packets", traffic.received.packets),
                ("port_rcv_data", traffic.received.bytes / 4),
            ]),
            "hw_counters" => Some(vec![("out_of_buffer", traffic.out_of_buffer)]),
            _ => None,
        }
    }

    fn port_named(&self, number: &str) -> Option<Port> {
        self.profile.port(number.parse().ok()?).ok()
    }
}
