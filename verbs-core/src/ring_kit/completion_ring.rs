//! Most of a [`CqEngine`](crate::provider::CqEngine), for a device whose entries are a [`CqeFormat`].

use std::collections::HashSet;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex};

use verbs_abi::Be32;

use super::cqe::Ring;
use super::{CqeFormat, Record, RecordPool};
use crate::contract::{Backlog, Decoded, QpTable, QpTableHandle, barrier, purge};
use crate::kernel::Uverbs;
use crate::kernel::transport::Mapping;
use crate::values::fields::Selection;
use crate::values::{Entry, Error, Failure, Hold, PollError, Result, cold_path, lock};

/// The device counts entries in 24 bits.
const INDEX_MASK: u32 = 0xff_ffff;

/// What the device reads and writes for a CQ. The ring is replaced when the CQ is resized.
#[derive(Debug)]
struct Memory {
    ring: Mutex<Mapping>,
    /// The consumer's counter, and the arming request.
    record: Record,
}

/// A CQ's ring, its doorbell record, how far it has been read, and its QPs.
#[derive(Debug)]
#[doc(hidden)]
pub struct CompletionRing<F: CqeFormat> {
    ring: Ring<F>,
    consumed: u32,
    /// The entry at `consumed`, or the end of the ring if that is due to wrap, and its lap.
    next: NonNull<F::Cqe>,
    lap: u8,
    counter: NonNull<Be32>,
    qps: QpTable<F::Link>,
    format: F,
    memory: Arc<Memory>,
}

// SAFETY: the pointers are into `memory`, and are used only through `&mut self`.
unsafe impl<F: CqeFormat> Send for CompletionRing<F> {}
// SAFETY: a shared reference reads no ring memory, and only the record's atomics.
unsafe impl<F: CqeFormat> Sync for CompletionRing<F> {}

impl<F: CqeFormat> CompletionRing<F> {
    /// A ring with room for at least `room` entries, each in a slot of `stride` bytes, and the way
    /// to attach QPs to it.
    pub fn new(
        kernel: &Uverbs,
        records: &RecordPool,
        format: F,
        room: u32,
        stride: usize,
    ) -> Result<(Self, QpTableHandle<F::Link>)> {
        let (ring, buffer) = Ring::allocate(kernel, room, stride, 0)?;
        let record = records.take(kernel)?;
        let next = ring.first;
        let counter = record.word(0);
        let memory = Arc::new(Memory { ring: Mutex::new(buffer), record });
        let (qps, attach) = QpTable::new();
        // The device takes this for 0, and a long run sees it wrap.
        let consumed = !INDEX_MASK;
        Ok((Self { ring, consumed, next, lap: 0, counter, qps, format, memory }, attach))
    }

    /// The ring's address and its size in bytes.
    pub fn buffer(&self) -> (u64, usize) {
        let ring = lock(&self.memory.ring);
        (ring.start().as_ptr() as u64, ring.size())
    }

    /// The record whose first word is the consumer's counter.
    pub fn record(&self) -> &Record {
        &self.memory.record
    }

    /// The ring and the record, to be kept until the CQ is destroyed.
    pub fn memory(&self) -> Hold {
        self.memory.clone()
    }

    /// How many entries it holds: one less than it has slots.
    pub fn room(&self) -> u32 {
        self.ring.entries - 1
    }

    /// The size of a slot.
    pub fn stride(&self) -> usize {
        self.ring.stride
    }

    /// The consumer's counter.
    pub fn consumed(&self) -> u32 {
        self.consumed & INDEX_MASK
    }

    /// The body of `CqEngine::poll`.
    ///
    /// Each kind of entry has its own call of `deliver`. Were they merged first, the fields would
    /// pass through memory, and the caller would test again which kind it has.
    #[inline(always)]
    pub fn poll(
        &mut self,
        fields: impl Selection,
        max: usize,
        mut deliver: impl FnMut(Result<Entry, Failure>),
    ) -> Result<usize, PollError> {
        let mut pass = Pass { next: self.next, cq: self, taken: 0 };
        while pass.taken != max {
            let cq = &*pass.cq;
            // SAFETY: `next` is always an entry of the ring, or its end.
            let Some(written) = (unsafe { cq.ring.acquire(pass.next, cq.lap) }) else { break };
            if let Some(qp) = cq.qps.get_quickly(cq.format.key(written.cqe())) {
                let mut receive = F::retire_receive(&written, qp);
                if receive.is_none() {
                    if let Some(entry) = F::sent(&written, qp, fields) {
                        pass.take(
                            #[inline(always)]
                            || deliver(Ok(entry)),
                        );
                        continue;
                    }
                    receive = F::retire_shared(&written, qp);
                }
                if let Some(wr_id) = receive {
                    let entry = F::received(&written, qp, wr_id, fields);
                    pass.take(
                        #[inline(always)]
                        || deliver(Ok(entry)),
                    );
                    continue;
                }
            }
            cold_path();
            pass.cq.next = pass.next;
            let decoded = pass.cq.decode_next(fields);
            pass.next = pass.cq.next;
            let Some(decoded) = decoded else { break };
            match decoded {
                Ok(outcome) => pass.take(
                    #[inline(always)]
                    || deliver(outcome),
                ),
                Err(_) if pass.taken != 0 => break,
                Err(error) => {
                    return pass.take(
                        #[inline(always)]
                        || Err(error),
                    );
                }
            }
        }
        Ok(pass.taken)
    }

    #[inline(never)]
    fn decode_next(&mut self, fields: impl Selection) -> Option<Decoded> {
        if self.next == self.ring.end {
            self.next = self.ring.first;
            self.lap ^= F::OWNER;
            self.ring.begin_lap(self.lap);
        }
        // SAFETY: `next` is an entry of the ring.
        let written = unsafe { self.ring.acquire(self.next, self.lap) }?;
        let key = self.format.key(written.cqe());
        Some(match self.qps.get(key) {
            Some(qp) => F::decode(&written, qp, fields),
            None => Err(PollError::UnknownQp(key)),
        })
    }

    /// The QPs that complete here.
    pub fn qps(&mut self) -> &mut QpTable<F::Link> {
        &mut self.qps
    }

    /// The body of `CqEngine::purge`, for the QP with this key.
    pub fn purge(&mut self, key: u32, gone: bool) {
        purge(OfQps { cq: self, is_purged: |found| found == key, receives: None });
        if gone {
            self.qps.remove(key);
        }
    }

    /// The body of `CqEngine::purge_gone`, for the QPs with these keys.
    pub fn purge_gone(&mut self, keys: &HashSet<u32>) {
        purge(OfQps { cq: self, is_purged: |found| keys.contains(&found), receives: None });
        self.qps.remove_all(keys);
    }

    /// The body of `CqEngine::take_shared_receives`, for the QPs with these keys. It removes their
    /// other entries too.
    pub fn take_shared_receives(&mut self, keys: &HashSet<u32>) -> Vec<(u32, u64)> {
        let mut receives = Vec::new();
        let is_purged = |found| keys.contains(&found);
        purge(OfQps { cq: self, is_purged, receives: Some(&mut receives) });
        receives.reverse();
        receives
    }

    /// Moves to a ring with room for at least `room`, keeping what waits, and gives its real room.
    /// `command` tells the kernel the new ring's address and room.
    pub fn resize(
        &mut self,
        kernel: &Uverbs,
        room: u32,
        command: impl FnOnce(u64, u32) -> Result<u32>,
    ) -> Result<u32> {
        // The device ends the old ring with a marker, which uses up an index.
        let start = self.consumed.wrapping_add(1);
        let (new, buffer) = Ring::<F>::allocate(kernel, room, self.ring.stride, start)?;
        let waiting = self.ring.waiting(self.consumed).count();
        if waiting > room as usize {
            let cause = format!("{waiting} completions are waiting in it");
            return Err(Error::invalid("resize a CQ", cause));
        }
        if new.entries != self.ring.entries {
            command(buffer.start().as_ptr() as u64, new.entries - 1)
                .map_err(|error| error.while_pinning(buffer.size()))?;
            let kept =
                self.ring.waiting(self.consumed).take_while(|(_, old)| !F::ends_ring(old.cqe()));
            kept.for_each(|(index, old)| new.set(index.wrapping_add(1), &old));
            self.ring = new;
            self.seek(start);
            *lock(&self.memory.ring) = buffer;
        }
        Ok(self.room())
    }

    fn seek(&mut self, consumed: u32) {
        self.next = self.ring.at(consumed);
        self.lap = self.ring.lap(consumed);
        self.ring.begin_lap(self.lap);
        self.release(consumed);
    }

    #[inline(always)]
    fn release(&mut self, consumed: u32) {
        self.consumed = consumed;
        barrier::before_release();
        // SAFETY: the record lives as long as `memory`.
        unsafe { self.counter.write_volatile(Be32::new(consumed & INDEX_MASK)) };
    }
}

/// One poll's progress, kept in registers and written back however the poll ends.
struct Pass<'c, F: CqeFormat> {
    cq: &'c mut CompletionRing<F>,
    next: NonNull<F::Cqe>,
    taken: usize,
}

impl<F: CqeFormat> Pass<'_, F> {
    /// Delivers the entry at `next`, and moves past it even on a panic. Moving afterwards leaves
    /// the decoded fields one more register.
    #[inline(always)]
    fn take<T>(&mut self, deliver: impl FnOnce() -> T) -> T {
        struct Advance<'p, 'c, F: CqeFormat>(&'p mut Pass<'c, F>);

        impl<F: CqeFormat> Drop for Advance<'_, '_, F> {
            #[inline(always)]
            fn drop(&mut self) {
                let Pass { cq, next, taken } = self.0;
                // SAFETY: an entry that was decoded is not the ring's end.
                (*next, *taken) = (unsafe { next.byte_add(cq.ring.stride) }, *taken + 1);
            }
        }

        let _advance = Advance(self);
        deliver()
    }
}

impl<F: CqeFormat> Drop for Pass<'_, F> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.taken != 0 {
            self.cq.next = self.next;
            self.cq.release(self.cq.consumed.wrapping_add(self.taken as u32));
        }
    }
}

/// The waiting entries, seen as those of some QPs and the others.
struct OfQps<'c, F: CqeFormat, P> {
    cq: &'c mut CompletionRing<F>,
    is_purged: P,
    /// Where the SRQ receives among them go, newest first.
    receives: Option<&'c mut Vec<(u32, u64)>>,
}

impl<F: CqeFormat, P> OfQps<'_, F, P> {
    fn index(&self, at: u32) -> u32 {
        self.cq.consumed.wrapping_add(at)
    }
}

impl<F: CqeFormat, P: Fn(u32) -> bool> Backlog for OfQps<'_, F, P> {
    fn waiting(&mut self) -> u32 {
        self.cq.ring.waiting(self.cq.consumed).count() as u32
    }

    fn discard(&mut self, at: u32) -> bool {
        let Some(entry) = self.cq.ring.get(self.index(at)) else { return false };
        let key = self.cq.format.key(entry.cqe());
        let goes = (self.is_purged)(key);
        if goes && let Some(qp) = self.cq.qps.get(key) {
            match &mut self.receives {
                Some(receives) => receives.extend(F::reclaim(entry.cqe(), qp)),
                None => F::discard(entry.cqe(), qp),
            }
        }
        goes
    }

    fn shift(&mut self, from: u32, to: u32) {
        if let Some(entry) = self.cq.ring.get(self.index(from)) {
            self.cq.ring.set(self.index(to), &entry);
        }
    }

    fn release(&mut self, count: u32) {
        // The moved entries must be in memory before the device may reuse their old places.
        barrier::before_handover();
        self.cq.seek(self.index(count));
    }
}
