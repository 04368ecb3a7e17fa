//! Posting and polling on one QP and on thousands, to have the cache misses simulated.
//! `stock-caches.c` does the same through libibverbs.

use anyhow::{Result, ensure};
use verbs_core::*;

use super::{BATCH, Bench, DEPTH, Handles, MESSAGE};

struct State<P: Provider> {
    cq: Cq<P>,
    queues: Vec<SendQueue<P>>,
    /// The queue that posted last.
    turn: usize,
    sge: Sge,
    remote: Remote,
    sink: u64,
    _keep: (Vec<RecvQueue<P>>, Mr),
}

impl<P: Provider> State<P> {
    /// `count` must be a power of two.
    fn new(device: &Device<P>, count: usize) -> Result<Self> {
        let (pd, cq) = (device.alloc_pd()?, device.cq(DEPTH as u32).create()?);
        let depth = if count == 1 { DEPTH } else { BATCH };
        let connect = |_| {
            let qp = pd.rc_qp(cq.handle()).send_depth(depth as u32).recv_depth(1).create()?;
            let itself = qp.endpoint()?;
            Ok(qp.connect(&itself)?.split())
        };
        let (queues, receives) = (0..count).map(connect).collect::<Result<_>>()?;
        let region = pd.alloc_mr_with(MESSAGE, Access::REMOTE_WRITE)?;
        let (sge, remote) = (region.sge(..), region.remote());
        Ok(Self { cq, queues, turn: 0, sge, remote, sink: 0, _keep: (receives, region) })
    }

    fn post(&mut self) -> bool {
        // A stride that is odd reaches every QP, and is not in the order of their numbers.
        self.turn = (self.turn + 37) & (self.queues.len() - 1);
        // SAFETY: only the device touches the region.
        unsafe { self.queues[self.turn].post(Request::write(1, &self.sge, self.remote)) }.is_ok()
    }

    fn poll(&mut self) -> bool {
        let mut sum = 0;
        let polled = self.cq.poll(BATCH, |entry| sum += entry.map_or(0, Completion::wr_id));
        self.sink = sum;
        polled == Ok(BATCH)
    }
}

impl<P: Provider> Bench<P> {
    pub(super) fn caches(&self) -> Result<()> {
        for (count, name) in [(1, "1 QP"), (4096, "4096 QPs")] {
            let state = State::new(&self.device, count)?;
            let drain = |state: &mut State<P>| self.drain(&mut state.cq).map(drop);
            self.row(&format!("post, {name}"), Handles::Requests(1), state, drain, State::post)?;

            let state = State::new(&self.device, count)?;
            let fill = |state: &mut State<P>| {
                ensure!((0..DEPTH).all(|_| state.post()), "a queue is too short");
                self.simulator.step();
                Ok(())
            };
            let handles = Handles::Completions(BATCH);
            self.row(&format!("poll x16, {name}"), handles, state, fill, State::poll)?;
        }
        Ok(())
    }
}
