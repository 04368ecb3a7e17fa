//! What is on every card, whatever its firmware: the NIC, its objects and its ways to the host.

use std::fmt::Display;
use std::time::Duration;

use bytemuck::Pod;
use verbs_sim::hardware::{Engine, QpState};
use verbs_sim::model::Memory;

use crate::command::{Cause, Refusal, Result, bad_parameter, parse, require};
use crate::objects::{Handle, Objects};
use crate::{Fault, Note, Violation};

/// How often the NIC looks again at a queue that waits for something without a doorbell.
const RETRY: Duration = Duration::from_micros(500);

pub(crate) struct Board {
    pub(crate) engine: Engine,
    pub(crate) objects: Objects,
    /// The MSI-X vectors to raise. The server takes these and the notes after each access.
    pub(crate) interrupts: Vec<u32>,
    pub(crate) notes: Vec<Note>,
}

impl Board {
    /// A board with the NIC of one of the simulator's models.
    pub(crate) fn new(model: &str) -> Result<Self, verbs_sim::Error> {
        let engine = Engine::new(model)?;
        Ok(Self { engine, objects: Objects::default(), interrupts: Vec::new(), notes: Vec::new() })
    }

    pub(crate) fn reset(&mut self) {
        self.engine.reset();
        self.objects = Objects::default();
    }

    pub(crate) fn report(&mut self, fault: Fault, what: impl Display) {
        self.notes.push(Note::Violation(Violation { fault, what: what.to_string() }));
    }

    /// Reports the refusal of something that has no status by which to tell the guest.
    pub(crate) fn report_refusal<T>(&mut self, what: &str, result: Result<T>) -> Option<T> {
        let report = |refusal: Refusal| {
            let fault = refusal.cause.fault().unwrap_or(Fault::Command);
            self.report(fault, format!("{what}: {}", refusal.why));
        };
        result.map_err(report).ok()
    }

    pub(crate) fn no_register(&mut self, bar: u32, offset: u64, data: &[u8]) {
        let len = data.len();
        self.report(
            Fault::Register,
            format!("BAR {bar} has no register of {len} bytes at {offset:#x}"),
        );
    }

    /// Takes note of how a command ended.
    pub(crate) fn ended<T>(&mut self, name: String, result: &Result<T>) {
        let refusal = result.as_ref().err();
        let why = refusal.map(|refusal| refusal.why.clone());
        self.notes.push(Note::Command { name: name.clone(), refusal: why });
        if let Some(refusal) = refusal
            && let Some(fault) = refusal.cause.fault()
        {
            self.report(fault, format!("{name}: {}", refusal.why));
        }
    }

    /// Whether a queue's doorbell was rung on its `own` UAR. Any other is a violation.
    pub(crate) fn rung_on(&mut self, queue: Handle, page: u32, own: u32) -> bool {
        if page != own {
            self.report(
                Fault::Ring,
                format!("{queue} was rung on UAR {page:#x}, and its own is {own:#x}"),
            );
        }
        page == own
    }

    /// Refuses a command for a QP that is in another state.
    pub(crate) fn expect_state(&self, qp: u32, expected: QpState) -> Result {
        match self.engine.state(qp) {
            state if state == expected => Ok(()),
            state => {
                Err(Cause::WrongQpState.because(format!("QP {qp:#x} is in the state {state:?}")))
            }
        }
    }

    /// Lets the NIC work. Gives the time after which it must run again, if it must.
    pub(crate) fn run(&mut self) -> Option<Duration> {
        let waiting = self.engine.run();
        for violation in self.engine.take_violations() {
            self.report(Fault::Ring, violation);
        }
        for violation in self.engine.take_key_faults() {
            self.report(Fault::Key, violation);
        }
        waiting.then_some(RETRY)
    }

    /// The guest's memory at a physical address.
    pub(crate) fn memory(&self, what: &str, address: u64, len: usize) -> Result<Memory> {
        let memory = self.engine.bus().memory(address, len as u64);
        memory.ok_or_else(|| bad_parameter(format!("{what} at {address:#x} is not in memory")))
    }

    /// The same, for something that must start at a multiple of `alignment`.
    pub(crate) fn aligned(
        &self,
        what: &str,
        address: u64,
        len: usize,
        alignment: u64,
    ) -> Result<Memory> {
        require!(address.is_multiple_of(alignment), "{what} at {address:#x} is not aligned");
        self.memory(what, address, len)
    }

    /// A copy of the guest's memory.
    pub(crate) fn bytes(&self, what: &str, address: u64, len: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.memory(what, address, len)?.append_to(0, len, &mut bytes);
        Ok(bytes)
    }

    /// A copy of a structure in the guest's memory.
    pub(crate) fn load<T: Pod>(&self, what: &str, address: u64) -> Result<T> {
        parse(&self.bytes(what, address, size_of::<T>())?)
    }
}
