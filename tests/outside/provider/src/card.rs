//! The card. A real provider has hardware in place of this file, and shares rings with it.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};
use std::{mem, ptr};

use verbs_core::provider::QpChange;
use verbs_core::{Access, QpState};

use crate::abi::{echo_opcode as Op, echo_status as Code, *};

pub(crate) const SENDS: usize = 0;
pub(crate) const RECEIVES: usize = 1;

#[derive(Clone, Debug, Default)]
pub(crate) struct Card(Arc<Mutex<State>>);

impl Card {
    pub(crate) fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("the card does not panic")
    }
}

#[derive(Debug)]
pub(crate) struct Region {
    pub(crate) pd: u32,
    pub(crate) span: Range<u64>,
    pub(crate) access: Access,
}

#[derive(Debug, Default)]
pub(crate) struct Qp {
    pub(crate) state: QpState,
    pub(crate) queues: [VecDeque<echo_wqe>; 2],
    cqs: [u32; 2],
    pd: u32,
    peer: u32,
    peer_access: Option<Access>,
    waits_for_receives: bool,
}

#[derive(Debug, Default)]
pub(crate) struct State {
    pub(crate) doorbells: u64,
    latest_handle: u32,
    regions: HashMap<u32, Region>,
    cqs: HashMap<u32, VecDeque<echo_cqe>>,
    qps: HashMap<u32, Qp>,
}

fn has(wqe: &echo_wqe, flag: i32) -> bool {
    wqe.flags & flag as u8 != 0
}

fn list(wqe: &echo_wqe) -> &[echo_sge] {
    &wqe.sge()[..wqe.count.get().into()]
}

fn size(sges: &[echo_sge]) -> usize {
    sges.iter().map(|sge| sge.len.get() as usize).sum()
}

impl State {
    pub(crate) fn next_handle(&mut self) -> u32 {
        self.latest_handle += 1;
        self.latest_handle
    }

    pub(crate) fn register(&mut self, region: Region) -> u32 {
        let key = self.next_handle();
        self.regions.insert(key, region);
        key
    }

    pub(crate) fn create_cq(&mut self) -> u32 {
        let handle = self.next_handle();
        self.cqs.insert(handle, VecDeque::new());
        handle
    }

    pub(crate) fn create_qp(&mut self, pd: u32, cqs: [u32; 2]) -> u32 {
        let number = self.next_handle();
        self.qps.insert(number, Qp { pd, cqs, ..Qp::default() });
        number
    }

    pub(crate) fn destroy(&mut self, handle: u32) {
        self.regions.remove(&handle);
        self.cqs.remove(&handle);
        self.qps.remove(&handle);
    }

    pub(crate) fn cq(&mut self, handle: u32) -> &mut VecDeque<echo_cqe> {
        self.cqs.get_mut(&handle).expect("a CQ outlives its users")
    }

    pub(crate) fn qp(&mut self, number: u32) -> &mut Qp {
        self.qps.get_mut(&number).expect("a QP outlives its queues")
    }

    pub(crate) fn modify_qp(&mut self, number: u32, change: &QpChange) {
        let qp = self.qp(number);
        qp.state = change.state;
        qp.peer = change.peer_qp_num.unwrap_or(qp.peer);
        qp.peer_access = change.access.or(qp.peer_access);
        qp.waits_for_receives = change.rnr_retries.map_or(qp.waits_for_receives, |n| n == 7);
        if qp.state == QpState::Reset {
            qp.queues = Default::default();
        }
        self.run(number);
    }

    pub(crate) fn ring(&mut self, number: u32) {
        self.doorbells += 1;
        self.run(number);
    }

    /// Does all that a QP and its peer can do now.
    pub(crate) fn run(&mut self, number: u32) {
        let both = [number, self.qp(number).peer];
        for number in both {
            while let Some(qp) = self.qps.get(&number).filter(|qp| qp.state == QpState::Ready)
                && let Some(&wqe) = qp.queues[SENDS].front()
                && let Some(outcome) = self.execute(number, &wqe).transpose()
            {
                self.qp(number).queues[SENDS].pop_front();
                if outcome.is_err() || has(&wqe, ECHO_SIGNALED) {
                    self.complete(number, SENDS, &wqe, outcome);
                }
            }
        }
        for (number, queue) in both.into_iter().flat_map(|n| [(n, SENDS), (n, RECEIVES)]) {
            let failed = self.qps.get_mut(&number).filter(|qp| qp.state == QpState::Error);
            for wqe in failed.map(|qp| mem::take(&mut qp.queues[queue])).unwrap_or_default() {
                self.complete(number, queue, &wqe, Err(Code::ECHO_FLUSHED));
            }
        }
    }

    fn complete(
        &mut self,
        number: u32,
        queue: usize,
        wqe: &echo_wqe,
        outcome: Result<usize, Code>,
    ) {
        let (qp, &echo_wqe { id, opcode, flags, imm, .. }) = (self.qp(number), wqe);
        if outcome.is_err() {
            qp.state = QpState::Error;
        }
        let (cq, qp_num, len) =
            (qp.cqs[queue], Le32::new(number), Le32::new(outcome.unwrap_or(0) as u32));
        let status = outcome.err().unwrap_or(Code::ECHO_OK).0 as u8;
        self.cq(cq).push_back(echo_cqe {
            id,
            qp_num,
            len,
            imm,
            opcode,
            flags,
            status,
            reserved: 0,
        });
    }

    /// Gives the bytes that were moved, or `None` if the request must wait for a receive.
    fn execute(&mut self, number: u32, wqe: &echo_wqe) -> Result<Option<usize>, Code> {
        let (&Qp { pd, peer, waits_for_receives, .. }, opcode) =
            (&self.qps[&number], Op(wqe.opcode.into()));
        let listens = |qp: &&Qp| matches!(qp.state, QpState::Receiving | QpState::Ready);
        let other = self.qps.get(&peer).filter(listens).ok_or(Code::ECHO_NO_PEER)?;
        let (peer_pd, receive) = (other.pd, other.queues[RECEIVES].front().copied());
        let granted =
            |access| other.peer_access.is_some_and(|all| all.contains(access)).then_some(access);
        if opcode == Op::ECHO_READ {
            let bytes = granted(Access::REMOTE_READ)
                .and_then(|read| self.gather(peer_pd, &[wqe.remote], read));
            let bytes = bytes.ok_or(Code::ECHO_BAD_REMOTE_KEY)?;
            self.scatter(pd, list(wqe), Access::LOCAL_WRITE, &bytes)
                .ok_or(Code::ECHO_BAD_LOCAL_KEY)?;
            return Ok(Some(bytes.len()));
        }
        let bytes = match has(wqe, ECHO_INLINE) {
            true => wqe.data()[..wqe.count.get().into()].to_vec(),
            false => self.gather(pd, list(wqe), Access::empty()).ok_or(Code::ECHO_BAD_LOCAL_KEY)?,
        };
        let needs_receive = opcode == Op::ECHO_SEND || has(wqe, ECHO_IMM);
        if needs_receive && receive.is_none() {
            return if waits_for_receives { Ok(None) } else { Err(Code::ECHO_PEER_NOT_READY) };
        }
        if opcode == Op::ECHO_WRITE {
            granted(Access::REMOTE_WRITE)
                .and_then(|write| self.scatter(peer_pd, &[wqe.remote], write, &bytes))
                .ok_or(Code::ECHO_BAD_REMOTE_KEY)?;
        }
        let Some(mut receive) = receive.filter(|_| needs_receive) else {
            return Ok(Some(bytes.len()));
        };
        let placed = if opcode == Op::ECHO_WRITE {
            receive.opcode = Op::ECHO_RECV_WRITE.0 as u8;
            Ok(())
        } else if bytes.len() > size(list(&receive)) {
            Err(Code::ECHO_TOO_LONG)
        } else {
            self.scatter(peer_pd, list(&receive), Access::LOCAL_WRITE, &bytes)
                .ok_or(Code::ECHO_BAD_LOCAL_KEY)
        };
        (receive.flags, receive.imm) = (wqe.flags, wqe.imm);
        self.qp(peer).queues[RECEIVES].pop_front();
        self.complete(peer, RECEIVES, &receive, placed.map(|()| bytes.len()));
        placed.map(|()| Some(bytes.len())).map_err(|_| Code::ECHO_PEER_FAILED)
    }

    /// The memory of `sges`, if regions of `pd` hold all of it and allow `access`.
    fn reach(&self, pd: u32, sges: &[echo_sge], access: Access) -> Option<Vec<(*mut u8, usize)>> {
        let piece = |sge: &echo_sge| {
            let (region, start, len) =
                (self.regions.get(&sge.key.get())?, sge.addr.get(), sge.len.get());
            let within =
                region.span.start <= start && start.checked_add(len.into())? <= region.span.end;
            (within && region.pd == pd && region.access.contains(access))
                .then(|| (ptr::with_exposed_provenance_mut(start as usize), len as usize))
        };
        sges.iter().filter(|sge| sge.len.get() != 0).map(piece).collect()
    }

    fn gather(&self, pd: u32, sges: &[echo_sge], access: Access) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        for (start, len) in self.reach(pd, sges, access)? {
            // SAFETY: a region's memory is valid until it is destroyed, which takes the card's lock.
            bytes.extend_from_slice(unsafe { std::slice::from_raw_parts(start, len) });
        }
        Some(bytes)
    }

    fn scatter(&self, pd: u32, sges: &[echo_sge], access: Access, mut bytes: &[u8]) -> Option<()> {
        for (start, len) in self.reach(pd, sges, access)? {
            let piece = bytes.split_off(..len.min(bytes.len()))?;
            // SAFETY: a region's memory is valid until it is destroyed, which takes the card's lock.
            unsafe { start.copy_from(piece.as_ptr(), piece.len()) };
        }
        Some(())
    }
}
