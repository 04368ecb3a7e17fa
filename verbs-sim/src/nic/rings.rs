//! The vendor's formats, as the shared NIC uses them.

use std::fmt;

use rustix::io::Errno;

use super::port::Port;
use super::work::{Completion, Request, Sge, Wqe};
use crate::model::{Command, Memory, Result};

/// A rule of the hardware that a provider broke. It becomes a [`Violation`](crate::Violation).
pub type Broken = String;

/// A send queue, as the device reads it.
pub trait SendRing: Send {
    /// Copies out the next WQE, if software has handed one over.
    fn fetch(&mut self, wqe: &mut Wqe) -> bool;

    /// Reads a fetched WQE, lists its data and zeroes the bytes that mean nothing.
    fn decode(&self, wqe: &mut Wqe, port: Port) -> Result<Request, Broken>;

    /// Moves past a fetched WQE.
    fn advance(&mut self, wqe: &Wqe);

    /// The fetched WQE must wait for its receiver. Says whether others may pass it: if so, it must
    /// not be fetched again until a fetch has found nothing.
    fn set_aside(&mut self) -> bool {
        false
    }

    /// Checks what lies beyond the last WQE, when a fetch has found nothing.
    fn check_ahead(&mut self) -> Result<(), Broken> {
        Ok(())
    }

    /// The counter that announces WQEs, if the queue has one in place of [`Doorbell`]s.
    fn record(&self) -> Option<u32> {
        None
    }

    /// Checks what was stored to a doorbell register against the ring.
    fn check_doorbell(&self, _doorbell: &Doorbell) -> Result<(), Broken> {
        Ok(())
    }

    /// The same on a card, where a doorbell may arrive after its WQE has been carried out.
    #[doc(hidden)]
    fn take_doorbell(&mut self, _doorbell: &Doorbell) -> Result<(), Broken> {
        Ok(())
    }

    /// The QP was reset.
    fn reset(&mut self);
}

/// A receive queue or an SRQ, as the device reads it.
pub trait ReceiveRing: Send {
    /// The counter that announces WQEs.
    fn record(&self) -> u32;

    /// How many WQEs wait for a message. Only an SRQ's count must be exact.
    fn available(&self) -> u32;

    /// Consumes the next WQE: lists its buffers, and gives the index that its completion will have.
    fn take(&mut self, scatter: &mut Vec<Sge>) -> Result<Option<u16>, Broken>;

    /// Gives what `take` would, and consumes nothing. Only a card with page faults needs it.
    #[doc(hidden)]
    fn peek(&self) -> Option<(u16, Vec<Sge>)> {
        None
    }

    /// Offers a message that is delivered inline to the WQE that it consumed.
    fn store_inline(&mut self, _index: u16, _message: &[u8]) {}

    /// The QP was reset.
    fn reset(&mut self);
}

/// A request for one completion event. Start from the default.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Arming {
    /// The request as software wrote it, for the trace.
    pub record: u32,
    /// How many events software has read, modulo 4.
    pub events_read: u32,
    /// The first completion that software has not seen, modulo 2^24.
    pub consumed: u32,
    /// Whether only a solicited receive or a failure will do.
    pub solicited_only: bool,
}

/// A completion queue, as the device writes it.
pub trait CompletionRing: Send {
    /// The size of a slot.
    fn entry_size(&self) -> usize;

    /// How many entries software has given back, modulo 2^24.
    fn consumed(&self) -> u32;

    /// That count as software wrote it, for the trace.
    fn record(&self) -> u32 {
        self.consumed()
    }

    /// Writes the entry that is the `position`th since the CQ was made. It should pass the bytes
    /// to [`Completion::disturb`] before it marks them as valid.
    fn write(&mut self, position: u32, completion: &Completion);

    /// Moves to the command's buffer, leaving a marker at `position` of the old one.
    fn resize(&mut self, _command: &Command, _entries: u32, _position: u32) -> Result<()> {
        Err(Errno::OPNOTSUPP)
    }

    /// The same on a card, whose firmware has found the new buffer.
    #[doc(hidden)]
    fn move_to(&mut self, _ring: Memory, _position: u32) -> Result<()> {
        Err(Errno::OPNOTSUPP)
    }

    /// The request for an event that software has made since the last call.
    fn take_arming(&mut self) -> Option<Arming>;
}

/// A queue pair's rings, and what its driver switched on. Start from the default.
#[derive(Default)]
#[non_exhaustive]
pub struct QpRings {
    /// Its send queue.
    pub send: Option<Box<dyn SendRing>>,
    /// Its own receive queue.
    pub receive: Option<Box<dyn ReceiveRing>>,
    /// The longest message that is delivered inline.
    pub inline_receive: usize,
    /// The same for the response to a read or an atomic.
    pub inline_response: usize,
    /// A number that the completions of sends repeat.
    pub send_tag: u32,
    /// The same for receives.
    pub receive_tag: u32,
    /// Whether the receive queue starts with the QP's move to RTR, and must be empty until then.
    pub starts_empty: bool,
    /// What initiators must give to reach the target of a dynamic connection.
    pub access_key: u64,
}

impl QpRings {
    pub(super) fn posted_too_early(&self) -> bool {
        self.starts_empty && self.receive.as_ref().is_some_and(|ring| ring.available() > 0)
    }
}

impl fmt::Debug for QpRings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("QpRings").finish_non_exhaustive()
    }
}

/// What was found in a doorbell register. Start from the default.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Doorbell {
    /// The number of the register's page, where a context has several.
    pub page: u32,
    /// The register's place in that page.
    pub offset: usize,
    /// What was stored.
    pub stored: Vec<u8>,
    /// The send queue that it rings, unless it arms a CQ.
    pub qp_num: Option<u32>,
}
