//! Opening the device, and its control path.
#![allow(unsafe_code)] // Commands, and the provider's contract.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use verbs_abi::linux::v7_2::*;
use verbs_core::kind::Kind;
use verbs_core::provider::*;
use verbs_core::{
    Access, Ah, DeviceAttr, DeviceInfo, Error, LinkLayer, PortAttr, Provider, QpType, Result, Route,
};

use crate::hardware::Wqe;
use crate::{QpOptions, Srd, cq, qp, recv, send};

const OPEN: &str = "open the device";

/// An open Elastic Fabric Adapter.
#[derive(Debug)]
pub struct Efa {
    pub(crate) kernel: Uverbs,
    pub(crate) context: efa_ibv_alloc_ucontext_resp,
    pub(crate) attr: DeviceAttr,
    vendor: efa_ibv_ex_query_device_resp,
    pub(crate) qps_made: AtomicU32,
}

/// The device's number for an address handle of an [`Efa`].
///
/// A receive gives the number of the handle for its sender as its `slid`, or 0xffff if the
/// protection domain has none.
#[inline(always)]
pub fn ah_number(ah: &Ah) -> u16 {
    ah.vector().get()
}

impl Efa {
    /// The longest RDMA read in bytes, if the device and its kernel have reads.
    pub fn max_read(&self) -> Option<u32> {
        self.max_transfer(EFA_QUERY_DEVICE_CAPS_RDMA_READ)
    }

    /// The same for RDMA writes, with or without an immediate value.
    pub fn max_write(&self) -> Option<u32> {
        self.max_transfer(EFA_QUERY_DEVICE_CAPS_RDMA_WRITE)
    }

    fn max_transfer(&self, capability: i32) -> Option<u32> {
        self.has(capability).then_some(self.vendor.max_rdma_size.min(i32::MAX as u32))
    }

    pub(crate) fn has(&self, capability: i32) -> bool {
        self.vendor.device_caps & capability as u32 != 0
    }
}

impl Control for Efa {
    fn name(&self) -> &'static str {
        "efa"
    }

    unsafe fn uverbs(&self) -> Result<&Uverbs> {
        Ok(&self.kernel)
    }

    fn query_device(&self) -> Result<DeviceAttr> {
        Ok(self.attr.clone())
    }

    /// The driver names no link layer, and does not say that a GID is a port's only address.
    fn query_port(&self, port: u8) -> Result<PortAttr> {
        let mut attr = self.kernel.query_port(port)?;
        (attr.link_layer, attr.grh_required) = (LinkLayer::Other, true);
        Ok(attr)
    }

    /// The driver would refuse these too, without saying which.
    fn register(&self, spec: &MrSpec<'_>) -> Result<Keys> {
        let mut allowed = Access::LOCAL_WRITE;
        allowed.set(Access::REMOTE_READ, self.max_read().is_some());
        allowed.set(Access::REMOTE_WRITE, self.max_write().is_some());
        if let Some((name, _)) = (spec.access() - allowed).iter_names().next() {
            let cause = format!("the device or its kernel lacks {name}");
            return Err(Error::unsupported("register memory", cause));
        }
        // SAFETY: there is no vendor part.
        unsafe { self.kernel.register(spec, Vendor::default()) }
    }

    fn create_ah(&self, pd: PdId, route: &Route) -> Result<NewAh> {
        let mut reply = efa_ibv_create_ah_resp::default();
        let handle = Some(self.kernel.create_ah(pd.handle, route, &mut reply)?);
        Ok(NewAh::new(handle, AddressVector::new(&reply.efa_address_handle)))
    }

    fn has_qp_type(&self, qp_type: QpType) -> bool {
        [QpType::Ud, Srd::TYPE].contains(&qp_type)
    }

    fn modify_qp(&self, qp: u32, change: &QpChange) -> Result<()> {
        if change.rnr_retries.is_some() && !self.has(EFA_QUERY_DEVICE_CAPS_RNR_RETRY) {
            return Err(Error::unsupported(
                "activate a QP",
                "the device's retries cannot be tuned",
            ));
        }
        self.kernel.modify_qp(qp, change)
    }
}

// SAFETY: `qp::create` and `cq::create` check each mapping against the limits that they report.
// The rings are the driver's and the device's own memory.
unsafe impl Provider for Efa {
    type Cq = cq::Cq;
    type CqLink = QpTableHandle<qp::Link>;
    type SendQueue = send::SendQueue;
    type RecvQueue = recv::RecvQueue;
    /// Never made.
    type Srq = recv::RecvQueue;
    type SrqLink = ();
    type CqOptions = ();
    type QpOptions = QpOptions;

    fn claims(info: &DeviceInfo) -> bool {
        match info.driver_id() {
            Some(id) => id == rdma_driver_id::RDMA_DRIVER_EFA.0,
            None => info.bus_driver().is_some_and(|driver| driver == "efa"),
        }
    }

    fn open(info: &DeviceInfo) -> Result<Self> {
        type Commands = efa_ibv_user_cmds_supp_udata;
        info.require_plain_stores()?;
        // The driver serves only a library that says that it keeps to these two limits.
        let supported_caps = (EFA_ALLOC_UCONTEXT_CMD_SUPP_CAPS_TX_BATCH
            | EFA_ALLOC_UCONTEXT_CMD_SUPP_CAPS_MIN_SQ_WR) as u32;
        let request = efa_ibv_alloc_ucontext_cmd { supported_caps, ..Default::default() };
        let mut context = efa_ibv_alloc_ucontext_resp::default();
        let (driver, abi) = (rdma_driver_id::RDMA_DRIVER_EFA, EFA_UVERBS_ABI_VERSION as u32);
        // SAFETY: the request holds no address.
        let kernel =
            unsafe { Uverbs::open(info, driver, abi..=abi, Vendor::new(&request, &mut context)) }?;
        let needed = Commands::EFA_USER_CMDS_SUPP_UDATA_QUERY_DEVICE
            | Commands::EFA_USER_CMDS_SUPP_UDATA_CREATE_AH;
        if !context.cmds_supp_udata_mask.contains(needed) {
            return Err(Error::unsupported(OPEN, "its driver does not number address handles"));
        }
        if context.sub_cqs_per_cq == 0 {
            return Err(Error::bad_reply(OPEN, "a CQ has no rings"));
        }

        let mut vendor = efa_ibv_ex_query_device_resp::default();
        let mut attr = kernel.query_device(&mut vendor)?;
        // The kernel gives the smaller of each pair of limits, whatever room the device has.
        attr.max_qp_wr = attr.max_qp_wr.min(context.max_llq_size / size_of::<Wqe>() as u32);
        attr.max_recv_wr = Some(vendor.max_rq_wr).filter(|&most| most != 0);
        attr.max_recv_sge = Some(vendor.max_rq_sge.into()).filter(|&most| most != 0);
        Ok(Self { kernel, context, attr, vendor, qps_made: AtomicU32::new(0) })
    }

    fn control(self: &Arc<Self>) -> Arc<dyn Control> {
        self.clone()
    }

    fn create_cq(&self, spec: &CqSpec<'_>, (): &()) -> Result<NewCq<Self::Cq, Self::CqLink>> {
        cq::create(self, spec)
    }

    fn create_qp(
        &self,
        spec: &QpSpec,
        links: QpLinks<'_, Self::CqLink, ()>,
        options: &QpOptions,
    ) -> Result<NewQp<Self::SendQueue, Self::RecvQueue>> {
        qp::create(self, spec, [links.send_cq, links.recv_cq], options)
    }
}
