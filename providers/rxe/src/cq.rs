//! The completion queue. Each entry carries its request's id, so no QP has to be looked up.
#![allow(unsafe_code)] // Reads a ring that the kernel writes.

use std::collections::HashSet;
use std::sync::Arc;

use verbs_abi::linux::v7_2::{ib_uverbs_wc, mminfo, rxe_resize_cq_resp};
use verbs_core::fields::Selection;
use verbs_core::internal::cold_path;
use verbs_core::provider::{Backlog, CqEngine, Decoded, Entry, EntryFlags, Uverbs, Vendor, purge};
use verbs_core::ring_kit::SrqIds;
use verbs_core::{Error, Failure, Opcode, PollError, Result, Status, WcFlags};

use crate::ring::{Ring, Waiting};

// The kernel's own `ib_wc_flags`, which no installed header declares. `ibv_wc_flags` differs: there
// the bit for an invalidated key stands for a good checksum.
const WITH_GRH: u32 = 1;
const WITH_IMM: u32 = 1 << 1;
const WITH_INVALIDATE: u32 = 1 << 2;

/// The polling end of a CQ.
#[derive(Debug)]
pub struct Cq {
    ring: Ring,
    handle: u32,
    kernel: Arc<Uverbs>,
    srq_ids: Arc<SrqIds>,
}

impl Cq {
    pub(crate) fn map(
        kernel: &Arc<Uverbs>,
        srq_ids: &Arc<SrqIds>,
        handle: u32,
        place: mminfo,
    ) -> Result<Self> {
        let ring = Ring::map(kernel, place, size_of::<ib_uverbs_wc>())?;
        Ok(Self { ring, handle, kernel: kernel.clone(), srq_ids: srq_ids.clone() })
    }

    pub(crate) fn capacity(&self) -> u32 {
        self.ring.capacity()
    }

    fn purge_where(&mut self, is_purged: impl Fn(u32) -> bool) {
        purge(OfQps { oldest: self.ring.waiting().oldest, cq: self, is_purged });
    }

    /// The entry at `index`, which must be waiting.
    #[inline(always)]
    fn entry(&self, index: u32) -> ib_uverbs_wc {
        // SAFETY: the slot holds an entry, and the kernel leaves a waiting one alone.
        unsafe { self.ring.slot(index).read() }
    }
}

#[inline(always)]
fn decode(wc: &ib_uverbs_wc, fields: impl Selection) -> Result<Result<Entry, Failure>, PollError> {
    if let Some(status) = Status::from_code(wc.status) {
        return Ok(Err(Failure::new(wc.wr_id, wc.qp_num, status, wc.vendor_err)));
    }
    let opcode = Opcode::from_code(wc.opcode).ok_or(PollError::UnknownOpcode(wc.opcode))?;
    let mut entry = Entry::new(wc.wr_id, opcode);
    entry.byte_len = wc.byte_len;
    entry.qp_num = wc.qp_num;
    entry.src_qp = wc.src_qp;
    entry.slid = wc.slid;
    entry.sl = wc.sl;
    entry.path_bits = wc.dlid_path_bits;
    if opcode.is_recv() {
        // rxe claims a header for every receive. Only a datagram has one, and a sender.
        entry.flags.set(EntryFlags::GRH, wc.wc_flags & WITH_GRH != 0 && wc.src_qp != 0);
        if fields.has(WcFlags::IMM) && wc.wc_flags & WITH_IMM != 0 {
            entry.flags |= EntryFlags::IMM;
            entry.word = wc.ex.imm_data().get();
        } else if fields.has(WcFlags::IMM) && wc.wc_flags & WITH_INVALIDATE != 0 {
            entry.flags |= EntryFlags::INVALIDATED;
            entry.word = *wc.ex.invalidate_rkey();
        }
    }
    Ok(Ok(entry))
}

impl Cq {
    /// It is out of line, so that no provider's poll keeps registers for the table's lock.
    #[inline(never)]
    fn take_shared_receive(&mut self, index: u32, fields: impl Selection) -> Decoded {
        let mut wc = self.entry(index);
        wc.wr_id = self.srq_ids.take(wc.wr_id).unwrap_or(wc.wr_id);
        self.ring.release_to(index.wrapping_add(1));
        decode(&wc, fields)
    }
}

impl CqEngine for Cq {
    #[inline(always)]
    fn fields(&self) -> WcFlags {
        WcFlags::STANDARD
    }

    #[inline(always)]
    fn poll(
        &mut self,
        fields: impl Selection,
        max: usize,
        mut deliver: impl FnMut(Result<Entry, Failure>),
    ) -> Result<usize, PollError> {
        let Waiting { oldest, count: waiting } = self.ring.waiting();
        let count = max.min(waiting as usize);
        for taken in 0..count {
            let index = oldest.wrapping_add(taken as u32);
            let wc = self.entry(index);
            if taken != 0 && decode(&wc, fields).is_err() {
                return Ok(taken);
            }
            if self.srq_ids.is_stand_in(wc.wr_id) {
                cold_path();
                deliver(self.take_shared_receive(index, fields)?);
                continue;
            }
            let decoded = decode(&wc, fields);
            self.ring.release_to(index.wrapping_add(1));
            deliver(decoded?);
        }
        Ok(count)
    }

    fn purge(&mut self, qp_num: u32, _: bool) {
        self.purge_where(|found| found == qp_num);
    }

    fn purge_gone(&mut self, qp_nums: &HashSet<u32>) {
        self.purge_where(|found| qp_nums.contains(&found));
    }

    fn take_shared_receives(&mut self, qp_nums: &HashSet<u32>) -> Vec<(u32, u64)> {
        let Waiting { oldest, count } = self.ring.waiting();
        let waiting = (0..count).map(|ahead| self.entry(oldest.wrapping_add(ahead)));
        let theirs = waiting.filter(|wc| qp_nums.contains(&wc.qp_num));
        let receives =
            theirs.filter_map(|wc| Some((wc.qp_num, self.srq_ids.take(wc.wr_id)?))).collect();
        self.purge_gone(qp_nums);
        receives
    }

    fn arm(&mut self, solicited_only: bool, _: u32) -> Result<()> {
        self.kernel.arm_cq(self.handle, solicited_only)
    }

    fn resize(&mut self, entries: u32) -> Result<u32> {
        let waiting = self.ring.waiting().count;
        if waiting > entries {
            return Err(Error::invalid(
                "resize a CQ",
                format!("{waiting} completions are waiting in it"),
            ));
        }
        let mut reply = rxe_resize_cq_resp::default();
        // SAFETY: there is no vendor input. The kernel moves the waiting entries itself.
        unsafe { self.kernel.resize_cq(self.handle, entries, Vendor::reply(&mut reply)) }?;
        *self = Self::map(&self.kernel, &self.srq_ids, self.handle, reply.mi)?;
        Ok(self.capacity())
    }
}

/// The waiting entries, seen as those of some QPs and the others.
struct OfQps<'c, P> {
    cq: &'c mut Cq,
    oldest: u32,
    is_purged: P,
}

impl<P: Fn(u32) -> bool> Backlog for OfQps<'_, P> {
    fn waiting(&mut self) -> u32 {
        self.cq.ring.waiting().count
    }

    fn discard(&mut self, at: u32) -> bool {
        (self.is_purged)(self.cq.entry(self.oldest.wrapping_add(at)).qp_num)
    }

    fn shift(&mut self, from: u32, to: u32) {
        let entry = self.cq.entry(self.oldest.wrapping_add(from));
        // SAFETY: a waiting entry is ours until it is released.
        unsafe { self.cq.ring.slot(self.oldest.wrapping_add(to)).write(entry) };
    }

    fn release(&mut self, count: u32) {
        self.cq.ring.release_to(self.oldest.wrapping_add(count));
    }
}
