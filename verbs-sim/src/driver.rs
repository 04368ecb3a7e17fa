//! What a vendor adds to the shared kernel: the driver's part of each command.
//!
//! A driver turns those parts into rings, which is all that the shared NIC knows of the vendor.

use std::fmt::Debug;
use std::ops::Range;

use rustix::io::{Errno, Result};
use verbs_core::transport::Protection;

use crate::kernel::{Command, Method};
use crate::memory::Pages;
use crate::nic::{
    Access, CompletionRing, Doorbell, MAX_OBJECTS, Port, QpRings, QpState, QpType, ReceiveRing,
};
use crate::uapi::ib_uverbs_ex_query_device_resp;

/// The fixed facts of a device.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Profile {
    /// Its `rdma_driver_id`.
    pub driver_id: u32,
    /// Its driver's ABI version.
    pub abi_version: u32,
    /// With the part number in `attributes`, this is how libibverbs finds a provider.
    pub pci_vendor: u16,
    /// What a query gives. The kernel holds CQs and SRQs to these limits.
    pub attributes: ib_uverbs_ex_query_device_resp,
    /// Its ports. The default is InfiniBand and Ethernet.
    pub ports: &'static [Port],
    /// Its transports. The default is RC, UC, UD and raw packet.
    pub qp_types: &'static [QpType],
    /// The numbers of its QPs. By default they fill three bytes.
    pub qp_numbers: Range<u32>,
    /// A memory key is one of these, followed by a byte. By default it fills four bytes.
    pub key_indexes: Range<u32>,
    /// Whether a QP's query gives the sizes of its send queue, which only some drivers know.
    pub knows_send_caps: bool,
    /// Whether the Ethernet port has IPv4 GIDs beside its link-local ones.
    pub ipv4_gids: bool,
    /// The longest payload that it cuts into TCP segments.
    pub max_tso: u32,
    /// Whether TSO gives every segment the first one's IP id.
    pub repeats_ip_id: bool,
    /// Whether a region cannot be deregistered while a window is bound to it.
    pub windows_hold_regions: bool,
    /// The rights that a region in a dma-buf may have. By default the driver takes no dma-buf.
    pub dmabuf_access: Option<Access>,
    /// What its driver gives as `max_vl_num` of the Ethernet port.
    pub(crate) ethernet_lanes: u8,
}

impl Profile {
    /// A device with these facts, and the default of each other.
    pub fn new(
        driver_id: u32,
        abi_version: u32,
        pci_vendor: u16,
        attributes: ib_uverbs_ex_query_device_resp,
    ) -> Self {
        Self {
            driver_id,
            abi_version,
            pci_vendor,
            attributes,
            ports: &[Port::InfiniBand, Port::Ethernet],
            qp_types: &[QpType::Rc, QpType::Uc, QpType::Ud, QpType::RawPacket],
            qp_numbers: 0x1_0200..0x1_0200 + MAX_OBJECTS,
            // Keeps clear of the key 0x100, which ends some vendors' scatter lists.
            key_indexes: 0x1_0010..0x9_0010,
            knows_send_caps: false,
            ipv4_gids: false,
            max_tso: 0,
            repeats_ip_id: false,
            windows_hold_regions: false,
            dmabuf_access: None,
            ethernet_lanes: 1,
        }
    }

    pub(crate) fn port(&self, number: u8) -> Result<Port> {
        self.ports.iter().copied().find(|port| port.number() == number).ok_or(Errno::INVAL)
    }
}

/// The sizes of a queue pair: asked for by the user, then corrected by the driver.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct QpCaps {
    /// Outstanding sends.
    pub send_wr: u32,
    /// Outstanding receives.
    pub recv_wr: u32,
    /// Buffers in a send.
    pub send_sge: u32,
    /// Buffers in a receive.
    pub recv_sge: u32,
    /// Bytes in an inline send.
    pub inline_data: u32,
}

/// A queue pair that is being made.
#[derive(Debug)]
#[non_exhaustive]
pub struct NewQp {
    /// Its number.
    pub number: u32,
    /// Its transport.
    pub kind: QpType,
    /// Its sizes. What the driver leaves here goes into the reply.
    pub caps: QpCaps,
    /// Its `ib_uverbs_qp_create_flags`.
    pub create_flags: u32,
    /// Whether every send is to be signaled.
    pub signal_all: bool,
    /// The number of its SRQ.
    pub srq: Option<u32>,
    /// The size of an entry in the CQ for sends.
    pub send_cqe_size: usize,
    /// The same for receives.
    pub receive_cqe_size: usize,
}

/// A completion queue that is being made.
#[derive(Debug)]
#[non_exhaustive]
pub struct NewCq {
    /// Its number.
    pub number: u32,
    /// The size that the command gives.
    pub asked: u32,
    /// How many slots it has. Unless the driver changes it, the next power of two above `asked`.
    pub entries: u32,
    /// The size to reply with. Unless the driver changes it, one less than `entries`.
    pub granted: u32,
    /// Whether its entries are to have timestamps.
    pub timestamps: bool,
    /// Whether the device writes on when the ring is full. The driver may set it.
    pub ignore_overrun: bool,
}

/// A shared receive queue that is being made.
#[derive(Debug)]
#[non_exhaustive]
pub struct NewSrq {
    /// Its number.
    pub number: u32,
    /// How many WQEs it has: a power of two.
    pub entries: u32,
    /// Buffers in each.
    pub max_sge: u32,
}

/// An address handle that is being made.
#[derive(Debug)]
#[non_exhaustive]
pub struct NewAh {
    /// The number by which a [`Way::Handle`](crate::model::Way::Handle) names it. A protection
    /// domain's handles for one GID share it.
    pub number: u32,
    /// The address of a destination on Ethernet.
    pub mac: Option<[u8; 6]>,
}

/// A vendor's kernel driver.
///
/// # Safety
///
/// It and its contexts may give a command's [`Caller`](crate::model::Caller) only ranges that this
/// command lends to the device, and keep such memory only in the rings that they return for it.
#[allow(unsafe_code)] // A model follows the addresses in commands, as a kernel does.
pub unsafe trait Driver: Debug + Send + Sync {
    /// Asked once.
    fn profile(&self) -> Profile;

    /// Sees each command first, to refuse what the shared kernel has and this driver lacks.
    fn admit(&self, _command: &Command) -> Result<()> {
        Ok(())
    }

    /// Writes the driver's part of the device query, and gives its length.
    fn query_device(&self, _command: &Command) -> Result<usize> {
        Ok(0)
    }

    /// Writes the driver's part of the reply that opens a context.
    fn open_context(&self, command: &Command) -> Result<Box<dyn DriverContext>>;

    /// Shows the time on the device's clock page.
    fn show_clock(&self, _ticks: u64) {}

    /// What a command that creates a QP of the driver's own type asks for.
    fn own_qp_type(&self, _command: &Command) -> Result<QpType> {
        Ok(QpType::ReliableDatagram)
    }

    /// Whether a QP of this type may have this number.
    fn suits_qp(&self, _kind: QpType, _number: u32) -> bool {
        true
    }
}

/// The driver's state for one open context. Each method writes the driver's part of its reply.
pub trait DriverContext: Send {
    /// What `mmap` finds at this offset, counted in pages.
    fn pages(&mut self, offset: u64, protection: Protection) -> Result<Pages>;

    /// Empties the context's doorbell registers. Called in lockstep only.
    fn take_doorbells(&mut self) -> Vec<Doorbell> {
        Vec::new()
    }

    /// A protection domain is being made, with this number.
    fn alloc_pd(&mut self, _command: &Command, _number: u32) -> Result<()> {
        Ok(())
    }

    /// Finds or makes a CQ's ring.
    fn create_cq(&mut self, command: &Command, cq: &mut NewCq) -> Result<Box<dyn CompletionRing>>;

    /// Finds or makes a QP's rings.
    fn create_qp(&mut self, command: &Command, qp: &mut NewQp) -> Result<QpRings>;

    /// The QP that has this number and type is moving to the state `to`.
    fn modify_qp(&mut self, _command: &Command, _qp: (u32, QpType), _to: QpState) -> Result<()> {
        Ok(())
    }

    /// Finds or makes an SRQ's ring.
    fn create_srq(&mut self, _command: &Command, _srq: &NewSrq) -> Result<Box<dyn ReceiveRing>> {
        Err(Errno::OPNOTSUPP)
    }

    /// An address handle is being made.
    fn create_ah(&mut self, _command: &Command, _ah: &NewAh) -> Result<()> {
        Ok(())
    }

    /// An ioctl method of the driver's own.
    fn method(&mut self, _method: &mut Method) -> Result<()> {
        Err(Errno::PROTONOSUPPORT)
    }
}
