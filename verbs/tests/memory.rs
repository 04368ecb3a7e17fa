//! What the conformance suite cannot see of regions: refusals, lifetimes, and memory that is not mapped.
#![cfg(all(feature = "efa", feature = "mlx5"))]
#![allow(unsafe_code)] // Registers memory that outlives its regions.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::{NonNull, null_mut};

use rdma_verbs::*;
use rustix::mm::{MapFlags, MprotectFlags, ProtFlags, mmap_anonymous, mprotect, munmap};
use verbs_sim::{Config, Simulator};

fn open(name: &str) -> (Simulator, Pd) {
    let sim = Simulator::with_config(Config::new(name).unwrap().on_demand_paging(true)).unwrap();
    let pd = Device::open(&sim.device_info()).unwrap().alloc_pd().unwrap();
    (sim, pd)
}

#[track_caller]
fn refused<T>(result: Result<T>, kind: ErrorKind, says: &str) {
    let error = result.err().expect("it was not refused");
    assert!(
        error.kind() == kind && error.to_string().contains(says),
        "{:?}: {error}",
        error.kind()
    );
}

#[test]
fn the_cpu_is_kept_from_what_it_may_not_touch() {
    let (_sim, pd) = open("sim:mlx5");
    let bytes = [7_u8; 16];
    let mr = || pd.mr(bytes.len(), Access::REMOTE_READ);
    // SAFETY: the bytes outlive both regions, which allow no writes.
    let [mut constant, mut foreign] = unsafe {
        let address = bytes.as_ptr().expose_provenance();
        [
            mr().register_read_only(NonNull::from(&bytes).cast()),
            mr().register_device_memory(address),
        ]
    }
    .map(Result::unwrap);
    let mut copy = [0; 16];
    constant.read(0, &mut copy);
    assert_eq!(copy, bytes);
    assert!(catch_unwind(AssertUnwindSafe(|| constant.write(0, b"x"))).is_err());
    assert!(catch_unwind(AssertUnwindSafe(|| foreign.write(0, b"x"))).is_err());
    assert!(catch_unwind(AssertUnwindSafe(|| foreign.read(0, &mut copy))).is_err());
}

#[test]
fn a_refused_reregistration_leaves_the_region_as_it_was() -> Result<()> {
    use ErrorKind::{Busy, InvalidInput, PermissionDenied, Unsupported};
    let ((_sim, pd), (_other, efa)) = (open("sim:mlx5"), open("sim:efa"));
    let mut mr = pd.alloc_mr_with(4096, Access::REMOTE_READ)?;
    let remote = mr.remote();
    refused(pd.reregister(&mut mr, Access::REMOTE_WRITE), PermissionDenied, "from the start");
    refused(pd.reregister(&mut mr, Access::ON_DEMAND), Unsupported, "only with new memory");
    refused(efa.reregister(&mut mr, Access::empty()), InvalidInput, "another `Device`");
    refused(efa.reregister(&mut efa.alloc_mr(1)?, Access::empty()), Unsupported, "memory again");

    let qp = pd.rc_qp(pd.device().cq(8).create()?.handle()).create()?;
    let mut window = pd.alloc_mw()?;
    let _ = window.binding(&qp, &mr, .., Access::REMOTE_READ);
    refused(pd.reregister(&mut mr, Access::empty()), Busy, "windows");
    assert_eq!(mr.remote(), remote);
    drop(window);
    pd.reregister(&mut mr, Access::empty())
}

#[test]
fn a_region_keeps_only_the_pd_that_it_is_in() -> Result<()> {
    let (sim, first) = open("sim:mlx5");
    let (second, mut mr) =
        (first.device().alloc_pd()?, first.mr(64, Access::empty()).iova(0).alloc()?);
    drop(first);
    let with_both = sim.objects();
    second.reregister(&mut mr, Access::REMOTE_READ)?;
    let _device = second.device().clone();
    drop(second);
    assert_eq!((sim.objects(), mr.remote().addr), (with_both - 1, 0));
    drop(mr);
    assert_eq!(sim.objects(), with_both - 3);
    Ok(())
}

#[test]
fn on_demand_memory_need_be_there_only_when_it_is_used() -> Result<()> {
    const SIZE: usize = 1 << 20;
    let (sim, pd) = open("sim:mlx5");
    let mut cq = pd.device().cq(8).create()?;
    let new = || pd.rc_qp(cq.handle()).max_inline(8).create();
    let (mut qp, _peer) = new()?.connect_pair(new()?)?;
    // SAFETY: the kernel picks the place. It is unmapped after the region, and only opened parts are read.
    unsafe {
        let start =
            mmap_anonymous(null_mut(), SIZE, ProtFlags::empty(), MapFlags::PRIVATE).unwrap();
        let access = Access::REMOTE_WRITE | Access::ON_DEMAND;
        let mr = pd.mr(SIZE, access).register(NonNull::new(start.cast()).unwrap())?;
        refused(mr.prefetch(.., Prefetch::ForWriting), ErrorKind::Os, "prefetch");
        mprotect(start, SIZE / 2, MprotectFlags::READ | MprotectFlags::WRITE).unwrap();
        mr.prefetch(..SIZE / 2, Prefetch::ForWriting)?;
        for offset in [0, SIZE as u64 / 2] {
            let write = Request::write(0, Payload::Inline(b"paged"), mr.remote().offset(offset));
            qp.send_queue().post(write)?;
        }
        sim.step();
        assert_eq!(start.cast::<[u8; 5]>().read(), *b"paged");
        drop(mr);
        munmap(start, SIZE).unwrap();
    }
    let mut statuses = Vec::new();
    cq.poll(8, |outcome| statuses.push(outcome.err().map(|failure| failure.status())))?;
    assert_eq!(statuses, [None, Some(Status::RemoteAccess)]);

    let unwritable = pd.alloc_mr_with(64, Access::ON_DEMAND)?;
    refused(
        unwritable.prefetch(.., Prefetch::ForWriting),
        ErrorKind::InvalidInput,
        "may not write",
    );
    refused(open("sim:efa").1.pool_with(1, 1, Access::ON_DEMAND), ErrorKind::Unsupported, "paging");
    Ok(())
}
