//! Opening the device, and making its queues.
#![allow(unsafe_code)] // The commands take vendor parts, though none of siw's holds an address.

use std::sync::Arc;

use verbs_abi::linux::v7_2::*;
use verbs_core::provider::*;
use verbs_core::{DeviceInfo, Error, Provider, QpState, QpType, Result};

use crate::cq::Cq;
use crate::work::{RecvQueue, SendQueue, map_queues};

/// An open siw device.
#[derive(Debug)]
pub struct Siw(Arc<Uverbs>);

impl Control for Siw {
    fn name(&self) -> &'static str {
        "siw"
    }

    fn has_qp_type(&self, qp_type: QpType) -> bool {
        qp_type == QpType::Rc
    }

    fn qp_profile(&self, qp_type: QpType) -> Option<QpProfile> {
        // The driver lends an unsignaled page or more to TCP, which reads it until the peer has it.
        const SMALLEST_PAGE: u32 = 4096;
        let mut profile = QpProfile::standard(qp_type);
        profile.zero_copy_from = Some(SMALLEST_PAGE);
        Some(profile)
    }

    unsafe fn uverbs(&self) -> Result<&Uverbs> {
        Ok(&self.0)
    }

    fn register(&self, spec: &MrSpec<'_>) -> Result<Keys> {
        let request = siw_ureq_reg_mr::default();
        let mut reply = siw_uresp_reg_mr::default();
        // SAFETY: the vendor input holds no address.
        unsafe { self.0.register(spec, Vendor::new(&request, &mut reply)) }
    }

    fn modify_qp(&self, qp: u32, change: &QpChange) -> Result<()> {
        if change.state == QpState::Reset {
            // The kernel would say yes, and do nothing.
            return Err(Error::unsupported("reset a QP", "an siw QP serves one connection")
                .with_cure("make another"));
        }
        self.0.modify_qp(qp, change)
    }

    unsafe fn stop_qp(&self, qp: u32) -> Result<()> {
        self.0.fail_qp(qp)
    }
}

// SAFETY: every entry has room for the limits that are reported, and the memory of the rings is
// the kernel's.
unsafe impl Provider for Siw {
    type Cq = Cq;
    type CqLink = ();
    type SendQueue = SendQueue;
    type RecvQueue = RecvQueue;
    type Srq = RecvQueue;
    type SrqLink = ();
    type CqOptions = ();
    type QpOptions = ();

    fn claims(info: &DeviceInfo) -> bool {
        match info.driver_id() {
            Some(id) => id == rdma_driver_id::RDMA_DRIVER_SIW.0,
            None => info
                .node()
                .attribute("node_desc")
                .is_ok_and(|text| text.starts_with("Software iWARP")),
        }
    }

    fn open(info: &DeviceInfo) -> Result<Self> {
        let version = SIW_ABI_VERSION as u32;
        let mut reply = siw_uresp_alloc_ctx::default();
        let driver = rdma_driver_id::RDMA_DRIVER_SIW;
        // SAFETY: there is no vendor input.
        let kernel =
            unsafe { Uverbs::open(info, driver, version..=version, Vendor::reply(&mut reply)) };
        Ok(Self(Arc::new(kernel?)))
    }

    fn control(self: &Arc<Self>) -> Arc<dyn Control> {
        self.clone()
    }

    fn create_cq(&self, spec: &CqSpec<'_>, (): &()) -> Result<NewCq<Cq, ()>> {
        let mut ring = siw_uresp_create_cq::default();
        // SAFETY: there is no vendor input.
        let handle =
            unsafe { self.0.create_cq(spec, spec.entries, Vendor::reply(&mut ring)) }?.cq_handle;
        let engine = self
            .0
            .or_destroy(ObjectKind::Cq, handle, || Cq::map(&self.0, ring.cq_key, ring.num_cqe))?;
        Ok(NewCq::new(handle, ring.num_cqe, engine, ()))
    }

    fn create_qp(
        &self,
        spec: &QpSpec,
        _: QpLinks<'_, (), ()>,
        _: &(),
    ) -> Result<NewQp<SendQueue, RecvQueue>> {
        let mut caps = spec.caps;
        let max_inline = SIW_MAX_INLINE as u32;
        caps.check_inline(max_inline)?;
        let mut rings = siw_uresp_create_qp::default();
        // SAFETY: there is no vendor input.
        let reply = unsafe { self.0.create_qp(spec, Vendor::reply(&mut rings)) }?;
        let handle = reply.qp_handle;
        self.0.or_destroy(ObjectKind::Qp, handle, || {
            let (send, recv) = map_queues(&self.0, handle, &rings, spec.srq.is_some())?;
            caps.max_send_wr = rings.num_sqe;
            caps.max_inline_data = max_inline;
            caps.max_recv_wr = if recv.is_some() { rings.num_rqe } else { 0 };
            Ok(NewQp::new(handle, reply.qpn, caps, send, recv))
        })
    }

    fn create_srq(&self, spec: &SrqSpec) -> Result<NewSrq<RecvQueue, ()>> {
        let mut ring = siw_uresp_create_srq::default();
        // SAFETY: there is no vendor input.
        let handle = unsafe { self.0.create_srq(spec, Vendor::reply(&mut ring)) }?.srq_handle;
        let engine = self.0.or_destroy(ObjectKind::Srq, handle, || {
            RecvQueue::map_shared(&self.0, ring.srq_key, ring.num_rqe)
        })?;
        Ok(NewSrq::new(handle, ring.num_rqe, spec.max_sge, engine, ()))
    }
}
