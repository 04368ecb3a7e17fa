//! The kernel context, and what all the queues of a device share.
#![allow(unsafe_code)] // A command with a driver's part.

use std::sync::atomic::AtomicU32;

use verbs_abi::linux::v7_2::*;
use verbs_core::provider::{Uverbs, Vendor};
use verbs_core::{DeviceAttr, DeviceInfo, Error, Result};

use crate::hardware::Wqe;

const OPEN: &str = "open the device";

#[derive(Debug)]
pub(crate) struct Context {
    pub(crate) kernel: Uverbs,
    /// What the driver said when the context was made.
    pub(crate) limits: efa_ibv_alloc_ucontext_resp,
    pub(crate) attr: DeviceAttr,
    vendor: efa_ibv_ex_query_device_resp,
    pub(crate) qps_made: AtomicU32,
}

impl Context {
    pub(crate) fn open(info: &DeviceInfo) -> Result<Self> {
        type Commands = efa_ibv_user_cmds_supp_udata;
        info.require_plain_stores()?;
        // The driver serves only a library that says that it keeps to these two limits.
        let supported_caps = (EFA_ALLOC_UCONTEXT_CMD_SUPP_CAPS_TX_BATCH
            | EFA_ALLOC_UCONTEXT_CMD_SUPP_CAPS_MIN_SQ_WR) as u32;
        let request = efa_ibv_alloc_ucontext_cmd { supported_caps, ..Default::default() };
        let mut limits = efa_ibv_alloc_ucontext_resp::default();
        let driver = rdma_driver_id::RDMA_DRIVER_EFA;
        let abi = EFA_UVERBS_ABI_VERSION as u32;
        // SAFETY: the request holds no address.
        let kernel =
            unsafe { Uverbs::open(info, driver, abi..=abi, Vendor::new(&request, &mut limits)) }?;
        let needed = Commands::EFA_USER_CMDS_SUPP_UDATA_QUERY_DEVICE
            | Commands::EFA_USER_CMDS_SUPP_UDATA_CREATE_AH;
        if !limits.cmds_supp_udata_mask.contains(needed) {
            return Err(Error::unsupported(OPEN, "its driver does not number address handles"));
        }
        if limits.sub_cqs_per_cq == 0 {
            return Err(Error::bad_reply(OPEN, "a CQ has no rings"));
        }

        let mut vendor = efa_ibv_ex_query_device_resp::default();
        let mut attr = kernel.query_device(&mut vendor)?;
        // The kernel gives the smaller of each pair of limits, whatever room the device has.
        attr.max_qp_wr = attr.max_qp_wr.min(limits.max_llq_size / size_of::<Wqe>() as u32);
        attr.max_recv_wr = Some(vendor.max_rq_wr).filter(|&most| most != 0);
        attr.max_recv_sge = Some(vendor.max_rq_sge.into()).filter(|&most| most != 0);
        Ok(Self { kernel, limits, attr, vendor, qps_made: AtomicU32::new(0) })
    }

    pub(crate) fn has(&self, capability: i32) -> bool {
        self.vendor.device_caps & capability as u32 != 0
    }

    pub(crate) fn max_read(&self) -> Option<u32> {
        self.max_transfer(EFA_QUERY_DEVICE_CAPS_RDMA_READ)
    }

    pub(crate) fn max_write(&self) -> Option<u32> {
        self.max_transfer(EFA_QUERY_DEVICE_CAPS_RDMA_WRITE)
    }

    fn max_transfer(&self, capability: i32) -> Option<u32> {
        self.has(capability).then_some(self.vendor.max_rdma_size.min(i32::MAX as u32))
    }
}
