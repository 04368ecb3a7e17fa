//! The safe level: every buffer comes back, once, and only when the device has finished with it.
#![forbid(unsafe_code)]

use std::sync::atomic::Ordering;

use verbs_core::fields::Standard;
use verbs_core::kind::{Kind, Rc};
use verbs_core::level::Safe;
use verbs_core::safe::{Buffer, Pool, Request};
use verbs_core::state::Ready;
use verbs_core::*;

use super::datagrams::{GRH, QKEY};
use crate::connect_locally;
use crate::packet::{self, DESTINATION, Ip};
use crate::rig::{Rig, eventually, holds, pattern};
use crate::verdict::*;

const DEPTH: usize = 8;
const BUFFERS: usize = 2 * DEPTH;
const CAPACITY: usize = 8192;

type SafeCq<P> = Cq<P, Standard, Safe>;
type Outcome = Result<Completion<Standard>, Failure>;

pub(super) struct End<P: Provider, K = Rc> {
    pub(super) qp: Qp<P, K, Ready, Safe>,
    cq: SafeCq<P>,
    pub(super) pool: Pool,
    _connection: Option<cm::Connection>,
}

fn cq<P: Provider>(rig: &Rig<'_, P>) -> Result<SafeCq<P>> {
    rig.device.cq(BUFFERS as u32).safe().create()
}

fn sized<P: Provider, K: Kind>(qp: QpBuilder<P, K, Safe>) -> QpBuilder<P, K, Safe> {
    qp.send_depth(DEPTH as u32).recv_depth(DEPTH as u32).max_inline(32)
}

pub(super) fn pair<P: Provider>(rig: &Rig<'_, P>) -> Check<[End<P>; 2]> {
    pair_with_sges(rig, 1)
}

pub(super) fn pair_with_sges<P: Provider>(rig: &Rig<'_, P>, sges: u32) -> Check<[End<P>; 2]> {
    let sized = |qp| sized(qp).send_sges(sges).recv_sges(sges);
    let cqs = [cq(rig)?, cq(rig)?];
    let [a, b] = cqs.each_ref().map(|cq| sized(rig.placed(rig.pd.rc_qp(cq.handle()))).create());
    let ([a, b], [a_cq, b_cq]) = (connect_locally(a.or_skip()?, b?, &Tuning::default())?, cqs);
    Ok([
        End { _connection: a.1, ..End::new(rig, a.0, a_cq)? },
        End { _connection: b.1, ..End::new(rig, b.0, b_cq)? },
    ])
}

impl<P: Provider, K: Kind> End<P, K> {
    fn new(rig: &Rig<'_, P>, qp: Qp<P, K, Ready, Safe>, cq: SafeCq<P>) -> Check<Self> {
        Ok(Self { qp, cq, pool: rig.pd.pool(BUFFERS, CAPACITY)?, _connection: None })
    }

    fn receive(&mut self, ids: impl IntoIterator<Item = u64>) -> Check {
        let mut batch = self.qp.recv_queue().batch();
        ids.into_iter().try_for_each(|id| Ok(batch.post(self.pool.take()?.with_wr_id(id))?))
    }

    pub(super) fn message(&mut self, id: u64, len: usize) -> Check<Buffer> {
        Ok(self.pool.copy(&pattern(id, len))?.with_wr_id(id))
    }

    pub(super) fn next(&mut self) -> Check<(Outcome, Buffer)> {
        eventually("a completion", || {
            let mut found = None;
            self.cq.poll(1, |outcome, buffer| found = Some((outcome.copied(), buffer)))?;
            Ok(found)
        })
    }

    #[track_caller]
    fn expect(&mut self, id: u64, opcode: Opcode) -> Check<Buffer> {
        let (outcome, buffer) = self.next()?;
        check_eq!(outcome.map(|wc| (wc.wr_id(), wc.opcode())), Ok((id, opcode)));
        Ok(buffer)
    }

    #[track_caller]
    pub(super) fn carry_out(
        &mut self,
        request: Request<'_>,
        id: u64,
        opcode: Opcode,
    ) -> Check<Buffer> {
        self.qp.send_queue().post(request).map_err(|refused| refused.error()).or_skip()?;
        self.expect(id, opcode)
    }
}

pub(super) fn messages<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let [mut a, mut b] = pair(rig)?;
    for (id, len) in (0..).zip([0, 1, 32, 1000, CAPACITY].repeat(DEPTH)) {
        b.receive([!id])?;
        let request = Request::send(a.message(id, len)?);
        let sent =
            a.carry_out(if len == 32 { request.inline() } else { request }, id, Opcode::Send)?;
        let received = b.expect(!id, Opcode::Recv)?;
        check!(*sent == pattern(id, len) && *received == *sent, "{len} bytes came as {received:?}");
    }
    check_eq!([a.pool.available(), b.pool.available()], [BUFFERS; 2]);
    Ok(())
}

pub(super) fn write_and_read<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let ([mut a, _b], theirs) = (pair(rig)?, rig.region()?);
    let write = Request::write(a.message(1, 3000)?, theirs.remote());
    let buffer = a.carry_out(write, 1, Opcode::Write)?;
    let read = Request::read(buffer, 2000, theirs.remote().offset(1000));
    let buffer = a.carry_out(read, 1, Opcode::Read)?;
    check!(*buffer == pattern(1, 3000)[1000..], "the read brought other bytes");
    holds(&theirs, 0, &pattern(1, 3000))
}

/// A request of no bytes must not touch the buffer that its slot in the ring named before.
pub(super) fn empty_requests<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let ([mut a, mut b], mut theirs) = (pair(rig)?, rig.region()?);
    let other = rig.region()?;
    theirs.write(0, &pattern(2, 64));
    let held = a.message(1, 64)?;
    let slots = a.qp.caps().max_send_wr.max(DEPTH as u32).next_power_of_two();
    let held = (0..=slots).try_fold(held, |buffer, _| {
        a.carry_out(Request::write(buffer, other.remote()), 1, Opcode::Write)
    })?;

    let read = Request::read(a.pool.take()?, 0, theirs.remote());
    let empty = a.carry_out(read, 0, Opcode::Read)?;
    check!(*held == pattern(1, 64), "a read of no bytes wrote to an earlier request's buffer");
    let empty = a.carry_out(Request::write(empty, theirs.remote()), 0, Opcode::Write)?;
    b.receive([3])?;
    a.carry_out(Request::send(empty), 0, Opcode::Send)?;
    check_eq!(b.expect(3, Opcode::Recv)?.len(), 0);
    holds(&theirs, 0, &pattern(2, 64))
}

/// The length of the write is not that of the receive's buffer, which it never touches.
pub(super) fn write_with_immediate<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let ([mut a, mut b], theirs) = (pair(rig)?, rig.region()?);
    b.qp.recv_queue().post(rig.pd.pool(1, 8)?.copy(b"stale")?)?;
    let write = Request::write_with_imm(a.message(1, 3000)?, theirs.remote(), 77);
    a.carry_out(write, 1, Opcode::Write)?;
    let (outcome, buffer) = b.next()?;
    check_eq!((outcome?.imm(), outcome?.byte_len(), buffer.len()), (Some(77), Some(3000), 0));
    Ok(())
}

pub(super) fn atomics<P: Provider>(rig: &Rig<'_, P>) -> Check {
    skip_if(rig.device.attr().atomics == AtomicCap::None, "the device has no atomics")?;
    let ([mut a, _b], words) = (pair(rig)?, rig.pd.alloc_atomics(2, Access::REMOTE_ATOMIC)?);
    // These read the same in either byte order.
    let [one, two, three] = [1, 2, 3].map(|byte| u64::from_ne_bytes([byte; 8]));
    words[1].store(one, Ordering::Relaxed);
    let add = Request::fetch_add(a.pool.take()?, words.remote(1), one);
    let old = a.carry_out(add, 0, Opcode::FetchAdd)?;
    check_eq!(&*old, [1; 8]);
    let swap = Request::compare_swap(old, words.remote(1), two, three);
    check_eq!(a.carry_out(swap, 0, Opcode::CompareSwap)?.to_vec(), [2; 8]);
    check_eq!([0, 1].map(|at| words[at].load(Ordering::Relaxed)), [0, three]);
    Ok(())
}

pub(super) fn refused<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let [mut a, mut b] = pair(rig)?;
    let refuse = |posted: Result<(), safe::Refused>, error, id| -> Check {
        let found = posted.map_err(|no| (no.error(), no.into_buffer().map(|it| it.wr_id())));
        check_eq!(found, Err((error, Some(id))));
        Ok(())
    };
    b.receive(0..DEPTH as u64)?;
    refuse(b.qp.recv_queue().post(b.pool.take()?.with_wr_id(99)), PostError::QueueFull, 99)?;
    for id in 0..DEPTH as u64 {
        let too_long = Request::send(a.message(98, CAPACITY)?).inline();
        refuse(a.qp.send_queue().post(too_long), PostError::InlineTooLong, 98)?;
        let request = Request::send(a.message(id, 8)?);
        a.qp.send_queue().post(request)?;
    }
    let one_more = Request::send(a.message(97, 8)?);
    refuse(a.qp.send_queue().post(one_more), PostError::QueueFull, 97)?;
    for id in 0..DEPTH as u64 {
        a.expect(id, Opcode::Send)?;
        check_eq!(b.expect(id, Opcode::Recv)?.to_vec(), pattern(id, 8));
    }
    Ok(())
}

pub(super) fn unsignaled<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let ([mut a, _b], theirs) = (pair(rig)?, rig.region()?);
    for silent in (0..DEPTH).cycle().take(3 * DEPTH) {
        let mut batch = a.qp.send_queue().batch();
        for _ in 0..silent {
            batch.post(Request::write(a.pool.copy(b"quiet")?, theirs.remote()).unsignaled())?;
        }
        batch.post(Request::write(a.pool.copy(b"loud")?.with_wr_id(5), theirs.remote()))?;
        batch.ring()?;
        check_eq!(a.pool.available(), BUFFERS - silent - 1);
        check_eq!(a.expect(5, Opcode::Write)?.to_vec(), b"loud");
        check_eq!(a.pool.available(), BUFFERS);
    }
    Ok(())
}

/// On iWARP, later requests may complete first. They must leave a read its buffer.
pub(super) fn overtaken_read<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let ([mut a, _b], mut theirs) = (pair(rig)?, rig.region()?);
    theirs.write(0, &pattern(1, CAPACITY));
    let read = |buffer| Request::read(buffer, CAPACITY, theirs.remote());
    // A buffer that was once offered unsignaled is like any other.
    let too_long = Request::send(a.message(1, CAPACITY)?).inline().unsignaled();
    let refused = a.qp.send_queue().post(too_long).err().and_then(|no| no.into_buffer());
    let buffer = refused.map_or_else(|| a.message(1, 0), Ok)?;
    let other = rig.region()?;
    let mut batch = a.qp.send_queue().batch();
    batch.post(read(buffer))?;
    batch.post(Request::write(a.pool.take()?, other.remote()).unsignaled())?;
    batch.post(Request::write(a.pool.take()?.with_wr_id(2), other.remote()))?;
    batch.ring()?;
    let mut buffers = [a.next()?.1, a.next()?.1];
    buffers.sort_by_key(Buffer::wr_id);
    check_eq!(buffers.each_ref().map(Buffer::wr_id), [1, 2]);
    check!(*buffers[0] == pattern(1, CAPACITY), "the read brought other bytes");

    let posted = a.qp.send_queue().post(read(a.pool.take()?).unsignaled());
    check_eq!(
        posted.err().map(|no| no.error()),
        rig.device.is_iwarp().then_some(PostError::Unsupported)
    );
    for (len, refused) in [(4095, false), (4096, rig.device.is_iwarp())] {
        let write = Request::write(a.message(3, len)?, other.remote()).unsignaled();
        let posted = a.qp.send_queue().post(write);
        check_eq!(posted.err().map(|no| no.error()), refused.then_some(PostError::Unsupported));
    }
    Ok(())
}

pub(super) fn flushed<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let [mut a, _b] = pair(rig)?;
    a.receive(0..DEPTH as u64)?;
    a.qp.flush()?;
    for id in 0..DEPTH as u64 {
        let (outcome, buffer) = a.next()?;
        let failure = outcome.err().map(|failure| (failure.wr_id(), failure.status()));
        check_eq!((failure, buffer.wr_id()), (Some((id, Status::Flushed)), id));
    }
    check_eq!(a.pool.available(), BUFFERS);
    Ok(())
}

/// A QP is dropped with receives posted, a completion queued and an unsignaled request unaccounted.
pub(super) fn dropped_qp<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let ([mut a, mut b], theirs) = (pair(rig)?, rig.region()?);
    a.receive(0..3)?;
    b.receive([7])?;
    let send = Request::send(a.message(1, 8)?);
    let write = Request::write(a.message(2, 8)?, theirs.remote());
    a.qp.send_queue().post(send)?;
    a.qp.send_queue().post(write.unsignaled())?;
    b.expect(7, Opcode::Recv)?;
    drop(a.qp);
    check_eq!(a.pool.available(), BUFFERS - 5);
    check_eq!(a.cq.poll(16, |_, _| ()), Ok(0));
    check_eq!(a.pool.available(), BUFFERS);
    // Its room in the CQ is free again too.
    drop(sized(rig.placed(rig.pd.rc_qp(a.cq.handle()))).create()?);
    Ok(())
}

pub(super) fn reset<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let [mut a, mut b] = pair(rig)?;
    for id in 0..3 {
        b.receive([id, 8, 9])?;
        let request = Request::send(a.message(id, 8)?);
        a.qp.send_queue().post(request)?;
        b.expect(id, Opcode::Recv)?;
        let first = a.qp.reset(&mut a.cq).or_skip()?;
        (a.qp, b.qp) = first.connect_pair(b.qp.reset(&mut b.cq)?)?;
        check_eq!([a.pool.available(), b.pool.available()], [BUFFERS; 2]);
    }
    Ok(())
}

pub(super) fn datagrams<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let end = || {
        let cq = cq(rig)?;
        let qp = sized(rig.placed(rig.pd.ud_qp(cq.handle(), QKEY))).create().or_skip()?;
        End::new(rig, qp.activate()?, cq)
    };
    let (mut a, mut b) = (end()?, end()?);
    let (route, qp_num) = (a.qp.route_to(&b.qp.endpoint()?.address)?, b.qp.number());
    for id in 0..3 * DEPTH as u64 {
        b.receive([id])?;
        let (message, ah) = (a.message(id, 100)?, rig.pd.create_ah(&route)?);
        a.qp.send_queue().post(Request::send(message).to(Destination {
            ah: &ah,
            qp_num,
            qkey: QKEY,
        }))?;
        drop(ah);
        a.expect(id, Opcode::Send)?;
        check_eq!(b.expect(id, Opcode::Recv)?[GRH..].to_vec(), pattern(id, 100));
    }
    let ah = rig.device.alloc_pd()?.create_ah(&route)?;
    let foreign = Request::send(a.pool.take()?).to(Destination { ah: &ah, qp_num, qkey: QKEY });
    check_eq!(a.qp.send_queue().post(foreign).map_err(|no| no.error()), Err(PostError::ForeignAh));
    Ok(())
}

pub(super) fn tso<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let (header, mss, len) = (packet::tso_header(Ip::V4), 1400, 8000_usize);
    let end = |max_tso_header| {
        let cq = cq(rig)?;
        let qp =
            sized(rig.pd.raw_packet_qp(cq.handle()).self_loopback()).max_tso_header(max_tso_header);
        End::new(rig, qp.create().or_skip()?.activate()?, cq)
    };
    let (mut a, mut b) = (end(header.len() as u16)?, end(0)?);
    let _flow = b.qp.add_flow(&FlowRule::to_mac(DESTINATION)).or_skip()?;
    let ids = 0..len.div_ceil(mss.into()) as u64;
    b.receive(ids.clone())?;
    let request = Request::tso(&header, mss, a.message(1, len)?);
    let payload = a.carry_out(request, 1, Opcode::Tso)?;
    let frames =
        ids.map(|id| Ok(b.expect(id, Opcode::Recv)?.to_vec())).collect::<Check<Vec<_>>>()?;
    // The headers are judged by the raw level's cases.
    let joined: Vec<u8> = frames.iter().flat_map(|frame| &frame[header.len()..]).copied().collect();
    check!(joined == *payload, "the segments do not add up to the payload");
    Ok(())
}

/// It would fail the QP, or worse name other memory under the same key.
pub(super) fn foreign_buffer<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let [mut a, mut b] = pair(rig)?;
    let other = rig.device.alloc_pd()?;
    let (mut pool, region) = (other.pool(1, 8)?, other.alloc_region(8, Access::empty())?);
    let refusals = [
        a.qp.send_queue().post(Request::send(pool.copy(b"foreign")?)).map_err(|it| it.error()),
        b.qp.recv_queue().post(pool.take()?).map_err(|it| it.error()),
        (a.qp.send_queue().post(Request::send(a.pool.take()?).with_parts(&[region.part(..)])))
            .map_err(|it| it.error()),
    ];
    check_eq!(refusals, [Err(PostError::ForeignBuffer); 3]);
    b.receive([2])?;
    let message = a.message(1, 8)?;
    a.carry_out(Request::send(message), 1, Opcode::Send)?;
    b.expect(2, Opcode::Recv).map(drop)
}
