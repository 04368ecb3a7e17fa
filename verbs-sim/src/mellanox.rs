//! The formats that mlx4 and mlx5 have in common. All their fields are big-endian.

use rustix::io;
use rustix::param::page_size;

use crate::memory::{Caller, Fields, Memory};
use crate::nic::*;

pub(crate) const PCI_VENDOR: u16 = 0x15b3;
pub(crate) const IEEE_VENDOR: u32 = 0x02c9;
/// The unit of a WQE's size.
pub(crate) const SEGMENT: usize = 16;
/// The unit in which the device fetches WQEs.
pub(crate) const BLOCK: usize = 64;
/// In a length word: the data follows in the WQE.
pub(crate) const INLINE: u32 = 1 << 31;
/// The register in a UAR page that arms a CQ.
pub(crate) const ARM_REGISTER: usize = 0x20;
/// Both halves of a BlueFlame register.
pub(crate) const BLUEFLAME_REGISTER: usize = 512;
/// Ends a scatter list early.
const END_OF_LIST: u32 = 0x100;

pub(crate) mod opcode {
    pub(crate) const NOP: u8 = 0x00;
    pub(crate) const SEND_INVALIDATE: u8 = 0x01;
    pub(crate) const WRITE: u8 = 0x08;
    pub(crate) const WRITE_IMMEDIATE: u8 = 0x09;
    pub(crate) const SEND: u8 = 0x0a;
    pub(crate) const SEND_IMMEDIATE: u8 = 0x0b;
    pub(crate) const TSO: u8 = 0x0e;
    pub(crate) const READ: u8 = 0x10;
    pub(crate) const COMPARE_SWAP: u8 = 0x11;
    pub(crate) const FETCH_ADD: u8 = 0x12;
}

pub(crate) fn syndrome(failure: Failure) -> u8 {
    match failure {
        Failure::LocalLength => 0x01,
        Failure::LocalOperation | Failure::NoAddressHandle => 0x02,
        Failure::LocalProtection => 0x04,
        Failure::Flushed => 0x05,
        Failure::Bind => 0x06,
        Failure::LocalAccess => 0x11,
        Failure::RemoteInvalidRequest => 0x12,
        Failure::RemoteAccess => 0x13,
        Failure::RemoteOperation | Failure::NoSuchQp | Failure::UnknownToPeer => 0x14,
        Failure::RetriesExceeded => 0x15,
        Failure::RnrRetriesExceeded => 0x16,
    }
}

/// Firmware has codes of its own here. The model's differ from the syndrome, so a mix-up shows.
pub(crate) fn vendor_error(failure: Failure) -> u8 {
    0x80 | syndrome(failure)
}

pub(crate) fn pin_ring(caller: Caller, address: u64, len: usize) -> io::Result<Memory> {
    caller.pin_aligned(address, len, page_size())
}

/// Walks through the segments of a copied WQE.
pub(crate) struct Segments<'a> {
    pub(crate) wqe: &'a mut Wqe,
    pub(crate) at: usize,
}

impl<'a> Segments<'a> {
    /// Starts after the control segment.
    pub(crate) fn new(wqe: &'a mut Wqe) -> Self {
        wqe.data.clear();
        Self { wqe, at: SEGMENT }
    }

    pub(crate) fn is_done(&self) -> bool {
        self.at >= self.wqe.bytes.len()
    }

    pub(crate) fn peek(&mut self, len: usize) -> Result<&mut [u8], Broken> {
        let (at, size) = (self.at, self.wqe.bytes.len());
        let segment = self.wqe.bytes.get_mut(at..at + len);
        segment
            .ok_or_else(|| format!("its size is {size} bytes, but a segment reaches {}", at + len))
    }

    pub(crate) fn take(&mut self, len: usize) -> Result<&mut [u8], Broken> {
        self.peek(len)?;
        self.at += len;
        Ok(&mut self.wqe.bytes[self.at - len..self.at])
    }

    /// Lists the next `len` bytes as data.
    pub(crate) fn take_inline(&mut self, len: usize) -> Result<(), Broken> {
        self.take(len)?;
        self.wqe.data.push(Piece::Inline(self.at - len..self.at));
        Ok(())
    }

    /// Lists a data segment. Here a length of zero stands for 2 GiB.
    pub(crate) fn take_pointer(&mut self) -> Result<(), Broken> {
        let mut sge = pointer(self.take(SEGMENT)?);
        sge.len = if sge.len == 0 { 1 << 31 } else { sge.len };
        self.wqe.data.push(Piece::Pointer(sge));
        Ok(())
    }

    pub(crate) fn skip_padding(&mut self) -> Result<(), Broken> {
        self.take(self.at.next_multiple_of(SEGMENT) - self.at).map(|padding| padding.fill(0))
    }

    /// Reads the segments of a send, write, read or atomic, up to its data.
    pub(crate) fn operation(&mut self) -> Result<Operation, Broken> {
        let immediate = self.wqe.bytes.be32(12);
        Ok(match self.wqe.opcode {
            opcode::NOP => Operation::Nop,
            opcode::SEND => Operation::Send(Message::Send),
            opcode::SEND_IMMEDIATE => Operation::Send(Message::SendImmediate(immediate)),
            opcode::SEND_INVALIDATE => Operation::Send(Message::SendInvalidate(immediate)),
            opcode::WRITE => Operation::Write { to: self.remote()?, immediate: None },
            opcode::WRITE_IMMEDIATE => {
                Operation::Write { to: self.remote()?, immediate: Some(immediate) }
            }
            opcode::READ => Operation::Read(self.remote()?),
            opcode::COMPARE_SWAP => {
                let (remote, operands) = (self.remote()?, self.take(SEGMENT)?);
                let (swap, compare) = (operands.be64(0), operands.be64(8));
                Operation::Atomic(remote, Atomic::CompareSwap { compare, swap })
            }
            opcode::FETCH_ADD => {
                let (remote, operands) = (self.remote()?, self.take(SEGMENT)?);
                operands[8..].fill(0);
                Operation::Atomic(remote, Atomic::FetchAdd(operands.be64(0)))
            }
            other => return Err(format!("there is no opcode {other:#x}")),
        })
    }

    fn remote(&mut self) -> Result<Remote, Broken> {
        let segment = self.take(SEGMENT)?;
        Ok(Remote { address: segment.be64(0), key: segment.be32(8) })
    }
}

fn pointer(segment: &[u8]) -> Sge {
    Sge { len: segment.be32(0) & !INLINE, key: segment.be32(4), address: segment.be64(8) }
}

/// A receive queue, or a shared one, whose WQEs are linked through their first segment.
pub(crate) struct Receives {
    ring: Memory,
    stride: usize,
    record: Memory,
    linked: bool,
    /// Whether an inline message replaces the WQE's scatter list.
    holds_inline: bool,
    consumed: u16,
    next: u16,
}

impl Receives {
    pub(crate) fn own(ring: Memory, stride: usize, record: Memory, holds_inline: bool) -> Self {
        Self { ring, stride, record, linked: false, holds_inline, consumed: 0, next: 0 }
    }

    pub(crate) fn shared(
        caller: Caller,
        srq: &crate::driver::NewSrq,
        ring: u64,
        record: u64,
    ) -> io::Result<Self> {
        let stride = ((1 + srq.max_sge as usize) * SEGMENT).next_power_of_two().max(2 * SEGMENT);
        let ring = pin_ring(caller, ring, srq.entries as usize * stride)?;
        Ok(Self::linked(ring, stride, caller.pin_aligned(record, 4, 4)?))
    }

    pub(crate) fn linked(ring: Memory, stride: usize, record: Memory) -> Self {
        Self { linked: true, ..Self::own(ring, stride, record, false) }
    }

    fn offset(&self, index: u16) -> usize {
        usize::from(index) * self.stride % self.ring.len()
    }

    fn buffers(&self, index: u16) -> impl Iterator<Item = Sge> {
        let wqe = self.offset(index);
        let list = wqe + usize::from(self.linked) * SEGMENT..wqe + self.stride;
        let segments = list.step_by(SEGMENT).map(|at| self.ring.read::<SEGMENT>(at));
        segments.map(|segment| pointer(&segment)).take_while(|sge| sge.key != END_OF_LIST)
    }
}

impl ReceiveRing for Receives {
    fn record(&self) -> u32 {
        self.record.load_be32(0) & 0xffff
    }

    fn available(&self) -> u32 {
        (self.record() as u16).wrapping_sub(self.consumed).into()
    }

    fn take(&mut self, scatter: &mut Vec<Sge>) -> Result<Option<u16>, Broken> {
        if self.available() == 0 {
            return Ok(None);
        }
        let (index, wqe) = (self.next, self.offset(self.next));
        self.consumed = self.consumed.wrapping_add(1);
        self.next = if self.linked { self.ring.read::<4>(wqe).be16(2) } else { self.consumed };
        scatter.clear();
        scatter.extend(self.buffers(index));
        Ok(Some(index))
    }

    fn peek(&self) -> Option<(u16, Vec<Sge>)> {
        (self.available() != 0).then(|| (self.next, self.buffers(self.next).collect()))
    }

    fn store_inline(&mut self, index: u16, message: &[u8]) {
        if self.holds_inline {
            self.ring.write(self.offset(index), message);
        }
    }

    fn reset(&mut self) {
        (self.consumed, self.next) = (0, 0);
    }
}

/// A CQ's memory. What matters of an entry is at its end, with the ownership in the last byte.
pub(crate) struct Entries {
    pub(crate) ring: Memory,
    pub(crate) size: usize,
}

impl Entries {
    pub(crate) fn pin(caller: Caller, address: u64, count: u32, size: usize) -> io::Result<Self> {
        Ok(Self { ring: pin_ring(caller, address, count as usize * size)?, size })
    }

    /// Whether `position` lies in an odd lap of the ring.
    pub(crate) fn lap(&self, position: u32) -> u8 {
        u8::from(position as usize & (self.ring.len() / self.size) != 0)
    }

    pub(crate) fn publish(&self, position: u32, tail: &[u8]) {
        let slot = position as usize % (self.ring.len() / self.size);
        self.ring.publish((slot + 1) * self.size - tail.len(), tail);
    }
}

/// A CQ's two doorbell records: how much was consumed, and the last request for an event.
pub(crate) struct CqRecords {
    records: Memory,
    /// A card sees the arm register, and so has no use for the record.
    sees_register: bool,
}

impl CqRecords {
    /// The model leaves this in the arm record, which software never reads, to see the next
    /// store. The arm register will not do: it is ordinary memory, and all CQs share it.
    const TAKEN: u32 = u32::MAX;

    pub(crate) fn pin(caller: Caller, address: u64) -> io::Result<Self> {
        let records = caller.pin_aligned(address, 8, 8)?;
        records.swap_be32(4, Self::TAKEN);
        Ok(Self { records, sees_register: false })
    }

    pub(crate) fn of_card(records: Memory) -> Self {
        Self { records, sees_register: true }
    }

    pub(crate) fn consumed(&self) -> u32 {
        self.records.load_be32(0)
    }

    pub(crate) fn take_arming(&self, first_sequence: u32) -> Option<Arming> {
        let is_new = !self.sees_register && self.records.load_be32(4) != Self::TAKEN;
        is_new.then(|| arming(self.records.swap_be32(4, Self::TAKEN), first_sequence))
    }
}

/// Reads a request for an event: a sequence number, a command and the consumer's count.
pub(crate) fn arming(record: u32, first_sequence: u32) -> Arming {
    const SOLICITED_ONLY: u32 = 1;
    Arming {
        record,
        events_read: (record >> 28).wrapping_sub(first_sequence) % 4,
        consumed: record & 0xff_ffff,
        solicited_only: record >> 24 & 3 == SOLICITED_ONLY,
    }
}

/// Copies the `len` bytes of a WQE from `start` on, round the ring's end if need be.
pub(crate) fn copy_wqe(ring: &Memory, start: usize, len: usize, bytes: &mut Vec<u8>) {
    let before_end = len.min(ring.len() - start);
    bytes.clear();
    ring.append_to(start, before_end, bytes);
    ring.append_to(0, len - before_end, bytes);
}

/// Empties a register. `names_qp` finds the number of the QP that it rings.
pub(crate) fn take_register(
    page: &Memory,
    offset: usize,
    len: usize,
    names_qp: fn(&[u8]) -> Option<u32>,
) -> Option<Doorbell> {
    let register = page.part(offset, len);
    if register.load_be32(0) == 0 && (len == 4 || register.load_be32(4) == 0) {
        return None;
    }
    let stored = register.to_vec();
    register.fill(0);
    Some(Doorbell { page: 0, offset, qp_num: names_qp(&stored), stored })
}
