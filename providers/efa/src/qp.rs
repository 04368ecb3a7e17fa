//! Creating a QP.
#![allow(unsafe_code)] // The command.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use verbs_abi::linux::v7_2::*;
use verbs_core::kind::{Datagram, Kind, Unconnected};
use verbs_core::provider::*;
use verbs_core::transport::Protection;
use verbs_core::{Error, QpCaps, QpType, Result};

use crate::context::Context;
use crate::hardware::{Descriptor, Doorbell, MAX_RING, WQE_BUFFERS, WQE_INLINE, Wqe};
use crate::link::Link;
use crate::recv::RecvQueue;
use crate::requests::pool;
use crate::send::{Limits, SendQueue};

const CREATE: &str = "create a QP";

/// The kind of efa's scalable reliable datagram QPs. They carry sends of one packet, reads and
/// writes, to any peer and in any order.
///
/// A completion says that the peer has the message, or why it does not. A failure at the peer
/// leaves the QP working. Unlike on UD, a receive buffer needs no room for a header. A read or a
/// write has one buffer, and needs the peer's protection domain to hold an address handle for the
/// sender.
///
/// It corresponds to `efadv_create_driver_qp` in C.
#[derive(Debug)]
#[doc(alias = "efadv_create_driver_qp")]
pub enum Srd {}

impl Kind for Srd {
    const TYPE: QpType = QpType::Driver("SRD");
}

impl Unconnected for Srd {}
impl Datagram for Srd {}

/// Options for a QP of an [`Efa`](crate::Efa).
///
/// It corresponds to `efadv_qp_init_attr` in C.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
#[doc(alias = "efadv_qp_init_attr")]
pub struct QpOptions {
    sl: u8,
}

impl QpOptions {
    /// Sets the service level of the QP's traffic. Older kernels refuse any but the default, which
    /// is 0.
    pub fn sl(self, sl: u8) -> Self {
        Self { sl }
    }
}

/// How many buffers a full receive queue lists. The device's limit counts those, not requests.
fn listed_buffers(caps: &QpCaps, most: u32) -> Result<u32> {
    let QpCaps { max_recv_wr: receives, max_recv_sge: sges, .. } = *caps;
    receives.checked_mul(sges).filter(|&buffers| buffers <= most).ok_or_else(|| {
        let cause = format!(
            "{receives} receives of {sges} SGEs asked for, but a queue lists {most} buffers at most"
        );
        Error::invalid(CREATE, cause)
    })
}

/// The sizes to ask the kernel for, and the number of receive descriptors.
fn rounded(device: &Context, mut caps: QpCaps) -> Result<(QpCaps, u32)> {
    let mut most = caps;
    most.max_send_sge = device.attr.max_sge.min(WQE_BUFFERS);
    most.max_inline_data = u32::from(device.limits.inline_buf_size).min(WQE_INLINE as u32);
    if caps.max_send_sge > most.max_send_sge || caps.max_inline_data > most.max_inline_data {
        return Err(caps.beyond(&most));
    }
    let ring = |count: Option<u32>| {
        let size = count.and_then(u32::checked_next_power_of_two).filter(|&size| size <= MAX_RING);
        size.ok_or_else(|| {
            Error::invalid(CREATE, format!("a queue lists {MAX_RING} buffers at most"))
        })
    };
    let most_receives = device.attr.max_recv_wr.unwrap_or(device.attr.max_qp_wr);
    let descriptors = ring(Some(listed_buffers(&caps, most_receives.min(MAX_RING))?))?;
    caps = most;
    caps.max_send_wr = ring(Some(caps.max_send_wr.max(device.limits.min_sq_wr.into())))?;
    caps.max_recv_wr = (descriptors / caps.max_recv_sge).min(most_receives);
    Ok((caps, descriptors))
}

fn limits(device: &Context, depth: u32) -> Limits {
    let bound = |most: Option<u32>| most.map_or(0, |most| most + 1);
    let context = &device.limits;
    let whole_wqes = u32::from(device.limits.max_tx_batch);
    // A device that has a least depth cannot take a doorbell for its whole ring.
    let of_ring = (depth - u32::from(context.min_sq_wr != 0)).max(1);
    Limits {
        read_bound: bound(device.max_read()),
        write_bound: bound(device.max_write()),
        batch: if whole_wqes == 0 { of_ring } else { of_ring.min(whole_wqes) },
    }
}

pub(crate) fn create(
    device: &Context,
    spec: &QpSpec,
    cqs: [&QpTableHandle<Link>; 2],
    options: &QpOptions,
) -> Result<NewQp<SendQueue, RecvQueue>> {
    let kernel = &device.kernel;
    let mut spec = spec.clone();
    let (caps, descriptors) = rounded(device, spec.caps)?;
    spec.caps = caps;
    let request = efa_ibv_create_qp {
        rq_ring_size: descriptors * size_of::<Descriptor>() as u32,
        sq_ring_size: caps.max_send_wr * size_of::<Wqe>() as u32,
        driver_qp_type: EFA_QP_DRIVER_TYPE_SRD as u32,
        sl: options.sl,
        ..Default::default()
    };
    let mut vendor = efa_ibv_create_qp_resp::default();
    // SAFETY: the request holds no address.
    let reply = unsafe { kernel.create_qp(&spec, Vendor::new(&request, &mut vendor)) }?;

    kernel.or_destroy(ObjectKind::Qp, reply.qp_handle, || {
        let sound = reply.qpn <= 0xffff && vendor.llq_desc_offset.is_multiple_of(64);
        let send_size = vendor.llq_desc_offset.checked_add(request.sq_ring_size).filter(|_| sound);
        let recv_size = u32::try_from(vendor.rq_mmap_size).ok();
        let sizes = send_size.zip(recv_size.filter(|&size| size >= request.rq_ring_size));
        let (send_size, recv_size) = sizes
            .ok_or_else(|| Error::bad_reply(CREATE, "its number or its rings make no sense"))?;
        let send_ring =
            kernel.map(vendor.llq_desc_mmap_key, send_size as usize, Protection::Write)?;
        let recv_ring = kernel.map(vendor.rq_mmap_key, recv_size as usize, Protection::Write)?;
        let send_doorbell = Doorbell::map(kernel, vendor.sq_db_mmap_key, vendor.sq_db_offset)?;
        let recv_doorbell = Doorbell::map(kernel, vendor.rq_db_mmap_key, vendor.rq_db_offset)?;

        let depth = caps.max_send_wr;
        let generation = device.qps_made.fetch_add(1, Ordering::Relaxed);
        let ((send_ids, sends), (recv_ids, receives)) =
            (pool(depth, generation), pool(caps.max_recv_wr, generation));
        let link = Arc::new(Link { sends, _apart: Apart(()), receives });
        cqs.iter().for_each(|cq| cq.attach(reply.qpn, &link));
        let limits = limits(device, depth);
        let send = SendQueue::new(send_ring, depth, send_doorbell, limits, send_ids, link.clone());
        let recv = RecvQueue::new(recv_ring, descriptors, recv_doorbell, recv_ids, link);
        Ok(NewQp::new(reply.qp_handle, reply.qpn, caps, send, Some(recv)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_devices_limit_on_receives_counts_their_buffers() {
        let mut caps = QpCaps::default();
        (caps.max_recv_wr, caps.max_recv_sge) = (512, 2);
        assert_eq!(listed_buffers(&caps, 1024).unwrap(), 1024);
        caps.max_recv_sge = 3;
        let refusal = listed_buffers(&caps, 1024).unwrap_err().to_string();
        assert!(
            refusal.contains("512 receives of 3 SGEs") && refusal.contains("1024"),
            "{refusal}"
        );
    }
}
