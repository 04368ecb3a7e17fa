//! On-demand paging, by which a device reaches memory that is not pinned.

use bitflags::bitflags;
use verbs_abi::linux::v7_2::{
    ib_uverbs_advise_mr_advice as Advice, ib_uverbs_odp_general_cap_bits as General,
    ib_uverbs_odp_transport_cap_bits as Bit,
};

use crate::values::QpType;

bitflags! {
    /// The operations that may name memory that is paged on demand. Bits without a name here are kept.
    ///
    /// It corresponds to `ibv_odp_transport_cap_bits` in C.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    #[doc(alias = "ibv_odp_transport_cap_bits")]
    pub struct OdpOperations: u32 {
        /// Sends.
        const SEND = Bit::IB_UVERBS_ODP_SUPPORT_SEND.bits();
        /// Receives on a QP's own queue.
        const RECV = Bit::IB_UVERBS_ODP_SUPPORT_RECV.bits();
        /// RDMA writes.
        const WRITE = Bit::IB_UVERBS_ODP_SUPPORT_WRITE.bits();
        /// RDMA reads.
        const READ = Bit::IB_UVERBS_ODP_SUPPORT_READ.bits();
        /// Atomics.
        const ATOMIC = Bit::IB_UVERBS_ODP_SUPPORT_ATOMIC.bits();
        /// Receives on an SRQ.
        const SRQ_RECV = Bit::IB_UVERBS_ODP_SUPPORT_SRQ_RECV.bits();

        const _ = !0;
    }
}

/// What a device offers of on-demand paging.
///
/// It corresponds to `ibv_odp_caps` in C.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias = "ibv_odp_caps")]
pub struct OdpCaps {
    rc: OdpOperations,
    uc: OdpOperations,
    ud: OdpOperations,
}

impl OdpCaps {
    /// From a driver's general capabilities, and those for RC, UC and UD. Gives `None` if they say
    /// that there is no on-demand paging.
    pub fn new(general: u64, transports: [u32; 3]) -> Option<Self> {
        let [rc, uc, ud] = transports.map(OdpOperations::from_bits_retain);
        (general & General::IB_UVERBS_ODP_SUPPORT.bits() != 0).then_some(Self { rc, uc, ud })
    }

    /// Keeps only `sound` of each type's operations, for a driver that gets the others wrong.
    #[must_use]
    pub fn limited_to(self, sound: OdpOperations) -> Self {
        Self { rc: self.rc & sound, uc: self.uc & sound, ud: self.ud & sound }
    }

    /// Returns the operations of this QP type that may name such memory. The kernel says nothing of
    /// raw packets or of a driver's own types, so they have none here.
    pub fn operations(&self, qp_type: QpType) -> OdpOperations {
        match qp_type {
            QpType::Rc => self.rc,
            QpType::Uc => self.uc,
            QpType::Ud => self.ud,
            QpType::RawPacket | QpType::Driver(_) => OdpOperations::empty(),
        }
    }
}

/// What the device is about to do with the pages that [`Mr::prefetch`](crate::Mr::prefetch) brings in.
///
/// It corresponds to `ibv_advise_mr_advice` in C.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias = "ibv_advise_mr_advice")]
pub enum Prefetch {
    /// It will only read them.
    ForReading,
    /// It will also write them.
    ForWriting,
}

impl Prefetch {
    /// Returns the kernel's number for the advice.
    pub fn code(self) -> u32 {
        match self {
            Self::ForReading => Advice::IB_UVERBS_ADVISE_MR_ADVICE_PREFETCH.0,
            Self::ForWriting => Advice::IB_UVERBS_ADVISE_MR_ADVICE_PREFETCH_WRITE.0,
        }
    }
}
