//! What a vendor adds to the shared kernel: the driver's part of each command.
//!
//! A driver turns those parts into rings, which is all that the shared NIC knows of the vendor.

use rustix::io::{Errno, Result};
use verbs_core::transport::Protection;

use crate::kernel::{Command, Method};
use crate::memory::Page;
use crate::nic::{CompletionRing, Doorbell, QpRings, QpType, ReceiveRing};
use crate::uapi::ib_uverbs_ex_query_device_resp;

/// The fixed facts of a device.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Profile {
    pub(crate) driver_id: u32,
    pub(crate) abi_version: u32,
    pub(crate) pci_vendor: u16,
    pub(crate) attributes: ib_uverbs_ex_query_device_resp,
    /// Whether the Ethernet port has IPv4 GIDs beside its link-local ones.
    pub(crate) ipv4_gids: bool,
    pub(crate) max_tso: u32,
    /// Whether TSO gives every segment the first one's IP id.
    pub(crate) repeats_ip_id: bool,
}

/// The sizes of a queue pair: asked for by the user, then corrected by the driver.
#[derive(Clone, Copy, Debug)]
pub(crate) struct QpCaps {
    pub(crate) send_wr: u32,
    pub(crate) recv_wr: u32,
    pub(crate) send_sge: u32,
    pub(crate) recv_sge: u32,
    pub(crate) inline_data: u32,
}

#[derive(Debug)]
pub(crate) struct NewQp {
    pub(crate) number: u32,
    pub(crate) kind: QpType,
    pub(crate) caps: QpCaps,
    pub(crate) create_flags: u32,
    pub(crate) signal_all: bool,
    pub(crate) srq: Option<u32>,
    pub(crate) send_cqe_size: usize,
    pub(crate) receive_cqe_size: usize,
}

#[derive(Debug)]
pub(crate) struct NewCq {
    pub(crate) number: u32,
    /// A power of two.
    pub(crate) entries: u32,
    pub(crate) timestamps: bool,
    pub(crate) ignore_overrun: bool,
}

#[derive(Debug)]
pub(crate) struct NewSrq {
    pub(crate) number: u32,
    /// A power of two.
    pub(crate) entries: u32,
    pub(crate) max_sge: u32,
}

pub(crate) trait Driver: Send {
    fn profile(&self) -> Profile;

    /// Returns the length of the driver's reply.
    fn query_device(&self, command: &Command) -> Result<usize>;

    fn open_context(&self, command: &Command) -> Result<Box<dyn DriverContext>>;

    /// Shows the time on the device's clock page.
    fn show_clock(&self, ticks: u64);

    /// Whether a QP of this type may have this number.
    fn suits_qp(&self, _kind: QpType, _number: u32) -> bool {
        true
    }
}

/// The driver's state for one open context.
pub(crate) trait DriverContext: Send {
    /// The page that `mmap` finds at this offset, counted in pages.
    fn page(&mut self, offset: u64, protection: Protection) -> Result<&Page>;

    /// Empties the context's doorbell registers.
    fn take_doorbells(&mut self) -> Vec<Doorbell>;

    fn alloc_pd(&mut self, command: &Command, number: u32) -> Result<()> {
        command.driver_reply(&number.to_ne_bytes())
    }

    fn create_cq(&mut self, command: &Command, cq: &NewCq) -> Result<Box<dyn CompletionRing>>;

    fn create_qp(&mut self, command: &Command, qp: &mut NewQp) -> Result<QpRings>;

    fn create_srq(&mut self, command: &Command, srq: &NewSrq) -> Result<Box<dyn ReceiveRing>>;

    /// `mac` is that of a destination on Ethernet.
    fn create_ah(&mut self, _command: &Command, _mac: Option<[u8; 6]>) -> Result<()> {
        Ok(())
    }

    /// An ioctl method of the driver's own.
    fn method(&mut self, _method: &mut Method) -> Result<()> {
        Err(Errno::PROTONOSUPPORT)
    }
}
