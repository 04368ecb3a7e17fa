//! Completion channels and the file of asynchronous events.
//!
//! Each is a packet socket, which gives one event per read as the kernel's files do.

use std::collections::VecDeque;
use std::os::fd::{IntoRawFd, OwnedFd};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::fstat;
use rustix::io::{Errno, Result};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

use super::{Command, Kernel};
use crate::memory::Caller;
use crate::nic::{Event, Port, Source};
use crate::uapi::*;
use crate::verbs::ibv_event_type;

#[derive(Debug)]
struct Letter {
    /// A port's events have none.
    source: Option<Source>,
    bytes: Vec<u8>,
}

#[derive(Debug)]
pub(super) struct Mailbox {
    sender: OwnedFd,
    /// Identifies the user's end.
    inode: u64,
    /// The user's end, held while there may be events to take back.
    receiver: Option<OwnedFd>,
    listeners: usize,
    /// The sources of the latest events sent, oldest first: at least of all that are unread.
    sent: VecDeque<Option<Source>>,
    /// What the socket had no room for.
    backlog: VecDeque<Letter>,
}

/// More than a socket holds.
const REMEMBERED: usize = 1 << 14;

impl Mailbox {
    /// Also returns the user's end.
    pub(super) fn new() -> Result<(Self, OwnedFd)> {
        let (sender, receiver) = net::socketpair(
            AddressFamily::UNIX,
            SocketType::SEQPACKET,
            SocketFlags::CLOEXEC,
            None,
        )?;
        let inode = fstat(&receiver)?.st_ino;
        let (sent, backlog) = Default::default();
        Ok((Self { sender, inode, receiver: None, listeners: 0, sent, backlog }, receiver))
    }

    /// Keeps the user's end open for one more listener.
    pub(super) fn hold(&mut self, receiver: OwnedFd) {
        self.receiver = Some(receiver);
        self.listeners += 1;
    }

    fn let_go(&mut self) {
        self.listeners -= 1;
        self.receiver.take_if(|_| self.listeners == 0);
    }

    fn flush(&mut self) {
        let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        while let Some(letter) = self.backlog.pop_front() {
            if net::send(&self.sender, &letter.bytes, flags).is_err() {
                return self.backlog.push_front(letter);
            }
            if self.sent.len() == REMEMBERED {
                self.sent.pop_front();
            }
            self.sent.push_back(letter.source);
        }
    }

    /// Takes back the unread events of `source`, and counts them.
    fn withdraw(&mut self, source: Source) -> u32 {
        let mut unread = Vec::new();
        let mut buffer = [0; size_of::<ib_uverbs_async_event_desc>()];
        while let Some(receiver) = &self.receiver
            && let Ok((len @ 1.., _)) = net::recv(receiver, &mut buffer, RecvFlags::DONTWAIT)
        {
            unread.push(buffer[..len].to_vec());
        }
        for (bytes, source) in unread.into_iter().rev().zip(self.sent.drain(..).rev()) {
            self.backlog.push_front(Letter { source, bytes });
        }
        let before = self.backlog.len();
        self.backlog.retain(|letter| letter.source != Some(source));
        let withdrawn = before - self.backlog.len();
        self.flush();
        withdrawn as u32
    }

    fn is_abandoned(&self) -> bool {
        let mut fds = [PollFd::new(&self.sender, PollFlags::empty())];
        poll(&mut fds, Some(&Timespec::default())).is_ok()
            && fds[0].revents().contains(PollFlags::HUP)
    }
}

/// A mailbox, and how many events an object has put there.
#[derive(Clone, Copy, Debug)]
struct Subscription {
    mailbox: u32,
    count: u32,
}

/// Where an object's events go.
#[derive(Debug)]
pub(super) struct Listener {
    user_handle: u64,
    async_events: Subscription,
    completions: Option<Subscription>,
}

/// How many events of a destroyed object the user has read, and so must acknowledge.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct EventsRead {
    pub(super) async_events: u32,
    pub(super) completions: u32,
}

/// A completion channel that a command names, with a descriptor of our own for it.
pub(super) struct Channel(u32, OwnedFd);

impl Kernel {
    pub(super) fn create_channel(&mut self, command: &Command) -> Result<()> {
        command.request::<ib_uverbs_create_comp_channel>()?;
        self.context(command.file)?;
        self.reap_channels();
        let (mailbox, theirs) = Mailbox::new()?;
        self.mailboxes.insert(mailbox)?;
        command.reply(ib_uverbs_create_comp_channel_resp { fd: theirs.into_raw_fd() as u32 })
    }

    pub(super) fn channel(&self, command: &Command, fd: i32) -> Result<Channel> {
        let receiver = command.caller.descriptor(fd)?;
        let inode = fstat(&receiver)?.st_ino;
        let found = self.mailboxes.iter().find(|(_, mailbox)| mailbox.inode == inode);
        Ok(Channel(found.ok_or(Errno::BADF)?.0, receiver))
    }

    /// Refuses any file but the one for this context's asynchronous events.
    pub(super) fn require_events_file(&mut self, file: u32, caller: Caller, fd: i32) -> Result<()> {
        let mailbox = self.context(file)?.async_events;
        let is_ours = fstat(caller.descriptor(fd)?)?.st_ino == self.mailboxes[mailbox].inode;
        is_ours.then_some(()).ok_or(Errno::BADF)
    }

    /// Forgets the channels that their users have closed.
    pub(super) fn reap_channels(&mut self) {
        for number in self.mailboxes.span() {
            if self.mailboxes.get(number).is_some_and(Mailbox::is_abandoned) {
                self.mailboxes.remove(number);
            }
        }
    }

    pub(super) fn listen(
        &mut self,
        command: &Command,
        source: Source,
        user_handle: u64,
        channel: Option<Channel>,
    ) -> Result<()> {
        let subscribe = |mailbox| Subscription { mailbox, count: 0 };
        let async_events = subscribe(self.context(command.file)?.async_events);
        let completions = channel.map(|Channel(mailbox, receiver)| {
            self.mailboxes[mailbox].hold(receiver);
            subscribe(mailbox)
        });
        self.listeners.insert(source, Listener { user_handle, async_events, completions });
        Ok(())
    }

    pub(super) fn stop_listening(&mut self, source: Source) -> EventsRead {
        let Some(listener) = self.listeners.remove(&source) else { return EventsRead::default() };
        let mut read = |Subscription { mailbox, count }| match count {
            0 => 0,
            _ => count.wrapping_sub(self.mailboxes[mailbox].withdraw(source)),
        };
        let events = EventsRead {
            async_events: read(listener.async_events),
            completions: listener.completions.map_or(0, read),
        };
        if let Some(subscription) = listener.completions {
            self.mailboxes[subscription.mailbox].let_go();
        }
        events
    }

    pub(super) fn deliver_events(&mut self) {
        for event in self.nic.events.drain(..) {
            let source = match event {
                Event::Completion { cq } => Source::Cq(cq),
                Event::Async(source, _) => source,
            };
            let Some(listener) = self.listeners.get_mut(&source) else { continue };
            let element = listener.user_handle;
            let (subscription, bytes) = match (event, &mut listener.completions) {
                (Event::Async(_, kind), _) => {
                    let event =
                        ib_uverbs_async_event_desc { element, event_type: kind.0, reserved: 0 };
                    (&mut listener.async_events, bytemuck::bytes_of(&event).to_vec())
                }
                (Event::Completion { .. }, Some(completions)) => {
                    let event = ib_uverbs_comp_event_desc { cq_handle: element };
                    (completions, bytemuck::bytes_of(&event).to_vec())
                }
                (Event::Completion { .. }, None) => continue,
            };
            subscription.count = subscription.count.wrapping_add(1);
            let letter = Letter { source: Some(source), bytes };
            self.mailboxes[subscription.mailbox].backlog.push_back(letter);
        }
        self.mailboxes.iter_mut().for_each(|(_, mailbox)| mailbox.flush());
    }

    /// Tells every context what has happened to a port.
    pub(crate) fn announce(&mut self, port: Port, kind: ibv_event_type) {
        let element = port.number().into();
        let event = ib_uverbs_async_event_desc { element, event_type: kind.0, reserved: 0 };
        for context in self.files.iter().filter_map(|(_, file)| file.as_ref()) {
            let letter = Letter { source: None, bytes: bytemuck::bytes_of(&event).to_vec() };
            self.mailboxes[context.async_events].backlog.push_back(letter);
        }
        self.deliver_events();
    }
}
