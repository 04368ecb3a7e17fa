//! The completion queue: a ring of entries, each ours when its owner bit matches the lap.
#![allow(unsafe_code)] // Reads a ring that the device writes.

use std::hint::cold_path;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, PoisonError};

use verbs_abi::Be32;
use verbs_abi::linux::v7_2::{mlx4_ib_create_cq, mlx4_ib_create_cq_resp, mlx4_ib_resize_cq};
use verbs_abi::rdma_core::v65::*;
use verbs_core::fields::Selection;
use verbs_core::provider::*;
use verbs_core::transport::Mapping;
use verbs_core::{Error, PollError, Result, WcFlags};

use crate::cqe::{self, Decoded};
use crate::device::Context;
use crate::link::Link;

const OWNER: u8 = MLX4_CQE_OWNER_MASK as u8;
/// The device counts entries in 24 bits.
const INDEX_MASK: u32 = 0xff_ffff;

/// Where a ring's entries are.
#[derive(Clone, Copy, Debug)]
struct Ring {
    first: NonNull<mlx4_cqe>,
    /// Where an entry after the last would be.
    end: *const mlx4_cqe,
    stride: usize,
    entries: u32,
}

impl Ring {
    /// A ring of more than `room` entries, none of which is valid when reading starts at `start`.
    fn allocate(context: &Context, room: u32, start: u32) -> Result<(Self, Mapping)> {
        let entries = room
            .saturating_add(1)
            .checked_next_power_of_two()
            .filter(|&entries| entries <= 1 << 22);
        let entries = entries
            .ok_or_else(|| Error::invalid("size a CQ", "a ring has at most 2^22 entries"))?;
        let stride = context.cqe_size as usize;
        let memory = context.kernel.dma_memory(entries as usize * stride)?;
        // Only in a 64-byte entry is it the second 32 bytes that count.
        let within = if stride == 64 { size_of::<mlx4_cqe>() } else { 0 };
        // SAFETY: that is within the first entry.
        let first = unsafe { memory.start().add(within) }.cast::<mlx4_cqe>();
        let ring =
            Self { first, end: first.as_ptr().wrapping_byte_add(memory.size()), stride, entries };
        for index in (0..entries).map(|ahead| start.wrapping_add(ahead)) {
            // SAFETY: the device does not have the ring yet.
            unsafe { ring.at(index).as_mut().owner_sr_opcode = ring.lap(index) ^ OWNER };
        }
        Ok((ring, memory))
    }

    fn at(&self, index: u32) -> NonNull<mlx4_cqe> {
        // SAFETY: the masked index is an entry of the ring.
        unsafe { self.first.byte_add((index & (self.entries - 1)) as usize * self.stride) }
    }

    /// The owner bit that makes the entry at `index` valid.
    fn lap(&self, index: u32) -> u8 {
        if index & self.entries == 0 { 0 } else { OWNER }
    }

    /// The entry at `index`, if the device has written it.
    fn get(&self, index: u32) -> Option<mlx4_cqe> {
        // SAFETY: whoever uses a ring keeps its memory.
        unsafe { acquire(self.at(index), self.lap(index)) }.map(|(cqe, _)| *cqe)
    }

    /// Overwrites the entry at `index`, which the device must have passed, and leaves it valid.
    fn set(&self, index: u32, cqe: mlx4_cqe) {
        let owner_sr_opcode = cqe.owner_sr_opcode & !OWNER | self.lap(index);
        // SAFETY: as in `get`; the entry is ours until the consumer's counter passes it.
        unsafe { self.at(index).write(mlx4_cqe { owner_sr_opcode, ..cqe }) };
    }

    fn waiting(&self, consumed: u32) -> u32 {
        (0..self.entries)
            .take_while(|&ahead| self.get(consumed.wrapping_add(ahead)).is_some())
            .count() as u32
    }
}

/// The entry at `place` and its last byte without the owner bit, if it is ours on this lap.
///
/// # Safety
///
/// `place` must be an entry of a live ring. The reference must not be used once it is released.
#[inline(always)]
unsafe fn acquire<'a>(place: NonNull<mlx4_cqe>, lap: u8) -> Option<(&'a mlx4_cqe, u8)> {
    // SAFETY: the caller's promise.
    let kind = unsafe { (&raw const (*place.as_ptr()).owner_sr_opcode).read_volatile() } ^ lap;
    if kind & OWNER != 0 {
        return None;
    }
    barrier::after_ownership_check();
    // SAFETY: the device writes an entry's owner bit last, and then leaves it alone.
    Some((unsafe { place.as_ref() }, kind))
}

/// What the device reads and writes for a CQ. The ring is replaced when the CQ is resized.
#[derive(Debug)]
struct Memory {
    ring: Mutex<Mapping>,
    /// The consumer's counter, and the arming request.
    record: Record,
}

/// How far the ring has been read.
#[derive(Debug)]
struct Cursor {
    ring: Ring,
    consumed: u32,
    /// The entry at `consumed`, and its lap.
    next: NonNull<mlx4_cqe>,
    lap: u8,
    counter: NonNull<Be32>,
}

impl Cursor {
    fn seek(&mut self, consumed: u32) {
        (self.next, self.lap) = (self.ring.at(consumed), self.ring.lap(consumed));
        self.release(consumed);
    }

    #[inline(always)]
    fn release(&mut self, consumed: u32) {
        self.consumed = consumed;
        barrier::before_release();
        // SAFETY: the record lives as long as the CQ's `Memory`.
        unsafe { self.counter.write_volatile(Be32::new(consumed & INDEX_MASK)) };
    }
}

/// One poll's progress, kept in registers and written back however the poll ends.
struct Pass<'c> {
    cursor: &'c mut Cursor,
    next: NonNull<mlx4_cqe>,
    taken: usize,
}

impl Pass<'_> {
    #[inline(always)]
    fn advance(&mut self) {
        let cursor = &mut *self.cursor;
        let next = self.next.as_ptr().wrapping_byte_add(cursor.ring.stride);
        self.taken += 1;
        self.next = if next.cast_const() == cursor.ring.end {
            cold_path();
            cursor.lap ^= OWNER;
            cursor.ring.first
        } else {
            // SAFETY: it is an entry of the ring.
            unsafe { NonNull::new_unchecked(next) }
        };
    }
}

impl Drop for Pass<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.taken != 0 {
            self.cursor.next = self.next;
            self.cursor.release(self.cursor.consumed.wrapping_add(self.taken as u32));
        }
    }
}

/// The polling end of a CQ.
#[derive(Debug)]
pub struct Cq {
    cursor: Cursor,
    qps: QpTable<Link>,
    handle: u32,
    number: u32,
    memory: Arc<Memory>,
    context: Arc<Context>,
}

// SAFETY: the pointers are into `memory`, and are used only through `&mut self`.
unsafe impl Send for Cq {}
// SAFETY: as above.
unsafe impl Sync for Cq {}

pub(crate) fn create(
    context: &Arc<Context>,
    spec: &CqSpec<'_>,
) -> Result<NewCq<Cq, QpTableHandle<Link>>> {
    if spec.fields.contains(WcFlags::TIMESTAMP)
        && spec.fields.intersects(WcFlags::SLID | WcFlags::SL)
    {
        let cause = "mlx4 writes the timestamp in the place of the SLID and the SL";
        return Err(Error::unsupported("create a CQ", cause).with_cure("ask for one or the other"));
    }
    let (ring, buffer) = Ring::allocate(context, spec.entries, 0)?;
    let (record, size) = (context.records.take(&context.kernel)?, buffer.size());
    let request =
        mlx4_ib_create_cq { buf_addr: buffer.start().as_ptr() as u64, db_addr: record.address() };
    let mut vendor = mlx4_ib_create_cq_resp::default();
    // SAFETY: both are returned in `memory`, to be kept until the CQ is destroyed.
    let reply = unsafe {
        context.kernel.create_cq(spec, ring.entries - 1, Vendor::new(&request, &mut vendor))
    };
    let handle = reply.map_err(|error| error.while_pinning(size))?.cq_handle;

    let cursor = Cursor { ring, consumed: 0, next: ring.first, lap: 0, counter: record.word(0) };
    let memory = Arc::new(Memory { ring: Mutex::new(buffer), record });
    let (qps, link) = QpTable::new();
    let engine = Cq {
        cursor,
        qps,
        handle,
        number: vendor.cqn,
        memory: memory.clone(),
        context: context.clone(),
    };
    Ok(NewCq { handle, entries: ring.entries - 1, engine, link, memory: Some(memory) })
}

impl CqEngine for Cq {
    #[inline(always)]
    fn poll(
        &mut self,
        fields: impl Selection,
        max: usize,
        mut deliver: impl FnMut(Decoded),
    ) -> Result<usize, PollError> {
        let mut pass = Pass { next: self.cursor.next, cursor: &mut self.cursor, taken: 0 };
        while pass.taken < max {
            // SAFETY: `next` is in the ring, and nothing is released before `pass` is dropped.
            let Some((cqe, kind)) = (unsafe { acquire(pass.next, pass.cursor.lap) }) else { break };
            let decoded = match self.qps.get(cqe::qp_num(cqe)) {
                Some(qp) => cqe::decode(cqe, kind, qp, fields),
                None => Err(PollError::UnknownQp(cqe::qp_num(cqe))),
            };
            match decoded {
                Ok(decoded) => {
                    pass.advance();
                    deliver(decoded);
                }
                Err(error) => {
                    cold_path();
                    if pass.taken != 0 {
                        break;
                    }
                    pass.advance();
                    return Err(error);
                }
            }
        }
        Ok(pass.taken)
    }

    fn purge(&mut self, qp_num: u32, gone: bool) {
        let srq = self.qps.get(qp_num).and_then(|qp| qp.srq.clone());
        purge(OfQp { cursor: &mut self.cursor, qp_num, srq: srq.as_deref() });
        if gone {
            self.qps.remove(qp_num);
        }
    }

    fn arm(&mut self, solicited_only: bool, events_read: u32) -> Result<()> {
        let when = if solicited_only { MLX4_CQ_DB_REQ_NOT_SOL } else { MLX4_CQ_DB_REQ_NOT };
        // The sequence number tells a new request from a repeat of one that has already fired.
        let command = (events_read.wrapping_add(1) & 3) << 28 | when as u32;
        let index = self.cursor.consumed & INDEX_MASK;
        self.memory.record.set(1, command | index);
        barrier::before_doorbell();
        // SAFETY: the register is aligned and within the page, which `context` keeps mapped.
        let doorbell = unsafe {
            Register64::new(self.context.doorbells.start().add(MLX4_CQ_DOORBELL as usize))
        };
        doorbell.write([command | self.number, index].map(Be32::new));
        Ok(())
    }

    fn resize(&mut self, entries: u32) -> Result<u32> {
        const VERB: &str = "resize a CQ";
        let (old, consumed) = (self.cursor.ring, self.cursor.consumed);
        // The device ends the old ring with a marker, which uses up an index.
        let (new, buffer) = Ring::allocate(&self.context, entries, consumed.wrapping_add(1))?;
        let waiting = old.waiting(consumed);
        if waiting > entries {
            return Err(Error::invalid(VERB, format!("{waiting} completions are waiting in it")));
        }
        if new.entries == old.entries {
            return Ok(old.entries - 1);
        }
        let request = mlx4_ib_resize_cq { buf_addr: buffer.start().as_ptr() as u64 };
        let vendor = Vendor::request(&request);
        // SAFETY: the buffer goes into `memory` below.
        unsafe { self.context.kernel.resize_cq(self.handle, new.entries - 1, vendor) }
            .map_err(|error| error.while_pinning(buffer.size()))?;

        let is_marker = |cqe: &mlx4_cqe| {
            i32::from(cqe.owner_sr_opcode) & MLX4_CQE_OPCODE_MASK == MLX4_CQE_OPCODE_RESIZE
        };
        for index in (0..old.entries).map(|ahead| consumed.wrapping_add(ahead)) {
            let Some(cqe) = old.get(index).filter(|cqe| !is_marker(cqe)) else { break };
            new.set(index.wrapping_add(1), cqe);
        }
        self.cursor.ring = new;
        self.cursor.seek(consumed.wrapping_add(1));
        *self.memory.ring.lock().unwrap_or_else(PoisonError::into_inner) = buffer;
        Ok(new.entries - 1)
    }
}

/// The waiting entries, seen as those of one QP and the others.
struct OfQp<'c> {
    cursor: &'c mut Cursor,
    qp_num: u32,
    srq: Option<&'c crate::srq::Slots>,
}

impl OfQp<'_> {
    fn index(&self, at: u32) -> u32 {
        self.cursor.consumed.wrapping_add(at)
    }
}

impl Backlog for OfQp<'_> {
    fn waiting(&mut self) -> u32 {
        self.cursor.ring.waiting(self.cursor.consumed)
    }

    fn discard(&mut self, at: u32) -> bool {
        let ours =
            self.cursor.ring.get(self.index(at)).filter(|cqe| cqe::qp_num(cqe) == self.qp_num);
        if let Some((cqe, srq)) = ours.filter(cqe::is_receive).zip(self.srq) {
            srq.retire(cqe.wqe_index.get());
        }
        ours.is_some()
    }

    fn shift(&mut self, from: u32, to: u32) {
        if let Some(cqe) = self.cursor.ring.get(self.index(from)) {
            self.cursor.ring.set(self.index(to), cqe);
        }
    }

    fn release(&mut self, count: u32) {
        // The moved entries must be in memory before the device may reuse their old places.
        barrier::before_handover();
        self.cursor.seek(self.index(count));
    }
}
