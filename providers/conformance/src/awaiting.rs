//! What the cases of futures are built from.

use std::panic::resume_unwind;
use std::pin::Pin;
use std::task::{Context, Waker};
use std::thread;

use verbs_core::{Provider, Result, SharedCq, Status};

use crate::rig::{PATIENCE, Rig};
use crate::verdict::*;

/// Runs a case on a runtime, and gives it a CQ. It has a thread of its own, because whoever runs the
/// suite may be on a runtime too.
pub(crate) fn on_a_runtime<P: Provider>(
    rig: &Rig<'_, P>,
    case: impl AsyncFnOnce(SharedCq<P>) -> Check + Send,
) -> Check {
    let run = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(async {
            let cq = rig.device.cq(256).safe().create_shared().or_skip()?;
            let in_time = tokio::time::timeout(3 * PATIENCE, case(cq)).await;
            in_time.map_err(|_| failure("a future did not resolve"))?
        })
    };
    thread::scope(|scope| scope.spawn(run).join()).unwrap_or_else(|panic| resume_unwind(panic))
}

/// Polls a future once, so that it posts its request or waits for its turn.
#[track_caller]
pub(crate) fn started<F: Future>(future: F) -> Check<Pin<Box<F>>> {
    let mut future = Box::pin(future);
    let polled = future.as_mut().poll(&mut Context::from_waker(Waker::noop()));
    check!(polled.is_pending(), "a future has resolved at once");
    Ok(future)
}

/// The status of a request that has failed.
pub(crate) fn status<T>(outcome: Result<T>) -> Option<Status> {
    outcome.err().and_then(|error| error.failure()).map(|failure| failure.status())
}
