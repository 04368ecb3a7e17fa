//! Laying out a QP's two rings in one buffer, and creating it.
#![allow(unsafe_code)] // Lends the buffer to the device.

use std::sync::Arc;

use verbs_abi::Be32;
use verbs_abi::linux::v7_2::mlx4_ib_create_qp;
use verbs_abi::rdma_core::v65::*;
use verbs_core::provider::*;
use verbs_core::ring_kit::{Ledger, Record, RecvRing, SrqSlots, WorkRing};
use verbs_core::{Error, LinkLayer, QpCaps, QpType, Result};

use crate::context::Context;
use crate::cqe::RECEIVE_OPCODES;
use crate::hardware::{CHUNK, MAX_WQE, UNIT, headroom};
use crate::inline_receive::Scatter;
use crate::link::Link;
use crate::memory::Memory;
use crate::recv::RecvQueue;
use crate::send::SendQueue;
use crate::wqe::{self, DataSegments};

const CREATE: &str = "create a QP";

/// A ring's shape. Both numbers are powers of two, or `slots` is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Shape {
    slots: u32,
    stride: u32,
}

impl Shape {
    fn bytes(self) -> usize {
        self.slots as usize * self.stride as usize
    }
}

#[derive(Debug)]
struct Geometry {
    send: Shape,
    recv: Shape,
    caps: QpCaps,
}

impl Geometry {
    fn new(qp_type: QpType, wanted: &QpCaps, inline_receive: u32) -> Result<Self> {
        let fits = |(_, caps): &(u32, QpCaps)| {
            caps.max_send_sge >= wanted.max_send_sge
                && caps.max_inline_data >= wanted.max_inline_data
        };
        let strides = (CHUNK.ilog2()..=MAX_WQE.next_power_of_two().ilog2()).map(|shift| 1 << shift);
        let mut offers = strides.map(|stride| (stride, send_limits(qp_type, wanted, stride)));
        let (stride, mut caps) = offers
            .find(fits)
            .ok_or_else(|| wanted.beyond(&send_limits(qp_type, wanted, u32::MAX)))?;

        let slots = Ledger::slots_for;
        let send =
            Shape { slots: slots(wanted.max_send_wr.saturating_add(headroom(stride)))?, stride };
        caps.max_send_wr = send.slots - headroom(stride);
        let mut recv = Shape { slots: 0, stride: 0 };
        if wanted.max_recv_wr != 0 {
            // The kernel derives the same shape from the same numbers.
            caps.max_recv_sge = slots(wanted.max_recv_sge)?;
            caps.max_recv_wr = slots(wanted.max_recv_wr)?;
            recv = Shape {
                slots: caps.max_recv_wr,
                stride: inline_receive.max(caps.max_recv_sge * UNIT as u32),
            };
        }
        Ok(Self { send, recv, caps })
    }

    /// Where the send and the receive ring start: the one with the wider stride comes first.
    fn offsets(&self) -> (usize, usize) {
        if self.recv.stride > self.send.stride {
            (self.recv.bytes(), 0)
        } else {
            (0, self.send.bytes())
        }
    }
}

/// What a send WQE of `stride` bytes holds after the segments that its QP type may need.
/// Atomics and windows fit even the smallest.
fn send_limits(qp_type: QpType, wanted: &QpCaps, stride: u32) -> QpCaps {
    let end = MAX_WQE.min(stride as usize);
    let start = size_of::<mlx4_wqe_ctrl_seg>()
        + match qp_type {
            QpType::Ud => size_of::<mlx4_wqe_datagram_seg>(),
            QpType::RawPacket => 0,
            _ => size_of::<mlx4_wqe_raddr_seg>(),
        };
    let tso = wanted.tso.map_or(0, |tso| wqe::tso_segment_size(tso.max_header.into()));
    let chunks = end.div_ceil(CHUNK) - start / CHUNK;
    let mut caps = *wanted;
    caps.max_send_sge = (end.saturating_sub(start + tso) / UNIT) as u32;
    caps.max_inline_data = (end - start - chunks * size_of::<mlx4_wqe_inline_seg>()) as u32;
    caps
}

pub(crate) fn create(
    context: &Arc<Context>,
    spec: &QpSpec,
    links: QpLinks<'_, QpTableHandle<Link>, Arc<SrqSlots<DataSegments>>>,
    inline_receive: u32,
) -> Result<NewQp<SendQueue, RecvQueue>> {
    let kernel = &context.kernel;
    let geometry = Geometry::new(spec.qp_type, &spec.caps, inline_receive)?;
    let Geometry { send, recv, mut caps } = geometry;
    let size = send.bytes() + recv.bytes();
    let record = (recv.slots != 0).then(|| context.records.take(kernel)).transpose()?;
    let memory = Arc::new(Memory { rings: kernel.dma_memory(size)?, record });

    let request = mlx4_ib_create_qp {
        buf_addr: memory.rings.start().as_ptr() as u64,
        db_addr: memory.record.as_ref().map_or(0, Record::address),
        log_sq_bb_count: send.slots.ilog2() as u8,
        log_sq_stride: send.stride.ilog2() as u8,
        inl_recv_sz: inline_receive,
        ..Default::default()
    };
    // SAFETY: `memory` is returned, to be kept until the QP is destroyed.
    let reply = unsafe { kernel.create_qp(spec, Vendor::request(&request)) };
    let reply = reply.map_err(|error| error.while_pinning(size))?;
    kernel.or_destroy(ObjectKind::Qp, reply.qp_handle, || {
        if recv.slots == 0
            || (reply.max_recv_wr, reply.max_recv_sge) == (caps.max_recv_wr, caps.max_recv_sge)
        {
            return Ok(());
        }
        Err(Error::bad_reply(
            CREATE,
            "the kernel gave the receive queue another shape than its buffer has",
        ))
    })?;

    let ethernet = spec.link_layer == LinkLayer::Ethernet;
    caps.checksum &= spec.qp_type == if ethernet { QpType::RawPacket } else { QpType::Ud };
    let (send_at, recv_at) = geometry.offsets();
    // SAFETY: both offsets are within the buffer, which was sized for both rings.
    let [send_start, recv_start] =
        [send_at, recv_at].map(|at| unsafe { memory.rings.start().add(at) });
    let checksum_bits = mlx4_cqe_status::MLX4_CQE_STATUS_IPV4_CSUM_OK.0;
    let link = Arc::new(Link {
        sends: Apart(Ledger::new(send.slots)),
        receives: Apart(Ledger::new(recv.slots)),
        srq: links.srq.cloned(),
        fast_receives: if links.srq.is_some() { 0 } else { RECEIVE_OPCODES },
        qp_num: reply.qpn,
        inline_receive: (inline_receive != 0).then(|| {
            // SAFETY: that is the receive ring, in `memory`.
            unsafe {
                Scatter::new(memory.clone(), recv_start, recv.slots, recv.stride, caps.max_recv_sge)
                    .into()
            }
        }),
        checksum_bits: Be32::new(if caps.checksum { checksum_bits } else { 0 }),
        sl_shift: if ethernet { 5 } else { 4 },
    });
    links.send_cq.attach(reply.qpn, &link);
    links.recv_cq.attach(reply.qpn, &link);

    // SAFETY: the ring has the ledger's slots, and the queue holds `memory`.
    let send_ring = unsafe { WorkRing::new(send_start, send.stride, &link.sends.0) };
    let recv = memory.record.as_ref().map(|record| {
        // SAFETY: the ring has the ledger's slots, and the queue holds `memory`, which has the
        // record too.
        let ring = unsafe {
            RecvRing::new(WorkRing::new(recv_start, recv.stride, &link.receives.0), record.word(0))
        };
        RecvQueue { ring, link: link.clone(), _memory: memory.clone() }
    });
    let send = SendQueue::new(context, send_ring, link, memory.clone());
    Ok(NewQp::new(reply.qp_handle, reply.qpn, caps, send, recv).holding(memory))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wanted(sges: u32, inline: u32) -> QpCaps {
        let mut caps = QpCaps::default();
        (caps.max_send_wr, caps.max_recv_wr, caps.max_recv_sge) = (100, 100, 3);
        (caps.max_send_sge, caps.max_inline_data) = (sges, inline);
        caps
    }

    #[test]
    fn the_stride_is_the_smallest_that_holds_the_request() {
        let stride = |qp_type, sges, inline| {
            Geometry::new(qp_type, &wanted(sges, inline), 0).map(|g| g.send.stride).ok()
        };
        assert_eq!(stride(QpType::Rc, 2, 28), Some(64));
        assert_eq!(stride(QpType::Rc, 3, 0), Some(128));
        assert_eq!(stride(QpType::Rc, 1, 29), Some(128));
        assert_eq!(stride(QpType::Ud, 1, 0), Some(128));
        assert_eq!(stride(QpType::RawPacket, 3, 44), Some(64));
        assert_eq!(stride(QpType::Rc, 61, 912), Some(1024));
        assert_eq!(stride(QpType::Rc, 1, 913), None, "the size field would overflow");
    }

    #[test]
    fn the_wider_ring_comes_first_and_the_send_ring_on_a_tie() {
        let offsets = |inline_receive| {
            Geometry::new(QpType::Rc, &wanted(1, 0), inline_receive).unwrap().offsets()
        };
        assert_eq!(offsets(0), (0, 256 * 64));
        assert_eq!(offsets(128), (128 * 128, 0));
    }
}
