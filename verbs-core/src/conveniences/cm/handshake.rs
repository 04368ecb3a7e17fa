//! From a request to an established connection, taking the QP along.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::io::Errno;

use super::event::{Event, Kind, NEXT_CLIENT, explain, gave_up, timed_out};
use super::id::{Ends, Id};
use super::terms::{Message, Terms};
use super::{Connection, Established};
use crate::contract::Provider;
use crate::objects::{Level, Qp, QpHandle, Raw};
use crate::values::kind::Rc;
use crate::values::state::Init;
use crate::values::{Error, ErrorKind, ObjectId, Result};

/// For resolving an address again, which the kernel has just found.
const RESOLVING_AGAIN: Duration = Duration::from_secs(5);

/// A connection that this end has requested or accepted, and that is waiting for the other end. Its
/// descriptor is readable when [`poll`](Self::poll) can make progress.
#[derive(Debug)]
#[must_use = "dropping it gives the attempt up, and drops the QP"]
pub struct Connecting<P: Provider, L: Level = Raw> {
    pub(super) id: Arc<Id>,
    /// What this end has sent.
    sent: Message,
    ends: Ends,
    terms: Box<Terms>,
    /// `None` once it has been handed over.
    qp: Option<Qp<P, Rc, Init, L>>,
    /// What came with the peer's request, on the accepting side.
    request_data: Option<Vec<u8>>,
}

impl<P: Provider, L: Level> Connecting<P, L> {
    pub(super) fn request(
        id: Arc<Id>,
        ends: Ends,
        qp: Qp<P, Rc, Init, L>,
        terms: Terms,
    ) -> Result<Self> {
        let class = terms.tuning.traffic_class;
        let set_class = || id.ucma().set_traffic_class(id.number(), class);
        let started = if qp.device().is_iwarp() {
            (class != 0).then(set_class).transpose()?;
            id.unsettle(qp.object.clone());
            id.connect_elsewhere(terms.offer, ends.local)
        } else if class != 0 {
            // The class is part of the path, which the server is told, and it chooses the priority.
            id.renew()?;
            set_class()?;
            let mut source = ends.local;
            source.set_port(0);
            id.ucma().resolve_address(id.number(), Some(source), ends.peer, RESOLVING_AGAIN)
        } else {
            send_request(&id, &terms)
        };
        let sent = Message::Request;
        started.map_err(|error| explain(sent.verb(), ends.peer, error))?;
        Ok(Self { id, sent, ends, terms: terms.into(), qp: Some(qp), request_data: None })
    }

    pub(super) fn accept(
        id: Arc<Id>,
        ends: Ends,
        mut qp: Qp<P, Rc, Init, L>,
        terms: Terms,
        request_data: Vec<u8>,
    ) -> Result<Self> {
        let sent = Message::Acceptance;
        let blame =
            |error| if is_abandoned(&error) { gave_up(sent.verb(), ends.peer) } else { error };
        terms.make_ready(&mut qp, |to| id.ucma().qp_attributes(id.number(), to).map_err(blame))?;
        id.ucma().accept(id.number(), id.name, terms.offer).map_err(blame)?;
        if qp.device().is_iwarp() {
            id.unsettle(qp.object.clone());
        }
        let request_data = Some(request_data);
        Ok(Self { id, sent, ends, terms: terms.into(), qp: Some(qp), request_data })
    }

    /// Returns the id by which an [`EventChannel`](super::EventChannel) names it, which its
    /// [`Connection`] keeps.
    pub fn id(&self) -> ObjectId {
        self.id.name
    }

    /// Returns the QP that it is connecting, until [`poll`](Self::poll) has given its result.
    pub fn qp(&self) -> Option<&QpHandle> {
        self.qp.as_deref()
    }

    /// Makes what progress it can without waiting, and returns the QP once it is connected.
    ///
    /// # Errors
    ///
    /// - [`ConnectionRefused`](crate::ErrorKind::ConnectionRefused) if the server rejects the request
    ///   or nobody listens. [`Error::rejection`](crate::Error::rejection) tells which.
    /// - [`Unreachable`](crate::ErrorKind::Unreachable) or [`TimedOut`](crate::ErrorKind::TimedOut)
    ///   if the server does not answer.
    /// - [`ConnectionAborted`](crate::ErrorKind::ConnectionAborted) if the client has given up.
    /// - [`InvalidInput`](crate::ErrorKind::InvalidInput) if the QP has been returned already.
    pub fn poll(&mut self) -> Result<Option<Established<P, L>>> {
        let (verb, peer) = (self.sent.verb(), self.ends.peer);
        self.check_unspent()?;
        while let Some(event) = self.id.next_event().map_err(|error| explain(verb, peer, error))? {
            if let Some(private_data) = self.step(event)? {
                return Ok(self.finish(private_data));
            }
        }
        Ok(None)
    }

    /// Gives the peer's private data once the connection is established.
    fn step(&mut self, event: Event) -> Result<Option<Vec<u8>>> {
        let Self { id, terms, .. } = self;
        let (verb, peer) = (self.sent.verb(), self.ends.peer);
        let went_on = match (event.kind, &mut self.qp) {
            (Kind::Established, _) => return Ok(Some(event.private_data)),
            (Kind::Response, Some(qp)) => {
                return terms.confirm(id, qp).and(Ok(Some(event.private_data))).map_err(|error| {
                    match error.kind() == ErrorKind::InvalidInput && is_abandoned(&error) {
                        true => explain(verb, peer, Error::os(verb, Errno::CONNRESET)),
                        false => error,
                    }
                });
            }
            (Kind::AddressResolved, _) => id.ucma().resolve_route(id.number(), RESOLVING_AGAIN),
            // A renewed identifier has another port.
            (Kind::RouteResolved, _) => id.local_address().and_then(|local| {
                self.ends.local = local;
                send_request(id, terms)
            }),
            (kind, _) if kind.settles() && self.sent == Message::Acceptance => {
                return Err(gave_up(verb, peer));
            }
            _ => return event.failure(verb, peer).map_or(Ok(None), Err),
        };
        went_on.and(Ok(None)).map_err(|error| explain(verb, peer, error))
    }

    /// Hands the QP over. On the accepting side it has been ready since the acceptance was sent.
    pub(super) fn finish(&mut self, private_data: Vec<u8>) -> Option<Established<P, L>> {
        let qp = self.qp.take()?;
        let private_data = self.request_data.take().unwrap_or(private_data);
        let connection = Connection::new(self.id.clone(), &self.ends, &qp, private_data);
        Some((qp.into_state(), connection))
    }

    /// Waits until the connection is established.
    ///
    /// # Errors
    ///
    /// The same as [`poll`](Self::poll), and [`TimedOut`](crate::ErrorKind::TimedOut) once
    /// `timeout` has passed.
    pub fn wait(mut self, timeout: Option<Duration>) -> Result<Established<P, L>> {
        self.check_unspent()?;
        self.id.clone().wait(timeout, || self.poll())?.ok_or_else(|| self.too_late())
    }

    fn check_unspent(&self) -> Result<()> {
        self.qp.as_ref().map(drop).ok_or_else(|| spent(self.sent.verb()))
    }

    pub(super) fn too_late(&self) -> Error {
        let error = timed_out(self.sent.verb(), self.ends.peer);
        match self.sent {
            Message::Acceptance => error.with_cure(NEXT_CLIENT),
            Message::Request | Message::Rejection => error,
        }
    }
}

impl<P: Provider, L: Level> AsFd for Connecting<P, L> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.id.as_fd()
    }
}

/// The terms have been checked, so what the kernel finds invalid is a route that has lost its source.
fn send_request(id: &Id, terms: &Terms) -> Result<()> {
    id.ucma().connect(id.number(), terms.offer).map_err(|error| match error.is(Errno::INVAL) {
        true => error
            .explained(ErrorKind::NoGid, "the local address has gone since the route was resolved")
            .with_cure("resolve it again"),
        false => error,
    })
}

pub(super) fn spent(verb: &'static str) -> Error {
    Error::invalid(verb, "`poll` has already given its result")
}

/// Whether a command whose arguments have been checked failed because the peer has withdrawn. The
/// identifier is then in the wrong state for it, or has lost its TCP connection.
pub(super) fn is_abandoned(error: &Error) -> bool {
    [Errno::INVAL, Errno::CONNRESET, Errno::PIPE, Errno::NOTCONN].into_iter().any(|it| error.is(it))
}
