//! Posting buffers.

use std::mem::MaybeUninit;
use std::{fmt, slice};

use super::level::Safe;
use super::request::Shape;
use super::slots::{RECEIVES_PARTS, Slots};
use super::{Buffer, Part, Request};
use crate::contract::{Provider, RecvEngine};
use crate::objects::{RecvBatch, RecvQueue, SendBatch, SendQueue};
use crate::values::kind::Kind;
use crate::values::{
    Error, ErrorKind, Payload, PostError, Request as RawRequest, SendFlags, Sge, cold_path, ensure,
};

/// The error of a safe post, which gives the request's buffer back.
#[derive(Debug)]
pub struct Refused {
    error: PostError,
    buffer: Option<Buffer>,
    /// Whether the queue is full of unsignaled requests.
    pub(crate) is_stuck: bool,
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
        match self.error {
            _ if self.is_stuck => f.write_str(
                "the queue is full of unsignaled requests, which no completion will free; \
                 reset the QP or make another, and signal a request before the queue fills up",
            ),
            PostError::QueueFull => f.write_str("the queue is full; poll its CQ"),
            error => error.fmt(f),
        }
    }
}

impl std::error::Error for Refused {}

/// The buffer returns to its pool.
impl From<Refused> for Error {
    fn from(refused: Refused) -> Self {
        let kind = match refused.error {
            _ if refused.is_stuck => ErrorKind::InvalidInput,
            PostError::QueueFull => ErrorKind::Busy,
            error => return error.into(),
        };
        Self::new(kind, "post a request", refused.to_string())
    }
}

#[inline(always)]
fn refuse(error: PostError, buffer: Option<Buffer>) -> Result<(), Refused> {
    cold_path();
    Err(Refused { error, buffer, is_stuck: false })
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
    if let Err(error) = slots(queue).admit(buffer.header().pd) {
        return refuse(error, Some(buffer));
    }
    let id = match slots(queue).insert(buffer, signaled) {
        Ok(id) => id,
        Err(buffer) => {
            let is_stuck = slots(queue).is_stuck();
            return Err(Refused { error: PostError::QueueFull, buffer: Some(buffer), is_stuck });
        }
    };
    match post(queue, id) {
        Ok(()) => Ok(()),
        Err(error @ PostError::Doorbell { .. }) => refuse(error, None),
        // SAFETY: the id is the latest, and after such an error the device has seen nothing of
        // the request.
        Err(error) => refuse(error, unsafe { slots(queue).withdraw(id) }),
    }
}

/// Room for the SGEs of a buffer and its parts.
type List = [MaybeUninit<Sge>; 1 + Part::MOST];

/// Lists the buffer's bytes, if it has any, and then the parts, whose regions it keeps from now on.
#[inline(always)]
fn list_with_parts<'l>(
    list: &'l mut List,
    buffer: &mut Buffer,
    parts: &[Part<'_>],
    is_written: bool,
) -> Result<&'l [Sge], PostError> {
    ensure(parts.len() <= Part::MOST, PostError::TooManySges)?;
    let first = usize::from(buffer.is_empty());
    list[0].write(buffer.contents());
    for (nth, part) in parts.iter().enumerate() {
        ensure(!is_written || part.region.is_mutable, PostError::ReadOnly)?;
        ensure(buffer.try_keep(nth, part.region), PostError::ForeignBuffer)?;
        list[1 + nth].write(part.sge);
    }
    let listed = &list[first..=parts.len()];
    // SAFETY: those were written just now.
    Ok(unsafe { slice::from_raw_parts(listed.as_ptr().cast(), listed.len()) })
}

/// Turns a request into one of the raw level, whose contract then holds for `post`: the slots keep
/// the buffer until it completes, and the buffer keeps the address handle and the regions.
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
    let Request { mut buffer, ref shape } = request;
    let lone = match *shape.parts {
        [] => buffer.contents(),
        _ if shape.inline => return refuse(PostError::Unsupported, Some(buffer)),
        [part] if shape.may_name(part) && buffer.is_ticket_for(part.region) => part.sge,
        [part] => {
            cold_path();
            if !(shape.may_name(part) && buffer.try_keep_without_a_drop(part.region)) {
                // With a copy, the caller's part need not be in memory.
                let request = Request { buffer, shape: Shape { parts: &[part], ..*shape } };
                // SAFETY: the caller's `post` leaves no trace when it is refused.
                return out_of_line(move || unsafe { send_list(poster, queue, request, post) });
            }
            if !buffer.is_empty() {
                let sges = [buffer.contents(), part.sge];
                // SAFETY: one SGE is the buffer's own, and the buffer keeps the other's region.
                return unsafe { send_sges(poster, queue, (buffer, shape), &sges, post) };
            }
            part.sge
        }
        _ => {
            cold_path();
            // SAFETY: the caller's `post` leaves no trace when it is refused.
            return unsafe { send_list(poster, queue, Request { buffer, shape: *shape }, post) };
        }
    };
    // SAFETY: the SGE is the buffer's own, or the buffer keeps its region.
    unsafe { send_sges(poster, queue, (buffer, shape), &[lone], post) }
}

#[inline(never)]
fn out_of_line<T>(call: impl FnOnce() -> T) -> T {
    call()
}

/// Does the same as [`send`] for any number of parts, with their SGEs in memory.
///
/// # Safety
///
/// As for [`lend`].
#[inline(always)]
unsafe fn send_list<Q, P: Provider, K: Kind>(
    poster: &mut Q,
    queue: impl Fn(&mut Q) -> &mut SendQueue<P, K, Safe>,
    Request { mut buffer, ref shape }: Request<'_>,
    post: impl FnOnce(&mut Q, &RawRequest<'_>) -> Result<(), PostError>,
) -> Result<(), Refused> {
    let mut list = [MaybeUninit::uninit(); 1 + Part::MOST];
    match list_with_parts(&mut list, &mut buffer, shape.parts, shape.is_read()) {
        // SAFETY: the buffer keeps the regions of those SGEs.
        Ok(sges) => unsafe { send_sges(poster, queue, (buffer, shape), sges, post) },
        Err(error) => refuse(error, Some(buffer)),
    }
}

/// # Safety
///
/// As for [`lend`], and the buffer must keep all the memory of `sges`.
#[inline(always)]
unsafe fn send_sges<Q, P: Provider, K: Kind>(
    poster: &mut Q,
    queue: impl Fn(&mut Q) -> &mut SendQueue<P, K, Safe>,
    (mut buffer, shape): (Buffer, &Shape<'_>),
    sges: &[Sge],
    post: impl FnOnce(&mut Q, &RawRequest<'_>) -> Result<(), PostError>,
) -> Result<(), Refused> {
    let (&Shape { operation, flags, inline, destination, .. }, sges) =
        (shape, Payload::Gather(sges));
    let signaled = flags.contains(SendFlags::SIGNALED);
    if !signaled && !queue(poster).level.allows_unsignaled(&operation, sges.size()) {
        return refuse(PostError::Unsupported, Some(buffer));
    }
    if let Some(destination) = destination {
        if destination.ah.pd != queue(poster).qp().pd {
            return refuse(PostError::ForeignAh, Some(buffer));
        }
        buffer.keep(destination.ah);
    }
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
                let payload = if inline { Payload::Inline(&*bytes) } else { sges };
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
    /// [`Refused`], with the buffer, if the queue is full, if the buffer is another PD's, if the
    /// request exceeds the QP's limits,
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
    /// [`Refused`], with the buffer, if the queue is full or the buffer is another PD's.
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
    /// [`Refused`], with the buffer, if the queue is full or the buffer is another PD's.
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

    /// Adds a receive that fills as many bytes of the buffer as it now has, and then goes on into
    /// `parts`. The completion's `byte_len` counts them all. See [`Request::with_parts`].
    ///
    /// # Errors
    ///
    /// The same as [`post`](Self::post), and also if the parts are too many, or read-only.
    #[inline(always)]
    pub fn post_with_parts(
        &mut self,
        mut buffer: Buffer,
        parts: &[Part<'_>],
    ) -> Result<(), Refused> {
        let mut list = [MaybeUninit::uninit(); 1 + Part::MOST];
        let sges = match list_with_parts(&mut list, &mut buffer, parts, true) {
            Ok(sges) => sges,
            Err(error) => return refuse(error, Some(buffer)),
        };
        // SAFETY: a refused post leaves no trace, the slots keep the buffer until it completes, and
        // the buffer keeps the regions.
        unsafe {
            lend(
                self,
                |batch| batch.level,
                (buffer, true),
                #[inline(always)]
                |batch, wr_id| batch.post_raw(wr_id | RECEIVES_PARTS, sges),
            )
        }
    }
}
