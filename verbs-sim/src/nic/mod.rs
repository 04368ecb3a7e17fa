//! The part of a NIC that every vendor has: transport, protection and the wire.
//!
//! Both ends of a connection are under one lock, so a request is carried out whole, with its
//! acknowledgement, before the next is taken up.

mod addresses;
mod bus;
mod clock;
mod cq;
mod dynamic;
mod forgery;
mod keys;
mod lockstep;
mod offload;
mod own;
mod paging;
mod port;
mod qp;
mod region;
mod reliable_datagram;
mod requester;
mod responder;
mod rings;
mod steering;
mod switch;
mod traffic;
mod unconnected;
mod work;

use std::collections::HashMap;

pub use bus::Bus;
pub(crate) use clock::FIRST_TICK;
pub(crate) use cq::Cq;
pub use keys::Access;
pub(crate) use own::OwnAddresses;
pub use paging::{Faulting, PageFault};
pub(crate) use port::{GRH_LEN, MTU, SUBNET_TIMEOUT};
pub use port::{GidEntry, GlobalRoute, Path, Port};
pub(crate) use qp::{Qp, Srq};
pub use qp::{QpAttributes, QpLinks, QpState, QpType};
pub use region::{Region, Remap, Translation};
pub use rings::{Arming, Broken, CompletionRing, Doorbell, QpRings, ReceiveRing, SendRing};
pub(crate) use steering::{Flow, Membership, Selector};
pub(crate) use switch::{Alone, Peers};
pub(crate) use unconnected::MANAGER_LID;
pub use unconnected::Outgoing;
pub use work::*;

use crate::driver::Profile;
use crate::table::Table;
use crate::verbs::ibv_event_type;
use crate::{Trace, Violation};

/// The most QPs, CQs, SRQs or PDs, unless a model has fewer.
pub(crate) const MAX_OBJECTS: u32 = 1 << 16;
pub(crate) const MAX_MESSAGE: usize = 1 << 30;

/// How retry timers behave.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Timers {
    Expired,
    Real,
}

/// Something that has events.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    /// A completion queue.
    Cq(u32),
    /// A queue pair.
    Qp(u32),
    /// A shared receive queue.
    Srq(u32),
}

/// An interrupt, for the kernel to pass on.
#[derive(Clone, Copy, Debug)]
pub enum Event {
    /// An armed CQ has a completion.
    Completion {
        /// Its number.
        cq: u32,
    },
    /// Something happened to an object.
    Async(Source, ibv_event_type),
}

pub(crate) struct Nic {
    pub(crate) profile: Profile,
    pub(crate) own: OwnAddresses,
    pub(crate) keys: keys::Keys,
    pub(crate) traffic: traffic::Traffic,
    pub(crate) addresses: addresses::Addresses,
    pub(crate) cqs: Table<Cq>,
    pub(crate) qps: Table<Qp>,
    pub(crate) srqs: Table<Srq>,
    pub(crate) steering: steering::Steering,
    pub(crate) clock: clock::Clock,
    pub(crate) events: Vec<Event>,
    pub(crate) page_faults: paging::PageFaults,
    pub(crate) violations: Vec<Violation>,
    pub(crate) capture: Option<Vec<Vec<u8>>>,
    /// Present on a card: what has left its ports for the firmware to pass on. A card sees every
    /// doorbell, so it also leaves a send queue alone until that is rung.
    pub(crate) wire: Option<Vec<Outgoing>>,
    /// Present in lockstep.
    pub(crate) trace: Option<Vec<Trace>>,
    /// What picks the completions to damage, and their share.
    pub(crate) damage: Option<(fastrand::Rng, f32)>,
    /// The doorbell records as last traced.
    records: HashMap<(&'static str, u32), u32>,
    // Buffers that are kept so that a step allocates nothing.
    qp_nums: Vec<u32>,
    wqe: Wqe,
    payload: Vec<u8>,
    scatter: Vec<Sge>,
}

impl Nic {
    pub(crate) fn new(profile: Profile, lockstep: bool) -> Self {
        // Each kind has numbers of its own, so that a mix-up shows.
        Self {
            own: OwnAddresses::new(profile.ipv4_gids),
            keys: keys::Keys::new(profile.key_indexes.clone()),
            addresses: addresses::Addresses::new(),
            cqs: Table::new(0x80, MAX_OBJECTS),
            qps: Table::new(profile.qp_numbers.start, profile.qp_numbers.len() as u32),
            srqs: Table::new(0x40, MAX_OBJECTS),
            steering: steering::Steering::new(),
            traffic: traffic::Traffic::default(),
            clock: clock::Clock::new(profile.attributes.hca_core_clock, !lockstep),
            events: Vec::new(),
            page_faults: paging::PageFaults::default(),
            violations: Vec::new(),
            capture: None,
            wire: None,
            trace: lockstep.then(Vec::new),
            damage: None,
            records: HashMap::new(),
            qp_nums: Vec::new(),
            wqe: Wqe::default(),
            payload: Vec::new(),
            scatter: Vec::new(),
            profile,
        }
    }

    /// Gives each queue pair one turn. Returns whether any had work.
    pub(crate) fn scan(&mut self, timers: Timers, peers: &mut dyn Peers) -> bool {
        let mut worked = false;
        self.qp_nums.clear();
        self.qp_nums.extend(self.qps.iter().map(|(number, _)| number));
        for nth in 0..self.qp_nums.len() {
            worked |= self.run_send_queue(self.qp_nums[nth], timers, peers);
            worked |= self.flush_receives(self.qp_nums[nth]);
        }
        for (number, cq) in self.cqs.iter_mut() {
            if let (Some(value), Some(trace)) = (cq.arm(), &mut self.trace) {
                trace.push(Trace::Record { kind: "arm", number, value });
            }
            if cq.fire() {
                self.events.push(Event::Completion { cq: number });
            }
        }
        worked
    }

    pub(crate) fn set_state(&mut self, qp_num: u32, state: QpState) {
        let qp = &mut self.qps[qp_num];
        let before = std::mem::replace(&mut qp.state, state);
        if state == QpState::Reset {
            qp.reset();
        } else if state == QpState::ReadyToReceive && qp.rings.posted_too_early() {
            self.report(qp_num, "its receive doorbell record was set before RTR".into());
            self.fail(qp_num, ibv_event_type::IBV_EVENT_QP_FATAL);
        } else if state == QpState::Error && before != state && qp.srq.is_some() {
            self.raise(Source::Qp(qp_num), ibv_event_type::IBV_EVENT_QP_LAST_WQE_REACHED);
        }
    }

    pub(crate) fn raise(&mut self, source: Source, event: ibv_event_type) {
        self.events.push(Event::Async(source, event));
    }

    /// Fails a queue pair for a reason that no completion can carry.
    pub(crate) fn fail(&mut self, qp_num: u32, event: ibv_event_type) {
        if self.qps[qp_num].state != QpState::Error {
            self.raise(Source::Qp(qp_num), event);
            self.set_state(qp_num, QpState::Error);
        }
    }

    pub(crate) fn report(&mut self, qp_num: u32, rule: Broken) {
        self.violations.push(Violation { qp_num, rule });
    }

    fn complete(&mut self, qp_num: u32, index: u16, outcome: Outcome, data: Delivered) {
        let qp = &mut self.qps[qp_num];
        let (number, tag) = match outcome {
            Outcome::Sent { opcode } | Outcome::SendFailed { opcode, .. } => {
                qp.latest[1] = (index, opcode);
                (qp.send_cq, qp.rings.send_tag)
            }
            Outcome::Received(_) | Outcome::ReceiveFailed(_) => {
                qp.latest[0] = (index, 0);
                (qp.receive_cq, qp.rings.receive_tag)
            }
        };
        let (len, inline) = match data {
            Delivered::Scattered(len) => (len as u32, None),
            Delivered::Inline(bytes) => (bytes.len() as u32, Some(bytes)),
        };
        let timestamp = self.clock.stamp();
        let damage = (self.damage.as_mut())
            .and_then(|(random, share)| (random.f32() < *share).then(|| random.u64(..)));
        let cq = &mut self.cqs[number];
        let was_sound = !cq.overrun;
        cq.push(&Completion { qp_num, tag, index, outcome, len, inline, timestamp, damage });
        if cq.overrun {
            if was_sound {
                self.raise(Source::Cq(number), ibv_event_type::IBV_EVENT_CQ_ERR);
            }
            self.fail(qp_num, ibv_event_type::IBV_EVENT_QP_FATAL);
        }
    }
}

/// The data that a completion reports.
#[derive(Clone, Copy, Debug)]
enum Delivered<'a> {
    Scattered(usize),
    Inline(&'a [u8]),
}

impl Delivered<'_> {
    const NOTHING: Self = Self::Scattered(0);
}
