//! Scalable reliable datagrams, whose requests complete in any order.
//!
//! A device that has these has no connections, so its queues are also put to the test here.

use std::ops::Range;
use std::thread;

use verbs_core::kind::{Datagram, Kind, Unconnected};
use verbs_core::*;

use super::datagrams::{INLINE, QKEY};
use crate::rig::*;
use crate::verdict::*;

/// A kind goes by its name, so this is the vendor's.
#[derive(Debug)]
pub(super) enum Srd {}

impl Kind for Srd {
    const TYPE: QpType = QpType::Driver("SRD");
}

impl Unconnected for Srd {}
impl Datagram for Srd {}

fn builder<P: Provider, L: level::Level>(
    rig: &Rig<'_, P>,
    cq: CqHandle<P, L>,
) -> QpBuilder<P, Srd, L> {
    rig.placed(rig.pd.datagram_qp(cq, QKEY)).max_inline(INLINE).send_sges(2).recv_sges(2)
}

/// Two QPs, and the way from either to the other.
pub(super) struct Pair<P: Provider> {
    pub(super) a: End<P, Srd>,
    pub(super) b: End<P, Srd>,
    pub(super) ah: Ah,
}

pub(super) fn pair<P: Provider>(rig: &Rig<'_, P>) -> Check<Pair<P>> {
    pair_on(rig, rig.cq()?)
}

/// `cq` is the second one's.
fn pair_on<P: Provider>(rig: &Rig<'_, P>, cq: Cq<P>) -> Check<Pair<P>> {
    let end = |cq: Cq<P>| rig.end(builder(rig, cq.handle()).create().or_skip()?.activate()?, cq);
    let (a, b) = (end(rig.cq()?)?, end(cq)?);
    let ah = rig.pd.create_ah(&a.qp.route_to(&b.qp.endpoint()?.address)?)?;
    Ok(Pair { a, b, ah })
}

fn to<'a>(ah: &'a Ah, qp: &QpHandle) -> Destination<'a> {
    Destination { ah, qp_num: qp.number(), qkey: QKEY }
}

impl<P: Provider> Pair<P> {
    fn post(&mut self, request: Request<'_>) -> Result<(), PostError> {
        self.a.post(request.to(to(&self.ah, &self.b.qp)))
    }

    #[track_caller]
    fn exchange(&mut self, id: u64) -> Check {
        self.b.receive_at(!id, 0..64)?;
        self.post(Request::send(id, Payload::Inline(&id.to_le_bytes())))?;
        self.a.expect(id, Opcode::Send)?;
        self.b.expect_message(!id, 0, &id.to_le_bytes()).map(drop)
    }
}

/// The next completions must be successes with these ids, each once, in any order.
#[track_caller]
fn expect_each<P: Provider>(cq: &mut Cq<P>, ids: Range<u64>) -> Check<Vec<Done>> {
    let mut done = ids.clone().map(|_| Ok(next(cq)??)).collect::<Check<Vec<_>>>()?;
    done.sort_by_key(Done::wr_id);
    check_eq!(Vec::from_iter(done.iter().map(Done::wr_id)), Vec::from_iter(ids));
    Ok(done)
}

pub(super) fn messages<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let mut pair = pair(rig)?;
    let longest = rig.device.port(rig.options.port)?.max_msg_size as usize;
    for (id, len) in (0..).zip((0..=40).chain([1000, longest]).cycle().take(200)) {
        let (bytes, cut) = (pattern(id, len), len / 3);
        let whole = pair.a.stage(0, &bytes);
        let parts = [pair.a.mr.sge(..cut), pair.a.mr.sge(cut..len)];
        let payload = match id % 3 {
            0 if len <= INLINE as usize => Payload::Inline(&bytes),
            1 => Payload::from(&parts),
            _ => Payload::from(&whole),
        };
        // The second buffer is longer than some devices can say.
        pair.b.receive(id, &[pair.b.mr.sge(..7), pair.b.mr.sge(7..7 + (1 << 16))])?;
        let imm = (id % 2 == 0).then_some(0x0102_0300 + id as u32);
        let with_imm = |imm| Request::send_with_imm(id, payload, imm);
        pair.post(imm.map_or(Request::send(id, payload), with_imm))?;
        pair.a.expect(id, Opcode::Send)?;
        let done = pair.b.expect_message(id, 0, &bytes)?;
        check_eq!((done.src_qp(), done.imm()), (Some(pair.a.qp.number()), imm));
    }
    Ok(())
}

/// Each receive says which message it holds, and each id comes back once.
pub(super) fn any_order<P: Provider>(rig: &Rig<'_, P>) -> Check {
    #![allow(unsafe_code)]
    let Pair { mut a, mut b, ah } = pair(rig)?;
    for ids in (0..20).map(|round| round * 50..round * 50 + 50) {
        let place = |id: u64| id as usize % 50 * 8;
        ids.clone().try_for_each(|id| b.receive_at(id, place(id)..place(id) + 8))?;
        let mut batch = a.qp.send_queue().batch();
        for id in ids.clone() {
            let bytes = id.to_le_bytes();
            let request = Request::send_with_imm(id, Payload::Inline(&bytes), id as u32);
            // SAFETY: the payload is inline, and the handle outlives the completions.
            unsafe { batch.post(request.to(to(&ah, &b.qp))) }?;
        }
        batch.ring()?;
        expect_each(&mut a.cq, ids.clone())?;
        let mut arrived = Vec::new();
        for done in expect_each(&mut b.cq, ids.clone())? {
            let sent = u64::from(done.imm().unwrap_or(!0));
            holds(&b.mr, place(done.wr_id()), &sent.to_le_bytes())?;
            arrived.push(sent);
        }
        arrived.sort_unstable();
        check_eq!(arrived, Vec::from_iter(ids));
    }
    Ok(())
}

pub(super) fn write_and_read<P: Provider>(rig: &Rig<'_, P>) -> Check {
    // More than a packet, and than 16 bits can say.
    const LEN: usize = 70_000;
    let (mut pair, bytes) = (pair(rig)?, pattern(1, LEN));
    let place = pair.b.mr.remote().offset(100);
    pair.b.mr.write(100, &bytes);
    pair.post(Request::read(1, &[pair.a.mr.sge(8..8 + LEN)], place)).or_skip()?;
    check_eq!(pair.a.expect(1, Opcode::Read)?.byte_len(), Some(LEN as u32));
    holds(&pair.a.mr, 8, &bytes)?;

    let from = pair.a.stage(0, &pattern(2, LEN));
    pair.post(Request::write(2, &from, place)).or_skip()?;
    pair.a.expect(2, Opcode::Write)?;
    holds(&pair.b.mr, 100, &pattern(2, LEN))?;

    let from = pair.a.stage(0, &pattern(3, LEN));
    pair.b.receive(4, &[])?;
    pair.post(Request::write_with_imm(3, &from, place, 77))?;
    pair.a.expect(3, Opcode::Write)?;
    let done = pair.b.expect(4, Opcode::RecvWriteWithImm)?;
    check_eq!((done.byte_len(), done.imm()), (Some(LEN as u32), Some(77)));
    holds(&pair.b.mr, 100, &pattern(3, LEN))
}

fn retrying<P: Provider>(rig: &Rig<'_, P>, rnr_retries: u8) -> Check<Pair<P>> {
    let (Pair { mut a, b, ah }, mut tuning) = (pair(rig)?, Tuning::default());
    tuning.rnr_retries = rnr_retries;
    a.qp = builder(rig, a.cq.handle()).create()?.activate_with(&tuning).or_skip()?;
    Ok(Pair { a, b, ah })
}

pub(super) fn late_receive<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let mut pair = retrying(rig, 7)?;
    pair.post(Request::send(1, Payload::Inline(b"patient")))?;
    expect_quiet(&mut pair.a.cq)?;
    pair.b.receive_at(2, 0..64)?;
    pair.a.expect(1, Opcode::Send)?;
    pair.b.expect_message(2, 0, b"patient").map(drop)
}

pub(super) fn receiver_never_ready<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let mut pair = retrying(rig, 1)?;
    pair.post(Request::send(1, &[]))?;
    pair.a.expect_failure(1, &[Status::RnrRetriesExceeded])?;
    pair.exchange(2)
}

/// What goes wrong at the peer fails one request, and leaves the QP working.
pub(super) fn remote_faults<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let mut pair = pair(rig)?;
    let idle = builder(rig, pair.b.cq.handle()).create()?;
    pair.a.post(Request::send(1, &[]).to(to(&pair.ah, &idle)))?;
    pair.a.expect_failure(1, &[Status::NoRemoteQp])?;
    pair.exchange(2)?;

    let mut private = rig.pd.alloc_mr(4096)?;
    private.write(0, &[0xaa; 16]);
    pair.post(Request::read(3, &[pair.a.mr.sge(..16)], private.remote())).or_skip()?;
    pair.a.expect_failure(3, &[Status::RemoteAccess])?;
    holds(&pair.a.mr, 0, &[0; 16])?;
    pair.exchange(4)
}

pub(super) fn local_fault<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let mut pair = pair(rig)?;
    pair.b.receive_at(1, 0..64)?;
    let from = pair.a.stage(0, b"secret");
    pair.post(Request::send(2, &Sge { lkey: from.lkey ^ 0x40_0000, ..from }))?;
    pair.a.expect_failure(2, &[Status::LocalProtection])?;
    holds(&pair.b.mr, 0, &[0; 6])?;
    pair.b.qp.flush()?;
    pair.b.expect_failure(1, &[Status::Flushed])
}

/// A refused request leaves no trace.
pub(super) fn refused<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let mut pair = pair(rig)?;
    check!(!pair.a.qp.caps().in_order, "the QP promises an order");
    let (word, place) = (pair.a.mr.sge(..8), pair.b.mr.remote());
    check_eq!(pair.post(Request::send(1, &word).unsignaled()), Err(PostError::Unsupported));
    check_eq!(pair.post(Request::fetch_add(1, &word, place, 1)), Err(PostError::Unsupported));
    check_eq!(pair.post(Request::send(1, &[word; 40])), Err(PostError::TooManySges));
    check_eq!(pair.a.post(Request::send(1, &word)), Err(PostError::WrongDestination));
    let beyond = Destination { qp_num: pair.b.qp.number() | 1 << 23, ..to(&pair.ah, &pair.b.qp) };
    check_eq!(pair.a.post(Request::send(1, &word).to(beyond)), Err(PostError::WrongDestination));
    pair.exchange(2)
}

pub(super) fn full_queues<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let mut pair = pair(rig)?;
    let depth = u64::from(pair.a.qp.caps().max_send_wr);
    check_eq!(u64::from(pair.b.qp.caps().max_recv_wr), depth);
    for _ in 0..3 {
        (0..depth).try_for_each(|id| pair.b.receive_at(id, 0..8))?;
        check_eq!(pair.b.receive_at(!0, 0..8), Err(PostError::QueueFull));
        (0..depth).try_for_each(|id| pair.post(Request::send(id, &[])))?;
        check_eq!(pair.post(Request::send(!0, &[])), Err(PostError::QueueFull));
        expect_each(&mut pair.a.cq, 0..depth)?;
        expect_each(&mut pair.b.cq, 0..depth)?;
        // The next round starts elsewhere in the rings.
        pair.exchange(7)?;
    }
    Ok(())
}

/// One event for each arming, for more rounds than a sequence number has values.
pub(super) fn events<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let mut channel = rig.device.completion_channel().or_skip()?;
    let mut pair = pair_on(rig, rig.device.cq(16).channel(&channel).create().or_skip()?)?;
    for round in 0..6 {
        pair.b.cq.arm()?;
        check_eq!(channel.try_next()?, None);
        pair.b.receive_at(round, 0..8)?;
        pair.post(Request::send(round, &[]))?;
        check_eq!(channel.wait(Some(PATIENCE))?, Some(pair.b.cq.id()));
        pair.b.expect(round, Opcode::Recv)?;
        pair.a.expect(round, Opcode::Send)?;

        pair.exchange(99)?;
        check_eq!(channel.wait(Some(QUIET / 4))?, None);
    }
    Ok(())
}

/// A dropped QP's completions vanish from among another's, and do not haunt its heir.
pub(super) fn queued_completions<P: Provider>(rig: &Rig<'_, P>) -> Check {
    #![allow(unsafe_code)]
    let Pair { mut a, mut b, ah } = pair(rig)?;
    let another = |cq: &Cq<P>| builder(rig, cq.handle()).create()?.activate();
    let target = to(&ah, &b.qp);
    let send = |qp: &mut Qp<P, Srd>, id| {
        // SAFETY: there is no payload, and the handle outlives the requests.
        unsafe { qp.send_queue().post(Request::send(id, &[]).to(target)) }
    };
    // Enough rounds to take the CQ round its rings.
    for round in 0..24 {
        // These complete on whichever of the CQ's rings the others do.
        let mut leavers = [another(&a.cq)?, another(&a.cq)?, another(&a.cq)?];
        (0..61).try_for_each(|id| b.receive_at(id, 0..8))?;
        for id in 0..15 {
            leavers.iter_mut().try_for_each(|qp| send(qp, 1000 + id))?;
            send(&mut a.qp, id)?;
        }
        expect_each(&mut b.cq, 0..60)?;
        thread::sleep(QUIET / 8);
        drop(leavers);
        // Before and after the poll that lets the numbers go.
        let early = (round % 2 == 0).then(|| another(&a.cq)).transpose()?;
        check_eq!(a.cq.poll(0, |_| ()), Ok(0));
        let mut heir = early.map_or_else(|| another(&a.cq), Ok)?;
        send(&mut heir, 15)?;
        expect_each(&mut a.cq, 0..16)?;
        b.expect(60, Opcode::Recv)?;
    }
    expect_quiet(&mut a.cq)
}

pub(super) fn reset<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let mut pair = pair(rig)?;
    for round in 0..3 {
        // Into an odd lap of the ring, with completions queued and a receive that is never filled.
        (0..70).try_for_each(|id| pair.exchange(id))?;
        (1..=2).try_for_each(|id| pair.b.receive_at(id, 0..8))?;
        pair.post(Request::send(round, &[]))?;
        thread::sleep(QUIET / 4);
        pair.a.qp = pair.a.qp.reset(&mut pair.a.cq)?.activate()?;
        pair.b.qp = pair.b.qp.reset(&mut pair.b.cq)?.activate()?;
    }
    pair.exchange(9)
}

/// One thread posts, and another polls.
pub(super) fn threads<P: Provider>(rig: &Rig<'_, P>) -> Check {
    #![allow(unsafe_code)]
    const COUNT: u64 = 2000;
    let Pair { a, mut b, ah } = retrying(rig, 7)?;
    let (End { qp, mut cq, .. }, target) = (a, to(&ah, &b.qp));
    let (mut sends, _receives) = qp.split();
    thread::scope(|scope| {
        let poller = scope.spawn(move || expect_each(&mut cq, 0..COUNT));
        for id in 0..COUNT {
            b.receive_at(id, 0..8)?;
            eventually("room", || {
                // SAFETY: there is no payload, and the handle outlives the requests.
                match unsafe { sends.post(Request::send(id, &[]).to(target)) } {
                    Err(PostError::QueueFull) => Ok(None),
                    posted => Ok(Some(posted?)),
                }
            })?;
            if id % 40 == 39 {
                expect_each(&mut b.cq, id - 39..id + 1)?;
            }
        }
        poller.join().map_err(|_| failure("the poller panicked"))?.map(drop)
    })
}

/// At the safe level, each buffer comes back with its own completion.
pub(super) fn owned<P: Provider>(rig: &Rig<'_, P>) -> Check {
    const DEPTH: usize = 24;
    let (mut cq, mut pool) = (rig.device.cq(128).safe().create()?, rig.pd.pool(2 * DEPTH, 64)?);
    let qp = builder(rig, cq.handle()).send_depth(DEPTH as u32).recv_depth(DEPTH as u32);
    let mut qp = qp.create().or_skip()?.activate()?;
    let ah = rig.pd.create_ah(&qp.route_to(&qp.endpoint()?.address)?)?;
    let target = to(&ah, &qp);
    for _ in 0..10 {
        for id in 0..DEPTH as u64 {
            qp.recv_queue().post(pool.take()?)?;
            let message = pool.copy(&pattern(id, 50))?.with_wr_id(id);
            qp.send_queue().post(safe::Request::send_with_imm(message, id as u32).to(target))?;
        }
        let mut back = Vec::new();
        eventually("every buffer", || {
            cq.poll(16, |outcome, buffer| back.push((outcome.copied(), buffer)))?;
            Ok((back.len() == 2 * DEPTH).then_some(()))
        })?;
        for (outcome, buffer) in back {
            let id = outcome?.imm().map_or(buffer.wr_id(), u64::from);
            check!(*buffer == pattern(id, 50), "{buffer:?} does not hold message {id}");
        }
    }
    check_eq!(pool.available(), 2 * DEPTH);
    Ok(())
}

pub(super) fn futures<P: Provider>(rig: &Rig<'_, P>) -> Check {
    super::futures::among_datagrams::<P, Srd>(rig, 0, |cq| rig.pd.datagram_qp(cq, QKEY))
}
