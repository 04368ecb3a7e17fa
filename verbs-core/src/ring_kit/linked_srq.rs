//! A shared receive queue whose WQEs complete in any order, and so form a linked list: the poster
//! takes free ones from its head, and pollers append used ones to its tail.
//!
//! A WQE's first entry holds the index of the next in its bytes 2 and 3. The others list buffers.
//!
//! Left to itself the list ends up shuffled. Where that slows the device, the poster sorts the part
//! that it knows to be free whenever it meets a jump.

use std::marker::PhantomData;
use std::mem;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use verbs_abi::Be16;

use super::recv_ring::{write_list, write_usual_list};
use super::{Ledger, Record, RecordPool, ScatterFormat, WorkRing, check_lengths};
use crate::contract::{NewSrq, RecvEngine, barrier};
use crate::kernel::Uverbs;
use crate::kernel::transport::Mapping;
use crate::values::shared::{AtomicBool, AtomicU32, Mutex, lock};
use crate::values::{Error, PostError, Result, Sge, SrqSpec, cold_path};

/// What an SRQ's poster shares with its pollers and the device.
#[derive(Debug)]
#[doc(hidden)]
pub struct SrqSlots<S> {
    ring: WorkRing,
    ledger: Ledger,
    /// Which WQEs are posted. To take back any other would tangle the list for good.
    in_use: Box<[AtomicBool]>,
    /// How many buffers a WQE can list.
    room: u32,
    /// The last WQE of the list. It is never posted, so that there is always one to link from.
    tail: AtomicU32,
    /// How many WQEs have ever come back.
    returned: AtomicU32,
    /// Only where several CQs return WQEs.
    lock: Option<Mutex<()>>,
    record: Record,
    _buffer: Mapping,
    format: PhantomData<S>,
}

impl<S: ScatterFormat> SrqSlots<S> {
    /// Takes back the WQE that a CQE names, and gives the id that it held, if it is posted.
    #[inline]
    pub fn retire(&self, index: u16) -> Option<u64> {
        let _guard = self.lock.as_ref().map(lock);
        self.append(index)
    }

    /// As [`retire`](Self::retire), unless that takes a lock.
    #[inline(always)]
    pub fn retire_quickly(&self, index: u16) -> Option<u64> {
        if self.lock.is_none() { self.append(index) } else { None }
    }

    #[inline(always)]
    fn append(&self, index: u16) -> Option<u64> {
        let index = u32::from(index) & (self.ring.slots() - 1);
        let in_use = self.in_use(index);
        if !in_use.load(Ordering::Relaxed) {
            cold_path();
            return None;
        }
        in_use.store(false, Ordering::Relaxed);
        let wr_id = self.ledger.id(index);
        // SAFETY: the tail is nobody else's until `returned` says that it has a successor.
        unsafe {
            self.next_of(self.tail.load(Ordering::Relaxed)).write_volatile(Be16::new(index as u16));
        }
        self.tail.store(index, Ordering::Relaxed);
        self.returned
            .store(self.returned.load(Ordering::Relaxed).wrapping_add(1), Ordering::Release);
        Some(wr_id)
    }

    /// A WQE's scatter list and the room that it has, which is none unless it is posted.
    #[inline(always)]
    pub fn list(&self, index: u32) -> (NonNull<S::Entry>, u32) {
        let room = if self.in_use(index).load(Ordering::Acquire) { self.room } else { 0 };
        // SAFETY: a slot holds at least two entries.
        (unsafe { self.ring.slot(index).cast().add(1) }, room)
    }

    #[inline(always)]
    fn in_use(&self, index: u32) -> &AtomicBool {
        // SAFETY: there is one for each slot, and those are a power of two.
        unsafe { self.in_use.get_unchecked((index & (self.ring.slots() - 1)) as usize) }
    }

    #[inline(always)]
    fn next_of(&self, index: u32) -> NonNull<Be16> {
        // SAFETY: the field is within the slot.
        unsafe { self.ring.slot(index).cast().add(1) }
    }
}

/// The posting end of an SRQ.
#[derive(Debug)]
#[doc(hidden)]
pub struct LinkedSrq<S> {
    slots: Arc<SrqSlots<S>>,
    /// The first WQE of the list.
    head: u32,
    posted: u32,
    /// The count of posts at which `returned` must be read again.
    fast_limit: u32,
    /// The fast limit up to which the list is sorted.
    sorted: u32,
    /// Room to sort every index in, if they are ever sorted.
    order: Vec<u16>,
}

impl<S: ScatterFormat> LinkedSrq<S> {
    /// Makes the list. `command` creates the SRQ from the addresses of its ring and its record,
    /// which are returned to be kept, and gives its handle.
    pub fn create(
        kernel: &Uverbs,
        records: &RecordPool,
        spec: &SrqSpec,
        command: impl FnOnce(u64, u64) -> Result<u32>,
    ) -> Result<NewSrq<Self, Arc<SrqSlots<S>>>> {
        const { assert!(size_of::<S::Entry>() >= 4 && size_of::<S::Entry>().is_power_of_two()) };
        let count = spec.max_wr.saturating_add(1).checked_next_power_of_two();
        let count =
            count.filter(|&count| count <= 1 << 16 && spec.max_sge <= 64).ok_or_else(|| {
                Error::invalid("create an SRQ", "an SRQ holds at most 65535 requests of 64 SGEs")
            })?;
        let entries = (1 + spec.max_sge.max(1)).next_power_of_two();
        let stride = entries * size_of::<S::Entry>() as u32;
        let size = (count * stride) as usize;
        let buffer = kernel.dma_memory(size)?;
        let ledger = Ledger::new(count);
        let slots = Arc::new(SrqSlots {
            // SAFETY: the buffer holds `count` slots, and stays with the ring.
            ring: unsafe { WorkRing::new(buffer.start(), stride, &ledger) },
            ledger,
            in_use: (0..count).map(|_| AtomicBool::new(false)).collect(),
            room: entries - 1,
            tail: AtomicU32::new(count - 1),
            returned: AtomicU32::new(Ledger::FIRST),
            lock: spec.feeds_many_cqs.then(Mutex::default),
            record: records.take(kernel)?,
            _buffer: buffer,
            format: PhantomData,
        });
        for index in 0..count {
            let (list, _) = slots.list(index);
            // SAFETY: nobody else has the ring yet.
            unsafe {
                slots.next_of(index).write(Be16::new(((index + 1) % count) as u16));
                (0..slots.room as usize).for_each(|at| list.add(at).write(S::END));
            }
        }
        let handle = command(slots.ring.slot(0).as_ptr() as u64, slots.record.address());
        let handle = handle.map_err(|error| error.while_pinning(size))?;
        let engine = Self {
            slots: slots.clone(),
            head: 0,
            posted: Ledger::FIRST,
            fast_limit: Ledger::FIRST,
            sorted: Ledger::FIRST,
            order: Vec::with_capacity(if S::LIKES_ORDER { count as usize } else { 0 }),
        };
        Ok(NewSrq::new(handle, count - 1, spec.max_sge, engine, slots.clone()).holding(slots))
    }

    /// Sorts the WQEs after `taken`, the one being posted, unless they are sorted already. The last
    /// that is known to be free keeps its place, since its link may be a poller's.
    #[cold]
    #[inline(never)]
    fn sort_after(&mut self, taken: u32) {
        let slots = &*self.slots;
        let mask = self.slots.ring.slots() - 1;
        let is_wrap = self.head == (taken + 1) & mask;
        if is_wrap || mem::replace(&mut self.sorted, self.fast_limit) == self.fast_limit {
            return;
        }
        let mut last = self.head;
        self.order.clear();
        for _ in 1..self.fast_limit.wrapping_sub(self.posted) {
            self.order.push((last.wrapping_sub(taken) & mask) as u16);
            // SAFETY: it is free and has a successor, so its link is ours.
            last = unsafe { slots.next_of(last).read_volatile() }.get().into();
        }
        self.order.sort_unstable();
        let sorted = self.order.iter().map(|&ahead| (taken + u32::from(ahead)) & mask);
        self.head = sorted.clone().next().unwrap_or(last);
        sorted.chain([last]).fold(taken, |from, to| {
            // SAFETY: each of these is free and has a successor, so its link is ours. The device
            // has not been told of `taken` yet.
            unsafe { slots.next_of(from).write_volatile(Be16::new(to as u16)) };
            to
        });
    }
}

impl<S: ScatterFormat> RecvEngine for LinkedSrq<S> {
    #[inline(always)]
    unsafe fn post(&mut self, wr_id: u64, sges: &[Sge]) -> Result<(), PostError> {
        let slots = &*self.slots;
        if self.posted == self.fast_limit {
            cold_path();
            self.fast_limit =
                slots.returned.load(Ordering::Acquire).wrapping_add(slots.ring.slots() - 1);
            if self.posted == self.fast_limit {
                return check_lengths(sges).and(Err(PostError::QueueFull));
            }
        }
        let taken = self.head;
        let in_use = slots.in_use(self.head);
        let link = slots.next_of(taken);
        let list = slots.ring.claim(taken, wr_id).cast::<S::Entry>();
        // SAFETY: the head is free and not the tail, and the caller promises that the SGEs fit. The
        // device does not look at it before the record counts it.
        unsafe {
            if !write_usual_list::<S>(list.add(1), &slots.room, sges) {
                check_lengths(sges)?;
                write_list::<S>(list.add(1), slots.room, sges);
            }
            self.head = link.read_volatile().get().into();
        }
        in_use.store(true, Ordering::Release);
        if S::LIKES_ORDER && self.head != taken + 1 {
            self.sort_after(taken);
        }
        self.posted = self.posted.wrapping_add(1);
        Ok(())
    }

    #[inline(always)]
    fn ring(&mut self) {
        barrier::before_handover();
        self.slots.record.set(0, self.posted & 0xffff);
    }
}
