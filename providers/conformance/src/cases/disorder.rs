//! The safe level, called in random and mostly wrong orders. Whatever the calls return, a buffer
//! that the program holds must never change, and every buffer must come back in the end.
#![forbid(unsafe_code)]

use std::{mem, thread};

use fastrand::Rng;
use verbs_core::fields::Standard;
use verbs_core::kind::{Kind, Rc, Ud};
use verbs_core::level::Safe;
use verbs_core::safe::{Buffer, Pool, Region, Request};
use verbs_core::state::Ready;
use verbs_core::*;

use super::datagrams::QKEY;
use crate::connect_locally;
use crate::rig::{QUIET, Rig};
use crate::verdict::*;

const STEPS: usize = 300;
const BUFFERS: usize = 24;
const CAPACITY: usize = 5000;
const MOST_QPS: usize = 4;

type SafeQp<P, K> = Qp<P, K, Ready, Safe>;

enum End<P: Provider> {
    Connected(SafeQp<P, Rc>, #[allow(dead_code)] Option<cm::Connection>), // It is only kept.
    Datagram(SafeQp<P, Ud>),
    /// What is left when the send queue has been dropped.
    Half(RecvQueue<P, Safe>),
}

struct Program<'r, P: Provider> {
    rig: &'r Rig<'r, P>,
    random: Rng,
    cqs: [Cq<P, Standard, Safe>; 2],
    ends: Vec<End<P>>,
    pool: Pool,
    /// Each is filled with its byte.
    held: Vec<(Buffer, u8)>,
    region: Region,
    /// What the region is filled with, if no request has named it since.
    region_byte: Option<u8>,
    theirs: Mr,
}

pub(super) fn held_buffers_never_change<P: Provider>(rig: &Rig<'_, P>) -> Check {
    for seed in rig.options.seeds.clone() {
        let mut program = Program::new(rig, seed)?;
        for step in 0..STEPS {
            program.step()?;
            check!(program.is_intact(), "held memory has changed at step {step} of seed {seed}");
        }
        program.ends.clear();
        for cq in &mut program.cqs {
            cq.poll(usize::MAX, |_, _| ())?;
        }
        while let Ok(buffer) = program.pool.take() {
            program.hold(buffer);
        }
        thread::sleep(QUIET);
        check!(program.is_intact(), "held memory has changed at the end of seed {seed}");
        check!(program.held.len() == BUFFERS, "seed {seed} has {} buffers", program.held.len());
    }
    Ok(())
}

impl<'r, P: Provider> Program<'r, P> {
    fn new(rig: &'r Rig<'r, P>, seed: u64) -> Check<Self> {
        let cq = || rig.device.cq(64).safe().create();
        Ok(Self {
            rig,
            random: Rng::with_seed(seed),
            cqs: [cq()?, cq()?],
            ends: Vec::new(),
            pool: rig.pd.pool(BUFFERS, CAPACITY)?,
            held: Vec::new(),
            region: rig.pd.alloc_region(CAPACITY, Access::empty())?,
            region_byte: None,
            theirs: rig.region()?,
        })
    }

    fn is_intact(&mut self) -> bool {
        let is_all = |bytes: &[u8], byte| *bytes == [byte; CAPACITY];
        self.held.iter().all(|(buffer, byte)| is_all(buffer, *byte))
            && (self.region_byte)
                .is_none_or(|byte| self.region.as_mut_slice().is_some_and(|it| is_all(it, byte)))
    }

    /// The peer's memory is all zeroes or bytes like these, so any write to it shows.
    fn hold(&mut self, mut buffer: Buffer) {
        let byte = self.random.u8(1..);
        buffer.set_len(CAPACITY);
        buffer.fill(byte);
        self.held.push((buffer, byte));
    }

    fn any_buffer(&mut self) -> Option<Buffer> {
        let fresh = if self.random.bool() { self.pool.take().ok() } else { None };
        let held = self.random.choice(0..self.held.len()).filter(|_| fresh.is_none());
        fresh.or(held.map(|at| self.held.swap_remove(at).0))
    }

    fn step(&mut self) -> Check {
        let at = self.random.choice(0..self.ends.len());
        match (self.random.u8(..100), at) {
            (_, None) | (..6, _) => self.add_qps()?,
            (..45, Some(at)) => self.send(at)?,
            (..65, Some(at)) => self.receive(at),
            (..82, _) => self.poll()?,
            (..87, _) => self.pool.take().into_iter().for_each(|buffer| self.hold(buffer)),
            (..92, _) => self.held.truncate(self.random.usize(..=self.held.len())),
            (..95, _) => {
                self.region_byte = self.region.as_mut_slice().map(|bytes| {
                    bytes.fill(self.random.u8(1..));
                    bytes[0]
                });
            }
            (_, Some(at)) => self.stop(at),
        }
        Ok(())
    }

    fn add_qps(&mut self) -> Check {
        self.ends.truncate(MOST_QPS - 2);
        self.cqs.iter_mut().try_for_each(|cq| cq.poll(0, |_, _| ()).map(drop))?;
        let (rig, has) = (self.rig, |qp_type| self.rig.device.has_qp_type(qp_type));
        let is_datagram = !has(QpType::Rc) || has(QpType::Ud) && self.random.u8(..4) == 0;
        let [first, second] = [(); 2].map(|()| self.cqs[self.random.usize(..2)].handle());
        let depths = [(); 2].map(|()| self.random.u32(1..=4));
        if is_datagram {
            let qp = shaped(rig.placed(rig.pd.ud_qp(first, QKEY)), depths).recv_cq(second).create();
            match qp {
                // A provider need not have declared which types it lacks.
                Err(error) if error.kind() == ErrorKind::Unsupported && has(QpType::Rc) => {}
                qp => self.ends.push(End::Datagram(qp?.activate()?)),
            }
            return Ok(());
        }
        let [a, b] =
            [first, second].map(|cq| shaped(rig.placed(rig.pd.rc_qp(cq)), depths).create());
        // An old rxe would resend for ever, without a pause.
        let ends = connect_locally(a?, b?, &Tuning::default().rnr_retries(0).retries(2))?;
        self.ends.extend(ends.map(|(qp, connection)| End::Connected(qp, connection)));
        // A send that finds no receive ends the connection, which most should outlive.
        (1..=2).for_each(|back| (0..depths[1]).for_each(|_| self.receive(self.ends.len() - back)));
        Ok(())
    }

    fn send(&mut self, at: usize) -> Check {
        let Some(mut buffer) = self.any_buffer() else { return Ok(()) };
        let random = &mut self.random;
        let len = [0, 0, 1, 8, 32, 200, 4096, CAPACITY][random.usize(..8)];
        let parts = [self.region.part(..len)];
        let parts = if random.u8(..6) == 0 { &parts[..] } else { &[] };
        self.region_byte.take_if(|_| !parts.is_empty());
        let (len, remote) = (if parts.is_empty() { len } else { 0 }, self.theirs.remote());
        buffer.set_len(len);
        let mut request = match random.u8(..8) {
            ..2 => Request::send(buffer),
            2..4 => Request::write(buffer, remote),
            4..7 => Request::read(buffer, len, remote),
            _ => Request::fetch_add(buffer, remote, 1),
        };
        let flags: [fn(_) -> _; 3] = [Request::unsignaled, Request::inline, Request::fenced];
        for flag in flags.into_iter().filter(|_| random.u8(..6) == 0) {
            request = flag(request);
        }
        let (request, forgets) = (request.with_parts(parts), random.u8(..8) == 0);
        let refused = match &mut self.ends[at] {
            End::Connected(qp, _) => post(qp, request, forgets),
            End::Datagram(qp) => {
                let ah = self.rig.pd.create_ah(&qp.route_to(&qp.endpoint()?.address)?)?;
                let to = Destination { ah: &ah, qp_num: qp.number(), qkey: QKEY };
                post(qp, request.to(to), forgets)
            }
            End::Half(_) => None,
        };
        refused.into_iter().for_each(|buffer| self.hold(buffer));
        Ok(())
    }

    fn receive(&mut self, at: usize) {
        let Some(buffer) = self.any_buffer() else { return };
        let posted = match &mut self.ends[at] {
            End::Connected(qp, _) => qp.recv_queue().post(buffer),
            End::Datagram(qp) => qp.recv_queue().post(buffer),
            End::Half(queue) => queue.post(buffer),
        };
        posted.err().and_then(safe::Refused::into_buffer).into_iter().for_each(|it| self.hold(it));
    }

    fn poll(&mut self) -> Check {
        thread::yield_now();
        let mut returned = Vec::new();
        self.cqs[self.random.usize(..2)].poll(self.random.usize(..8), |_, it| returned.push(it))?;
        returned.into_iter().for_each(|buffer| self.hold(buffer));
        Ok(())
    }

    /// Flushes, halves, resets or drops a QP, with whatever it has under way.
    fn stop(&mut self, at: usize) {
        let [first, second] = &mut self.cqs;
        let left = match (self.ends.swap_remove(at), self.random.u8(..5)) {
            (End::Connected(qp, connection), 0) => {
                qp.flush().ok().map(|()| End::Connected(qp, connection))
            }
            (End::Connected(qp, _), 1) => Some(End::Half(qp.split().1)),
            (End::Connected(qp, connection), 2) => qp
                .reset(first)
                .err()
                .and_then(|it| it.recover())
                .map(|qp| End::Connected(qp, connection)),
            (End::Datagram(qp), ..3) => {
                qp.reset((first, second)).and_then(Qp::activate).ok().map(End::Datagram)
            }
            _ => None,
        };
        self.ends.extend(left);
    }
}

fn shaped<P: Provider, K: Kind>(
    qp: QpBuilder<P, K, Safe>,
    depths: [u32; 2],
) -> QpBuilder<P, K, Safe> {
    qp.send_depth(depths[0]).recv_depth(depths[1]).max_inline(32)
}

/// Gives the buffer if the request is refused.
fn post<P: Provider, K: Kind>(
    qp: &mut SafeQp<P, K>,
    request: Request<'_>,
    forgets: bool,
) -> Option<Buffer> {
    let mut batch = qp.send_queue().batch();
    let refused = batch.post(request).err();
    if forgets {
        mem::forget(batch);
    }
    refused?.into_buffer()
}
