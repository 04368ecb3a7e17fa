//! The completion queue.
#![allow(unsafe_code)] // Walks a circle of rings.

use std::collections::HashSet;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use verbs_abi::linux::v7_2::*;
use verbs_core::fields::Selection;
use verbs_core::internal::cold_path;
use verbs_core::provider::*;
use verbs_core::transport::{Mapping, Protection};
use verbs_core::{Error, Failure, Opcode, PollError, Result, Status, WcFlags};

use crate::context::Context;
use crate::hardware::{self, CQ_ARM, Cqe, Doorbell, head};
use crate::link::Link;
use crate::requests::Retired;
use crate::send;
use crate::sub_cq::SubCq;

const CREATE: &str = "create a CQ";
const MAX_ENTRIES: u32 = 1 << 22;

/// The polling end of a CQ.
#[derive(Debug)]
pub struct Cq {
    /// The one of `rings` whose turn it is.
    current: NonNull<SubCq>,
    qps: QpTable<Link>,
    /// How many entries have been taken from all the rings.
    consumed: u16,
    events_read: Arc<AtomicU32>,
    doorbell: Doorbell,
    has_channel: bool,
    /// How many events had been read when it was last armed.
    armed_after: Option<u32>,
    rings: Vec<SubCq>,
    _memory: Mapping,
}

// SAFETY: the pointers are into `rings` and `_memory`, and are used only through `&mut self`.
unsafe impl Send for Cq {}
// SAFETY: a shared reference follows none of the pointers.
unsafe impl Sync for Cq {}

pub(crate) fn create(
    device: &Context,
    spec: &CqSpec<'_>,
) -> Result<NewCq<Cq, QpTableHandle<Link>>> {
    let kernel = &device.kernel;
    let has_channel = spec.channel.is_some();
    if has_channel && !device.has(EFA_QUERY_DEVICE_CAPS_CQ_NOTIFICATIONS) {
        return Err(Error::unsupported(
            CREATE,
            "the device or its kernel has no completion events",
        )
        .with_cure("poll it without a channel"));
    }
    let entries = spec.entries.checked_next_power_of_two().filter(|&count| count <= MAX_ENTRIES);
    let entries = entries.ok_or_else(|| Error::invalid(CREATE, "it has at most 2^22 entries"))?;
    let num_sub_cqs = device.limits.sub_cqs_per_cq;
    let request = efa_ibv_create_cq {
        cq_entry_size: size_of::<Cqe>() as u32,
        num_sub_cqs,
        flags: EFA_CREATE_CQ_WITH_COMPLETION_CHANNEL as u8 * u8::from(has_channel),
        ..Default::default()
    };
    let mut vendor = efa_ibv_create_cq_resp::default();
    // SAFETY: the request holds no address.
    let reply = unsafe { kernel.create_cq(spec, entries, Vendor::new(&request, &mut vendor)) }?;

    kernel.or_destroy(ObjectKind::Cq, reply.cq_handle, || {
        let needed = u64::from(entries) * u64::from(num_sub_cqs) * size_of::<Cqe>() as u64;
        let size = usize::try_from(vendor.q_mmap_size).ok().filter(|&size| size as u64 >= needed);
        let size = size.filter(|_| reply.cqe == entries).ok_or_else(|| {
            let cause = format!("{} entries in {} bytes", reply.cqe, vendor.q_mmap_size);
            Error::bad_reply(CREATE, cause)
        })?;
        let memory = kernel.map(vendor.q_mmap_key, size, Protection::Read)?;
        let doorbell = if vendor.comp_mask & EFA_CREATE_CQ_RESP_DB_OFF as u32 != 0 {
            Doorbell::map(kernel, vendor.db_mmap_key, vendor.db_off)?
        } else if has_channel {
            return Err(Error::bad_reply(CREATE, "it has no doorbell to arm it with"));
        } else {
            Doorbell::absent(kernel)?
        };
        // SAFETY: the mapping is large enough, and stays with the rings.
        let mut rings =
            unsafe { SubCq::circle(memory.start().cast(), entries, num_sub_cqs.into()) };
        let (qps, link) = QpTable::new();
        let engine = Cq {
            current: NonNull::new(rings.as_mut_ptr()).expect("a vector is never at 0"),
            qps,
            consumed: 0,
            events_read: spec.events_read.clone(),
            doorbell,
            has_channel,
            armed_after: None,
            rings,
            _memory: memory,
        };
        Ok(NewCq::new(reply.cq_handle, entries, engine, link))
    })
}

/// Decodes `fields` of a success, and retires its request.
#[inline(always)]
fn received(first: u32, cqe: &Cqe, qp: &Link, fields: impl Selection) -> Option<Entry> {
    if first & head::QUEUE != head::OF_RECEIVE_QUEUE {
        return None;
    }
    let Retired { wr_id, .. } = qp.receives.retire(first & (head::ID | head::STATUS))?;
    let written = first & head::OPERATION == head::WRITE;
    let mut entry =
        Entry::new(wr_id, if written { Opcode::RecvWriteWithImm } else { Opcode::Recv });
    if fields.has(WcFlags::BYTE_LEN) {
        let high = if written { u16::from_le(cqe.u.rdma_write().length_hi) } else { 0 };
        entry.byte_len = u32::from(high) << 16 | u32::from(u16::from_le(cqe.base.length));
    }
    if fields.has(WcFlags::IMM) {
        entry.flags = EntryFlags::IMM.only_if(first & head::HAS_IMM != 0);
        entry.word = u32::from_le(cqe.base.imm);
    }
    if fields.has(WcFlags::SRC_QP) {
        entry.src_qp = u16::from_le(cqe.base.src_qp_num).into();
    }
    if fields.has(WcFlags::SLID) {
        entry.slid = u16::from_le(cqe.base.ah);
    }
    Some(entry)
}

#[inline(always)]
fn sent(first: u32, qp: &Link) -> Option<Entry> {
    if first & head::QUEUE != head::OF_SEND_QUEUE {
        return None;
    }
    let Retired { wr_id, what } = qp.sends.retire(first & (head::ID | head::STATUS))?;
    Some(send::completion(wr_id, what))
}

#[inline(always)]
fn on_qp(mut entry: Entry, qp_num: u32) -> Entry {
    entry.qp_num = qp_num;
    entry
}

/// Decodes every field of any entry. A flush of no request gives `None`: the device may flush a QP
/// as it destroys it, which is after its purge.
fn decode(qps: &mut QpTable<Link>, first: u32, cqe: &Cqe) -> Option<Decoded> {
    let qp_num = u16::from_le(cqe.base.common.qp_num).into();
    let id = first & head::ID;
    let code = (first >> head::STATUS_SHIFT) as u8;
    let status = hardware::status(code);
    let decoded = qps.get(qp_num).ok_or(PollError::UnknownQp(qp_num)).and_then(|qp| {
        let requests = match first & head::QUEUE {
            head::OF_SEND_QUEUE => &qp.sends,
            head::OF_RECEIVE_QUEUE => &qp.receives,
            _ => {
                return Err(PollError::UnknownOpcode(
                    (first & !head::EVEN_LAP) >> head::FLAGS_SHIFT,
                ));
            }
        };
        let outcome = match status {
            None => (received(first, cqe, qp, WcFlags::all()).or_else(|| sent(first, qp)))
                .map(|entry| Ok(on_qp(entry, qp_num))),
            Some(status) => (requests.retire(id))
                .map(|Retired { wr_id, .. }| Err(Failure::new(wr_id, qp_num, status, code.into()))),
        };
        outcome.ok_or(PollError::UnknownRequest(id.into()))
    });
    (decoded.is_ok() || status != Some(Status::Flushed)).then_some(decoded)
}

impl Cq {
    /// The first ring from the current one on that has an entry, and that entry.
    #[inline(always)]
    fn find<'r>(&mut self) -> Option<(u32, &'r Cqe)> {
        let mut ring = self.current;
        loop {
            // SAFETY: the circle is that of `rings`. The caller is done with the entry before it
            // next purges, or tells the device of its progress.
            let sub: &'r SubCq = unsafe { ring.as_ref() };
            if let Some(found) = sub.peek() {
                self.current = ring;
                return Some(found);
            }
            ring = sub.following;
            if ring == self.current {
                return None;
            }
        }
    }

    #[inline(always)]
    fn advance(&mut self) {
        // SAFETY: it is one of `rings`, which nothing else borrows.
        let ring = unsafe { self.current.as_mut() };
        self.consumed = self.consumed.wrapping_add(1);
        if ring.advance() {
            self.current = ring.following;
        }
    }

    /// Consumes the next entry that means something. A corrupt one stays, unless it is the first
    /// of its poll.
    #[cold]
    #[inline(never)]
    fn take_slow(&mut self, is_first: bool) -> Option<Decoded> {
        loop {
            let (head, cqe) = self.find()?;
            let decoded = decode(&mut self.qps, head, cqe);
            if matches!(decoded, Some(Err(_))) && !is_first {
                return None;
            }
            self.advance();
            if decoded.is_some() {
                return decoded;
            }
        }
    }

    fn purge_where(&mut self, is_purged: impl Fn(u32) -> bool) {
        let before = self.consumed;
        for _ in 0..self.rings.len() {
            // SAFETY: it is one of `rings`, which nothing else borrows.
            let ring = unsafe { self.current.as_mut() };
            self.consumed = self.consumed.wrapping_add(ring.purge(&is_purged) as u16);
            self.current = ring.following;
        }
        if self.consumed != before {
            // The owner may be asleep, and nothing says that its arming outlasts a plain report.
            let events_read = self.events_read.load(Ordering::Relaxed);
            let command = if self.armed_after == Some(events_read) { CQ_ARM } else { 0 };
            self.ring_doorbell(events_read, command);
        }
    }

    #[inline(always)]
    fn ring_doorbell(&self, events_read: u32, command: u32) {
        let value = hardware::cq_progress(self.consumed, events_read) | command;
        barrier::before_release();
        self.doorbell.write(value);
    }
}

impl CqEngine for Cq {
    #[inline(always)]
    fn fields(&self) -> WcFlags {
        // The SLID is the number of the sender's address handle.
        WcFlags::STANDARD - WcFlags::SL - WcFlags::PATH_BITS
    }

    #[inline(always)]
    fn poll(
        &mut self,
        fields: impl Selection,
        max: usize,
        mut deliver: impl FnMut(Result<Entry, Failure>),
    ) -> Result<usize, PollError> {
        let mut taken = 0;
        while taken < max
            && let Some((first, cqe)) = self.find()
        {
            let qp_num = u16::from_le(cqe.base.common.qp_num).into();
            if let Some(qp) = self.qps.get_quickly(qp_num) {
                // Each kind has its own call, so that its fields stay in registers.
                if let Some(entry) = received(first, cqe, qp, fields) {
                    self.advance();
                    taken += 1;
                    deliver(Ok(on_qp(entry, qp_num)));
                    continue;
                }
                if let Some(entry) = sent(first, qp) {
                    self.advance();
                    taken += 1;
                    deliver(Ok(on_qp(entry, qp_num)));
                    continue;
                }
            }
            cold_path();
            let Some(decoded) = self.take_slow(taken == 0) else { break };
            taken += 1;
            deliver(decoded?);
        }
        if taken != 0 {
            self.ring_doorbell(self.events_read.load(Ordering::Relaxed), 0);
        }
        Ok(taken)
    }

    fn purge(&mut self, qp_num: u32, gone: bool) {
        self.purge_where(|found| found == qp_num);
        if gone {
            self.qps.remove(qp_num);
        }
    }

    fn purge_gone(&mut self, qp_nums: &HashSet<u32>) {
        self.purge_where(|found| qp_nums.contains(&found));
        self.qps.remove_all(qp_nums);
    }

    fn arm(&mut self, solicited_only: bool, events_read: u32) -> Result<()> {
        if solicited_only {
            return Err(Error::unsupported("arm a CQ", "efa has no solicited events"));
        }
        if self.has_channel {
            self.armed_after = Some(events_read);
            self.ring_doorbell(events_read, CQ_ARM);
        }
        Ok(())
    }
}
