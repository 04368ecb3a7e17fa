//! The comparison for efa, which has datagrams only.

use std::env;
use std::mem::offset_of;

use fastrand::Rng;
use verbs_abi::linux::v7_2::{efa_ibv_create_cq, ib_uverbs_write_cmds as Command};
use verbs_core::kind::Kind;
use verbs_core::{Access, Gid, GlobalRoute, Opcode, QpType, Route, Status, WcFlags};
use verbs_efa::{Efa, Srd};
use verbs_sim::{Config, Efa as Model, Trace};

use crate::assert_covers;
use crate::director::GIDS;
use crate::ours::Vendor;
use crate::referee::{Card, Referee, Setup};
use crate::script::*;
use crate::traffic::{self, Queue, Traffic};

/// Enough for all the queues together.
const CQ_ENTRIES: u32 = 2000;
const ROUTES: usize = 3;
/// The number of the CQ in slot 0, which stock always polls with `ibv_poll_cq`.
const FIRST_CQ: u32 = 0x80;

const COVERAGE: &[&str] = &[
    "sq wrap",
    "rq wrap",
    "cq wrap",
    "full queue",
    "completion event",
    "read",
    "reset",
    "Send",
    "Recv",
    "Flushed",
    "LocalLength",
    "LocalProtection",
    "RemoteAccess",
    "RemoteInvalidRequest",
    "RemoteAborted",
    "NoRemoteQp",
    "RnrRetriesExceeded",
    "ResponseTimeout",
];

impl Vendor for Efa {
    fn cq_options(_: &CqPlan) {}

    fn qp_options(_: &QpPlan) -> verbs_efa::QpOptions {
        Default::default()
    }
}

/// Takes request ids and the CQE's size out of the trace. docs/simulator.md says why.
pub(crate) fn masked(entry: Trace) -> Option<Trace> {
    Some(match entry {
        Trace::Command { number, mut driver_request } => {
            match Command(number) {
                Command::IB_USER_VERBS_CMD_CREATE_CQ => {
                    driver_request[offset_of!(efa_ibv_create_cq, cq_entry_size)] = 0
                }
                Command::IB_USER_VERBS_CMD_GET_CONTEXT | Command::IB_USER_VERBS_CMD_CREATE_QP => {}
                _ => return None,
            }
            // A driver reads missing bytes as zeroes.
            while driver_request.pop_if(|byte| *byte == 0).is_some() {}
            Trace::Command { number, driver_request }
        }
        Trace::Send { qp_num, mut wqe, .. } => {
            wqe[..2].fill(0);
            Trace::Send { qp_num, index: 0, wqe }
        }
        Trace::Receive { qp_num, scatter, .. } => Trace::Receive { qp_num, index: 0, scatter },
        // Stock's getters skip the doorbell after a poll that empties the CQ.
        Trace::Record { kind: "cq", number, .. } if number != FIRST_CQ => return None,
        other => other,
    })
}

/// Takes out what some releases of stock cannot say.
pub(crate) fn even_out(completions: &mut [Completion], one_ring: bool) {
    const BAD_ADDRESS: u32 = 7;
    const UNREACHABLE: u32 = 15;
    for completion in completions.iter_mut() {
        match &mut completion.result {
            Ok(done) if done.opcode == Opcode::Read => {
                (done.opcode, done.byte_len) = (Opcode::Send, None)
            }
            Err((status @ Status::General, BAD_ADDRESS)) => *status = Status::RemoteAccess,
            Err((status @ Status::General, UNREACHABLE)) => *status = Status::ResponseTimeout,
            _ => {}
        }
    }
    if !one_ring {
        completions.sort_by_key(|completion| completion.wr_id);
    }
}

/// What the device and its kernel have.
#[derive(Clone, Copy)]
struct Device {
    rings: u16,
    reads: bool,
    /// Writes, events and the ioctl.
    current: bool,
}

const CURRENT: Device = Device { rings: 1, reads: true, current: true };

struct Slot {
    queue: Queue,
    sent: usize,
    /// Whether it was put in the error state, where stock takes no requests.
    flushed: bool,
}

/// Slots 0 and 1 hold SRD QPs on CQ 0 that never fail, so that their counters wrap. The other
/// pairs come and go, and some of what is posted to them is wrong.
struct Director {
    referee: Referee,
    device: Device,
    /// What the sends may ask of their peer.
    access: Access,
    random: Rng,
    traffic: Traffic,
    slots: [Option<Slot>; QPS],
}

impl Director {
    fn new(device: Device, seed: u64) -> Self {
        let Device { rings, reads, current } = device;
        let model = Model::default().sub_cqs(rings).reads(reads).writes(current).events(current);
        let mut access = Access::empty();
        access.set(Access::REMOTE_READ, reads);
        access.set(Access::REMOTE_WRITE, current);
        let setup = Setup {
            config: Config::with_driver("sim:efa", model).ioctl(current),
            card: Card::Efa { one_ring: rings == 1, access },
            raw_packets: false,
            inline_delivery: false,
        };
        let referee = Referee::new::<Efa>(setup, &traffic::contents());
        access.set(Access::REMOTE_WRITE, referee.stock_has_srd_writes);
        let mut random = Rng::with_seed(seed);
        let traffic = Traffic::new(random.fork(), referee.region(), false, ROUTES);
        let mut director =
            Self { referee, device, access, random, traffic, slots: Default::default() };
        for nth in 0..ROUTES {
            director.referee.run(Op::CreateAh(route(u128::from(nth == ROUTES - 1))));
        }
        (0..CQS).for_each(|slot| director.create_cq(slot));
        (0..QPS / 2).for_each(|pair| director.create_pair(pair));
        director
    }

    fn run_until(mut self, operations: usize) -> Referee {
        while self.referee.operations < operations {
            self.act();
        }
        self.referee
    }

    fn act(&mut self) {
        let (cq, pair) = (self.random.usize(..CQS), self.random.usize(1..QPS / 2));
        let slot = if self.random.u8(..3) == 0 { 0 } else { self.random.usize(..QPS) };
        match self.random.u32(..10_000) {
            0..3500 => self.send(slot),
            3500..6300 => self.receive(slot ^ 1),
            6300..9400 => {
                let max = self.random.usize(1..80);
                self.poll(cq, (self.device.rings == 1).then_some(max));
            }
            9400..9600 if self.device.current => {
                self.referee.run(Op::Arm { cq, solicited_only: false });
            }
            9600..9800 => drop(self.referee.run(Op::ReadEvents)),
            9800..9810 => self.flush(2 * pair),
            9810..9815 => self.replace_cqs(),
            9815..9835 => self.renew(pair),
            9835.. if (2 * pair..2 * pair + 2).any(|slot| self.slot(slot).queue.failed) => {
                self.renew(pair)
            }
            _ => {}
        }
    }

    fn slot(&mut self, slot: usize) -> &mut Slot {
        self.slots[slot].as_mut().unwrap()
    }

    fn note(&mut self, what: &str) {
        *self.referee.coverage.entry(what.into()).or_default() += 1;
    }

    fn send(&mut self, slot: usize) {
        let [ours, peer] = [slot, slot ^ 1].map(|slot| self.slots[slot].as_ref().unwrap());
        if ours.flushed {
            return;
        }
        let sends = self.traffic.efa_sends(slot, &ours.queue.plan, &peer.queue, self.access);
        let Answer::Posted(count) = self.referee.run(Op::Send(slot, sends.clone())) else {
            unreachable!()
        };
        self.slot(slot).sent += count;
        for _ in sends[..count].iter().filter(|send| matches!(send.verb, Verb::Read(_))) {
            self.note("read");
        }
    }

    fn receive(&mut self, slot: usize) {
        if !self.slot(slot).flushed {
            let max_sges = self.slot(slot).queue.plan.recv_sges;
            self.referee.run(Op::Receive(Some(slot), self.traffic.receives(slot, max_sges)));
        }
    }

    /// Without a `max`, takes all that is waiting.
    fn poll(&mut self, cq: usize, max: Option<usize>) {
        let max = max.unwrap_or(CQ_ENTRIES as usize);
        let Answer::Polled(completions) = self.referee.run(Op::Poll { cq, max }) else {
            unreachable!()
        };
        for completion in completions {
            let ends_the_qp = [Status::LocalLength, Status::LocalProtection, Status::Flushed];
            if completion.result.is_err_and(|(status, _)| ends_the_qp.contains(&status)) {
                self.slot(Traffic::slot_of(completion.wr_id)).queue.failed = true;
            }
        }
    }

    /// Stock leaves the completions of a QP in its CQs when it destroys or resets it.
    fn drain(&mut self) {
        (0..CQS).for_each(|cq| self.poll(cq, None));
    }

    fn flush(&mut self, slot: usize) {
        self.referee.run(Op::Flush(slot));
        self.slot(slot).flushed = true;
    }

    fn destroy(&mut self, slot: usize) {
        self.drain();
        self.referee.run(Op::DestroyQp(slot));
    }

    fn create_cq(&mut self, slot: usize) {
        let any = WcFlags::from_bits_truncate(self.random.u32(..)) - WcFlags::TIMESTAMP;
        let plan = CqPlan {
            entries: CQ_ENTRIES,
            fields: if self.random.u8(..4) == 0 { WcFlags::STANDARD } else { any },
            general: slot == 0 || self.random.bool(),
            wide: false,
            events: self.device.current,
        };
        self.referee.run(Op::CreateCq(slot, plan));
    }

    fn replace_cqs(&mut self) {
        (2..QPS).for_each(|slot| self.destroy(slot));
        (1..CQS).for_each(|slot| self.create_cq(slot));
        (1..QPS / 2).for_each(|pair| self.create_pair(pair));
    }

    fn renew(&mut self, pair: usize) {
        let slots = [2 * pair, 2 * pair + 1];
        // At a reset, stock keeps its send ring's phase, and loses the ids that are in flight.
        let even_lap =
            |slot: &Slot| (slot.sent / slot.queue.qp.send_depth as usize).is_multiple_of(2);
        if !slots.iter().all(|&slot| even_lap(self.slot(slot))) {
            slots.iter().for_each(|&slot| self.destroy(slot));
            return self.create_pair(pair);
        }
        slots.iter().for_each(|&slot| self.flush(slot));
        self.drain();
        for slot in slots {
            self.referee.run(Op::Reset(slot));
            let Queue { plan, qp, .. } = self.slot(slot).queue;
            self.slots[slot] = Some(Slot { queue: Queue::new(plan, qp), sent: 0, flushed: false });
        }
        self.note("reset");
        self.activate(pair);
    }

    fn create_pair(&mut self, pair: usize) {
        let (steady, random) = (pair == 0, &mut self.random.fork());
        let kind = if steady || random.u8(..3) > 0 { Srd::TYPE } else { QpType::Ud };
        let cqs = if steady { 0..1 } else { 0..CQS };
        for slot in [2 * pair, 2 * pair + 1] {
            let plan = QpPlan {
                kind,
                port: 1,
                send_cq: random.usize(cqs.clone()),
                recv_cq: random.usize(cqs.clone()),
                srq: false,
                send_depth: if steady { 60 } else { random.u32(1..40) },
                recv_depth: if steady { 60 } else { random.u32(1..40) },
                send_sges: random.u32(1..=2),
                recv_sges: random.u32(1..=3),
                inline: if steady { 32 } else { random.u32(..=32) },
                tso_header: 0,
                inline_receive: 0,
                inline_responses: false,
                psn: random.u32(..1 << 24),
            };
            let Answer::Created(qp) = self.referee.run(Op::CreateQp(slot, plan)) else {
                unreachable!()
            };
            self.slots[slot] = Some(Slot { queue: Queue::new(plan, qp), sent: 0, flushed: false });
        }
        self.activate(pair);
    }

    fn activate(&mut self, pair: usize) {
        for slot in [2 * pair, 2 * pair + 1] {
            let patient = pair == 0 || !self.device.reads || self.random.u8(..4) > 0;
            let rnr_retries = if patient { 7 } else { 1 };
            // Receives may be posted before a QP is ready for them.
            self.receive(slot);
            let peer = Peer { qp_num: 0, psn: 0, route: route(0), rnr_retries };
            self.referee.run(Op::Connect(slot, peer));
        }
    }
}

/// To the device's own GID, or to one so far beyond it.
fn route(beyond: u128) -> Route {
    Route::new(1, 0, Some(GlobalRoute::new(0, Gid((GIDS[0] + beyond).to_be_bytes()))))
}

/// `STOCK_HAS_WRITES` says that the library is new enough to be held to RDMA write too.
fn assert_agrees(seed: u64, operations: usize) {
    let referee = Director::new(CURRENT, seed).run_until(operations);
    assert_covers(&referee, COVERAGE);
    if referee.stock_has_srd_writes || env::var_os("STOCK_HAS_WRITES").is_some() {
        assert_covers(&referee, &["Write", "RecvWriteWithImm"]);
    }
}

#[test]
fn agrees() {
    assert_agrees(21, 100_000);
}

#[test]
fn agrees_with_several_rings_in_a_cq_and_on_older_devices() {
    Director::new(Device { rings: 2, ..CURRENT }, 22).run_until(15_000);
    Director::new(Device { rings: 3, reads: true, current: false }, 23).run_until(10_000);
    Director::new(Device { rings: 1, reads: false, current: false }, 24).run_until(5_000);
}

#[test]
#[ignore = "takes minutes"]
fn agrees_for_a_million_operations() {
    assert_agrees(25, 1_000_000);
    Director::new(Device { rings: 2, ..CURRENT }, 26).run_until(200_000);
}

#[test]
#[should_panic = "traces differ"]
fn one_wrong_bit_is_noticed() {
    let mut director = Director::new(CURRENT, 27);
    director.referee.sabotage = Some(500);
    director.run_until(2_000);
}
