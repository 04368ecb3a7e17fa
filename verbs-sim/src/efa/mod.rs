//! Amazon's Elastic Fabric Adapter and its driver. All its fields are little-endian.
//!
//! This model is also the example for others: it takes nothing from this crate but `model`.

pub(crate) mod completions;
mod context;
pub(crate) mod queues;

use verbs_abi::linux::v7_2::*;
use verbs_abi::rdma_core::v65::ibv_qp_attr_mask as Mask;

use crate::model::*;

const PCI_VENDOR: u16 = 0x1d0f;
pub(crate) const MAX_QPS: u32 = 256;
pub(crate) const MAX_CQ_DEPTH: u32 = 1 << 15;
pub(crate) const MAX_SENDS: u32 = 1 << 12;
pub(crate) const MIN_SENDS: u32 = 16;
pub(crate) const MAX_RECEIVES: u32 = 1 << 15;
pub(crate) const MAX_SEND_BUFFERS: u32 = 2;
pub(crate) const MAX_RECEIVE_BUFFERS: u32 = 3;
pub(crate) const MAX_INLINE: u32 = 32;
/// The most WQEs that may be written between two doorbells.
pub(crate) const MAX_BATCH: u16 = 16;

/// The model behind `sim:efa`. Give it to [`Config::with_driver`](crate::Config::with_driver) for
/// other than its default settings.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Efa {
    pub(crate) sub_cqs: u16,
    reorders: bool,
    reads: bool,
    writes: bool,
    events: bool,
}

impl Default for Efa {
    fn default() -> Self {
        Self { sub_cqs: 2, reorders: true, reads: true, writes: true, events: true }
    }
}

impl Efa {
    /// How many rings make up a CQ: at least 1. The default is 2.
    pub fn sub_cqs(self, count: u16) -> Self {
        Self { sub_cqs: count.max(1), ..self }
    }

    /// Whether an SRD QP carries out its requests in a shuffled order, as it does by default.
    pub fn reorders(self, shuffled: bool) -> Self {
        Self { reorders: shuffled, ..self }
    }

    /// Whether the device has RDMA read, which the first generation lacks.
    pub fn reads(self, present: bool) -> Self {
        Self { reads: present, ..self }
    }

    /// Whether the device and its driver have RDMA write, which Linux 5.10 and 6.1 lack.
    pub fn writes(self, present: bool) -> Self {
        Self { writes: present, ..self }
    }

    /// Whether CQs have doorbells and events, which Linux 5.10 lacks.
    pub fn events(self, present: bool) -> Self {
        Self { events: present, ..self }
    }

    fn access(&self) -> Access {
        let mut access = Access::IB_UVERBS_ACCESS_LOCAL_WRITE;
        access.set(Access::IB_UVERBS_ACCESS_REMOTE_READ, self.reads);
        access.set(Access::IB_UVERBS_ACCESS_REMOTE_WRITE, self.writes);
        access
    }
}

// SAFETY: the driver allocates every ring itself, and follows no address.
#[allow(unsafe_code)]
unsafe impl Driver for Efa {
    fn profile(&self) -> Profile {
        let keys = 0x110..0x1_0000;
        let part = if self.reads { 0xefa1 } else { 0xefa0 };
        let base = ib_uverbs_query_device_resp {
            vendor_id: PCI_VENDOR.into(),
            vendor_part_id: part,
            hw_ver: part,
            max_mr_size: 1 << 36,
            page_size_cap: !0xfff,
            max_qp: MAX_QPS,
            max_cq: 2 * MAX_QPS,
            max_pd: MAX_QPS,
            max_mr: keys.len() as u32,
            max_ah: 0xf000,
            max_cqe: MAX_CQ_DEPTH,
            max_qp_wr: MAX_SENDS.min(MAX_RECEIVES),
            max_sge: MAX_SEND_BUFFERS.min(MAX_RECEIVE_BUFFERS),
            max_sge_rd: self.reads.into(),
            max_pkeys: 1,
            phys_port_cnt: 1,
            ..Default::default()
        };
        let attributes = ib_uverbs_ex_query_device_resp { base, ..Default::default() };
        let (driver, abi) = (rdma_driver_id::RDMA_DRIVER_EFA.0, EFA_UVERBS_ABI_VERSION as u32);
        let mut profile = Profile::new(driver, abi, PCI_VENDOR, attributes);
        profile.ports = &[Port::Fabric];
        profile.qp_types = &[QpType::Ud, QpType::ReliableDatagram];
        // Descriptors have 16 bits for a QP, and 24 for a local key.
        profile.qp_numbers = 0x300..0x300 + MAX_QPS;
        profile.key_indexes = keys;
        profile.knows_send_caps = true;
        profile.dmabuf_access = Some(self.access());
        profile
    }

    fn admit(&self, command: &Command) -> Result<()> {
        type Legacy = ib_uverbs_write_cmds;
        const OPTIONAL_ACCESS: u32 = 0x3ff << 20;
        let both = Mask::IBV_QP_STATE
            | Mask::IBV_QP_PKEY_INDEX
            | Mask::IBV_QP_PORT
            | Mask::IBV_QP_QKEY
            | Mask::IBV_QP_SQ_PSN
            | Mask::IBV_QP_RNR_RETRY;
        let supported = match ib_uverbs_write_cmds(command.number()) {
            Legacy::IB_USER_VERBS_CMD_REG_MR => {
                let asked = command.request::<ib_uverbs_reg_mr>()?.access_flags.bits();
                asked & !OPTIONAL_ACCESS & !self.access().bits() == 0
            }
            Legacy::IB_USER_VERBS_CMD_MODIFY_QP => {
                let known = both | Mask::IBV_QP_CUR_STATE | Mask::IBV_QP_EN_SQD_ASYNC_NOTIFY;
                let request: ib_uverbs_modify_qp = command.request()?;
                let asked = Mask::from_bits_retain(request.attr_mask);
                known.contains(asked)
                    && !(asked.contains(Mask::IBV_QP_PKEY_INDEX) && request.pkey_index != 0)
            }
            Legacy::IB_USER_VERBS_CMD_QUERY_QP => {
                let asked = command.request::<ib_uverbs_query_qp>()?.attr_mask;
                (both | Mask::IBV_QP_CAP).contains(Mask::from_bits_retain(asked))
            }
            Legacy::IB_USER_VERBS_CMD_ALLOC_MW
            | Legacy::IB_USER_VERBS_CMD_REREG_MR
            | Legacy::IB_USER_VERBS_CMD_RESIZE_CQ
            | Legacy::IB_USER_VERBS_CMD_CREATE_SRQ
            | Legacy::IB_USER_VERBS_CMD_ATTACH_MCAST => false,
            ib_uverbs_write_cmds(other) => {
                other != IB_USER_VERBS_CMD_FLAG_EXTENDED | IB_USER_VERBS_EX_CMD_CREATE_FLOW as u32
            }
        };
        if supported { Ok(()) } else { Err(Errno::OPNOTSUPP) }
    }

    fn query_device(&self, command: &Command) -> Result<usize> {
        let capabilities = [
            (EFA_QUERY_DEVICE_CAPS_RDMA_READ, self.reads),
            (EFA_QUERY_DEVICE_CAPS_RNR_RETRY, self.reads),
            (EFA_QUERY_DEVICE_CAPS_CQ_NOTIFICATIONS, self.events),
            (EFA_QUERY_DEVICE_CAPS_RDMA_WRITE, self.writes),
        ];
        extensible::<()>(command.driver_bytes(), 0)?;
        command.driver_reply_up_to(&efa_ibv_ex_query_device_resp {
            max_sq_wr: MAX_SENDS,
            max_rq_wr: MAX_RECEIVES,
            max_sq_sge: MAX_SEND_BUFFERS as u16,
            max_rq_sge: MAX_RECEIVE_BUFFERS as u16,
            max_rdma_size: u32::from(self.reads || self.writes) << 30,
            device_caps: capabilities.iter().map(|&(bit, has)| bit as u32 * u32::from(has)).sum(),
            ..Default::default()
        })
    }

    fn open_context(&self, command: &Command) -> Result<Box<dyn DriverContext>> {
        type Commands = efa_ibv_user_cmds_supp_udata;
        // A library that does not know of the device's limits would break them.
        let limits = (EFA_ALLOC_UCONTEXT_CMD_SUPP_CAPS_TX_BATCH
            | EFA_ALLOC_UCONTEXT_CMD_SUPP_CAPS_MIN_SQ_WR) as u32;
        let known =
            command.driver_bytes().first_chunk().map_or(0, |word| u32::from_ne_bytes(*word));
        if known & limits != limits {
            return Err(Errno::OPNOTSUPP);
        }
        command.driver_reply_up_to(&efa_ibv_alloc_ucontext_resp {
            cmds_supp_udata_mask: Commands::EFA_USER_CMDS_SUPP_UDATA_QUERY_DEVICE
                | Commands::EFA_USER_CMDS_SUPP_UDATA_CREATE_AH,
            sub_cqs_per_cq: self.sub_cqs,
            inline_buf_size: MAX_INLINE as u16,
            inline_buf_size_ex: MAX_INLINE as u16,
            max_llq_size: MAX_SENDS * queues::WQE as u32,
            max_tx_batch: MAX_BATCH,
            min_sq_wr: MIN_SENDS as u16,
            ..Default::default()
        })?;
        Ok(Box::new(context::Context::new(*self)))
    }
}

/// A doorbell: the last word that software stored to it.
#[derive(Debug)]
pub(crate) struct Register(pub(crate) Memory);

impl Register {
    fn get(&self) -> u32 {
        u32::from_le(self.0.word(0).load(std::sync::atomic::Ordering::Acquire))
    }

    /// Clears `bits`, and gives what it held.
    fn clear(&self, bits: u32) -> u32 {
        u32::from_le(self.0.word(0).fetch_and(!bits.to_le(), std::sync::atomic::Ordering::AcqRel))
    }
}
