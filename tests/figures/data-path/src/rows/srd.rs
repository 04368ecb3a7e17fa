//! efa's rows, on SRD. `stock.c` does the same when it is built with `-DEFA`.

use std::process::abort;

use anyhow::{Result, ensure};
use rdma_verbs::efa::Srd;
use verbs_core::fields::{ByteLen, Fields, Standard};
use verbs_core::*;

use super::baseline::Stage;
use super::{BATCH, Bench, DEPTH, Handles, MESSAGE};

const QKEY: u32 = 7;

/// Reached through a pointer, as an application's queues would be.
struct State<P: Provider, F> {
    qp: Qp<P, Srd>,
    cq: Cq<P, F>,
    work: [(u64, Sge); BATCH],
    ah: Ah,
    /// The peer's number and key.
    to: (u32, u32),
    slots: [Slot<F>; BATCH],
    sink: u64,
    has_posted: bool,
    peer: Qp<P, Srd>,
    peer_cq: Cq<P>,
    _region: Mr,
}

#[inline(always)]
fn to(ah: &Ah, (qp_num, qkey): (u32, u32)) -> Destination<'_> {
    Destination { ah, qp_num, qkey }
}

impl<P: Provider, F: Fields> State<P, F> {
    fn new(device: &Device<P>) -> Result<Self> {
        let (pd, depth) = (device.alloc_pd()?, DEPTH as u32);
        let (cq, peer_cq) = (device.cq(depth).fields().create()?, device.cq(depth).create()?);
        let qp = |cq| {
            let builder = pd.datagram_qp(cq, QKEY).send_depth(depth).recv_depth(depth);
            builder.max_inline(MESSAGE as u32).create()?.activate()
        };
        let (qp, peer, region) = (qp(cq.handle())?, qp(peer_cq.handle())?, pd.alloc_mr(4096)?);
        Ok(Self {
            work: std::array::from_fn(|at| (at as u64, region.sge(at * 64..at * 64 + MESSAGE))),
            ah: pd.create_ah(&qp.route_to(&peer.endpoint()?.address)?)?,
            to: (peer.number(), QKEY),
            slots: [Slot::default(); _],
            sink: 0,
            has_posted: false,
            qp,
            cq,
            peer,
            peer_cq,
            _region: region,
        })
    }

    /// Completes what the last round posted, or makes what the next one polls.
    fn ready(&mut self, bench: &Bench<P>, stage: Stage) -> Result<()> {
        let polls = matches!(stage, Stage::PollSends | Stage::PollRecvs);
        if stage == Stage::Idle || !polls && !std::mem::replace(&mut self.has_posted, true) {
            return Ok(());
        }
        let sends = matches!(stage, Stage::PostSends | Stage::PollSends);
        let (sender, receiver) =
            if sends { (&mut self.qp, &mut self.peer) } else { (&mut self.peer, &mut self.qp) };
        let (wr_id, sge) = self.work[0];
        let request = Request::send(wr_id, &sge).to(to(&self.ah, (receiver.number(), QKEY)));
        for _ in 0..DEPTH {
            // SAFETY: only the device touches the region, and the handle outlives the requests.
            unsafe {
                if stage != Stage::PostRecvs {
                    receiver.recv_queue().post(wr_id, &[sge])?;
                }
                if stage != Stage::PostSends {
                    sender.send_queue().post(request)?;
                }
            }
        }
        let theirs = bench.drain(&mut self.peer_cq)?;
        let completed = if polls { theirs } else { bench.drain(&mut self.cq)? };
        ensure!(completed == DEPTH, "the requests did not complete");
        Ok(())
    }

    #[inline(always)]
    fn fill<const MAX: usize>(&mut self, expected: usize) -> bool {
        self.cq.poll_into(&mut self.slots[..MAX]) == Ok(expected)
    }

    #[inline(always)]
    fn sum<const MAX: usize>(&mut self, expected: usize, read: fn(&Completion<F>) -> u32) -> bool {
        let mut sum = 0_u64;
        let polled = self.cq.poll(
            MAX,
            #[inline(always)]
            |entry| match entry {
                Ok(wc) => sum = sum.wrapping_add(wc.wr_id()).wrapping_add(read(wc).into()),
                Err(_) => abort(),
            },
        );
        self.sink = sum;
        polled == Ok(expected)
    }
}

impl<P: Provider> Bench<P> {
    fn on_srd<F: Fields>(
        &self,
        name: &str,
        entries: usize,
        stage: Stage,
        call: impl Fn(&mut State<P, F>) -> bool,
    ) -> Result<()> {
        let (state, handles) = (State::new(&self.device)?, Handles::Requests(entries));
        self.row(name, handles, state, |state| state.ready(self, stage), call)
    }

    pub(super) fn srd(&self) -> Result<()> {
        self.srd_posting()?;
        self.srd_polling()
    }

    fn srd_posting(&self) -> Result<()> {
        self.on_srd::<Standard>("post_send SEND", 1, Stage::PostSends, |state| {
            let (wr_id, sge) = &state.work[0];
            let request = Request::send(*wr_id, sge).to(to(&state.ah, state.to));
            // SAFETY: only the device touches the region, and the handle outlives the request.
            unsafe { state.qp.send_queue().post(request) }.is_ok()
        })?;
        self.on_srd::<Standard>("post_send inline 32", 1, Stage::PostSends, |state| {
            let (wr_id, sge) = &state.work[0];
            // SAFETY: the device is not running, and the SGE is that long.
            let bytes = Payload::Inline(unsafe { &*(sge.addr as *const [u8; MESSAGE]) });
            let request = Request::send(*wr_id, bytes).to(to(&state.ah, state.to));
            // SAFETY: the payload is inline, and the handle outlives the request.
            unsafe { state.qp.send_queue().post(request) }.is_ok()
        })?;
        self.on_srd::<Standard>("post_send chain x16", BATCH, Stage::PostSends, |state| {
            let peer = to(&state.ah, state.to);
            let requests =
                state.work.iter().map(|(wr_id, sge)| Request::send(*wr_id, sge).to(peer));
            // SAFETY: only the device touches the region, and the address handle outlives the QP.
            unsafe { state.qp.send_queue().post_all(requests) }.is_ok()
        })?;
        self.on_srd::<Standard>("post_recv", 1, Stage::PostRecvs, |state| {
            let (wr_id, sge) = state.work[0];
            // SAFETY: only the device touches the region.
            unsafe { state.qp.recv_queue().post(wr_id, &[sge]) }.is_ok()
        })
    }

    fn srd_polling(&self) -> Result<()> {
        use Stage::{Idle, PollRecvs as Recvs, PollSends as Sends};
        let len = |wc: &Completion<ByteLen>| wc.byte_len().unwrap_or(0);

        self.on_srd::<Standard>("poll_cq empty", 1, Idle, |it| it.fill::<1>(0))?;
        self.on_srd::<Standard>("poll_cq send x1", 1, Sends, |it| it.fill::<1>(1))?;
        self.on_srd::<Standard>("poll_cq send x16", BATCH, Sends, |it| it.fill::<BATCH>(BATCH))?;
        self.on_srd::<Standard>("poll_cq recv x1", 1, Recvs, |it| it.fill::<1>(1))?;
        self.on_srd::<Standard>("poll_cq recv x16", BATCH, Recvs, |it| it.fill::<BATCH>(BATCH))?;
        self.on_srd::<()>("start_poll empty", 1, Idle, |it| it.sum::<1>(0, |_| 0))?;
        self.on_srd::<()>("ex none send x16", BATCH, Sends, |it| it.sum::<BATCH>(BATCH, |_| 0))?;
        self.on_srd::<()>("ex none recv x1", 1, Recvs, |it| it.sum::<1>(1, |_| 0))?;
        self.on_srd::<()>("ex none recv x16", BATCH, Recvs, |it| it.sum::<BATCH>(BATCH, |_| 0))?;
        self.on_srd("ex len recv x1", 1, Recvs, |it| it.sum::<1>(1, len))?;
        self.on_srd("ex len recv x16", BATCH, Recvs, |it| it.sum::<BATCH>(BATCH, len))
    }
}
