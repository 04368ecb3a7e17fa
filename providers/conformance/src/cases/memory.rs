//! The ways to register memory, and to change a registration.
#![allow(unsafe_code)] // Registers memory that outlives its regions, and is not borrowed meanwhile.

mod dmabuf;

use std::ptr::NonNull;

use verbs_core::*;

use super::owned;
use crate::rig::*;
use crate::verdict::*;
pub(super) use dmabuf::dmabuf;

/// More than a page of any size that Linux has.
const SIZE: usize = 80 << 10;
const OPEN: Access = Access::REMOTE_READ.union(Access::REMOTE_WRITE);

fn kind<T>(result: Result<T>) -> Option<ErrorKind> {
    result.err().map(|error| error.kind())
}

/// Has the device fill a region and empty it again, by its remote key and then by its local key.
#[track_caller]
fn round_trip<P: Provider>(end: &mut End<P>, mr: &Mr, seed: u64) -> Check<Vec<u8>> {
    const SKIPPED: usize = 5;
    let (bytes, there) = (pattern(seed, mr.size() - SKIPPED), mr.remote().offset(SKIPPED as u64));
    let (from, own) = (end.stage(0, &bytes), mr.sge(SKIPPED..));
    end.post(Request::write(1, &from, there))?;
    end.expect(1, Opcode::Write)?;
    // A write may complete before it has landed, and a read that follows it may not.
    end.post(Request::read(2, &[from], there))?;
    end.expect(2, Opcode::Read)?;
    holds(&end.mr, 0, &bytes)?;

    let bytes = pattern(!seed, bytes.len());
    end.mr.write(0, &bytes);
    end.post(Request::read(3, &[own], end.mr.remote()))?;
    end.expect(3, Opcode::Read)?;
    Ok([&[0; SKIPPED], &bytes[..]].concat())
}

/// It is a hint, so every device takes it.
pub(super) fn relaxed_ordering<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let relaxed = Access::RELAXED_ORDERING;
    check!(!Access::all().intersects(relaxed | Access::ON_DEMAND), "`all` has grown");
    let mut pool = rig.pd.pool_with(1, 64, relaxed)?;
    let ((mut a, _b), [mut c, _d]) = (rig.pair()?, owned::pair(rig)?);
    let region = rig.pd.alloc_region(SIZE, OPEN | relaxed)?;
    holds(&region, 0, &round_trip(&mut a, &region, 1)?)?;
    let write = safe::Request::write(pool.copy(b"relaxed")?, region.remote());
    c.carry_out(write, 0, Opcode::Write)?;
    eventually("the write", || Ok(holds(&region, 0, b"relaxed").ok()))
}

pub(super) fn iova<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let at = |iova| rig.pd.mr(SIZE, OPEN).iova(iova);
    check_eq!(kind(at(1).alloc()), Some(ErrorKind::InvalidInput));
    check_eq!(kind(at(!0xffff).alloc()), Some(ErrorKind::InvalidInput));
    let (mut a, _b) = rig.pair()?;
    for iova in [0, 0x7654_3210_0000] {
        let mr = at(iova).alloc().or_skip()?;
        check_eq!((mr.remote().addr, mr.sge(9..).addr), (iova, iova + 9));
        holds(&mr, 0, &round_trip(&mut a, &mr, iova)?)?;
    }
    let pages = rig.pd.alloc_mr(SIZE + 100)?;
    // SAFETY: `pages` has that many bytes, and outlives the region.
    let mr = unsafe { at(0x5_0000 + 100).register(start_of(&pages)?.add(100)) }?;
    holds(&pages, 100, &round_trip(&mut a, &mr, 2)?)
}

fn start_of(mr: &Mr) -> Check<NonNull<u8>> {
    mr.as_ptr().ok_or_else(|| failure("the region has no address"))
}

pub(super) fn read_only<P: Provider>(rig: &Rig<'_, P>) -> Check {
    /// It lies in one page, because siw can garble a few bytes that cross into another.
    #[repr(align(32))]
    struct Aligned([u8; 31]);
    static ALIGNED: Aligned = Aligned(*b"in pages that cannot be changed");
    static TEXT: &[u8; 31] = &ALIGNED.0;
    // SAFETY: a static lives for ever.
    let register = |access| unsafe {
        rig.pd.mr(TEXT.len(), access).register_read_only(NonNull::from(TEXT).cast())
    };
    check_eq!(kind(register(Access::REMOTE_WRITE)), Some(ErrorKind::InvalidInput));
    let ((mut a, mut b), mut mr) = (rig.pair()?, register(Access::REMOTE_READ)?);
    check_eq!(kind(rig.pd.reregister(&mut mr, Access::LOCAL_WRITE)), Some(ErrorKind::InvalidInput));
    b.receive_at(1, 0..64)?;
    a.post(Request::send(2, &mr.sge(..)))?;
    a.expect(2, Opcode::Send)?;
    b.expect_message(1, 0, TEXT)?;
    a.post(Request::read(3, &[a.mr.sge(..TEXT.len())], mr.remote()))?;
    a.expect(3, Opcode::Read)?;
    holds(&a.mr, 0, TEXT)
}

/// Ordinary memory stands in for a GPU's, which the kernel would pin through another module.
pub(super) fn device_memory<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let ((mut a, _b), pages) = (rig.pair()?, rig.pd.alloc_mr(SIZE)?);
    let address = start_of(&pages)?.as_ptr().expose_provenance();
    // SAFETY: `pages` has that many bytes, and outlives the region.
    let mr = unsafe { rig.pd.mr(SIZE, OPEN).register_device_memory(address) }?;
    check_eq!((mr.as_ptr(), mr.remote().addr), (None, address as u64));
    holds(&pages, 0, &round_trip(&mut a, &mr, 1)?)
}

/// A private region of another PD is opened to this one's peers, and outlives its first PD.
pub(super) fn new_access<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let (mut a, _b) = rig.pair()?;
    let mut mr = rig.device.alloc_pd()?.alloc_mr(SIZE)?;
    mr.write(0, b"kept");
    rig.pd.reregister(&mut mr, OPEN).or_skip()?;
    holds(&mr, 0, b"kept")?;
    mr.write(0, &[0; 4]);
    holds(&mr, 0, &round_trip(&mut a, &mr, 1)?)?;

    rig.pd.reregister(&mut mr, Access::LOCAL_WRITE | Access::REMOTE_READ)?;
    a.post(Request::write(1, &a.mr.sge(..4), mr.remote()))?;
    a.expect_failure(1, &[Status::RemoteAccess])?;
    holds(&mr, 0, &[0; 4])
}

pub(super) fn new_memory<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let ((mut a, _b), pages) = (rig.pair()?, rig.pd.alloc_mr(SIZE + 100)?);
    let mut mr = rig.pd.alloc_mr_with(4096, OPEN)?;
    // SAFETY: `pages` has that many bytes, and outlives the region.
    unsafe { rig.pd.reregister_memory(&mut mr, start_of(&pages)?.add(100), SIZE, OPEN) }
        .or_skip()?;
    check_eq!((mr.size(), mr.remote().addr), (SIZE, pages.remote().addr + 100));
    let bytes = round_trip(&mut a, &mr, 1)?;
    holds(&pages, 100, &bytes)?;
    holds(&mr, 0, &bytes)
}

/// The device faults in pages that nobody has touched, and uses prefetched ones, as far as it says.
pub(super) fn on_demand<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let (access, odp) = (Access::REMOTE | Access::ON_DEMAND, rig.device.attr().odp);
    let has = |needed| odp.is_some_and(|odp| odp.operations(QpType::Rc).contains(needed));
    let untouched = rig.pd.alloc_mr_with(SIZE, access);
    check_eq!(untouched.is_ok(), odp.is_some());
    let (untouched, (mut a, _b)) = (untouched.or_skip()?, rig.pair()?);
    let (adds, copies) =
        (has(OdpOperations::ATOMIC), has(OdpOperations::READ | OdpOperations::WRITE));
    skip_if(!adds && !copies, "the device has no on-demand paging for peers")?;
    check_eq!(kind(a.mr.prefetch(.., Prefetch::ForReading)), Some(ErrorKind::InvalidInput));
    check_eq!(kind(rig.pd.mr(SIZE, access).iova(0).alloc()), Some(ErrorKind::Unsupported));
    let mut reach = |mr: &Mr| -> Check {
        if adds {
            let word = mr.remote().offset(SIZE as u64 - 8);
            a.post(Request::fetch_add(1, &a.mr.sge(..8), word, 0x0303_0303_0303_0303))?;
            a.expect(1, Opcode::FetchAdd)?;
            holds(mr, SIZE - 8, &[3; 8])?;
        }
        if copies { holds(mr, 0, &round_trip(&mut a, mr, 1)?) } else { Ok(()) }
    };
    reach(&untouched)?;

    // Safe code could not keep the other operations away from such memory.
    let refusal = (!copies).then_some(ErrorKind::Unsupported);
    check_eq!(kind(rig.pd.pool_with(1, 64, Access::ON_DEMAND)), refusal);
    check_eq!(kind(rig.pd.region(vec![0; 64], access)), refusal);

    let prefetched = rig.pd.alloc_mr_with(SIZE, access)?;
    prefetched.prefetch(..100, Prefetch::ForReading).or_skip()?;
    prefetched.prefetch(100.., Prefetch::ForWriting)?;
    reach(&prefetched)
}
