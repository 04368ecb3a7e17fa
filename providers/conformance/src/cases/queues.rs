//! The mechanics of the rings.
#![allow(unsafe_code)] // Posts in batches. Each SGE names a region that is read only once it has completed.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::{mem, thread};

use verbs_core::*;

use crate::quirks::software_driver;
use crate::rig::*;
use crate::verdict::*;

/// Posts `count` receives of 8 bytes, and as many inline sends of their own ids in one batch.
fn numbered<P: Provider>(a: &mut End<P>, b: &mut End<P>, count: u64) -> Check {
    (0..count as usize).try_for_each(|id| b.receive_at(id as u64, id * 8..id * 8 + 8))?;
    let mut batch = a.qp.send_queue().batch();
    (0..count).try_for_each(|id| batch.send_inline(id, &id.to_le_bytes()))?;
    Ok(batch.ring()?)
}

fn expect_numbered<P: Provider>(b: &mut End<P>, ids: std::ops::Range<u64>) -> Check {
    ids.into_iter()
        .try_for_each(|id| b.expect_message(id, id as usize * 8, &id.to_le_bytes()).map(drop))
}

pub(super) fn ordering<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let (mut a, mut b) = rig.pair_with(|qp| qp.max_inline(8))?;
    numbered(&mut a, &mut b, 64)?;
    expect_numbered(&mut b, 0..64)?;
    let mut ids = Vec::new();
    eventually("every send's completion", || {
        a.cq.poll(usize::MAX, |entry| ids.push(entry.map(|done| done.wr_id())))?;
        Ok((ids.len() >= 64).then_some(()))
    })?;
    check_eq!(ids, (0..64).map(Ok).collect::<Vec<_>>());
    Ok(())
}

/// Short and long requests follow each other round small rings, several times.
pub(super) fn wrap_around<P: Provider>(rig: &Rig<'_, P>) -> Check {
    skip_if(rig.device.attr().max_sge < 5, "the device takes fewer than 5 SGEs")?;
    let cq = || rig.device.cq(4).create();
    let shape = |qp: QpBuilder<P, _>| qp.send_depth(3).recv_depth(3).send_sges(5).max_inline(80);
    let (mut a, mut b) = rig.pair_on(cq()?, cq()?, &Tuning::default(), shape)?;
    for id in 0..400 {
        let bytes = pattern(id, 5 + (id as usize * 7) % 76);
        b.receive_at(id, 0..128)?;
        let whole = a.stage(0, &bytes);
        let pieces = [0..1, 1..2, 2..3, 3..4, 4..bytes.len()].map(|range| a.mr.sge(range));
        // Long stretches of short requests, so that they come to lie on what long ones left.
        a.post(match id % 97 {
            0..20 if id % 2 == 0 => Request::send(id, Payload::Inline(&bytes)),
            0..20 => Request::send(id, &pieces),
            _ => Request::send(id, &whole),
        })?;
        a.expect(id, Opcode::Send)?;
        b.expect_message(id, 0, &bytes)?;
    }
    Ok(())
}

pub(super) fn full_send_queue<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let (mut a, mut b) = rig.pair_with(|qp| qp.send_depth(10))?;
    let (depth, from, to) = (u64::from(a.qp.caps().max_send_wr), a.mr.sge(..8), b.mr.remote());
    check!(depth >= 10, "the queue is shallower than was asked");
    for _ in 0..2 {
        let mut batch = a.qp.send_queue().batch();
        // SAFETY: each SGE names a region that is read only after its request has completed.
        let mut write = |id| unsafe { batch.write(id, from, to) };
        (0..depth).try_for_each(&mut write)?;
        check_eq!([write(depth), write(depth)], [Err(PostError::QueueFull); 2]);
        batch.ring()?;
        (0..depth).try_for_each(|id| a.expect(id, Opcode::Write).map(drop))?;
        // A kernel may free a slot just after it has queued the completion.
        expect_quiet(&mut a.cq)?;
    }
    exchange(&mut a, &mut b, 1, 10).map(drop)
}

pub(super) fn full_receive_queue<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let (mut a, mut b) = rig.pair_with(|qp| qp.recv_depth(5).max_inline(8))?;
    let depth = u64::from(b.qp.caps().max_recv_wr);
    check!(depth >= 5, "the queue is shallower than was asked");
    let depth = rig.fill(depth, |id| b.receive_at(id, id as usize * 8..id as usize * 8 + 8))?;
    for id in 0..depth {
        a.post(Request::send(id, Payload::Inline(&id.to_le_bytes())))?;
        a.expect(id, Opcode::Send)?;
    }
    expect_numbered(&mut b, 0..depth)?;
    exchange(&mut a, &mut b, 1, 10).map(drop)
}

/// One completion frees the slots of the unsignaled requests before it.
pub(super) fn unsignaled<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let (mut a, mut b) = rig.pair_with(|qp| qp.send_depth(16).max_inline(8))?;
    for id in 0..200_u64 {
        let bytes = id.to_le_bytes();
        let request =
            Request::write(id, Payload::Inline(&bytes), b.mr.remote().offset(1000 + id * 8));
        let signaled = id % 8 == 7;
        a.post(if signaled { request } else { request.unsignaled() })?;
        if signaled {
            a.expect(id, Opcode::Write)?;
        }
    }
    exchange(&mut a, &mut b, 1, 1)?;
    holds(&b.mr, 1000, &(0..200_u64).flat_map(u64::to_le_bytes).collect::<Vec<_>>())
}

pub(super) fn refused_request<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let (mut a, mut b) = rig.pair_with(|qp| qp.max_inline(8))?;
    let (caps, sge) = (*a.qp.caps(), a.mr.sge(..1));
    let too_many = vec![sge; caps.max_send_sge.max(caps.max_recv_sge) as usize + 1];
    check_eq!(b.receive(9, &too_many), Err(PostError::TooManySges));
    (0..2).try_for_each(|id| b.receive_at(id as u64, id * 8..id * 8 + 8))?;

    let mut batch = a.qp.send_queue().batch();
    batch.send_inline(0, &0_u64.to_le_bytes())?;
    for (request, error) in [
        (Request::send(9, &too_many[..]), PostError::TooManySges),
        (
            Request::send(9, Payload::Inline(&vec![0; caps.max_inline_data as usize + 1])),
            PostError::InlineTooLong,
        ),
        (Request::send(9, &Sge { len: 1 << 31 | 1, ..sge }), PostError::MessageTooLong),
        (Request::tso(9, &[0; 54], 1000, &[sge]), PostError::NoTso),
    ] {
        // SAFETY: each SGE names a region that is read only after its request has completed.
        check_eq!(unsafe { batch.post(request) }, Err(error));
    }
    if software_driver(rig.device.info()) == Some("siw") {
        // Its kernel would never finish this request, nor start another.
        let request = Request::send_with_invalidate(9, Payload::Inline(b"inline"), 1);
        // SAFETY: each SGE names a region that is read only after its request has completed.
        check_eq!(unsafe { batch.post(request) }, Err(PostError::Unsupported));
    }
    batch.send_inline(1, &1_u64.to_le_bytes())?;
    batch.ring()?;
    expect_numbered(&mut b, 0..2)?;
    (0..2).try_for_each(|id| a.expect(id, Opcode::Send).map(drop))?;
    expect_quiet(&mut a.cq)?;

    // A list stops at such a request, and rings for those before it.
    b.receive_at(2, 0..8)?;
    let list = [Request::send(2, &sge), Request::send(9, &too_many[..]), Request::send(9, &sge)];
    // SAFETY: each SGE names a region that is read only after its request has completed.
    let stopped = unsafe { a.qp.send_queue().post_all(list) };
    check_eq!(stopped.map_err(|it| (it.posted, it.error)), Err((1, PostError::TooManySges)));
    a.expect(2, Opcode::Send)?;
    b.expect(2, Opcode::Recv).map(drop)
}

pub(super) fn forgotten_batch<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let (mut a, mut b) = rig.pair_with(|qp| qp.max_inline(8))?;
    (0..4).try_for_each(|id| b.receive_at(id as u64, id * 8..id * 8 + 8))?;
    let mut send = |id: u64, forget: bool| {
        let mut batch = a.qp.send_queue().batch();
        batch
            .send_inline(id, &id.to_le_bytes())
            .map(|()| if forget { mem::forget(batch) } else { drop(batch) })
    };
    send(0, false)?;
    expect_numbered(&mut b, 0..1)?;
    send(1, true)?;
    send(2, false)?;
    expect_numbered(&mut b, 1..3)?;
    send(3, true)?;
    a.qp.send_queue().batch().ring()?;
    expect_numbered(&mut b, 3..4)
}

pub(super) fn panic_in_poll<P: Provider>(rig: &Rig<'_, P>) -> Check {
    skip_if(!cfg!(panic = "unwind"), "this program aborts on a panic")?;
    let (mut a, mut b) = rig.pair_with(|qp| qp.max_inline(8))?;
    numbered(&mut a, &mut b, 6)?;
    let mut seen = Vec::new();
    eventually("every completion", || {
        let mut note = |entry: Result<&Completion<_>, Failure>| {
            seen.push(entry.map(Completion::wr_id));
            if seen.len() % 3 == 2 {
                // Unlike `panic!`, this prints nothing.
                resume_unwind(Box::new(()));
            }
        };
        catch_unwind(AssertUnwindSafe(|| b.cq.poll(16, &mut note))).unwrap_or(Ok(0))?;
        Ok((seen.len() >= 6).then_some(()))
    })?;
    check_eq!(seen, (0..6).map(Ok).collect::<Vec<_>>());
    expect_quiet(&mut b.cq)
}

pub(super) fn resize<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let shape = |qp: QpBuilder<P, _>| qp.send_depth(200).recv_depth(200).max_inline(8);
    let (mut a, mut b) =
        rig.pair_on(rig.cq()?, rig.device.cq(20).create()?, &Tuning::default(), shape)?;
    for (count, entries) in [(20, 500), (200, 300), (10, 16), (16, 16)] {
        numbered(&mut a, &mut b, count)?;
        (0..count).try_for_each(|id| a.expect(id, Opcode::Send).map(drop))?;
        expect_numbered(&mut b, 0..3)?;
        b.cq.resize(entries).or_skip()?;
        check!(b.cq.capacity() >= entries, "the CQ is smaller than was asked");
        expect_numbered(&mut b, 3..count)?;
    }
    expect_quiet(&mut b.cq)
}

/// One thread posts while another polls the same queue.
pub(super) fn threads<P: Provider>(rig: &Rig<'_, P>) -> Check {
    const COUNT: u64 = 1000;
    let (a, mut b) = rig.pair_with(|qp| qp.send_depth(8).max_inline(8))?;
    let (End { qp, mut cq, mr, connection }, to) = (a, b.mr.remote().offset(1000));
    let (mut send, recv) = qp.split();
    let polled = std::sync::atomic::AtomicU64::new(0);
    let order = std::sync::atomic::Ordering::Relaxed;
    thread::scope(|scope| {
        let poster = scope.spawn(|| {
            (0..COUNT).try_for_each(|id| {
                let bytes = id.to_le_bytes();
                let request = Request::write(id, Payload::Inline(&bytes), to.offset(id * 8));
                eventually("room in the queue", || {
                    // A kernel's queue frees a slot before the completion is polled, so mind the CQ.
                    if id - polled.load(order) >= 200 {
                        return Ok(None);
                    }
                    // SAFETY: the payload is inline.
                    match unsafe { send.post(request) } {
                        Err(PostError::QueueFull) => Ok(None),
                        posted => Ok(Some(posted?)),
                    }
                })
            })
        });
        (0..COUNT).try_for_each(|id| {
            expect(&mut cq, id, Opcode::Write).map(|_| polled.store(id, order))
        })?;
        poster.join().unwrap_or_else(|panic| resume_unwind(panic))
    })?;
    exchange(&mut End { qp: Qp::join(send, recv), cq, mr, connection }, &mut b, 1, 1)?;
    holds(&b.mr, 1000, &(0..COUNT).flat_map(u64::to_le_bytes).collect::<Vec<_>>())
}

pub(super) fn abandoned_draft<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let (mut a, mut b) = rig.pair_with(|qp| qp.max_inline(16))?;
    let from = a.stage(0, &pattern(3, 100));
    (0..2).try_for_each(|id| b.receive_at(id, id as usize * 100..(id as usize + 1) * 100))?;
    let mut abandoned = a.qp.send_queue().draft();
    abandoned.add(Request::send(1, &from))?;
    check_eq!(
        abandoned.add(Request::send(1, Payload::Inline(&[0; 9999]))),
        Err(PostError::InlineTooLong)
    );
    drop(abandoned);
    expect_quiet(&mut b.cq)?;

    let mut draft = a.qp.send_queue().draft();
    draft.add(Request::send(2, Payload::Inline(&pattern(2, 16))))?;
    draft.add(Request::send(3, &from))?;
    // SAFETY: the region is left alone until the requests have completed.
    unsafe { draft.post() }?;
    (2..4).try_for_each(|id| a.expect(id, Opcode::Send).map(drop))?;
    b.expect_message(0, 0, &pattern(2, 16))?;
    b.expect_message(1, 100, &pattern(3, 100)).map(drop)
}
