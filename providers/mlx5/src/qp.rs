//! Laying out a QP's two rings in one buffer, and creating it.
#![allow(unsafe_code)] // Lends the buffer to the device.

use std::sync::Arc;

use verbs_abi::linux::v7_2::*;
use verbs_abi::rdma_core::v65::*;
use verbs_core::kind::Kind;
use verbs_core::provider::*;
use verbs_core::ring_kit::{Ledger, SrqSlots, WorkRing};
use verbs_core::{Error, QpCaps, QpType, Result};

use crate::context::Context;
use crate::cqe::{CHECKSUM_BITS, fast_send, slow_bits};
use crate::dynamic::Dci;
use crate::hardware::{BLOCK, INLINE_HEADER, MAX_WQE, NUMBER_MASK, UNIT};
use crate::link::{Link, Memory, Scatters};
use crate::recv::RecvQueue;
use crate::scatter::QpOptions;
use crate::send::SendQueue;
use crate::targets::Made;
use crate::wqe::{self, DataSegments};

const CREATE: &str = "create a QP";

#[derive(Debug)]
struct Geometry {
    send_blocks: u32,
    /// 0 with an SRQ.
    recv_stride: u32,
    caps: QpCaps,
}

impl Geometry {
    /// `max_wqe` is the device's limit for a send, and `max_blocks` for their ring.
    fn new(qp_type: QpType, wanted: &QpCaps, max_wqe: usize, max_blocks: u32) -> Result<Self> {
        let limits = |size| send_limits(qp_type, wanted, size);
        let max_wqe = max_wqe.min(MAX_WQE);
        let least = match qp_type {
            QpType::Rc | QpType::Uc => wqe::BIND_SIZE,
            // An atomic follows the address, which fills the first block.
            QpType::Driver(_) => 2 * BLOCK,
            _ => BLOCK,
        };
        let sizes = (least..max_wqe + BLOCK).step_by(BLOCK).map(|size| size.min(max_wqe));
        let mut offers = sizes.filter(|&size| size >= least).map(|size| (size, limits(size)));
        let (size, mut caps) = offers
            .find(|(_, caps)| {
                caps.max_send_sge >= wanted.max_send_sge
                    && caps.max_inline_data >= wanted.max_inline_data
            })
            .ok_or_else(|| wanted.beyond(&limits(max_wqe)))?;

        let blocks = size.div_ceil(BLOCK) as u32;
        let most = max_blocks.min(Ledger::MAX_SLOTS) / blocks;
        if wanted.max_send_wr > most {
            let asked = wanted.max_send_wr;
            let cause = format!("{asked} outstanding sends asked for, but {most} of this size fit");
            return Err(Error::invalid(CREATE, cause));
        }
        let send_blocks = Ledger::slots_for(wanted.max_send_wr * blocks)?;
        caps.max_send_wr = send_blocks / blocks;
        let mut recv_stride = 0;
        if wanted.max_recv_wr != 0 {
            caps.max_recv_sge = Ledger::slots_for(wanted.max_recv_sge)?;
            recv_stride = caps.max_recv_sge * UNIT as u32;
            // The send ring follows, and must start on a block.
            caps.max_recv_wr =
                Ledger::slots_for(wanted.max_recv_wr.max(BLOCK as u32 / recv_stride))?;
        }
        Ok(Self { send_blocks, recv_stride, caps })
    }
}

/// What a send WQE of `size` bytes holds after the segments that its QP type may need.
fn send_limits(qp_type: QpType, wanted: &QpCaps, size: usize) -> QpCaps {
    let after = |segments: usize| size.saturating_sub(size_of::<mlx5_wqe_ctrl_seg>() + segments);
    let segments = match qp_type {
        QpType::Ud => size_of::<mlx5_wqe_datagram_seg>(),
        QpType::Driver(_) => size_of::<mlx5_wqe_datagram_seg>() + size_of::<mlx5_wqe_raddr_seg>(),
        QpType::RawPacket => wqe::ethernet_segment_size(INLINE_HEADER),
        _ => size_of::<mlx5_wqe_raddr_seg>(),
    };
    let tso = wanted.tso.map_or(0, |tso| wqe::ethernet_segment_size(tso.max_header.into()));
    let mut caps = *wanted;
    caps.max_send_sge = (after(segments.max(tso)) / UNIT) as u32;
    caps.max_inline_data = after(segments + size_of::<mlx5_wqe_inl_data_seg>()) as u32;
    caps
}

fn check_type(context: &Context, spec: &QpSpec, options: &QpOptions) -> Result<()> {
    let cause = match spec.qp_type {
        QpType::RawPacket if spec.srq.is_some() => "a raw packet QP of mlx5 cannot use an SRQ",
        QpType::RawPacket if context.limits.cqe_version == 0 => {
            "raw packets need CQE version 1, which this device or kernel lacks"
        }
        QpType::RawPacket => return Ok(()),
        QpType::Driver(_) if options.flags() != 0 => "DC QPs have no scatter to CQE",
        _ if spec.caps.tso.is_some() => "mlx5 has TSO for raw packet QPs only",
        _ => return Ok(()),
    };
    Err(Error::unsupported(CREATE, cause))
}

pub(crate) fn create(
    context: &Arc<Context>,
    spec: &QpSpec,
    links: QpLinks<'_, QpTableHandle<Link>, Arc<SrqSlots<DataSegments>>>,
    options: &QpOptions,
) -> Result<NewQp<SendQueue, RecvQueue>> {
    check_type(context, spec, options)?;
    let Context { kernel, limits, .. } = &**context;
    let raw = spec.qp_type == QpType::RawPacket;
    let Geometry { send_blocks, recv_stride, mut caps } = Geometry::new(
        spec.qp_type,
        &spec.caps,
        limits.max_sq_desc_sz.into(),
        limits.max_send_wqebb,
    )?;
    if spec.target.is_some() {
        caps = spec.caps;
    }
    caps.checksum &= raw;
    // To the device, a raw packet QP is two queues, each with a buffer of its own.
    let alignment = if raw { rustix::param::page_size() } else { BLOCK };
    let send_at = ((caps.max_recv_wr * recv_stride) as usize).next_multiple_of(alignment);
    let size = send_at + send_blocks as usize * BLOCK;
    let memory =
        Arc::new(Memory { rings: kernel.dma_memory(size)?, record: context.records.take(kernel)? });
    let recv_start = memory.rings.start();
    // SAFETY: the buffer was sized for both rings.
    let send_start = unsafe { recv_start.add(send_at) };

    let user_index = (limits.cqe_version != 0).then(|| context.user_indexes.take());
    let key = user_index.as_ref().map(|index| index.number);
    let uar = context.uars.choose(kernel);
    let page_id = uar.as_ref().and_then(|lease| lease.uar.page_id);
    let loopback = (MLX5_QP_FLAG_TIR_ALLOW_SELF_LB_UC | MLX5_QP_FLAG_TIR_ALLOW_SELF_LB_MC) as u32;
    let mut request = mlx5_ib_create_qp {
        buf_addr: recv_start.as_ptr() as u64,
        db_addr: memory.record.address(),
        sq_wqe_count: send_blocks,
        rq_wqe_count: caps.max_recv_wr,
        rq_wqe_shift: recv_stride.checked_ilog2().unwrap_or(0),
        flags: options.flags()
            | if spec.qp_type == Dci::TYPE { MLX5_QP_FLAG_TYPE_DCI as u32 } else { 0 }
            | if spec.self_loopback { loopback } else { 0 }
            | page_id.map_or(0, |_| MLX5_QP_FLAG_UAR_PAGE_INDEX as u32),
        uidx: key.unwrap_or(NUMBER_MASK),
        bfreg_index: page_id.unwrap_or(0),
        ece_options: context.ece.opening(),
        ..Default::default()
    };
    *request.sq_buf_addr_mut() = if raw { send_start.as_ptr() as u64 } else { 0 };
    if let Some(target) = &spec.target {
        request = target_request(&request, target.key);
    }
    // SAFETY: `memory` is returned, to be kept until the QP is destroyed.
    let made =
        context.targets.with_free_number(kernel, || unsafe { command(kernel, spec, &request) });
    let made = made.map_err(|error| error.while_pinning(size))?;
    let uar = kernel.or_destroy(ObjectKind::Qp, made.handle, || {
        uar.or_else(|| context.uars.of_register(made.register))
            .ok_or_else(|| Error::bad_reply(CREATE, "a doorbell register that the context lacks"))
    })?;
    let handle = if spec.target.is_some() { context.targets.adopt(&made) } else { made.handle };
    context.ece.note(handle, made.ece_options);

    let sends = Ledger::new(send_blocks);
    let receives = Ledger::new(caps.max_recv_wr);
    let scatters = if raw { Scatters::default() } else { options.scatters() };
    let link = Arc::new(Link {
        // SAFETY: the ring has the ledger's slots, and the link holds `memory`.
        send_ring: unsafe { WorkRing::new(send_start, BLOCK as u32, &sends) },
        // SAFETY: the ring has the ledger's slots, and the link holds `memory`.
        recv_ring: unsafe { WorkRing::new(recv_start, recv_stride, &receives) },
        sends: Apart(sends),
        receives: Apart(receives),
        srq: links.srq.cloned(),
        slow_bits: slow_bits(links.srq.is_some() || scatters.receives),
        fast_send: fast_send(scatters.responses),
        qp_num: made.number,
        checksum_bits: if caps.checksum { CHECKSUM_BITS } else { 0 },
        scatters,
        memory: memory.clone(),
        _user_index: user_index,
    });
    for cq in [links.send_cq, links.recv_cq] {
        cq.attach_numbered(key.unwrap_or(made.number), made.number, &link);
    }

    // A driver that does not say is older than devices that can do without.
    let headers_inline =
        u32::from(limits.eth_min_inline) != mlx5_user_inline_mode::MLX5_USER_INLINE_MODE_NONE.0;
    let recv = (recv_stride != 0).then(|| RecvQueue::new(link.clone(), raw));
    let send = SendQueue::new(link, uar, caps.max_send_wr, headers_inline);
    Ok(NewQp::new(handle, made.number, caps, send, recv).holding(memory))
}

/// A target has no rings and no doorbell in the device. Its send queue, of no depth, never uses ours.
fn target_request(usual: &mlx5_ib_create_qp, key: u32) -> mlx5_ib_create_qp {
    let mut request = mlx5_ib_create_qp {
        flags: MLX5_QP_FLAG_TYPE_DCT as u32,
        uidx: usual.uidx,
        ece_options: usual.ece_options,
        ..Default::default()
    };
    *request.access_key_mut() = key.into();
    request
}

/// Has the kernel create a QP, and starts a target.
///
/// # Safety
///
/// The addresses in `request` must stay valid until the QP is destroyed.
unsafe fn command(kernel: &Uverbs, spec: &QpSpec, request: &mlx5_ib_create_qp) -> Result<Made> {
    let mut vendor = mlx5_ib_create_qp_resp::default();
    // SAFETY: the caller keeps the addresses valid.
    let reply = unsafe { kernel.create_qp(spec, Vendor::new(request, &mut vendor)) }?;
    let made = Made {
        handle: reply.qp_handle,
        number: reply.qpn,
        ece_options: vendor.ece_options,
        register: vendor.bfreg_index,
    };
    match &spec.target {
        Some(target) => {
            kernel.or_destroy(ObjectKind::Qp, made.handle, || made.started(kernel, target))
        }
        None => Ok(made),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The blocks of the ring, and the requests that it is said to hold.
    fn ring(qp_type: QpType, sges: u32, inline: u32) -> Option<(u32, u32)> {
        let mut caps = QpCaps::default();
        (caps.max_send_wr, caps.max_send_sge, caps.max_inline_data) = (64, sges, inline);
        let geometry = Geometry::new(qp_type, &caps, 1024, 1024).ok()?;
        Some((geometry.send_blocks, geometry.caps.max_send_wr))
    }

    #[test]
    fn the_ring_holds_its_depth_of_the_longest_request() {
        assert_eq!(ring(QpType::RawPacket, 1, 12), Some((64, 64)));
        assert_eq!(ring(QpType::RawPacket, 2, 0), Some((128, 64)));
        assert_eq!(ring(QpType::Ud, 4, 60), Some((128, 64)));
        assert_eq!(ring(QpType::Rc, 1, 0), Some((256, 85)), "binding a window takes three blocks");
        assert_eq!(ring(QpType::Rc, 61, 972), Some((1024, 64)));
        assert_eq!(ring(QpType::Rc, 1, 973), None, "the size field would overflow");
    }

    #[test]
    fn the_ring_is_no_longer_than_the_device_allows() {
        let mut caps = QpCaps::default();
        (caps.max_send_wr, caps.max_send_sge) = (341, 1);
        assert_eq!(Geometry::new(QpType::Rc, &caps, 1024, 1024).unwrap().send_blocks, 1024);
        caps.max_send_wr += 1;
        let error = Geometry::new(QpType::Rc, &caps, 1024, 1024).unwrap_err();
        assert!(error.to_string().contains("341 of this size fit"), "{error}");
    }
}
