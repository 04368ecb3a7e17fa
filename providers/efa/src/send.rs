//! The send queue. Its ring is write-combining memory of the device, so each WQE is worked out
//! first, and then stored whole and in order.
#![allow(unsafe_code)] // Writes the device's memory.

use std::ptr::NonNull;
use std::sync::Arc;

use verbs_core::internal::{Taken, Transfer, cold_path, copy_inline};
use verbs_core::provider::*;
use verbs_core::transport::Mapping;
use verbs_core::{
    Ah, Destination, Opcode, Payload, PostError, QpType, Remote, Request, Result, Sge,
};

use crate::hardware::{Doorbell, WQE_INLINE, Wqe, wqe};
use crate::link::Link;
use crate::requests::{Ids, START};

/// Returns the device's number for an address handle of an [`Efa`](crate::Efa).
///
/// A receive's `slid` is the number of the handle for its sender, or 0xffff if the protection
/// domain has none.
///
/// It corresponds to `efadv_query_ah` in C.
#[inline(always)]
#[doc(alias = "efadv_query_ah")]
pub fn ah_number(ah: &Ah) -> u16 {
    ah.vector().get()
}

// What the poller is told of a request, unless it is a read, whose length it is told. Older devices
// do not say what completed, and none says how much was read.
const SENT: u32 = u32::MAX;
const WRITTEN: u32 = u32::MAX - 1;

/// The completion of a request, from what the poller was told of it.
#[inline(always)]
pub(crate) fn completion(wr_id: u64, what: u32) -> Entry {
    let opcode = match what {
        SENT => Opcode::Send,
        WRITTEN => Opcode::Write,
        _ => Opcode::Read,
    };
    let mut entry = Entry::new(wr_id, opcode);
    entry.byte_len = what;
    entry
}

/// What a device's send queues can do.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    /// The shortest read that is too long: 0 without reads, and at most 2 GiB.
    pub(crate) read_bound: u32,
    /// The same for writes.
    pub(crate) write_bound: u32,
    /// The most WQEs between two doorbells: at least 1.
    pub(crate) batch: u32,
}

/// The posting end of a send queue.
#[derive(Debug)]
pub struct SendQueue {
    /// The slot of the next WQE, until the fast limit.
    next: NonNull<Wqe>,
    /// The bits of a WQE's first word that hold until the fast limit.
    control: u64,
    /// The count of posts at which the ring ends, ids run out or a doorbell is due.
    fast_limit: u32,
    /// The count at the last doorbell.
    rung: u32,
    ids: Ids,
    doorbell: Doorbell,
    limits: Limits,
    ring: NonNull<Wqe>,
    /// A power of two.
    depth: u32,
    link: Arc<Link>,
    _memory: Mapping,
}

// SAFETY: the pointers are into `_memory`, and are used only through `&mut self`.
unsafe impl Send for SendQueue {}
// SAFETY: a shared reference reaches neither the ring nor the doorbell.
unsafe impl Sync for SendQueue {}

impl SendQueue {
    /// A queue whose ring is the last `depth` WQEs of `memory`.
    pub(crate) fn new(
        memory: Mapping,
        depth: u32,
        doorbell: Doorbell,
        limits: Limits,
        ids: Ids,
        link: Arc<Link>,
    ) -> Self {
        let offset = memory.size().checked_sub(depth as usize * size_of::<Wqe>());
        let offset = offset.filter(|offset| offset.is_multiple_of(size_of::<Wqe>()));
        // SAFETY: the offset is within the mapping.
        let ring = unsafe { memory.start().add(offset.expect("the ring fits its mapping")) }.cast();
        let next = ring;
        let fast_limit = START;
        let rung = START;
        let _memory = memory;
        Self {
            next,
            control: 0,
            fast_limit,
            rung,
            ids,
            doorbell,
            limits,
            ring,
            depth,
            link,
            _memory,
        }
    }

    #[inline(always)]
    fn raise_fast_limit(&mut self) -> Result<(), PostError> {
        let posted = self.ids.taken();
        if posted.wrapping_sub(self.rung) >= self.limits.batch {
            self.ring_doorbell();
        }
        let index = posted & (self.depth - 1);
        let until_doorbell = self.limits.batch - posted.wrapping_sub(self.rung);
        let room = self.ids.room(&self.link.sends).min(self.depth - index).min(until_doorbell);
        self.fast_limit = posted.wrapping_add(room);
        // SAFETY: the index is masked to the ring.
        self.next = unsafe { self.ring.add(index as usize) };
        self.control = wqe::ALWAYS | if posted & self.depth == 0 { 0 } else { wqe::ODD_LAP };
        if room == 0 { Err(PostError::QueueFull) } else { Ok(()) }
    }

    /// Stores a WQE, unless the queue is full. The peer's QP number must have 16 bits.
    #[inline(always)]
    fn write(
        &mut self,
        wr_id: u64,
        body: Body,
        imm: Option<u32>,
        to: Destination<'_>,
    ) -> Result<Posted, PostError> {
        if self.ids.taken() == self.fast_limit {
            cold_path();
            self.raise_fast_limit()?;
        }
        let slot = self.next;
        let control = self.control | imm.map_or(0, |_| wqe::HAS_IMM);
        // SAFETY: before the fast limit it is a slot of the ring.
        self.next = unsafe { slot.add(1) };
        let id = self.ids.take(wr_id, Some(body.what));
        let first = u64::from(id) << wqe::ID_SHIFT
            | control
            | body.control
            | u64::from(to.qp_num) << wqe::PEER_SHIFT;
        let header = wqe::header(first, imm.unwrap_or(0), ah_number(to.ah), to.qkey);
        let ([a, b, c, d], [e, f, g, h]) = (header.map(u64::to_le), body.words);
        // SAFETY: a slot is such a block. With an id free, the device has read this one.
        unsafe { write_block(slot.cast(), [a, b, c, d, e, f, g, h]) };
        Ok(Posted::default())
    }

    /// Stores a transfer's WQE, or gives `None` if the general path must refuse it.
    #[inline(always)]
    fn write_transfer(&mut self, transfer: &Transfer<'_>) -> Option<Result<Posted, PostError>> {
        let is_signaled_only = transfer.flags() == SendFlags::SIGNALED;
        let to = transfer.destination().filter(|to| to.qp_num <= 0xffff && is_signaled_only)?;
        let payload = transfer.payload()?;
        let body = match transfer.remote() {
            None => Body::message(payload),
            Some(remote) => {
                let (operation, bound) = match transfer.is_read() {
                    true => (wqe::READ, self.limits.read_bound),
                    false => (wqe::WRITE, self.limits.write_bound),
                };
                Body::transfer(operation, payload, remote, bound).ok()?
            }
        };
        Some(self.write(transfer.wr_id(), body, transfer.immediate(), to))
    }

    /// The WQEs must reach the device before the doorbell, and the next ones after it.
    #[inline(always)]
    fn ring_doorbell(&mut self) {
        self.rung = self.ids.taken();
        barrier::flush_write_combining();
        self.doorbell.write(self.rung & 0xffff);
        barrier::flush_write_combining();
    }
}

/// What follows a WQE's header, and what the header and the poller must know of it.
struct Body {
    control: u64,
    /// In the device's byte order.
    words: [u64; 4],
    what: u32,
}

#[inline(always)]
fn local(sge: Option<&Sge>) -> [u64; 2] {
    sge.map_or([0; 2], |sge| wqe::local_buffer(sge.len, sge.lkey, sge.addr))
}

#[inline(always)]
fn refuse<T>(error: PostError) -> Result<T, PostError> {
    cold_path();
    Err(error)
}

impl Body {
    #[inline(always)]
    fn new(control: u64, count: usize, [[a, b], [c, d]]: [[u64; 2]; 2], what: u32) -> Self {
        Self { control: control | (count as u64) << wqe::COUNT_SHIFT, words: [a, b, c, d], what }
    }

    #[inline(always)]
    fn message(payload: Payload<'_>) -> Self {
        match payload {
            Payload::Gather([sge]) => Self::new(wqe::SEND, 1, [local(Some(sge)), [0; 2]], SENT),
            Payload::Gather(sges) => {
                Self::new(wqe::SEND, sges.len(), [local(sges.first()), local(sges.get(1))], SENT)
            }
            Payload::Inline(bytes) => {
                let (mut data, len) = ([[0_u8; 8]; WQE_INLINE / 8], bytes.len().min(WQE_INLINE));
                // SAFETY: `data` holds `WQE_INLINE` bytes.
                unsafe { copy_inline(&bytes[..len], NonNull::from(&mut data).cast()) };
                let [a, b, c, d] = data.map(u64::from_ne_bytes);
                Self::new(wqe::SEND | wqe::INLINE, len, [[a, b], [c, d]], SENT)
            }
        }
    }

    /// A read or a write, of less than `bound` bytes.
    #[inline(always)]
    fn transfer(
        operation: u64,
        payload: Payload<'_>,
        remote: Remote,
        bound: u32,
    ) -> Result<Self, PostError> {
        let Payload::Gather(sges) = payload else { return refuse(PostError::Unsupported) };
        let len = sges.first().map_or(0, |sge| sge.len);
        if len >= bound {
            return refuse(if bound == 0 {
                PostError::Unsupported
            } else {
                PostError::MessageTooLong
            });
        }
        if sges.len() > 1 {
            return refuse(PostError::TooManySges);
        }
        let buffers = [wqe::remote_buffer(len, remote.rkey, remote.addr), local(sges.first())];
        Ok(Self::new(
            operation,
            sges.len(),
            buffers,
            if operation == wqe::READ { len } else { WRITTEN },
        ))
    }
}

impl SendEngine for SendQueue {
    #[inline(always)]
    fn profile(&self, _: QpType) -> SendProfile {
        SendProfile::new(Operations::TRANSFERS, SendFlags::SIGNALED).addressed(true)
    }

    #[inline(always)]
    fn takes_transfers(&self) -> bool {
        true
    }

    #[inline(always)]
    unsafe fn post_transfer(&mut self, transfer: &Transfer<'_>) -> Taken {
        match self.write_transfer(transfer) {
            Some(Ok(token)) => Taken::Posted(token),
            Some(Err(error)) => Taken::Refused(error),
            None => Taken::Declined,
        }
    }

    #[inline(always)]
    unsafe fn post_transfer_and_ring(&mut self, transfer: &Transfer<'_>) -> Taken {
        // SAFETY: the caller has made the transfer for this QP, and keeps its memory.
        let taken = unsafe { self.post_transfer(transfer) };
        if let Taken::Posted(_) = taken {
            self.ring_doorbell();
        }
        taken
    }

    #[inline(always)]
    unsafe fn post(&mut self, _: QpType, request: &Request<'_>) -> Result<Posted, PostError> {
        let &Request { wr_id, operation, payload, flags, destination, .. } = request;
        let Limits { read_bound, write_bound, .. } = self.limits;
        if !flags.contains(SendFlags::SIGNALED) {
            return refuse(PostError::Unsupported);
        }
        let Some(to) = destination.filter(|to| to.qp_num <= 0xffff) else {
            return refuse(PostError::WrongDestination);
        };
        let (body, imm) = match operation {
            Operation::Send => (Body::message(payload), None),
            Operation::SendWithImm(imm) => (Body::message(payload), Some(imm)),
            Operation::Read(from) => (Body::transfer(wqe::READ, payload, from, read_bound)?, None),
            Operation::Write(at) => (Body::transfer(wqe::WRITE, payload, at, write_bound)?, None),
            Operation::WriteWithImm(at, imm) => {
                (Body::transfer(wqe::WRITE, payload, at, write_bound)?, Some(imm))
            }
            _ => return refuse(PostError::Unsupported),
        };
        self.write(wr_id, body, imm, to)
    }

    #[inline(always)]
    unsafe fn ring(&mut self, _: Option<Posted>) -> Result<(), PostError> {
        if self.ids.taken() != self.rung {
            self.ring_doorbell();
        }
        Ok(())
    }

    fn restart(&mut self) {
        self.ids.restart(&self.link.sends);
        self.fast_limit = START;
        self.rung = START;
    }
}
