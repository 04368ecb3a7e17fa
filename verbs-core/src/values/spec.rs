//! What verbs-core asks a provider to create, and a provider the kernel.

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use verbs_abi::rdma_core::v65::ibv_rereg_mr_flags as Changes;

use super::{Access, LinkLayer, ObjectId, QpCaps, QpChange, QpType, WcFlags};

/// The kinds of object that a provider destroys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ObjectKind {
    /// A protection domain.
    Pd,
    /// A memory region.
    Mr,
    /// A memory window.
    Mw,
    /// An address handle.
    Ah,
    /// A completion queue.
    Cq,
    /// A queue pair.
    Qp,
    /// A shared receive queue.
    Srq,
    /// A flow rule.
    Flow,
}

/// The numbers by which a provider knows a protection domain.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct PdId {
    /// Its handle.
    pub handle: u32,
    /// The device's own number for it, if WQEs need that.
    pub number: u32,
}

impl PdId {
    /// Describes a protection domain. Give 0 as its `number` if WQEs do not need one.
    pub fn new(handle: u32, number: u32) -> Self {
        Self { handle, number }
    }
}

/// Where a region's bytes are.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum MrSource<'a> {
    /// At this address of the process.
    Memory(*mut u8),
    /// In a dma-buf.
    DmaBuf {
        /// The dma-buf.
        fd: BorrowedFd<'a>,
        /// Where in it the region starts.
        offset: u64,
    },
}

/// Memory to register.
#[derive(Debug)]
pub struct MrSpec<'a> {
    pub(crate) pd: PdId,
    pub(crate) source: MrSource<'a>,
    pub(crate) len: usize,
    pub(crate) iova: u64,
    pub(crate) access: Access,
}

impl<'a> MrSpec<'a> {
    /// The protection domain.
    pub fn pd(&self) -> PdId {
        self.pd
    }

    /// Where the bytes are.
    pub fn source(&self) -> MrSource<'a> {
        self.source
    }

    /// How many bytes there are.
    pub fn size(&self) -> usize {
        self.len
    }

    /// The address by which requests name the first byte.
    pub fn iova(&self) -> u64 {
        self.iova
    }

    /// What the device and peers may do.
    pub fn access(&self) -> Access {
        self.access
    }
}

/// A region to register again, as an [`MrSpec`] describes it. Its access is always set anew.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct MrChange {
    /// The region's handle.
    pub handle: u32,
    /// Whether it moves to another protection domain.
    pub new_pd: bool,
    /// Whether it covers other memory, which requests then name by its address.
    pub new_memory: bool,
}

impl MrChange {
    /// Returns what changes, as `ibv_rereg_mr_flags`.
    pub fn flags(self) -> u32 {
        let mut flags = Changes::IBV_REREG_MR_CHANGE_ACCESS;
        flags.set(Changes::IBV_REREG_MR_CHANGE_PD, self.new_pd);
        flags.set(Changes::IBV_REREG_MR_CHANGE_TRANSLATION, self.new_memory);
        flags.bits()
    }
}

/// The handle and the keys of a new memory region or window.
#[derive(Clone, Copy, Debug)]
pub struct Keys {
    pub(crate) handle: u32,
    pub(crate) lkey: u32,
    pub(crate) rkey: u32,
}

impl Keys {
    /// Describes a region or a window. A window has no local key, so give 0 for that.
    pub fn new(handle: u32, lkey: u32, rkey: u32) -> Self {
        Self { handle, lkey, rkey }
    }
}

/// A CQ to create.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CqSpec<'a> {
    /// What its events must carry.
    pub id: ObjectId,
    /// The fewest entries that it must hold.
    pub entries: u32,
    /// The fields that will be read.
    pub fields: WcFlags,
    /// Where its completion events go.
    pub channel: Option<BorrowedFd<'a>>,
    /// Its interrupt vector.
    pub vector: u32,
    /// Counts those of its events that have been read, for a device that is told so at each poll.
    pub events_read: Arc<AtomicU32>,
}

/// A QP to create. A provider may clone it and round the sizes up.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct QpSpec {
    /// What its events must carry.
    pub id: ObjectId,
    /// Its transport.
    pub qp_type: QpType,
    /// Its protection domain.
    pub pd: PdId,
    /// The handle of the CQ for sends.
    pub send_cq: u32,
    /// The handle of the CQ for receives.
    pub recv_cq: u32,
    /// The handle of its SRQ. With one, and for an initiator, the receive sizes are 0; otherwise at
    /// least 1.
    pub srq: Option<u32>,
    /// The link layer of the port that it will use.
    pub link_layer: LinkLayer,
    /// The smallest sizes that it must have. `checksum` is set if the device has that offload for
    /// the QP type, and the provider clears it if the link layer rules it out. `in_order` is what
    /// the provider has declared, and it may clear that too.
    pub caps: QpCaps,
    /// Whether a raw packet QP must also receive frames that this context sends.
    pub self_loopback: bool,
    /// What a [target](crate::kind::Target) is made with. Its send sizes are 0.
    pub target: Option<Arc<TargetSpec>>,
}

/// What a target needs in order to receive. The provider applies it as it creates the QP, since a
/// target may have no number before that.
#[derive(Debug)]
#[non_exhaustive]
pub struct TargetSpec {
    /// The key that initiators must give.
    pub key: u32,
    /// The changes to the states `Init` and `Receiving`.
    pub changes: [QpChange; 2],
}

/// An SRQ to create. A provider may clone it and round the sizes up.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SrqSpec {
    /// What its events must carry.
    pub id: ObjectId,
    /// Its protection domain.
    pub pd: PdId,
    /// The fewest requests that it must hold.
    pub max_wr: u32,
    /// The fewest SGEs that a request must hold.
    pub max_sge: u32,
    /// Whether several CQs, and so several threads, may return its slots.
    pub feeds_many_cqs: bool,
}
