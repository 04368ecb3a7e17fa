//! ConnectX-5 and its driver, mlx5_ib.

pub(crate) mod card;
mod clock;
mod completions;
mod context;
mod dynamic;
mod remap;
mod sends;
mod uars;

use std::mem::offset_of;
use std::sync::Arc;

use rustix::io::{Errno, Result};

use crate::driver::{Driver, DriverContext, Profile};
use crate::kernel::{Command, DMABUF_RIGHTS, common_attributes, extensible, require};
use crate::mellanox::{self, BLUEFLAME_REGISTER, SEGMENT};
use crate::nic::QpType;
use crate::uapi::*;
use crate::{Config, Error};
use clock::ClockPages;
use uars::Uars;

/// Counted in blocks for a send queue.
const MAX_WQES: u32 = 1 << 15;
const MAX_SEND_WQE: u32 = 1024;
const MAX_RECEIVE_WQE: u32 = 512;
const MAX_TSO: u32 = 1 << 18;

/// Version 1 of ECE, and two options that change nothing in the model.
const ECE_OPTIONS: u32 = 1 << 28 | 0b11;

/// The ECE options of a new QP. A request without a version does not ask for them.
pub fn offered_ece(opening: u32) -> u32 {
    if opening == 0 { 0 } else { ECE_OPTIONS }
}

/// Those of a peer's ECE options that the device has too.
pub fn accepted_ece(asked: u32) -> u32 {
    asked & ECE_OPTIONS
}

fn paging() -> ib_uverbs_odp_caps {
    type Bit = ib_uverbs_odp_transport_cap_bits;
    let general_caps = ib_uverbs_odp_general_cap_bits::IB_UVERBS_ODP_SUPPORT;
    let mut caps = ib_uverbs_odp_caps { general_caps, ..Default::default() };
    caps.per_transport_caps.ud_odp_caps = Bit::IB_UVERBS_ODP_SUPPORT_SEND;
    caps.per_transport_caps.rc_odp_caps = Bit::IB_UVERBS_ODP_SUPPORT_SEND
        | Bit::IB_UVERBS_ODP_SUPPORT_RECV
        | Bit::IB_UVERBS_ODP_SUPPORT_WRITE
        | Bit::IB_UVERBS_ODP_SUPPORT_READ
        | Bit::IB_UVERBS_ODP_SUPPORT_ATOMIC
        | Bit::IB_UVERBS_ODP_SUPPORT_SRQ_RECV;
    caps
}

#[derive(Clone, Debug)]
pub(crate) struct Mlx5 {
    config: Config,
    clock: Arc<ClockPages>,
}

impl Mlx5 {
    pub(crate) fn new(config: &Config) -> std::result::Result<Self, Error> {
        if config.abi_version.is_some_and(|version| version != 1) || config.cqe_version > 1 {
            return Err(config.refuse("its driver ABI is 1, and its CQE version 0 or 1"));
        }
        if config.cqe_size.is_some() {
            return Err(config.refuse("the size of its CQEs is chosen for each CQ"));
        }
        let clock = ClockPages::new(!config.lockstep).map_err(std::io::Error::from)?;
        Ok(Self { config: config.clone(), clock: Arc::new(clock) })
    }

    fn has_ece(&self) -> bool {
        self.config.known_len("mlx5_ib_create_qp", usize::MAX)
            > offset_of!(mlx5_ib_create_qp, ece_options)
    }

    fn context_reply(&self, cqe_version: u8, uars: &Uars) -> mlx5_ib_alloc_ucontext_resp {
        type Commands = mlx5_user_cmds_supp_uhw;
        let inline_mode = match self.config.inline_headers {
            true => mlx5_user_inline_mode::MLX5_USER_INLINE_MODE_L2,
            false => mlx5_user_inline_mode::MLX5_USER_INLINE_MODE_NONE,
        };
        type Has = mlx5_ib_alloc_ucontext_resp_mask;
        let mut comp_mask = Has::MLX5_IB_ALLOC_UCONTEXT_RESP_MASK_CORE_CLOCK_OFFSET;
        comp_mask.set(Has::MLX5_IB_ALLOC_UCONTEXT_RESP_MASK_ECE, self.has_ece());
        mlx5_ib_alloc_ucontext_resp {
            qp_tab_size: 1 << 17,
            bf_reg_size: if self.config.blueflame { BLUEFLAME_REGISTER as u32 } else { 0 },
            tot_bfregs: uars.static_registers(),
            cache_line_size: 64,
            max_sq_desc_sz: MAX_SEND_WQE as u16,
            max_rq_desc_sz: MAX_RECEIVE_WQE as u16,
            max_send_wqebb: MAX_WQES,
            max_recv_wr: MAX_WQES,
            max_srq_recv_wr: MAX_WQES,
            num_ports: 2,
            comp_mask,
            cqe_version,
            cmds_supp_uhw: Commands::MLX5_USER_CMDS_SUPP_UHW_QUERY_DEVICE
                | Commands::MLX5_USER_CMDS_SUPP_UHW_CREATE_AH,
            eth_min_inline: inline_mode.0 as u8,
            clock_info_versions: 1 << MLX5_IB_CLOCK_INFO_V1,
            hca_core_clock_offset: clock::COUNTER_OFFSET as u64,
            log_uar_size: uars::UAR_SIZE.ilog2(),
            num_uars_per_page: uars::uars_per_page(),
            ..Default::default()
        }
    }

    /// Writes as much of a reply as both sides know. `reply` is given that length, and so is
    /// the caller.
    fn reply<T: bytemuck::Pod>(
        &self,
        command: &Command,
        name: &str,
        reply: impl FnOnce(u32) -> T,
    ) -> Result<usize> {
        let len = self.config.known_len(name, size_of::<T>()).min(command.driver_reply_room());
        command.driver_reply(&bytemuck::bytes_of(&reply(len as u32))[..len]).map(|()| len)
    }
}

// SAFETY: it pins the rings and records that commands name, for the rings that it returns.
#[allow(unsafe_code)]
unsafe impl Driver for Mlx5 {
    fn profile(&self) -> Profile {
        let mut attributes = common_attributes(ib_uverbs_device_cap_flags::empty());
        attributes.timestamp_mask = u64::MAX >> 1;
        attributes.hca_core_clock = clock::KHZ;
        attributes.raw_packet_caps = ib_uverbs_raw_packet_caps::IB_UVERBS_RAW_PACKET_CAP_IP_CSUM;
        if self.config.on_demand_paging {
            attributes.odp_caps = paging();
        }
        attributes.base = ib_uverbs_query_device_resp {
            fw_ver: 16 << 32 | 35 << 16 | 4030,
            vendor_id: mellanox::IEEE_VENDOR,
            vendor_part_id: 0x1017,
            // As many as fit of the longest send with one SGE, which has four blocks.
            max_qp_wr: MAX_WQES / 4,
            max_sge: 30,
            max_sge_rd: 30,
            max_srq_wr: MAX_WQES - 1,
            max_srq_sge: MAX_RECEIVE_WQE / SEGMENT as u32 - 1,
            ..attributes.base
        };
        let driver = rdma_driver_id::RDMA_DRIVER_MLX5.0;
        Profile {
            ipv4_gids: true,
            qp_types: &[
                QpType::Rc,
                QpType::Uc,
                QpType::Ud,
                QpType::RawPacket,
                QpType::DynamicInitiator,
                QpType::DynamicTarget,
            ],
            ethernet_lanes: 0,
            dmabuf_access: Some(DMABUF_RIGHTS),
            max_tso: MAX_TSO,
            ..Profile::new(driver, 1, mellanox::PCI_VENDOR, attributes)
        }
    }

    fn admit(&self, command: &Command) -> Result<()> {
        const PRIORITIES: u16 = 16;
        const RATES: std::ops::RangeInclusive<u8> = 2..=25;
        let create_flow = IB_USER_VERBS_EX_CMD_CREATE_FLOW as u32 | IB_USER_VERBS_CMD_FLAG_EXTENDED;
        if command.number() == create_flow
            && command.request_head::<ib_uverbs_create_flow>()?.flow_attr.priority >= PRIORITIES
        {
            return Err(Errno::NOMEM);
        }
        if command.number() == ib_uverbs_write_cmds::IB_USER_VERBS_CMD_MODIFY_QP.0 {
            let request: ib_uverbs_modify_qp = command.request()?;
            let sets_path =
                request.attr_mask & crate::verbs::ibv_qp_attr_mask::IBV_QP_AV.bits() != 0;
            require(
                !sets_path
                    || request.dest.static_rate == 0
                    || RATES.contains(&request.dest.static_rate),
            )?;
        }
        Ok(())
    }

    fn query_device(&self, command: &Command) -> Result<usize> {
        let least = offset_of!(mlx5_ib_query_device_resp, tso_caps);
        require(!(1..least).contains(&command.driver_reply_room()))?;
        require(command.driver_request.iter().all(|&byte| byte == 0))?;
        let supported_qpts = 1 << ib_uverbs_qp_type::IB_UVERBS_QPT_RAW_PACKET.0;
        self.reply(command, "mlx5_ib_query_device_resp", |response_length| {
            mlx5_ib_query_device_resp {
                response_length,
                tso_caps: mlx5_ib_tso_caps { max_tso: MAX_TSO, supported_qpts },
                ..Default::default()
            }
        })
    }

    fn open_context(&self, command: &Command) -> Result<Box<dyn DriverContext>> {
        type Request = mlx5_ib_alloc_ucontext_req_v2;
        let len = command.driver_request.len();
        require(
            len == size_of::<mlx5_ib_alloc_ucontext_req>()
                || len >= offset_of!(Request, max_cqe_version),
        )?;
        let known = self.config.known_len("mlx5_ib_alloc_ucontext_req_v2", size_of::<Request>());
        let request: Request = extensible(
            &command.driver_request,
            known.max(size_of::<mlx5_ib_alloc_ucontext_req>()),
        )?;
        let reserved = (request.comp_mask, request.reserved0, request.reserved1, request.reserved2);
        if !request.flags.is_empty() || reserved != (0, 0, 0, 0) {
            return Err(Errno::OPNOTSUPP);
        }
        let dynamic = self.config.ioctl
            && !self.config.static_uars
            && self.config.known_len("mlx5_ib_create_cq", usize::MAX)
                > offset_of!(mlx5_ib_create_cq, uar_page_index)
            && request.lib_caps.contains(mlx5_lib_caps::MLX5_LIB_CAP_DYN_UAR);
        let uars = Uars::new(&request, dynamic, &self.config)?;
        let cqe_version = request.max_cqe_version.min(self.config.cqe_version);
        self.reply(command, "mlx5_ib_alloc_ucontext_resp", |response_length| {
            mlx5_ib_alloc_ucontext_resp {
                response_length,
                ..self.context_reply(cqe_version, &uars)
            }
        })?;
        Ok(Box::new(context::Context { device: self.clone(), uars, cqe_version }))
    }

    fn own_qp_type(&self, command: &Command) -> Result<QpType> {
        dynamic::half(command)
    }

    fn show_clock(&self, ticks: u64) {
        self.clock.show(ticks);
    }
}
