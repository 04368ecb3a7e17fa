//! The connection manager of a fabric, as the commands of `/dev/infiniband/rdma_cm` show it.
//!
//! It connects RC QPs as InfiniBand and RoCE do. One manager plays the kernels of all hosts, and a
//! message between two of them arrives at once or, while there is no way, not at all.

mod addressing;
mod commands;
mod events;
mod handshake;
mod identifier;
mod node;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use rustix::io::{Errno, Result};

use crate::kernel::Kernel;
use crate::nic::Timers;
use events::{Event, Inbox, Kind};
use identifier::{Identifier, Phase};
pub(crate) use node::SimulatedManager;

#[derive(Default)]
pub(crate) struct Connections {
    /// The open files, by their descriptors.
    files: BTreeMap<i32, Inbox>,
    ids: BTreeMap<u32, Identifier>,
    /// Those that may have a timer running, or a message to repeat.
    waiting: BTreeSet<u32>,
    last_id: u32,
    last_port: u16,
}

impl Connections {
    /// Repeats what has not arrived, and lets timers run out.
    pub(crate) fn step(&mut self, hosts: &[Kernel], timers: Timers) {
        for number in Vec::from_iter(self.waiting.iter().copied()) {
            if self.ids[&number].phase == Phase::Resolving {
                self.try_resolving(hosts, number);
            }
            if let Some(message) = self.id(number).unsent.take() {
                self.send(hosts, number, message);
            }
            let id = self.id(number);
            let is_due = |end: &mut Instant| timers == Timers::Expired || *end <= Instant::now();
            if id.deadline.take_if(is_due).is_some() {
                self.time_out(number);
            }
            if let Identifier { deadline: None, unsent: None, .. } = self.id(number) {
                self.waiting.remove(&number);
            }
        }
    }

    pub(crate) fn is_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Ends all that is bound to a host whose program has died.
    pub(crate) fn evict(&mut self, hosts: &[Kernel], host: usize) {
        let there = self.numbers(|id| id.place.is_some_and(|place| place.host == host));
        for &number in &there {
            self.take_leave(hosts, number);
            self.enter(number, Phase::Removed, None);
        }
        for number in there {
            // The dead read no more news, and a listener on all hosts gets no request for this one.
            let is_news = |event: &Event| event.id == number;
            let file = self.ids[&number].file;
            let unread = self.inbox(file).take_all(is_news);
            if unread.iter().any(|event| event.kind == Kind::Request) {
                self.forget(number);
            } else {
                self.id(number).holds_port = false;
                self.report(number, Event::new(Kind::DeviceRemoved));
            }
        }
    }

    fn close(&mut self, hosts: &[Kernel], file: i32) {
        for number in self.numbers(|id| id.file == file) {
            // A listener takes its unread requests with it.
            if self.ids.contains_key(&number) {
                self.destroy(hosts, number);
            }
        }
        self.files.remove(&file);
    }

    fn create(&mut self, id: Identifier) -> u32 {
        self.last_id += 1;
        self.ids.insert(self.last_id, id);
        self.last_id
    }

    /// Gives the number of its events that have been read.
    fn destroy(&mut self, hosts: &[Kernel], number: u32) -> u32 {
        self.take_leave(hosts, number);
        let Identifier { file, events_read, .. } = self.ids[&number];
        self.forget(number);
        for event in self.inbox(file).take_all(|event| event.addressee == number) {
            if event.kind == Kind::Request && self.ids.contains_key(&event.id) {
                self.destroy(hosts, event.id);
            }
        }
        events_read
    }

    fn forget(&mut self, number: u32) {
        self.ids.remove(&number);
        self.waiting.remove(&number);
    }

    /// Starts a phase, which ends what the one before was waiting for.
    fn enter(&mut self, number: u32, phase: Phase, patience: Option<Duration>) {
        let id = self.id(number);
        (id.phase, id.unsent) = (phase, None);
        id.deadline = patience.map(|patience| Instant::now() + patience);
        if patience.is_some() {
            self.waiting.insert(number);
        }
    }

    /// An identifier that came with a request has no owner, and no events, until it is accepted.
    fn report(&mut self, number: u32, event: Event) {
        let Identifier { file, owner, .. } = self.ids[&number];
        if owner != 0 {
            self.inbox(file).push(Event { addressee: number, id: number, owner, ..event });
        }
    }

    /// The identifier that a command on this file names.
    fn named(&mut self, file: i32, number: u32) -> Result<&mut Identifier> {
        let id = self.ids.get_mut(&number).ok_or(Errno::NOENT)?;
        match id.phase {
            _ if id.file != file => Err(Errno::INVAL),
            Phase::Removed => Err(Errno::NXIO),
            _ => Ok(id),
        }
    }

    fn numbers(&self, wanted: impl Fn(&Identifier) -> bool) -> Vec<u32> {
        self.ids.iter().filter(|(_, id)| wanted(id)).map(|(&number, _)| number).collect()
    }

    fn id(&mut self, number: u32) -> &mut Identifier {
        self.ids.get_mut(&number).expect("the identifier was looked up")
    }

    fn inbox(&mut self, file: i32) -> &mut Inbox {
        self.files.get_mut(&file).expect("a file outlives its identifiers")
    }
}
