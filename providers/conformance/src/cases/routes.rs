//! What a connection is told of its path, and of the reads in each direction.

use verbs_core::kind::Rc;
use verbs_core::state::Init;
use verbs_core::*;

use crate::loopback::connect_each;
use crate::query::query;
use crate::quirks::software_driver;
use crate::rig::*;
use crate::verdict::*;

/// Two QPs that are yet to be connected, and their CQs.
type Fresh<P> = ([Qp<P, Rc, Init>; 2], [Cq<P>; 2]);

fn fresh<P: Provider>(rig: &Rig<'_, P>) -> Check<Fresh<P>> {
    let cqs = [rig.cq()?, rig.cq()?];
    let [a, b] = cqs.each_ref().map(|cq| rig.rc_qp(cq.handle()).create());
    Ok(([a.or_skip()?, b?], cqs))
}

/// The same where a QP has a route, with endpoints that have GIDs.
fn routable<P: Provider>(rig: &Rig<'_, P>) -> Check<(Fresh<P>, [Endpoint; 2])> {
    let (qps, cqs) = fresh(rig)?;
    skip_if(rig.device.is_iwarp(), "iWARP leaves routes to TCP")?;
    let endpoints = [qps[0].global_endpoint().or_skip()?, qps[1].global_endpoint()?];
    Ok(((qps, cqs), endpoints))
}

/// The QP that a refused `connect_with` gives back.
#[track_caller]
fn refused<P: Provider>(connected: Result<Qp<P>>, kind: ErrorKind) -> Check<Qp<P, Rc, Init>> {
    let Err(error) = connected else { return Err(failure("it has been connected")) };
    check_eq!(error.kind(), kind);
    error.recover().ok_or_else(|| failure("the QP is lost"))
}

/// Each end issues as many reads as the other serves. The numbers are powers of two, to which some
/// devices round.
pub(super) fn read_depths<P: Provider>(rig: &Rig<'_, P>) -> Check {
    const READS: u64 = 16;
    let ([a, b], [a_cq, b_cq]) = fresh(rig)?;
    let attr = rig.device.attr();
    skip_if(attr.max_qp_rd_atom.min(attr.max_qp_init_rd_atom) < 8, "the device has few reads")?;
    let depths = |issued, served| Tuning::default().max_reads(issued).max_reads_served(served);
    let [a, b] = connect_each(a, b, [&depths(2, 8), &depths(8, 2)])?;
    let mut ends = [
        End { connection: a.1, ..rig.end(a.0, a_cq)? },
        End { connection: b.1, ..rig.end(b.0, b_cq)? },
    ];
    for expected in [(2, 8), (8, 2)] {
        let [ours, theirs] = &mut ends;
        let held = query(rig.device, &ours.qp.kernel_object())?;
        let held = (held.reads_issued, held.reads_served);
        // The kernel's siw reports each of the two as the other.
        let is_siw = software_driver(rig.device.info()) == Some("siw");
        check!(held == expected || is_siw && (held.1, held.0) == expected, "it holds {held:?}");

        let bytes = pattern(expected.0.into(), READS as usize * 100);
        theirs.mr.write(0, &bytes);
        for id in 0..READS {
            let into = ours.mr.sge(id as usize * 100..id as usize * 100 + 100);
            ours.post(Request::read(id, &[into], theirs.mr.remote().offset(id * 100)))?;
        }
        (0..READS).try_for_each(|id| ours.expect(id, Opcode::Read).map(drop))?;
        holds(&ours.mr, 0, &bytes)?;
        ends.reverse();
    }
    Ok(())
}

/// A flow label and a traffic class reach the QP. So does a hop limit, which RoCE refuses.
pub(super) fn header<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let (([mut a, b], [a_cq, b_cq]), [of_a, of_b]) = routable(rig)?;
    let mut tuning = Tuning::default().flow_label(0xa_bcde).traffic_class(104);
    a = refused(
        a.connect_with(&of_b, &tuning.clone().flow_label(1 << 20)),
        ErrorKind::InvalidInput,
    )?;
    let limited = tuning.clone().hop_limit(5);
    match rig.device.port(rig.options.port)?.link_layer {
        LinkLayer::Ethernet => {
            a = refused(a.connect_with(&of_b, &limited), ErrorKind::Unsupported)?
        }
        _ => tuning = limited,
    }
    let (a, b) = (a.connect_with(&of_b, &tuning)?, b.connect(&of_a)?);
    let held = query(rig.device, &a.kernel_object())?;
    check_eq!((held.flow_label, held.traffic_class), (0xa_bcde, 104));
    check!(tuning.hop_limit.is_none_or(|limit| limit == held.hop_limit), "it holds {held:?}");
    exchange(&mut rig.end(a, a_cq)?, &mut rig.end(b, b_cq)?, 1, 5000).map(drop)
}

/// A route that is given whole is taken in place of the address in the peer's endpoint.
pub(super) fn whole<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let (([a, b], [a_cq, b_cq]), [of_a, mut of_b]) = routable(rig)?;
    let mut route = a.route_to(&of_b.address)?;
    route.global.iter_mut().for_each(|global| global.flow_label = 0x1_2345);
    of_b.address = Address { lid: 0, gid: None };

    let mut elsewhere = route;
    elsewhere.port += 1;
    let by = |route| Tuning::default().route(route);
    let a = refused(a.connect_with(&of_b, &by(elsewhere)), ErrorKind::InvalidInput)?;
    let (a, b) = (a.connect_with(&of_b, &by(route))?, b.connect(&of_a)?);
    check_eq!(query(rig.device, &a.kernel_object())?.flow_label, 0x1_2345);
    exchange(&mut rig.end(a, a_cq)?, &mut rig.end(b, b_cq)?, 1, 5000).map(drop)
}
