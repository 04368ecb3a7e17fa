//! Awaiting completions on tokio.

use std::future::poll_fn;
use std::ops::{Deref, DerefMut};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_core::Stream;
use tokio::task::coop::poll_proceed;

use super::lent::Lent;
use super::watch::Watch;
use crate::contract::Provider;
use crate::objects::cq::channel::Channel;
use crate::objects::cq::sealed::{Purge, ResetQp};
use crate::objects::{
    AsKernelObject, CompletionChannel, Cq, CqBuilder, CqHandle, KernelObject, Level, Raw,
};
use crate::safe::Buffer;
use crate::safe::level::Safe;
use crate::values::fields::{Fields, Selection, Standard};
use crate::values::{Completion, Failure, ObjectId, PollError, Result};

/// A CQ whose completions can be awaited on tokio. It dereferences to the [`Cq`], and has a
/// completion channel of its own.
///
/// Its futures hold no completion and no buffer across an await, so dropping one loses nothing. It
/// is also a `Stream` of what `next` returns, which never ends.
///
/// A QP that is dropped between its polls gives back its room at once, and its buffers too unless
/// more than 64 are dropped in a row: those of the rest come back when the waiting task runs. A use
/// of the CQ through `Deref` suspends all that until the next wait.
///
/// # Examples
///
/// ```
/// use verbs_core::safe::Request;
///
/// # let simulator = verbs_sim::Simulator::new("sim:mlx5")?;
/// # let device = verbs_core::Device::<verbs_mlx5::Mlx5>::open(&simulator.device_info())?;
/// # let pd = device.alloc_pd()?;
/// # let target = pd.alloc_mr_with(4096, verbs_core::Access::REMOTE_WRITE)?;
/// # let (_running, remote) = (simulator.spawn(), target.remote());
/// # let mut pool = pd.pool(1, 64)?;
/// # tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(async {
/// let mut cq = device.cq(256).safe().create_async()?;
/// let new = || pd.rc_qp(cq.handle()).create();
/// let (mut qp, _peer) = new()?.connect_pair(new()?)?;
///
/// qp.send_queue().post(Request::write(pool.copy(b"hello")?, remote))?;
/// let (_completion, buffer) = cq.next().await?;
/// assert_eq!(&buffer[..], b"hello");
/// let _idle = qp.reset(&mut cq)?;
/// # Ok::<(), verbs_core::Error>(())
/// # })?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct AsyncCq<P: Provider, F = Standard, L: Level = Raw> {
    pub(super) cq: Lent<P, F, L>,
    watch: Watch<Arc<Channel>>,
    channel: CompletionChannel,
    handle: Handle<P, L>,
    armed: Armed,
}

/// Whether the next completion will raise an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Armed {
    No,
    Yes,
    /// A poll has taken entries since. efa reports that in the register with which it is armed, and
    /// nothing says that the arming outlasts it.
    Perhaps,
}

/// A handle that prints no more than its id, and so asks nothing of the provider's types.
struct Handle<P: Provider, L: Level>(CqHandle<P, L>);

impl<P: Provider, L: Level> std::fmt::Debug for Handle<P, L> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.id().fmt(f)
    }
}

impl<P: Provider, F: Selection, L: Level> CqBuilder<'_, P, F, L> {
    /// Creates a CQ whose completions can be awaited. It gets a channel of its own, which replaces
    /// any that was set.
    ///
    /// # Errors
    ///
    /// The same as [`create`](Self::create), and [`Os`](crate::ErrorKind::Os) if the process has no
    /// descriptors left.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime that has I/O enabled.
    pub fn create_async(self) -> Result<AsyncCq<P, F, L>> {
        let channel = self.device.completion_channel()?;
        let cq = self.channel(&channel).create()?;
        let (handle, watch) = (Handle(cq.handle()), Watch::of(channel.shared.clone())?);
        Ok(AsyncCq { cq: Lent::new(cq), watch, channel, handle, armed: Armed::No })
    }
}

impl<P: Provider, F: Selection, L: Level> AsyncCq<P, F, L> {
    /// Returns the handle with which QPs are created on this CQ.
    pub fn handle(&self) -> CqHandle<P, L> {
        self.handle.0.clone()
    }

    /// Calls `poll` until it yields. It sleeps only when no call has yielded since the CQ was armed.
    pub(super) fn poll_until<T>(
        &mut self,
        task: &mut Context<'_>,
        mut poll: impl FnMut(&mut Cq<P, F, L>) -> Result<Option<T>, PollError>,
    ) -> Poll<Result<T>> {
        // A CQ that is never empty must not starve other tasks.
        let budget = ready!(poll_proceed(task));
        loop {
            let before = self.armed;
            if before == Armed::Yes {
                self.armed = Armed::Perhaps;
            }
            if let Some(found) = self.cq.with(&mut poll)? {
                budget.made_progress();
                return Poll::Ready(Ok(found));
            }
            self.armed = before;
            if self.armed == Armed::No {
                self.cq.with(Cq::arm)?;
                self.armed = Armed::Yes;
            } else if !self.handle.0.shared.attention_or_wake(task.waker()) {
                match self.watch.poll_news(task)? {
                    Poll::Ready(()) => {
                        while self.channel.try_next()?.is_some() {
                            self.armed = Armed::No;
                        }
                    }
                    Poll::Pending if self.armed == Armed::Yes => return Poll::Pending,
                    Poll::Pending => self.armed = Armed::No,
                }
            }
        }
    }
}

fn enough(count: usize, max: usize) -> Option<usize> {
    (count >= max.min(1)).then_some(count)
}

impl<P: Provider, F: Selection> AsyncCq<P, F, Raw> {
    /// Waits for a completion, and then does what [`Cq::poll`] does. With a `max` of 0 it does not
    /// wait.
    ///
    /// # Errors
    ///
    /// [`BadReply`](crate::ErrorKind::BadReply) if the device wrote an entry that makes no sense,
    /// and [`DeviceRemoved`](crate::ErrorKind::DeviceRemoved) if it has gone.
    pub async fn wait(
        &mut self,
        max: usize,
        mut each: impl FnMut(Result<&Completion<F>, Failure>),
    ) -> Result<usize> {
        poll_fn(|task| self.poll_until(task, |cq| Ok(enough(cq.poll(max, &mut each)?, max)))).await
    }

    /// Waits for the next completion, and returns it.
    ///
    /// # Errors
    ///
    /// [`RequestFailed`](crate::ErrorKind::RequestFailed), with its
    /// [`failure`](crate::Error::failure), if the request failed, and the errors of `wait`.
    pub async fn next(&mut self) -> Result<Completion<F>> {
        poll_fn(|task| self.poll_one(task)).await
    }

    fn poll_one(&mut self, task: &mut Context<'_>) -> Poll<Result<Completion<F>>> {
        let next = self.poll_until(task, |cq| {
            let mut found = None;
            cq.poll(1, |entry| found = Some(entry.copied())).map(|_| found)
        });
        next.map(|next| Ok(next??))
    }
}

impl<P: Provider, F: Selection> Stream for AsyncCq<P, F, Raw> {
    type Item = Result<Completion<F>>;

    fn poll_next(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.get_mut().poll_one(task).map(Some)
    }
}

impl<P: Provider, F: Fields> AsyncCq<P, F, Safe> {
    /// Waits for a completion, and then does what the safe CQ's `poll` does. With a `max` of 0 it
    /// does not wait.
    ///
    /// # Errors
    ///
    /// [`BadReply`](crate::ErrorKind::BadReply) if the device wrote an entry that makes no sense,
    /// and [`DeviceRemoved`](crate::ErrorKind::DeviceRemoved) if it has gone.
    pub async fn wait(
        &mut self,
        max: usize,
        mut each: impl FnMut(Result<&Completion<F>, Failure>, Buffer),
    ) -> Result<usize> {
        poll_fn(|task| self.poll_until(task, |cq| Ok(enough(cq.poll(max, &mut each)?, max)))).await
    }

    /// Waits for the next completion, and returns it with its buffer.
    ///
    /// # Errors
    ///
    /// [`RequestFailed`](crate::ErrorKind::RequestFailed), with its
    /// [`failure`](crate::Error::failure), if the request failed. Its buffer then returns to the
    /// pool. Otherwise, the errors of `wait`.
    pub async fn next(&mut self) -> Result<(Completion<F>, Buffer)> {
        poll_fn(|task| self.poll_one(task)).await
    }

    fn poll_one(&mut self, task: &mut Context<'_>) -> Poll<Result<(Completion<F>, Buffer)>> {
        let next = self.poll_until(task, |cq| {
            let mut found = None;
            // An entry that fits no request is counted, and only the next poll reports it.
            while found.is_none()
                && cq.poll(1, |entry, buffer| found = Some(entry.map(|wc| (*wc, buffer))))? != 0
            {
            }
            Ok(found)
        });
        next.map(|next| Ok(next??))
    }
}

impl<P: Provider, F: Fields> Stream for AsyncCq<P, F, Safe> {
    type Item = Result<(Completion<F>, Buffer)>;

    fn poll_next(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.get_mut().poll_one(task).map(Some)
    }
}

impl<P: Provider, F, L: Level> AsKernelObject for AsyncCq<P, F, L> {
    fn kernel_object(&self) -> KernelObject {
        self.handle.0.kernel_object()
    }
}

impl<P: Provider, F, L: Level> Unpin for AsyncCq<P, F, L> {}

impl<P: Provider, F, L: Level> Deref for AsyncCq<P, F, L> {
    type Target = Cq<P, F, L>;

    fn deref(&self) -> &Self::Target {
        self.cq.get()
    }
}

impl<P: Provider, F, L: Level> DerefMut for AsyncCq<P, F, L> {
    /// The caller may arm the CQ for less than we need, so the next wait arms it again.
    fn deref_mut(&mut self) -> &mut Self::Target {
        self.armed = Armed::No;
        self.cq.get_mut()
    }
}

impl<P: Provider, F, L: Level> Purge for &mut AsyncCq<P, F, L> {
    fn includes(&self, cq: ObjectId) -> bool {
        self.handle.0.id() == cq
    }

    fn purge(&mut self, qp: &ResetQp) {
        self.cq.with(|mut cq| Purge::purge(&mut cq, qp));
    }
}
