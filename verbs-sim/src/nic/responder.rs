//! The receiving side: consumes receive WQEs and serves a peer's access to memory.

use std::mem;
use std::sync::atomic::Ordering;

use super::keys::User;
use super::port::GRH_LEN;
use super::switch::Sender;
use super::traffic::Passage;
use super::*;
use crate::memory::Memory;

/// Why a message was not accepted.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Refusal {
    NotReady,
    /// What a reliable requester is told.
    Fatal(Failure),
}

impl Nic {
    /// Serves a request of a peer. A response replaces `data`.
    pub(super) fn respond(
        &mut self,
        qp_num: u32,
        sender: &Sender,
        request: &Request,
        data: &mut Vec<u8>,
    ) -> Result<(), Refusal> {
        let qp = &mut self.qps[qp_num];
        let first = !mem::replace(&mut qp.established, true);
        if first && qp.state == QpState::ReadyToReceive && !qp.kind.serves_any_peer() {
            self.raise(Source::Qp(qp_num), ibv_event_type::IBV_EVENT_COMM_EST);
        }
        let source_handle = self.handle_for(qp_num, sender);
        let arrival =
            |message| Arrival { source_handle, ..sender.arrival(message, request.solicited) };
        let len = data.len();
        if self.peer_waits(qp_num, request, len) {
            return Err(Refusal::NotReady);
        }
        match request.operation {
            Operation::Send(message) => self.receive(qp_num, arrival(message), data)?,
            Operation::Write { to, immediate } => {
                if immediate.is_some()
                    && self.receive_ring(qp_num).is_none_or(|ring| ring.available() == 0)
                {
                    return Err(Refusal::NotReady);
                }
                let target =
                    self.expose(qp_num, to.range(len), Access::IB_UVERBS_ACCESS_REMOTE_WRITE);
                if let Ok(target) = &target {
                    target.publish(0, data);
                }
                if let Some(value) = immediate
                    && (target.is_ok() || self.qps[qp_num].kind == QpType::Rc)
                    && let Some(index) = self.take_receive(qp_num)
                {
                    let outcome = match target {
                        Ok(_) => Outcome::Received(arrival(Message::WriteImmediate(value))),
                        Err(_) => Outcome::ReceiveFailed(Failure::LocalAccess),
                    };
                    self.complete(qp_num, index, outcome, Delivered::Scattered(len));
                }
                target?;
            }
            Operation::Read(from) => {
                let source =
                    self.expose(qp_num, from.range(len), Access::IB_UVERBS_ACCESS_REMOTE_READ)?;
                data.clear();
                source.append_to(0, len, data);
            }
            Operation::Atomic(at, atomic) => {
                let target =
                    self.expose(qp_num, at.range(8), Access::IB_UVERBS_ACCESS_REMOTE_ATOMIC)?;
                if !at.address.is_multiple_of(8) || !target.is_aligned_to(8) {
                    return Err(self.refuse(qp_num, Failure::RemoteInvalidRequest));
                }
                let update = |old: u64| match atomic {
                    Atomic::CompareSwap { compare, swap } => (old == compare).then_some(swap),
                    Atomic::FetchAdd(addend) => Some(old.wrapping_add(addend)),
                };
                let (Ok(old) | Err(old)) =
                    target.double_word(0).fetch_update(Ordering::SeqCst, Ordering::SeqCst, update);
                data.copy_from_slice(&old.to_ne_bytes());
            }
            _ => unreachable!("only messages reach a peer"),
        }
        Ok(())
    }

    /// The memory that a peer asks for, if both the QP and the key allow it.
    fn expose(&mut self, qp_num: u32, range: Sge, access: Access) -> Result<Memory, Refusal> {
        let Qp { kind, user, attributes, .. } = self.qps[qp_num];
        let is_write = access == Access::IB_UVERBS_ACCESS_REMOTE_WRITE;
        self.count(
            qp_num,
            if is_write { Passage::Received } else { Passage::Sent },
            range.len as usize,
        );
        let has_resources =
            is_write || attributes.max_dest_rd_atomic > 0 || kind == QpType::DynamicTarget;
        let allowed = attributes.access.contains(access) && has_resources;
        if !allowed && kind != QpType::ReliableDatagram {
            return Err(self.refuse(qp_num, Failure::RemoteInvalidRequest));
        }
        // An empty transfer needs no key.
        if range.len == 0 {
            return Ok(Memory::default());
        }
        let memory = self.keys.remote(user, range, access);
        memory.ok_or_else(|| self.refuse(qp_num, Failure::RemoteAccess))
    }

    /// A bad request ends a reliable connection. An unreliable one only drops it.
    fn refuse(&mut self, qp_num: u32, failure: Failure) -> Refusal {
        if self.qps[qp_num].kind == QpType::Rc {
            let event = match failure {
                Failure::RemoteAccess => ibv_event_type::IBV_EVENT_QP_ACCESS_ERR,
                _ => ibv_event_type::IBV_EVENT_QP_REQ_ERR,
            };
            self.fail(qp_num, event);
        }
        Refusal::Fatal(failure)
    }

    /// Delivers a message to the next receive WQE. A datagram starts with the room for a GRH.
    pub(crate) fn receive(
        &mut self,
        qp_num: u32,
        arrival: Arrival,
        data: &[u8],
    ) -> Result<(), Refusal> {
        if self.message_waits(qp_num, data.len()) {
            return Err(Refusal::NotReady);
        }
        let index = self.take_receive(qp_num);
        self.count(qp_num, index.map_or(Passage::OutOfBuffer, |_| Passage::Received), data.len());
        let index = index.ok_or(Refusal::NotReady)?;
        match self.place(qp_num, index, arrival, data) {
            Ok(delivered) => {
                self.complete(qp_num, index, Outcome::Received(arrival), delivered);
                Ok(())
            }
            Err(failure) => {
                self.complete(qp_num, index, Outcome::ReceiveFailed(failure), Delivered::NOTHING);
                if self.qps[qp_num].kind != QpType::DynamicTarget {
                    self.set_state(qp_num, QpState::Error);
                }
                Err(Refusal::Fatal(match failure {
                    Failure::LocalLength => Failure::RemoteInvalidRequest,
                    Failure::LocalAccess => Failure::RemoteAccess,
                    _ => Failure::RemoteOperation,
                }))
            }
        }
    }

    fn place<'a>(
        &mut self,
        qp_num: u32,
        index: u16,
        arrival: Arrival,
        data: &'a [u8],
    ) -> Result<Delivered<'a>, Failure> {
        let qp = &mut self.qps[qp_num];
        if let Message::SendInvalidate(key) = arrival.message {
            self.keys.invalidate(qp.user, key).ok_or(Failure::LocalAccess)?;
        }
        let grh = if qp.kind == QpType::Ud { GRH_LEN } else { 0 };
        if (1..=qp.rings.inline_receive.min(qp.mtu() + grh)).contains(&data.len()) {
            if let Some(ring) = &mut qp.rings.receive {
                ring.store_inline(index, data);
            }
            return Ok(Delivered::Inline(data));
        }
        let pd = qp.srq.map_or(qp.user.pd, |srq| self.srqs[srq].pd);
        self.keys.scatter(User { pd, qp_num }, &self.scatter, data)?;
        Ok(Delivered::Scattered(data.len()))
    }

    /// Completes the receives of a failed QP. An SRQ keeps its WQEs for the others.
    pub(super) fn flush_receives(&mut self, qp_num: u32) -> bool {
        let qp = &self.qps[qp_num];
        let mut flushed = false;
        if qp.state == QpState::Error && qp.srq.is_none() {
            while let Some(index) = self.take_receive(qp_num) {
                let outcome = Outcome::ReceiveFailed(Failure::Flushed);
                self.complete(qp_num, index, outcome, Delivered::NOTHING);
                flushed = true;
            }
        }
        flushed
    }

    pub(super) fn receive_ring(&mut self, qp_num: u32) -> Option<&mut Box<dyn ReceiveRing>> {
        let qp = &mut self.qps[qp_num];
        match qp.srq {
            Some(srq) => Some(&mut self.srqs[srq].ring),
            None => qp.rings.receive.as_mut(),
        }
    }

    /// Consumes a receive WQE, whose buffers are then in `self.scatter`.
    fn take_receive(&mut self, qp_num: u32) -> Option<u16> {
        let mut scatter = mem::take(&mut self.scatter);
        let taken = self.receive_ring(qp_num).map_or(Ok(None), |ring| ring.take(&mut scatter));
        let index = taken.unwrap_or_else(|rule| {
            self.report(qp_num, rule);
            self.fail(qp_num, ibv_event_type::IBV_EVENT_QP_FATAL);
            None
        });
        if let Some(index) = index {
            let listed = scatter.iter().map(|sge| (sge.address, sge.len, sge.key));
            self.note(|| Trace::Receive { qp_num, index, scatter: listed.collect() });
        }
        self.scatter = scatter;
        if let (Some(_), Some(number)) = (index, self.qps[qp_num].srq) {
            let srq = &mut self.srqs[number];
            if srq.ring.available() < srq.limit {
                srq.limit = 0;
                self.raise(Source::Srq(number), ibv_event_type::IBV_EVENT_SRQ_LIMIT_REACHED);
            }
        }
        index
    }
}

impl Arrival {
    /// A message that left `port` on `path`.
    pub(super) fn new(
        message: Message,
        solicited: bool,
        source_qp: u32,
        port: Port,
        path: &Path,
    ) -> Self {
        Self {
            message,
            solicited,
            source_qp,
            source_lid: port.lid() | u16::from(port.path_bits(path.source_path_bits.into())),
            source_handle: None,
            service_level: path.service_level,
            path_bits: port.path_bits(path.lid),
            has_grh: false,
            ethernet: port == Port::Ethernet,
            inspection: Inspection::default(),
            management: false,
            source: None,
        }
    }
}
