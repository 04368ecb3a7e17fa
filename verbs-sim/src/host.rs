//! One machine of a fabric: its addresses, and what can befall it.

use std::net::IpAddr;

use verbs_core::DeviceInfo;

use crate::network::Network;
use crate::nic::Port;
use crate::verbs::ibv_event_type;
use crate::{Error, Simulator};

/// A machine on a [`Fabric`](crate::Fabric), with one device. Clones share it.
///
/// Each method that takes a port fails with [`Error::Port`] if the device has none that suits it.
/// On a running fabric, what has been posted is carried out before a fault strikes.
#[derive(Clone, Debug)]
pub struct Host(pub(crate) Simulator);

impl Host {
    /// Its name, which is also its device's.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// What a provider needs to open its device.
    pub fn device_info(&self) -> DeviceInfo {
        self.0.device_info()
    }

    /// Its device, for [violations](Simulator::violations) and for the faults of a kernel.
    pub fn simulator(&self) -> &Simulator {
        &self.0
    }

    /// The IP address of a port. On Ethernet it is also a GID, and on InfiniBand it stands for that
    /// of IPoIB. efa's port has none.
    pub fn ip(&self, port: u8) -> Result<IpAddr, Error> {
        let port = self.port(port)?;
        let ip = self.0.kernel().nic.own.ip(port);
        ip.map(IpAddr::V4).ok_or_else(|| self.unfit(port.number(), "has no IP address"))
    }

    /// Takes a port down. Whatever would leave or reach it is lost, and it keeps its addresses.
    pub fn unplug(&self, port: u8) -> Result<(), Error> {
        self.set_plugged(port, false, ibv_event_type::IBV_EVENT_PORT_ERR)
    }

    /// Brings a port up again. A request that is still being retried then gets through.
    pub fn plug_in(&self, port: u8) -> Result<(), Error> {
        self.set_plugged(port, true, ibv_event_type::IBV_EVENT_PORT_ACTIVE)
    }

    /// Moves an Ethernet port's IP address to other indexes of its GID table, as when an interface
    /// loses an address that is in use and gets it back. Connections go on, and old routes do not.
    pub fn move_address(&self, port: u8) -> Result<(), Error> {
        if self.port(port)? != Port::Ethernet {
            return Err(self.unfit(port, "has no IP address among its GIDs"));
        }
        self.change(|network, slot| {
            let kernel = &mut network.kernels[slot];
            kernel.nic.own.move_ipv4_gids();
            kernel.announce(Port::Ethernet, ibv_event_type::IBV_EVENT_GID_CHANGE);
        });
        Ok(())
    }

    /// Gives a port a new IP address, and returns it. Nothing reaches the old one any more.
    pub fn renumber(&self, port: u8) -> Result<IpAddr, Error> {
        self.ip(port)?;
        let port = self.port(port)?;
        self.change(|network, slot| {
            let number = network.numbers.next().ok_or(Error::FabricFull)?;
            let kernel = &mut network.kernels[slot];
            let ip = kernel.nic.own.set_ip(port, number);
            if port == Port::Ethernet {
                kernel.announce(port, ibv_event_type::IBV_EVENT_GID_CHANGE);
            }
            Ok(ip.into())
        })
    }

    /// Kills the program that has the device open. Its kernel destroys its QPs and ends its
    /// connections, so its peers see a disconnect. The device can be opened again at once.
    ///
    /// The victim's threads go on. To them the device has been removed: their calls and their
    /// waits for events fail, and nothing completes. A listener on the unspecified address belongs
    /// to no host, and survives.
    pub fn kill_process(&self) {
        self.change(kill);
    }

    /// Kills the whole machine. It is as [`kill_process`](Self::kill_process) for the victim, but
    /// its peers are told nothing, and get no answer to anything.
    pub fn power_off(&self) {
        self.change(|network, slot| {
            network.kernels[slot].nic.own.has_power = false;
            kill(network, slot);
        });
    }

    /// Starts the machine again, with the same addresses and with no memory of its connections.
    pub fn power_on(&self) {
        self.change(|network, slot| network.kernels[slot].nic.own.has_power = true);
    }

    fn set_plugged(&self, port: u8, plugged: bool, event: ibv_event_type) -> Result<(), Error> {
        let port = self.port(port)?;
        self.change(|network, slot| {
            let kernel = &mut network.kernels[slot];
            if kernel.nic.own.set_plugged(port, plugged) {
                kernel.announce(port, event);
            }
        });
        Ok(())
    }

    fn change<T>(&self, change: impl FnOnce(&mut Network, usize) -> T) -> T {
        let mut network = self.0.site.lock_and_wake();
        network.catch_up();
        change(&mut network, self.0.slot)
    }

    fn port(&self, number: u8) -> Result<Port, Error> {
        self.0.kernel().profile.port(number).map_err(|_| self.unfit(number, "does not exist"))
    }

    fn unfit(&self, port: u8, reason: &'static str) -> Error {
        Error::Port { host: self.name().into(), port, reason }
    }
}

fn kill(network: &mut Network, slot: usize) {
    network.kernels[slot].kill_users();
    network.connections.evict(&network.kernels, slot);
}
