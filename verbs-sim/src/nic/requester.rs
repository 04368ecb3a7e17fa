//! The send queue: takes up WQEs, carries them out and completes them.

use std::mem;
use std::time::{Duration, Instant};

use super::responder::Refusal;
use super::switch::Sender;
use super::traffic::Passage;
use super::*;

/// The most WQEs in one turn, so that a busy queue cannot starve the others.
const BURST: usize = 256;
pub(super) const RETRY_FOR_EVER: u8 = 7;

/// Why a request did not complete successfully.
#[derive(Clone, Copy, Debug)]
pub(super) enum Setback {
    Failed(Failure),
    /// It is tried again, and fails if that goes on for so long.
    Retry(Failure, Option<Duration>),
}

impl Setback {
    /// The peer has no receive posted, and asks for the pause that `timer` stands for.
    pub(super) fn not_ready(ours: &QpAttributes, timer: u8) -> Self {
        let patience =
            (ours.rnr_retry != RETRY_FOR_EVER).then(|| rnr_pause(timer) * ours.rnr_retry.into());
        Self::Retry(Failure::RnrRetriesExceeded, patience)
    }

    pub(super) fn unanswered(ours: &QpAttributes) -> Self {
        let timeout = Duration::from_nanos(4096 << ours.timeout);
        let patience = (ours.timeout != 0).then(|| timeout * (u32::from(ours.retry_count) + 1));
        Self::Retry(Failure::RetriesExceeded, patience)
    }
}

impl From<Failure> for Setback {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

/// What became of the next WQE.
enum Progress {
    Retired,
    SetAside,
    /// There is none, or it must wait and holds up the rest.
    Stuck,
}

impl Nic {
    pub(super) fn run_send_queue(
        &mut self,
        qp_num: u32,
        timers: Timers,
        peers: &mut dyn Peers,
    ) -> bool {
        let (mut wqe, mut payload) = (mem::take(&mut self.wqe), mem::take(&mut self.payload));
        let (mut done, mut waiting) = (0, false);
        while done < BURST {
            match self.take_up(qp_num, timers, &mut wqe, &mut payload, peers) {
                Progress::Retired => done += 1,
                Progress::SetAside => waiting = true,
                Progress::Stuck => break,
            }
        }
        // No doorbell will ring for a request that was set aside.
        self.qps[qp_num].rung |= waiting;
        (self.wqe, self.payload) = (wqe, payload);
        done > 0
    }

    fn take_up(
        &mut self,
        qp_num: u32,
        timers: Timers,
        wqe: &mut Wqe,
        data: &mut Vec<u8>,
        peers: &mut dyn Peers,
    ) -> Progress {
        let qp = &mut self.qps[qp_num];
        let flushing = matches!(qp.state, QpState::SendError | QpState::Error);
        let announced = qp.rung || self.wire.is_none();
        let running = flushing || qp.state == QpState::ReadyToSend && announced;
        let Some(ring) = qp.rings.send.as_mut().filter(|_| running) else { return Progress::Stuck };
        if !ring.fetch(wqe) {
            qp.rung = false;
            if !flushing && let Err(rule) = ring.check_ahead() {
                self.report(qp_num, rule);
                self.fail(qp_num, ibv_event_type::IBV_EVENT_QP_FATAL);
            }
            return Progress::Stuck;
        }
        let mut request = ring.decode(wqe, qp.attributes.port);
        if self.trace.is_some() && !qp.rung && ring.record().is_none() {
            request = Err("no doorbell was rung for it".into());
        }
        let result = match request {
            _ if flushing => Err(Failure::Flushed),
            Err(rule) => {
                self.report(qp_num, format!("send WQE {}: {rule}", wqe.index));
                Err(Failure::LocalOperation)
            }
            Ok(request) => match self.execute(qp_num, &request, wqe, data, peers) {
                Ok(delivered) => Ok(request.signaled.then_some(delivered)),
                Err(Setback::Failed(failure)) => Err(failure),
                Err(Setback::Retry(failure, patience)) => {
                    if !patience.is_some_and(|time| self.gives_up(qp_num, timers, failure, time)) {
                        let ring = self.qps[qp_num].rings.send.as_mut();
                        let passed = ring.is_some_and(|ring| ring.set_aside());
                        return if passed { Progress::SetAside } else { Progress::Stuck };
                    }
                    Err(failure)
                }
            },
        };
        self.retire(qp_num, wqe, result);
        Progress::Retired
    }

    fn gives_up(&mut self, qp_num: u32, timers: Timers, why: Failure, patience: Duration) -> bool {
        let retrying = &mut self.qps[qp_num].retrying;
        retrying.take_if(|(earlier, _)| *earlier != why);
        timers == Timers::Expired || {
            let now = Instant::now();
            now >= retrying.get_or_insert((why, now + patience)).1
        }
    }

    fn retire(&mut self, qp_num: u32, wqe: &Wqe, result: Result<Option<Delivered>, Failure>) {
        self.note(|| Trace::Send { qp_num, index: wqe.index, wqe: wqe.bytes.clone() });
        let qp = &mut self.qps[qp_num];
        qp.retrying = None;
        if let Some(ring) = &mut qp.rings.send {
            ring.advance(wqe);
        }
        let opcode = wqe.opcode;
        match result {
            Ok(None) => {}
            Ok(Some(data)) => self.complete(qp_num, wqe.index, Outcome::Sent { opcode }, data),
            Err(failure) => {
                // Only a reliable connection loses its receive queue too.
                let whole = matches!(qp.kind, QpType::Rc | QpType::DynamicInitiator)
                    || qp.state == QpState::Error;
                if qp.kind != QpType::ReliableDatagram || !failure.is_remote() {
                    self.set_state(qp_num, if whole { QpState::Error } else { QpState::SendError });
                }
                let outcome = Outcome::SendFailed { opcode, failure };
                self.complete(qp_num, wqe.index, outcome, Delivered::NOTHING);
            }
        }
    }

    fn execute<'a>(
        &mut self,
        qp_num: u32,
        request: &Request,
        wqe: &Wqe,
        data: &'a mut Vec<u8>,
        peers: &mut dyn Peers,
    ) -> Result<Delivered<'a>, Setback> {
        use Operation::*;
        use QpType::*;

        if self.request_waits(qp_num, request, wqe) {
            return Err(Setback::Retry(Failure::LocalProtection, None));
        }
        let Qp { kind, user, .. } = self.qps[qp_num];
        match (kind, request.operation) {
            (_, Nop) => {}
            (Rc | Uc, Bind(binding)) => self.keys.bind(user, binding).ok_or(Failure::Bind)?,
            (Rc | Uc, Invalidate(key)) => self.keys.invalidate(user, key).ok_or(Failure::Bind)?,
            (Rc | Uc, Remap(change)) => {
                self.gather(qp_num, wqe, data)?;
                self.keys.remap(user, &change, data).ok_or(Failure::Bind)?;
            }
            (Rc | Uc | ReliableDatagram | DynamicInitiator, Send(_) | Write { .. }) => {
                self.gather(qp_num, wqe, data)?;
                self.converse(qp_num, request, data, peers)?;
            }
            (Rc | DynamicInitiator, Read(_) | Atomic(..)) | (ReliableDatagram, Read(_)) => {
                return self.fetch_remote(qp_num, request, wqe, data, peers);
            }
            (Ud, Send(message @ (Message::Send | Message::SendImmediate(_)))) => {
                self.gather(qp_num, wqe, data)?;
                self.send_datagram(qp_num, request, message, data, peers)?;
            }
            (RawPacket, Send(Message::Send) | Segment { .. }) => {
                self.gather(qp_num, wqe, data)?;
                self.send_frames(qp_num, request, data, peers)?;
            }
            _ => return Err(Failure::LocalOperation.into()),
        }
        Ok(Delivered::NOTHING)
    }

    fn gather(&mut self, qp_num: u32, wqe: &Wqe, data: &mut Vec<u8>) -> Result<(), Failure> {
        let user = self.qps[qp_num].user;
        data.clear();
        for piece in &wqe.data {
            match piece {
                Piece::Inline(range) => data.extend_from_slice(&wqe.bytes[range.clone()]),
                Piece::Pointer(sge) => {
                    let memory = self.keys.local(user, *sge, Access::empty());
                    let memory = memory.ok_or(Failure::LocalProtection)?;
                    if data.len() + memory.len() > MAX_MESSAGE {
                        return Err(Failure::LocalLength);
                    }
                    memory.append_to(0, memory.len(), data);
                }
            }
        }
        self.count(qp_num, Passage::Sent, data.len());
        Ok(())
    }

    /// A read or an atomic: the response goes to the request's buffers.
    fn fetch_remote<'a>(
        &mut self,
        qp_num: u32,
        request: &Request,
        wqe: &Wqe,
        data: &'a mut Vec<u8>,
        peers: &mut dyn Peers,
    ) -> Result<Delivered<'a>, Setback> {
        let buffers = wqe.data.iter().filter_map(|piece| match piece {
            Piece::Pointer(sge) => Some(Ok(*sge)),
            Piece::Inline(bytes) => (!bytes.is_empty()).then_some(Err(Failure::LocalOperation)),
        });
        let buffers = buffers.collect::<Result<Vec<_>, _>>()?;
        let len = buffers.iter().map(|sge| u64::from(sge.len)).sum::<u64>();
        let is_atomic = matches!(request.operation, Operation::Atomic(..));
        if len > MAX_MESSAGE as u64 || is_atomic && len != 8 {
            return Err(Failure::LocalLength.into());
        }
        data.resize(len as usize, 0);
        self.converse(qp_num, request, data, peers)?;
        self.count(qp_num, Passage::Received, data.len());
        let qp = &self.qps[qp_num];
        if request.signaled && (1..=qp.rings.inline_response).contains(&data.len()) {
            return Ok(Delivered::Inline(data));
        }
        self.keys.scatter(qp.user, &buffers, data)?;
        Ok(Delivered::Scattered(data.len()))
    }

    /// Sends a request to the peer. A response replaces `data`.
    fn converse(
        &mut self,
        qp_num: u32,
        request: &Request,
        data: &mut Vec<u8>,
        peers: &mut dyn Peers,
    ) -> Result<(), Setback> {
        let qp = &self.qps[qp_num];
        if qp.kind == QpType::ReliableDatagram {
            return self.converse_with_any(qp_num, request, data, peers);
        }
        if qp.kind == QpType::DynamicInitiator {
            return self.converse_with_target(qp_num, request, data, peers);
        }
        let (reliable, ours) = (qp.kind == QpType::Rc, qp.attributes);
        let packets = data.len().div_ceil(qp.mtu()).max(1) as u32;
        let next_psn = (ours.send_psn + packets) & 0xff_ffff;
        let sender = self.sender(qp_num, ours.path);
        let responder = self.reach(peers, ours.port, &ours.path).filter(|nic| nic.expects(&sender));
        let answer = responder.map(|nic| {
            let answer = nic.respond(ours.peer, &sender, request, data);
            let theirs = &mut nic.qps[ours.peer].attributes;
            if answer.is_ok() {
                theirs.receive_psn = next_psn;
            }
            answer.map_err(|refusal| (refusal, theirs.min_rnr_timer))
        });
        match answer {
            Some(Ok(())) => {}
            _ if !reliable => {}
            Some(Err((Refusal::Fatal(failure), _))) => return Err(failure.into()),
            Some(Err((Refusal::NotReady, timer))) => {
                return Err(Setback::not_ready(&ours, timer));
            }
            None => return Err(Setback::unanswered(&ours)),
        }
        self.qps[qp_num].attributes.send_psn = next_psn;
        Ok(())
    }

    /// Whether the QP that `sender` is connected to is here, and takes its next message.
    fn expects(&self, sender: &Sender) -> bool {
        let sent = &sender.attributes;
        self.qps.get(sent.peer).is_some_and(|qp| {
            let ours = &qp.attributes;
            let in_sequence = ours.peer == sender.qp_num && ours.receive_psn == sent.send_psn;
            qp.kind == sender.kind
                && qp.state.receives()
                && ours.port == sent.port
                && (in_sequence || qp.kind != QpType::Rc)
                // On a fabric, a QP's number does not tell whose it is.
                && (!self.own.is_on_fabric() || sender.is_at_the_end_of(&ours.path))
        })
    }
}

/// The pause that a receiver asks for: 10, 20, 30, 40, 60, 80, 120 µs and so on. 0 is the longest.
fn rnr_pause(code: u8) -> Duration {
    let code = if code == 0 { 32 } else { u64::from(code) };
    Duration::from_micros(if code == 1 { 10 } else { ((20 + code % 2 * 10) << (code / 2)) / 2 })
}
