//! Shared receive queues.
#![allow(unsafe_code)] // Each receive names a region that is read only once it has completed.

use verbs_core::*;

use super::events::expect_event;
use crate::ConnectedQp;
use crate::rig::*;
use crate::verdict::*;

/// A sender, and its peer, which receives from `srq` on `cq`.
fn feed<P: Provider>(
    rig: &Rig<'_, P>,
    srq: SrqHandle<P>,
    cq: &Cq<P>,
) -> Check<(End<P>, ConnectedQp<P>)> {
    let own = rig.cq()?;
    let (a, b) = (rig.rc_qp(own.handle()).create()?, rig.rc_qp(cq.handle()).srq(srq).create()?);
    let [a, b] = rig.connect(a, b, &Tuning::default())?;
    Ok((End { connection: a.1, ..rig.end(a.0, own)? }, b))
}

fn slot(inbox: &Mr, id: u64) -> [Sge; 1] {
    let at = id as usize % 1000 * 16;
    [inbox.sge(at..at + 16)]
}

fn send<P: Provider>(from: &mut End<P>, id: u64) -> Check {
    let sge = from.stage(0, &pattern(id, 16));
    from.post(Request::send(id, &sge))?;
    from.expect(id, Opcode::Send).map(drop)
}

/// Receives are used in the order of their posting, so message `id` fills receive `id`.
fn expect_slot<P: Provider>(cq: &mut Cq<P>, inbox: &Mr, qp: &QpHandle, id: u64) -> Check {
    check_eq!(expect(cq, id, Opcode::Recv)?.qp_num(), Some(qp.number()));
    holds(inbox, id as usize * 16, &pattern(id, 16))
}

pub(super) fn one_cq<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let (mut cq, inbox) = (rig.cq()?, rig.region()?);
    let mut srq = rig.pd.srq(5).create(cq.handle()).or_skip()?;
    let mut feeds = [feed(rig, srq.handle(), &cq)?, feed(rig, srq.handle(), &cq)?];
    let depth = u64::from(srq.handle().capacity());
    // SAFETY: the region is read only after the receive has completed.
    let mut post = |id| unsafe { srq.post(id, &slot(&inbox, id)) };
    let depth = rig.fill(depth, &mut post)?;
    for id in 0..50 {
        let (sender, (qp, _)) = &mut feeds[usize::from(id % 3 == 0)];
        send(sender, id)?;
        expect_slot(&mut cq, &inbox, qp, id)?;
        post(id + depth)?;
    }
    // SAFETY: it is refused.
    check_eq!(unsafe { feeds[0].1.0.recv_queue().post(0, &[]) }, Err(PostError::NoReceiveQueue));
    let elsewhere = rig.rc_qp(rig.cq()?.handle()).srq(srq.handle()).create();
    check_eq!(elsewhere.err().map(|error| error.kind()), Some(ErrorKind::InvalidInput));
    Ok(())
}

/// The CQs return the SRQ's slots in another order than they were taken.
pub(super) fn many_cqs<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let (mut cqs, inbox) = ([rig.cq()?, rig.cq()?], rig.region()?);
    let srq = rig.pd.srq(3).create_shared().or_skip()?;
    let mut feeds = [feed(rig, srq.handle(), &cqs[0])?, feed(rig, srq.handle(), &cqs[1])?];
    for id in (0..40).step_by(2) {
        srq.batch(|batch| {
            // SAFETY: the region is read only after the receive has completed.
            [id, id + 1].into_iter().try_for_each(|id| unsafe { batch.post(id, &slot(&inbox, id)) })
        })?;
        send(&mut feeds[0].0, id)?;
        // iWARP completes a send before it arrives.
        if rig.device.is_iwarp() {
            expect_slot(&mut cqs[0], &inbox, &feeds[0].1.0, id)?;
        }
        send(&mut feeds[1].0, id + 1)?;
        expect_slot(&mut cqs[1], &inbox, &feeds[1].1.0, id + 1)?;
        if !rig.device.is_iwarp() {
            expect_slot(&mut cqs[0], &inbox, &feeds[0].1.0, id)?;
        }
    }
    Ok(())
}

pub(super) fn limit<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let (cq, inbox, events) = (rig.cq()?, rig.region()?, rig.device.events().or_skip()?);
    let mut srq = rig.pd.srq(8).create(cq.handle()).or_skip()?;
    let (mut sender, _peer) = feed(rig, srq.handle(), &cq)?;
    // SAFETY: the region is read only after the receive has completed.
    (0..6).try_for_each(|id| unsafe { srq.post(id, &slot(&inbox, id)) })?;
    srq.handle().arm(3)?;
    (0..5).try_for_each(|id| send(&mut sender, id))?;
    expect_event(&events, AsyncEventKind::SrqLimitReached, srq.handle().id())
}

pub(super) fn dropped_qp_returns_slots<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let (mut cq, inbox) = (rig.cq()?, rig.region()?);
    let mut srq = rig.pd.srq(7).create(cq.handle()).or_skip()?;
    let depth = u64::from(srq.handle().capacity());
    for _ in 0..2 {
        let (mut sender, peer) = feed(rig, srq.handle(), &cq)?;
        // SAFETY: the region is read only after the receive has completed.
        (0..depth).try_for_each(|id| unsafe { srq.post(id, &slot(&inbox, id)) })?;
        (0..depth).try_for_each(|id| send(&mut sender, id))?;
        std::thread::sleep(QUIET);
        drop(peer);
        flushed(&mut cq)?;
    }
    Ok(())
}

/// The ids of all that the CQ holds, which must be flushed requests. It polls them one by one.
fn flushed<P: Provider>(cq: &mut Cq<P>) -> Check<Vec<u64>> {
    let mut outcomes = Vec::new();
    while cq.poll(1, |outcome| outcomes.push(outcome.copied()))? != 0 {}
    expect_quiet(cq)?;
    let id = |outcome: Result<_, Failure>| match outcome {
        Err(failure) if failure.status() == Status::Flushed => Ok(failure.wr_id()),
        other => Err(failure(format_args!("{other:?} is not a flushed request"))),
    };
    outcomes.into_iter().map(id).collect()
}

/// Receives that succeeded or failed come back, and the QP's sends do not, whatever their ids.
pub(super) fn stopped_qp_flushes_receives<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let (mut cq, inbox) = (rig.cq()?, rig.region()?);
    let mut srq = rig.pd.srq(7).create(cq.handle()).or_skip()?;
    // Not every driver can reset a QP.
    for resets in [false, true].into_iter().filter(|&resets| !resets || !rig.device.is_iwarp()) {
        let (mut sender, (mut qp, _connection)) = feed(rig, srq.handle(), &cq)?;
        // SAFETY: the region is read only after the receive has completed.
        (0..4).try_for_each(|id| unsafe { srq.post(id, &slot(&inbox, id)) })?;
        (0..3).try_for_each(|id| send(&mut sender, id))?;
        sender.post(Request::send(3, &sender.mr.sge(..17)))?;
        let _failed_or_not = next(&mut sender.cq)?;
        std::thread::sleep(QUIET);
        // SAFETY: it has no SGE. The QP has failed, so some providers refuse it.
        let _ = unsafe { qp.send_queue().post(Request::send(1, &[])) };
        std::thread::sleep(QUIET);
        let _anew = if resets {
            Some(qp.reset(&mut cq).or_skip()?)
        } else {
            drop(qp);
            None
        };
        let ids = flushed(&mut cq)?;
        skip_if(ids.is_empty(), "the provider does not give back an SRQ's receives")?;
        check_eq!(ids, [0, 1, 2, 3]);
    }
    Ok(())
}

/// More clients come and go than the SRQ has buffers, and each is dropped before the next poll.
pub(super) fn owned<P: Provider>(rig: &Rig<'_, P>) -> Check {
    const DEPTH: usize = 4;
    let (mut cq, mut pool) = (rig.device.cq(16).safe().create()?, rig.pd.pool(DEPTH + 2, 16)?);
    let mut srq = rig.pd.srq(DEPTH as u32).create_safe(cq.handle()).or_skip()?;
    (0..DEPTH).try_for_each(|_| Check::Ok(srq.post(pool.take()?)?))?;
    check_eq!(srq.post(pool.take()?).map_err(|it| it.error()), Err(PostError::QueueFull));
    for id in 0..3 * DEPTH as u64 {
        let mut own = rig.device.cq(4).safe().create()?;
        let new = |cq| rig.placed(rig.pd.rc_qp(cq)).send_depth(2).recv_depth(2);
        let (client, server) =
            (new(own.handle()).create()?, new(cq.handle()).safe_srq(srq.handle()).create()?);
        let [mut client, mut server] = crate::connect_locally(client, server, &Tuning::default())?;
        let refused = server.0.recv_queue().post(pool.take()?).map_err(|it| it.error());
        check_eq!(refused, Err(PostError::NoReceiveQueue));
        client.0.send_queue().post(safe::Request::send(pool.copy(&pattern(id, 16))?))?;
        eventually("the send", || Ok((own.poll(1, |_, _| ())? == 1).then_some(())))?;
        let expected = match id % 3 {
            0 => Ok(pattern(id, 16)),
            _ => {
                std::thread::sleep(QUIET);
                drop(server);
                Err(Status::Flushed)
            }
        };
        let (outcome, buffer) = eventually("the receive", || {
            let mut found = None;
            cq.poll(1, |outcome, buffer| found = Some((outcome.map(drop), buffer)))?;
            Ok(found)
        })?;
        check_eq!(outcome.map(|()| buffer.to_vec()).map_err(|it| it.status()), expected);
        srq.post(buffer)?;
    }
    drop((srq, cq));
    check_eq!(pool.available(), DEPTH + 2);
    Ok(())
}
