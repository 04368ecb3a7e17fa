//! Operations on the peer's memory.

use verbs_core::*;

use crate::rig::*;
use crate::verdict::*;

pub(super) fn write<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let (mut a, mut b) = rig.pair_with(|qp| qp.max_inline(60))?;
    let (long, short) = (pattern(1, 20_001), pattern(2, 60));
    let from = a.stage(7, &long);
    a.post(Request::write(1, &from, b.mr.remote().offset(1001)))?;
    a.post(Request::write(2, Payload::Inline(&short), b.mr.remote().offset(50_000)))?;
    a.post(Request::write(3, &[], b.mr.remote()))?;
    (1..=3).try_for_each(|id| a.expect(id, Opcode::Write).map(drop))?;
    // iWARP completes a write when it is sent. A message behind it says that it has arrived.
    exchange(&mut a, &mut b, 4, 1)?;
    holds(&b.mr, 1000, &[&[0], &long[..], &[0]].concat())?;
    holds(&b.mr, 50_000, &short)?;
    expect_quiet(&mut b.cq)
}

pub(super) fn write_with_immediate<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let (mut a, mut b) = rig.pair()?;
    b.receive_at(1, 0..64)?;
    let from = a.stage(0, &pattern(1, 5000));
    a.post(Request::write_with_imm(2, &from, b.mr.remote().offset(100), 0xfeed_f00d)).or_skip()?;
    a.expect(2, Opcode::Write)?;
    let done = b.expect(1, Opcode::RecvWriteWithImm)?;
    check_eq!((done.imm(), done.byte_len()), (Some(0xfeed_f00d), Some(5000)));
    holds(&b.mr, 0, &[&[0; 100], &pattern(1, 5000)[..]].concat())
}

pub(super) fn read<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let (mut a, mut b) = rig.pair()?;
    let bytes = pattern(1, 40_000);
    b.mr.write(11, &bytes);
    // More than may be under way at once.
    for id in 0..10 {
        let at = id * 4000;
        a.post(Request::read(
            id as u64,
            &[a.mr.sge(at..at + 4000)],
            b.mr.remote().offset(11 + at as u64),
        ))?;
    }
    for id in 0..10 {
        check_eq!(a.expect(id, Opcode::Read)?.byte_len(), Some(4000));
    }
    holds(&a.mr, 0, &bytes)
}

pub(super) fn fence<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let (mut a, mut b) = rig.pair()?;
    let bytes = pattern(1, 9000);
    b.mr.write(50_000, &bytes);
    b.receive_at(1, 0..9000)?;
    let buffer = a.mr.sge(..9000);
    a.post(Request::read(2, &[buffer], b.mr.remote().offset(50_000)))?;
    a.post(Request::send(3, &buffer).fenced())?;
    a.expect(2, Opcode::Read)?;
    a.expect(3, Opcode::Send)?;
    b.expect_message(1, 0, &bytes)?;

    // A device that cannot fence a read must say so, and not leave the queue stuck.
    match a.post(Request::read(4, &[buffer], b.mr.remote()).fenced()) {
        Err(PostError::Unsupported) => {}
        posted => {
            posted?;
            a.expect(4, Opcode::Read)?;
        }
    }
    exchange(&mut a, &mut b, 5, 8).map(drop)
}

pub(super) fn atomics<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let (mut a, b) = rig.pair()?;
    let (old, word) = (a.mr.sge(..8), b.mr.remote().offset(64));
    let (big, more) = (0x0102_0304_0506_07ff_u64, 0x0102_0304_0506_0801_u64);
    for (request, opcode, before) in [
        (Request::compare_swap(1, &old, word, 0, big), Opcode::CompareSwap, 0),
        (Request::compare_swap(1, &old, word, 0, 5), Opcode::CompareSwap, big),
        (Request::fetch_add(1, &old, word, 2), Opcode::FetchAdd, big),
        (Request::fetch_add(1, &old, word, 0), Opcode::FetchAdd, more),
    ] {
        a.post(request).or_skip()?;
        check_eq!(a.expect(1, opcode)?.byte_len(), Some(8));
        // The specification leaves the byte order of the result to the device.
        let found = bytes_at(&a.mr, 0, 8);
        check!(
            found == before.to_le_bytes() || found == before.to_be_bytes(),
            "fetched {found:x?}, not {before:#x}"
        );
    }
    check_eq!(a.post(Request::fetch_add(1, &old, word.offset(4), 1)), Err(PostError::BadAtomic));
    Ok(())
}

/// `b` opens 100 bytes of a region to `a`, which writes them.
fn opened_window<P: Provider>(
    rig: &Rig<'_, P>,
    a: &mut End<P>,
    b: &mut End<P>,
) -> Check<(Mw, Remote)> {
    let mut window = rig.pd.alloc_mw().or_skip()?;
    let region = rig.pd.alloc_mr_with(4096, Access::LOCAL_WRITE | Access::BIND_WINDOWS)?;
    let binding = window.binding(&b.qp, &region, 1000..1100, Access::REMOTE_WRITE);
    b.post(Request::bind(1, &binding))?;
    b.expect(1, Opcode::Bind)?;
    let from = a.stage(0, &pattern(1, 100));
    a.post(Request::write(2, &from, binding.window))?;
    a.expect(2, Opcode::Write)?;
    holds(&region, 1000, &pattern(1, 100))?;
    Ok((window, binding.window))
}

fn expect_closed<P: Provider>(a: &mut End<P>, place: Remote) -> Check {
    a.post(Request::write(9, &a.mr.sge(..4), place))?;
    a.expect_failure(9, &[Status::RemoteAccess])
}

pub(super) fn window<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let (mut a, mut b) = rig.pair()?;
    let (_window, place) = opened_window(rig, &mut a, &mut b)?;
    b.post(Request::invalidate(3, place.rkey))?;
    b.expect(3, Opcode::Invalidate)?;
    expect_closed(&mut a, place)
}

pub(super) fn window_invalidated_by_peer<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let (mut a, mut b) = rig.pair()?;
    let (_window, place) = opened_window(rig, &mut a, &mut b)?;
    b.receive_at(3, 0..64)?;
    let from = a.stage(0, b"done");
    a.post(Request::send_with_invalidate(4, &from, place.rkey))?;
    a.expect(4, Opcode::Send)?;
    let done = b.expect_message(3, 0, b"done")?;
    check_eq!(
        (done.invalidated_rkey(), done.imm(), done.checksum_ok()),
        (Some(place.rkey), None, false)
    );
    expect_closed(&mut a, place)
}
