//! The calls that are counted. Each says whether it did what was expected.

use std::slice;

use verbs_core::*;

use super::{BATCH, Connection, State, Transport, Verb};

impl<P: Provider, K: Transport> State<P, K> {
    /// The place of the job for a row that takes one in each call.
    pub(super) fn next_turn(&mut self) -> usize {
        self.turn = (self.turn + 1) % BATCH;
        self.turn
    }

    pub(super) fn mixed_batch(&mut self) -> bool {
        let Connection { qp, peer_number, .. } = &mut self.connections[0];
        let mut batch = qp.send_queue().batch();
        for job in &self.jobs {
            let payload = if job.inline { Payload::Inline(job.bytes()) } else { (&job.sge).into() };
            let request = match job.verb {
                Verb::Write => Request::write(job.id, payload, job.remote),
                Verb::Read => Request::read(job.id, slice::from_ref(&job.sge), job.remote),
                Verb::Send => Request::send(job.id, payload),
            };
            let request = if job.signaled { request } else { request.unsignaled() };
            // SAFETY: only the device touches the region, and the address handle is never dropped.
            if unsafe { batch.post(K::address(request, self.ah, *peer_number)) }.is_err() {
                return false;
            }
        }
        batch.ring().is_ok()
    }

    pub(super) fn inline_send(&mut self) -> bool {
        let turn = self.next_turn();
        let (job, connection) = (&self.jobs[turn], &mut self.connections[0]);
        let request = Request::send(job.id, Payload::Inline(job.bytes()));
        let request = K::address(request, self.ah, connection.peer_number);
        // SAFETY: the payload is inline, and the address handle is never dropped.
        unsafe { connection.qp.send_queue().post(request) }.is_ok()
    }

    pub(super) fn list_send(&mut self) -> bool {
        let turn = self.next_turn();
        let (job, connection) = (&self.jobs[turn], &mut self.connections[0]);
        let request = Request::send(job.id, &self.lists[..job.list_len]);
        let request = K::address(request, self.ah, connection.peer_number);
        // SAFETY: only the device touches the region, and the address handle is never dropped.
        unsafe { connection.qp.send_queue().post(request) }.is_ok()
    }

    pub(super) fn list_receive(&mut self) -> bool {
        let turn = self.next_turn();
        let (job, connection) = (&self.jobs[turn], &mut self.connections[0]);
        // SAFETY: only the device touches the region.
        unsafe { connection.qp.recv_queue().post(job.id, &self.lists[..job.list_len]) }.is_ok()
    }

    pub(super) fn shared_receive(&mut self) -> bool {
        let turn = self.next_turn();
        let (job, Some(srq)) = (&self.jobs[turn], &mut self.srq) else { return false };
        // SAFETY: only the device touches the region.
        unsafe { srq.post(job.id, &self.lists[..job.list_len]) }.is_ok()
    }

    pub(super) fn stored_send(&mut self) -> bool {
        let turn = self.next_turn();
        // SAFETY: only the device touches the region, and the address handle is never dropped.
        unsafe { self.connections[0].qp.send_queue().post(self.stored[turn]) }.is_ok()
    }

    pub(super) fn stored_chain(&mut self) -> bool {
        let requests = self.stored.iter().copied();
        // SAFETY: only the device touches the region, and the address handle is never dropped.
        unsafe { self.connections[0].qp.send_queue().post_all(requests) }.is_ok()
    }

    pub(super) fn echo(&mut self) -> bool {
        let mut all_posted = true;
        let polled = self.recv_cq.poll(self.jobs.len(), |entry| {
            let Ok(wc) = entry else { return all_posted = false };
            let connection = &mut self.connections[wc.wr_id() as usize % BATCH];
            let answer = Sge { len: wc.byte_len().unwrap_or(0), ..connection.inbox };
            let answer = Request::send(wc.wr_id(), &answer);
            let answer = K::address(answer, self.ah, connection.peer_number);
            // SAFETY: only the device touches the region, and the address handle is never dropped.
            unsafe {
                all_posted &= connection.qp.send_queue().post(answer).is_ok();
                all_posted &=
                    connection.qp.recv_queue().post(wc.wr_id(), &[connection.inbox]).is_ok();
            }
        });
        all_posted && polled == Ok(BATCH)
    }

    pub(super) fn read_arrivals(&mut self) -> bool {
        let mut sum = 0;
        let polled = self.recv_cq.poll(self.jobs.len(), |entry| {
            if let Ok(wc) = entry {
                let values = [wc.byte_len().unwrap_or(0), wc.imm().unwrap_or(0), wc.qp_num()];
                sum += wc.wr_id() + wc.opcode() as u64 + values.map(u64::from).iter().sum::<u64>();
            }
        });
        self.sink = sum;
        polled == Ok(BATCH)
    }
}
