//! What sysfs and netlink say of a device's place and of its ports, whichever provider drives it.

use std::collections::BTreeMap;

use super::{DeviceInfo, nldev};
use crate::values::{Error, PciAddress, PortCounters, Rate, Result};

impl DeviceInfo {
    /// Returns the NUMA node that the card is attached to. A software device has none, and nor has a
    /// card whose machine does not say.
    ///
    /// # Errors
    ///
    /// [`Os`](crate::ErrorKind::Os) if the process lacks the descriptors or the memory to look.
    pub fn numa_node(&self) -> Result<Option<u32>> {
        let text = self.node().attribute("device/numa_node");
        // The kernel writes -1 for none.
        Ok(Error::if_shortage("find the NUMA node", text)?.and_then(|it| it.trim().parse().ok()))
    }

    /// Returns the address of the card's PCI function. A software device has none.
    ///
    /// # Errors
    ///
    /// [`Os`](crate::ErrorKind::Os) if the process lacks the descriptors or the memory to look.
    pub fn pci_address(&self) -> Result<Option<PciAddress>> {
        let name = Error::if_shortage("find the PCI address", self.node().bus_address())?;
        Ok(name.as_deref().and_then(PciAddress::parse))
    }

    pub(crate) fn rate(&self, port: u8) -> Result<Option<Rate>> {
        let line = self.node().attribute(&format!("ports/{port}/rate"));
        Ok(Error::if_shortage("read the port's rate", line)?.as_deref().and_then(Rate::parse))
    }

    pub(crate) fn counters(&self, port: u8) -> Result<PortCounters> {
        Ok(PortCounters {
            standard: self.counters_in(&format!("ports/{port}/counters"))?,
            driver: self.counters_in(&format!("ports/{port}/hw_counters"))?,
        })
    }

    fn counters_in(&self, folder: &str) -> Result<BTreeMap<String, u64>> {
        const READ: &str = "read the port's counters";
        /// A setting: how long the kernel caches the driver's counters.
        const LIFESPAN: &str = "lifespan";
        let names = Error::if_shortage(READ, self.node().attributes_in(folder))?;
        let mut counters = BTreeMap::new();
        for name in names.into_iter().flatten().filter(|name| name != LIFESPAN) {
            let text = self.node().attribute(&format!("{folder}/{name}"));
            let count = Error::if_shortage(READ, text)?.and_then(|it| it.trim().parse().ok());
            counters.extend(count.map(|count| (name, count)));
        }
        Ok(counters)
    }

    /// The network interface that a port is bound to, if that is in this namespace.
    pub(crate) fn port_interface(&self, port: u8) -> Result<Option<String>> {
        let Some(index) = self.index.filter(|_| self.is_kernels()) else { return Ok(None) };
        Ok(Error::if_shortage("read the GID table", nldev::port_interface(index, port))?.flatten())
    }
}
