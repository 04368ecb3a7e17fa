//! Between the script's terms and those of `verbs.h`.

use std::ffi::c_int;

use verbs_abi::Be32;
use verbs_abi::rdma_core::v65::*;
use verbs_core::{Opcode, QpType, Remote, Route, Sge, Status, WcFlags};

use super::{Qp, Stock};
use crate::script::*;

impl Stock {
    pub(super) fn request(&self, qp: &Qp, send: &Send, sges: &mut [ibv_sge]) -> ibv_send_wr {
        type Flags = ibv_send_flags;
        type Code = ibv_wr_opcode;
        let mut wr = ibv_send_wr { wr_id: send.wr_id, ..Default::default() };
        (wr.sg_list, wr.num_sge) = (sges.as_mut_ptr(), sges.len() as c_int);
        wr.send_flags.set(Flags::IBV_SEND_SIGNALED, send.signaled);
        wr.send_flags.set(Flags::IBV_SEND_SOLICITED, send.solicited);
        wr.send_flags.set(Flags::IBV_SEND_FENCE, send.fenced);
        wr.send_flags.set(Flags::IBV_SEND_IP_CSUM, send.checksum);
        wr.send_flags.set(Flags::IBV_SEND_INLINE, send.inline.is_some());
        let rdma = |Remote { addr, rkey }| ibv_send_wr__wr__rdma {
            remote_addr: addr,
            rkey,
            ..Default::default()
        };
        let atomic = |Remote { addr, rkey }, compare_add, swap| ibv_send_wr__wr__atomic {
            remote_addr: addr,
            rkey,
            compare_add,
            swap,
            ..Default::default()
        };
        match send.verb {
            Verb::SendWithImm(imm) | Verb::WriteWithImm(_, imm) => {
                *wr.imm_data_mut() = Be32::new(imm)
            }
            Verb::SendWithInvalidate(rkey) | Verb::Invalidate(rkey) => {
                *wr.invalidate_rkey_mut() = rkey
            }
            _ => {}
        }
        match send.verb {
            Verb::Write(at) | Verb::WriteWithImm(at, _) | Verb::Read(at) => {
                *wr.wr.rdma_mut() = rdma(at)
            }
            Verb::CompareSwap(at, expected, new) => *wr.wr.atomic_mut() = atomic(at, expected, new),
            Verb::FetchAdd(at, addend) => *wr.wr.atomic_mut() = atomic(at, addend, 0),
            Verb::Bind { rkey, ref range, access } => {
                let bind = wr.bind_mw_mut();
                (bind.mw, bind.rkey, bind.bind_info.mr) = (qp.window, rkey, self.mr);
                // SAFETY: the region is never deregistered.
                bind.bind_info.addr = unsafe { (*self.mr).addr } as u64 + range.start as u64;
                bind.bind_info.length = range.len() as u64;
                bind.bind_info.mw_access_flags = ibv_access_flags(access.bits());
            }
            Verb::Tso { ref header, mss } => {
                let tso = wr.tso_mut();
                (tso.hdr, tso.hdr_sz, tso.mss) = (header.as_ptr() as _, header.len() as u16, mss);
            }
            _ => {}
        }
        if let Some((ah, qp_num, qkey)) = send.to.filter(|_| qp.plan.kind == QpType::Ud) {
            let ud = wr.wr.ud_mut();
            (ud.ah, ud.remote_qpn, ud.remote_qkey) = (self.ahs[ah], qp_num, qkey);
        }
        wr.opcode = match send.verb {
            Verb::Send => Code::IBV_WR_SEND,
            Verb::SendWithImm(_) => Code::IBV_WR_SEND_WITH_IMM,
            Verb::SendWithInvalidate(_) => Code::IBV_WR_SEND_WITH_INV,
            Verb::Write(_) => Code::IBV_WR_RDMA_WRITE,
            Verb::WriteWithImm(..) => Code::IBV_WR_RDMA_WRITE_WITH_IMM,
            Verb::Read(_) => Code::IBV_WR_RDMA_READ,
            Verb::CompareSwap(..) => Code::IBV_WR_ATOMIC_CMP_AND_SWP,
            Verb::FetchAdd(..) => Code::IBV_WR_ATOMIC_FETCH_AND_ADD,
            Verb::Bind { .. } => Code::IBV_WR_BIND_MW,
            Verb::Invalidate(_) => Code::IBV_WR_LOCAL_INV,
            Verb::Tso { .. } => Code::IBV_WR_TSO,
        };
        wr
    }
}

pub(super) fn gather_list(sges: &[Sge]) -> Vec<ibv_sge> {
    sges.iter().map(|&Sge { addr, len, lkey }| ibv_sge { addr, length: len, lkey }).collect()
}

pub(super) fn address(route: &Route) -> ibv_ah_attr {
    let mut attr = ibv_ah_attr {
        dlid: route.lid,
        sl: route.sl,
        src_path_bits: route.path_bits,
        static_rate: route.static_rate,
        port_num: route.port,
        ..Default::default()
    };
    if let Some(global) = route.global {
        let grh = &mut attr.grh;
        *grh.dgid.raw_mut() = global.destination.0;
        (grh.sgid_index, grh.hop_limit) = (global.source_index, global.hop_limit);
        (grh.traffic_class, grh.flow_label) = (global.traffic_class, global.flow_label);
        attr.is_global = 1;
    }
    attr
}

/// Keeps the fields that were asked for, and that the verbs manual calls valid.
pub(super) fn completion(wc: &ibv_wc, stamp: u64, fields: WcFlags) -> Completion {
    type Code = ibv_wc_opcode;
    type Flags = ibv_wc_flags;
    let qp_num = fields.contains(WcFlags::QP_NUM).then_some(wc.qp_num);
    if let Some(status) = Status::from_code(wc.status.0) {
        return Completion { wr_id: wc.wr_id, qp_num, result: Err((status, wc.vendor_err)) };
    }
    let (opcode, has_length) = match wc.opcode {
        Code::IBV_WC_RECV => (Opcode::Recv, true),
        Code::IBV_WC_RECV_RDMA_WITH_IMM => (Opcode::RecvWriteWithImm, true),
        Code::IBV_WC_RDMA_READ => (Opcode::Read, true),
        Code::IBV_WC_COMP_SWAP => (Opcode::CompareSwap, true),
        Code::IBV_WC_FETCH_ADD => (Opcode::FetchAdd, true),
        Code::IBV_WC_SEND => (Opcode::Send, false),
        Code::IBV_WC_RDMA_WRITE => (Opcode::Write, false),
        Code::IBV_WC_TSO => (Opcode::Tso, false),
        Code::IBV_WC_BIND_MW => (Opcode::Bind, false),
        Code::IBV_WC_LOCAL_INV => (Opcode::Invalidate, false),
        other => panic!("stock gave the opcode {other:?}"),
    };
    let received = |field| opcode.is_recv() && fields.contains(field);
    let flagged = |flag| opcode.is_recv() && wc.wc_flags.contains(flag);
    let word = |flag| received(WcFlags::IMM) && flagged(flag);
    let success = Success {
        opcode,
        byte_len: (has_length && fields.contains(WcFlags::BYTE_LEN)).then_some(wc.byte_len),
        imm: word(Flags::IBV_WC_WITH_IMM).then_some(wc.imm_data().get()),
        invalidated: word(Flags::IBV_WC_WITH_INV).then_some(*wc.invalidated_rkey()),
        timestamp: fields.contains(WcFlags::TIMESTAMP).then_some(stamp),
        source: Source {
            has_grh: flagged(Flags::IBV_WC_GRH),
            checksum_ok: flagged(Flags::IBV_WC_IP_CSUM_OK),
            qp_num: received(WcFlags::SRC_QP).then_some(wc.src_qp),
            lid: received(WcFlags::SLID).then_some(wc.slid),
            sl: received(WcFlags::SL).then_some(wc.sl),
            path_bits: received(WcFlags::PATH_BITS).then_some(wc.dlid_path_bits),
        },
    };
    Completion { wr_id: wc.wr_id, qp_num, result: Ok(success) }
}
