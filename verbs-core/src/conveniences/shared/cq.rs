//! A CQ that a task of its own polls, for all the futures that wait on it.

use std::fmt::{self, Debug};
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, Weak};
use std::task::{Context, Poll, Waker, ready};

use futures_core::Stream;
use tokio::task::AbortHandle;

use super::claims::Claims;
use crate::contract::Provider;
use crate::conveniences::AsyncCq;
use crate::objects::{AsKernelObject, Cq, CqBuilder, CqHandle, KernelObject};
use crate::safe::Buffer;
use crate::safe::level::Safe;
use crate::values::fields::{Fields, QpNum, Standard};
use crate::values::{Completion, Error, ErrorKind, Failure, PollError, Postponement, Result, lock};

/// The most completions that are sorted before the lock is given up.
const BURST: usize = 64;

/// A safe CQ for any number of tasks. A task of its own polls it, and hands each completion to the
/// future of its request. [`share`](Self::share) gives a QP such futures. Clones share the CQ.
///
/// The completions of all other requests, such as an SRQ's receives, wait for
/// [`next`](Self::next). The CQ is also a `Stream` of those. No new QP gets the number of a
/// dropped [`SharedQp`](super::SharedQp) until the call after the one that gives its last completion.
///
/// # Examples
///
/// ```
/// use verbs_core::SharedPool;
///
/// # let simulator = verbs_sim::Simulator::new("sim:mlx5")?;
/// # let device = verbs_core::Device::<verbs_mlx5::Mlx5>::open(&simulator.device_info())?;
/// # let pd = device.alloc_pd()?;
/// # let _running = simulator.spawn();
/// # tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(async {
/// let cq = device.cq(256).safe().create_shared()?;
/// let pool = SharedPool::from(pd.pool(8, 4096)?);
/// let new = || pd.rc_qp(cq.handle()).create();
/// let (alice, bob) = new()?.connect_pair(new()?)?;
/// let (alice, bob) = (cq.share(alice)?, cq.share(bob)?);
///
/// let inbox = pool.take().await;
/// let heard = tokio::spawn(async move { bob.recv(inbox).await });
/// alice.send(pool.copy(b"hello").await).await?;
/// let (_completion, message) = heard.await.unwrap()?;
/// assert_eq!(&message[..], b"hello");
/// # Ok::<(), verbs_core::Error>(())
/// # })?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct SharedCq<P: Provider, F = Standard>(Arc<Shared<P, F>>);

struct Shared<P: Provider, F> {
    state: Mutex<State<P, F>>,
    handle: CqHandle<P, Safe>,
    poller: OnceLock<AbortHandle>,
}

pub(super) struct State<P: Provider, F> {
    pub(super) cq: AsyncCq<P, (QpNum, F), Safe>,
    pub(super) claims: Claims<F>,
    /// Why nobody polls it any more.
    pub(super) fault: Option<Error>,
    /// The latest entry that made no sense, for `next` to report.
    nonsense: Option<Error>,
}

impl<P: Provider, F> Shared<P, F> {
    fn lock(&self) -> Locked<'_, P, F> {
        Locked { state: lock(&self.state), _drops: Postponement::default() }
    }
}

/// QPs and buffers are dropped under this lock, and what they keep of the user's may need it too.
pub(super) struct Locked<'c, P: Provider, F> {
    pub(super) state: MutexGuard<'c, State<P, F>>,
    _drops: Postponement,
}

impl<P: Provider, F: Fields> CqBuilder<'_, P, F, Safe> {
    /// Creates a CQ that gives each request a future, and spawns the task that polls it.
    ///
    /// # Errors
    ///
    /// The same as [`create_async`](Self::create_async).
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime that has I/O enabled.
    pub fn create_shared(self) -> Result<SharedCq<P, F>> {
        let cq = self.fields::<(QpNum, F)>().create_async()?;
        let handle = cq.handle();
        let state =
            Mutex::new(State { cq, claims: Claims::default(), fault: None, nonsense: None });
        let shared = Arc::new(Shared { state, handle, poller: OnceLock::new() });
        let poller = Poller(Arc::downgrade(&shared));
        shared
            .poller
            .get_or_init(|| tokio::spawn(poll_fn(move |task| poller.poll(task))).abort_handle());
        Ok(SharedCq(shared))
    }
}

struct Poller<P: Provider, F>(Weak<Shared<P, F>>);

impl<P: Provider, F: Fields> Poller<P, F> {
    fn poll(&self, task: &mut Context<'_>) -> Poll<()> {
        while let Some(shared) = self.0.upgrade() {
            let State { cq, claims, fault, nonsense } = &mut *shared.lock().state;
            match ready!(cq.poll_until(task, |cq| Ok(sort(cq, claims)?.then_some(())))) {
                Ok(()) => {}
                Err(error) if error.kind() == ErrorKind::BadReply => {
                    *nonsense = Some(error);
                    claims.readers.drain(..).for_each(Waker::wake);
                }
                Err(error) => {
                    *fault = Some(error);
                    break;
                }
            }
        }
        Poll::Ready(())
    }
}

/// However its task ends, nobody must wait for it in vain.
impl<P: Provider, F> Drop for Poller<P, F> {
    fn drop(&mut self) {
        let Some(shared) = self.0.upgrade() else { return };
        let State { claims, fault, .. } = &mut *shared.lock().state;
        let fault = fault.get_or_insert_with(|| {
            Error::new(ErrorKind::Os, "poll a CQ", "the runtime that it was made on has shut down")
        });
        claims.fail_all(fault);
        let blocked = claims.blocked.drain().flat_map(|(_, tasks)| tasks).flatten();
        blocked.chain(claims.readers.drain(..)).for_each(Waker::wake);
    }
}

impl<P: Provider, F> Drop for Shared<P, F> {
    fn drop(&mut self) {
        self.poller.get().into_iter().for_each(AbortHandle::abort);
    }
}

/// Hands some completions to their claims, and says whether there were any.
fn sort<P: Provider, F: Fields>(
    cq: &mut Cq<P, (QpNum, F), Safe>,
    claims: &mut Claims<F>,
) -> Result<bool, PollError> {
    let count = cq.poll(BURST, |outcome, buffer| {
        let qp_num = outcome.map_or_else(|failure| failure.qp_num(), |wc| wc.entry().qp_num);
        claims.complete(
            outcome.map(|wc| Completion::new(*wc.entry(), F::default())),
            qp_num,
            buffer,
        );
    });
    Ok(count? != 0)
}

impl<P: Provider, F: Fields> State<P, F> {
    /// Sorts all that the CQ holds now, and purges the QPs that have been dropped.
    pub(super) fn catch_up(&mut self) {
        let Self { cq, claims, fault, nonsense } = self;
        cq.cq.with(|cq| {
            // After a fault the claims have been failed, and their numbers may be others' by now.
            let rounds = if fault.is_none() { cq.capacity() as usize / BURST + 2 } else { 0 };
            cq.purge_for_owner();
            for round in 0..rounds {
                match sort(cq, claims) {
                    Ok(true) => {}
                    Ok(false) if round == 0 => return,
                    Ok(false) => break,
                    Err(error) => *nonsense = Some(error.into()),
                }
            }
            // The polling task may be asleep, and on efa a poll can undo its arming.
            let _ = cq.arm();
        });
    }
}

impl<P: Provider, F> SharedCq<P, F> {
    pub(super) fn lock(&self) -> Locked<'_, P, F> {
        self.0.lock()
    }
}

impl<P: Provider, F: Fields> SharedCq<P, F> {
    /// Returns the handle with which QPs and SRQs are created on this CQ.
    pub fn handle(&self) -> CqHandle<P, Safe> {
        self.0.handle.clone()
    }

    /// Waits for the next completion that belongs to no future, and returns its outcome and its
    /// buffer. Dropping the future loses nothing.
    ///
    /// # Errors
    ///
    /// [`BadReply`](crate::ErrorKind::BadReply) if the device wrote an entry that makes no sense,
    /// and [`DeviceRemoved`](crate::ErrorKind::DeviceRemoved) if it has gone.
    pub async fn next(&self) -> Result<(Result<Completion<F>, Failure>, Buffer)> {
        poll_fn(|task| self.poll_unclaimed(task)).await
    }

    #[allow(clippy::type_complexity)] // What `next` returns.
    fn poll_unclaimed(
        &self,
        task: &Context<'_>,
    ) -> Poll<Result<(Result<Completion<F>, Failure>, Buffer)>> {
        let State { claims, fault, nonsense, .. } = &mut *self.lock().state;
        if let Some(polled) = claims.take_unclaimed() {
            return Poll::Ready(Ok(polled));
        }
        if let Some(error) = nonsense.take().or(fault.clone()) {
            return Poll::Ready(Err(error));
        }
        if !claims.readers.iter().any(|reader| reader.will_wake(task.waker())) {
            claims.readers.push(task.waker().clone());
        }
        Poll::Pending
    }
}

impl<P: Provider, F: Fields> Stream for SharedCq<P, F> {
    type Item = Result<(Result<Completion<F>, Failure>, Buffer)>;

    fn poll_next(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.poll_unclaimed(task).map(Some)
    }
}

impl<P: Provider, F> AsKernelObject for SharedCq<P, F> {
    fn kernel_object(&self) -> KernelObject {
        self.0.handle.kernel_object()
    }
}

impl<P: Provider, F> Clone for SharedCq<P, F> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<P: Provider, F> Debug for SharedCq<P, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedCq").field("id", &self.0.handle.id()).finish_non_exhaustive()
    }
}
