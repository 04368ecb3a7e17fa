//! Many QPs: what a completion then costs, and what each QP takes.

use std::fs;
use std::process::abort;

use anyhow::{Context, Result};
use verbs_core::*;

use super::{BATCH, Bench, DEPTH, Handles};

struct State<P: Provider> {
    cq: Cq<P, ()>,
    qps: Vec<Qp<P>>,
    /// The QP that posts next.
    turn: usize,
    sink: u64,
    region: Mr,
}

impl<P: Provider> Bench<P> {
    pub(super) fn scale(&self) -> Result<()> {
        self.spread("1 QP", 1, 1)?;
        self.spread("64 QPs", 64, 1)?;
        self.spread("4096 QPs", 4096, 1)?;
        // As when a program deals its QPs out to eight threads: their numbers share low bits.
        self.spread("64 QPs, every eighth", 64, 8)
    }

    /// Writes complete on `count` QPs in turn, each of which is the last of `among` to be made.
    fn spread(&self, name: &str, count: usize, among: usize) -> Result<()> {
        let (pd, other_cq) = (self.device.alloc_pd()?, self.device.cq(1).create()?);
        let cq = self.device.cq(DEPTH as u32).fields().create()?;
        let (mut qps, mut others) = (Vec::new(), Vec::new());
        for _ in 0..count {
            others.extend((1..among).map(|_| pd.rc_qp(other_cq.handle()).create()));
            let depth = DEPTH.div_ceil(count) as u32;
            let qp = pd.rc_qp(cq.handle()).send_depth(depth).recv_depth(1).create()?;
            let itself = qp.endpoint()?;
            qps.push(qp.connect(&itself)?);
        }
        let region = pd.alloc_mr_with(8, Access::REMOTE_WRITE)?;
        let ready = |State { qps, turn, region, .. }: &mut State<P>| {
            for _ in 0..DEPTH {
                // A stride that is odd reaches every QP, and is not in the order of their numbers.
                *turn = (*turn + 37) % qps.len();
                // SAFETY: only the device touches the region.
                unsafe {
                    qps[*turn].send_queue().post(Request::write(
                        0,
                        &region.sge(..),
                        region.remote(),
                    ))
                }?;
            }
            self.simulator.step();
            Ok(())
        };
        let state = State { cq, qps, turn: 0, sink: 0, region };
        self.row(name, Handles::Completions(BATCH), state, ready, poll)
    }

    /// Prints bytes in place of nanoseconds. Stock's side is `print_memory` in `stock.c`.
    pub(super) fn memory(&self) -> Result<()> {
        const QPS: usize = 1024;
        let (pd, cq) = (self.device.alloc_pd()?, self.device.cq(DEPTH as u32).create()?);
        let mut kept = Vec::new();
        for depth in [16, 128, 1024] {
            let (before, mut qps) = (data_bytes()?, Vec::with_capacity(QPS));
            for _ in 0..QPS {
                qps.push(pd.rc_qp(cq.handle()).send_depth(depth).recv_depth(depth).create()?);
            }
            println!("QP of depth {depth}\t{QPS}\t{}", (data_bytes()? - before) / QPS);
            kept.push(qps);
        }
        Ok(())
    }
}

#[inline(always)]
fn poll<P: Provider>(state: &mut State<P>) -> bool {
    let mut sum = 0_u64;
    let polled = state.cq.poll(
        BATCH,
        #[inline(always)]
        |entry| match entry {
            Ok(wc) => sum = sum.wrapping_add(wc.wr_id()),
            Err(_) => abort(),
        },
    );
    state.sink = sum;
    polled == Ok(BATCH)
}

/// The process's writable memory, whether it has been touched or not.
fn data_bytes() -> Result<usize> {
    let status = fs::read_to_string("/proc/self/statm")?;
    let pages: usize = status.split(' ').nth(5).context("statm is short")?.parse()?;
    Ok(pages * rustix::param::page_size())
}
