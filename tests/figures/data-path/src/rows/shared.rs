//! Receives through an SRQ.

use std::process::abort;

use anyhow::{Result, ensure};
use verbs_core::fields::ByteLen;
use verbs_core::*;

use super::{BATCH, Bench, DEPTH, Handles, MESSAGE};

struct State<P: Provider> {
    srq: Srq<P>,
    cq: Cq<P, ByteLen>,
    sge: Sge,
    sink: u64,
    peer: Qp<P>,
    peer_cq: Cq<P>,
    _keep: (Qp<P>, Mr),
}

impl<P: Provider> State<P> {
    fn new(device: &Device<P>) -> Result<Self> {
        let (pd, depth) = (device.alloc_pd()?, DEPTH as u32);
        let (cq, peer_cq) = (device.cq(depth).fields().create()?, device.cq(depth).create()?);
        let (srq, region) = (pd.srq(depth).create(cq.handle())?, pd.alloc_mr(MESSAGE)?);
        let qp = pd.rc_qp(cq.handle()).srq(srq.handle()).create()?;
        let (qp, peer) = qp.connect_pair(pd.rc_qp(peer_cq.handle()).send_depth(depth).create()?)?;
        Ok(Self { srq, cq, sge: region.sge(..), sink: 0, peer, peer_cq, _keep: (qp, region) })
    }

    #[inline(always)]
    fn post(&mut self) -> bool {
        // SAFETY: only the device touches the region.
        unsafe { self.srq.post(1, &[self.sge]) }.is_ok()
    }

    /// Fills a round's worth of receives.
    fn deliver(&mut self, bench: &Bench<P>) -> Result<()> {
        // SAFETY: only the device touches the region.
        unsafe { self.peer.send_queue().post_all([Request::send(0, &self.sge); DEPTH]) }?;
        ensure!(bench.drain(&mut self.peer_cq)? == DEPTH, "the messages did not arrive");
        Ok(())
    }
}

impl<P: Provider> Bench<P> {
    pub(super) fn shared(&self) -> Result<()> {
        let mut full = State::new(&self.device)?;
        ensure!((0..DEPTH).all(|_| full.post()), "the SRQ is too short");
        let empty = |state: &mut State<P>| {
            state.deliver(self)?;
            self.drain(&mut state.cq).map(drop)
        };
        self.row("post_srq_recv", Handles::Requests(1), full, empty, State::post)?;

        let fill = |state: &mut State<P>| {
            ensure!((0..DEPTH).all(|_| state.post()), "the SRQ is too short");
            state.deliver(self)
        };
        let (handles, state) = (Handles::Completions(BATCH), State::new(&self.device)?);
        self.row("ex len recv x16", handles, state, fill, |state| {
            let mut sum = 0_u64;
            let polled = state.cq.poll(
                BATCH,
                #[inline(always)]
                |entry| match entry {
                    Ok(wc) => sum += wc.wr_id() + u64::from(wc.byte_len().unwrap_or(0)),
                    Err(_) => abort(),
                },
            );
            state.sink = sum;
            polled == Ok(BATCH)
        })
    }
}
