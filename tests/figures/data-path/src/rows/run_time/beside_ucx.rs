//! What an application does through our API, where `ucx.c` does it through UCX's transport layer.

use anyhow::Result;
use verbs_core::kind::Rc;
use verbs_core::*;

use super::{Bench, Job, State, Work};

impl<P: Provider> State<P, Rc> {
    #[inline(always)] // Gives each row a function of its own, as in C.
    fn post_next(&mut self, request: impl FnOnce(&Job) -> Request<'_>) -> bool {
        let turn = self.next_turn();
        // SAFETY: only the device touches the region.
        unsafe { self.connections[0].qp.send_queue().post(request(&self.jobs[turn])) }.is_ok()
    }

    /// Takes one message and posts its buffer again, or else looks for a send that has completed.
    fn progress(&mut self) -> usize {
        let Self { connections: [connection, ..], recv_cq, send_cq, sink, .. } = self;
        let arrived = recv_cq.poll(1, |entry| {
            *sink += u64::from(entry.ok().and_then(|wc| wc.byte_len()).unwrap_or(0));
            // SAFETY: only the device touches the region.
            let posted = unsafe { connection.qp.recv_queue().post(0, &[connection.inbox]) };
            *sink += u64::from(posted.is_err());
        });
        match arrived {
            Ok(0) => send_cq.poll(1, |entry| *sink += u64::from(entry.is_err())),
            arrived => arrived,
        }
        .unwrap_or(usize::MAX)
    }
}

impl<P: Provider> Bench<P> {
    pub(in crate::rows) fn beside_ucx(&self) -> Result<()> {
        self.run_time_row::<Rc>("short put", 1, Work::Sends, |state| {
            state.post_next(|job| Request::write(job.id, Payload::Inline(job.bytes()), job.remote))
        })?;
        self.run_time_row::<Rc>("zero-copy put", 1, Work::Sends, |state| {
            state.post_next(|job| Request::write(job.id, &job.sge, job.remote))
        })?;
        self.run_time_row::<Rc>("short message", 1, Work::Sends, State::inline_send)?;
        self.run_time_row::<Rc>("zero-copy message", 1, Work::Sends, |state| {
            state.post_next(|job| Request::send(job.id, &job.sge))
        })?;
        self.run_time_row::<Rc>("progress, idle", 1, Work::Idle, |state| state.progress() == 0)?;
        self.run_time_row::<Rc>("progress, one message", 1, Work::Reposts, |it| it.progress() == 1)
    }
}
