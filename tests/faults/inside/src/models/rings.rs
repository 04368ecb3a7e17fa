//! A poster and a poller that share a ring's bookkeeping.
//!
//! loom cannot see ring memory, so each slot has a cell that stands for it. The poster writes that
//! when it has been given the slot, and the poller reads it before it retires the request, as it
//! does when it copies a message.

use std::fs::File;
use std::io;
use std::os::fd::IntoRawFd;
use std::ptr::NonNull;
use std::sync::Arc;

use loom::cell::UnsafeCell;
use loom::sync::atomic::{AtomicU32, Ordering};
use verbs_abi::linux::v7_2::rdma_driver_id;

use super::{check, spawn, wait};
use crate::contract::RecvEngine;
use crate::efa_requests;
use crate::kernel::transport::{Mapping, Node, Protection, Transport};
use crate::kernel::{DeviceInfo, Uverbs, Vendor};
use crate::ring_kit::*;
use crate::values::{ObjectId, PdId, PostError, Sge, SrqSpec};

/// The slots, and a device that completes a request as soon as it is told of it.
struct Device {
    slots: [UnsafeCell<u64>; 4],
    /// For each request its index, once it has completed.
    completions: [AtomicU32; 5],
}

// SAFETY: loom checks each use of a cell.
unsafe impl Sync for Device {}

const NOT_YET: u32 = u32::MAX;

impl Device {
    fn new() -> Arc<Self> {
        let completions = std::array::from_fn(|_| AtomicU32::new(NOT_YET));
        Arc::new(Self { slots: Default::default(), completions })
    }

    fn post(&self, wr_id: u64, slot: u32, index: u16) {
        // SAFETY: loom checks it.
        self.slots[slot as usize].with_mut(|slot| unsafe { *slot = wr_id });
        self.completions[wr_id as usize].store(index.into(), Ordering::Release);
    }

    /// Waits for a request's completion, reads its slot and gives its index.
    fn poll(&self, wr_id: u64, mask: u32) -> u16 {
        let completed = || self.completions[wr_id as usize].load(Ordering::Acquire);
        let index = wait(|| Some(completed()).filter(|&index| index != NOT_YET));
        // SAFETY: loom checks it.
        assert_eq!(self.slots[(index & mask) as usize].with(|slot| unsafe { *slot }), wr_id);
        index as u16
    }
}

#[test]
fn a_ledger_frees_a_slot_only_after_its_last_read() {
    fn model() {
        let (ledger, device) = (Arc::new(Ledger::new(2)), Device::new());
        // SAFETY: slots of no bytes need no memory.
        let ring = unsafe { WorkRing::new(NonNull::dangling(), 0, &ledger) };
        let (first, polled) = (ledger.oldest(), (ledger.clone(), device.clone()));
        let poller = spawn(move || {
            let (ledger, device) = polled;
            for wr_id in 0..3 {
                assert_eq!(ledger.retire(device.poll(wr_id, 1).into()), wr_id);
            }
        });
        for wr_id in 0..3 {
            let head = first.wrapping_add(wr_id as u32);
            wait(|| (ledger.room(head, 2) > 0).then_some(()));
            ring.claim(head, wr_id);
            device.post(wr_id, head & 1, head as u16);
        }
        poller.join().unwrap();
    }
    check(model, &["ledger.rs"]);
}

#[test]
fn efas_pool_gives_each_id_to_one_request_at_a_time() {
    fn model() {
        let ((mut ids, requests), device) = (efa_requests::pool(2, 0), Device::new());
        let requests = Arc::new(requests);
        let polled = (requests.clone(), device.clone());
        let poller = spawn(move || {
            let (requests, device) = polled;
            for wr_id in [1, 2, 0] {
                let retired = requests.retire(device.poll(wr_id, 1).into());
                assert_eq!(retired, Some(efa_requests::Retired { wr_id, what: 7 }));
            }
        });
        for wr_id in 0..3 {
            wait(|| (ids.room(&requests) > 0).then_some(()));
            let id = ids.take(wr_id, Some(7));
            device.post(wr_id, u32::from(id) & 1, id);
        }
        poller.join().unwrap();
    }
    check(model, &["efa/src/requests.rs"]);
}

#[derive(Debug)]
struct Lengths;

impl ScatterFormat for Lengths {
    type Entry = u32;
    const END: u32 = 0;
    const LIKES_ORDER: bool = true;

    fn entry(sge: &Sge) -> u32 {
        sge.len
    }
}

/// Posts to an SRQ of `max_wr`, while each poller retires its list of requests. The device follows
/// the list in the real ring.
fn share_srq(max_wr: u32, pollers: &'static [&'static [u64]], posts: u64) {
    // SAFETY: no device is behind it.
    let info = unsafe { DeviceInfo::new("null", None, 0, Arc::new(Null)) };
    let driver = rdma_driver_id::RDMA_DRIVER_UNKNOWN;
    // SAFETY: there is no vendor part.
    let kernel = unsafe { Uverbs::open(&info, driver, 0..=0, Vendor::default()) }.unwrap();
    let (id, pd, feeds_many_cqs) = (ObjectId::unique(), PdId::new(0, 0), pollers.len() > 1);
    let spec = SrqSpec { id, pd, max_wr, max_sge: 1, feeds_many_cqs };
    let mut srq =
        LinkedSrq::<Lengths>::create(&kernel, &RecordPool::default(), &spec, |_, _| Ok(0)).unwrap();
    let (device, mask) = (Device::new(), srq.max_wr);

    let threads = Vec::from_iter(pollers.iter().map(|&requests| {
        let (slots, device) = (srq.link.clone(), device.clone());
        spawn(move || {
            for &wr_id in requests {
                assert_eq!(slots.retire(device.poll(wr_id, mask)), Some(wr_id));
            }
        })
    }));
    let mut index = 0;
    for wr_id in 0..posts {
        // SAFETY: one SGE fits, and nothing follows it.
        let mut post = || unsafe { srq.engine.post(wr_id, &[Sge { addr: 0, len: 1, lkey: 0 }]) };
        wait(|| (post() != Err(PostError::QueueFull)).then_some(()));
        // SAFETY: the link is the two bytes before a WQE's list.
        let next = unsafe { srq.link.list(index.into()).0.cast::<[u8; 2]>().sub(1).read() };
        device.post(wr_id, index.into(), index);
        index = u16::from_be_bytes(next);
    }
    threads.into_iter().for_each(|thread| thread.join().unwrap());
}

#[test]
fn an_srq_reuses_a_wqe_only_after_its_last_read() {
    check(|| share_srq(1, &[&[0, 1]], 3), &["linked_srq.rs"]);
}

#[test]
fn two_cqs_return_wqes_to_one_srq() {
    check(|| share_srq(3, &[&[1], &[0]], 5), &["linked_srq.rs"]);
}

/// A kernel that can only be opened.
#[derive(Debug)]
pub(super) struct Null;

impl Node for Null {
    fn open(&self) -> io::Result<Box<dyn Transport>> {
        Ok(Box::new(Self))
    }

    fn attribute(&self, _: &str) -> io::Result<String> {
        Err(io::ErrorKind::NotFound.into())
    }
}

// SAFETY: it writes only the descriptor that starts the reply to the first command.
unsafe impl Transport for Null {
    unsafe fn write(&self, command: &[u8]) -> io::Result<()> {
        let reply = bytemuck::pod_read_unaligned::<u64>(&command[8..16]) as *mut i32;
        // SAFETY: a command's sender keeps its reply's buffer valid during the call.
        unsafe { reply.write(File::open("/dev/null")?.into_raw_fd()) };
        Ok(())
    }

    unsafe fn ioctl(&self, _: &mut [u64]) -> io::Result<()> {
        Err(rustix::io::Errno::NOTTY.into())
    }

    fn map(&self, _: u64, _: usize, _: Protection) -> io::Result<Mapping> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
