//! mlx5's part of the commands of an open context.

use std::mem::offset_of;

use rustix::io::{Errno, Result};
use verbs_core::transport::Protection;

use super::completions::Completions;
use super::sends::{Privilege, Sends};
use super::uars::Uars;
use super::{MAX_RECEIVE_WQE, MAX_WQES, Mlx5, accepted_ece, dynamic, offered_ece};
use crate::driver::{DriverContext, NewAh, NewCq, NewQp, NewSrq};
use crate::kernel::{Command, Method, extensible, require};
use crate::mellanox::{BLOCK, Receives, SEGMENT, pin_ring};
use crate::memory::{Memory, Pages};
use crate::nic::{CompletionRing, Doorbell, QpRings, QpState, QpType, ReceiveRing};
use crate::uapi::*;

const NO_USER_INDEX: u32 = 0xff_ffff;
const NO_REGISTER: u32 = 1 << 31;

const SCATTER: u32 = MLX5_QP_FLAG_SCATTER_CQE as u32;
const SCATTER_RESPONSES: u32 = MLX5_QP_FLAG_ALLOW_SCATTER_CQE as u32;
const NAMES_PAGE: u32 = MLX5_QP_FLAG_UAR_PAGE_INDEX as u32;
const SELF_LOOPBACK: u32 =
    (MLX5_QP_FLAG_TIR_ALLOW_SELF_LB_UC | MLX5_QP_FLAG_TIR_ALLOW_SELF_LB_MC) as u32;

pub(super) struct Context {
    pub(super) device: Mlx5,
    pub(super) uars: Uars,
    pub(super) cqe_version: u8,
}

impl Context {
    /// A driver's request that has at least `least` bytes.
    fn request<T: bytemuck::Pod>(&self, command: &Command, name: &str, least: usize) -> Result<T> {
        require(command.driver_request.len() >= least)?;
        let known = self.device.config.known_len(name, size_of::<T>());
        let mut request = &command.driver_request[..];
        if known < size_of::<T>() {
            // Older drivers do not look at the rest.
            request = &request[..known.min(request.len())];
        }
        extensible(request, known).map_err(|_| Errno::INVAL)
    }

    /// What the completions of sends and of receives carry: the QP's user index or, in version 0,
    /// the number of the SRQ that was used.
    fn tags(&self, qp: &NewQp, user_index: u32) -> Result<(u32, u32)> {
        if self.cqe_version > 0 {
            return require(user_index < NO_USER_INDEX).map(|()| (user_index, user_index));
        }
        let has_index = self.device.config.known_len("mlx5_ib_create_qp", usize::MAX)
            > offset_of!(mlx5_ib_create_qp, uidx);
        require(qp.kind != QpType::RawPacket && (user_index == NO_USER_INDEX || !has_index))?;
        Ok((0, qp.srq.unwrap_or(0)))
    }
}

/// The receive queue and the send queue. Only a raw packet QP has a buffer for each.
fn pin_queues(command: &Command, kind: QpType, request: &mlx5_ib_create_qp) -> Result<[Memory; 2]> {
    let fits = |count: u32| count == 0 || count.is_power_of_two() && count <= MAX_WQES;
    require(fits(request.sq_wqe_count) && fits(request.rq_wqe_count))?;
    let strides = SEGMENT.ilog2()..=MAX_RECEIVE_WQE.ilog2();
    require(
        request.rq_wqe_count == 0 && request.rq_wqe_shift == 0
            || strides.contains(&request.rq_wqe_shift),
    )?;
    let receive_len = (request.rq_wqe_count as usize) << request.rq_wqe_shift;
    let send_len = request.sq_wqe_count as usize * BLOCK;
    let pin = |address, len| match len {
        0 => Ok(Memory::default()),
        _ => pin_ring(command.caller, address, len),
    };
    if kind == QpType::RawPacket {
        return Ok([pin(request.buf_addr, receive_len)?, pin(*request.sq_buf_addr(), send_len)?]);
    }
    require(receive_len.is_multiple_of(BLOCK))?;
    let buffer = pin(request.buf_addr, receive_len + send_len)?;
    Ok([buffer.part(0, receive_len), buffer.part(receive_len, send_len)])
}

impl DriverContext for Context {
    fn pages(&mut self, offset: u64, protection: Protection) -> Result<Pages> {
        type Kind = mlx5_ib_mmap_cmd;
        let (kind, index) = (mlx5_ib_mmap_cmd((offset >> 8) as u32), offset & 0xff);
        match kind {
            Kind::MLX5_IB_MMAP_WC_PAGE if !self.device.config.blueflame => Err(Errno::PERM),
            Kind::MLX5_IB_MMAP_REGULAR_PAGE
            | Kind::MLX5_IB_MMAP_WC_PAGE
            | Kind::MLX5_IB_MMAP_NC_PAGE => self.uars.static_page(index),
            Kind::MLX5_IB_MMAP_CORE_CLOCK | Kind::MLX5_IB_MMAP_CLOCK_INFO
                if protection != Protection::Read =>
            {
                Err(Errno::PERM)
            }
            Kind::MLX5_IB_MMAP_CORE_CLOCK => Ok(&self.device.clock.counter),
            Kind::MLX5_IB_MMAP_CLOCK_INFO if index == 0 => Ok(&self.device.clock.conversion),
            _ => self.uars.allocated_page(offset),
        }
        .cloned()
    }

    fn take_doorbells(&mut self) -> Vec<Doorbell> {
        self.uars.take_doorbells()
    }

    fn alloc_pd(&mut self, command: &Command, number: u32) -> Result<()> {
        command.driver_reply(&number.to_ne_bytes())
    }

    fn create_cq(&mut self, command: &Command, cq: &mut NewCq) -> Result<Box<dyn CompletionRing>> {
        let least = offset_of!(mlx5_ib_create_cq, flags);
        let request: mlx5_ib_create_cq = self.request(command, "mlx5_ib_create_cq", least)?;
        let names_page = mlx5_ib_create_cq_flags::MLX5_IB_CREATE_CQ_FLAGS_UAR_PAGE_INDEX;
        require(names_page.contains(request.flags) && matches!(request.cqe_size, 64 | 128))?;
        require(request.reserved0 == 0 && request.reserved1 == 0)?;
        if request.cqe_comp_en != 0 {
            return Err(Errno::OPNOTSUPP);
        }
        self.uars.check((request.flags == names_page).then_some(request.uar_page_index.into()))?;
        let ring = Completions::new(command.caller, &request, cq.entries)?;
        command.driver_reply(&cq.number.to_ne_bytes())?;
        Ok(Box::new(ring))
    }

    fn create_qp(&mut self, command: &Command, qp: &mut NewQp) -> Result<QpRings> {
        let least = offset_of!(mlx5_ib_create_qp, ece_options);
        let request: mlx5_ib_create_qp = self.request(command, "mlx5_ib_create_qp", least)?;
        if qp.create_flags != 0 {
            return Err(Errno::OPNOTSUPP);
        }
        let flags = match qp.kind {
            QpType::RawPacket => request.flags & !SELF_LOOPBACK,
            QpType::DynamicInitiator => {
                require(qp.caps.recv_wr == 0 && qp.caps.recv_sge == 0)?;
                request.flags & !dynamic::INITIATOR
            }
            QpType::DynamicTarget => {
                return dynamic::target(&request, qp, self.tags(qp, request.uidx)?.1);
            }
            _ => request.flags,
        };
        require(flags & !(SCATTER | SCATTER_RESPONSES | NAMES_PAGE) == 0 && request.reserved == 0)?;
        require(qp.caps.recv_wr <= MAX_WQES)?;
        if qp.srq.is_some() || qp.caps.recv_wr == 0 {
            require(request.rq_wqe_count == 0 && request.rq_wqe_shift == 0)?;
            (qp.caps.recv_wr, qp.caps.recv_sge) = (0, 0);
        }
        let (send_tag, receive_tag) = self.tags(qp, request.uidx)?;
        let named_page = (flags & NAMES_PAGE != 0).then_some(request.bfreg_index);
        self.uars.check(named_page)?;
        let (page, bfreg_index, lease) = named_page
            .map_or_else(|| self.uars.lease(), |page| (page, NO_REGISTER, Default::default()));

        let [receives, sends] = pin_queues(command, qp.kind, &request)?;
        let records = command.caller.pin_aligned(request.db_addr, 8, 8)?;
        self.device.reply(command, "mlx5_ib_create_qp_resp", |_| mlx5_ib_create_qp_resp {
            bfreg_index,
            ece_options: if qp.kind == QpType::RawPacket {
                0
            } else {
                offered_ece(request.ece_options)
            },
            ..Default::default()
        })?;

        let scatters = flags & SCATTER != 0 && matches!(qp.kind, QpType::Rc | QpType::Uc);
        let scatters_responses = scatters && (qp.signal_all || flags & SCATTER_RESPONSES != 0);
        let mut rings = QpRings {
            inline_receive: if scatters { qp.receive_cqe_size / 2 } else { 0 },
            inline_response: if scatters_responses { qp.send_cqe_size / 2 } else { 0 },
            send_tag,
            receive_tag,
            starts_empty: qp.kind == QpType::RawPacket,
            ..QpRings::default()
        };
        if !receives.is_empty() {
            let stride = 1 << request.rq_wqe_shift;
            rings.receive =
                Some(Box::new(Receives::own(receives, stride, records.part(0, 4), false)));
        }
        if !sends.is_empty() {
            rings.send = Some(Box::new(Sends {
                ring: sends,
                record: records.part(4, 4),
                qp_num: qp.number,
                kind: qp.kind,
                inline_headers: self.device.config.inline_headers,
                page,
                _lease: lease,
                consumed: 0,
                needs_fence: false,
                privilege: Privilege::User,
                blueflame_flags: None,
            }));
        }
        Ok(rings)
    }

    fn modify_qp(
        &mut self,
        command: &Command,
        (number, kind): (u32, QpType),
        to: QpState,
    ) -> Result<()> {
        let request: mlx5_ib_modify_qp = extensible(&command.driver_request, usize::MAX)?;
        let mut reply = mlx5_ib_modify_qp_resp::default();
        if kind == QpType::DynamicTarget {
            if to != QpState::ReadyToReceive {
                return Ok(());
            }
            require(
                command.driver_reply_room() >= offset_of!(mlx5_ib_modify_qp_resp, ece_options),
            )?;
            reply.dctn = number;
        }
        reply.ece_options = accepted_ece(request.ece_options);
        let with_length = |response_length| mlx5_ib_modify_qp_resp { response_length, ..reply };
        self.device.reply(command, "mlx5_ib_modify_qp_resp", with_length).map(drop)
    }

    fn create_srq(&mut self, command: &Command, srq: &NewSrq) -> Result<Box<dyn ReceiveRing>> {
        let request: mlx5_ib_create_srq = self.request(command, "mlx5_ib_create_srq", 0)?;
        require((request.flags, request.reserved0, request.reserved1) == (0, 0, 0))?;
        let ring = Receives::shared(command.caller, srq, request.buf_addr, request.db_addr)?;
        let reply = mlx5_ib_create_srq_resp { srqn: srq.number, reserved: 0 };
        self.device.reply(command, "mlx5_ib_create_srq_resp", |_| reply)?;
        Ok(Box::new(ring))
    }

    fn create_ah(&mut self, command: &Command, ah: &NewAh) -> Result<()> {
        let Some(dmac) = ah.mac else { return Ok(()) };
        let len = offset_of!(mlx5_ib_create_ah_resp, reserved);
        require(command.driver_reply_room() >= len)?;
        let reply =
            mlx5_ib_create_ah_resp { response_length: len as u32, dmac, ..Default::default() };
        command.driver_reply(&bytemuck::bytes_of(&reply)[..len])
    }

    fn method(&mut self, method: &mut Method) -> Result<()> {
        self.uars.method(method)
    }
}
