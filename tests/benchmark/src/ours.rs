//! The rows, through our public API. `stock.c` does the same work through libibverbs.
#![allow(unsafe_code)] // Posts at the raw level. Nothing but the device touches the region.

use std::hint::black_box;
use std::process::abort;
use std::time::Instant;

use anyhow::{Result, ensure};
use verbs_core::fields::{ByteLen, Fields, QpNum, Selection, Standard, Timestamp};
use verbs_core::*;
use verbs_sim::Simulator;

const DEPTH: usize = 256;
const BATCH: usize = 16;
const MESSAGE: usize = 32;

#[derive(Clone, Copy)]
struct Work {
    wr_id: u64,
    sge: Sge,
    remote: Remote,
}

/// Reached through a pointer, as an application's queues would be.
struct State<P: Provider, F> {
    send: SendQueue<P>,
    recv: RecvQueue<P>,
    cq: Cq<P, F>,
    work: [Work; BATCH],
    slots: [Slot<F>; BATCH],
    sink: u64,
    peer: Qp<P>,
    peer_cq: Cq<P>,
    _region: Mr,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Idle,
    PostSends,
    PostWrites,
    PostRecvs,
    PollSends,
    PollRecvs,
}

/// Only this is counted. `call` is inlined into it, and says whether it did what was expected.
#[inline(never)]
fn measured<S, C: Fn(&mut S) -> bool>(state: &mut S, call: &C) -> bool {
    call(state)
}

/// Callgrind starts a row's count here.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn row_begins() {
    black_box(0);
}

/// Callgrind ends a row's count here.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn row_ends() {
    black_box(1);
}

impl<P: Provider, F: Selection + Default> State<P, F> {
    fn new(device: &Device<P>, cq: Cq<P, F>) -> Result<Self> {
        let (pd, peer_cq) = (device.alloc_pd()?, device.cq(DEPTH as u32).create()?);
        let region = pd.alloc_mr_with(2 * 4096, Access::REMOTE_WRITE)?;
        let qp = |cq| pd.rc_qp(cq).send_depth(DEPTH as u32).recv_depth(DEPTH as u32);
        let (qp, peer) = qp(cq.handle())
            .max_inline(MESSAGE as u32)
            .create()?
            .connect_pair(qp(peer_cq.handle()).create()?)?;
        let (send, recv) = qp.split();
        let remote = region.remote().offset(4096);
        let work = std::array::from_fn(|at| Work {
            wr_id: at as u64,
            sge: region.sge(at * 64..at * 64 + MESSAGE),
            remote,
        });
        Ok(Self {
            send,
            recv,
            cq,
            work,
            slots: [Slot::default(); _],
            sink: 0,
            peer,
            peer_cq,
            _region: region,
        })
    }

    /// Fills those of the queues that the measured calls do not.
    fn post_all(&mut self, stage: Stage) -> Result<()> {
        let Work { wr_id, sge, .. } = self.work[0];
        for _ in 0..DEPTH {
            // SAFETY: see the top of the file.
            unsafe {
                match stage {
                    Stage::PostSends | Stage::PollSends => {
                        self.peer.recv_queue().post(wr_id, &[sge])?
                    }
                    Stage::PostRecvs | Stage::PollRecvs => {
                        self.peer.send_queue().post(Request::send(wr_id, &sge))?
                    }
                    _ => {}
                }
                match stage {
                    Stage::PollSends => self.send.post(Request::send(wr_id, &sge))?,
                    Stage::PollRecvs => self.recv.post(wr_id, &[sge])?,
                    _ => {}
                }
            }
        }
        Ok(())
    }

    /// One queue's worth of calls, with the device's work before or after. Gives the time per entry.
    fn round<C: Fn(&mut Self) -> bool>(
        &mut self,
        device: &Simulator,
        entries: usize,
        stage: Stage,
        call: &C,
    ) -> Result<f64> {
        if matches!(stage, Stage::PollSends | Stage::PollRecvs) {
            self.post_all(stage)?;
            ensure!(
                drain(device, &mut self.peer_cq)? == DEPTH,
                "the peer's requests did not complete"
            );
        }
        // Through a pointer, so that nothing is hoisted out of the loop or known of the state.
        let measured = black_box(measured::<Self, C> as fn(&mut Self, &C) -> bool);
        let (start, mut right) = (Instant::now(), true);
        for _ in 0..DEPTH / entries {
            right &= measured(self, call);
        }
        let elapsed = start.elapsed();
        ensure!(right, "a call did not do what was expected");
        if matches!(stage, Stage::PostSends | Stage::PostWrites | Stage::PostRecvs) {
            self.post_all(stage)?;
            ensure!(drain(device, &mut self.cq)? == DEPTH, "the requests did not complete");
            drain(device, &mut self.peer_cq)?;
        }
        Ok(elapsed.as_nanos() as f64 / DEPTH as f64)
    }

    /// Polls into an array, as `ibv_poll_cq` does.
    #[inline(always)]
    fn fill<const MAX: usize>(&mut self, expected: usize) -> bool {
        self.cq.poll_into(&mut self.slots[..MAX]) == Ok(expected)
    }

    /// Polls and adds up the ids and what `read` gives, as the loop over `ibv_next_poll` does.
    #[inline(always)]
    fn sum<const MAX: usize>(
        &mut self,
        expected: usize,
        read: impl Fn(&Completion<F>) -> u64,
    ) -> bool {
        let mut sum = 0_u64;
        let polled = self.cq.poll(MAX, |entry| match entry {
            Ok(wc) => sum = sum.wrapping_add(wc.wr_id()).wrapping_add(read(wc)),
            Err(_) => abort(),
        });
        self.sink = sum;
        polled == Ok(expected)
    }
}

#[inline(never)]
fn drain<P: Provider, F: Selection>(device: &Simulator, cq: &mut Cq<P, F>) -> Result<usize> {
    device.step();
    Ok(cq.poll(usize::MAX, |entry| assert!(entry.is_ok(), "{entry:?}"))?)
}

struct Bench<P> {
    simulator: Simulator,
    device: Device<P>,
    rounds: usize,
}

impl<P: Provider> Bench<P> {
    fn row<F: Fields>(
        &self,
        name: &str,
        entries: usize,
        stage: Stage,
        call: impl Fn(&mut State<P, F>) -> bool,
    ) -> Result<()> {
        let mut state =
            Box::new(State::new(&self.device, self.device.cq(DEPTH as u32).fields().create()?)?);
        let mut round = || state.round(&self.simulator, entries, stage, &call);
        round()?;
        row_begins();
        let mut times = (0..self.rounds).map(|_| round()).collect::<Result<Vec<_>>>()?;
        row_ends();
        times.sort_by(f64::total_cmp);
        println!("{name}\t{}\t{:.3}", self.rounds * DEPTH, times[self.rounds / 2]);
        Ok(())
    }

    fn posting(&self) -> Result<()> {
        self.row::<Standard>("post_send SEND", 1, Stage::PostSends, |state| {
            let Work { wr_id, sge, .. } = &state.work[0];
            // SAFETY: see the top of the file.
            unsafe { state.send.post(Request::send(*wr_id, sge)) }.is_ok()
        })?;
        self.row::<Standard>("post_send inline 32", 1, Stage::PostSends, |state| {
            let Work { wr_id, sge, .. } = &state.work[0];
            // SAFETY: the device is not running, and the SGE is that long.
            let bytes = unsafe { &*(sge.addr as *const [u8; MESSAGE]) };
            // SAFETY: the payload is inline.
            unsafe { state.send.post(Request::send(*wr_id, Payload::Inline(bytes))) }.is_ok()
        })?;
        self.row::<Standard>("post_send WRITE", 1, Stage::PostWrites, |state| {
            let Work { wr_id, sge, remote } = &state.work[0];
            // SAFETY: see the top of the file.
            unsafe { state.send.post(Request::write(*wr_id, sge, *remote)) }.is_ok()
        })?;
        self.row::<Standard>("post_send chain x16", BATCH, Stage::PostSends, |state| {
            let mut batch = state.send.batch();
            for work in &state.work {
                // SAFETY: see the top of the file.
                if unsafe { batch.send(work.wr_id, work.sge) }.is_err() {
                    return false;
                }
            }
            batch.ring().is_ok()
        })?;
        self.row::<Standard>("post_recv", 1, Stage::PostRecvs, |state| {
            let Work { wr_id, sge, .. } = state.work[0];
            // SAFETY: see the top of the file.
            unsafe { state.recv.post(wr_id, &[sge]) }.is_ok()
        })
    }

    fn polling(&self) -> Result<()> {
        use Stage::{Idle, PollRecvs, PollSends};
        type Three = (ByteLen, QpNum, Timestamp);
        let len = |wc: &Completion<ByteLen>| wc.byte_len().unwrap_or(0).into();
        let three = |wc: &Completion<Three>| {
            u64::from(wc.byte_len().unwrap_or(0)) + u64::from(wc.qp_num()) + wc.timestamp()
        };

        self.row::<Standard>("poll_cq empty", 1, Idle, |state| state.fill::<1>(0))?;
        self.row::<Standard>("poll_cq send x1", 1, PollSends, |state| state.fill::<1>(1))?;
        self.row::<Standard>("poll_cq send x16", BATCH, PollSends, |state| {
            state.fill::<BATCH>(BATCH)
        })?;
        self.row::<Standard>("poll_cq recv x1", 1, PollRecvs, |state| state.fill::<1>(1))?;
        self.row::<Standard>("poll_cq recv x16", BATCH, PollRecvs, |state| {
            state.fill::<BATCH>(BATCH)
        })?;
        self.row::<()>("start_poll empty", 1, Idle, |state| state.sum::<1>(0, |_| 0))?;
        self.row::<()>("ex none send x16", BATCH, PollSends, |state| {
            state.sum::<BATCH>(BATCH, |_| 0)
        })?;
        self.row::<()>("ex none recv x1", 1, PollRecvs, |state| state.sum::<1>(1, |_| 0))?;
        self.row::<()>("ex none recv x16", BATCH, PollRecvs, |state| {
            state.sum::<BATCH>(BATCH, |_| 0)
        })?;
        self.row("ex len recv x1", 1, PollRecvs, |state| state.sum::<1>(1, len))?;
        self.row("ex len recv x16", BATCH, PollRecvs, |state| state.sum::<BATCH>(BATCH, len))?;
        self.row("ex len+qpn+ts recv x1", 1, PollRecvs, |state| state.sum::<1>(1, three))?;
        self.row("ex len+qpn+ts recv x16", BATCH, PollRecvs, |state| {
            state.sum::<BATCH>(BATCH, three)
        })
    }
}

/// Prints for each row its name, the entries handled, and the median nanoseconds per entry.
pub(crate) fn run<P: Provider>(model: &str, rounds: usize) -> Result<()> {
    let simulator = Simulator::new(model)?;
    let bench = Bench::<P> { device: Device::open(&simulator.device_info())?, simulator, rounds };
    bench.posting()?;
    bench.polling()
}
