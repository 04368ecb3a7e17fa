//! Every call of the tour fails in turn. This is the only test of its process, whose mappings and
//! descriptors it counts.
#![allow(unsafe_code)] // An allocator that counts.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::fs;
use std::sync::{Arc, Mutex};

use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use verbs_core::{Device, Error, ErrorKind};
use verbs_faults::{Hardware, Outcome, simulate, tour};
use verbs_sim::{Call, Config};

thread_local!(static HEAP: Cell<isize> = const { Cell::new(0) });

struct Counting;

// SAFETY: it passes each call on.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HEAP.set(HEAP.get() + layout.size().cast_signed());
        // SAFETY: `System` has the contract that our caller keeps, and made all our blocks.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        HEAP.set(HEAP.get() - layout.size().cast_signed());
        // SAFETY: `System` has the contract that our caller keeps, and made all our blocks.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[derive(Debug, PartialEq)]
struct Usage {
    heap: isize,
    descriptors: usize,
    pages: u64,
}

fn usage() -> Usage {
    let heap = HEAP.get();
    // The arena from which a thread allocates is reserved whole, and so does not change this.
    let statm = fs::read_to_string("/proc/self/statm").unwrap();
    let pages = statm.split(' ').next().unwrap().parse().unwrap();
    Usage { heap, descriptors: fs::read_dir("/proc/self/fd").unwrap().count(), pages }
}

/// Takes the tour with call `nth` failing, and gives the calls that it made.
fn attempt<P: Hardware>(config: &Config, nth: usize, errno: Errno) -> (Vec<Call>, Outcome) {
    let (sim, calls) = (simulate(config), Arc::new(Mutex::new(Vec::new())));
    let seen = calls.clone();
    sim.fail_calls(move |call| {
        let mut seen = seen.lock().unwrap();
        seen.push(call);
        if seen.len() - 1 == nth { Err(errno.into()) } else { Ok(()) }
    });
    let destroys_fail = || {
        let failed = calls.lock().unwrap().get(nth).copied();
        failed == Some(Call::Destroy) || failed.is_some() && errno == Errno::IO
    };
    let outcome = Device::<P>::open(&sim.device_info()).map_err(Into::into).and_then(|device| {
        let outcome = tour(&sim, &device);
        // Closing the node would hide what is left.
        assert!(sim.objects() == 1 || destroys_fail(), "call {nth} left objects: {outcome:?}");
        outcome
    });
    // Whatever could not be destroyed must still have its memory.
    sim.step();
    assert_eq!(sim.violations(), [], "call {nth}");
    (calls.lock().unwrap().clone(), outcome)
}

/// Gives how many attempts ended in an error, and how many went on in another way.
fn sweep<P: Hardware>(config: &Config, errno: Errno) -> [usize; 2] {
    let (calls, outcome) = attempt::<P>(config, usize::MAX, errno);
    outcome.unwrap();
    let mut ends = [0; 2];
    for (nth, call) in calls.into_iter().enumerate() {
        // The device may still use what it would not destroy, so that is kept on purpose.
        let leaks = call == Call::Destroy && errno != Errno::IO;
        if leaks && errno != Errno::NOMEM {
            continue;
        }
        let before = usage();
        let (_, outcome) = attempt::<P>(config, nth, errno);
        let what = || format!("{call:?} {nth} failing with {errno:?}");
        ends[usize::from(outcome.is_ok())] += 1;
        match outcome.map_err(|error| error.downcast::<Error>()) {
            Ok(()) => {}
            Err(Ok(error)) => {
                let removed = error.kind() == ErrorKind::DeviceRemoved;
                assert!(!removed || errno == Errno::IO, "{}: {error}", what());
            }
            // A device that is removed does no more work, and says so only to the next command.
            Err(Err(error)) => assert!(errno == Errno::IO, "{}: {error}", what()),
        }
        let after = usage();
        assert!(after == before || leaks, "{}: {before:?} became {after:?}", what());
    }
    ends
}

fn sweep_all<P: Hardware>() {
    let (mut errors, mut fallbacks) = (0, 0);
    for config in P::configs() {
        for errno in [Errno::NOMEM, Errno::INVAL, Errno::OPNOTSUPP, Errno::IO] {
            let ends = sweep::<P>(&config, errno);
            assert!(ends[0] > 50, "only {} calls mattered", ends[0]);
            (errors, fallbacks) = (errors + ends[0], fallbacks + ends[1]);
        }
    }
    println!("{}: {errors} errors, {fallbacks} went on", std::any::type_name::<P>());
}

/// mlx5 asks for a doorbell page with each of its first QPs, and keeps those until it is closed.
/// The model has a descriptor for each.
fn doorbell_pages_that_cannot_be_mapped_are_given_back() {
    let sim = simulate(&verbs_mlx5::Mlx5::configs()[0]);
    let device = Device::<verbs_mlx5::Mlx5>::open(&sim.device_info()).unwrap();
    let (pd, cq) = (device.alloc_pd().unwrap(), device.cq(1).create().unwrap());
    sim.fail_calls(|call| if call == Call::Map { Err(Errno::NOMEM.into()) } else { Ok(()) });
    let before = usage().descriptors;
    let _qps = [(); 4].map(|()| pd.rc_qp(cq.handle()).create().unwrap());
    assert_eq!(usage().descriptors, before);
}

/// The slots of a safe CQ are the one mapping that no device sees, so the simulator cannot refuse
/// it. It follows the command that creates the CQ, and there the process runs out of addresses.
fn a_safe_cq_without_memory_for_its_slots_is_destroyed<P: Hardware>() {
    let sim = simulate(&P::configs()[0]);
    let device = Device::<P>::open(&sim.device_info()).unwrap();
    let create = || device.cq(4096).safe().create().map(drop);
    create().unwrap();
    let (before, limit) = (usage(), getrlimit(Resource::As));
    sim.fail_calls(move |call| {
        // A model may need a few pages, and the slots need more than these.
        let room = Some(usage().pages * rustix::param::page_size() as u64 + (128 << 10));
        let current = if call == Call::Command { room } else { limit.current };
        Ok(setrlimit(Resource::As, Rlimit { current, ..limit })?)
    });
    device.cq(4096).create().unwrap();
    let refusal = create();
    setrlimit(Resource::As, limit).unwrap();
    assert_eq!(refusal.unwrap_err().raw_os_error(), Some(Errno::NOMEM.raw_os_error()));
    sim.fail_calls(|_| Ok(()));
    assert_eq!((sim.objects(), usage()), (1, before));
}

#[test]
fn each_failing_call_gives_an_error_or_a_fallback_and_leaks_nothing() {
    doorbell_pages_that_cannot_be_mapped_are_given_back();
    a_safe_cq_without_memory_for_its_slots_is_destroyed::<verbs_mlx5::Mlx5>();
    sweep_all::<verbs_mlx4::Mlx4>();
    sweep_all::<verbs_mlx5::Mlx5>();
    sweep_all::<verbs_efa::Efa>();
}
