//! Requests that cannot succeed fail in the right way, and harm nothing.

use std::thread;

use verbs_core::*;

use crate::quirks::software_driver;
use crate::rig::*;
use crate::verdict::*;

const NO_RETRIES: &str = "iWARP has no retries of its own: it ends the connection";

/// How a request with a bad local key may end. The kernel's software drivers vary by version.
fn bad_key<P: Provider>(rig: &Rig<'_, P>) -> &'static [Status] {
    match software_driver(rig.device.info()) {
        Some("rxe") => &[Status::LocalProtection, Status::LocalQpOperation, Status::Flushed],
        Some("siw") => &[Status::LocalProtection, Status::LocalQpOperation],
        _ => &[Status::LocalProtection],
    }
}

pub(super) fn late_receive<P: Provider>(rig: &Rig<'_, P>) -> Check {
    skip_if(rig.device.is_iwarp(), NO_RETRIES)?;
    let (mut a, mut b) = rig.pair()?;
    let from = a.stage(0, b"patient");
    a.post(Request::send(1, &from))?;
    expect_quiet(&mut a.cq)?;
    b.receive_at(2, 0..64)?;
    a.expect(1, Opcode::Send)?;
    b.expect_message(2, 0, b"patient").map(drop)
}

pub(super) fn receiver_never_ready<P: Provider>(rig: &Rig<'_, P>) -> Check {
    skip_if(rig.device.is_iwarp(), NO_RETRIES)?;
    let mut tuning = Tuning::default();
    tuning.rnr_retries = 2;
    let (mut a, _b) = rig.pair_on(rig.cq()?, rig.cq()?, &tuning, |qp| qp)?;
    a.post(Request::send(1, &a.mr.sge(..8)))?;
    a.expect_failure(1, &[Status::RnrRetriesExceeded])
}

pub(super) fn bad_local_key<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let (mut a, mut b) = rig.pair()?;
    b.receive_at(1, 0..64)?;
    let from = a.stage(0, b"secret");
    // A failure is reported even if success would not have been.
    a.post(Request::send(2, &Sge { lkey: from.lkey ^ 0x40_0000, ..from }).unsignaled())?;
    a.expect_failure(2, bad_key(rig))?;
    holds(&b.mr, 0, &[0; 6])
}

/// A read of `place` must fail, and bring nothing.
fn unreadable<P: Provider>(rig: &Rig<'_, P>, a: &mut End<P>, place: Remote) -> Check {
    a.post(Request::read(1, &[a.mr.sge(..16)], place))?;
    // On iWARP the peer may end the connection before its reason is seen.
    let iwarp = [Status::RemoteAccess, Status::Flushed];
    a.expect_failure(1, if rig.device.is_iwarp() { &iwarp } else { &iwarp[..1] })?;
    holds(&a.mr, 0, &[0; 16])
}

pub(super) fn bad_remote_key<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let (mut a, mut b) = rig.pair()?;
    b.mr.write(0, &[0xaa; 16]);
    let place = b.mr.remote();
    unreadable(rig, &mut a, Remote { rkey: place.rkey ^ 0x40_0000, ..place })
}

pub(super) fn beyond_the_region<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let (mut a, mut b) = rig.pair()?;
    b.mr.write(MEMORY - 15, &[0xaa; 15]);
    unreadable(rig, &mut a, b.mr.remote().offset(MEMORY as u64 - 15))
}

/// A region is local unless its owner says otherwise.
pub(super) fn read_denied<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let (mut a, _b) = rig.pair()?;
    let mut private = rig.pd.alloc_mr(4096)?;
    private.write(0, &[0xaa; 16]);
    let verdict = unreadable(rig, &mut a, private.remote());
    // Stable kernels mend this at different versions, so only trying tells.
    let leaked =
        software_driver(rig.device.info()) == Some("siw") && bytes_at(&a.mr, 0, 16) == [0xaa; 16];
    skip_if(leaked, "this kernel's siw lets a peer read any region whose key it has; update it")?;
    verdict
}

pub(super) fn write_denied<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let (mut a, mut b) = rig.pair()?;
    let readable = rig.pd.alloc_mr_with(4096, Access::LOCAL_WRITE | Access::REMOTE_READ)?;
    b.receive(1, &[])?;
    let from = a.stage(0, &[0xaa; 16]);
    a.post(Request::write_with_imm(2, &from, readable.remote(), 0)).or_skip()?;
    a.expect_failure(2, &[Status::RemoteAccess])?;
    holds(&readable, 0, &[0; 16])
}

pub(super) fn message_too_long<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let (mut a, mut b) = rig.pair()?;
    b.receive_at(1, 0..100)?;
    let from = a.stage(0, &[0xaa; 200]);
    a.post(Request::send(2, &from))?;
    // Some versions of rxe blame the operation rather than the length.
    b.expect_failure(
        1,
        &[Status::LocalLength, Status::LocalQpOperation, Status::RemoteInvalidRequest],
    )?;
    if !rig.device.is_iwarp() {
        a.expect_failure(2, &[Status::RemoteInvalidRequest, Status::RemoteOperation])?;
    }
    holds(&b.mr, 100, &[0; 100])
}

/// The cause comes first, and then every other request of both queues is flushed.
pub(super) fn flush_after_error<P: Provider>(rig: &Rig<'_, P>) -> Check {
    #![allow(unsafe_code)]
    let (mut a, b) = rig.pair()?;
    (10..13).try_for_each(|id| a.receive_at(id, 0..8))?;
    let good = a.mr.sge(..8);
    let mut batch = a.qp.send_queue().batch();
    for (id, from) in
        [Sge { lkey: good.lkey ^ 0x40_0000, ..good }, good, good].into_iter().enumerate()
    {
        // SAFETY: nothing writes the region.
        unsafe { batch.write(id as u64, from, b.mr.remote()) }?;
    }
    // Where the doorbell is a system call, that may already see the failure.
    let _ = batch.ring();
    let (mut sends, mut receives) = (Vec::new(), Vec::new());
    for polled in 0..6 {
        // On iWARP the fault ends the connection, and it is that which flushes.
        if let Some(connection) = a.connection.as_mut().filter(|_| polled == 1) {
            check!(connection.wait_closed(Some(PATIENCE))?, "the connection outlived the fault");
        }
        let Err(failed) = next(&mut a.cq)? else {
            return Err(failure("a request succeeded after the fault"));
        };
        if failed.wr_id() < 10 { &mut sends } else { &mut receives }
            .push((failed.wr_id(), failed.status()));
    }
    let ends_as = |&cause| sends == [(0, cause), (1, Status::Flushed), (2, Status::Flushed)];
    check!(bad_key(rig).iter().any(ends_as), "the sends ended as {sends:?}");
    check_eq!(receives, [10, 11, 12].map(|id| (id, Status::Flushed)));
    Ok(())
}

pub(super) fn flush_on_request<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let (mut a, _b) = rig.pair()?;
    (0..5).try_for_each(|id| a.receive_at(id, 0..8))?;
    // siw does not report its state.
    let reports_state = !rig.device.is_iwarp();
    check!(!reports_state || a.qp.state()? == QpState::Ready, "the QP is not ready");
    a.qp.flush()?;
    (0..5).try_for_each(|id| a.expect_failure(id, &[Status::Flushed]))?;
    check!(!reports_state || a.qp.state()? == QpState::Error, "the QP has not failed");
    Ok(())
}

pub(super) fn peer_gone<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let mut tuning = Tuning::default();
    (tuning.retries, tuning.ack_timeout) = (1, 12);
    let (mut a, b) = rig.pair_on(rig.cq()?, rig.cq()?, &tuning, |qp| qp)?;
    a.receive_at(1, 0..8)?;
    drop(b);
    if rig.device.is_iwarp() {
        return a.expect_failure(1, &[Status::Flushed]);
    }
    thread::sleep(QUIET);
    a.post(Request::send(2, &a.mr.sge(..8)))?;
    // The receive is flushed too, and the two queues are not ordered.
    let statuses = [next(&mut a.cq)?, next(&mut a.cq)?]
        .map(|entry| entry.err().map(|f| (f.wr_id(), f.status())));
    check!(
        statuses.contains(&Some((2, Status::RetriesExceeded))),
        "the send ended as {statuses:?}"
    );
    Ok(())
}
