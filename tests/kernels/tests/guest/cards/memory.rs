//! On-demand paging and relaxed ordering, which the card's trace shows to have reached it, and the
//! refusal of a dma-buf.
#![allow(unsafe_code)] // Takes pages away from a region, and posts at the raw level.

use std::ptr::{NonNull, null_mut};

use rdma_verbs::*;
use rustix::mm::{Advice, MapFlags, MprotectFlags, ProtFlags, madvise, mmap_anonymous, mprotect};

use super::*;

const SIZE: usize = 5 * 4096;
const UNPINNED: Access = Access::REMOTE.union(Access::ON_DEMAND);

/// What follows `prefix` in the lines that the card logs while `work` runs.
fn traced(card: &Card, prefix: &str, work: impl FnOnce()) -> Vec<String> {
    let before = card.log(prefix).len();
    work();
    card.log(prefix).split_off(before)
}

fn faults(card: &Card, work: impl FnOnce()) -> Vec<String> {
    traced(card, "page fault of ", work)
}

fn contents(mr: &Mr) -> Vec<u8> {
    let mut bytes = vec![0xff; SIZE];
    mr.read(0, &mut bytes);
    bytes
}

#[test]
fn mlx5_faults_in_the_pages_of_each_kind_of_buffer() {
    let card = Card::get();
    let Loop { qps: [(mut a, _), (mut b, _)], mut cq, pd } = Loop::new(&card.open());
    let untouched = || pd.alloc_mr_with(SIZE, UNPINNED).unwrap();
    let (mut source, bytes) = (untouched(), Vec::from_iter((0..SIZE).map(|at| (at % 251) as u8)));
    source.write(0, &bytes);
    let mut srq = pd.srq(1).create(cq.handle()).unwrap();
    let sharing = || pd.rc_qp(cq.handle()).srq(srq.handle()).create().unwrap();
    let (mut c, _d) = sharing().connect_pair(sharing()).unwrap();
    let inboxes = [(); 4].map(|()| untouched());

    let mut finish = |count| (0..count).for_each(|_| _ = next(&mut cq).unwrap());
    // SAFETY: the regions outlive each request, and are read only after it has completed.
    let seen = faults(&card, || unsafe {
        b.recv_queue().post(0, &[inboxes[0].sge(..)]).unwrap();
        a.send_queue().post(Request::send(0, &source.sge(..))).unwrap();
        finish(2);
        srq.post(0, &[inboxes[1].sge(..)]).unwrap();
        c.send_queue().post(Request::send(0, &source.sge(..))).unwrap();
        finish(2);
        a.send_queue().post(Request::write(0, &source.sge(..), inboxes[2].remote())).unwrap();
        a.send_queue().post(Request::read(0, &[inboxes[3].sge(..)], source.remote())).unwrap();
        finish(2);
    });
    assert_eq!(
        seen,
        ["a request", "a receive", "an SRQ's receive", "a peer's request", "a request"]
    );
    assert!(inboxes.iter().all(|inbox| contents(inbox) == bytes));
}

#[test]
fn mlx5_follows_pages_that_are_prefetched_replaced_or_taken_away() {
    let card = Card::get();
    let (mut pair, both) = (Loop::new(&card.open()), ProtFlags::READ | ProtFlags::WRITE);
    // SAFETY: the kernel picks the place.
    let start = unsafe { mmap_anonymous(null_mut(), SIZE, both, MapFlags::PRIVATE) }.unwrap();
    // SAFETY: it is never unmapped, and we do not touch it once it is protected.
    let source =
        unsafe { pair.pd.register_mr(NonNull::new(start.cast()).unwrap(), SIZE, UNPINNED) };
    let (mut source, inbox) = (source.unwrap(), pair.pd.alloc_mr(SIZE).unwrap());
    source.write(0, &[7; SIZE]);

    source.prefetch(.., Prefetch::ForReading).unwrap();
    assert!(faults(&card, || pair.read(inbox.sge(..), source.remote())).is_empty());
    assert_eq!(contents(&inbox), [7; SIZE]);

    // SAFETY: nothing borrows the bytes, which become zeroes.
    unsafe { madvise(start, SIZE, Advice::LinuxDontNeed) }.unwrap();
    assert_eq!(faults(&card, || pair.read(inbox.sge(..), source.remote())), ["a peer's request"]);
    assert_eq!(contents(&inbox), [0; SIZE]);

    // SAFETY: from here on only the device tries to reach them.
    unsafe { mprotect(start, SIZE, MprotectFlags::empty()) }.unwrap();
    let into = [inbox.sge(..)];
    // SAFETY: the inbox outlives the request.
    unsafe { pair.qps[0].0.send_queue().post(Request::read(0, &into, source.remote())) }.unwrap();
    assert_eq!(next(&mut pair.cq).unwrap_err().status(), Status::RemoteAccess);
    assert_eq!(card.expect_violations(&["key"]), 1);
}

#[test]
fn mlx5_is_told_of_relaxed_ordering_for_regions_and_pools() {
    let card = Card::get();
    let (pd, relaxed) = (card.open().alloc_pd().unwrap(), Access::RELAXED_ORDERING);
    let keys = |register: &dyn Fn()| traced(&card, "relaxed ordering for key ", register).len();
    // The driver reuses the keys of like sizes, so these are sizes that no other test has.
    assert_eq!(keys(&|| drop(pd.alloc_mr(3 << 20).unwrap())), 0);
    assert_ne!(keys(&|| drop(pd.alloc_mr_with(3 << 20, relaxed).unwrap())), 0);
    assert_ne!(keys(&|| drop(pd.pool_with(24, 1 << 20, relaxed).unwrap())), 0);
}

#[test]
fn mlx4_takes_no_dmabuf() {
    crate::memory::assert_takes_no_dmabuf(&Card::get().open());
}
