//! Posting buffers.

use std::{fmt, slice};

use super::level::Safe;
use super::slots::Slots;
use super::{Buffer, Request};
use crate::contract::{Provider, RecvEngine};
use crate::objects::{RecvBatch, RecvQueue, SendBatch, SendQueue};
use crate::values::kind::Kind;
use crate::values::{Error, Payload, PostError, Request as RawRequest, SendFlags, cold_path};

/// The error of a safe post, which gives the request's buffer back.
#[derive(Debug)]
pub struct Refused {
    error: PostError,
    buffer: Option<Buffer>,
}

impl Refused {
    /// Returns the reason why the post failed.
    #[inline]
    pub fn error(&self) -> PostError {
        self.error
    }

    /// Returns the buffer, unchanged. It is `None` only after [`PostError::Doorbell`], since that
    /// request was posted.
    #[inline]
    pub fn into_buffer(self) -> Option<Buffer> {
        self.buffer
    }
}

impl fmt::Display for Refused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl std::error::Error for Refused {}

/// The buffer returns to its pool.
impl From<Refused> for Error {
    fn from(refused: Refused) -> Self {
        refused.error().into()
    }
}

#[inline(always)]
fn refuse(error: PostError, buffer: Option<Buffer>) -> Result<(), Refused> {
    cold_path();
    Err(Refused { error, buffer })
}

/// Puts `buffer` in the slots of `queue`, and has `post` post it under the id that it has there.
///
/// # Safety
///
/// Unless `post` gives `Ok` or `Doorbell`, the device must have seen nothing of the request.
#[inline(always)]
unsafe fn lend<Q>(
    queue: &mut Q,
    slots: impl Fn(&mut Q) -> &mut Slots,
    (buffer, signaled): (Buffer, bool),
    post: impl FnOnce(&mut Q, u64) -> Result<(), PostError>,
) -> Result<(), Refused> {
    let ticket = match slots(queue).insert(buffer, signaled) {
        Ok(ticket) => ticket,
        Err(buffer) => return refuse(PostError::QueueFull, Some(buffer)),
    };
    match post(queue, ticket.id) {
        Ok(()) => Ok(()),
        Err(error @ PostError::Doorbell { .. }) => refuse(error, None),
        // SAFETY: the ticket is the latest, and after such an error the device has seen nothing of
        // the request.
        Err(error) => refuse(error, unsafe { slots(queue).withdraw(ticket) }),
    }
}

/// Turns a request into one of the raw level, whose contract then holds for `post`: the slots keep
/// the buffer until it completes, and the buffer keeps the address handle.
///
/// # Safety
///
/// As for [`lend`].
#[inline(always)]
unsafe fn send<Q, P: Provider, K: Kind>(
    poster: &mut Q,
    queue: impl Fn(&mut Q) -> &mut SendQueue<P, K, Safe>,
    request: Request<'_>,
    post: impl FnOnce(&mut Q, &RawRequest<'_>) -> Result<(), PostError>,
) -> Result<(), Refused> {
    let Request { mut buffer, operation, flags, inline, destination } = request;
    let signaled = flags.contains(SendFlags::SIGNALED);
    if !signaled && !queue(poster).level.allows_unsignaled(&operation, buffer.len() as u32) {
        return refuse(PostError::Unsupported, Some(buffer));
    }
    if let Some(destination) = destination {
        if destination.ah.pd != queue(poster).qp().pd {
            return refuse(PostError::ForeignAh, Some(buffer));
        }
        buffer.keep(destination.ah);
    }
    let sge = buffer.contents();
    let bytes = &raw const *buffer;
    // SAFETY: the caller's `post` leaves no trace when it is refused, as `lend` needs. The bytes
    // are read before the request can complete.
    unsafe {
        lend(
            poster,
            |poster| &mut queue(poster).level,
            (buffer, signaled),
            #[inline(always)]
            |poster, wr_id| {
                let payload = if inline { Payload::Inline(&*bytes) } else { (&sge).into() };
                post(poster, &RawRequest { wr_id, operation, payload, flags, destination })
            },
        )
    }
}

impl<P: Provider, K: Kind> SendQueue<P, K, Safe> {
    /// Posts one request, and rings the doorbell. The request's completion gives its buffer back.
    ///
    /// It corresponds to `ibv_post_send` in C.
    ///
    /// # Errors
    ///
    /// [`Refused`], with the buffer, if the queue is full, if the request exceeds the QP's limits,
    /// or if the QP's type or its provider lacks the operation or a flag.
    #[inline(always)]
    #[doc(alias = "ibv_post_send")]
    pub fn post(&mut self, request: Request<'_>) -> Result<(), Refused> {
        // SAFETY: a refused post leaves no trace, and `send` keeps the raw level's contract.
        unsafe {
            send(
                self,
                |queue| queue,
                request,
                #[inline(always)]
                |queue, request| queue.post_raw(request),
            )
        }
    }
}

impl<P: Provider, K: Kind> SendBatch<'_, P, K, Safe> {
    /// Adds a request. Its completion gives its buffer back.
    ///
    /// # Errors
    ///
    /// [`Refused`], with the buffer, for the same reasons as a post to the queue itself. The
    /// requests before it stay valid.
    #[inline(always)]
    pub fn post(&mut self, request: Request<'_>) -> Result<(), Refused> {
        // SAFETY: a refused post leaves no trace, and `send` keeps the buffer and the address
        // handle until the request completes.
        unsafe {
            send(
                self,
                |batch| batch.queue,
                request,
                #[inline(always)]
                |batch, request| batch.post_raw(request),
            )
        }
    }
}

impl<P: Provider> RecvQueue<P, Safe> {
    /// Posts one receive, which may fill the buffer's whole capacity. Its completion gives the
    /// buffer back.
    ///
    /// It corresponds to `ibv_post_recv` in C.
    ///
    /// # Errors
    ///
    /// [`Refused`], with the buffer, if the queue is full.
    #[inline(always)]
    #[doc(alias = "ibv_post_recv")]
    pub fn post(&mut self, buffer: Buffer) -> Result<(), Refused> {
        let sge = buffer.room();
        // SAFETY: a refused post leaves no trace, and the slots keep the buffer until it completes.
        unsafe {
            lend(
                self,
                |queue| &mut queue.level,
                (buffer, true),
                #[inline(always)]
                |queue, wr_id| queue.post_raw(wr_id, slice::from_ref(&sge)),
            )
        }
    }
}

impl<E: RecvEngine> RecvBatch<'_, E, Safe> {
    /// Adds a receive, which may fill the buffer's whole capacity.
    ///
    /// # Errors
    ///
    /// [`Refused`], with the buffer, if the queue is full.
    #[inline(always)]
    pub fn post(&mut self, buffer: Buffer) -> Result<(), Refused> {
        let sge = buffer.room();
        // SAFETY: a refused post leaves no trace, and the slots keep the buffer until it completes.
        unsafe {
            lend(
                self,
                |batch| batch.level,
                (buffer, true),
                #[inline(always)]
                |batch, wr_id| batch.post_raw(wr_id, slice::from_ref(&sge)),
            )
        }
    }
}
