//! Commands on QPs and SRQs.

use verbs_abi::Be16;
use verbs_abi::linux::v7_2::*;
use verbs_abi::rdma_core::v65::{
    ibv_flow_attr_type, ibv_flow_spec_type, ibv_qp_attr_mask as Mask, ibv_srq_attr_mask,
};

use super::command::CreateEthernetFlow;
use super::{Uverbs, Vendor, blame_net_raw};
use crate::values::{
    Error, FlowRule, Gid, PostError, QpChange, QpSpec, QpState, QpType, Result, SrqSpec,
};

impl Uverbs {
    /// Creates a QP, in the reset state.
    ///
    /// # Errors
    ///
    /// [`PermissionDenied`](crate::ErrorKind::PermissionDenied) for a raw packet QP without
    /// `CAP_NET_RAW`, or the kernel's error, as [`Error::os`](crate::Error::os) classifies it.
    ///
    /// # Safety
    ///
    /// Every address in `vendor` must stay valid until the QP is destroyed.
    pub unsafe fn create_qp(
        &self,
        spec: &QpSpec,
        vendor: Vendor<'_>,
    ) -> Result<ib_uverbs_create_qp_resp> {
        let request = ib_uverbs_create_qp {
            user_handle: spec.id.raw(),
            pd_handle: spec.pd.handle,
            send_cq_handle: spec.send_cq,
            recv_cq_handle: spec.recv_cq,
            srq_handle: spec.srq.unwrap_or(0),
            is_srq: spec.srq.is_some().into(),
            max_send_wr: spec.caps.max_send_wr,
            max_recv_wr: spec.caps.max_recv_wr,
            max_send_sge: spec.caps.max_send_sge,
            max_recv_sge: spec.caps.max_recv_sge,
            max_inline_data: spec.caps.max_inline_data,
            qp_type: spec.qp_type.code(),
            ..Default::default()
        };
        // SAFETY: the only addresses are in `vendor`, and the caller keeps those valid.
        let reply = unsafe { self.execute(request, vendor) };
        if spec.qp_type == QpType::RawPacket { reply.map_err(blame_net_raw) } else { reply }
    }

    /// Changes a QP's state and attributes.
    ///
    /// # Errors
    ///
    /// Fails with the kernel's error, as [`Error::os`](crate::Error::os) classifies it.
    pub fn modify_qp(&self, qp_handle: u32, change: &QpChange) -> Result<()> {
        self.ask(modification(qp_handle, change))
    }

    /// Does the same as [`modify_qp`](Self::modify_qp), by the extended command, which has a
    /// driver's part.
    ///
    /// # Errors
    ///
    /// Fails with the kernel's error, as [`Error::os`](crate::Error::os) classifies it.
    ///
    /// # Safety
    ///
    /// Every address in `vendor` must be valid for what the driver does with it.
    pub unsafe fn modify_qp_with(
        &self,
        qp_handle: u32,
        change: &QpChange,
        vendor: Vendor<'_>,
    ) -> Result<()> {
        let base = modification(qp_handle, change);
        // SAFETY: the only addresses are in `vendor`, and the caller keeps those valid.
        unsafe { self.execute(ib_uverbs_ex_modify_qp { base, ..Default::default() }, vendor) }
            .map(drop)
    }

    /// Puts a QP in the error state.
    ///
    /// # Errors
    ///
    /// Fails with the kernel's error, as [`Error::os`](crate::Error::os) classifies it.
    pub fn fail_qp(&self, qp_handle: u32) -> Result<()> {
        self.modify_qp(qp_handle, &QpChange::to(QpState::Error))
    }

    /// Puts a QP in the reset state.
    ///
    /// # Errors
    ///
    /// Fails with the kernel's error, as [`Error::os`](crate::Error::os) classifies it.
    pub fn reset_qp(&self, qp_handle: u32) -> Result<()> {
        self.modify_qp(qp_handle, &QpChange::to(QpState::Reset))
    }

    /// Queries a QP's current state.
    ///
    /// # Errors
    ///
    /// Fails with the kernel's error, as [`Error::os`](crate::Error::os) classifies it.
    pub fn qp_state(&self, qp_handle: u32) -> Result<QpState> {
        let attr_mask = Mask::IBV_QP_STATE.bits();
        let reply = self.ask(ib_uverbs_query_qp { qp_handle, attr_mask, ..Default::default() })?;
        QpState::from_code(reply.qp_state)
            .ok_or_else(|| Error::bad_reply("query a QP", format!("state {}", reply.qp_state)))
    }

    /// Rings the doorbell of a driver that works in the kernel, by a send command with no requests.
    ///
    /// # Errors
    ///
    /// [`PostError::Doorbell`](crate::PostError::Doorbell), with the kernel's errno.
    pub fn ring_send_queue(&self, qp_handle: u32) -> Result<(), PostError> {
        let wqe_size = size_of::<ib_uverbs_send_wr>() as u32;
        let request = ib_uverbs_post_send { qp_handle, wqe_size, ..Default::default() };
        // SAFETY: with no requests there is no address.
        match unsafe { self.try_execute(request, Vendor::default()) } {
            Ok(_) => Ok(()),
            Err(error) => Err(PostError::Doorbell { errno: error.raw_os_error().unwrap_or(0) }),
        }
    }

    /// Creates an SRQ.
    ///
    /// # Errors
    ///
    /// Fails with the kernel's error, as [`Error::os`](crate::Error::os) classifies it.
    ///
    /// # Safety
    ///
    /// Every address in `vendor` must stay valid until the SRQ is destroyed.
    pub unsafe fn create_srq(
        &self,
        spec: &SrqSpec,
        vendor: Vendor<'_>,
    ) -> Result<ib_uverbs_create_srq_resp> {
        let request = ib_uverbs_create_srq {
            user_handle: spec.id.raw(),
            pd_handle: spec.pd.handle,
            max_wr: spec.max_wr,
            max_sge: spec.max_sge,
            ..Default::default()
        };
        // SAFETY: the only addresses are in `vendor`, and the caller keeps those valid.
        unsafe { self.execute(request, vendor) }
    }

    /// Asks for an event when an SRQ holds fewer than `limit` requests.
    ///
    /// # Errors
    ///
    /// Fails with the kernel's error, as [`Error::os`](crate::Error::os) classifies it.
    ///
    /// # Safety
    ///
    /// Every address in `vendor` must be valid for what the driver does with it.
    pub unsafe fn arm_srq(&self, srq_handle: u32, limit: u32, vendor: Vendor<'_>) -> Result<()> {
        let request = ib_uverbs_modify_srq {
            srq_handle,
            attr_mask: ibv_srq_attr_mask::IBV_SRQ_LIMIT.bits(),
            srq_limit: limit,
            ..Default::default()
        };
        // SAFETY: the only addresses are in `vendor`, and the caller keeps those valid.
        unsafe { self.execute(request, vendor) }
    }

    pub(crate) fn join_multicast(&self, qp_handle: u32, gid: Gid, mlid: u16) -> Result<()> {
        self.ask(ib_uverbs_attach_mcast { gid: gid.0, qp_handle, mlid, ..Default::default() })
    }

    pub(crate) fn leave_multicast(&self, qp_handle: u32, gid: Gid, mlid: u16) -> Result<()> {
        self.ask(ib_uverbs_detach_mcast { gid: gid.0, qp_handle, mlid, ..Default::default() })
    }

    /// Steers the frames of `port` that match `rule` to a QP, and gives the rule's handle.
    ///
    /// # Errors
    ///
    /// [`PermissionDenied`](crate::ErrorKind::PermissionDenied) without `CAP_NET_RAW`, or the
    /// kernel's error, as [`Error::os`](crate::Error::os) classifies it.
    pub fn create_flow(&self, qp_handle: u32, port: u8, rule: &FlowRule) -> Result<u32> {
        let size = size_of::<ib_uverbs_flow_spec_eth>() as u16;
        let mut spec = ib_uverbs_flow_spec_eth::default();
        *spec.r#type_mut() = ibv_flow_spec_type::IBV_FLOW_SPEC_ETH.0;
        *spec.size_mut() = size;
        (spec.val.dst_mac, spec.mask.dst_mac) = (rule.destination, [0xff; 6]);
        if let Some(ether_type) = rule.ether_type {
            spec.val.ether_type = Be16::new(ether_type);
            spec.mask.ether_type = Be16::new(!0);
        }
        let flow_attr = ib_uverbs_flow_attr {
            r#type: ibv_flow_attr_type::IBV_FLOW_ATTR_NORMAL.0,
            size,
            priority: rule.priority,
            num_of_specs: 1,
            port,
            ..Default::default()
        };
        let head = ib_uverbs_create_flow { qp_handle, flow_attr, ..Default::default() };
        let reply = self.ask(CreateEthernetFlow { head, spec }).map_err(blame_net_raw)?;
        Ok(reply.flow_handle)
    }
}

fn modification(qp_handle: u32, change: &QpChange) -> ib_uverbs_modify_qp {
    let mut request = ib_uverbs_modify_qp { qp_handle, ..Default::default() };
    let mut mask = Mask::IBV_QP_STATE;
    request.qp_state = change.state.code();
    macro_rules! set {
        ($($bit:ident: $field:ident = $value:expr,)*) => {$(
            if let Some(value) = $value {
                request.$field = value;
                mask |= Mask::$bit;
            }
        )*};
    }
    set! {
        IBV_QP_PORT: port_num = change.port,
        IBV_QP_PKEY_INDEX: pkey_index = change.pkey_index,
        IBV_QP_QKEY: qkey = change.qkey,
        IBV_QP_ACCESS_FLAGS: qp_access_flags = change.access.map(|access| ib_uverbs_access_flags(access.bits())),
        IBV_QP_AV: dest = change.route.map(|route| route.qp_dest()),
        IBV_QP_PATH_MTU: path_mtu = change.mtu.map(|mtu| mtu.code()),
        IBV_QP_DEST_QPN: dest_qp_num = change.peer_qp_num,
        IBV_QP_RQ_PSN: rq_psn = change.recv_psn,
        IBV_QP_SQ_PSN: sq_psn = change.send_psn,
        IBV_QP_MAX_DEST_RD_ATOMIC: max_dest_rd_atomic = change.max_reads_served,
        IBV_QP_MAX_QP_RD_ATOMIC: max_rd_atomic = change.max_reads_issued,
        IBV_QP_MIN_RNR_TIMER: min_rnr_timer = change.rnr_timer,
        IBV_QP_TIMEOUT: timeout = change.ack_timeout,
        IBV_QP_RETRY_CNT: retry_cnt = change.retries,
        IBV_QP_RNR_RETRY: rnr_retry = change.rnr_retries,
    }
    request.attr_mask = mask.bits();
    request
}
