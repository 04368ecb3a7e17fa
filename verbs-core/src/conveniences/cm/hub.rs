//! One descriptor of the connection manager, and sorting its events among its identifiers.
//!
//! Whoever looks for an event reads the kernel's until it finds its own, and leaves the others in
//! their owners' mailboxes. The exception is while a thread sleeps on the descriptor: an event that
//! was taken from under it would not wake it. So that thread alone reads, and the others wait for
//! it.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::mem;
use std::os::fd::AsFd;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

#[cfg(feature = "tokio")]
use tokio::sync::Notify;

use super::event::{Event, Kind};
use super::workers::Workers;
use crate::kernel::Deadline;
use crate::kernel::ucma::Ucma;
use crate::values::{ObjectId, Result, lock};

/// The most requests that wait for one listener, as in the kernel. More are rejected.
const BACKLOG: usize = 1024;

#[derive(Debug)]
pub(super) struct Hub {
    pub(super) ucma: Arc<Ucma>,
    /// If not, it has one identifier, whose events are read only on its behalf.
    pub(super) is_shared: bool,
    pub(super) workers: Workers,
    pub(super) state: Mutex<State>,
    sleeper_left: Condvar,
    #[cfg(feature = "tokio")]
    pub(super) starting_reader: Mutex<()>,
}

// No lock is held while a caller's code runs, so a panic leaves nothing half changed.
impl UnwindSafe for Hub {}
impl RefUnwindSafe for Hub {}

#[derive(Debug, Default)]
pub(super) struct State {
    mailboxes: HashMap<ObjectId, Mailbox>,
    /// The owners that have mail, and that the channel has not named since.
    news: BTreeSet<ObjectId>,
    has_sleeper: bool,
    /// Whether somebody did not read because of the sleeper, who must then read all.
    held_back: bool,
    followers: usize,
    #[cfg(feature = "tokio")]
    news_bell: Arc<Notify>,
    #[cfg(feature = "tokio")]
    pub(super) reader: Option<super::awaited::Reader>,
}

#[derive(Debug, Default)]
struct Mailbox {
    events: VecDeque<Event>,
    #[cfg(feature = "tokio")]
    bell: Arc<Notify>,
}

/// What a wait is for.
#[derive(Clone, Copy, Debug)]
pub(super) enum Interest {
    Owner(ObjectId),
    Anyone,
}

impl State {
    fn satisfies(&self, interest: Interest) -> bool {
        match interest {
            Interest::Owner(owner) => {
                self.mailboxes.get(&owner).is_some_and(|mailbox| !mailbox.events.is_empty())
            }
            Interest::Anyone => !self.news.is_empty(),
        }
    }

    #[cfg(feature = "tokio")]
    pub(super) fn bell(&self, interest: Interest) -> Arc<Notify> {
        match interest {
            Interest::Owner(owner) => self.mailboxes[&owner].bell.clone(),
            Interest::Anyone => self.news_bell.clone(),
        }
    }

    #[cfg(feature = "tokio")]
    pub(super) fn bells(&self) -> Vec<Arc<Notify>> {
        let bells = self.mailboxes.values().map(|mailbox| &mailbox.bell);
        bells.chain([&self.news_bell]).cloned().collect()
    }
}

impl Hub {
    pub(super) fn new(ucma: Ucma, is_shared: bool) -> Arc<Self> {
        Arc::new(Self {
            ucma: Arc::new(ucma),
            is_shared,
            // Only a shared one has more work to expect.
            workers: Workers::new(Duration::from_secs(is_shared.into())),
            state: Mutex::default(),
            sleeper_left: Condvar::new(),
            #[cfg(feature = "tokio")]
            starting_reader: Mutex::default(),
        })
    }

    pub(super) fn add_owner(&self) -> ObjectId {
        let owner = ObjectId::unique();
        lock(&self.state).mailboxes.insert(owner, Mailbox::default());
        owner
    }

    pub(super) fn remove_owner(&self, owner: ObjectId) {
        let mut state = lock(&self.state);
        state.news.remove(&owner);
        let unread = state.mailboxes.remove(&owner).unwrap_or_default().events;
        drop(state);
        unread.iter().for_each(|event| self.discard(event));
    }

    /// The next event of `owner`, if one is waiting.
    pub(super) fn next_event(&self, owner: ObjectId) -> Result<Option<Event>> {
        let state = &mut *lock(&self.state);
        self.read_until(state, Some(Interest::Owner(owner)))?;
        let event = state.mailboxes.get_mut(&owner).and_then(|mailbox| mailbox.events.pop_front());
        if !state.satisfies(Interest::Owner(owner)) {
            state.news.remove(&owner);
        }
        Ok(event)
    }

    /// An owner that has an event waiting, if there is one.
    pub(super) fn next_owner(&self) -> Result<Option<ObjectId>> {
        let state = &mut *lock(&self.state);
        self.read_until(state, Some(Interest::Anyone))?;
        Ok(state.news.pop_first())
    }

    /// Sorts the kernel's events into mailboxes until `interest` is satisfied, or else all of them.
    pub(super) fn read_until(&self, state: &mut State, interest: Option<Interest>) -> Result<()> {
        while !interest.is_some_and(|interest| state.satisfies(interest)) {
            state.held_back = state.has_sleeper;
            if state.has_sleeper || !self.read_one(state)? {
                break;
            }
        }
        Ok(())
    }

    fn read_one(&self, state: &mut State) -> Result<bool> {
        let Some(reply) = self.ucma.next_event()? else { return Ok(false) };
        let (owner, event) = (ObjectId::from_raw(reply.uid), Event::decode(&reply));
        match state.mailboxes.get_mut(&owner) {
            Some(mailbox) if event.kind != Kind::Request || mailbox.events.len() < BACKLOG => {
                mailbox.events.push_back(event);
                state.news.insert(owner);
                #[cfg(feature = "tokio")]
                for bell in [&mailbox.bell, &state.news_bell] {
                    bell.notify_waiters();
                }
            }
            _ => self.discard(&event),
        }
        Ok(true)
    }

    /// A request comes with an identifier of its own, and destroying that rejects it.
    fn discard(&self, event: &Event) {
        if event.kind == Kind::Request {
            self.ucma.destroy(event.id);
        }
    }

    /// Sleeps until there may be news, and calls `attempt`, until that yields. Gives `None` once
    /// `timeout` has passed. Sleeping first saves the read that would find nothing.
    pub(super) fn wait<T>(
        &self,
        interest: Interest,
        timeout: Option<Duration>,
        mut attempt: impl FnMut() -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let deadline = Deadline::after(timeout);
        loop {
            self.sleep(interest, deadline)?;
            let found = attempt()?;
            if found.is_some() || deadline.has_passed() {
                return Ok(found);
            }
        }
    }

    fn sleep(&self, interest: Interest, deadline: Deadline) -> Result<()> {
        if !self.is_shared {
            return deadline.sleep_on(self.ucma.as_fd());
        }
        let mut state = lock(&self.state);
        if state.satisfies(interest) {
            return Ok(());
        }
        if state.has_sleeper {
            state.followers += 1;
            let left = deadline.left().unwrap_or(Duration::from_secs(u32::MAX.into()));
            let woken = self.sleeper_left.wait_timeout(state, left);
            woken.unwrap_or_else(|poisoned| poisoned.into_inner()).0.followers -= 1;
            return Ok(());
        }
        state.has_sleeper = true;
        drop(state);
        let slept = deadline.sleep_on(self.ucma.as_fd());
        let state = &mut *lock(&self.state);
        state.has_sleeper = false;
        if state.followers != 0 {
            self.sleeper_left.notify_all();
        }
        let for_others = mem::take(&mut state.held_back);
        self.read_until(state, Some(interest).filter(|_| !for_others)).and(slept)
    }
}
