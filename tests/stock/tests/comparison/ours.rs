//! The script on one of our providers, through the public API.
#![allow(unsafe_code)] // Posting. The script's addresses are in the region, which outlives us.

use std::iter;
use std::ptr::NonNull;
use std::time::UNIX_EPOCH;

use verbs_core::kind::{Connected, Kind, RawPacket, Rc, Uc, Ud, Unconnected};
use verbs_core::provider::RecvEngine;
use verbs_core::state::Init;
use verbs_core::*;
use verbs_efa::Srd;
use verbs_sim::Simulator;

use crate::script::{self, *};

/// A provider, and how a plan becomes its own options.
pub(crate) trait Vendor: Provider {
    fn cq_options(plan: &CqPlan) -> Self::CqOptions;
    fn qp_options(plan: &QpPlan) -> Self::QpOptions;
}

type AnyCq<P> = Cq<P, WcFlags>;
type Connect<P, K> = fn(Qp<P, K, Init>, &Peer) -> Qp<P, K>;

enum Staged<P: Provider, K> {
    Init(Qp<P, K, Init>),
    Ready(Qp<P, K>),
}

/// A QP of any kind, in either state.
trait AnyQp<P: Provider> {
    fn handle(&self) -> &QpHandle;
    fn receives(&mut self) -> &mut RecvQueue<P>;
    fn send(&mut self, requests: &[Request<'_>]) -> usize;
    fn connect(self: Box<Self>, peer: &Peer) -> Box<dyn AnyQp<P>>;
    fn reset(self: Box<Self>, cqs: (&mut AnyCq<P>, Option<&mut AnyCq<P>>)) -> Box<dyn AnyQp<P>>;
}

impl<P: Provider, K: Kind> AnyQp<P> for (Staged<P, K>, Connect<P, K>) {
    fn handle(&self) -> &QpHandle {
        match &self.0 {
            Staged::Init(qp) => qp,
            Staged::Ready(qp) => qp,
        }
    }

    fn receives(&mut self) -> &mut RecvQueue<P> {
        match &mut self.0 {
            Staged::Init(qp) => qp.recv_queue(),
            Staged::Ready(qp) => qp.recv_queue(),
        }
    }

    fn send(&mut self, requests: &[Request<'_>]) -> usize {
        let Staged::Ready(qp) = &mut self.0 else { panic!("the QP is not connected") };
        let mut batch = qp.send_queue().batch();
        // SAFETY: the script's addresses are in the referee's memory, which is never freed.
        requests.iter().take_while(|&&request| fits(unsafe { batch.post(request) })).count()
    }

    fn connect(self: Box<Self>, peer: &Peer) -> Box<dyn AnyQp<P>> {
        let (Staged::Init(qp), connect) = *self else { panic!("the QP is connected") };
        Box::new((Staged::Ready(connect(qp, peer)), connect))
    }

    fn reset(self: Box<Self>, cqs: (&mut AnyCq<P>, Option<&mut AnyCq<P>>)) -> Box<dyn AnyQp<P>> {
        let (Staged::Ready(qp), connect) = *self else { panic!("the QP is not connected") };
        let qp = match cqs {
            (both, None) => qp.reset(both),
            (send, Some(receive)) => qp.reset((send, receive)),
        };
        Box::new((Staged::Init(qp.unwrap()), connect))
    }
}

fn fits(posted: Result<(), PostError>) -> bool {
    assert!(matches!(posted, Ok(()) | Err(PostError::QueueFull)), "{posted:?}");
    posted.is_ok()
}

fn connect<P: Provider, K: Connected>(qp: Qp<P, K, Init>, peer: &Peer) -> Qp<P, K> {
    let address = Address { lid: peer.route.lid, gid: peer.route.global.map(|to| to.destination) };
    let mut tuning = Tuning::default();
    (tuning.sl, tuning.rnr_retries) = (peer.route.sl, peer.rnr_retries);
    qp.connect_with(&Endpoint::new(address, peer.qp_num, peer.psn), &tuning).unwrap()
}

fn activate<P: Provider, K: Unconnected>(qp: Qp<P, K, Init>, _: &Peer) -> Qp<P, K> {
    qp.activate().unwrap()
}

/// Leaves the retries to the device unless they are limited, since not all can be told.
fn activate_srd<P: Provider>(qp: Qp<P, Srd, Init>, peer: &Peer) -> Qp<P, Srd> {
    let mut tuning = Tuning::default();
    tuning.rnr_retries = peer.rnr_retries;
    if peer.rnr_retries == 7 { qp.activate() } else { qp.activate_with(&tuning) }.unwrap()
}

struct Slot<P: Provider> {
    _flow: Option<Flow>,
    /// With a binding of it, for each request to adjust.
    window: Option<(Mw, Binding)>,
    qp: Box<dyn AnyQp<P>>,
    plan: QpPlan,
}

pub(crate) struct Ours<P: Provider> {
    pd: Pd<P>,
    mr: Mr,
    srq: Option<SharedSrq<P>>,
    channel: CompletionChannel,
    ahs: Vec<Ah>,
    qps: [Option<Slot<P>>; QPS],
    cqs: [Option<AnyCq<P>>; CQS],
}

impl<P: Vendor> Ours<P> {
    /// # Safety
    ///
    /// `memory` must stay valid, and be what the script's addresses point into.
    pub(crate) unsafe fn open(sim: &Simulator, memory: NonNull<[u8]>, access: Access) -> Self {
        let pd = Device::open(&sim.device_info()).unwrap().alloc_pd().unwrap();
        Self {
            // SAFETY: the script's addresses are in the referee's memory, which is never freed.
            mr: unsafe { pd.register_mr(memory.cast(), memory.len(), access) }.unwrap(),
            srq: (pd.device().attr().max_srq > 0)
                .then(|| pd.srq(SRQ_DEPTH).sges(SRQ_SGES).create_shared().unwrap()),
            channel: pd.device().completion_channel().unwrap(),
            pd,
            ahs: Vec::new(),
            qps: Default::default(),
            cqs: Default::default(),
        }
    }

    fn cq(&mut self, slot: usize) -> &mut AnyCq<P> {
        self.cqs[slot].as_mut().unwrap()
    }

    fn srq(&self) -> &SharedSrq<P> {
        self.srq.as_ref().unwrap()
    }

    fn qp(&mut self, slot: usize) -> &mut dyn AnyQp<P> {
        &mut *self.qps[slot].as_mut().unwrap().qp
    }

    fn create_cq(&mut self, slot: usize, plan: CqPlan) {
        self.cqs[slot] = None;
        let builder = self.pd.device().cq(plan.entries).options(P::cq_options(&plan));
        let builder = if plan.events { builder.channel(&self.channel) } else { builder };
        let builder =
            if plan.general { builder.general(plan.fields) } else { builder.wc_flags(plan.fields) };
        self.cqs[slot] = Some(builder.create().unwrap());
    }

    fn build<K: Kind>(&mut self, builder: QpBuilder<P, K>, plan: &QpPlan) -> Qp<P, K, Init> {
        let builder = if plan.srq { builder.srq(self.srq().handle()) } else { builder };
        builder
            .recv_cq(self.cq(plan.recv_cq).handle())
            .port(plan.port)
            .gid(GidChoice::Index(0))
            .psn(plan.psn)
            .send_depth(plan.send_depth)
            .recv_depth(plan.recv_depth)
            .send_sges(plan.send_sges)
            .recv_sges(plan.recv_sges)
            .max_inline(plan.inline)
            .max_tso_header(plan.tso_header)
            .options(P::qp_options(plan))
            .create()
            .unwrap()
    }

    fn create_qp(&mut self, slot: usize, plan: QpPlan) -> script::NewQp {
        fn boxed<P: Provider, K: Kind>(
            qp: Qp<P, K, Init>,
            connect: Connect<P, K>,
        ) -> Box<dyn AnyQp<P>> {
            Box::new((Staged::Init(qp), connect))
        }
        let (cq, mut flow) = (self.cq(plan.send_cq).handle(), None);
        let qp = match plan.kind {
            QpType::Rc => boxed::<P, Rc>(self.build(self.pd.rc_qp(cq), &plan), connect),
            QpType::Uc => boxed::<P, Uc>(self.build(self.pd.uc_qp(cq), &plan), connect),
            QpType::Ud => boxed::<P, Ud>(self.build(self.pd.ud_qp(cq, QKEY), &plan), activate),
            QpType::Driver(_) => {
                boxed(self.build(self.pd.datagram_qp(cq, QKEY), &plan), activate_srd)
            }
            _ => {
                let qp = self.build(self.pd.raw_packet_qp(cq), &plan);
                flow = Some(qp.add_flow(&FlowRule::to_mac(MAC)).unwrap());
                boxed::<P, RawPacket>(qp, activate)
            }
        };
        let window = match self.pd.alloc_mw() {
            Err(error) if error.kind() == ErrorKind::Unsupported => None,
            window => Some(window.unwrap()),
        };
        let window = window.map(|mut window| {
            let binding = window.binding(qp.handle(), &self.mr, .., Access::REMOTE);
            (window, binding)
        });
        let window_key = window.as_ref().map_or(0, |(_, binding)| binding.old_rkey);
        let (number, caps) = (qp.handle().number(), *qp.handle().caps());
        self.qps[slot] = Some(Slot { _flow: flow, window, qp, plan });
        let (send_depth, recv_depth) = (caps.max_send_wr, caps.max_recv_wr);
        script::NewQp { number, window_key, inline: caps.max_inline_data, send_depth, recv_depth }
    }

    fn reset(&mut self, at: usize) {
        let mut slot = self.qps[at].take().unwrap();
        let cqs = match self.cqs.get_disjoint_mut([slot.plan.send_cq, slot.plan.recv_cq]) {
            Ok([send, receive]) => (send.as_mut().unwrap(), receive.as_mut()),
            Err(_) => (self.cq(slot.plan.send_cq), None),
        };
        slot.qp = slot.qp.reset(cqs);
        self.qps[at] = Some(slot);
    }

    /// A QP is destroyed only when its CQs have been polled.
    fn destroy_qp(&mut self, slot: usize) {
        let plan = self.qps[slot].take().unwrap().plan;
        for cq in [plan.recv_cq, plan.send_cq] {
            self.poll(cq, 0);
        }
    }

    fn send(&mut self, slot: usize, sends: &[script::Send]) -> usize {
        let slot = self.qps[slot].as_mut().unwrap();
        let bindings = Vec::from_iter(sends.iter().map(|send| {
            let mut binding = slot.window.as_ref()?.1;
            if let Verb::Bind { rkey, ref range, access } = send.verb {
                binding.window = Remote { rkey, ..binding.window.offset(range.start as u64) };
                (binding.len, binding.access) = (range.len() as u64, access);
            }
            Some(binding)
        }));
        let requests =
            sends.iter().zip(&bindings).map(|(send, binding)| request(send, binding, &self.ahs));
        slot.qp.send(&Vec::from_iter(requests))
    }

    fn poll(&mut self, slot: usize, max: usize) -> Vec<script::Completion> {
        let (cq, mut polled) = (self.cq(slot), Vec::new());
        cq.poll(max, |entry| polled.push(completion(entry))).unwrap();
        polled
    }

    fn events(&mut self) -> Answer {
        let slot_of =
            |id| self.cqs.iter().position(|cq| cq.as_ref().is_some_and(|cq| cq.id() == id));
        let fired = iter::from_fn(|| self.channel.try_next().unwrap()).filter_map(slot_of);
        let events = self.pd.device().events().unwrap();
        let kinds = iter::from_fn(|| events.try_next().unwrap()).map(|event| event.code());
        Answer::Events(fired.collect(), kinds.collect())
    }

    fn clock(&self, ago: u64) -> Answer {
        let clock = self.pd.device().clock().unwrap();
        let ticks = clock.now().unwrap();
        let since_1970 =
            clock.wall_time(ticks - ago).map(|time| time.duration_since(UNIX_EPOCH).unwrap());
        Answer::Clock { ticks, wall_nanoseconds: since_1970.unwrap_or_default().as_nanos() as u64 }
    }
}

impl<P: Vendor> Stack for Ours<P> {
    fn keys(&self) -> (u32, u32) {
        (self.mr.lkey(), self.mr.remote().rkey)
    }

    fn run(&mut self, op: &Op) -> Answer {
        match *op {
            Op::CreateAh(route) => self.ahs.push(self.pd.create_ah(&route).unwrap()),
            Op::CreateCq(slot, plan) => self.create_cq(slot, plan),
            Op::ResizeCq(slot, entries) => self.cq(slot).resize(entries).unwrap(),
            Op::Arm { cq, solicited_only: false } => self.cq(cq).arm().unwrap(),
            Op::Arm { cq, solicited_only: true } => self.cq(cq).arm_solicited().unwrap(),
            Op::Poll { cq, max } => return Answer::Polled(self.poll(cq, max)),
            Op::CreateQp(slot, plan) => return Answer::Created(self.create_qp(slot, plan)),
            Op::Connect(at, ref peer) => {
                self.qps[at] =
                    self.qps[at].take().map(|slot| Slot { qp: slot.qp.connect(peer), ..slot });
            }
            Op::Flush(slot) => self.qp(slot).handle().flush().unwrap(),
            Op::Reset(slot) => self.reset(slot),
            Op::DestroyQp(slot) => self.destroy_qp(slot),
            Op::Send(slot, ref sends) => return Answer::Posted(self.send(slot, sends)),
            Op::Receive(Some(slot), ref receives) => {
                return receive(&mut self.qp(slot).receives().batch(), receives);
            }
            Op::Receive(None, ref receives) => {
                return self.srq().batch(|batch| receive(batch, receives));
            }
            Op::ArmSrq(limit) => self.srq().handle().arm(limit).unwrap(),
            Op::ReadEvents => return self.events(),
            Op::ReadClock(ago) => return self.clock(ago),
        }
        Answer::Done
    }
}

fn receive(batch: &mut RecvBatch<'_, impl RecvEngine>, receives: &[(u64, Vec<Sge>)]) -> Answer {
    // SAFETY: the script's addresses are in the referee's memory, which is never freed.
    let posted =
        receives.iter().take_while(|(wr_id, sges)| fits(unsafe { batch.post(*wr_id, sges) }));
    Answer::Posted(posted.count())
}

fn request<'a>(send: &'a script::Send, binding: &'a Option<Binding>, ahs: &'a [Ah]) -> Request<'a> {
    let (id, sges) = (send.wr_id, &send.sges[..]);
    let payload = send.inline.as_deref().map_or(Payload::Gather(sges), Payload::Inline);
    let mut request = match send.verb {
        Verb::Send => Request::send(id, payload),
        Verb::SendWithImm(imm) => Request::send_with_imm(id, payload, imm),
        Verb::SendWithInvalidate(rkey) => Request::send_with_invalidate(id, payload, rkey),
        Verb::Write(to) => Request::write(id, payload, to),
        Verb::WriteWithImm(to, imm) => Request::write_with_imm(id, payload, to, imm),
        Verb::Read(from) => Request::read(id, sges, from),
        Verb::CompareSwap(at, expected, new) => {
            Request::compare_swap(id, &sges[0], at, expected, new)
        }
        Verb::FetchAdd(at, addend) => Request::fetch_add(id, &sges[0], at, addend),
        Verb::Bind { .. } => Request::bind(id, binding.as_ref().unwrap()),
        Verb::Invalidate(rkey) => Request::invalidate(id, rkey),
        Verb::Tso { ref header, mss } => Request::tso(id, header, mss, sges),
    };
    let changes: [(bool, fn(_) -> _); _] = [
        (!send.signaled, Request::unsignaled),
        (send.solicited, Request::solicited),
        (send.fenced, Request::fenced),
        (send.checksum, Request::with_checksum),
    ];
    for (wanted, change) in changes {
        request = if wanted { change(request) } else { request };
    }
    send.to.map_or(request, |(ah, qp_num, qkey)| {
        request.to(Destination { ah: &ahs[ah], qp_num, qkey })
    })
}

fn completion(entry: Result<&verbs_core::Completion<WcFlags>, Failure>) -> script::Completion {
    let wc = match entry {
        Ok(wc) => wc,
        Err(failure) => {
            let result = Err((failure.status(), failure.vendor_error()));
            return script::Completion {
                wr_id: failure.wr_id(),
                qp_num: Some(failure.qp_num()),
                result,
            };
        }
    };
    let success = Success {
        opcode: wc.opcode(),
        byte_len: wc.byte_len(),
        imm: wc.imm(),
        invalidated: wc.invalidated_rkey(),
        timestamp: wc.timestamp(),
        source: Source {
            has_grh: wc.has_grh(),
            checksum_ok: wc.checksum_ok(),
            qp_num: wc.src_qp(),
            lid: wc.slid(),
            sl: wc.sl(),
            path_bits: wc.path_bits(),
        },
    };
    script::Completion { wr_id: wc.wr_id(), qp_num: wc.qp_num(), result: Ok(success) }
}
