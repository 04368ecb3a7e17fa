//! efa's completion entries. A CQ is several rings, and each work queue completes on one of them.

use std::sync::atomic::Ordering;

use super::context::Offer;
use super::*;

// An entry's fourth byte.
const PHASE: u8 = 0x01;
const OF_SEND_QUEUE: u8 = 0x02;
const OF_RECEIVE_QUEUE: u8 = 0x04;
const WITH_IMMEDIATE: u8 = 0x08;
const OF_WRITE: u8 = 0x20;

const UNKNOWN_SENDER: u16 = 0xffff;
/// In the doorbell, above a sequence number at bit 29 and 16 bits of the consumer's count.
const ARM: u32 = 1 << 31;

pub(crate) struct Completions {
    /// Each with the number of entries written to it.
    pub(crate) rings: Vec<(Memory, usize)>,
    pub(crate) entry_size: usize,
    pub(crate) produced: u32,
    pub(crate) doorbell: Register,
    pub(crate) interrupts: bool,
    pub(crate) _offers: Vec<Offer>,
}

impl Completions {
    /// The count that ends in these 16 bits.
    fn widen(&self, doorbell: u32) -> u32 {
        self.produced.wrapping_sub(self.produced.wrapping_sub(doorbell) & 0xffff) & 0xff_ffff
    }
}

impl CompletionRing for Completions {
    fn entry_size(&self) -> usize {
        self.entry_size
    }

    fn consumed(&self) -> u32 {
        self.widen(self.record())
    }

    fn record(&self) -> u32 {
        self.doorbell.get()
    }

    fn write(&mut self, position: u32, completion: &Completion) {
        let mut entry = [0; 32];
        let mut put = |at: usize, value: u16| {
            entry[at..at + 2].copy_from_slice(&value.to_le_bytes());
        };
        put(0, completion.index);
        put(4, completion.qp_num as u16);
        let (flags, status) = match completion.outcome {
            Outcome::Sent { opcode, .. } => (OF_SEND_QUEUE | opcode << 4, 0),
            Outcome::SendFailed { opcode, failure, .. } => {
                (OF_SEND_QUEUE | (opcode & 7) << 4, status(failure))
            }
            Outcome::ReceiveFailed(failure) => (OF_RECEIVE_QUEUE, status(failure)),
            Outcome::Received(arrival) => {
                let (kind, immediate) = match arrival.message {
                    Message::SendImmediate(value) => (WITH_IMMEDIATE, value),
                    Message::WriteImmediate(value) => (WITH_IMMEDIATE | OF_WRITE, value),
                    _ => (0, 0),
                };
                put(6, completion.len as u16);
                put(8, arrival.source_handle.map_or(UNKNOWN_SENDER, |number| number as u16));
                put(10, arrival.source_qp as u16);
                put(12, immediate as u16);
                put(14, (immediate >> 16) as u16);
                // For a send this is the start of the sender's GID, which nobody asked for.
                put(16, if kind & OF_WRITE == 0 { 0x80fe } else { (completion.len >> 16) as u16 });
                (OF_RECEIVE_QUEUE | kind, 0)
            }
        };
        (entry[2], entry[3]) = (status, flags);
        let entry = &mut entry[..self.entry_size];
        completion.disturb(entry);

        let (ring, written) = &mut self.rings[completion.tag as usize];
        let offset = *written * self.entry_size % ring.len();
        let even_lap = *written * self.entry_size < ring.len();
        entry[3] = entry[3] & !PHASE | u8::from(even_lap);
        ring.write(offset + 4, &entry[4..]);
        let head = u32::from_ne_bytes([entry[0], entry[1], entry[2], entry[3]]);
        ring.word(offset).store(head, Ordering::Release);
        *written = (*written + 1) % (2 * ring.len() / self.entry_size);
        self.produced = position.wrapping_add(1);
    }

    fn take_arming(&mut self) -> Option<Arming> {
        let record = (self.record() & ARM != 0).then(|| self.doorbell.clear(ARM))?;
        let mut arming = Arming::default();
        (arming.record, arming.events_read) = (record, record >> 29 & 3);
        arming.consumed = self.widen(record);
        (self.interrupts && record & ARM != 0).then_some(arming)
    }
}

fn status(failure: Failure) -> u8 {
    match failure {
        Failure::Flushed => 1,
        Failure::LocalOperation => 3,
        Failure::NoAddressHandle => 4,
        Failure::LocalProtection => 5,
        Failure::LocalLength => 6,
        Failure::RemoteAccess => 7,
        Failure::RemoteOperation => 8,
        Failure::NoSuchQp => 9,
        Failure::RnrRetriesExceeded => 10,
        Failure::RemoteInvalidRequest => 11,
        Failure::UnknownToPeer => 14,
        Failure::RetriesExceeded => 15,
        _ => 2,
    }
}
