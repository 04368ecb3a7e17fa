//! A poster and a poller of one QP on two threads, taking turns and then at the same time.

use std::hint::{black_box, spin_loop};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Instant;

use anyhow::Result;
use verbs_core::*;

use super::Bench;

/// The queue holds two rounds: one being posted, and one being polled.
const ROUND: usize = 2048;

/// Side by side, as in an application's struct.
#[repr(C)]
struct Queues<P: Provider> {
    send: SendQueue<P>,
    cq: Cq<P, ()>,
}

/// A barrier that never sleeps, so that both threads leave it together.
#[derive(Default)]
#[repr(align(128))]
struct Meeting(AtomicUsize);

impl Meeting {
    fn attend(&self) {
        let both = (self.0.fetch_add(1, Ordering::AcqRel) | 1) + 1;
        let start = Instant::now();
        while self.0.load(Ordering::Acquire) < both {
            // On a busy machine the other thread may need our core.
            if start.elapsed().as_millis() > 5 { thread::yield_now() } else { spin_loop() }
        }
    }
}

fn time(mut call: impl FnMut()) -> f64 {
    let start = Instant::now();
    (0..ROUND).for_each(|_| call());
    start.elapsed().as_nanos() as f64 / ROUND as f64
}

impl<P: Provider> Bench<P> {
    pub(super) fn threads(&self) -> Result<()> {
        self.two_threads("in turn", false)?;
        self.two_threads("at once", true)
    }

    fn two_threads(&self, how: &str, together: bool) -> Result<()> {
        let (pd, depth) = (self.device.alloc_pd()?, 2 * ROUND as u32);
        let (cq, region) =
            (self.device.cq(depth).fields().create()?, pd.alloc_mr_with(8, Access::REMOTE_WRITE)?);
        let qp = pd.rc_qp(cq.handle()).send_depth(depth).create()?;
        let itself = qp.endpoint()?;
        let mut queues = Box::new(Queues { send: qp.connect(&itself)?.split().0, cq });
        let (Queues { send, cq }, meeting) = (&mut *queues, Meeting::default());
        let (sge, remote) = (region.sge(..), region.remote());
        // SAFETY: only the device touches the region.
        let mut post =
            || unsafe { black_box(&mut *send).post(Request::write(0, &sge, remote)) }.unwrap();
        time(&mut post);

        let (posts, polls) = thread::scope(|scope| {
            let poll = |_| {
                meeting.attend();
                let time = time(|| assert_eq!(black_box(&mut *cq).poll(1, |_| ()), Ok(1)));
                meeting.attend();
                time
            };
            let poller = scope.spawn(|| (0..self.rounds).map(poll).collect());
            let post = |_| {
                self.simulator.step();
                meeting.attend();
                let overlapping = together.then(|| time(&mut post));
                meeting.attend();
                overlapping.unwrap_or_else(|| time(&mut post))
            };
            ((0..self.rounds).map(post).collect(), poller.join().unwrap())
        });
        self.print(&format!("post, {how}"), posts);
        self.print(&format!("poll, {how}"), polls);
        Ok(())
    }
}
