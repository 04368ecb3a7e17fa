//! The NIC of a card.

use std::{fmt, mem};

use verbs_abi::Be64;

use crate::memory::Memory;
use crate::model::Profile;
use crate::nic::*;
use crate::simulator::driver_of;
use crate::table::Table;
use crate::verbs::ibv_event_type;
use crate::{Config, Error, Violation};

/// A command has three bytes for the number of an object.
const NUMBERS: u32 = 1 << 24;

/// The transport, protection and queues of one of the models. Its firmware chooses every number.
pub struct Engine {
    nic: Nic,
}

impl Engine {
    /// The device of one of [`Simulator::NAMES`](crate::Simulator::NAMES), as it is after a reset.
    pub fn new(model: &str) -> Result<Self, Error> {
        Ok(Self::of(driver_of(&Config::new(model)?)?.profile(), Bus::default()))
    }

    fn of(mut profile: Profile, bus: Bus) -> Self {
        (profile.qp_numbers, profile.key_indexes) = (0..NUMBERS, 0..NUMBERS);
        let mut nic = Nic::new(profile, false);
        (nic.cqs, nic.srqs) = (Table::new(0, NUMBERS), Table::new(0, NUMBERS));
        (nic.wire, nic.keys.refusals, nic.keys.bus) = (Some(Vec::new()), Some(Vec::new()), bus);
        nic.own.ethernet_gids.clear();
        Self { nic }
    }

    /// Forgets everything but the guest's memory.
    pub fn reset(&mut self) {
        *self = Self::of(self.profile().clone(), mem::take(self.bus_mut()));
    }

    /// The model's limits and capabilities.
    pub fn profile(&self) -> &Profile {
        &self.nic.profile
    }

    /// The guest's memory.
    pub fn bus(&self) -> &Bus {
        &self.nic.keys.bus
    }

    /// The same, to change it.
    pub fn bus_mut(&mut self) -> &mut Bus {
        &mut self.nic.keys.bus
    }

    /// The free-running clock.
    pub fn ticks(&mut self) -> u64 {
        self.nic.clock.advance();
        self.nic.clock.ticks()
    }

    /// Gives each queue one turn. Returns whether another is needed even if no doorbell rings:
    /// a request may wait for its receiver, and a Mellanox receive has no doorbell.
    pub fn run(&mut self) -> bool {
        self.nic.clock.advance();
        self.nic.scan(Timers::Real, &mut crate::nic::Alone);
        let flushes = |qp: &Qp| matches!(qp.state, QpState::SendError | QpState::Error);
        self.nic.qps.iter().any(|(_, qp)| qp.rung || flushes(qp))
    }

    /// The events since the last call.
    pub fn take_events(&mut self) -> Vec<Event> {
        mem::take(&mut self.nic.events)
    }

    /// The rules of the rings that were broken since the last call.
    pub fn take_violations(&mut self) -> Vec<Violation> {
        mem::take(&mut self.nic.violations)
    }

    /// The uses of keys that were refused since the last call.
    pub fn take_key_faults(&mut self) -> Vec<Violation> {
        self.nic.keys.refusals.as_mut().map(mem::take).unwrap_or_default()
    }

    /// What has left the ports since the last call.
    pub fn take_outgoing(&mut self) -> Vec<Outgoing> {
        self.nic.wire.as_mut().map(mem::take).unwrap_or_default()
    }

    /// Delivers a frame, if that QP is a raw packet QP and has a receive posted.
    pub fn receive_frame(&mut self, qp_num: u32, frame: &[u8]) {
        self.nic.receive_frame(qp_num, frame);
    }

    /// Delivers the subnet administrator's answer to an [`Outgoing::Query`].
    pub fn answer_query(&mut self, qp_num: u32, answer: &[u8]) {
        self.nic.answer_query(qp_num, answer);
    }
}

/// Addresses.
impl Engine {
    /// Makes the node's GUIDs those of the card with this serial number. They outlast a reset.
    pub fn set_serial(&mut self, serial: u8) {
        let device = &mut self.nic.profile.attributes.base;
        for guid in [&mut device.node_guid, &mut device.sys_image_guid] {
            *guid = Be64::new(guid.get() & !0xff00 | u64::from(serial) << 8);
        }
    }

    /// Sets or clears an entry of the Ethernet port's GID table.
    pub fn set_gid(&mut self, index: u8, entry: Option<GidEntry>) {
        match entry {
            Some(entry) => self.nic.own.ethernet_gids.insert(index, entry),
            None => self.nic.own.ethernet_gids.remove(&index),
        };
    }

    /// Brings a port up or takes it down, and returns whether that is a change. Whatever would
    /// leave or reach a port that is down is lost.
    pub fn set_plugged(&mut self, port: Port, plugged: bool) -> bool {
        self.nic.own.set_plugged(port, plugged)
    }

    /// Whether a port is up, as each is after a reset.
    pub fn is_plugged(&self, port: Port) -> bool {
        self.nic.own.is_up(port)
    }

    /// Sets the addresses at which the Ethernet port takes datagrams.
    pub fn set_macs(&mut self, macs: Vec<[u8; 6]>) {
        self.nic.own.macs = macs;
    }

    /// Sets which QPs are in which multicast groups.
    pub fn set_groups(&mut self, members: impl Iterator<Item = ([u8; 16], u32)>) {
        let members = members.map(|(gid, qp_num)| Membership { qp_num, gid, lid: 0 });
        self.nic.steering.memberships = members.collect();
    }

    /// Makes an address handle, or counts another use of the one that a domain has for a GID.
    pub fn add_address(&mut self, pd: u32, gid: [u8; 16]) -> Option<u32> {
        self.nic.addresses.add(pd, gid).ok()
    }

    /// Ends one use of an address handle. Gives `None` unless it is one of that domain.
    pub fn release_address(&mut self, pd: u32, number: u32) -> Option<()> {
        self.nic.addresses.gid(pd, number).map(|_| self.nic.addresses.release(number))
    }
}

/// Memory keys.
impl Engine {
    /// Makes only so many low bits of a key's index find its entry.
    pub fn set_key_index_bits(&mut self, bits: u8) {
        self.nic.keys.index_mask = (1 << bits.min(24)) - 1;
    }

    /// Makes a region.
    pub fn put_region(&mut self, key: u32, pd: u32, region: Region) {
        self.nic.keys.put_region(key, pd, region);
    }

    /// Makes a window.
    pub fn put_window(&mut self, key: u32, pd: u32, type_2: bool) {
        self.nic.keys.put_window(key, pd, type_2);
    }

    /// Whether a window is bound to this region.
    pub fn has_windows(&self, key: u32) -> bool {
        self.nic.keys.has_windows(key)
    }

    /// The page faults since the last call. Each holds its request back until [`resume`](Self::resume).
    pub fn take_page_faults(&mut self) -> Vec<PageFault> {
        mem::take(&mut self.nic.page_faults.raised)
    }

    /// Lets the request of a page fault try again, or has it fail.
    pub fn resume(&mut self, token: u32, is_resolved: bool) {
        self.nic.resume(token, is_resolved);
    }

    /// Destroys a region or a window. The key's low byte does not matter.
    pub fn remove_key(&mut self, key: u32) {
        self.nic.keys.remove(key);
    }
}

/// Completion queues and shared receive queues.
impl Engine {
    /// Makes a CQ.
    pub fn put_cq(&mut self, cq: u32, ring: Box<dyn CompletionRing>, entries: u32, overruns: bool) {
        self.nic.cqs.put(cq, Cq::new(ring, entries, overruns));
    }

    /// The size of a CQ's entries.
    pub fn cqe_size(&self, cq: u32) -> usize {
        self.nic.cqs[cq].entry_size()
    }

    /// Moves a CQ to another ring. Gives `None` if its unread entries do not fit.
    pub fn resize_cq(&mut self, cq: u32, memory: Memory) -> Option<()> {
        let entries = (memory.len() / self.cqe_size(cq)) as u32;
        self.nic.cqs[cq].replace_ring(entries, |ring, position| ring.move_to(memory, position)).ok()
    }

    /// Asks for a completion event.
    pub fn arm(&mut self, cq: u32, arming: Arming) {
        self.nic.cqs[cq].request_event(arming);
    }

    /// Destroys a CQ that no QP uses.
    pub fn remove_cq(&mut self, cq: u32) {
        self.nic.cqs.remove(cq);
    }

    /// Makes an SRQ.
    pub fn put_srq(&mut self, srq: u32, pd: u32, ring: Box<dyn ReceiveRing>) {
        self.nic.srqs.put(srq, Srq { pd, ring, max_wr: 0, max_sge: 0, limit: 0 });
    }

    /// The number of WQEs below which an SRQ raises an event.
    pub fn srq_limit(&mut self, srq: u32) -> &mut u32 {
        &mut self.nic.srqs[srq].limit
    }

    /// Destroys an SRQ that no QP uses.
    pub fn remove_srq(&mut self, srq: u32) {
        self.nic.srqs.remove(srq);
    }
}

/// Queue pairs.
impl Engine {
    /// Makes a QP, in the state RESET. Peers know a management QP by its `alias`: 0 or 1.
    pub fn put_qp(
        &mut self,
        qp: u32,
        kind: QpType,
        alias: Option<u32>,
        links: QpLinks,
        rings: QpRings,
    ) {
        self.nic.qps.put(qp, Qp::new(qp, kind, links, rings));
        self.nic.qps[qp].alias = alias;
    }

    /// A QP's state.
    pub fn state(&self, qp: u32) -> QpState {
        self.nic.qps[qp].state
    }

    /// Moves a QP to a state. RESET also clears its attributes.
    pub fn set_state(&mut self, qp: u32, state: QpState) {
        self.nic.set_state(qp, state);
    }

    /// A QP's attributes.
    pub fn attributes(&mut self, qp: u32) -> &mut QpAttributes {
        &mut self.nic.qps[qp].attributes
    }

    /// What may be delivered inline, and the other settings of a QP's rings.
    pub fn rings(&mut self, qp: u32) -> &mut QpRings {
        &mut self.nic.qps[qp].rings
    }

    /// Moves a QP to another protection domain.
    pub fn set_domain(&mut self, qp: u32, pd: u32) {
        self.nic.qps[qp].user.pd = pd;
    }

    /// Says that a QP's send queue has drained, as it has whenever the engine is not running.
    pub fn report_drained(&mut self, qp: u32) {
        self.nic.raise(Source::Qp(qp), ibv_event_type::IBV_EVENT_SQ_DRAINED);
    }

    /// Rings a send queue with the bytes that were stored to a register of the UAR `page`.
    pub fn ring(&mut self, qp_num: u32, page: u32, stored: Vec<u8>) {
        let doorbell = Doorbell { page, offset: 0, stored, qp_num: Some(qp_num) };
        let qp = &mut self.nic.qps[qp_num];
        qp.rung = qp.rings.send.is_some();
        let checked = match &mut qp.rings.send {
            Some(ring) => ring.take_doorbell(&doorbell),
            None => Err("it was rung, and has no send queue".into()),
        };
        if let Err(rule) = checked {
            self.nic.report(qp_num, rule);
            self.nic.fail(qp_num, ibv_event_type::IBV_EVENT_QP_FATAL);
        }
    }

    /// Destroys a QP.
    pub fn remove_qp(&mut self, qp: u32) {
        self.nic.qps.remove(qp);
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine").finish_non_exhaustive()
    }
}
