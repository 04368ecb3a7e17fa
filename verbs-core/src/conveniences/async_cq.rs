//! Awaiting completions on tokio.

use std::future::poll_fn;
use std::ops::{Deref, DerefMut};
use std::os::fd::AsFd;
use std::pin::pin;
use std::task::Poll;

use tokio::task::coop::consume_budget;

use super::watch::Watch;
use crate::contract::Provider;
use crate::objects::cq::sealed::{Purge, ResetQp};
use crate::objects::{CompletionChannel, Cq, CqBuilder, Level, Raw};
use crate::safe::Buffer;
use crate::safe::level::Safe;
use crate::values::fields::{Fields, Selection, Standard};
use crate::values::{Completion, Failure, ObjectId, PollError, Result};

/// A CQ whose completions can be awaited on tokio. It dereferences to the [`Cq`], and has a
/// completion channel of its own.
///
/// Its futures hold no completion and no buffer across an await, so dropping one loses nothing.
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
    cq: Cq<P, F, L>,
    channel: CompletionChannel,
    watch: Watch,
    /// Whether the next completion will raise an event.
    armed: bool,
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
        Ok(AsyncCq { cq, watch: Watch::new(channel.as_fd())?, channel, armed: false })
    }
}

impl<P: Provider, F: Selection, L: Level> AsyncCq<P, F, L> {
    /// Calls `poll` until it yields. It sleeps only when the CQ was armed before the latest call.
    async fn until<T>(
        &mut self,
        mut poll: impl FnMut(&mut Cq<P, F, L>) -> Result<Option<T>, PollError>,
    ) -> Result<T> {
        // A CQ that is never empty must not starve other tasks.
        consume_budget().await;
        loop {
            if let Some(found) = poll(&mut self.cq)? {
                return Ok(found);
            }
            if !self.armed {
                self.cq.arm()?;
                self.armed = true;
                continue;
            }
            self.sleep().await?;
            while self.channel.try_next()?.is_some() {
                self.armed = false;
            }
        }
    }

    /// Waits for news on the channel, or for a QP to be dropped.
    async fn sleep(&mut self) -> Result<()> {
        let mut news = pin!(self.watch.news());
        let shared = &self.cq.handle.shared;
        poll_fn(|task| match shared.attention_or_wake(task.waker()) {
            true => Poll::Ready(Ok(())),
            false => news.as_mut().poll(task),
        })
        .await
    }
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
        self.until(|cq| Ok(Some(cq.poll(max, &mut each)?).filter(|&count| count >= max.min(1))))
            .await
    }

    /// Waits for the next completion, and returns it.
    ///
    /// # Errors
    ///
    /// [`RequestFailed`](crate::ErrorKind::RequestFailed), with its
    /// [`failure`](crate::Error::failure), if the request failed, and the errors of `wait`.
    pub async fn next(&mut self) -> Result<Completion<F>> {
        let next = self.until(|cq| {
            let mut found = None;
            cq.poll(1, |entry| found = Some(entry.copied())).map(|_| found)
        });
        Ok(next.await??)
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
        self.until(|cq| Ok(Some(cq.poll(max, &mut each)?).filter(|&count| count >= max.min(1))))
            .await
    }

    /// Waits for the next completion, and returns it with its buffer.
    ///
    /// # Errors
    ///
    /// [`RequestFailed`](crate::ErrorKind::RequestFailed), with its
    /// [`failure`](crate::Error::failure), if the request failed. Its buffer then returns to the
    /// pool. Otherwise, the errors of `wait`.
    pub async fn next(&mut self) -> Result<(Completion<F>, Buffer)> {
        let next = self.until(|cq| {
            let mut found = None;
            // An entry that fits no request is counted, and only the next poll reports it.
            while found.is_none()
                && cq.poll(1, |entry, buffer| found = Some(entry.map(|wc| (*wc, buffer))))? != 0
            {
            }
            Ok(found)
        });
        Ok(next.await??)
    }
}

impl<P: Provider, F, L: Level> Deref for AsyncCq<P, F, L> {
    type Target = Cq<P, F, L>;

    fn deref(&self) -> &Self::Target {
        &self.cq
    }
}

impl<P: Provider, F, L: Level> DerefMut for AsyncCq<P, F, L> {
    /// The caller may arm the CQ for less than we need, so the next wait arms it again.
    fn deref_mut(&mut self) -> &mut Self::Target {
        self.armed = false;
        &mut self.cq
    }
}

impl<P: Provider, F, L: Level> Purge for &mut AsyncCq<P, F, L> {
    fn includes(&self, cq: ObjectId) -> bool {
        self.cq.handle.id() == cq
    }

    fn purge(&mut self, qp: &ResetQp) {
        (&mut self.cq).purge(qp);
    }
}
