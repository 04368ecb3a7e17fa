//! The raw level under corrupt completions. A poll may write only to the buffers of requests that
//! it has not yet reported: any other could have been freed.

use std::mem;

use verbs_core::*;
use verbs_faults::{Hardware, Service};

use crate::forged::{Life, QPS, STEPS};

const BUFFERS: usize = 64;
const SPACING: usize = 128;
/// The two pieces of a buffer. The rest is a gap.
const PIECES: [std::ops::Range<usize>; 2] = [8..32, 40..120];

#[derive(Clone, Copy, PartialEq)]
enum Queue {
    Send(usize),
    Receive(usize),
    Shared,
}

/// A region, and which request has each of its buffers.
struct Loans {
    mr: Mr,
    loans: [Option<(u64, Queue)>; BUFFERS],
    serial: u64,
}

impl Loans {
    /// Has `post` post a free buffer, if there is one, under an id that is never used again.
    fn lend(&mut self, queue: Queue, post: impl FnOnce(u64, [Sge; 2]) -> Result<(), PostError>) {
        self.serial += 1;
        let mut order = (0..BUFFERS).map(|nth| (nth + self.serial as usize) % BUFFERS);
        let Some(nth) = order.find(|&nth| self.loans[nth].is_none()) else { return };
        let (wr_id, at) = (self.serial * BUFFERS as u64 + nth as u64, nth * SPACING);
        if post(wr_id, PIECES.map(|piece| self.mr.sge(at + piece.start..at + piece.end))).is_ok() {
            self.loans[nth] = Some((wr_id, queue));
        }
    }

    fn complete(&mut self, wr_id: u64, in_order: bool) {
        let loan = self.loans[wr_id as usize % BUFFERS].take_if(|loan| loan.0 == wr_id);
        if let Some((_, queue @ Queue::Send(_))) = loan.filter(|_| in_order) {
            self.end(|loan| loan.1 == queue && loan.0 < wr_id);
        }
    }

    fn end(&mut self, ended: impl Fn(&(u64, Queue)) -> bool) {
        self.loans.iter_mut().for_each(|loan| *loan = loan.filter(|loan| !ended(loan)));
    }

    fn bytes(&self) -> Vec<u8> {
        let mut bytes = vec![0; BUFFERS * SPACING];
        self.mr.read(0, &mut bytes);
        bytes
    }
}

pub(crate) fn live<P: Hardware, K: Service>(mut life: Life<'_, P>) {
    let (pd, device) = (life.pd.clone(), life.pd.device().clone());
    let options = if life.random.bool() { P::wide() } else { Default::default() };
    let mut cq = device.cq(BUFFERS as u32).options(options).create().unwrap();
    let mut srq = pd.srq(life.random.u32(1..16)).sges(2).create(cq.handle()).ok();
    let mr = pd.alloc_mr(BUFFERS * SPACING).unwrap();
    let mut loans = Loans { mr, loans: [None; _], serial: 0 };

    let (cq_handle, srq_handle) = (cq.handle(), srq.as_ref().map(Srq::handle));
    let new_qp = |random: &mut fastrand::Rng| {
        let srq = srq_handle.clone().filter(|_| random.u8(..3) == 0);
        let options = if random.bool() { P::copying(srq.is_some()) } else { Default::default() };
        let mut builder = K::builder(&pd, cq_handle.clone()).options(options).max_inline(32);
        builder = builder.send_depth(random.u32(1..16)).recv_depth(random.u32(1..16));
        builder = srq.into_iter().fold(builder, QpBuilder::srq);
        K::looped(builder.send_sges(2).recv_sges(2).create().unwrap()).unwrap()
    };
    let mut qps = Vec::from_iter((0..QPS).map(|_| Some(new_qp(&mut life.random))));
    let first = qps[0].as_ref().unwrap();
    let ah = pd.create_ah(&first.route_to(&first.endpoint().unwrap().address).unwrap()).unwrap();
    let in_order = first.caps().in_order;

    for _ in 0..STEPS {
        let nth = life.random.usize(..QPS);
        let qp = qps[nth].as_mut().unwrap();
        let of_qp = |loan: &(u64, Queue)| [Queue::Send(nth), Queue::Receive(nth)].contains(&loan.1);
        match life.random.u8(..100) {
            // SAFETY: the region outlives the queues' use, and is only ever copied.
            0..20 => loans.lend(Queue::Receive(nth), |wr_id, sges| unsafe {
                qp.recv_queue().post(wr_id, &sges[..life.random.usize(1..=2)])
            }),
            20..28 if let Some(srq) = &mut srq => {
                // SAFETY: the region outlives the queues' use, and is only ever copied.
                loans.lend(Queue::Shared, |wr_id, sges| unsafe { srq.post(wr_id, &sges) });
            }
            28..48 => send(&mut life, qp, &ah, &mut loans, Queue::Send(nth)),
            48..64 => life.sim.step(),
            64 => {
                qps[nth] = K::looped(qps[nth].take().unwrap().reset(&mut cq).unwrap()).ok();
                loans.end(of_qp);
            }
            65 => {
                *qp = new_qp(&mut life.random);
                loans.end(of_qp);
            }
            66 => drop(cq.resize(life.random.u32(1..300))),
            67 => life.forge(cq.capacity()),
            _ => {
                life.forge(cq.capacity());
                poll(&mut life, &mut cq, &mut loans, in_order);
            }
        }
    }
}

fn send<P: Hardware, K: Service>(
    life: &mut Life<'_, P>,
    qp: &mut Qp<P, K>,
    ah: &Ah,
    loans: &mut Loans,
    queue: Queue,
) {
    let (random, to) = (&mut life.random, K::destination(ah, qp));
    let mut batch = qp.send_queue().batch();
    for _ in 0..random.u8(1..4) {
        loans.lend(queue, |wr_id, sges| {
            let (remote, word) = (life.target.remote().offset(random.u64(..64) * 8), sges[0]);
            let (word, bytes) = (Sge { len: 8, ..word }, [random.u8(..); 32]);
            let mut request = match random.u8(..6) {
                0 => Request::read(wr_id, &sges[..random.usize(1..=2)], remote),
                1 => Request::fetch_add(wr_id, &word, remote, 1),
                2 => Request::send_with_imm(wr_id, &sges[0], 1),
                _ => Request::send(wr_id, Payload::Inline(&bytes[..random.usize(..=32)])),
            };
            request = if random.u8(..4) == 0 { request.unsignaled() } else { request };
            // SAFETY: the region outlives the queues' use, and is only ever copied.
            unsafe { batch.post(to.map_or(request, |to| request.to(to))) }
        });
    }
    if random.u8(..16) == 0 {
        mem::forget(batch);
    }
}

fn poll<P: Hardware>(life: &mut Life<'_, P>, cq: &mut Cq<P>, loans: &mut Loans, in_order: bool) {
    let (before, lent) = (loans.bytes(), loans.loans);
    life.drain(|max| {
        cq.poll(max, |entry| {
            let wr_id = entry.map_or_else(|failure| failure.wr_id(), Completion::wr_id);
            loans.complete(wr_id, in_order);
        })
    });
    let after = loans.bytes();
    if after != before {
        life.tally.copies += 1;
        for at in (0..after.len()).filter(|&at| after[at] != before[at]) {
            assert!(PIECES.iter().any(|piece| piece.contains(&(at % SPACING))), "wrote in a gap");
            assert!(lent[at / SPACING].is_some(), "wrote to a buffer that had come back");
        }
    }
}
