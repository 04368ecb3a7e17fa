//! A QP whose requests are futures.

use std::fmt::{self, Debug};
use std::future::poll_fn;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use verbs_abi::linux::v7_2::rdma_driver_id;

use super::claims::{Account, Outcome};
use super::cq::{SharedCq, State};
use super::receives::{Receives, Ticket};
use crate::contract::Provider;
use crate::objects::{FlushWatcher, Qp, Sender};
use crate::safe::level::Safe;
use crate::safe::{Buffer, Refused, Request};
use crate::values::fields::{Fields, Standard};
use crate::values::kind::{Datagram, Kind, Rc};
use crate::values::state::{Init, Ready};
use crate::values::{
    Address, Completion, Error, Failure, PostError, QpState, QpType, Remote, Result, Route,
    SendFlags, Status, lock,
};

const POST: &str = "post a request";

/// A QP on a [`SharedCq`], to which any number of tasks post. Each request is a future that
/// resolves to its own result. Clones share the QP, which is dropped with the last. Messages
/// that it has received by then are still delivered.
///
/// A request is posted when its future is first polled or, if the queue is full, when its turn has
/// come. Dropping the future after that does not call the request back, and its buffer returns to
/// its pool once it has completed. So does the buffer of a request that fails.
pub struct SharedQp<P: Provider, K: Kind = Rc, F: Fields = Standard>(Arc<Link<P, K, F>>);

struct Link<P: Provider, K: Kind, F: Fields> {
    cq: SharedCq<P, F>,
    account: Account,
    number: u32,
    is_siw: bool,
    /// siw, and the rxe of old kernels, never complete what is posted to a QP that has failed.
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

/// What the future of a request that has been posted waits with.
#[derive(Clone, Copy)]
enum Stake {
    Send { claim: u32 },
    Recv(Ticket),
}

impl<P: Provider, F: Fields> SharedCq<P, F> {
    /// Gives a connected QP futures. Receives that have been posted already complete through
    /// [`next`](Self::next).
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) unless both its queues complete on this CQ.
    /// The QP can then be [recovered](Error::recover).
    pub fn share<K: Kind>(&self, qp: Qp<P, K, Ready, Safe>) -> Result<SharedQp<P, K, F>> {
        const VERB: &str = "share a QP";
        let checked = match qp.cq_ids() == [self.handle().id(); 2] {
            true => qp.check_halves(VERB),
            false => Err(Error::invalid(VERB, "it completes on another CQ")),
        };
        if let Err(error) = checked {
            return Err(qp.spare(error));
        }
        let (number, is_iwarp) = (qp.number(), qp.device().is_iwarp());
        let is_siw = is_iwarp && qp.device().info().is_siw();
        let is_rxe = qp.device().info().driver_id() == Some(rdma_driver_id::RDMA_DRIVER_RXE.0);
        let state = Owned {
            qp: Some(qp),
            is_given_up: false,
            queuing: [0; 2],
            receives: Receives::default(),
        };
        let (cq, turns) = (self.clone(), Default::default());
        let account = cq.lock().claims.open_account(number);
        let (state, loses_late_posts) = (state.into(), is_iwarp || is_rxe);
        let link = Arc::new(Link { cq, account, number, is_siw, loses_late_posts, state, turns });
        if loses_late_posts {
            let (owned, watcher) = (&mut *lock(&link.state), Arc::downgrade(&link));
            owned.is_given_up = owned.qp.as_ref().is_some_and(|qp| qp.watch_flushers(watcher));
        }
        Ok(SharedQp(link))
    }
}

impl<P: Provider, K: Kind, F: Fields> SharedQp<P, K, F> {
    /// Returns the QP number, by which peers and completions name it.
    pub fn number(&self) -> u32 {
        self.0.number
    }

    /// Posts any request, and waits for its completion.
    ///
    /// # Errors
    ///
    /// [`RequestFailed`](crate::ErrorKind::RequestFailed), with its [`failure`](Error::failure), if it
    /// fails or is flushed, as all are once the QP has been reset or closed.
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if it is unsignaled, and otherwise what the
    /// queue refuses it with.
    pub async fn post(&self, request: Request<'_>) -> Result<(Completion<F>, Buffer)> {
        let Request { buffer, shape } = request;
        if !shape.flags.contains(SendFlags::SIGNALED) {
            return Err(Error::invalid(POST, "a request that is awaited must be signaled"));
        }
        self.0
            .run(Queue::Send, buffer, |qp, buffer| qp.send_queue().post(Request { buffer, shape }))
            .await
    }

    /// Sends a message, and returns its buffer.
    ///
    /// # Errors
    ///
    /// The same as [`post`](Self::post).
    pub async fn send(&self, message: Buffer) -> Result<Buffer> {
        Ok(self.post(Request::send(message)).await?.1)
    }

    /// Writes the buffer's bytes to the peer's memory, and returns the buffer.
    ///
    /// # Errors
    ///
    /// The same as [`post`](Self::post).
    pub async fn write(&self, from: Buffer, to: Remote) -> Result<Buffer> {
        Ok(self.post(Request::write(from, to)).await?.1)
    }

    /// Reads `len` bytes of the peer's memory, and returns them.
    ///
    /// # Errors
    ///
    /// The same as [`post`](Self::post).
    ///
    /// # Panics
    ///
    /// If they do not fit the buffer.
    pub async fn read(&self, into: Buffer, len: usize, from: Remote) -> Result<Buffer> {
        Ok(self.post(Request::read(into, len, from)).await?.1)
    }

    /// Posts a receive, and waits for its message.
    ///
    /// Dropping the future loses no message, and messages keep their order. Its receive stays
    /// posted, and the next future in line takes that over. So the buffer that comes back may be
    /// another than `into`, which then serves a later call or returns to its pool.
    ///
    /// # Errors
    ///
    /// The same as [`post`](Self::post).
    pub async fn recv(&self, into: Buffer) -> Result<(Completion<F>, Buffer)> {
        self.0.run(Queue::Recv, into, |qp, buffer| qp.recv_queue().post(buffer)).await
    }

    /// Does the same as [`Qp::route_to`].
    ///
    /// # Errors
    ///
    /// The same as there, or as [`post`](Self::post) once the QP has been reset or closed.
    pub fn route_to(&self, peer: &Address) -> Result<Route> {
        lock(&self.0.state).qp.as_ref().ok_or_else(|| self.0.flushed())?.route_to(peer)
    }

    /// Puts the QP in the error state, so that every future that waits on it fails as flushed.
    ///
    /// # Errors
    ///
    /// The same as [`QpHandle::flush`](crate::QpHandle::flush).
    pub fn flush(&self) -> Result<()> {
        lock(&self.0.state).qp.as_ref().map_or(Ok(()), |qp| qp.flush())?;
        self.0.was_flushed();
        Ok(())
    }

    /// Takes the QP away from all clones, and [resets](Qp::reset) it. Connect it and share it again.
    ///
    /// # Errors
    ///
    /// The same as [`Qp::reset`], or as [`post`](Self::post) if it has been reset or closed already.
    pub fn reset(&self) -> Result<Qp<P, K, Init, Safe>> {
        self.0.take(|qp, cq| qp.reset(&mut cq.cq)).unwrap_or_else(|| Err(self.0.flushed()))
    }

    /// Takes the QP away from all clones, and drops it.
    pub fn close(&self) {
        self.0.take(|qp, _| drop(qp));
    }
}

impl<P: Provider, K: Datagram, F: Fields> SharedQp<P, K, F> {
    /// Does the same as [`Qp::sender_of`].
    ///
    /// # Errors
    ///
    /// The same as there, or as [`post`](Self::post) once the QP has been reset or closed.
    pub fn sender_of(&self, wc: &Completion<F>, buffer: &[u8]) -> Result<Sender> {
        lock(&self.0.state).qp.as_ref().ok_or_else(|| self.0.flushed())?.sender_of(wc, buffer)
    }
}

impl<P: Provider, K: Kind, F: Fields> Link<P, K, F> {
    fn flushed(&self) -> Error {
        Failure::new(0, self.number, Status::Flushed, 0).into()
    }

    /// Has `end` stop the QP, and then fails what had not completed before.
    fn take<T>(&self, end: impl FnOnce(Qp<P, K, Ready, Safe>, &mut State<P, F>) -> T) -> Option<T> {
        let cq = &mut *self.cq.lock();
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

    async fn run(
        &self,
        queue: Queue,
        buffer: Buffer,
        post: impl Fn(&mut Qp<P, K, Ready, Safe>, Buffer) -> Result<(), Refused>,
    ) -> Outcome<F> {
        let mut buffer = Some(buffer);
        let first =
            poll_fn(|task| Poll::Ready(self.try_post(queue, false, &mut buffer, &post, task)));
        let stake = match first.await {
            Poll::Ready(stake) => stake?,
            Poll::Pending => {
                let _place = Place { link: self, queue };
                let _turn = self.turns[queue as usize].lock().await;
                poll_fn(|task| self.try_post(queue, true, &mut buffer, &post, task)).await?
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
        queue: Queue,
        has_turn: bool,
        buffer: &mut Option<Buffer>,
        post: impl Fn(&mut Qp<P, K, Ready, Safe>, Buffer) -> Result<(), Refused>,
        task: &Context<'_>,
    ) -> Poll<Result<Stake>> {
        let cq = &mut *self.cq.lock();
        let owned = &mut *lock(&self.state);
        let is_next = has_turn || owned.queuing[queue as usize] == 0;
        if is_next
            && queue == Queue::Recv
            && let Some(ticket) = owned.receives.take_over()
        {
            return Poll::Ready(Ok(Stake::Recv(ticket)));
        }
        cq.fault.clone().map_or(Ok(()), Err)?;
        let qp = owned.qp.as_mut().filter(|_| !owned.is_given_up).ok_or_else(|| self.flushed())?;
        if let Some(mut lent) = buffer.take_if(|_| is_next) {
            let claim = cq.claims.open(self.account, task.waker());
            lent.replace_claim(claim);
            let refused = match post(qp, lent) {
                Ok(()) if self.is_siw && is_lost(qp, cq, claim) => {
                    cq.claims.abandon(claim);
                    return Poll::Ready(Err(self.flushed()));
                }
                Ok(()) if queue == Queue::Send => return Poll::Ready(Ok(Stake::Send { claim })),
                Ok(()) => return Poll::Ready(Ok(Stake::Recv(owned.receives.add(claim)))),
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
        let cq = &mut *self.cq.lock();
        let owned = &mut *lock(&self.state);
        if let (Some(qp), false) = (&owned.qp, std::mem::replace(&mut owned.is_given_up, true)) {
            wind_up(qp, cq);
            cq.claims.fail(self.account, &self.flushed());
            cq.claims.unblock(self.number);
        }
    }
}

/// Delivers all that a QP has received, since its peer may have been told that it arrived.
fn wind_up<P: Provider, K: Kind, F: Fields>(qp: &Qp<P, K, Ready, Safe>, cq: &mut State<P, F>) {
    let _ = qp.flush();
    cq.catch_up();
}

/// Whether a request was posted to a QP that had failed. Only newer kernels tell a siw QP's state.
fn is_lost<P: Provider, K: Kind, F: Fields>(
    qp: &Qp<P, K, Ready, Safe>,
    cq: &mut State<P, F>,
    claim: u32,
) -> bool {
    qp.state().is_ok_and(|state| state == QpState::Error) && {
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
            let claims = &mut link.cq.lock().claims;
            match stake {
                Stake::Send { claim } => claims.poll(claim, task.waker()),
                Stake::Recv(ticket) => {
                    lock(&link.state).receives.poll(ticket, claims, task.waker())
                }
            }
        });
        self.stake = None;
        // Any failure ends a reliable connection.
        if outcome.is_err() && K::TYPE == QpType::Rc {
            link.was_flushed();
        }
        Poll::Ready(outcome)
    }
}

impl<P: Provider, K: Kind, F: Fields> Drop for Awaited<'_, P, K, F> {
    fn drop(&mut self) {
        let (link, Some(stake)) = (self.link, self.stake) else { return };
        let claims = &mut link.cq.lock().claims;
        match stake {
            Stake::Send { claim } => claims.abandon(claim),
            Stake::Recv(ticket) => {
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
        let cq = &mut *self.cq.lock();
        let object = owned.qp.take().inspect(|qp| wind_up(qp, cq)).map(|qp| qp.object.clone());
        // After this purge none of its requests can complete.
        cq.catch_up();
        object.into_iter().for_each(|object| cq.claims.keep_while_named(self.number, object));
        cq.claims.unblock(self.number);
        cq.claims.close_account(self.account);
    }
}

impl<P: Provider, K: Kind, F: Fields> Clone for SharedQp<P, K, F> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<P: Provider, K: Kind, F: Fields> Debug for SharedQp<P, K, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedQp").field("number", &self.0.number).finish_non_exhaustive()
    }
}
