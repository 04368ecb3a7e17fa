//! The completion queue.
#![allow(unsafe_code)] // Lends a ring to the device.

use std::collections::HashSet;
use std::sync::Arc;

use verbs_abi::Be32;
use verbs_abi::linux::v7_2::*;
use verbs_abi::rdma_core::v65::*;
use verbs_core::fields::Selection;
use verbs_core::provider::*;
use verbs_core::ring_kit::CompletionRing;
use verbs_core::{Failure, PollError, Result, WcFlags};

use crate::context::Context;
use crate::cqe::Format;
use crate::hardware::{ARM_SEQUENCE_MASK, ARM_SEQUENCE_SHIFT, ARM_WORD};
use crate::link::Link;

/// The options that only mlx5 CQs have.
///
/// It corresponds to `mlx5dv_cq_init_attr` in C.
#[derive(Clone, Copy, Debug, Default)]
#[doc(alias = "mlx5dv_cq_init_attr")]
pub struct CqOptions {
    wide: bool,
}

impl CqOptions {
    /// Gives each entry 128 bytes instead of 64. That suits a CPU whose cache lines are so long,
    /// and doubles what [scatter to CQE](crate::QpOptions::scatter_to_cqe) can deliver.
    #[must_use]
    pub fn wide_entries(self) -> Self {
        Self { wide: true }
    }
}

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
    options: &CqOptions,
) -> Result<NewCq<Cq, QpTableHandle<Link>>> {
    let Context { kernel, records, uars, limits, .. } = &**context;
    let stride = size_of::<mlx5_cqe64>() << u8::from(options.wide);
    let (ring, link) = CompletionRing::new(
        kernel,
        records,
        Format::of_version(limits.cqe_version),
        spec.entries,
        stride,
    )?;
    let ((buf_addr, size), entries, memory) = (ring.buffer(), ring.room(), ring.memory());
    let db_addr = ring.record().address();
    let cqe_size = stride as u32;
    let mut request = mlx5_ib_create_cq { buf_addr, db_addr, cqe_size, ..Default::default() };
    // Without one, the driver takes the first static UAR too.
    if let Some(page_id) = uars.first.page_id {
        request.flags = mlx5_ib_create_cq_flags::MLX5_IB_CREATE_CQ_FLAGS_UAR_PAGE_INDEX;
        request.uar_page_index = page_id as u16;
    }
    let mut vendor = mlx5_ib_create_cq_resp::default();
    // SAFETY: both addresses are returned in `memory`, to be kept until the CQ is destroyed.
    let reply = unsafe { kernel.create_cq(spec, entries, Vendor::new(&request, &mut vendor)) };
    let handle = reply.map_err(|error| error.while_pinning(size))?.cq_handle;

    let engine = Cq { ring, handle, number: vendor.cqn, context: context.clone() };
    Ok(NewCq::new(handle, entries, engine, link).holding(memory))
}

impl Cq {
    fn keys_of(&mut self, qp_nums: &HashSet<u32>, gone: bool) -> HashSet<u32> {
        qp_nums.iter().filter_map(|&qp_num| self.ring.qps().key_of(qp_num, gone)).collect()
    }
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
        if let Some(key) = self.ring.qps().key_of(qp_num, gone) {
            self.ring.purge(key, gone);
        }
    }

    fn purge_gone(&mut self, qp_nums: &HashSet<u32>) {
        let keys = self.keys_of(qp_nums, true);
        self.ring.purge_gone(&keys);
    }

    fn take_shared_receives(&mut self, qp_nums: &HashSet<u32>) -> Vec<(u32, u64)> {
        let keys = self.keys_of(qp_nums, false);
        self.ring.take_shared_receives(&keys)
    }

    fn arm(&mut self, solicited_only: bool, events_read: u32) -> Result<()> {
        let when = if solicited_only { MLX5_CQ_DB_REQ_NOT_SOL } else { MLX5_CQ_DB_REQ_NOT };
        // The sequence number tells a new request from a repeat of one that has already fired.
        let request = (events_read & ARM_SEQUENCE_MASK) << ARM_SEQUENCE_SHIFT
            | when as u32
            | self.ring.consumed();
        self.ring.record().set(ARM_WORD, request);
        self.context.uars.first.arm([request, self.number].map(Be32::new));
        Ok(())
    }

    fn resize(&mut self, entries: u32) -> Result<u32> {
        let kernel = &self.context.kernel;
        let cqe_size = self.ring.stride() as u16;
        self.ring.resize(kernel, entries, |buf_addr, room| {
            let request = mlx5_ib_resize_cq { buf_addr, cqe_size, ..Default::default() };
            // SAFETY: the ring keeps its new buffer in the CQ's memory.
            unsafe { kernel.resize_cq(self.handle, room, Vendor::request(&request)) }
        })
    }
}
