//! Registered memory, and what is left when everything is dropped.
#![allow(unsafe_code)] // Maps memory, and forks.

use std::any::Any as Thing;
use std::fs;
use std::ptr::{NonNull, null_mut};

use rdma_verbs::*;
use rustix::fs::{MemfdFlags, ftruncate, memfd_create};
use rustix::mm::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};

use crate::machine::*;

/// The guest has less memory than that, so all but the region's end shows the same 16 MiB.
#[test]
fn a_region_reaches_beyond_4_gib() {
    const PIECE: usize = 16 << 20;
    const SIZE: usize = (4 << 30) + PIECE;
    let (both, shared) =
        (ProtFlags::READ | ProtFlags::WRITE, memfd_create("piece", MemfdFlags::CLOEXEC).unwrap());
    ftruncate(&shared, PIECE as u64).unwrap();
    // SAFETY: the kernel picks the place.
    let start =
        unsafe { mmap_anonymous(null_mut(), SIZE, both, MapFlags::PRIVATE | MapFlags::NORESERVE) }
            .unwrap();
    for at in (0..4 << 30).step_by(PIECE) {
        let flags = MapFlags::SHARED | MapFlags::FIXED | MapFlags::POPULATE;
        // SAFETY: it replaces a part of the mapping above.
        unsafe { mmap(start.byte_add(at), PIECE, both, flags, &shared, 0) }.unwrap();
    }
    // The newest rxe keeps a region's list of pages in one allocation, which cannot be so large.
    let device = if kernel() < [7, 0] { "rxe0" } else { "siw0" };
    let mut pair = Loop::new(&open(device).unwrap());
    // SAFETY: it is unmapped only after the region is dropped.
    let mut huge = unsafe {
        pair.pd.register_mr(NonNull::new(start.cast()).unwrap(), SIZE, Access::REMOTE_READ)
    }
    .unwrap();
    let (at, inbox, mut found) = ((4 << 30) + 5000, pair.pd.alloc_mr(8).unwrap(), [0; 8]);
    huge.write(at, b"far away");
    pair.read(inbox.sge(..), huge.remote().offset(at as u64));
    inbox.read(0, &mut found);
    assert_eq!(&found, b"far away");
    drop(huge);
    // SAFETY: nothing refers to it any more.
    unsafe { munmap(start, SIZE) }.unwrap();
}

/// No software device takes a dma-buf. The kernel says so only once it has accepted every attribute.
#[test]
fn a_dmabuf_is_asked_for_in_the_kernels_own_terms() {
    guest_devices().iter().for_each(|(name, _)| assert_takes_no_dmabuf(&open(name).unwrap()));
}

pub(crate) fn assert_takes_no_dmabuf(device: &Device) {
    let (pd, file) = (device.alloc_pd().unwrap(), fs::File::open("/dev/null").unwrap());
    let error = assert_fails(
        pd.register_dmabuf(&file, 0, 4096, Access::LOCAL_WRITE),
        ErrorKind::Unsupported,
        &["dma-buf"],
    );
    assert_eq!(
        error.raw_os_error(),
        Some(if kernel() < [5, 12] { libc::EPROTONOSUPPORT } else { libc::EOPNOTSUPP })
    );
}

#[test]
fn a_fork_does_not_part_us_from_our_regions() {
    for (name, _) in guest_devices() {
        let mut pair = Loop::new(&open(name).unwrap());
        let [mut source, mut inbox] = [(); 2].map(|()| {
            pair.pd
                .alloc_mr_with(4096, Access::all() - Access::BIND_WINDOWS - Access::REMOTE_ATOMIC)
                .unwrap()
        });
        let maps = fs::read_to_string("/proc/self/smaps").unwrap();
        let protected = maps.lines().any(|line| {
            line.starts_with("VmFlags") && line.contains(" dc") && !line.contains(" sh")
        });
        assert_eq!(
            protected,
            kernel() < [5, 13],
            "pages are kept from children only where the kernel needs that"
        );

        // SAFETY: the child only waits to be killed.
        let child = unsafe { libc::fork() };
        if child == 0 {
            loop {
                // SAFETY: it is safe after a fork.
                unsafe { libc::pause() };
            }
        }
        // With copy-on-write, these would give us new pages and leave the device the old.
        source.write(0, b"after fork");
        inbox.write(0, &[0xff; 10]);
        pair.read(inbox.sge(..10), source.remote());
        // SAFETY: it is our child.
        unsafe { (libc::kill(child, libc::SIGKILL), libc::waitpid(child, null_mut(), 0)) };
        let mut found = [0; 10];
        inbox.read(0, &mut found);
        assert_eq!(&found, b"after fork", "{name}");
    }
}

/// siw has no windows. There it is a region's own key that is invalidated, from either end.
#[test]
fn siw_invalidates_the_key_of_a_region() {
    let device = open("siw0").unwrap();
    for by_peer in [false, true] {
        let mut pair = Loop::new(&device);
        let region = pair.pd.alloc_mr_with(64, Access::REMOTE_READ).unwrap();
        let (inbox, place) = (pair.pd.alloc_mr(64).unwrap(), region.remote());
        pair.read(inbox.sge(..8), place);

        let Loop { qps: [(a, _), (b, _)], cq, .. } = &mut pair;
        // SAFETY: nothing but the device touches the regions.
        let expected: &[_] = unsafe {
            if by_peer {
                b.recv_queue().post(1, &[inbox.sge(..8)]).unwrap();
                a.send_queue()
                    .post(Request::send_with_invalidate(2, &inbox.sge(8..16), place.rkey))
                    .unwrap();
                &[Opcode::Send, Opcode::Recv]
            } else {
                b.send_queue().post(Request::invalidate(3, place.rkey)).unwrap();
                &[Opcode::Invalidate]
            }
        };
        expected.iter().for_each(|_| assert!(expected.contains(&next(cq).unwrap().opcode())));
        // SAFETY: the region outlives the QPs, and no reference points into it.
        unsafe { a.send_queue().post(Request::read(4, &[inbox.sge(..8)], place)) }.unwrap();
        assert_eq!(next(cq).unwrap_err().wr_id(), 4);
    }
}

/// Open descriptors, pages mapped apart from the heap, and the kernel's count of objects.
fn holdings() -> (usize, u64, String) {
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let size = |line: &str| {
        let (start, end) = line.split(' ').next().unwrap().split_once('-').unwrap();
        u64::from_str_radix(end, 16).unwrap() - u64::from_str_radix(start, 16).unwrap()
    };
    let mapped: u64 = maps.lines().filter(|line| !line.contains('[')).map(size).sum();
    (fs::read_dir("/proc/self/fd").unwrap().count(), mapped / 4096, run("rdma resource"))
}

/// Makes `count` objects of every kind, each from what is at hand, and drops them in random order.
fn churn(name: &str, count: usize) {
    let (mut random, info) = (fastrand::Rng::with_seed(3), find_device(name).unwrap());
    let mut made = 0;
    while made < count {
        let device = Device::open(&info).unwrap();
        let (pd, channel) = (device.alloc_pd().unwrap(), device.completion_channel().unwrap());
        let cq = device.cq(8).channel(&channel).create().unwrap();
        let (handle, srq) = (cq.handle(), pd.srq(4).create_shared().unwrap());
        let mut things: Vec<Box<dyn Thing>> =
            vec![Box::new(cq), Box::new(channel), Box::new(pd.clone()), Box::new(device.clone())];
        for _ in 0..100 {
            let qp = || pd.rc_qp(handle.clone()).send_depth(2).recv_depth(2);
            things.push(match random.u8(..8) {
                0 => Box::new(qp().create().unwrap()),
                1 => Box::new(qp().srq(srq.handle()).create().unwrap()),
                2 => Box::new(device.cq(1).create().unwrap()),
                3 => Box::new(pd.srq(2).create(handle.clone()).unwrap()),
                4 => Box::new(device.alloc_pd().unwrap()),
                5 => Box::new((device.completion_channel().unwrap(), pd.alloc_mw().ok())),
                _ => Box::new(pd.alloc_mr(4096).unwrap()),
            });
            made += 1;
            if random.bool() {
                drop(things.swap_remove(random.usize(..things.len())));
            }
        }
        things.extend([
            Box::new(device) as Box<dyn Thing>,
            Box::new(pd),
            Box::new(handle),
            Box::new(srq),
        ]);
        random.shuffle(&mut things);
    }
}

#[test]
fn ten_thousand_objects_leave_nothing_behind() {
    for (name, _) in guest_devices() {
        churn(name, 100);
        let before = holdings();
        churn(name, 10_000);
        assert_eq!(holdings(), before, "{name}");
    }
}
