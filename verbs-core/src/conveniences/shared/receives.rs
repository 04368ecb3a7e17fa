//! Which `recv` future gets which message.
//!
//! A receive stays posted when its future is dropped. So a future holds a place in line and not a
//! claim: the first in line gets the oldest receive's message, the second the next, and so on.

use std::collections::VecDeque;
use std::task::{Poll, Waker};

use super::claims::{Claims, Outcome};

/// A future's place in line. A later one is greater.
pub(super) type Ticket = u64;

/// The receives of one QP.
#[derive(Default)]
pub(super) struct Receives {
    /// Their claims, oldest first. There are at least as many as tickets.
    posted: VecDeque<u32>,
    line: VecDeque<Ticket>,
    last_ticket: Ticket,
}

impl Receives {
    /// Joins the line, if a receive is posted that nobody waits for.
    pub(super) fn take_over(&mut self) -> Option<Ticket> {
        self.has_spare().then(|| self.join())
    }

    /// Whether a receive is posted that nobody waits for.
    pub(super) fn has_spare(&self) -> bool {
        self.posted.len() > self.line.len()
    }

    /// Joins the line with a receive that has just been posted.
    pub(super) fn add(&mut self, claim: u32) -> Ticket {
        self.posted.push_back(claim);
        self.join()
    }

    fn join(&mut self) -> Ticket {
        self.last_ticket += 1;
        self.line.push_back(self.last_ticket);
        self.last_ticket
    }

    fn place_of(&self, ticket: Ticket) -> usize {
        self.line.partition_point(|&other| other < ticket)
    }

    /// Leaves the line if the message is there, and otherwise has `task` woken for it.
    pub(super) fn poll<F>(
        &mut self,
        ticket: Ticket,
        claims: &mut Claims<F>,
        task: &Waker,
    ) -> Poll<Outcome<F>> {
        let place = self.place_of(ticket);
        let polled = claims.poll(self.posted[place], task);
        if polled.is_ready() {
            self.posted.remove(place);
            self.line.remove(place);
        }
        polled
    }

    /// Leaves the line without a message. Those behind move up, and are woken to look again.
    pub(super) fn leave<F>(&mut self, ticket: Ticket, claims: &mut Claims<F>) {
        let place = self.place_of(ticket);
        self.posted.range(place + 1..self.line.len()).for_each(|&claim| claims.wake(claim));
        self.line.remove(place);
    }
}
