//! The uverbs core: files, handles and the commands that every driver shares.

mod addressing;
mod command;
mod core_methods;
mod device;
mod dispatch;
mod dmabuf;
mod events;
mod handles;
mod method;
mod protection;
mod qp;
mod qp_states;
mod queues;
mod regions;
mod topology;

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use rustix::io::{Errno, Result};
use rustix::param::page_size;
use verbs_core::transport::Protection;

pub use command::{Command, extensible};
pub(crate) use device::common_attributes;
pub(crate) use dmabuf::DMABUF_RIGHTS;
pub use method::Method;

use crate::Config;
use crate::driver::{Driver, DriverContext, Profile};
use crate::faults::{Call, Faults};
use crate::memory::Pages;
use crate::nic::{MAX_OBJECTS, Nic, Peers, Source, Timers};
use crate::table::Table;
use events::{Listener, Mailbox};
use handles::{Handles, Object};

pub(crate) struct Kernel {
    pub(crate) name: String,
    /// No other device of the process has it.
    pub(crate) index: u32,
    /// How often its users have been killed. A file is of use only in the life that opened it.
    pub(crate) life: u32,
    pub(crate) config: Config,
    pub(crate) faults: Faults,
    driver: Arc<dyn Driver>,
    pub(crate) profile: Profile,
    pub(crate) nic: Nic,
    /// How many threads run the device.
    pub(crate) threads: usize,
    /// An open file has a context once it has asked for one.
    files: Table<Option<Context>>,
    pds: Table<()>,
    /// What `query_qp` repeats.
    qp_settings: HashMap<u32, crate::uapi::ib_uverbs_query_qp_resp>,
    mailboxes: Table<Mailbox>,
    listeners: HashMap<Source, Listener>,
}

struct Context {
    driver: Box<dyn DriverContext>,
    handles: Handles,
    async_events: u32,
    /// The user's end of that mailbox, until the user asks for it.
    unclaimed_events: Option<OwnedFd>,
}

impl Kernel {
    pub(crate) fn new(config: Config, driver: Arc<dyn Driver>) -> Self {
        static DEVICES: AtomicU32 = AtomicU32::new(0);
        let mut profile = driver.profile();
        if !config.atomics {
            profile.attributes.base.atomic_cap = crate::verbs::ibv_atomic_cap::IBV_ATOMIC_NONE.0;
        }
        let nic = Nic::new(profile.clone(), config.lockstep);
        driver.show_clock(nic.clock.ticks());
        Self {
            name: config.name.into(),
            index: DEVICES.fetch_add(1, Ordering::Relaxed),
            life: 0,
            config,
            faults: Faults::default(),
            driver,
            profile,
            nic,
            threads: 0,
            files: Table::new(0, MAX_OBJECTS),
            pds: Table::new(0x10, MAX_OBJECTS),
            qp_settings: HashMap::new(),
            mailboxes: Table::new(0, MAX_OBJECTS),
            listeners: HashMap::new(),
        }
    }

    pub(crate) fn open(&mut self) -> Result<u32> {
        self.faults.admit(Call::Open)?;
        if !self.nic.own.has_power {
            return Err(Errno::IO);
        }
        self.files.insert(None)
    }

    pub(crate) fn objects(&self) -> usize {
        let of_file = |file: &Option<Context>| file.as_ref().map_or(0, |file| file.handles.count());
        let named: usize = self.files.iter().map(|(_, file)| 1 + of_file(file)).sum();
        named + self.nic.steering.memberships.len()
    }

    /// Destroys whatever the user left.
    pub(crate) fn close(&mut self, file: u32) {
        if let Some(Some(context)) = self.files.remove(file) {
            context.handles.into_objects().for_each(|object| self.release(object));
            self.mailboxes.remove(context.async_events);
            self.reap_channels();
        }
    }

    /// Closes every file under its user, whose descriptors for events then read as ended.
    pub(crate) fn kill_users(&mut self) {
        for file in Vec::from_iter(self.files.iter().map(|(file, _)| file)) {
            self.close(file);
        }
        self.mailboxes = Table::new(0, MAX_OBJECTS);
        self.nic.events.clear();
        self.life += 1;
    }

    /// Whether it has nothing that a program could make work for without a command.
    pub(crate) fn is_unused(&self) -> bool {
        self.nic.cqs.iter().next().is_none()
    }

    pub(crate) fn pages(
        &mut self,
        file: u32,
        offset: u64,
        protection: Protection,
    ) -> Result<Pages> {
        self.faults.admit(Call::Map)?;
        let page_size = page_size() as u64;
        if !offset.is_multiple_of(page_size) {
            return Err(Errno::INVAL);
        }
        self.context(file)?.driver.pages(offset / page_size, protection)
    }

    /// Lets the device work, and passes its events on. Returns whether there was work.
    pub(crate) fn step(&mut self, timers: Timers, peers: &mut dyn Peers) -> bool {
        if self.faults.removed {
            return false;
        }
        self.nic.clock.advance();
        if self.config.lockstep {
            for context in self.files.iter_mut().filter_map(|(_, file)| file.as_mut()) {
                context.driver.take_doorbells().into_iter().for_each(|bell| self.nic.ring(bell));
            }
            self.nic.note_records();
        }
        let worked = self.nic.scan(timers, peers);
        // With real timers the caller loops, and lets commands in between.
        while worked && timers == Timers::Expired && self.nic.scan(timers, peers) {}
        self.driver.show_clock(self.nic.clock.ticks());
        self.deliver_events();
        worked
    }

    pub(crate) fn set_clock(&mut self, ticks: u64) {
        self.nic.clock.set(ticks);
        self.driver.show_clock(ticks);
    }

    fn context(&mut self, file: u32) -> Result<&mut Context> {
        self.files[file].as_mut().ok_or(Errno::INVAL)
    }

    fn handles(&mut self, command: &Command) -> Result<&mut Handles> {
        Ok(&mut self.context(command.file)?.handles)
    }

    fn release(&mut self, Object(kind, number): Object) {
        use handles::Kind::*;
        match kind {
            Pd => drop(self.pds.remove(number)),
            Mr | Mw => self.nic.keys.remove(number),
            Ah => self.nic.addresses.release(number),
            Flow => drop(self.nic.steering.flows.remove(number)),
            Cq => {
                self.nic.cqs.remove(number);
                self.stop_listening(Source::Cq(number));
            }
            Srq => {
                self.nic.srqs.remove(number);
                self.stop_listening(Source::Srq(number));
            }
            Qp => {
                self.nic.qps.remove(number);
                self.qp_settings.remove(&number);
                self.nic.steering.memberships.retain(|member| member.qp_num != number);
                self.stop_listening(Source::Qp(number));
            }
        }
    }

    /// Destroys an object that has no events to account for.
    fn destroy(&mut self, command: &Command, kind: handles::Kind, handle: u32) -> Result<()> {
        let number = self.handles(command)?.remove(kind, handle)?;
        self.release(Object(kind, number));
        Ok(())
    }
}

/// `EINVAL` unless the request is `valid`.
pub fn require(valid: bool) -> Result<()> {
    valid.then_some(()).ok_or(Errno::INVAL)
}
