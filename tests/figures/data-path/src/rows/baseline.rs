//! The rows that `stock.c` also does through libibverbs, and `plain.c` by hand.

use std::process::abort;

use anyhow::{Result, ensure};
use verbs_core::fields::{ByteLen, QpNum, Selection, Standard, Timestamp};
use verbs_core::*;

use super::{BATCH, Bench, DEPTH, Handles, MESSAGE};

#[derive(Clone, Copy)]
struct Work {
    wr_id: u64,
    sge: Sge,
    remote: Remote,
}

/// Reached through a pointer, as an application's queues would be.
pub(super) struct State<P: Provider, F> {
    send: SendQueue<P>,
    recv: RecvQueue<P>,
    cq: Cq<P, F>,
    work: [Work; BATCH],
    slots: [Slot<F>; BATCH],
    sink: u64,
    has_posted: bool,
    peer: Qp<P>,
    peer_cq: Cq<P>,
    _region: Mr,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    Idle,
    PostSends,
    PostWrites,
    PostRecvs,
    PollSends,
    PollRecvs,
}

impl<P: Provider, F: Selection + Default> State<P, F> {
    fn new(device: &Device<P>, cq: Cq<P, F>) -> Result<Self> {
        let (pd, peer_cq) = (device.alloc_pd()?, device.cq(DEPTH as u32).create()?);
        let region = pd.alloc_mr_with(2 * 4096, Access::REMOTE_WRITE | Access::REMOTE_ATOMIC)?;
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
            has_posted: false,
            peer,
            peer_cq,
            _region: region,
        })
    }

    /// Fills those of the queues that the measured calls do not.
    fn post_all(&mut self, stage: Stage) -> Result<()> {
        let Work { wr_id, sge, .. } = self.work[0];
        for _ in 0..DEPTH {
            // SAFETY: only the device touches the region.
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

    /// Completes what the last round posted, or makes what the next one polls.
    fn ready(&mut self, bench: &Bench<P>, stage: Stage) -> Result<()> {
        let polls = matches!(stage, Stage::PollSends | Stage::PollRecvs);
        if stage == Stage::Idle || !polls && !std::mem::replace(&mut self.has_posted, true) {
            return Ok(());
        }
        self.post_all(stage)?;
        let theirs = bench.drain(&mut self.peer_cq)?;
        let completed = if polls { theirs } else { bench.drain(&mut self.cq)? };
        ensure!(completed == DEPTH, "the requests did not complete");
        Ok(())
    }

    /// Polls into an array, as `ibv_poll_cq` does.
    #[inline(always)]
    pub(super) fn fill<const MAX: usize>(&mut self, expected: usize) -> bool {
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
        let polled = self.cq.poll(
            MAX,
            #[inline(always)]
            |entry| match entry {
                Ok(wc) => sum = sum.wrapping_add(wc.wr_id()).wrapping_add(read(wc)),
                Err(_) => abort(),
            },
        );
        self.sink = sum;
        polled == Ok(expected)
    }
}

impl<P: Provider> Bench<P> {
    pub(super) fn baseline(&self) -> Result<()> {
        self.posting()?;
        self.polling()
    }

    /// A row on a QP that completes on `cq`.
    pub(super) fn row_on<F: Selection + Default>(
        &self,
        cq: Cq<P, F>,
        name: &str,
        entries: usize,
        stage: Stage,
        call: impl Fn(&mut State<P, F>) -> bool,
    ) -> Result<()> {
        let handles = match stage {
            Stage::PollSends | Stage::PollRecvs => Handles::Completions(entries),
            _ => Handles::Requests(entries),
        };
        let state = State::new(&self.device, cq)?;
        self.row(name, handles, state, |state| state.ready(self, stage), call)
    }

    fn typed<F: fields::Fields>(
        &self,
        name: &str,
        entries: usize,
        stage: Stage,
        call: impl Fn(&mut State<P, F>) -> bool,
    ) -> Result<()> {
        self.row_on(self.device.cq(DEPTH as u32).fields().create()?, name, entries, stage, call)
    }

    /// A constant request that is no transfer. Stock's side has no such row.
    pub(super) fn atomics(&self) -> Result<()> {
        self.typed::<Standard>("post_send FETCH_ADD", 1, Stage::PostWrites, |state| {
            let Work { wr_id, sge, remote } = &state.work[0];
            let old = Sge { len: 8, ..*sge };
            // SAFETY: only the device touches the region.
            unsafe { state.send.post(Request::fetch_add(*wr_id, &old, *remote, *wr_id)) }.is_ok()
        })
    }

    fn posting(&self) -> Result<()> {
        self.typed::<Standard>("post_send SEND", 1, Stage::PostSends, |state| {
            let Work { wr_id, sge, .. } = &state.work[0];
            // SAFETY: only the device touches the region.
            unsafe { state.send.post(Request::send(*wr_id, sge)) }.is_ok()
        })?;
        self.typed::<Standard>("post_send inline 32", 1, Stage::PostSends, |state| {
            let Work { wr_id, sge, .. } = &state.work[0];
            // SAFETY: the device is not running, and the SGE is that long.
            let bytes = unsafe { &*(sge.addr as *const [u8; MESSAGE]) };
            // SAFETY: the payload is inline.
            unsafe { state.send.post(Request::send(*wr_id, Payload::Inline(bytes))) }.is_ok()
        })?;
        self.typed::<Standard>("post_send WRITE", 1, Stage::PostWrites, |state| {
            let Work { wr_id, sge, remote } = &state.work[0];
            // SAFETY: only the device touches the region.
            unsafe { state.send.post(Request::write(*wr_id, sge, *remote)) }.is_ok()
        })?;
        self.typed::<Standard>("post_send chain x16", BATCH, Stage::PostSends, |state| {
            let requests = state.work.iter().map(|work| Request::send(work.wr_id, &work.sge));
            // SAFETY: only the device touches the region.
            unsafe { state.send.post_all(requests) }.is_ok()
        })?;
        self.typed::<Standard>("post_recv", 1, Stage::PostRecvs, |state| {
            let Work { wr_id, sge, .. } = state.work[0];
            // SAFETY: only the device touches the region.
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

        self.typed::<Standard>("poll_cq empty", 1, Idle, |state| state.fill::<1>(0))?;
        self.typed::<Standard>("poll_cq send x1", 1, PollSends, |state| state.fill::<1>(1))?;
        self.typed::<Standard>("poll_cq send x16", BATCH, PollSends, |state| {
            state.fill::<BATCH>(BATCH)
        })?;
        self.typed::<Standard>("poll_cq recv x1", 1, PollRecvs, |state| state.fill::<1>(1))?;
        self.typed::<Standard>("poll_cq recv x16", BATCH, PollRecvs, |state| {
            state.fill::<BATCH>(BATCH)
        })?;
        self.typed::<()>("start_poll empty", 1, Idle, |state| state.sum::<1>(0, |_| 0))?;
        self.typed::<()>("ex none send x16", BATCH, PollSends, |state| {
            state.sum::<BATCH>(BATCH, |_| 0)
        })?;
        self.typed::<()>("ex none recv x1", 1, PollRecvs, |state| state.sum::<1>(1, |_| 0))?;
        self.typed::<()>("ex none recv x16", BATCH, PollRecvs, |state| {
            state.sum::<BATCH>(BATCH, |_| 0)
        })?;
        self.typed("ex len recv x1", 1, PollRecvs, |state| state.sum::<1>(1, len))?;
        self.typed("ex len recv x16", BATCH, PollRecvs, |state| state.sum::<BATCH>(BATCH, len))?;
        self.typed("ex len+qpn+ts recv x1", 1, PollRecvs, |state| state.sum::<1>(1, three))?;
        self.typed("ex len+qpn+ts recv x16", BATCH, PollRecvs, |state| {
            state.sum::<BATCH>(BATCH, three)
        })
    }
}
