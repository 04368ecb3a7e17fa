//! Opening the device, and making its queues.
#![allow(unsafe_code)] // The commands take vendor parts, though none of rxe's holds an address.

use std::sync::Arc;

use verbs_abi::linux::v7_2::*;
use verbs_core::provider::*;
use verbs_core::ring_kit::SrqIds;
use verbs_core::{DeviceAttr, DeviceInfo, OdpOperations, Provider, QpType, Result, Route};

use crate::address;
use crate::cq::Cq;
use crate::recv::RecvQueue;
use crate::send::SendQueue;

/// An open rxe device.
#[derive(Debug)]
pub struct Rxe(Arc<Uverbs>, Arc<SrqIds>);

impl Control for Rxe {
    fn name(&self) -> &'static str {
        "rxe"
    }

    /// With on-demand paging the driver copies each packet to or from the start of a page, wherever
    /// it belongs. Only atomics take another way.
    fn query_device(&self) -> Result<DeviceAttr> {
        let mut attr = self.0.query_device(&mut ())?;
        attr.odp = attr.odp.map(|odp| odp.limited_to(OdpOperations::ATOMIC));
        Ok(attr)
    }

    fn takes_any_iova(&self) -> bool {
        true
    }

    fn has_qp_type(&self, qp_type: QpType) -> bool {
        matches!(qp_type, QpType::Rc | QpType::Uc | QpType::Ud)
    }

    unsafe fn uverbs(&self) -> Result<&Uverbs> {
        Ok(&self.0)
    }

    fn create_ah(&self, pd: PdId, route: &Route) -> Result<NewAh> {
        let mut reply = rxe_create_ah_resp::default();
        let handle = self.0.create_ah(pd.handle, route, &mut reply)?;
        let mut datagram = rxe_send_wr__wr__ud { ah_num: reply.ah_num, ..Default::default() };
        if reply.ah_num == 0 {
            datagram.av =
                self.0.or_destroy(ObjectKind::Ah, handle, || address::vector(&self.0, route))?;
        }
        Ok(NewAh::new(Some(handle), AddressVector::new(&datagram)))
    }

    fn arm_srq(&self, srq: u32, limit: u32) -> Result<()> {
        // SAFETY: the address is null, and is used only to resize.
        unsafe { self.0.arm_srq(srq, limit, Vendor::request(&rxe_modify_srq_cmd::default())) }
    }
}

// SAFETY: mapping a ring checks its slots against the limits that are reported, and the memory
// of the rings is the kernel's.
unsafe impl Provider for Rxe {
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
            Some(id) => id == rdma_driver_id::RDMA_DRIVER_RXE.0,
            None => info
                .node()
                .attribute("node_desc")
                .is_ok_and(|description| description.trim() == "rxe"),
        }
    }

    fn open(info: &DeviceInfo) -> Result<Self> {
        // Version 1 has the same layouts, but only between 64-bit programs and kernels.
        let known = if cfg!(target_pointer_width = "64") { 1..=2 } else { 2..=2 };
        // SAFETY: there is no vendor part.
        let kernel = unsafe {
            Uverbs::open(info, rdma_driver_id::RDMA_DRIVER_RXE, known, Vendor::default())
        };
        Ok(Self(Arc::new(kernel?), Arc::default()))
    }

    fn control(self: &Arc<Self>) -> Arc<dyn Control> {
        self.clone()
    }

    fn create_cq(&self, spec: &CqSpec<'_>, (): &()) -> Result<NewCq<Cq, ()>> {
        let mut rings = rxe_create_cq_resp::default();
        // SAFETY: there is no vendor input.
        let handle =
            unsafe { self.0.create_cq(spec, spec.entries, Vendor::reply(&mut rings)) }?.cq_handle;
        let engine = self
            .0
            .or_destroy(ObjectKind::Cq, handle, || Cq::map(&self.0, &self.1, handle, rings.mi))?;
        Ok(NewCq::new(handle, engine.capacity(), engine, ()))
    }

    fn create_qp(
        &self,
        spec: &QpSpec,
        _: QpLinks<'_, (), ()>,
        _: &(),
    ) -> Result<NewQp<SendQueue, RecvQueue>> {
        // The kernel sizes each slot for whatever is asked, without a limit of its own.
        const MAX_INLINE: u32 = 512;
        let mut caps = spec.caps;
        caps.check_inline(MAX_INLINE)?;
        let mut rings = rxe_create_qp_resp::default();
        // SAFETY: there is no vendor input.
        let reply = unsafe { self.0.create_qp(spec, Vendor::reply(&mut rings)) }?;
        let handle = reply.qp_handle;
        self.0.or_destroy(ObjectKind::Qp, handle, || {
            let send = SendQueue::map(&self.0, handle, rings.sq_mi, &caps)?;
            let recv = spec
                .srq
                .is_none()
                .then(|| RecvQueue::map(&self.0, rings.rq_mi, caps.max_recv_sge))
                .transpose()?;
            caps.max_send_wr = send.capacity();
            caps.max_recv_wr = recv.as_ref().map_or(0, RecvQueue::capacity);
            Ok(NewQp::new(handle, reply.qpn, caps, send, recv))
        })
    }

    fn create_srq(&self, spec: &SrqSpec) -> Result<NewSrq<RecvQueue, ()>> {
        let mut rings = rxe_create_srq_resp::default();
        // SAFETY: there is no vendor input.
        let handle = unsafe { self.0.create_srq(spec, Vendor::reply(&mut rings)) }?.srq_handle;
        let engine = self.0.or_destroy(ObjectKind::Srq, handle, || {
            RecvQueue::map(&self.0, rings.mi, spec.max_sge)
        })?;
        let engine = engine.shared(self.1.clone(), spec.id);
        let new = NewSrq::new(handle, engine.capacity(), spec.max_sge, engine, ());
        Ok(new.holding(self.1.until_destroyed(spec.id)))
    }
}
