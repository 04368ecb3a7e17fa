//! Opening the device, and its control path.
#![allow(unsafe_code)] // Commands with a driver's part.

use std::mem::offset_of;
use std::sync::Arc;
use std::time::SystemTime;

use bytemuck::{Pod, bytes_of, pod_read_unaligned};
use verbs_abi::Reply;
use verbs_abi::linux::v7_2::*;
use verbs_core::provider::*;
use verbs_core::{
    DeviceAttr, DeviceInfo, Error, ErrorKind, FlowRule, Provider, Result, Route, TsoCaps,
};

use crate::clock::WallClock;
use crate::hardware::MMAP_INDEX_BITS;
use crate::link::{Link, UserIndexes};
use crate::uar::{self, Uars};
use crate::wqe::DataSegments;
use crate::{CqOptions, QpOptions, address, cq, qp, recv, send};

pub(crate) const OPEN: &str = "open the device";

/// An open mlx5 device.
#[derive(Debug)]
pub struct Mlx5 {
    context: Arc<Context>,
    attr: DeviceAttr,
    clock: Option<ClockPage>,
    wall_clock: Option<WallClock>,
}

/// What every queue of a device needs.
#[derive(Debug)]
pub(crate) struct Context {
    /// What the driver said when the context was made. An older one leaves the end zero.
    pub(crate) limits: mlx5_ib_alloc_ucontext_resp,
    pub(crate) uars: Uars,
    pub(crate) user_indexes: UserIndexes,
    pub(crate) records: RecordPool,
    pub(crate) kernel: Uverbs,
}

impl Context {
    fn open(info: &DeviceInfo) -> Result<Self> {
        let context = Self::with_caps(info, mlx5_lib_caps::MLX5_LIB_CAP_DYN_UAR)?;
        // The command for a CQ names a UAR in 16 bits. A static one needs no naming.
        if context.uars.first.page_id.is_some_and(|page_id| page_id > u16::MAX.into()) {
            return Self::with_caps(info, mlx5_lib_caps::empty());
        }
        Ok(context)
    }

    fn with_caps(info: &DeviceInfo, caps: mlx5_lib_caps) -> Result<Self> {
        type Request = mlx5_ib_alloc_ucontext_req_v2;
        const WITHOUT_CAPS: usize = offset_of!(Request, lib_caps);
        const WITHOUT_CQE_VERSION: usize = offset_of!(Request, max_cqe_version);

        info.require_plain_stores()?;
        let request = Request {
            total_num_bfregs: uar::STATIC_REGISTERS,
            num_low_latency_bfregs: uar::STATIC_REGISTERS / 4,
            max_cqe_version: 1,
            lib_caps: mlx5_lib_caps::MLX5_LIB_CAP_4K_UAR | caps,
            ..Default::default()
        };
        // An older driver refuses a request that goes on beyond what it knows.
        let too_long = |error: &Error| {
            matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::InvalidInput)
        };
        let (kernel, limits) = match open_with::<Request>(info, &request) {
            Err(error) if too_long(&error) => open_with::<[u8; WITHOUT_CAPS]>(info, &request)
                .or_else(|_| open_with::<[u8; WITHOUT_CQE_VERSION]>(info, &request)),
            opened => opened,
        }?;
        if limits.cqe_version > request.max_cqe_version {
            return Err(Error::bad_reply(OPEN, format!("CQE version {}", limits.cqe_version)));
        }
        let (uars, (user_indexes, records)) = (Uars::new(&kernel, &limits)?, Default::default());
        Ok(Self { limits, uars, user_indexes, records, kernel })
    }

    /// Whether the driver takes its own part of a command.
    pub(crate) fn extends(&self, command: mlx5_user_cmds_supp_uhw) -> bool {
        self.limits.cmds_supp_uhw.contains(command)
    }
}

/// Makes a context with as much of `request` as a `Prefix` holds.
fn open_with<Prefix: Pod>(
    info: &DeviceInfo,
    request: &mlx5_ib_alloc_ucontext_req_v2,
) -> Result<(Uverbs, mlx5_ib_alloc_ucontext_resp)> {
    let prefix: Prefix = pod_read_unaligned(&bytes_of(request)[..size_of::<Prefix>()]);
    let (abi, mut reply) = (MLX5_IB_UVERBS_ABI_VERSION as u32, Default::default());
    let vendor = Vendor::new(&prefix, &mut reply);
    // SAFETY: the request holds no address.
    let kernel =
        unsafe { Uverbs::open(info, rdma_driver_id::RDMA_DRIVER_MLX5, abi..=abi, vendor) }?;
    Ok((kernel, reply))
}

/// The page that an `mmap` command with index 0 stands for.
pub(crate) fn page_of(command: mlx5_ib_mmap_cmd) -> u64 {
    u64::from(command.0) << MMAP_INDEX_BITS
}

impl Control for Mlx5 {
    fn name(&self) -> &'static str {
        "mlx5"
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
