//! Completion events and asynchronous ones.

use verbs_core::*;

use crate::rig::*;
use crate::verdict::*;

fn pair_with_channel<P: Provider>(rig: &Rig<'_, P>) -> Check<(End<P>, End<P>, CompletionChannel)> {
    let channel = rig.device.completion_channel().or_skip()?;
    let cq = rig.device.cq(16).channel(&channel).create().or_skip()?;
    let (a, b) = rig.pair_on(rig.cq()?, cq, &Tuning::default(), |qp| qp)?;
    Ok((a, b, channel))
}

/// One event for each arming, for more rounds than a sequence number has values.
pub(super) fn completion<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let (mut a, mut b, mut channel) = pair_with_channel(rig)?;
    for round in 0..6 {
        b.cq.arm()?;
        check_eq!(channel.try_next()?, None);
        b.receive_at(round, 0..8)?;
        a.post(Request::send(round, &a.mr.sge(..8)))?;
        check_eq!(channel.wait(Some(PATIENCE))?, Some(b.cq.id()));
        b.expect(round, Opcode::Recv)?;
        a.expect(round, Opcode::Send)?;

        exchange(&mut a, &mut b, 99, 8)?;
        check_eq!(channel.wait(Some(QUIET / 4))?, None);
    }
    Ok(())
}

pub(super) fn solicited<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let (mut a, mut b, mut channel) = pair_with_channel(rig)?;
    b.cq.arm_solicited()?;
    exchange(&mut a, &mut b, 1, 8)?;
    check_eq!(channel.wait(Some(QUIET))?, None);
    b.receive_at(2, 0..8)?;
    a.post(Request::send(3, &a.mr.sge(..8)).solicited())?;
    check_eq!(channel.wait(Some(PATIENCE))?, Some(b.cq.id()));
    b.expect(2, Opcode::Recv).map(drop)
}

/// Waits for an event of `kind` on `object`, past those that other cases left.
pub(super) fn expect_event(events: &AsyncEvents, kind: AsyncEventKind, object: ObjectId) -> Check {
    eventually(&format!("the event {kind:?}"), || {
        let event = events.wait(Some(QUIET))?;
        Ok(event.filter(|event| (event.kind(), event.object()) == (kind, Some(object))).map(drop))
    })
}

/// The target of a forbidden write has no completion to learn of it by.
pub(super) fn access_error<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let (mut a, b) = rig.pair()?;
    let (events, private) = (rig.device.events().or_skip()?, rig.pd.alloc_mr(4096)?);
    let from = a.stage(0, &[0xaa; 8]);
    a.post(Request::write(1, &from, private.remote()))?;
    expect_event(&events, AsyncEventKind::QpAccessError, b.qp.id())?;
    holds(&private, 0, &[0; 8])
}
