//! Opening the device, and its control path.
#![allow(unsafe_code)] // A command, and the provider's contract.

use std::sync::Arc;

use verbs_abi::Reply;
use verbs_abi::linux::v7_2::*;
use verbs_core::provider::*;
use verbs_core::ring_kit::{ClockPage, LinkedSrq, SrqSlots, blame_mlx4_steering};
use verbs_core::{DeviceAttr, DeviceInfo, FlowRule, Provider, Result, Route, TsoCaps};

use crate::context::Context;
use crate::hardware::page;
use crate::inline_receive::QpOptions;
use crate::wqe::DataSegments;
use crate::{address, cq, link, qp, recv, send};

/// An open mlx4 device.
#[derive(Debug)]
pub struct Mlx4 {
    context: Arc<Context>,
    attr: DeviceAttr,
    max_inline_receive: u32,
    clock: Option<ClockPage>,
}

impl Mlx4 {
    /// Returns the most bytes that [`QpOptions::inline_receive`] may ask for, or 0 if the kernel
    /// lacks the option.
    pub fn max_inline_receive(&self) -> u32 {
        self.max_inline_receive
    }
}

fn map_clock(
    kernel: &Uverbs,
    reply: &Reply<mlx4_uverbs_ex_query_device_resp>,
) -> Option<ClockPage> {
    let has_clock = query_device_resp_mask::MLX4_IB_QUERY_DEV_RESP_MASK_CORE_CLOCK_OFFSET;
    reply.comp_mask().filter(|mask| mask.contains(has_clock))?;
    ClockPage::map(kernel, page::CLOCK, reply.hca_core_clock_offset()?)
}

impl Control for Mlx4 {
    fn name(&self) -> &'static str {
        "mlx4"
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
        let mut reply = mlx4_ib_alloc_pd_resp::default();
        let handle = self.context.kernel.alloc_pd(&mut reply)?;
        Ok(PdId::new(handle, reply.pdn))
    }

    fn create_ah(&self, pd: PdId, route: &Route) -> Result<NewAh> {
        let segment = address::datagram_segment(&self.context.kernel, pd, route)?;
        Ok(NewAh::new(None, AddressVector::new(&segment)))
    }

    fn create_flow(&self, qp: u32, port: u8, rule: &FlowRule) -> Result<u32> {
        self.context.kernel.create_flow(qp, port, rule).map_err(blame_mlx4_steering)
    }

    fn read_clock(&self) -> Result<u64> {
        ClockPage::read(self.clock.as_ref())
    }
}

// SAFETY: `qp::Geometry`, `cq::create` and `LinkedSrq` size each ring for the limits that they
// report, and return it with its doorbell record.
unsafe impl Provider for Mlx4 {
    type Cq = cq::Cq;
    type CqLink = QpTableHandle<link::Link>;
    type SendQueue = send::SendQueue;
    type RecvQueue = recv::RecvQueue;
    type Srq = LinkedSrq<DataSegments>;
    type SrqLink = Arc<SrqSlots<DataSegments>>;
    type CqOptions = ();
    type QpOptions = QpOptions;

    fn claims(info: &DeviceInfo) -> bool {
        match info.driver_id() {
            Some(id) => id == rdma_driver_id::RDMA_DRIVER_MLX4.0,
            None => info.bus_driver().is_some_and(|driver| driver == "mlx4_core"),
        }
    }

    fn open(info: &DeviceInfo) -> Result<Self> {
        let context = Arc::new(Context::open(info)?);
        let mut reply = mlx4_uverbs_ex_query_device_resp::default();
        let mut attr = context.kernel.query_device(&mut reply)?;
        let reply = Reply::new(reply);
        attr.tso = reply.tso_caps().and_then(|tso| TsoCaps::new(tso.max_tso, tso.supported_qpts));
        Ok(Self {
            max_inline_receive: reply.max_inl_recv_sz().unwrap_or(0),
            clock: map_clock(&context.kernel, &reply),
            context,
            attr,
        })
    }

    fn control(self: &Arc<Self>) -> Arc<dyn Control> {
        self.clone()
    }

    fn create_cq(&self, spec: &CqSpec<'_>, (): &()) -> Result<NewCq<Self::Cq, Self::CqLink>> {
        cq::create(&self.context, spec)
    }

    fn create_qp(
        &self,
        spec: &QpSpec,
        links: QpLinks<'_, Self::CqLink, Self::SrqLink>,
        options: &QpOptions,
    ) -> Result<NewQp<Self::SendQueue, Self::RecvQueue>> {
        let inline_receive = options.checked_inline_receive(spec, self.max_inline_receive)?;
        qp::create(&self.context, spec, links, inline_receive)
    }

    fn create_srq(&self, spec: &SrqSpec) -> Result<NewSrq<Self::Srq, Self::SrqLink>> {
        let Context { kernel, records, .. } = &*self.context;
        LinkedSrq::create(kernel, records, spec, |buf_addr, db_addr| {
            let request = mlx4_ib_create_srq { buf_addr, db_addr };
            let mut reply = mlx4_ib_create_srq_resp::default();
            // SAFETY: both are returned as the SRQ's memory.
            Ok(unsafe { kernel.create_srq(spec, Vendor::new(&request, &mut reply)) }?.srq_handle)
        })
    }
}
