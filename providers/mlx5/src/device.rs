//! Opening the device, and its control path.
#![allow(unsafe_code)] // Commands with a driver's part.

use std::sync::Arc;
use std::time::SystemTime;

use verbs_abi::Reply;
use verbs_abi::linux::v7_2::*;
use verbs_core::provider::*;
use verbs_core::ring_kit::{ClockPage, LinkedSrq, SrqSlots, check_mlx5_priority};
use verbs_core::{
    DeviceAttr, DeviceInfo, Ece, Error, FlowRule, Provider, QpState, QpType, Result, Route, TsoCaps,
};

use crate::clock::WallClock;
use crate::context::Context;
use crate::cq::CqOptions;
use crate::hardware::page_of;
use crate::link::Link;
use crate::scatter::QpOptions;
use crate::targets::is_target;
use crate::wqe::DataSegments;
use crate::{address, cq, dynamic, qp, recv, send};

/// An open mlx5 device.
#[derive(Debug)]
pub struct Mlx5 {
    context: Arc<Context>,
    attr: DeviceAttr,
    clock: Option<ClockPage>,
    wall_clock: Option<WallClock>,
}

impl Control for Mlx5 {
    fn name(&self) -> &'static str {
        "mlx5"
    }

    fn takes_any_iova(&self) -> bool {
        true
    }

    unsafe fn uverbs(&self) -> Result<&Uverbs> {
        Ok(&self.context.kernel)
    }

    fn query_device(&self) -> Result<DeviceAttr> {
        Ok(self.attr.clone())
    }

    fn alloc_pd(&self) -> Result<PdId> {
        let mut reply = mlx5_ib_alloc_pd_resp::default();
        Ok(PdId::new(self.context.kernel.alloc_pd(&mut reply)?, reply.pdn))
    }

    fn create_ah(&self, pd: PdId, route: &Route) -> Result<NewAh> {
        address::create(&self.context, pd, route)
    }

    fn kernel_handle(&self, handle: u32) -> Option<u32> {
        self.context.targets.kernel_handle(handle)
    }

    fn has_qp_type(&self, qp_type: QpType) -> bool {
        !matches!(qp_type, QpType::Driver(_)) || dynamic::qp_profile(qp_type).is_some()
    }

    fn qp_profile(&self, qp_type: QpType) -> Option<QpProfile> {
        dynamic::qp_profile(qp_type)
    }

    fn modify_qp(&self, qp: u32, change: &QpChange) -> Result<()> {
        if is_target(qp) {
            let cause = "a DCT cannot be flushed or reset";
            return Err(Error::unsupported("change a QP's state", cause).with_cure("drop it"));
        }
        self.context.ece.modify_qp(&self.context.kernel, qp, change)
    }

    unsafe fn stop_qp(&self, qp: u32) -> Result<()> {
        let Context { kernel, targets, .. } = &*self.context;
        if is_target(qp) { targets.stop(kernel, qp) } else { kernel.reset_qp(qp) }
    }

    fn qp_state(&self, qp: u32) -> Result<QpState> {
        let stopped = || Ok(QpState::Reset);
        self.kernel_handle(qp).map_or_else(stopped, |handle| self.context.kernel.qp_state(handle))
    }

    fn ece(&self, qp: u32) -> Result<Ece> {
        self.context.ece.query(qp)
    }

    fn set_ece(&self, qp: u32, ece: Ece) -> Result<()> {
        self.context.ece.set(qp, ece.options)
    }

    unsafe fn destroy(&self, kind: ObjectKind, handle: u32) -> Result<()> {
        let Context { kernel, ece, targets, .. } = &*self.context;
        if kind == ObjectKind::Qp {
            ece.forget(handle);
        }
        match kind == ObjectKind::Qp && is_target(handle) {
            true => targets.destroy(kernel, handle),
            false => kernel.destroy(kind, handle),
        }
    }

    fn create_flow(&self, qp: u32, port: u8, rule: &FlowRule) -> Result<u32> {
        check_mlx5_priority(rule)?;
        self.context.kernel.create_flow(qp, port, rule)
    }

    fn read_clock(&self) -> Result<u64> {
        ClockPage::read(self.clock.as_ref())
    }

    fn wall_time(&self, ticks: u64) -> Result<SystemTime> {
        WallClock::convert(self.wall_clock.as_ref(), ticks)
    }
}

// SAFETY: `qp::Geometry`, `CompletionRing` and `LinkedSrq` size each ring for the limits that they
// report, and it is returned with its doorbell record.
unsafe impl Provider for Mlx5 {
    type Cq = cq::Cq;
    type CqLink = QpTableHandle<Link>;
    type SendQueue = send::SendQueue;
    type RecvQueue = recv::RecvQueue;
    type Srq = LinkedSrq<DataSegments>;
    type SrqLink = Arc<SrqSlots<DataSegments>>;
    type CqOptions = CqOptions;
    type QpOptions = QpOptions;

    fn claims(info: &DeviceInfo) -> bool {
        match info.driver_id() {
            Some(id) => id == rdma_driver_id::RDMA_DRIVER_MLX5.0,
            None => info.bus_driver().is_some_and(|driver| driver.starts_with("mlx5_core")),
        }
    }

    fn open(info: &DeviceInfo) -> Result<Self> {
        let context = Arc::new(Context::open(info)?);
        let Context { kernel, limits, .. } = &*context;
        let mut reply = mlx5_ib_query_device_resp::default();
        let mut attr =
            match context.extends(mlx5_user_cmds_supp_uhw::MLX5_USER_CMDS_SUPP_UHW_QUERY_DEVICE) {
                true => kernel.query_device(&mut reply),
                false => kernel.query_device(&mut ()),
            }?;
        let tso = Reply::new(reply).tso_caps();
        attr.tso = tso.and_then(|tso| TsoCaps::new(tso.max_tso, tso.supported_qpts));
        // Newer drivers give as `max_qp_wr` what fits of the longest sends, a quarter of this.
        attr.max_recv_wr = Some(limits.max_recv_wr).filter(|&most| most > attr.max_qp_wr);

        let has_clock =
            mlx5_ib_alloc_ucontext_resp_mask::MLX5_IB_ALLOC_UCONTEXT_RESP_MASK_CORE_CLOCK_OFFSET;
        let clock_page = page_of(mlx5_ib_mmap_cmd::MLX5_IB_MMAP_CORE_CLOCK);
        let clock_offset =
            limits.comp_mask.contains(has_clock).then_some(limits.hca_core_clock_offset);
        let clock = clock_offset.and_then(|offset| ClockPage::map(kernel, clock_page, offset));
        Ok(Self { wall_clock: WallClock::map(kernel, limits), clock, attr, context })
    }

    fn control(self: &Arc<Self>) -> Arc<dyn Control> {
        self.clone()
    }

    fn create_cq(
        &self,
        spec: &CqSpec<'_>,
        options: &CqOptions,
    ) -> Result<NewCq<Self::Cq, Self::CqLink>> {
        cq::create(&self.context, spec, options)
    }

    fn create_qp(
        &self,
        spec: &QpSpec,
        links: QpLinks<'_, Self::CqLink, Self::SrqLink>,
        options: &QpOptions,
    ) -> Result<NewQp<Self::SendQueue, Self::RecvQueue>> {
        qp::create(&self.context, spec, links, options)
    }

    fn create_srq(&self, spec: &SrqSpec) -> Result<NewSrq<Self::Srq, Self::SrqLink>> {
        let Context { kernel, records, .. } = &*self.context;
        LinkedSrq::create(kernel, records, spec, |buf_addr, db_addr| {
            let request = mlx5_ib_create_srq { buf_addr, db_addr, ..Default::default() };
            let mut reply = mlx5_ib_create_srq_resp::default();
            // SAFETY: both are returned as the SRQ's memory.
            Ok(unsafe { kernel.create_srq(spec, Vendor::new(&request, &mut reply)) }?.srq_handle)
        })
    }
}
