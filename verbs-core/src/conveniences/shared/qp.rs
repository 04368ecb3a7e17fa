//! A QP whose requests are futures.

use std::fmt::{self, Debug};
use std::sync::Arc;

use super::cq::SharedCq;
use super::link::{Link, Work};
use crate::contract::Provider;
use crate::objects::{AsKernelObject, FlushWatcher, KernelObject, Qp, Sender};
use crate::safe::level::Safe;
use crate::safe::{Buffer, Part, Request};
use crate::values::fields::{Fields, Standard};
use crate::values::kind::{Datagram, Kind, Rc};
use crate::values::state::{Init, Ready};
use crate::values::{
    Address, Completion, Error, ObjectId, QpCaps, QpState, Remote, Result, Route, SendFlags,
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
        Ok(SharedQp(Link::new(self.clone(), qp)))
    }
}

impl<P: Provider, K: Kind, F: Fields> SharedQp<P, K, F> {
    /// Returns the QP number, by which peers and completions name it.
    pub fn number(&self) -> u32 {
        self.0.number
    }

    /// Returns the id by which asynchronous events name the QP.
    pub fn id(&self) -> ObjectId {
        self.0.id
    }

    /// Returns the sizes and the offloads that this QP really has.
    pub fn caps(&self) -> &QpCaps {
        &self.0.caps
    }

    /// Does the same as [`QpHandle::state`](crate::QpHandle::state).
    ///
    /// # Errors
    ///
    /// The same as there, or as [`post`](Self::post) once the QP has been reset or closed.
    pub fn state(&self) -> Result<QpState> {
        self.ask(|qp| qp.state())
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
            .run(Work::Send, buffer, |qp, buffer| qp.send_queue().post(Request { buffer, shape }))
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
        self.0.run(Work::Recv, into, |qp, buffer| qp.recv_queue().post(buffer)).await
    }

    /// Posts a receive that fills as many bytes of `head` as that now has, and then goes on into
    /// `parts`. It waits for the message, whose whole length is the completion's `byte_len`.
    ///
    /// If the future is dropped, its receive stays posted. The message that it would have got still
    /// goes to those parts, and nobody is told of it. Nor does it move up when an earlier
    /// [`recv`](Self::recv) is dropped: that one's message waits for the next `recv`.
    ///
    /// # Errors
    ///
    /// The same as [`post`](Self::post). [`Busy`](crate::ErrorKind::Busy) if the receive of a dropped
    /// [`recv`](Self::recv) has not been taken over yet, since that would get the message.
    pub async fn recv_with_parts(
        &self,
        head: Buffer,
        parts: &[Part<'_>],
    ) -> Result<(Completion<F>, Buffer)> {
        let post = |qp: &mut Qp<P, K, Ready, Safe>, head| {
            qp.recv_queue().batch().post_with_parts(head, parts)
        };
        self.0.run(Work::RecvWithParts, head, post).await
    }

    /// Does the same as [`Qp::route_to`].
    ///
    /// # Errors
    ///
    /// The same as there, or as [`post`](Self::post) once the QP has been reset or closed.
    pub fn route_to(&self, peer: &Address) -> Result<Route> {
        self.ask(|qp| qp.route_to(peer))
    }

    /// Puts the QP in the error state, so that every future that waits on it fails as flushed.
    ///
    /// # Errors
    ///
    /// The same as [`QpHandle::flush`](crate::QpHandle::flush).
    pub fn flush(&self) -> Result<()> {
        self.0.ask(|qp| qp.flush()).transpose()?;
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

    fn ask<T>(&self, question: impl FnOnce(&Qp<P, K, Ready, Safe>) -> Result<T>) -> Result<T> {
        self.0.ask(question).unwrap_or_else(|| Err(self.0.flushed()))
    }
}

impl<P: Provider, K: Datagram, F: Fields> SharedQp<P, K, F> {
    /// Does the same as [`Qp::sender_of`].
    ///
    /// # Errors
    ///
    /// The same as there, or as [`post`](Self::post) once the QP has been reset or closed.
    pub fn sender_of(&self, wc: &Completion<F>, buffer: &[u8]) -> Result<Sender> {
        self.ask(|qp| qp.sender_of(wc, buffer))
    }
}

/// Once the QP has been closed and destroyed, this has neither a handle nor a pointer.
impl<P: Provider, K: Kind, F: Fields> AsKernelObject for SharedQp<P, K, F> {
    fn kernel_object(&self) -> KernelObject {
        KernelObject::unless_destroyed(&self.0.object)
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
