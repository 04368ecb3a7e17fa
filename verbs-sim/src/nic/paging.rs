//! Page faults on a card: a request that meets an absent page waits until the driver has answered.
//!
//! A request is held back before it has had any effect, and is then carried out from its start.

use super::keys::User;
use super::*;

/// A token has three bytes in the event that carries it.
const TOKENS: u32 = 1 << 24;

/// What has met an absent page.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)] // `index` is a WQE's, and `writes` says what is done to the memory.
pub enum Faulting {
    /// The buffers of a send queue's WQE.
    Request { qp_num: u32, index: u16, writes: bool },
    /// The buffers of a WQE of a QP's own receive queue.
    Receive { qp_num: u32, index: u16 },
    /// The buffers of an SRQ's WQE.
    SharedReceive { srq: u32, index: u16 },
    /// The part of a region that a peer has named.
    Remote { range: Sge, writes: bool },
}

/// A fault for the driver to resolve.
#[derive(Clone, Copy, Debug)]
pub struct PageFault {
    /// The number by which the driver's answer names it.
    pub token: u32,
    /// What waits.
    pub of: Faulting,
}

/// The fault of a QP's requester, or of its responder.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Pending {
    #[default]
    Nothing,
    Raised(u32),
    /// The request goes ahead, and fails as one with a wrong key does.
    Unresolved,
}

#[derive(Debug, Default)]
pub(crate) struct PageFaults {
    pub(crate) raised: Vec<PageFault>,
    last_token: u32,
}

impl Nic {
    /// Whether a send queue's WQE must wait for the pages of its buffers.
    pub(super) fn request_waits(&mut self, qp_num: u32, request: &Request, wqe: &Wqe) -> bool {
        let writes = matches!(request.operation, Operation::Read(_) | Operation::Atomic(..));
        let user = self.qps[qp_num].user;
        let is_absent = |piece: &Piece| match piece {
            Piece::Pointer(sge) => self.keys.is_absent(user.pd, *sge, writes),
            Piece::Inline(_) => false,
        };
        self.has_paging(qp_num)
            && wqe.data.iter().any(is_absent)
            && self.waits(qp_num, Faulting::Request { qp_num, index: wqe.index, writes })
    }

    /// Whether a peer's request for `len` bytes must wait for the pages that it names.
    pub(super) fn peer_waits(&mut self, qp_num: u32, request: &Request, len: usize) -> bool {
        let (remote, writes, access) = match request.operation {
            _ if !self.has_paging(qp_num) => return false,
            Operation::Write { to, .. } => (to, true, Access::IB_UVERBS_ACCESS_REMOTE_WRITE),
            Operation::Read(from) => (from, false, Access::IB_UVERBS_ACCESS_REMOTE_READ),
            Operation::Atomic(at, _) => (at, true, Access::IB_UVERBS_ACCESS_REMOTE_ATOMIC),
            _ => return false,
        };
        let user = self.qps[qp_num].user;
        let range = self.keys.behind(user, remote.range(len), access);
        let absent = range.filter(|&range| self.keys.is_absent(user.pd, range, writes));
        absent.is_some_and(|range| self.waits(qp_num, Faulting::Remote { range, writes }))
    }

    /// Whether a message of `len` bytes must wait for the pages of the next receive.
    pub(super) fn message_waits(&mut self, qp_num: u32, len: usize) -> bool {
        if !self.has_paging(qp_num) {
            return false;
        }
        let Some((index, buffers)) = self.receive_ring(qp_num).and_then(|ring| ring.peek()) else {
            return false;
        };
        let Qp { user: User { pd, .. }, srq, .. } = self.qps[qp_num];
        let (pd, of) = match srq {
            Some(srq) => (self.srqs[srq].pd, Faulting::SharedReceive { srq, index }),
            None => (pd, Faulting::Receive { qp_num, index }),
        };
        let mut left = len as u32;
        let is_absent = |sge: Sge| {
            let len = sge.len.min(left);
            left -= len;
            self.keys.is_absent(pd, Sge { len, ..sge }, true)
        };
        buffers.into_iter().any(is_absent) && self.waits(qp_num, of)
    }

    /// Takes the driver's answer. One for a QP that has been reset since means nothing.
    pub(crate) fn resume(&mut self, token: u32, is_resolved: bool) {
        let pending = self.qps.iter_mut().flat_map(|(_, qp)| &mut qp.page_faults);
        for fault in pending.filter(|fault| **fault == Pending::Raised(token)) {
            *fault = if is_resolved { Pending::Nothing } else { Pending::Unresolved };
        }
    }

    /// The driver looks for no WQE of a raw packet QP.
    fn has_paging(&self, qp_num: u32) -> bool {
        self.wire.is_some() && self.qps[qp_num].kind != QpType::RawPacket
    }

    fn waits(&mut self, qp_num: u32, of: Faulting) -> bool {
        let is_requester = matches!(of, Faulting::Request { .. });
        let pending = &mut self.qps[qp_num].page_faults[usize::from(is_requester)];
        *pending = match *pending {
            Pending::Nothing => {
                let token = (self.page_faults.last_token + 1) % TOKENS;
                self.page_faults.last_token = token;
                self.page_faults.raised.push(PageFault { token, of });
                Pending::Raised(token)
            }
            raised @ Pending::Raised(_) => raised,
            Pending::Unresolved => Pending::Nothing,
        };
        *pending != Pending::Nothing
    }
}
