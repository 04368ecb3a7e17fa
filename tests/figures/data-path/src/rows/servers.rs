//! What servers pay beside posting and polling: a future for each request, and purging dropped QPs.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use anyhow::{Result, ensure};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Notify;
use verbs_core::level::Safe;
use verbs_core::safe::Request;
use verbs_core::*;

use super::{BATCH, Bench, MESSAGE, measured, row_begins, row_ends};

impl<P: Provider> Bench<P> {
    pub(super) fn servers(&self) -> Result<()> {
        let runtime = Builder::new_current_thread().enable_io().build()?;
        let (pd, _inside) = (self.device.alloc_pd()?, runtime.enter());
        let target = pd.alloc_mr_with(MESSAGE, Access::REMOTE_WRITE)?;
        self.awaited_loop(&runtime, &pd, target.remote())?;
        self.futures(&runtime, &pd, target.remote())?;
        self.purge(1000)?;
        self.purge(10_000)
    }

    /// Counts `calls` calls that each handle `entries`. The device works before each.
    fn count<S, C: Fn(&mut S) -> bool>(
        &self,
        name: &str,
        [calls, entries]: [usize; 2],
        mut state: S,
        call: C,
    ) -> Result<()> {
        let start = Instant::now();
        row_begins();
        for _ in 0..calls {
            self.simulator.step();
            ensure!(measured(&mut state, &call), "a call of {name} did not do what was expected");
        }
        row_ends();
        let total = calls * entries;
        println!("{name}\t{total}\t{}", start.elapsed().as_nanos() / total as u128);
        Ok(())
    }

    fn looped(pd: &Pd<P>, cq: CqHandle<P, Safe>) -> Result<Qp<P, kind::Rc, state::Ready, Safe>> {
        let qp = pd.rc_qp(cq).send_depth(BATCH as u32).recv_depth(1).create()?;
        let itself = qp.endpoint()?;
        Ok(qp.connect(&itself)?)
    }

    /// One task sleeps on its own CQ, and posts each buffer again.
    fn awaited_loop(&self, runtime: &Runtime, pd: &Pd<P>, to: Remote) -> Result<()> {
        let cq = self.device.cq(2 * BATCH as u32).safe().create_async()?;
        let (mut qp, mut pool) = (Self::looped(pd, cq.handle())?, pd.pool(BATCH, MESSAGE)?);
        for _ in 0..BATCH {
            qp.send_queue().post(Request::write(pool.copy(&[0; MESSAGE])?, to))?;
        }
        self.count("write x16, in a loop", [256, BATCH], (cq, qp), |(cq, qp)| {
            let mut posted = 0;
            let waited = runtime.block_on(cq.wait(BATCH, |outcome, buffer| {
                let again = Request::write(buffer, to);
                posted += usize::from(outcome.is_ok() && qp.send_queue().post(again).is_ok());
            }));
            waited.is_ok() && posted == BATCH
        })
    }

    /// Each of 16 tasks awaits one write after another.
    fn futures(&self, runtime: &Runtime, pd: &Pd<P>, to: Remote) -> Result<()> {
        let cq = self.device.cq(2 * BATCH as u32).safe().create_shared()?;
        let (qp, mut pool) = (cq.share(Self::looped(pd, cq.handle())?)?, pd.pool(BATCH, MESSAGE)?);
        let progress = Arc::new((AtomicUsize::new(0), Notify::new()));
        for _ in 0..BATCH {
            let (qp, progress, mut buffer) =
                (qp.clone(), progress.clone(), pool.copy(&[0; MESSAGE])?);
            runtime.spawn(async move {
                loop {
                    if progress.0.fetch_add(1, Ordering::Relaxed) % BATCH == BATCH - 1 {
                        progress.1.notify_one();
                    }
                    buffer = qp.write(buffer, to).await.expect("the write succeeds");
                }
            });
        }
        runtime.block_on(progress.1.notified());
        self.count("write x16, by futures", [256, BATCH], (), |()| {
            runtime.block_on(progress.1.notified());
            progress.0.load(Ordering::Relaxed).is_multiple_of(BATCH)
        })
    }

    /// The poll after `count` QPs were flushed and dropped, for each of their 16 receives.
    fn purge(&self, count: usize) -> Result<()> {
        let (pd, cq) = (self.device.alloc_pd()?, self.device.cq((count * BATCH) as u32).create()?);
        let (inbox, mut qps) = (pd.alloc_mr(MESSAGE)?, Vec::new());
        for _ in 0..count {
            let mut qp = pd.rc_qp(cq.handle()).send_depth(1).recv_depth(BATCH as u32).create()?;
            // SAFETY: nothing is received.
            (0..BATCH).try_for_each(|_| unsafe { qp.recv_queue().post(0, &[inbox.sge(..)]) })?;
            qp.flush()?;
            qps.push(qp);
        }
        self.simulator.step();
        // These keep the QPs in the simulated kernel, whose work of destroying them is not ours.
        let _undestroyed = Vec::from_iter(qps.into_iter().map(|qp| qp.kernel_object()));
        self.count(&format!("purge of {count} QPs"), [1, count * BATCH], cq, |cq| {
            cq.poll(1, |_| ()) == Ok(0)
        })
    }
}
