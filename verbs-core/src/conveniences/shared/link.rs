//! What the clones of a shared QP have in common: posting in turn, waiting, and ending.

use std::future::poll_fn;
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Poll, ready};

use verbs_abi::linux::v7_2::rdma_driver_id as Driver;

use super::claims::{Account, Outcome};
use super::cq::{SharedCq, State};
use super::receives::{Receives, Ticket};
use crate::contract::Provider;
use crate::objects::{FlushWatcher, Object, Qp};
use crate::safe::level::Safe;
use crate::safe::{Buffer, Refused};
use crate::values::fields::Fields;
use crate::values::kind::Kind;
use crate::values::state::Ready;
use crate::values::{
    Error, ErrorKind, Failure, ObjectId, PostError, QpCaps, QpState, QpType, Result, Status, lock,
};

pub(super) struct Link<P: Provider, K: Kind, F: Fields> {
    cq: SharedCq<P, F>,
    account: Account,
    pub(super) number: u32,
    pub(super) id: ObjectId,
    pub(super) caps: QpCaps,
    pub(super) object: Weak<Object>,
    is_siw: bool,
    /// Whether what is posted to a QP that has failed may never complete, as with siw and the rxe of
    /// old kernels. Only mlx4 and mlx5 are known to flush it, and to raise an event for that.
    loses_late_posts: bool,
    /// It is locked only after the CQ.
    state: Mutex<Owned<P, K>>,
    /// For sends and for receives. Only the task that holds one waits for room in that queue.
    turns: [tokio::sync::Mutex<()>; 2],
}

struct Owned<P: Provider, K> {
    /// `None` once it has been reset or closed.
    qp: Option<Qp<P, K, Ready, Safe>>,
    /// Whether it has failed, on a device that then loses posts.
    is_given_up: bool,
    /// How many tasks are waiting for room in each queue. A new request does not overtake them.
    queuing: [u32; 2],
    receives: Receives,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Queue {
    Send,
    Recv,
}

/// What a future posts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Work {
    Send,
    /// A receive that is as good as any other, so that another future can take it over.
    Recv,
    /// A receive whose message is of use only to the future that named the parts.
    RecvWithParts,
}

impl Work {
    fn queue(self) -> Queue {
        if self == Self::Send { Queue::Send } else { Queue::Recv }
    }
}

/// What the future of a request that has been posted waits with.
#[derive(Clone, Copy)]
enum Stake {
    Own { claim: u32 },
    InLine(Ticket),
}

impl<P: Provider, K: Kind, F: Fields> Link<P, K, F> {
    pub(super) fn new(cq: SharedCq<P, F>, qp: Qp<P, K, Ready, Safe>) -> Arc<Self> {
        let (number, info) = (qp.number(), qp.device().info());
        let is_siw = qp.device().is_iwarp() && info.is_siw();
        let flushing = [Driver::RDMA_DRIVER_MLX4, Driver::RDMA_DRIVER_MLX5].map(|it| Some(it.0));
        let loses_late_posts = !flushing.contains(&info.driver_id());
        let (id, caps, object) = (qp.id(), *qp.caps(), Arc::downgrade(&qp.object));
        let state = Owned {
            qp: Some(qp),
            is_given_up: false,
            queuing: [0; 2],
            receives: Receives::default(),
        };
        let turns = Default::default();
        let account = cq.lock().state.claims.open_account(number);
        let state = state.into();
        let link = Arc::new(Link {
            cq,
            account,
            number,
            id,
            caps,
            object,
            is_siw,
            loses_late_posts,
            state,
            turns,
        });
        if loses_late_posts {
            let (owned, watcher) = (&mut *lock(&link.state), Arc::downgrade(&link));
            owned.is_given_up = owned.qp.as_ref().is_some_and(|qp| qp.watch_flushers(watcher));
        }
        link
    }

    /// Lends the QP, unless it has been reset or closed.
    pub(super) fn ask<T>(&self, question: impl FnOnce(&Qp<P, K, Ready, Safe>) -> T) -> Option<T> {
        lock(&self.state).qp.as_ref().map(question)
    }

    pub(super) fn flushed(&self) -> Error {
        Failure::new(0, self.number, Status::Flushed, 0).into()
    }

    /// Has `end` stop the QP, and then fails what had not completed before.
    pub(super) fn take<T>(
        &self,
        end: impl FnOnce(Qp<P, K, Ready, Safe>, &mut State<P, F>) -> T,
    ) -> Option<T> {
        let cq = &mut *self.cq.lock().state;
        let qp = lock(&self.state).qp.take()?;
        wind_up(&qp, cq);
        let object = qp.object.clone();
        let ended = end(qp, cq);
        cq.catch_up();
        cq.claims.keep_while_named(self.number, object);
        cq.claims.fail(self.account, &self.flushed());
        cq.claims.unblock(self.number);
        Some(ended)
    }

    pub(super) async fn run(
        &self,
        work: Work,
        buffer: Buffer,
        post: impl Fn(&mut Qp<P, K, Ready, Safe>, Buffer) -> Result<(), Refused>,
    ) -> Outcome<F> {
        let (queue, mut buffer) = (work.queue(), Some(buffer));
        let first =
            poll_fn(|task| Poll::Ready(self.try_post(work, false, &mut buffer, &post, task)));
        let stake = match first.await {
            Poll::Ready(stake) => stake?,
            Poll::Pending => {
                let _place = Place { link: self, queue };
                let _turn = self.turns[queue as usize].lock().await;
                poll_fn(|task| self.try_post(work, true, &mut buffer, &post, task)).await?
            }
        };
        let mut awaited = Awaited { link: self, stake: Some(stake) };
        // A claim that was opened with this task's waker leaves the first poll nothing to do.
        let mut is_new = buffer.take().is_none() && !self.is_siw;
        poll_fn(|task| match std::mem::take(&mut is_new) {
            true => Poll::Pending,
            false => awaited.poll(task),
        })
        .await
    }

    /// Posts, or takes a receive over. If it is pending and `has_turn` is not set, it has taken a [`Place`].
    fn try_post(
        &self,
        work: Work,
        has_turn: bool,
        buffer: &mut Option<Buffer>,
        post: impl Fn(&mut Qp<P, K, Ready, Safe>, Buffer) -> Result<(), Refused>,
        task: &Context<'_>,
    ) -> Poll<Result<Stake>> {
        let (queue, cq) = (work.queue(), &mut *self.cq.lock().state);
        let owned = &mut *lock(&self.state);
        let is_next = has_turn || owned.queuing[queue as usize] == 0;
        if is_next
            && work == Work::Recv
            && let Some(ticket) = owned.receives.take_over()
        {
            return Poll::Ready(Ok(Stake::InLine(ticket)));
        }
        cq.fault.clone().map_or(Ok(()), Err)?;
        let qp = owned.qp.as_mut().filter(|_| !owned.is_given_up).ok_or_else(|| self.flushed())?;
        if is_next && work == Work::RecvWithParts && owned.receives.has_spare() {
            let error = if has_failed(qp) { self.flushed() } else { behind_a_spare_receive() };
            return Poll::Ready(Err(error));
        }
        if let Some(mut lent) = buffer.take_if(|_| is_next) {
            let claim = cq.claims.open(self.account, task.waker());
            lent.replace_claim(claim);
            let refused = match post(qp, lent) {
                Ok(()) if self.is_siw && is_lost(qp, cq, claim) => {
                    cq.claims.abandon(claim);
                    return Poll::Ready(Err(self.flushed()));
                }
                Ok(()) if work != Work::Recv => return Poll::Ready(Ok(Stake::Own { claim })),
                Ok(()) => return Poll::Ready(Ok(Stake::InLine(owned.receives.add(claim)))),
                Err(refused) => refused,
            };
            if let error @ PostError::Doorbell { .. } = refused.error() {
                cq.claims.abandon(claim);
                return Poll::Ready(Err(error.into()));
            }
            cq.claims.close(claim);
            if refused.error() != PostError::QueueFull || refused.is_stuck {
                return Poll::Ready(Err(refused.into()));
            }
            *buffer = refused.into_buffer();
        }
        match has_turn {
            true => {
                cq.claims.blocked.entry(self.number).or_default()[queue as usize] =
                    Some(task.waker().clone())
            }
            false => owned.queuing[queue as usize] += 1,
        }
        Poll::Pending
    }
}

impl<P: Provider, K: Kind, F: Fields> FlushWatcher for Link<P, K, F> {
    /// Fails the requests that came after the device's own flush, and all that are posted later.
    fn was_flushed(&self) {
        if !self.loses_late_posts {
            return;
        }
        let cq = &mut *self.cq.lock().state;
        let owned = &mut *lock(&self.state);
        if let (Some(qp), false) = (&owned.qp, std::mem::replace(&mut owned.is_given_up, true)) {
            wind_up(qp, cq);
            cq.claims.fail(self.account, &self.flushed());
            cq.claims.unblock(self.number);
        }
    }
}

/// The next message would go to that receive, and the caller would wait for it in vain.
fn behind_a_spare_receive() -> Error {
    let cause = "the receive of a dropped `recv` is still posted, and gets the next message";
    Error::new(ErrorKind::Busy, "receive into a region", cause).with_cure("await `recv` first")
}

/// Delivers all that a QP has received, since its peer may have been told that it arrived.
fn wind_up<P: Provider, K: Kind, F: Fields>(qp: &Qp<P, K, Ready, Safe>, cq: &mut State<P, F>) {
    let _ = qp.flush();
    cq.catch_up();
}

/// Only newer kernels tell a siw QP's state.
fn has_failed<P: Provider, K: Kind>(qp: &Qp<P, K, Ready, Safe>) -> bool {
    qp.state().is_ok_and(|state| state == QpState::Error)
}

/// Whether a request was posted to a QP that had failed.
fn is_lost<P: Provider, K: Kind, F: Fields>(
    qp: &Qp<P, K, Ready, Safe>,
    cq: &mut State<P, F>,
    claim: u32,
) -> bool {
    has_failed(qp) && {
        cq.catch_up();
        !cq.claims.is_done(claim)
    }
}

/// A task's place among those that wait for room in a queue.
struct Place<'l, P: Provider, K: Kind, F: Fields> {
    link: &'l Link<P, K, F>,
    queue: Queue,
}

impl<P: Provider, K: Kind, F: Fields> Drop for Place<'_, P, K, F> {
    fn drop(&mut self) {
        lock(&self.link.state).queuing[self.queue as usize] -= 1;
    }
}

/// A request that has been posted. It has no stake once its outcome has been taken.
struct Awaited<'l, P: Provider, K: Kind, F: Fields> {
    link: &'l Link<P, K, F>,
    stake: Option<Stake>,
}

impl<P: Provider, K: Kind, F: Fields> Awaited<'_, P, K, F> {
    fn poll(&mut self, task: &Context<'_>) -> Poll<Outcome<F>> {
        let (link, Some(stake)) = (self.link, self.stake) else { return Poll::Pending };
        let outcome = ready!({
            let claims = &mut link.cq.lock().state.claims;
            match stake {
                Stake::Own { claim } => claims.poll(claim, task.waker()),
                Stake::InLine(ticket) => {
                    lock(&link.state).receives.poll(ticket, claims, task.waker())
                }
            }
        });
        self.stake = None;
        // Any failure ends a reliable connection, and only some end a QP of another kind.
        if outcome.is_err()
            && link.loses_late_posts
            && (K::TYPE == QpType::Rc || link.ask(has_failed) == Some(true))
        {
            link.was_flushed();
        }
        Poll::Ready(outcome)
    }
}

impl<P: Provider, K: Kind, F: Fields> Drop for Awaited<'_, P, K, F> {
    fn drop(&mut self) {
        let (link, Some(stake)) = (self.link, self.stake) else { return };
        let claims = &mut link.cq.lock().state.claims;
        match stake {
            Stake::Own { claim } => claims.abandon(claim),
            Stake::InLine(ticket) => {
                lock(&link.state).receives.leave(ticket, claims);
                // A task that waits for room can now take a receive over.
                claims.unblock(link.number);
            }
        }
    }
}

impl<P: Provider, K: Kind, F: Fields> Drop for Link<P, K, F> {
    fn drop(&mut self) {
        let owned = &mut *lock(&self.state);
        let cq = &mut *self.cq.lock().state;
        let object = owned.qp.take().inspect(|qp| wind_up(qp, cq)).map(|qp| qp.object.clone());
        // After this purge none of its requests can complete.
        cq.catch_up();
        object.into_iter().for_each(|object| cq.claims.keep_while_named(self.number, object));
        cq.claims.unblock(self.number);
        cq.claims.close_account(self.account);
    }
}
