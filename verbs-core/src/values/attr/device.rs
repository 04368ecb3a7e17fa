//! The limits and capabilities of a device.

use bitflags::bitflags;
use verbs_abi::Reply;
use verbs_abi::linux::v7_2::{
    ib_uverbs_device_cap_flags as Cap, ib_uverbs_ex_query_device_resp,
    ib_uverbs_raw_packet_caps as RawCap,
};
use verbs_abi::rdma_core::v65::ibv_atomic_cap;

use super::OdpCaps;
use crate::values::QpType;

bitflags! {
    /// Features of a device. Bits without a name here are kept.
    ///
    /// It corresponds to `ibv_device_cap_flags` in C.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    #[doc(alias = "ibv_device_cap_flags")]
    pub struct DeviceFlags: u64 {
        /// Automatic path migration.
        const AUTO_PATH_MIGRATION = Cap::IB_UVERBS_DEVICE_AUTO_PATH_MIG.bits();
        /// An event announces a port that becomes active.
        const PORT_ACTIVE_EVENT = Cap::IB_UVERBS_DEVICE_PORT_ACTIVE_EVENT.bits();
        /// A receiver without a buffer answers "not ready".
        const RNR_NAK = Cap::IB_UVERBS_DEVICE_RC_RNR_NAK_GEN.bits();
        /// Memory windows.
        const MEMORY_WINDOWS = Cap::IB_UVERBS_DEVICE_MEM_WINDOW.bits();
        /// Windows that are bound by a work request and tied to a QP.
        const MEMORY_WINDOWS_2A = Cap::IB_UVERBS_DEVICE_MEM_WINDOW_TYPE_2A.bits();
        /// Windows that are bound by a work request and tied to a QP and its PD.
        const MEMORY_WINDOWS_2B = Cap::IB_UVERBS_DEVICE_MEM_WINDOW_TYPE_2B.bits();
        /// Local and remote invalidation of keys.
        const INVALIDATION = Cap::IB_UVERBS_DEVICE_MEM_MGT_EXTENSIONS.bits();
        /// Checksum offload on UD QPs.
        const UD_CHECKSUM = Cap::IB_UVERBS_DEVICE_UD_IP_CSUM.bits();
        /// Checksum offload on RC QPs.
        const RC_CHECKSUM = Cap::IB_UVERBS_DEVICE_RC_IP_CSUM.bits();
        /// Checksum offload on raw packet QPs.
        const RAW_CHECKSUM = Cap::IB_UVERBS_DEVICE_RAW_IP_CSUM.bits();
        /// Flow rules.
        const FLOW_STEERING = Cap::IB_UVERBS_DEVICE_MANAGED_FLOW_STEERING.bits();

        const _ = !0;
    }
}

/// What the device's atomic operations are atomic against.
///
/// It corresponds to `ibv_atomic_cap` in C.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias = "ibv_atomic_cap")]
pub enum AtomicCap {
    /// It has none.
    #[default]
    None,
    /// Against this device's other atomics.
    Device,
    /// Against every device and CPU.
    Global,
}

/// A set of QP types.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QpTypes(u32);

impl QpTypes {
    /// From the kernel's form: one bit for each `ib_qp_type`.
    pub fn from_bits(bits: u32) -> Self {
        Self(bits)
    }

    /// Whether `qp_type` is in the set.
    ///
    /// It corresponds to `ibv_is_qpt_supported` in C.
    #[doc(alias = "ibv_is_qpt_supported")]
    pub fn contains(self, qp_type: QpType) -> bool {
        self.0.checked_shr(qp_type.code().into()).is_some_and(|bits| bits & 1 != 0)
    }

    /// The members.
    pub fn iter(self) -> impl Iterator<Item = QpType> {
        QpType::ALL.iter().copied().filter(move |&qp_type| self.contains(qp_type))
    }
}

/// What a device offers of TCP segmentation offload.
///
/// It corresponds to `ibv_tso_caps` in C.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias = "ibv_tso_caps")]
pub struct TsoCaps {
    /// The most payload bytes of one request.
    pub max_tso: u32,
    /// The QP types that have it.
    pub qp_types: QpTypes,
}

impl TsoCaps {
    /// From a driver's reply, in which zeroes mean that there is no TSO.
    pub fn new(max_tso: u32, supported_qpts: u32) -> Option<Self> {
        (max_tso != 0 && supported_qpts != 0)
            .then_some(Self { max_tso, qp_types: QpTypes(supported_qpts) })
    }

    /// Whether QPs of this type can segment.
    pub fn supports(&self, qp_type: QpType) -> bool {
        self.qp_types.contains(qp_type)
    }
}

/// The limits and capabilities of a device. What its kernel is too old to report is `None`.
///
/// It corresponds to `ibv_device_attr` and `ibv_device_attr_ex` in C.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias = "ibv_device_attr")]
#[doc(alias = "ibv_device_attr_ex")]
pub struct DeviceAttr {
    /// The firmware version, as major, minor and patch.
    pub firmware: [u16; 3],
    /// The device's own GUID.
    pub node_guid: u64,
    /// The GUID that the devices of one card share.
    pub sys_image_guid: u64,
    /// The vendor's IEEE number.
    pub vendor_id: u32,
    /// The vendor's part number.
    pub vendor_part_id: u32,
    /// The hardware revision.
    pub hw_version: u32,
    /// The number of ports. They count from 1.
    pub ports: u8,
    /// Optional features.
    pub flags: DeviceFlags,
    /// The largest memory region, in bytes.
    pub max_mr_size: u64,
    /// One bit for each page size that regions can use.
    pub page_sizes: u64,
    /// The most QPs.
    pub max_qp: u32,
    /// The most requests in a send or receive queue.
    pub max_qp_wr: u32,
    /// The most SGEs in a request.
    pub max_sge: u32,
    /// The most requests in a receive queue, where that differs from `max_qp_wr`.
    pub max_recv_wr: Option<u32>,
    /// The most SGEs in a receive, where that differs from `max_sge`.
    pub max_recv_sge: Option<u32>,
    /// The most SGEs in an RDMA read.
    pub max_sge_rd: u32,
    /// The most CQs.
    pub max_cq: u32,
    /// The most entries in a CQ.
    pub max_cqe: u32,
    /// The most memory regions.
    pub max_mr: u32,
    /// The most memory windows. The mlx4 driver has them and still reports 0, so try to allocate one.
    pub max_mw: u32,
    /// The most protection domains.
    pub max_pd: u32,
    /// The most address handles.
    pub max_ah: u32,
    /// The most reads and atomics that one QP serves at a time.
    pub max_qp_rd_atom: u32,
    /// The most reads and atomics that one QP issues at a time.
    pub max_qp_init_rd_atom: u32,
    /// The most reads and atomics that the whole device serves at a time.
    pub max_res_rd_atom: u32,
    /// The reach of atomic operations.
    pub atomics: AtomicCap,
    /// The most multicast groups.
    pub max_mcast_grp: u32,
    /// The most QPs in one multicast group.
    pub max_mcast_qp_attach: u32,
    /// The most multicast memberships in all.
    pub max_total_mcast_qp_attach: u32,
    /// The most SRQs.
    pub max_srq: u32,
    /// The most requests in an SRQ.
    pub max_srq_wr: u32,
    /// The most SGEs in an SRQ request.
    pub max_srq_sge: u32,
    /// The most partitions.
    pub max_pkeys: u16,
    /// The longest delay before an acknowledgement, as 4.096 µs × 2^n.
    pub local_ca_ack_delay: u8,
    /// The bits of a timestamp that count.
    pub timestamp_mask: Option<u64>,
    /// The rate of the clock behind timestamps, in kHz.
    pub hca_core_clock: Option<u64>,
    /// TCP segmentation offload.
    pub tso: Option<TsoCaps>,
    /// On-demand paging.
    pub odp: Option<OdpCaps>,
}

impl DeviceAttr {
    /// Whether the device offloads checksums for this QP type on some link layer.
    /// [`QpCaps::checksum`](crate::QpCaps::checksum) answers for a particular QP.
    pub fn offloads_checksums(&self, qp_type: QpType) -> bool {
        self.flags.intersects(match qp_type {
            QpType::Rc => DeviceFlags::RC_CHECKSUM,
            QpType::Ud => DeviceFlags::UD_CHECKSUM,
            QpType::RawPacket => DeviceFlags::RAW_CHECKSUM,
            QpType::Uc | QpType::Driver(_) => DeviceFlags::empty(),
        })
    }

    pub(crate) fn decode(reply: &Reply<ib_uverbs_ex_query_device_resp>) -> Option<Self> {
        let base = reply.base()?;
        let extended = reply.device_cap_flags_ex().map_or(0, |flags| flags.bits());
        let mut flags = DeviceFlags::from_bits_retain(u64::from(base.device_cap_flags) | extended);
        // The kernel is moving this capability from the one field to the other.
        let raw_checksum = RawCap::IB_UVERBS_RAW_PACKET_CAP_IP_CSUM;
        if reply.raw_packet_caps().is_some_and(|caps| caps.contains(raw_checksum)) {
            flags |= DeviceFlags::RAW_CHECKSUM;
        }
        Some(Self {
            firmware: [32, 16, 0].map(|shift| (base.fw_ver >> shift) as u16),
            node_guid: base.node_guid.get(),
            sys_image_guid: base.sys_image_guid.get(),
            vendor_id: base.vendor_id,
            vendor_part_id: base.vendor_part_id,
            hw_version: base.hw_ver,
            ports: base.phys_port_cnt,
            flags,
            max_mr_size: base.max_mr_size,
            page_sizes: base.page_size_cap,
            max_qp: base.max_qp,
            max_qp_wr: base.max_qp_wr,
            max_sge: base.max_sge,
            max_recv_wr: None,
            max_recv_sge: None,
            max_sge_rd: base.max_sge_rd,
            max_cq: base.max_cq,
            max_cqe: base.max_cqe,
            max_mr: base.max_mr,
            max_mw: base.max_mw,
            max_pd: base.max_pd,
            max_ah: base.max_ah,
            max_qp_rd_atom: base.max_qp_rd_atom,
            max_qp_init_rd_atom: base.max_qp_init_rd_atom,
            max_res_rd_atom: base.max_res_rd_atom,
            atomics: match ibv_atomic_cap(base.atomic_cap) {
                ibv_atomic_cap::IBV_ATOMIC_HCA => AtomicCap::Device,
                ibv_atomic_cap::IBV_ATOMIC_GLOB => AtomicCap::Global,
                _ => AtomicCap::None,
            },
            max_mcast_grp: base.max_mcast_grp,
            max_mcast_qp_attach: base.max_mcast_qp_attach,
            max_total_mcast_qp_attach: base.max_total_mcast_qp_attach,
            max_srq: base.max_srq,
            max_srq_wr: base.max_srq_wr,
            max_srq_sge: base.max_srq_sge,
            max_pkeys: base.max_pkeys,
            local_ca_ack_delay: base.local_ca_ack_delay,
            timestamp_mask: reply.timestamp_mask().filter(|&mask| mask != 0),
            hca_core_clock: reply.hca_core_clock().filter(|&khz| khz != 0),
            tso: None,
            odp: reply.odp_caps().and_then(|odp| {
                let of = odp.per_transport_caps;
                let transports = [of.rc_odp_caps, of.uc_odp_caps, of.ud_odp_caps];
                OdpCaps::new(odp.general_caps.bits(), transports.map(|caps| caps.bits()))
            }),
        })
    }
}
