//! The shared receive queue. Its WQEs complete in any order, so they form a linked list: the
//! poster takes free ones from its head, and pollers append used ones to its tail.
#![allow(unsafe_code)] // Writes into a ring.

use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use verbs_abi::Be16;
use verbs_abi::linux::v7_2::{mlx4_ib_create_srq, mlx4_ib_create_srq_resp};
use verbs_abi::rdma_core::v65::{mlx4_wqe_data_seg, mlx4_wqe_srq_next_seg};
use verbs_core::provider::*;
use verbs_core::transport::Mapping;
use verbs_core::{Error, PostError, Result, Sge};

use crate::device::Context;
use crate::hardware::UNIT;
use crate::wqe;

/// What an SRQ's poster shares with its pollers and the device.
#[derive(Debug)]
pub struct Slots {
    ring: WorkRing,
    ledger: Ledger,
    /// The last WQE of the list. It is never posted, so that there is always one to link from.
    tail: AtomicU32,
    /// How many WQEs have ever come back.
    returned: AtomicU32,
    /// Only where several CQs return WQEs.
    lock: Option<Mutex<()>>,
    record: Record,
    _buffer: Mapping,
}

impl Slots {
    /// Takes back the WQE that a CQE names, and gives the id that it held.
    #[inline]
    pub(crate) fn retire(&self, index: u16) -> u64 {
        let _guard =
            self.lock.as_ref().map(|lock| lock.lock().unwrap_or_else(PoisonError::into_inner));
        let wr_id = self.ledger.id(index.into());
        let index = u32::from(index) & (self.ring.slots() - 1);
        // SAFETY: the tail is nobody else's until `returned` says that it has a successor.
        unsafe {
            self.next_of(self.tail.load(Ordering::Relaxed)).write_volatile(Be16::new(index as u16))
        };
        self.tail.store(index, Ordering::Relaxed);
        self.returned
            .store(self.returned.load(Ordering::Relaxed).wrapping_add(1), Ordering::Release);
        wr_id
    }

    #[inline(always)]
    fn next_of(&self, index: u32) -> NonNull<Be16> {
        // SAFETY: the field is within the slot.
        unsafe {
            self.ring.slot(index).add(std::mem::offset_of!(mlx4_wqe_srq_next_seg, next_wqe_index))
        }
        .cast()
    }
}

/// The posting end of an SRQ.
#[derive(Debug)]
pub struct Srq {
    slots: Arc<Slots>,
    /// The first WQE of the list.
    head: u32,
    posted: u32,
    /// The count of posts at which `returned` must be read again.
    checkpoint: u32,
    segments: u32,
}

pub(crate) fn create(context: &Context, spec: &SrqSpec) -> Result<NewSrq<Srq, Arc<Slots>>> {
    let kernel = &context.kernel;
    let count = spec.max_wr.saturating_add(1).checked_next_power_of_two();
    let count = count.filter(|&count| count <= 1 << 16 && spec.max_sge <= 64).ok_or_else(|| {
        Error::invalid("create an SRQ", "an SRQ holds at most 65535 requests of 64 SGEs")
    })?;
    let stride = ((1 + spec.max_sge) * UNIT as u32).next_power_of_two();
    let (size, segments) = ((count * stride) as usize, stride / UNIT as u32 - 1);
    let (buffer, ledger) = (kernel.dma_memory(size)?, Ledger::new(count));
    let slots = Arc::new(Slots {
        // SAFETY: the buffer holds `count` slots, and stays with the ring.
        ring: unsafe { WorkRing::new(buffer.start(), stride, &ledger) },
        ledger,
        tail: AtomicU32::new(count - 1),
        returned: AtomicU32::new(0),
        lock: spec.feeds_many_cqs.then(Mutex::default),
        record: context.records.take(kernel)?,
        _buffer: buffer,
    });
    for index in 0..count {
        // SAFETY: nobody else has the ring yet, and each slot holds its link and `segments`.
        unsafe {
            slots.next_of(index).write(Be16::new(((index + 1) % count) as u16));
            let list = slots.ring.slot(index).cast::<mlx4_wqe_data_seg>().add(1);
            (0..segments as usize).for_each(|at| list.add(at).write(wqe::END_OF_LIST));
        }
    }

    let request = mlx4_ib_create_srq {
        buf_addr: slots.ring.slot(0).as_ptr() as u64,
        db_addr: slots.record.address(),
    };
    let mut vendor = mlx4_ib_create_srq_resp::default();
    // SAFETY: `slots` is returned, to be kept until the SRQ is destroyed.
    let reply = unsafe { kernel.create_srq(spec, Vendor::new(&request, &mut vendor)) };
    let handle = reply.map_err(|error| error.while_pinning(size))?.srq_handle;
    let engine = Srq { slots: slots.clone(), head: 0, posted: 0, checkpoint: 0, segments };
    Ok(NewSrq {
        handle,
        max_wr: count - 1,
        max_sge: spec.max_sge,
        engine,
        link: slots.clone(),
        memory: Some(slots),
    })
}

impl RecvEngine for Srq {
    #[inline(always)]
    unsafe fn post(&mut self, wr_id: u64, sges: &[Sge]) -> Result<(), PostError> {
        let slots = &*self.slots;
        if wqe::too_long(sges) {
            return Err(PostError::MessageTooLong);
        }
        if self.posted == self.checkpoint {
            self.checkpoint =
                slots.returned.load(Ordering::Acquire).wrapping_add(slots.ring.slots() - 1);
            if self.posted == self.checkpoint {
                return Err(PostError::QueueFull);
            }
        }
        let list = slots.ring.claim(self.head, wr_id).cast::<mlx4_wqe_data_seg>();
        // SAFETY: the head is free and not the tail, and the caller promises that the SGEs fit.
        unsafe {
            self.head = slots.next_of(self.head).read_volatile().get().into();
            wqe::scatter(list.add(1), self.segments, sges);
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
