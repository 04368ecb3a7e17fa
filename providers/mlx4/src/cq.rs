//! The completion queue.
#![allow(unsafe_code)] // Lends a ring to the device, and writes its arming register.

use std::collections::HashSet;
use std::sync::Arc;

use verbs_abi::Be32;
use verbs_abi::linux::v7_2::{mlx4_ib_create_cq, mlx4_ib_create_cq_resp, mlx4_ib_resize_cq};
use verbs_abi::rdma_core::v65::*;
use verbs_core::fields::Selection;
use verbs_core::provider::*;
use verbs_core::ring_kit::{CompletionRing, Register64};
use verbs_core::{Error, Failure, PollError, Result, WcFlags};

use crate::context::Context;
use crate::cqe::Format;
use crate::hardware::{ARM_SEQUENCE_MASK, ARM_SEQUENCE_SHIFT, ARM_WORD};
use crate::link::Link;

/// The polling end of a CQ.
#[derive(Debug)]
pub struct Cq {
    ring: CompletionRing<Format>,

    handle: u32,
    number: u32,
    context: Arc<Context>,
}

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
    let Context { kernel, records, cqe_size, .. } = &**context;
    let (ring, link) =
        CompletionRing::new(kernel, records, Format, spec.entries, *cqe_size as usize)?;
    let ((buf_addr, size), entries, memory) = (ring.buffer(), ring.room(), ring.memory());
    let request = mlx4_ib_create_cq { buf_addr, db_addr: ring.record().address() };
    let mut vendor = mlx4_ib_create_cq_resp::default();
    // SAFETY: both are returned in `memory`, to be kept until the CQ is destroyed.
    let reply = unsafe { kernel.create_cq(spec, entries, Vendor::new(&request, &mut vendor)) };
    let handle = reply.map_err(|error| error.while_pinning(size))?.cq_handle;

    let engine = Cq { ring, handle, number: vendor.cqn, context: context.clone() };
    Ok(NewCq::new(handle, entries, engine, link).holding(memory))
}

impl CqEngine for Cq {
    #[inline(always)]
    fn fields(&self) -> WcFlags {
        WcFlags::STANDARD | WcFlags::TIMESTAMP
    }

    #[inline(always)]
    fn poll(
        &mut self,
        fields: impl Selection,
        max: usize,
        deliver: impl FnMut(Result<Entry, Failure>),
    ) -> Result<usize, PollError> {
        self.ring.poll(fields, max, deliver)
    }

    fn purge(&mut self, qp_num: u32, gone: bool) {
        self.ring.purge(qp_num, gone);
    }

    fn purge_gone(&mut self, qp_nums: &HashSet<u32>) {
        self.ring.purge_gone(qp_nums);
    }

    fn take_shared_receives(&mut self, qp_nums: &HashSet<u32>) -> Vec<(u32, u64)> {
        self.ring.take_shared_receives(qp_nums)
    }

    fn arm(&mut self, solicited_only: bool, events_read: u32) -> Result<()> {
        let when = if solicited_only { MLX4_CQ_DB_REQ_NOT_SOL } else { MLX4_CQ_DB_REQ_NOT };
        // The sequence number tells a new request from a repeat of one that has already fired.
        let command =
            (events_read.wrapping_add(1) & ARM_SEQUENCE_MASK) << ARM_SEQUENCE_SHIFT | when as u32;
        let index = self.ring.consumed();
        self.ring.record().set(ARM_WORD, command | index);
        barrier::before_doorbell();
        // SAFETY: the register is aligned and within the page, which `context` keeps mapped.
        let doorbell = unsafe {
            Register64::new(self.context.doorbells.start().add(MLX4_CQ_DOORBELL as usize))
        };
        doorbell.write([command | self.number, index].map(Be32::new));
        Ok(())
    }

    fn resize(&mut self, entries: u32) -> Result<u32> {
        let kernel = &self.context.kernel;
        self.ring.resize(kernel, entries, |buf_addr, room| {
            let request = mlx4_ib_resize_cq { buf_addr };
            // SAFETY: the ring keeps its new buffer in the CQ's memory.
            unsafe { kernel.resize_cq(self.handle, room, Vendor::request(&request)) }
        })
    }
}
