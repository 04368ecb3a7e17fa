//! The script on rdma-core, called through the generated `verbs.h` types.
#![allow(unsafe_code)] // Every function here calls C with objects that `Stock` keeps alive.

mod translate;

use std::ffi::{CStr, c_int, c_void};
use std::os::fd::BorrowedFd;
use std::ptr::{NonNull, null_mut};
use std::{io, mem, slice};

use rustix::fs::{OFlags, fcntl_setfl};
use verbs_abi::rdma_core::v65::functions::*;
use verbs_abi::rdma_core::v65::*;
use verbs_core::{Access, QpType, Sge, WcFlags};
use verbs_sim::Simulator;

use self::translate::{address, completion, gather_list};
use crate::script::*;

// From inline.c.
unsafe extern "C" {
    fn stock_post_send(qp: *mut ibv_qp, wr: *mut ibv_send_wr, bad: &mut *mut ibv_send_wr) -> c_int;
    fn stock_post_srd(
        qp: *mut ibv_qp,
        count: c_int,
        wrs: *const ibv_send_wr,
        to: *const Destination,
    ) -> c_int;
    fn stock_srd_operations(context: *mut ibv_context) -> u64;
    fn stock_post_recv(
        qp: *mut ibv_qp,
        srq: *mut ibv_srq,
        wr: *mut ibv_recv_wr,
        bad: &mut *mut ibv_recv_wr,
    ) -> c_int;
    fn stock_arm(cq: *mut ibv_cq, solicited_only: c_int) -> c_int;
    fn stock_alloc_mw(pd: *mut ibv_pd) -> *mut ibv_mw;
    fn stock_dealloc_mw(mw: *mut ibv_mw) -> c_int;
    fn stock_create_flow(qp: *mut ibv_qp, mac: &[u8; 6]) -> *mut c_void;
    fn stock_destroy_flow(flow: *mut c_void) -> c_int;
    fn stock_create_cq(
        context: *mut ibv_context,
        attr: &mut ibv_cq_init_attr_ex,
        wide: bool,
    ) -> *mut ibv_cq;
    fn stock_create_qp(
        context: *mut ibv_context,
        attr: &mut ibv_qp_init_attr_ex,
        inline_receive: u32,
        inline_responses: bool,
    ) -> *mut ibv_qp;
    fn stock_poll_cq(cq: *mut ibv_cq, max: c_int, wc: *mut ibv_wc) -> c_int;
    fn stock_poll_cq_ex(
        cq: *mut ibv_cq,
        fields: u64,
        max: c_int,
        wc: *mut ibv_wc,
        stamps: *mut u64,
    ) -> c_int;
    fn stock_read_clock(context: *mut ibv_context) -> u64;
    fn stock_wall_time(context: *mut ibv_context, ticks: u64) -> u64;
}

#[repr(C)]
struct Destination(*mut ibv_ah, u32, u32);

/// The slots that our CQs add to what is asked of them.
const CQ_HEADROOM: u32 = 32;

type Mask = ibv_qp_attr_mask;

#[track_caller]
fn made<T>(object: *mut T) -> *mut T {
    assert!(!object.is_null(), "stock failed: {}", io::Error::last_os_error());
    object
}

#[track_caller]
fn done(status: c_int) {
    assert_eq!(status, 0, "stock failed");
}

#[derive(Clone, Copy)]
struct Qp {
    qp: *mut ibv_qp,
    window: *mut ibv_mw,
    flow: *mut c_void,
    plan: QpPlan,
}

/// It is never closed: the process ends soon after.
pub(crate) struct Stock {
    context: *mut ibv_context,
    pd: *mut ibv_pd,
    mr: *mut ibv_mr,
    srq: *mut ibv_srq,
    channel: *mut ibv_comp_channel,
    ahs: Vec<*mut ibv_ah>,
    cqs: [Option<(*mut ibv_cq, CqPlan)>; CQS],
    qps: [Option<Qp>; QPS],
    is_mlx4: bool,
    is_efa: bool,
}

impl Stock {
    /// # Safety
    ///
    /// `memory` must stay valid, and be what the script's addresses point into.
    pub(crate) unsafe fn open(sim: &Simulator, memory: NonNull<[u8]>, access: Access) -> Self {
        let name = verbs_preload::install(sim.clone());
        let is_mlx4 = sim.device_info().name().contains("mlx4");
        let is_efa = sim.device_info().name().contains("efa");
        // SAFETY: each object is checked before it is used, and the region is the caller's.
        unsafe {
            let mut count = 0;
            let list = made(ibv_get_device_list(&mut count));
            let named =
                |&device: &_| CStr::from_ptr(ibv_get_device_name(device)).to_str() == Ok(&name);
            let device = slice::from_raw_parts(list, count as usize).iter().copied().find(named);
            let context = made(ibv_open_device(device.expect("ibverbs-providers is installed")));
            ibv_free_device_list(list);
            let pd = made(ibv_alloc_pd(context));
            let mr =
                made(ibv_reg_mr(pd, memory.as_ptr().cast(), memory.len(), access.bits() as c_int));
            let attr = ibv_srq_attr { max_wr: SRQ_DEPTH, max_sge: SRQ_SGES, ..Default::default() };
            // A device that has none gives null, and a QP that then wants one cannot be made.
            let srq = ibv_create_srq(pd, &mut ibv_srq_init_attr { attr, ..Default::default() });
            let channel = made(ibv_create_comp_channel(context));
            for fd in [(*channel).fd, (*context).async_fd] {
                fcntl_setfl(BorrowedFd::borrow_raw(fd), OFlags::NONBLOCK).unwrap();
            }
            Self {
                context,
                pd,
                mr,
                srq,
                channel,
                ahs: Vec::new(),
                cqs: [None; _],
                qps: [None; _],
                is_mlx4,
                is_efa,
            }
        }
    }

    /// Whether the library has RDMA write on this efa device.
    pub(crate) fn has_srd_writes(&self) -> bool {
        // SAFETY: `Stock` keeps the objects alive, and the other pointers are to locals.
        let operations = unsafe { stock_srd_operations(self.context) };
        operations & ibv_qp_create_send_ops_flags::IBV_QP_EX_WITH_RDMA_WRITE.bits() != 0
    }

    fn cq(&self, slot: usize) -> *mut ibv_cq {
        self.cqs[slot].unwrap().0
    }

    fn qp(&self, slot: usize) -> Qp {
        self.qps[slot].unwrap()
    }

    fn create_cq(&mut self, slot: usize, plan: CqPlan) {
        let mut attr = ibv_cq_init_attr_ex {
            cqe: plan.entries + CQ_HEADROOM,
            cq_context: slot as *mut c_void,
            channel: if plan.events { self.channel } else { null_mut() },
            wc_flags: ibv_create_cq_wc_flags(plan.fields.bits().into()),
            ..Default::default()
        };
        // SAFETY: `Stock` keeps the objects alive, and the other pointers are to locals.
        unsafe {
            self.cqs[slot].into_iter().for_each(|(old, _)| done(ibv_destroy_cq(old)));
            self.cqs[slot] =
                Some((made(stock_create_cq(self.context, &mut attr, plan.wide)), plan));
        }
    }

    fn create_qp(&mut self, slot: usize, plan: QpPlan) -> NewQp {
        let mut comp_mask = ibv_qp_init_attr_mask::IBV_QP_INIT_ATTR_PD;
        comp_mask.set(ibv_qp_init_attr_mask::IBV_QP_INIT_ATTR_MAX_TSO_HEADER, plan.tso_header != 0);
        let own = |size| if plan.srq { 0 } else { size };
        let mut attr = ibv_qp_init_attr_ex {
            send_cq: self.cq(plan.send_cq),
            recv_cq: self.cq(plan.recv_cq),
            srq: if plan.srq { self.srq } else { null_mut() },
            cap: ibv_qp_cap {
                max_send_wr: plan.send_depth,
                max_recv_wr: own(plan.recv_depth),
                max_send_sge: plan.send_sges,
                max_recv_sge: own(plan.recv_sges),
                max_inline_data: plan.inline,
            },
            qp_type: ibv_qp_type(plan.kind.code().into()),
            comp_mask,
            pd: self.pd,
            max_tso_header: plan.tso_header,
            ..Default::default()
        };
        // SAFETY: `Stock` keeps the objects alive, and the other pointers are to locals.
        unsafe {
            let qp = made(stock_create_qp(
                self.context,
                &mut attr,
                plan.inline_receive,
                plan.inline_responses,
            ));
            let window = stock_alloc_mw(self.pd);
            self.qps[slot] = Some(Qp { qp, window, flow: null_mut(), plan });
            self.initialize(slot);
            if plan.kind == QpType::RawPacket {
                self.qps[slot] =
                    Some(Qp { flow: made(stock_create_flow(qp, &MAC)), ..self.qp(slot) });
            }
            let (send_depth, recv_depth) = (attr.cap.max_send_wr, own(attr.cap.max_recv_wr));
            NewQp {
                number: (*qp).qp_num,
                window_key: window.as_ref().map_or(0, |window| window.rkey),
                inline: attr.cap.max_inline_data,
                send_depth,
                recv_depth,
            }
        }
    }

    fn modify(&self, slot: usize, qp_state: ibv_qp_state, attr: ibv_qp_attr, mask: Mask) {
        let mask = (mask | Mask::IBV_QP_STATE).bits() as c_int;
        // SAFETY: `Stock` keeps the objects alive, and the other pointers are to locals.
        done(unsafe {
            ibv_modify_qp(self.qp(slot).qp, &mut ibv_qp_attr { qp_state, ..attr }, mask)
        });
    }

    fn initialize(&self, slot: usize) {
        let QpPlan { kind, port: port_num, .. } = self.qp(slot).plan;
        let access = if kind == QpType::Rc { Access::REMOTE } else { Access::REMOTE_WRITE };
        let qp_access_flags = ibv_access_flags(access.bits());
        let mask = match kind {
            QpType::RawPacket => Mask::empty(),
            QpType::Ud | QpType::Driver(_) => Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_QKEY,
            _ => Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_ACCESS_FLAGS,
        };
        let attr = ibv_qp_attr { port_num, qkey: QKEY, qp_access_flags, ..Default::default() };
        self.modify(slot, ibv_qp_state::IBV_QPS_INIT, attr, mask | Mask::IBV_QP_PORT);
    }

    fn connect(&self, slot: usize, peer: &Peer) {
        let plan = self.qp(slot).plan;
        let attr = ibv_qp_attr {
            path_mtu: ibv_mtu::IBV_MTU_4096,
            ah_attr: address(&peer.route),
            dest_qp_num: peer.qp_num,
            rq_psn: peer.psn,
            sq_psn: plan.psn,
            max_rd_atomic: 4,
            max_dest_rd_atomic: 4,
            min_rnr_timer: 12,
            timeout: 14,
            retry_cnt: 7,
            rnr_retry: peer.rnr_retries,
            ..Default::default()
        };
        let path =
            Mask::IBV_QP_AV | Mask::IBV_QP_PATH_MTU | Mask::IBV_QP_DEST_QPN | Mask::IBV_QP_RQ_PSN;
        let retries = Mask::IBV_QP_TIMEOUT | Mask::IBV_QP_RETRY_CNT | Mask::IBV_QP_RNR_RETRY;
        let (to_receive, to_send) = match plan.kind {
            QpType::Rc => (
                path | Mask::IBV_QP_MAX_DEST_RD_ATOMIC | Mask::IBV_QP_MIN_RNR_TIMER,
                retries | Mask::IBV_QP_SQ_PSN | Mask::IBV_QP_MAX_QP_RD_ATOMIC,
            ),
            QpType::Uc => (path, Mask::IBV_QP_SQ_PSN),
            QpType::Driver(_) if peer.rnr_retries != 7 => {
                (Mask::empty(), Mask::IBV_QP_SQ_PSN | Mask::IBV_QP_RNR_RETRY)
            }
            QpType::Ud | QpType::Driver(_) => (Mask::empty(), Mask::IBV_QP_SQ_PSN),
            _ => (Mask::empty(), Mask::empty()),
        };
        self.modify(slot, ibv_qp_state::IBV_QPS_RTR, attr, to_receive);
        self.modify(slot, ibv_qp_state::IBV_QPS_RTS, attr, to_send);
    }

    fn destroy_qp(&mut self, slot: usize) {
        let Qp { qp, window, flow, .. } = self.qps[slot].take().unwrap();
        // SAFETY: `Stock` keeps the objects alive, and the other pointers are to locals.
        unsafe {
            done(if flow.is_null() { 0 } else { stock_destroy_flow(flow) });
            done(if window.is_null() { 0 } else { stock_dealloc_mw(window) });
            done(ibv_destroy_qp(qp));
        }
    }

    fn send(&self, slot: usize, sends: &[Send]) -> usize {
        let qp = self.qp(slot);
        let mut lists = Vec::from_iter(sends.iter().map(|send| match send.inline.as_deref() {
            None => gather_list(&send.sges),
            Some([]) => Vec::new(),
            Some(bytes) => gather_list(&[Sge {
                addr: bytes.as_ptr() as u64,
                len: bytes.len() as u32,
                lkey: 0,
            }]),
        }));
        let wrs = sends.iter().zip(&mut lists).map(|(send, list)| self.request(&qp, send, list));
        if let QpType::Driver(_) = qp.plan.kind {
            let destinations = sends.iter().filter_map(|send| send.to);
            let to = destinations.map(|(ah, qp_num, qkey)| Destination(self.ahs[ah], qp_num, qkey));
            let (wrs, to) = (Vec::from_iter(wrs), Vec::from_iter(to));
            let fit = |&count: &usize| {
                // SAFETY: see the module; each request has a destination.
                unsafe { stock_post_srd(qp.qp, count as c_int, wrs.as_ptr(), to.as_ptr()) == 0 }
            };
            return (1..=sends.len()).rfind(fit).unwrap_or(0);
        }
        // SAFETY: see the module; the lists outlive the call.
        post_chain(
            wrs.collect(),
            |wr| &mut wr.next,
            |wr, bad| unsafe { stock_post_send(qp.qp, wr, bad) },
        )
    }

    fn receive(&self, slot: Option<usize>, receives: &[(u64, Vec<Sge>)]) -> usize {
        let qp = slot.map_or(null_mut(), |slot| self.qp(slot).qp);
        let mut lists = Vec::from_iter(receives.iter().map(|(_, sges)| gather_list(sges)));
        let wrs = receives.iter().zip(&mut lists).map(|(&(wr_id, _), list)| ibv_recv_wr {
            wr_id,
            sg_list: list.as_mut_ptr(),
            num_sge: list.len() as c_int,
            ..Default::default()
        });
        // SAFETY: `Stock` keeps the objects alive, and the other pointers are to locals.
        post_chain(
            wrs.collect(),
            |wr| &mut wr.next,
            |wr, bad| unsafe { stock_post_recv(qp, self.srq, wr, bad) },
        )
    }

    fn poll(&self, slot: usize, max: usize) -> Vec<Completion> {
        let (cq, CqPlan { fields, general, .. }) = self.cqs[slot].unwrap();
        // Fresh entries, since mlx4 keeps old flags on a send with invalidate.
        let (mut wcs, mut stamps) = (vec![ibv_wc::default(); max], vec![0; max]);
        let (max, wc) = (max as c_int, wcs.as_mut_ptr());
        // SAFETY: see the module; both arrays hold `max`.
        let count = unsafe {
            match general && !fields.contains(WcFlags::TIMESTAMP) {
                true => stock_poll_cq(cq, max, wc),
                false => stock_poll_cq_ex(cq, fields.bits().into(), max, wc, stamps.as_mut_ptr()),
            }
        };
        wcs.truncate(count.try_into().expect("stock failed to poll"));
        // Stock mlx4 overlooks that the device carries into a stamp's upper bits a tick late.
        for stamp in stamps.iter_mut().filter(|stamp| self.is_mlx4 && **stamp as u16 == 0) {
            *stamp += 1 << 16;
        }
        // Stock gives zeroes for the fields that efa lacks, and we give none.
        let fields = if self.is_efa { fields - WcFlags::SL - WcFlags::PATH_BITS } else { fields };
        wcs.iter().zip(stamps).map(|(wc, stamp)| completion(wc, stamp, fields)).collect()
    }

    fn events(&self) -> Answer {
        let (mut fired, mut kinds) = (Vec::new(), Vec::new());
        let (mut cq, mut slot, mut event) = (null_mut(), null_mut(), ibv_async_event::default());
        // SAFETY: `Stock` keeps the objects alive, and the other pointers are to locals.
        unsafe {
            while ibv_get_cq_event(self.channel, &mut cq, &mut slot) == 0 {
                ibv_ack_cq_events(cq, 1);
                fired.push(slot as usize);
            }
            while ibv_get_async_event(self.context, &mut event) == 0 {
                ibv_ack_async_event(&mut event);
                kinds.push(event.event_type.0);
            }
        }
        Answer::Events(fired, kinds)
    }
}

impl Stack for Stock {
    fn keys(&self) -> (u32, u32) {
        // SAFETY: `Stock` keeps the objects alive, and the other pointers are to locals.
        unsafe { ((*self.mr).lkey, (*self.mr).rkey) }
    }

    fn run(&mut self, op: &Op) -> Answer {
        let only_state = |stock: &Self, slot, state| {
            stock.modify(slot, state, Default::default(), Mask::empty())
        };
        match *op {
            Op::CreateAh(route) => {
                // SAFETY: `Stock` keeps the objects alive, and the other pointers are to locals.
                self.ahs.push(made(unsafe { ibv_create_ah(self.pd, &mut address(&route)) }))
            }
            Op::CreateCq(slot, plan) => self.create_cq(slot, plan),
            Op::ResizeCq(slot, entries) => {
                // SAFETY: `Stock` keeps the objects alive, and the other pointers are to locals.
                done(unsafe { ibv_resize_cq(self.cq(slot), (entries + CQ_HEADROOM) as c_int) });
                // Stock mlx5 gives the marker's slot back only at its next poll.
                // SAFETY: `Stock` keeps the CQ alive, and a poll for no entry writes nothing.
                done(unsafe { stock_poll_cq(self.cq(slot), 0, null_mut()) });
            }
            Op::Arm { cq, solicited_only } => {
                // SAFETY: `Stock` keeps the objects alive, and the other pointers are to locals.
                done(unsafe { stock_arm(self.cq(cq), solicited_only.into()) })
            }
            Op::Poll { cq, max } => return Answer::Polled(self.poll(cq, max)),
            Op::CreateQp(slot, plan) => return Answer::Created(self.create_qp(slot, plan)),
            Op::Connect(slot, ref peer) => self.connect(slot, peer),
            Op::Flush(slot) => only_state(self, slot, ibv_qp_state::IBV_QPS_ERR),
            Op::Reset(slot) => {
                only_state(self, slot, ibv_qp_state::IBV_QPS_RESET);
                self.initialize(slot);
            }
            Op::DestroyQp(slot) => self.destroy_qp(slot),
            Op::Send(slot, ref sends) => return Answer::Posted(self.send(slot, sends)),
            Op::Receive(slot, ref receives) => return Answer::Posted(self.receive(slot, receives)),
            Op::ArmSrq(srq_limit) => {
                let mut attr = ibv_srq_attr { srq_limit, ..Default::default() };
                let mask = ibv_srq_attr_mask::IBV_SRQ_LIMIT.bits() as c_int;
                // SAFETY: `Stock` keeps the objects alive, and the other pointers are to locals.
                done(unsafe { ibv_modify_srq(self.srq, &mut attr, mask) });
            }
            Op::ReadEvents => return self.events(),
            // SAFETY: `Stock` keeps the objects alive, and the other pointers are to locals.
            Op::ReadClock(ago) => unsafe {
                let ticks = stock_read_clock(self.context);
                return Answer::Clock {
                    ticks,
                    wall_nanoseconds: stock_wall_time(self.context, ticks - ago),
                };
            },
        }
        Answer::Done
    }
}

/// Links requests, posts them and counts those before the first that was refused.
fn post_chain<T>(
    mut wrs: Vec<T>,
    next: impl Fn(&mut T) -> &mut *mut T,
    post: impl FnOnce(*mut T, &mut *mut T) -> c_int,
) -> usize {
    let first = wrs.as_mut_ptr();
    for (at, wr) in wrs.iter_mut().enumerate().rev().skip(1) {
        *next(wr) = first.wrapping_add(at + 1);
    }
    let mut bad = null_mut();
    match post(first, &mut bad) {
        0 => wrs.len(),
        _ => (bad.addr() - first.addr()) / mem::size_of::<T>(),
    }
}
