//! The vendor's formats, as the shared NIC uses them.

use super::port::Port;
use super::work::{Completion, Request, Sge, Wqe};
use crate::kernel::Command;

/// A rule of the hardware that a provider broke.
pub(crate) type Broken = String;

pub(crate) trait SendRing: Send {
    /// Copies out the next WQE, if software has handed one over.
    fn fetch(&mut self, wqe: &mut Wqe) -> bool;

    /// Reads a fetched WQE, lists its data and zeroes the bytes that mean nothing.
    fn decode(&self, wqe: &mut Wqe, port: Port) -> Result<Request, Broken>;

    /// Moves past a fetched WQE.
    fn advance(&mut self, wqe: &Wqe);

    /// Checks what the device may prefetch beyond the last WQE.
    fn check_ahead(&mut self) -> Result<(), Broken> {
        Ok(())
    }

    /// Checks what was stored to a doorbell register against the ring.
    fn check_doorbell(&self, doorbell: &Doorbell) -> Result<(), Broken>;

    fn reset(&mut self);
}

pub(crate) trait ReceiveRing: Send {
    /// The doorbell record.
    fn record(&self) -> u32;

    /// How many WQEs wait for a message.
    fn available(&self) -> u32;

    /// Consumes the next WQE: lists its buffers and returns its index.
    fn take(&mut self, scatter: &mut Vec<Sge>) -> Option<u16>;

    /// Offers a message that is delivered inline to the WQE that it consumed.
    fn store_inline(&mut self, index: u16, message: &[u8]);

    fn reset(&mut self);
}

/// A request for one completion event.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Arming {
    /// The record as software wrote it.
    pub(crate) record: u32,
    /// How many events software has read, modulo 4.
    pub(crate) events_read: u32,
    /// The first completion that software has not seen, modulo 2^24.
    pub(crate) consumed: u32,
    pub(crate) solicited_only: bool,
}

pub(crate) trait CompletionRing: Send {
    fn entry_size(&self) -> usize;

    /// How many entries software has given back, modulo 2^24.
    fn consumed(&self) -> u32;

    /// Writes the entry that is the `position`th since the CQ was made.
    fn write(&mut self, position: u32, completion: &Completion);

    /// Moves to the command's buffer, leaving a marker at `position` of the old one.
    fn resize(&mut self, command: &Command, entries: u32, position: u32) -> rustix::io::Result<()>;

    fn take_arming(&mut self) -> Option<Arming>;
}

/// A queue pair's rings, and what its driver switched on.
#[derive(Default)]
pub(crate) struct QpRings {
    pub(crate) send: Option<Box<dyn SendRing>>,
    pub(crate) receive: Option<Box<dyn ReceiveRing>>,
    /// The longest message that is delivered inline.
    pub(crate) inline_receive: usize,
    /// The same for the response to a read or an atomic.
    pub(crate) inline_response: usize,
    /// A number that the completions of sends repeat.
    pub(crate) send_tag: u32,
    pub(crate) receive_tag: u32,
    /// Whether the receive queue starts with the QP's move to RTR, and must be empty until then.
    pub(crate) starts_empty: bool,
}

impl QpRings {
    pub(super) fn posted_too_early(&self) -> bool {
        self.starts_empty && self.receive.as_ref().is_some_and(|ring| ring.available() > 0)
    }
}

/// What was found in a doorbell register.
#[derive(Debug)]
pub(crate) struct Doorbell {
    /// The number of the UAR page, where a context has several.
    pub(crate) page: u32,
    pub(crate) offset: usize,
    pub(crate) stored: Vec<u8>,
    /// The send queue that it rings, unless it arms a CQ.
    pub(crate) qp_num: Option<u32>,
}
