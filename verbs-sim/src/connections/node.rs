//! The simulator's side of the connection manager's seam.
#![allow(unsafe_code)] // The seam's contract is what lets a command's addresses be followed.

use std::io;
use std::net::IpAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use rustix::event::{EventfdFlags, eventfd};
use verbs_core::DeviceInfo;
use verbs_core::transport::{Manager, ManagerFile};

use super::addressing::Place;
use super::commands::Command;
use super::events::Inbox;
use crate::Simulator;
use crate::memory::Caller;
use crate::network::Site;
use crate::uapi::{
    RDMA_USER_CM_CMD_DESTROY_ID, RDMA_USER_CM_CMD_DISCONNECT, RDMA_USER_CM_CMD_GET_EVENT,
};

#[derive(Debug)]
pub(crate) struct SimulatedManager(pub(crate) Arc<Site>);

impl Manager for SimulatedManager {
    fn serves(&self, ip: IpAddr) -> bool {
        match ip {
            _ if ip.is_unspecified() => true,
            IpAddr::V4(ip) => matches!(ip.octets(), [198, 18 | 19, ..]),
            IpAddr::V6(_) => Place::of(&self.0.lock().kernels, ip).is_some(),
        }
    }

    fn open(&self) -> io::Result<Box<dyn ManagerFile>> {
        let bell = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
        self.0.lock().connections.files.insert(bell.as_raw_fd(), Inbox::new(Arc::clone(&bell)));
        Ok(Box::new(OpenManager { site: Arc::clone(&self.0), bell }))
    }

    fn device(&self, index: u32) -> Option<DeviceInfo> {
        let network = self.0.lock();
        let slot = network.kernels.iter().position(|kernel| kernel.index == index)?;
        let name = network.kernels[slot].name.clone();
        drop(network);
        Some(Simulator { name, site: Arc::clone(&self.0), slot }.device_info())
    }
}

#[derive(Debug)]
struct OpenManager {
    site: Arc<Site>,
    bell: Arc<OwnedFd>,
}

impl ManagerFile for OpenManager {
    unsafe fn write(&self, command: &[u8]) -> io::Result<()> {
        // SAFETY: our caller vouches for the command's addresses.
        let command =
            Command::parse(self.bell.as_raw_fd(), unsafe { Caller::vouching() }, command)?;
        let only_reads = command.number == RDMA_USER_CM_CMD_GET_EVENT;
        let network = &mut *if only_reads { self.site.lock() } else { self.site.lock_and_wake() };
        if [RDMA_USER_CM_CMD_DISCONNECT, RDMA_USER_CM_CMD_DESTROY_ID].contains(&command.number) {
            network.catch_up();
        }
        Ok(network.connections.execute(&network.kernels, &command)?)
    }
}

impl AsFd for OpenManager {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }
}

impl Drop for OpenManager {
    fn drop(&mut self) {
        let network = &mut *self.site.lock_and_wake();
        network.catch_up();
        network.connections.close(&network.kernels, self.bell.as_raw_fd());
    }
}
