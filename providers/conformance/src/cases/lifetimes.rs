//! Destroying and resetting things while they are in use.

use std::any::Any;
use std::thread;

use verbs_core::*;

use crate::rig::*;
use crate::verdict::*;

/// A dropped QP's completions vanish from among another's, and do not haunt the next QP, which on
/// most devices gets the same number.
pub(super) fn queued_completions<P: Provider>(rig: &Rig<'_, P>) -> Check {
    #![allow(unsafe_code)]
    let (mut cq, far, region) = (rig.cq()?, rig.cq()?, rig.region()?);
    let connect = |cq: &Cq<P>| {
        let [near, far] = [cq, &far].map(|cq| rig.rc_qp(cq.handle()).create());
        rig.connect(near.or_skip()?, far?, &Tuning::default())
    };
    let write = |qp: &mut Qp<P>, id| {
        // SAFETY: nothing reads or writes the region but the device.
        unsafe {
            qp.send_queue().post(Request::write(id, &region.sge(..8), region.remote().offset(8)))
        }
    };
    let [mut stays, _stays_peer] = connect(&cq)?;
    // Enough rounds to take the CQ round its ring.
    for round in 0..12 {
        let [mut goes, goes_peer] = connect(&cq)?;
        for id in 0..25 {
            write(&mut goes.0, 1000 + id)?;
            write(&mut stays.0, id)?;
        }
        thread::sleep(QUIET / 4);
        drop((goes, goes_peer));
        // Before and after the poll that lets the number go.
        let early = (round % 2 == 0).then(|| connect(&cq)).transpose()?;
        for id in 0..25 {
            check_eq!(expect(&mut cq, id, Opcode::Write)?.qp_num(), Some(stays.0.number()));
        }
        let [mut heir, _heir_peer] = early.map_or_else(|| connect(&cq), Ok)?;
        write(&mut heir.0, 77)?;
        check_eq!(expect(&mut cq, 77, Opcode::Write)?.qp_num(), Some(heir.0.number()));
    }
    expect_quiet(&mut cq)
}

pub(super) fn reset<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let (mut a, mut b) = rig.pair()?;
    let numbers = (a.qp.number(), b.qp.number());
    for round in 0..3 {
        // Leave a completion at each end, and a receive that is never filled.
        exchange(&mut a, &mut b, round, 100)?;
        (1..=2).try_for_each(|id| b.receive_at(id, 0..8))?;
        a.post(Request::send(3, &a.mr.sge(..8)))?;
        thread::sleep(QUIET / 4);
        let first = a.qp.reset(&mut a.cq).or_skip()?;
        check_eq!(first.state()?, QpState::Init);
        (a.qp, b.qp) = first.connect_pair(b.qp.reset(&mut b.cq)?)?;
    }
    check_eq!((a.qp.number(), b.qp.number()), numbers);
    exchange(&mut a, &mut b, 9, 100).map(drop)
}

/// Whatever is dropped first, what is left still works or goes quietly.
pub(super) fn any_drop_order<P: Provider>(rig: &Rig<'_, P>) -> Check {
    for first in 0..8 {
        let device = Device::<P>::open(rig.device.info())?;
        let own = Rig::new(&device, rig.options)?;
        let (mut a, mut b) = own.pair()?;
        let pd = own.pd;
        exchange(&mut a, &mut b, 1, 8)?;
        let (send, recv) = a.qp.split();
        let mut things: Vec<Box<dyn Any>> = vec![
            Box::new(device),
            Box::new(pd),
            Box::new(a.cq),
            Box::new(a.mr),
            Box::new(send),
            Box::new(recv),
            Box::new(a.connection),
            Box::new(b),
        ];
        for step in 0..things.len() {
            drop(things.remove((first + step * first) % things.len()));
        }
    }
    let (mut a, mut b) = rig.pair()?;
    exchange(&mut a, &mut b, 1, 8).map(drop)
}
