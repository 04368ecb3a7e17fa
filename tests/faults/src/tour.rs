//! A program that makes one of everything, and checks that it works.
#![allow(unsafe_code)] // Posting. The device works only in `exchange`, while all that it names lives.

use std::error::Error;
use std::net::IpAddr;

use verbs_core::kind::Ud;
use verbs_core::*;
use verbs_sim::Simulator;

use crate::{Hardware, Service};

/// A [`verbs_core::Error`] if a step was refused, and another if something made does not work.
pub type Outcome<T = ()> = Result<T, Box<dyn Error>>;

const MESSAGE: &[u8] = b"arrived whole";

/// Does all that `device` has, up to the first failure. Its error keeps no object alive.
pub fn tour<P: Hardware>(sim: &Simulator, device: &Device<P>) -> Outcome {
    use_everything(sim, device).inspect_err(|error| {
        if let Some(error) = error.downcast_ref::<verbs_core::Error>() {
            error.recover::<Qp<P, Ud, state::Init>>();
            error.recover::<Qp<P, P::Reliable, state::Init>>();
        }
    })
}

fn use_everything<P: Hardware>(sim: &Simulator, device: &Device<P>) -> Outcome {
    describe(device)?;
    let pd = device.alloc_pd()?;
    let mut channel = device.completion_channel()?;
    let mut cq = match device.cq(8).channel(&channel).options(P::wide()).create() {
        Err(error) if is_lacking(&error) => device.cq(8).create(),
        made => made,
    }?;
    let mr = pd.alloc_mr(4096)?;

    for port in 1..=device.attr().ports.min(2) {
        let mut ud = Ud::looped(Ud::builder(&pd, cq.handle()).port(port).create()?)?;
        exchange(sim, &pd, &mut ud, &mut cq, &mr, None)?;
        if device.attr().max_mcast_grp > 0 && port == 1 {
            let group: IpAddr = "ff0e::1".parse()?;
            let _member = ud.join_multicast(group.into(), 0xc001)?;
        }
    }

    let builder = P::Reliable::builder(&pd, cq.handle()).options(P::copying(false));
    let mut qp = P::Reliable::looped(builder.create()?)?;
    cq.arm()?;
    exchange(sim, &pd, &mut qp, &mut cq, &mr, None)?;
    channel.try_next()?;
    optional(cq.resize(200))?;
    qp.state()?;
    let mut qp = P::Reliable::looped(qp.reset(&mut cq)?)?;
    exchange(sim, &pd, &mut qp, &mut cq, &mr, None)?;

    if let Some(mut srq) = optional(pd.srq(4).create(cq.handle()))? {
        let builder = P::Reliable::builder(&pd, cq.handle()).srq(srq.handle());
        let mut qp = P::Reliable::looped(builder.create()?)?;
        srq.handle().arm(1)?;
        exchange(sim, &pd, &mut qp, &mut cq, &mr, Some(&mut srq))?;
        device.events()?.try_next()?;
    }
    optional(pd.alloc_mw())?;
    if let Some(raw) = optional(pd.raw_packet_qp(cq.handle()).create())? {
        let _rule = raw.activate()?.add_flow(&FlowRule::to_mac([2, 0, 0, 0, 0, 1]))?;
    }
    optional(device.cq(8).fields::<fields::Timestamp>().create())?;

    let safe = device.cq(64).safe().create()?;
    let mut qp = P::Reliable::builder(&pd, safe.handle()).send_depth(4).recv_depth(4).create()?;
    Ok(qp.recv_queue().post(pd.pool(2, 64)?.take()?)?)
}

fn describe<P: Hardware>(device: &Device<P>) -> Outcome {
    for port in 1..=device.attr().ports.min(2) {
        let _ = format!("{:?}{:?}", device.port(port)?, device.gids(port)?);
        device.pkey(port, 0)?;
    }
    if let Some(clock) = optional(device.clock())? {
        let now = optional(clock.now())?.unwrap_or(1);
        clock.between(now, now.wrapping_sub(1));
        optional(clock.wall_time(now))?;
    }
    Ok(())
}

/// Whether the device says that it has no such thing, as against a call that failed.
fn is_lacking(error: &verbs_core::Error) -> bool {
    error.kind() == ErrorKind::Unsupported && error.raw_os_error().is_none()
}

fn optional<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if is_lacking(&error) => Ok(None),
        result => result.map(Some),
    }
}

/// Has a QP send itself a message.
fn exchange<P: Hardware, K: Service>(
    sim: &Simulator,
    pd: &Pd<P>,
    qp: &mut Qp<P, K>,
    cq: &mut Cq<P>,
    mr: &Mr,
    srq: Option<&mut Srq<P>>,
) -> Outcome {
    let mut message = pd.alloc_mr(MESSAGE.len())?;
    message.write(0, MESSAGE);
    let ah = pd.create_ah(&qp.route_to(&qp.endpoint()?.address)?)?;
    let (from, into) = (message.sge(..), [mr.sge(..)]);
    let request = Request::send(2, &from);
    let request = K::destination(&ah, qp).map_or(request, |to| request.to(to));
    // SAFETY: the device works only in `exchange`, while all that it names lives.
    unsafe {
        match srq {
            Some(srq) => srq.post(1, &into),
            None => qp.recv_queue().post(1, &into),
        }?;
        qp.send_queue().post(request)?;
    }
    sim.step();
    let mut polled = Vec::new();
    let count = cq.poll(4, |entry| polled.extend(entry.map(|entry| entry.wr_id())));
    polled.sort_unstable();
    let mut arrived = [0; MESSAGE.len()];
    mr.read(if K::TYPE == QpType::Ud { 40 } else { 0 }, &mut arrived);
    if count != Ok(2) || polled != [1, 2] || arrived != MESSAGE {
        return Err(format!("a {} QP does not work: {count:?} {polled:?}", K::TYPE).into());
    }
    Ok(())
}
