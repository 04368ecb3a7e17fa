//! mlx5's completion entries.

use std::net::Ipv6Addr;

use rustix::io::Result;

use crate::kernel::{Command, require};
use crate::mellanox::{CqRecords, Entries, syndrome, vendor_error};
use crate::memory::{Caller, Fields, Memory};
use crate::nic::*;
use crate::uapi::{mlx5_ib_create_cq, mlx5_ib_resize_cq};

/// What an entry holds, unless data takes the first half of a longer one.
const LEN: usize = 64;
const DEFAULT_PKEY: u32 = 0xffff;

// The high half of the last byte.
const SENT: u8 = 0;
const RESIZED: u8 = 5;
const SEND_FAILED: u8 = 13;
const RECEIVE_FAILED: u8 = 14;
// The low half.
const SOLICITED: u8 = 0x02;
const DATA_IN_ENTRY: u8 = 0x04;
const DATA_BEFORE_ENTRY: u8 = 0x08;

pub(super) struct Completions {
    pub(super) entries: Entries,
    pub(super) records: CqRecords,
}

impl Completions {
    pub(super) fn new(caller: Caller, request: &mlx5_ib_create_cq, entries: u32) -> Result<Self> {
        let entries = Entries::pin(caller, request.buf_addr, entries, request.cqe_size as usize)?;
        Ok(Self { entries, records: CqRecords::pin(caller, request.db_addr)? })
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
        let mut both_halves = [0; 2 * LEN];
        let entry = &mut both_halves[LEN..];
        entry.put32(32, completion.tag);
        entry.put32(44, completion.len);
        entry.put(48, &completion.timestamp.to_be_bytes());
        entry.put32(56, completion.qp_num);
        entry.put16(60, completion.index);
        let (kind, opcode, failure) = match completion.outcome {
            Outcome::Sent { opcode } => (SENT, opcode, None),
            Outcome::SendFailed { opcode, failure } => (SEND_FAILED, opcode, Some(failure)),
            Outcome::Received(arrival) => (describe(&arrival, entry), 0, None),
            Outcome::ReceiveFailed(failure) => (RECEIVE_FAILED, 0, Some(failure)),
        };
        if let Some(failure) = failure {
            entry[44..56].fill(0);
            entry.put(54, &[vendor_error(failure), syndrome(failure)]);
        }
        entry[56] = opcode;
        entry[63] |= kind << 4;

        let (start, flag) = match completion.inline {
            None => (LEN, 0),
            Some(data) if data.len() <= LEN / 2 => (LEN, DATA_IN_ENTRY),
            Some(_) => (0, DATA_BEFORE_ENTRY),
        };
        entry[63] |= flag;
        both_halves.put(start, completion.inline.unwrap_or_default());
        completion.disturb(&mut both_halves[LEN..]);
        both_halves[2 * LEN - 1] = both_halves[2 * LEN - 1] & !1 | self.entries.lap(position);
        self.entries.publish(position, &both_halves[start..]);
    }

    /// Software has marked the new ring's entries as invalid.
    fn resize(&mut self, command: &Command, entries: u32, position: u32) -> Result<()> {
        let request: mlx5_ib_resize_cq = command.driver_request()?;
        require(request.reserved0 == 0 && request.reserved1 == 0)?;
        require(usize::from(request.cqe_size) == self.entries.size)?;
        let new = Entries::pin(command.caller, request.buf_addr, entries, self.entries.size)?;
        self.move_to(new.ring, position)
    }

    fn move_to(&mut self, ring: Memory, position: u32) -> Result<()> {
        let mut marker = [0; LEN];
        marker[63] = RESIZED << 4 | self.entries.lap(position);
        self.entries.publish(position, &marker);
        self.entries.ring = ring;
        Ok(())
    }

    fn take_arming(&mut self) -> Option<Arming> {
        self.records.take_arming(0)
    }
}

/// Fills in a received message, and returns its kind.
fn describe(arrival: &Arrival, entry: &mut [u8]) -> u8 {
    let (kind, value) = match arrival.message {
        Message::WriteImmediate(value) => (1, value),
        Message::Send => (2, 0),
        Message::SendImmediate(value) => (3, value),
        Message::SendInvalidate(key) => (4, key),
    };
    let Inspection { ipv4, ipv6, correct } = arrival.inspection;
    entry[17] = arrival.path_bits;
    entry.put16(22, arrival.source_lid);
    entry.put32(24, arrival.source_qp);
    entry[24] = u8::from(arrival.has_grh) << 4 | arrival.service_level;
    entry[28] = u8::from(correct.transport) << 2 | u8::from(correct.ip) << 1 | 1;
    entry[29] = u8::from(ipv4) << 3 | u8::from(ipv6) << 2;
    entry.put32(36, value);
    if arrival.management {
        entry.put32(36, DEFAULT_PKEY);
        if arrival.ethernet {
            entry[24] = entry[24] & 0xf0 | arrival.source.map_or(0, roce_packet_type);
        }
    }
    entry[63] = if arrival.solicited { SOLICITED } else { 0 };
    kind
}

/// It takes the place of the service level: a GRH, an IPv6 header or an IPv4 header.
fn roce_packet_type(source: GidEntry) -> u8 {
    let is_ipv4 = Ipv6Addr::from(source.gid).to_ipv4_mapped().is_some();
    if source.roce_v2 { 1 + u8::from(is_ipv4) } else { 0 }
}
