//! Awaiting completions on tokio.

use std::future::poll_fn;
use std::ops::{Deref, DerefMut};
use std::os::fd::AsFd;
use std::pin::pin;
use std::task::Poll;

use tokio::task::coop::consume_budget;

use super::watch::Watch;
use crate::contract::Provider;
use crate::objects::{CompletionChannel, Cq, CqBuilder, Level, Raw};
use crate::safe::Buffer;
use crate::safe::level::Safe;
use crate::values::fields::{Fields, Selection, Standard};
use crate::values::{Completion, Failure, PollError, Result};

/// A CQ whose completions are awaited. It derefs to the [`Cq`], and has a channel of its own.
///
/// Its futures hold no completion and no buffer across an await, so dropping one loses nothing.
#[derive(Debug)]
pub struct AsyncCq<P: Provider, F = Standard, L: Level = Raw> {
    cq: Cq<P, F, L>,
    channel: CompletionChannel,
    watch: Watch,
    /// Whether the next completion will raise an event.
    armed: bool,
}

impl<P: Provider, F: Selection, L: Level> CqBuilder<'_, P, F, L> {
    /// Creates a CQ that is awaited, on a channel of its own in place of any other.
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
    /// Waits for a completion, and then does what [`Cq::poll`] does. A `max` of 0 does not wait.
    pub async fn wait(
        &mut self,
        max: usize,
        mut each: impl FnMut(Result<&Completion<F>, Failure>),
    ) -> Result<usize> {
        self.until(|cq| Ok(Some(cq.poll(max, &mut each)?).filter(|&count| count >= max.min(1))))
            .await
    }

    /// The next completion. A request that failed is an error, with its [`failure`](crate::Error::failure).
    pub async fn next(&mut self) -> Result<Completion<F>> {
        let next = self.until(|cq| {
            let mut found = None;
            cq.poll(1, |entry| found = Some(entry.copied())).map(|_| found)
        });
        Ok(next.await??)
    }
}

impl<P: Provider, F: Fields> AsyncCq<P, F, Safe> {
    /// Waits for a completion, and then does what [`Cq::poll`] does. A `max` of 0 does not wait.
    pub async fn wait(
        &mut self,
        max: usize,
        mut each: impl FnMut(Result<&Completion<F>, Failure>, Buffer),
    ) -> Result<usize> {
        self.until(|cq| Ok(Some(cq.poll(max, &mut each)?).filter(|&count| count >= max.min(1))))
            .await
    }

    /// The next completion and its buffer. A request that failed is an error, with its
    /// [`failure`](crate::Error::failure), and its buffer returns to the pool.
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
