//! What the kernel holds of a QP, asked through the library's way out as another crate would.
#![allow(unsafe_code)] // Makes a call that the library lacks.

use verbs_abi::linux::v7_2::{ib_uverbs_query_qp, ib_uverbs_query_qp_resp, ib_uverbs_write_cmds};
use verbs_abi::rdma_core::v65::{functions, ibv_qp_attr, ibv_qp_attr_mask as Mask};
use verbs_core::provider::Vendor;
use verbs_core::{Device, KernelObject, Provider};

use crate::verdict::*;

const MASK: u32 = Mask::IBV_QP_DEST_QPN.0
    | Mask::IBV_QP_AV.0
    | Mask::IBV_QP_MAX_QP_RD_ATOMIC.0
    | Mask::IBV_QP_MAX_DEST_RD_ATOMIC.0;

/// Some attributes of a connected QP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Held {
    pub(crate) peer: u32,
    pub(crate) reads_issued: u8,
    pub(crate) reads_served: u8,
    pub(crate) hop_limit: u8,
    pub(crate) traffic_class: u8,
    pub(crate) flow_label: u32,
}

/// Skips the case if the provider has neither a kernel nor libibverbs behind it.
pub(crate) fn query<P: Provider>(device: &Device<P>, qp: &KernelObject) -> Check<Held> {
    macro_rules! held {
        ($attr:ident, $header:expr) => {
            Held {
                peer: $attr.dest_qp_num,
                reads_issued: $attr.max_rd_atomic,
                reads_served: $attr.max_dest_rd_atomic,
                hop_limit: $header.hop_limit,
                traffic_class: $header.traffic_class,
                flow_label: $header.flow_label,
            }
        };
    }
    if let Some(qp) = qp.library_pointer() {
        let mut attr = ibv_qp_attr::default();
        // SAFETY: the provider has loaded that library already, and it made the QP, which we hold.
        // The type is generated from the symbol's declaration, and a query changes nothing.
        let errno = unsafe {
            let library = libloading::Library::new("libibverbs.so.1")?;
            let query_qp = library.get::<functions::ibv_query_qp>(b"ibv_query_qp")?;
            query_qp(qp.as_ptr().cast(), &mut attr, MASK.cast_signed(), &mut Default::default())
        };
        check_eq!(errno, 0);
        return Ok(held!(attr, attr.ah_attr.grh));
    }
    // SAFETY: only a query is sent through it.
    let kernel = unsafe { device.uverbs() }.or_skip()?;
    let qp_handle = qp.handle().ok_or_else(|| failure("the QP has no handle"))?;
    let request = ib_uverbs_query_qp { qp_handle, attr_mask: MASK, ..Default::default() };
    let mut reply = ib_uverbs_query_qp_resp::default();
    let number = ib_uverbs_write_cmds::IB_USER_VERBS_CMD_QUERY_QP.0;
    // SAFETY: a query changes nothing, and holds no address.
    unsafe { kernel.command("query a QP", number, &request, &mut reply, Vendor::default()) }?;
    Ok(held!(reply, reply.dest))
}
