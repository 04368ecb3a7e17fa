//! Completion queues: room, overrun and events.

use rustix::io::{Errno, Result};

use super::rings::{Arming, CompletionRing};
use super::work::{Completion, Outcome};
use crate::kernel::Command;

/// Doorbell records hold this much of a position.
const POSITION_MASK: u32 = 0xff_ffff;

pub(crate) struct Cq {
    pub(super) ring: Box<dyn CompletionRing>,
    entries: u32,
    ignore_overrun: bool,
    pub(super) overrun: bool,
    produced: u32,
    /// The position after the newest entry that wakes a waiter for solicited events.
    solicited: Option<u32>,
    arming: Option<Arming>,
    events: u32,
}

impl Cq {
    pub(crate) fn new(ring: Box<dyn CompletionRing>, entries: u32, ignore_overrun: bool) -> Self {
        Self {
            ring,
            entries,
            ignore_overrun,
            overrun: false,
            produced: 0,
            solicited: None,
            arming: None,
            events: 0,
        }
    }

    pub(crate) fn entry_size(&self) -> usize {
        self.ring.entry_size()
    }

    pub(crate) fn resize(&mut self, command: &Command, entries: u32) -> Result<()> {
        if entries == self.entries {
            return Ok(());
        }
        self.replace_ring(entries, |ring, position| ring.resize(command, entries, position))
    }

    /// Has `replace` move the ring to memory for so many entries, from a position on.
    pub(crate) fn replace_ring(
        &mut self,
        entries: u32,
        replace: impl FnOnce(&mut dyn CompletionRing, u32) -> Result<()>,
    ) -> Result<()> {
        // The marker takes an entry of the old ring, and a position in the new.
        if self.unread() >= entries.min(self.entries) {
            return Err(Errno::INVAL);
        }
        replace(&mut *self.ring, self.produced)?;
        self.entries = entries;
        self.produced = self.produced.wrapping_add(1);
        Ok(())
    }

    /// Adds an entry, or overruns for good.
    pub(super) fn push(&mut self, completion: &Completion) {
        self.overrun |= !self.ignore_overrun && self.unread() >= self.entries;
        if !self.overrun {
            self.overwrite(completion);
        }
    }

    /// Adds an entry, whether or not there is room.
    pub(super) fn overwrite(&mut self, completion: &Completion) {
        self.ring.write(self.produced, completion);
        self.produced = self.produced.wrapping_add(1);
        let solicited = match completion.outcome {
            Outcome::Sent { .. } => false,
            Outcome::Received(arrival) => arrival.solicited,
            Outcome::SendFailed { .. } | Outcome::ReceiveFailed(_) => true,
        };
        if solicited {
            self.solicited = Some(self.produced);
        }
    }

    /// Takes note of a request for an event, and returns its record.
    pub(super) fn arm(&mut self) -> Option<u32> {
        let arming = self.ring.take_arming()?;
        self.request_event(arming);
        Some(arming.record)
    }

    pub(crate) fn request_event(&mut self, mut arming: Arming) {
        // A request made before the last event was read asks for that same event.
        if arming.events_read == self.events % 4 {
            arming.solicited_only &= self.arming.is_none_or(|earlier| earlier.solicited_only);
            self.arming = Some(arming);
        }
    }

    /// Whether an event is due now. Entries that were unread at arming count too.
    pub(super) fn fire(&mut self) -> bool {
        let Some(arming) = self.arming else { return false };
        let beyond = |position: u32| position.wrapping_sub(arming.consumed) & POSITION_MASK;
        let newest = if arming.solicited_only { self.solicited } else { Some(self.produced) };
        let due =
            newest.is_some_and(|newest| (1..=beyond(self.produced)).contains(&beyond(newest)));
        if due {
            self.arming = None;
            self.events = self.events.wrapping_add(1);
        }
        due
    }

    fn unread(&self) -> u32 {
        self.produced.wrapping_sub(self.ring.consumed()) & POSITION_MASK
    }
}
