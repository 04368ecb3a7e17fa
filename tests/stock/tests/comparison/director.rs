//! Makes up the operations: which QPs and CQs live, and what is done to them next.

use fastrand::Rng;
use verbs_core::{Gid, GlobalRoute, QpType, Route, WcFlags};

use crate::referee::Referee;
use crate::script::*;
use crate::traffic::{Queue, Traffic};

/// Enough for all the queues together.
const CQ_ENTRIES: u32 = 2000;
const ROUTES: usize = 16;
/// The simulated ports' first GIDs.
pub(crate) const GIDS: [u128; 2] =
    [0xfe80 << 112 | 0x0200_0000_0000_0001, 0xfe80 << 112 | 0xff_fe00_0002];

/// Slots 0 and 1 hold a pair of QPs on CQ 0 that never fails, so that its counters wrap.
/// The other pairs come and go, and some of what is posted to them is wrong.
pub(crate) struct Director {
    pub(crate) referee: Referee,
    random: Rng,
    traffic: Traffic,
    cqs: Vec<CqPlan>,
    queues: [Option<Queue>; QPS],
}

impl Director {
    pub(crate) fn new(referee: Referee, seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let traffic =
            Traffic::new(random.fork(), referee.region(), referee.setup.is_mlx5(), ROUTES);
        let mut director =
            Self { referee, random, traffic, cqs: Vec::new(), queues: Default::default() };
        for nth in 0..ROUTES {
            let route = director.any_route(nth as u8 % 2 + 1);
            director.referee.run(Op::CreateAh(route));
        }
        director.cqs = (0..CQS).map(|slot| director.create_cq(slot)).collect();
        (0..QPS / 2).for_each(|pair| director.create_pair(pair));
        director
    }

    pub(crate) fn run_until(&mut self, operations: usize) {
        while self.referee.operations < operations {
            self.act();
        }
    }

    fn act(&mut self) {
        let (cq, pair) = (self.random.usize(..CQS), self.random.usize(1..QPS / 2));
        let slot = if self.random.u8(..3) == 0 { 0 } else { self.random.usize(..QPS) };
        let op = match self.random.u32(..10_000) {
            0..3500 => return self.send(slot),
            3500..6300 => return self.receive(slot ^ 1),
            6300..9300 => {
                let max = self.random.usize(1..80);
                self.poll(cq, max);
                return;
            }
            9300..9500 => Op::Arm { cq, solicited_only: self.random.bool() },
            9500..9700 => Op::ReadEvents,
            9700..9730 => Op::ReadClock(self.random.u64(..1 << 30)),
            9730..9750 => Op::ArmSrq(self.random.u32(..SRQ_DEPTH)),
            9750..9760 => Op::ResizeCq(cq, self.random.u32(CQ_ENTRIES..4 * CQ_ENTRIES)),
            9760..9770 => Op::Flush(2 * pair),
            9770..9780 => return self.replace_cqs(),
            9780..9800 => return self.renew(pair),
            _ if (2 * pair..2 * pair + 2).any(|slot| self.queue(slot).failed) => {
                return self.renew(pair);
            }
            _ => return,
        };
        self.referee.run(op);
    }

    fn queue(&mut self, slot: usize) -> &mut Queue {
        self.queues[slot].as_mut().unwrap()
    }

    fn send(&mut self, slot: usize) {
        let [queue, peer] = self
            .queues
            .get_disjoint_mut([slot, slot ^ 1])
            .unwrap()
            .map(|queue| queue.as_mut().unwrap());
        let next_block = self.referee.next_block.get(&queue.qp.number).copied().unwrap_or(0);
        let sends = self.traffic.sends(slot, queue, peer, next_block);
        let Answer::Posted(count) = self.referee.run(Op::Send(slot, sends.clone())) else {
            unreachable!()
        };
        sends[..count].iter().for_each(|send| queue.note(send));
    }

    fn receive(&mut self, slot: usize) {
        let plan = self.queue(slot).plan;
        let receives =
            self.traffic.receives(slot, if plan.srq { SRQ_SGES } else { plan.recv_sges });
        self.referee.run(Op::Receive((!plan.srq).then_some(slot), receives));
    }

    /// Returns how many completions there were.
    fn poll(&mut self, cq: usize, max: usize) -> usize {
        let Answer::Polled(completions) = self.referee.run(Op::Poll { cq, max }) else {
            unreachable!()
        };
        for failed in completions.iter().filter(|completion| completion.result.is_err()) {
            self.queue(Traffic::slot_of(failed.wr_id)).failed = true;
        }
        completions.len()
    }

    /// Resets or destroys a QP. We flush one that has an SRQ, and give back the receives that wait
    /// in its CQ, which stock loses. So both flush it and empty that CQ first.
    fn stop(&mut self, slot: usize, how: fn(usize) -> Op) {
        let plan = self.queue(slot).plan;
        if plan.srq {
            self.referee.run(Op::Flush(slot));
            while self.poll(plan.recv_cq, 64) != 0 {}
        }
        self.referee.run(how(slot));
    }

    fn create_cq(&mut self, slot: usize) -> CqPlan {
        let mlx5 = self.referee.setup.is_mlx5();
        let mut fields = match self.random.u8(..4) {
            0 => WcFlags::STANDARD,
            _ => WcFlags::from_bits_truncate(self.random.u32(..)),
        };
        if fields.contains(WcFlags::TIMESTAMP) && !mlx5 {
            fields -= WcFlags::SLID | WcFlags::SL;
        }
        let plan = CqPlan {
            entries: CQ_ENTRIES,
            fields,
            general: self.random.bool(),
            wide: mlx5 && self.random.bool(),
            events: true,
        };
        self.referee.run(Op::CreateCq(slot, plan));
        plan
    }

    fn replace_cqs(&mut self) {
        (2..QPS).for_each(|slot| self.stop(slot, Op::DestroyQp));
        (1..CQS).for_each(|slot| self.cqs[slot] = self.create_cq(slot));
        (1..QPS / 2).for_each(|pair| self.create_pair(pair));
    }

    fn renew(&mut self, pair: usize) {
        let slots = [2 * pair, 2 * pair + 1];
        // A window that may be bound belongs to the QP's old life, and so does stock's fence.
        if self.random.bool() || slots.iter().any(|&slot| self.queue(slot).used_window) {
            slots.iter().for_each(|&slot| self.stop(slot, Op::DestroyQp));
            return self.create_pair(pair);
        }
        for slot in slots {
            self.stop(slot, Op::Reset);
            let Queue { plan, qp, .. } = *self.queue(slot);
            self.queues[slot] = Some(Queue::new(plan, qp));
        }
        self.connect(pair);
    }

    fn create_pair(&mut self, pair: usize) {
        let kinds = [QpType::Rc, QpType::Rc, QpType::Uc, QpType::Ud, QpType::RawPacket];
        let kinds = &kinds[..kinds.len() - usize::from(!self.referee.setup.raw_packets)];
        let kind = if pair == 0 { QpType::Rc } else { *self.random.choice(kinds).unwrap() };
        let port = if kind == QpType::RawPacket { 2 } else { self.random.u8(1..=2) };
        for slot in [2 * pair, 2 * pair + 1] {
            let plan = self.any_qp(kind, port, pair == 0);
            let Answer::Created(qp) = self.referee.run(Op::CreateQp(slot, plan)) else {
                unreachable!()
            };
            self.queues[slot] = Some(Queue::new(plan, qp));
        }
        self.connect(pair);
    }

    fn any_qp(&mut self, kind: QpType, port: u8, steady: bool) -> QpPlan {
        let (random, setup) = (&mut self.random, &self.referee.setup);
        let cqs = if steady { 0..1 } else { 0..CQS };
        let send_cq = random.usize(cqs.clone());
        let srq = !steady && kind != QpType::RawPacket && random.u8(..4) == 0;
        let small = !steady && random.bool();
        let delivers =
            setup.inline_delivery && (setup.is_mlx5() || !srq) && (steady || random.bool());
        QpPlan {
            kind,
            port,
            send_cq,
            recv_cq: random.usize(cqs),
            srq,
            send_depth: if steady { 60 } else { random.u32(8..32) },
            recv_depth: if steady { 60 } else { random.u32(1..32) },
            send_sges: if small { 1 } else { random.u32(1..12) },
            recv_sges: random.u32(1..7),
            inline: if small { 20 } else { random.u32(20..330) },
            tso_header: if kind == QpType::RawPacket && (setup.is_mlx5() || random.bool()) {
                80
            } else {
                0
            },
            // Below the size of the scatter list, stock names that size and we the one asked for.
            inline_receive: if delivers { random.u32(65..=512) } else { 0 },
            // Stock before 64 copies a response from the wrong half of a wide entry.
            inline_responses: delivers && !self.cqs[send_cq].wide && random.bool(),
            psn: random.u32(..1 << 24),
        }
    }

    fn connect(&mut self, pair: usize) {
        for slot in [2 * pair, 2 * pair + 1] {
            let Queue { plan, qp, .. } = *self.queue(slot ^ 1);
            let mut route = self.any_route(plan.port);
            (route.path_bits, route.static_rate) = (0, 0);
            let rnr_retries = if pair == 0 || self.random.u8(..8) > 0 { 7 } else { 1 };
            // Receives may be posted before a QP is ready for them.
            self.receive(slot);
            self.referee.run(Op::Connect(
                slot,
                Peer { qp_num: qp.number, psn: plan.psn, route, rnr_retries },
            ));
        }
    }

    fn any_route(&mut self, port: u8) -> Route {
        let random = &mut self.random;
        let mut global =
            GlobalRoute::new(random.u8(..port), Gid(GIDS[usize::from(port) - 1].to_be_bytes()));
        (global.hop_limit, global.traffic_class) = (random.u8(..), random.u8(..));
        // Without a flow label, stock mlx5 picks a UDP port at random.
        global.flow_label = random.u32(1..1 << 20);
        let ethernet = port == 2;
        let lid = if ethernet { 0 } else { random.u16(4..8) };
        let mut route = Route::new(port, lid, (ethernet || random.bool()).then_some(global));
        route.sl = random.u8(..if ethernet { 8 } else { 16 });
        route.path_bits = if ethernet { 0 } else { random.u8(..4) };
        route.static_rate = *random.choice(&[0, 2, 7, 16]).unwrap();
        route
    }
}
