//! mlx4's completion entries.

use rustix::io::Result;

use crate::driver::NewCq;
use crate::kernel::Command;
use crate::mellanox::{CqRecords, Entries, syndrome, vendor_error};
use crate::memory::{Fields, Memory};
use crate::nic::*;
use crate::uapi::{mlx4_ib_create_cq, mlx4_ib_resize_cq};

/// What the kernel fills a new ring with. It has the owner bit of the second lap.
pub(super) const UNWRITTEN: u8 = 0xcc;

/// The sequence number of the first request for an event.
pub(super) const FIRST_SEQUENCE: u32 = 1;

// The last byte.
const IS_SEND: u8 = 0x40;
const INLINE_RECEIVE: u8 = 0x20;
const ERROR: u8 = 0x1e;
const RESIZED: u8 = 0x16;

pub(super) struct Completions {
    pub(super) entries: Entries,
    pub(super) records: CqRecords,
    pub(super) timestamps: bool,
}

impl Completions {
    pub(super) fn new(command: &Command, cq: &NewCq, size: usize) -> Result<Self> {
        let request: mlx4_ib_create_cq = command.driver_request()?;
        let entries = Entries::pin(command.caller, request.buf_addr, cq.entries, size)?;
        let records = CqRecords::pin(command.caller, request.db_addr)?;
        entries.ring.fill(UNWRITTEN);
        Ok(Self { entries, records, timestamps: cq.timestamps })
    }

    fn publish(&self, position: u32, mut entry: [u8; 32], kind: u8) {
        entry[31] = self.entries.lap(position) << 7 | kind;
        self.entries.publish(position, &entry);
    }
}

impl CompletionRing for Completions {
    fn entry_size(&self) -> usize {
        self.entries.size
    }

    fn consumed(&self) -> u32 {
        self.records.consumed()
    }

    fn write(&mut self, position: u32, completion: &Completion) {
        let mut entry = [0; 32];
        entry.put32(0, completion.qp_num);
        entry.put32(20, completion.len);
        entry.put16(24, completion.index);
        let (kind, failure) = match completion.outcome {
            Outcome::Sent { opcode } => (IS_SEND | opcode, None),
            Outcome::SendFailed { failure, .. } => (IS_SEND | ERROR, Some(failure)),
            Outcome::ReceiveFailed(failure) => (ERROR, Some(failure)),
            Outcome::Received(arrival) => {
                let inline = if completion.inline.is_some() { INLINE_RECEIVE } else { 0 };
                (describe(&arrival, &mut entry) | inline, None)
            }
        };
        if let Some(failure) = failure {
            entry.put(26, &[vendor_error(failure), syndrome(failure)]);
        } else if self.timestamps {
            // It takes the place of the SL and the source LID. Its upper bits lag by a tick.
            entry.put32(12, (completion.timestamp.wrapping_sub(1) >> 16) as u32);
            entry.put16(29, completion.timestamp as u16);
        }
        entry[31] = kind;
        completion.disturb(&mut entry);
        self.publish(position, entry, entry[31] & 0x7f);
    }

    fn resize(&mut self, command: &Command, entries: u32, position: u32) -> Result<()> {
        let request: mlx4_ib_resize_cq = command.driver_request()?;
        let new = Entries::pin(command.caller, request.buf_addr, entries, self.entries.size)?;
        self.move_to(new.ring, position)
    }

    fn move_to(&mut self, ring: Memory, position: u32) -> Result<()> {
        let new = Entries { ring, size: self.entries.size };
        // No slot may look valid before the device reaches it.
        for ahead in 1..=(new.ring.len() / new.size) as u32 {
            let position = position.wrapping_add(ahead);
            new.publish(position, &[UNWRITTEN ^ new.lap(position) << 7]);
        }
        self.publish(position, [0; 32], RESIZED);
        self.entries = new;
        Ok(())
    }

    fn take_arming(&mut self) -> Option<Arming> {
        self.records.take_arming(FIRST_SEQUENCE)
    }
}

/// Fills in a received message, and returns its opcode.
fn describe(arrival: &Arrival, entry: &mut [u8]) -> u8 {
    let (opcode, value) = match arrival.message {
        Message::WriteImmediate(value) => (0, value),
        Message::Send => (1, 0),
        Message::SendImmediate(value) => (2, value),
        Message::SendInvalidate(key) => (3, key),
    };
    entry.put32(4, value);
    entry.put32(8, arrival.source_qp);
    entry[8] = u8::from(arrival.has_grh) << 7 | arrival.path_bits;
    entry[12] = arrival.service_level << if arrival.ethernet { 5 } else { 4 };
    entry.put16(14, arrival.source_lid);
    let Inspection { ipv4, ipv6, correct } = arrival.inspection;
    let status = [(correct.ip, 28), (ipv6, 24), (ipv4, 22), (correct.transport, 2)];
    entry.put32(16, status.into_iter().map(|(set, bit)| u32::from(set) << bit).sum());
    if arrival.management && arrival.ethernet {
        entry.put(14, &Port::MAC);
    }
    opcode
}
