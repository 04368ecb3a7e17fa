//! ConnectX-3 and its driver, mlx4_ib.

pub(crate) mod card;
mod completions;
mod management;
mod sends;

use std::mem::offset_of;
use std::sync::atomic::Ordering;

use rustix::io::{Errno, Result};
use rustix::param::page_size;
use verbs_core::transport::Protection;

use crate::config::Model;
use crate::driver::{Driver, DriverContext, NewCq, NewQp, NewSrq, Profile};
use crate::kernel::{Command, common_attributes, require};
use crate::mellanox::{self, ARM_REGISTER, BLUEFLAME_REGISTER, Receives, SEGMENT, take_register};
use crate::memory::{Fields, Pages};
use crate::nic::{CompletionRing, Doorbell, QpRings, QpType, ReceiveRing};
use crate::uapi::*;
use crate::{Config, Error};

const MAX_WQES: u32 = 1 << 14;
/// The most WQEs that a send queue loses to prefetch.
const MAX_HEADROOM: u32 = 33;
const MAX_QPS: u32 = (1 << 17) - 72;
const MAX_SGE: u32 = 32;
const MAX_INLINE_RECEIVE: u32 = MAX_SGE * SEGMENT as u32;
const MAX_TSO: u32 = 1 << 17;
const SEND_REGISTER: usize = 0x14;
const CLOCK_OFFSET: usize = 0x78;

type VendorAttributes = mlx4_uverbs_ex_query_device_resp;

#[derive(Clone, Debug)]
pub(crate) struct Mlx4 {
    first_generation: bool,
    abi_version: u32,
    cqe_size: usize,
    blueflame: bool,
    /// How much of its part of the device query this driver knows.
    attributes_len: usize,
    clock: Pages,
}

impl Mlx4 {
    pub(crate) fn new(config: &Config) -> std::result::Result<Self, Error> {
        let abi_version = config.abi_version.unwrap_or(4);
        let cqe_size = config.cqe_size.unwrap_or(if abi_version == 4 { 64 } else { 32 });
        if !matches!((abi_version, cqe_size), (2..=4, 32) | (4, 64)) {
            return Err(config.refuse("driver ABI 2 to 4 has CQEs of 32 bytes, and 4 also of 64"));
        }
        Ok(Self {
            first_generation: matches!(config.model, Model::Mlx4A0),
            abi_version,
            cqe_size,
            blueflame: config.blueflame,
            attributes_len: config
                .known_len("mlx4_uverbs_ex_query_device_resp", size_of::<VendorAttributes>()),
            clock: Pages::new(1).map_err(std::io::Error::from)?,
        })
    }

    fn knows_inline_receive(&self) -> bool {
        self.attributes_len > offset_of!(VendorAttributes, max_inl_recv_sz)
    }
}

// SAFETY: it pins the rings and records that commands name, for the rings that it returns.
#[allow(unsafe_code)]
unsafe impl Driver for Mlx4 {
    fn profile(&self) -> Profile {
        let mut attributes =
            common_attributes(ib_uverbs_device_cap_flags::IB_UVERBS_DEVICE_UD_IP_CSUM);
        attributes.timestamp_mask = (1 << 48) - 1;
        attributes.hca_core_clock = 427_000;
        let (vendor_part_id, hw_ver) =
            if self.first_generation { (0x634a, 0xa0) } else { (0x1007, 0) };
        attributes.base = ib_uverbs_query_device_resp {
            fw_ver: 2 << 32 | 42 << 16 | 5000,
            vendor_id: mellanox::IEEE_VENDOR,
            vendor_part_id,
            hw_ver,
            max_qp_wr: MAX_WQES - MAX_HEADROOM,
            max_sge: MAX_SGE,
            max_sge_rd: 30,
            max_srq_wr: MAX_WQES - 1,
            max_srq_sge: MAX_SGE - 1,
            // The driver's default profile, less what it and the firmware keep for themselves.
            max_qp: MAX_QPS,
            max_res_rd_atom: MAX_QPS * attributes.base.max_qp_rd_atom,
            max_cq: (1 << 16) - 128,
            max_srq: (1 << 16) - 64,
            max_pd: (1 << 15) - 4,
            max_mr: (1 << 19) - 256,
            max_mcast_grp: 1 << 17,
            max_mcast_qp_attach: 255,
            max_total_mcast_qp_attach: 255 << 17,
            page_size_cap: 0xffff_f000,
            // It has windows, and does not count them.
            max_mw: 0,
            ..attributes.base
        };
        let driver = rdma_driver_id::RDMA_DRIVER_MLX4.0;
        Profile {
            // The provider finds a peer's MAC itself, and only a link-local GID contains one.
            ipv4_gids: false,
            max_tso: MAX_TSO,
            repeats_ip_id: self.first_generation,
            windows_hold_regions: true,
            ethernet_lanes: 2,
            qp_numbers: 0x1_0200..0x1_0200 + MAX_QPS,
            ..Profile::new(driver, self.abi_version, mellanox::PCI_VENDOR, attributes)
        }
    }

    fn admit(&self, command: &Command) -> Result<()> {
        let makes_xrc = command.number() == ib_uverbs_write_cmds::IB_USER_VERBS_CMD_CREATE_QP.0
            && u32::from(command.request::<ib_uverbs_create_qp>()?.qp_type)
                == ib_uverbs_qp_type::IB_UVERBS_QPT_XRC_INI.0;
        if makes_xrc { Err(Errno::NOSYS) } else { Ok(()) }
    }

    fn query_device(&self, command: &Command) -> Result<usize> {
        let request = &command.driver_request;
        require(request.is_empty() || request.first_chunk() == Some(&[0; 8]))?;
        // The reply ends with the last field that both sides know.
        let ends = [
            offset_of!(VendorAttributes, hca_core_clock_offset),
            offset_of!(VendorAttributes, max_inl_recv_sz),
            offset_of!(VendorAttributes, reserved),
            offset_of!(VendorAttributes, tso_caps),
            size_of::<VendorAttributes>(),
        ];
        let room = command.driver_reply_room().min(self.attributes_len);
        let Some(len) = ends.into_iter().rfind(|&end| end <= room) else { return Ok(0) };
        let mut reply = VendorAttributes {
            response_length: len as u32,
            hca_core_clock_offset: CLOCK_OFFSET as u64,
            max_inl_recv_sz: MAX_INLINE_RECEIVE,
            tso_caps: mlx4_ib_tso_caps {
                max_tso: MAX_TSO,
                supported_qpts: 1 << ib_uverbs_qp_type::IB_UVERBS_QPT_RAW_PACKET.0,
            },
            ..Default::default()
        };
        if len > offset_of!(VendorAttributes, hca_core_clock_offset) {
            reply.comp_mask = query_device_resp_mask::MLX4_IB_QUERY_DEV_RESP_MASK_CORE_CLOCK_OFFSET;
        }
        command.driver_reply(&bytemuck::bytes_of(&reply)[..len]).map(|()| len)
    }

    fn open_context(&self, command: &Command) -> Result<Box<dyn DriverContext>> {
        let qp_tab_size = 1 << 17;
        let (bf_reg_size, bf_regs_per_page) = match self.blueflame {
            true => (BLUEFLAME_REGISTER as u16, (page_size() / BLUEFLAME_REGISTER) as u16),
            false => (0, 0),
        };
        if self.abi_version < 4 {
            let reply =
                mlx4_ib_alloc_ucontext_resp_v3 { qp_tab_size, bf_reg_size, bf_regs_per_page };
            command.driver_reply(bytemuck::bytes_of(&reply))?;
        } else {
            command.driver_reply(bytemuck::bytes_of(&mlx4_ib_alloc_ucontext_resp {
                dev_caps: if self.cqe_size > 32 { MLX4_USER_DEV_CAP_LARGE_CQE as u32 } else { 0 },
                qp_tab_size,
                bf_reg_size,
                bf_regs_per_page,
                cqe_size: self.cqe_size as u32,
            }))?;
        }
        let blueflame = self.blueflame.then(|| Pages::new(1)).transpose()?;
        Ok(Box::new(Context { device: self.clone(), doorbells: Pages::new(1)?, blueflame }))
    }

    fn show_clock(&self, ticks: u64) {
        self.clock.memory.double_word(CLOCK_OFFSET).store(ticks.to_be(), Ordering::Release);
    }

    /// In a BlueFlame copy, these bits of a raw packet QP's number would ask for a VLAN tag.
    fn suits_qp(&self, kind: QpType, number: u32) -> bool {
        kind != QpType::RawPacket || number & 0xc0 == 0
    }
}

struct Context {
    device: Mlx4,
    doorbells: Pages,
    blueflame: Option<Pages>,
}

impl DriverContext for Context {
    fn pages(&mut self, offset: u64, protection: Protection) -> Result<Pages> {
        match offset {
            0 => Ok(self.doorbells.clone()),
            1 => self.blueflame.clone().ok_or(Errno::INVAL),
            3 if protection == Protection::Read => Ok(self.device.clock.clone()),
            3 => Err(Errno::PERM),
            _ => Err(Errno::INVAL),
        }
    }

    fn take_doorbells(&mut self) -> Vec<Doorbell> {
        const HALF: usize = BLUEFLAME_REGISTER / 2;
        let page = &self.doorbells.memory;
        let send = take_register(page, SEND_REGISTER, 4, |word| Some(word.be32(0) >> 8));
        let arm = take_register(page, ARM_REGISTER, 8, |_| None);
        let copies = self.blueflame.iter().flat_map(|page| {
            let halves = (0..page.memory.len()).step_by(HALF);
            halves.filter_map(|at| {
                take_register(&page.memory, at, HALF, |wqe| Some(wqe.be32(4) >> 8))
            })
        });
        send.into_iter().chain(arm).chain(copies).collect()
    }

    fn alloc_pd(&mut self, command: &Command, number: u32) -> Result<()> {
        command.driver_reply(&number.to_ne_bytes())
    }

    fn create_cq(&mut self, command: &Command, cq: &mut NewCq) -> Result<Box<dyn CompletionRing>> {
        require(!cq.ignore_overrun)?;
        let ring = completions::Completions::new(command, cq, self.device.cqe_size)?;
        command.driver_reply(&cq.number.to_ne_bytes())?;
        Ok(Box::new(ring))
    }

    fn create_qp(&mut self, command: &Command, qp: &mut NewQp) -> Result<QpRings> {
        if qp.create_flags != 0 {
            return Err(Errno::OPNOTSUPP);
        }
        let request: mlx4_ib_create_qp = command.driver_request()?;
        // An older driver takes these bytes for padding.
        let inline_receive =
            if self.device.knows_inline_receive() { request.inl_recv_sz } else { 0 };
        let caps = &mut qp.caps;
        require(caps.recv_wr <= MAX_WQES - MAX_HEADROOM && caps.recv_sge <= MAX_SGE)?;
        let receive_stride = if qp.srq.is_some() {
            require(caps.recv_wr == 0 && inline_receive == 0)?;
            caps.recv_sge = 0;
            0
        } else {
            require(caps.recv_wr > 0 && caps.recv_sge > 0 && inline_receive <= MAX_INLINE_RECEIVE)?;
            caps.recv_wr = caps.recv_wr.next_power_of_two();
            caps.recv_sge = caps.recv_sge.next_power_of_two();
            // The driver rounds down: the provider must have rounded up.
            1 << inline_receive.max(caps.recv_sge * SEGMENT as u32).ilog2()
        };
        require(u32::from(request.log_sq_bb_count) <= MAX_WQES.ilog2())?;
        require((6..=10).contains(&request.log_sq_stride))?;

        let send_stride = 1 << request.log_sq_stride;
        let send_len = send_stride << request.log_sq_bb_count;
        let receive_len = receive_stride * caps.recv_wr as usize;
        let buffer = mellanox::pin_ring(command.caller, request.buf_addr, send_len + receive_len)?;
        let (send_at, receive_at) =
            if receive_stride > send_stride { (receive_len, 0) } else { (0, send_len) };
        let mut receive: Option<Box<dyn ReceiveRing>> = None;
        if qp.srq.is_none() {
            let record = command.caller.pin_aligned(request.db_addr, 4, 4)?;
            let ring = buffer.part(receive_at, receive_len);
            receive = Some(Box::new(Receives::own(ring, receive_stride, record, true)));
        }
        let prefetches = request.sq_no_prefetch == 0;
        let send =
            sends::Sends::new(buffer.part(send_at, send_len), send_stride, qp.kind, prefetches);
        Ok(QpRings {
            send: Some(Box::new(send)),
            receive,
            inline_receive: if inline_receive == 0 { 0 } else { receive_stride },
            ..QpRings::default()
        })
    }

    fn create_srq(&mut self, command: &Command, srq: &NewSrq) -> Result<Box<dyn ReceiveRing>> {
        let request: mlx4_ib_create_srq = command.driver_request()?;
        let ring = Receives::shared(command.caller, srq, request.buf_addr, request.db_addr)?;
        command.driver_reply(&srq.number.to_ne_bytes())?;
        Ok(Box::new(ring))
    }
}
