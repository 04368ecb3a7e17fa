//! Raw packets, checksums, TSO, timestamps and inline receive.

use std::thread;
use std::time::Instant;

use verbs_core::fields::{ByteLen, Timestamp};
use verbs_core::kind::RawPacket;
use verbs_core::*;

use super::datagrams;
use crate::packet::{self, DESTINATION, Ip};
use crate::rig::*;
use crate::verdict::*;

/// Each frame's buffer.
const FRAME: usize = 2048;

/// A raw packet QP that sends, and one that receives what it sends.
struct Wire<P: Provider> {
    _flow: Flow,
    a: End<P, RawPacket>,
    b: End<P, RawPacket>,
}

impl<P: Provider> Wire<P> {
    fn new(rig: &Rig<'_, P>, max_tso_header: u16) -> Check<Self> {
        let end = |max_tso_header| {
            let cq = rig.cq()?;
            let qp = rig
                .pd
                .raw_packet_qp(cq.handle())
                .self_loopback()
                .send_sges(3)
                .max_inline(128)
                .max_tso_header(max_tso_header);
            rig.end(qp.create().or_skip()?.activate()?, cq)
        };
        let (a, b) = (end(max_tso_header)?, end(0)?);
        Ok(Self { _flow: b.qp.add_flow(&FlowRule::to_mac(DESTINATION)).or_skip()?, a, b })
    }

    /// Posts `request`, and gives the `count` frames that it leads to.
    fn carry(
        &mut self,
        request: Request<'_>,
        opcode: Opcode,
        count: usize,
    ) -> Check<Vec<(Vec<u8>, Done)>> {
        let Self { a, b, .. } = self;
        (0..count).try_for_each(|id| b.receive_at(id as u64, id * FRAME..(id + 1) * FRAME))?;
        a.post(request)?;
        a.expect(request.wr_id, opcode)?;
        let frame = |id| {
            let done = b.expect(id as u64, Opcode::Recv)?;
            Ok((bytes_at(&b.mr, id * FRAME, done.byte_len().unwrap_or(0) as usize), done))
        };
        (0..count).map(frame).collect()
    }

    fn carry_one(&mut self, request: Request<'_>) -> Check<(Vec<u8>, Done)> {
        Ok(self.carry(request, Opcode::Send, 1)?.remove(0))
    }
}

pub(super) fn raw_frames<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let mut wire = Wire::new(rig, 0)?;
    let frame = packet::frame(Ip::V4, &pattern(1, 60));
    let whole = [wire.a.stage(0, &frame)];
    let pieces = [0..3, 3..16, 16..frame.len()].map(|range| wire.a.mr.sge(range));
    for payload in [Payload::Gather(&whole), Payload::Gather(&pieces), Payload::Inline(&frame)] {
        check_eq!(&wire.carry_one(Request::send(1, payload))?.0, &frame);
    }
    check_eq!(
        wire.a.post(Request::send(1, Payload::Inline(&frame[..5]))),
        Err(PostError::FrameTooShort)
    );

    wire.b.receive_at(2, 0..FRAME)?;
    wire.a
        .post(Request::send(3, Payload::Inline(&[&[2, 0, 0, 0, 0, 0x99], &frame[6..]].concat())))?;
    wire.a.expect(3, Opcode::Send)?;
    expect_quiet(&mut wire.b.cq)
}

pub(super) fn raw_checksums<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let mut wire = Wire::new(rig, 0)?;
    skip_if(!wire.a.qp.caps().checksum, "raw packet QPs have no checksum offload")?;
    for ip in [Ip::V4, Ip::V6] {
        let right = packet::frame(ip, &pattern(1, 333));
        let blank = packet::without_checksums(ip, right.clone());
        let from = wire.a.stage(0, &blank);
        let (found, done) = wire.carry_one(Request::send(1, &from).with_checksum())?;
        check!(found == right, "the checksums of an {ip:?} frame were not filled in");
        check_eq!(done.checksum_ok(), ip == Ip::V4);
        let (found, done) = wire.carry_one(Request::send(1, &from))?;
        check!(
            found == blank && !done.checksum_ok(),
            "a frame with bad checksums was mended or vouched for"
        );
    }
    Ok(())
}

/// As IP over InfiniBand sends them: a 4-byte header, and then the packet.
pub(super) fn datagram_checksums<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let (mut a, mut b) = (datagrams::end(rig)?, datagrams::end(rig)?);
    let ah = datagrams::way(rig, &a, &b)?;
    let to = Destination { ah: &ah, qp_num: b.qp.number(), qkey: datagrams::QKEY };
    let right = packet::frame(Ip::V4, &pattern(1, 100));
    let blank = packet::without_checksums(Ip::V4, right.clone());
    let [right, blank] = [right, blank].map(|frame| [&[8, 0, 0, 0], &frame[14..]].concat());
    let from = a.stage(0, &blank);
    if !a.qp.caps().checksum {
        check_eq!(
            a.post(Request::send(1, &from).to(to).with_checksum()),
            Err(PostError::NoChecksumOffload)
        );
        return skip_if(true, "UD QPs have no checksum offload on this port");
    }
    for (request, bytes, ok) in [
        (Request::send(1, &from).with_checksum(), &right, true),
        (Request::send(1, &from), &blank, false),
    ] {
        b.receive_at(2, 0..1024)?;
        a.post(request.to(to))?;
        check_eq!(datagrams::expect_datagram(&mut b, 2, bytes)?.checksum_ok(), ok);
    }
    Ok(())
}

fn tso<P: Provider>(rig: &Rig<'_, P>, ip: Ip) -> Check {
    let header = packet::tso_header(ip);
    let mut wire = Wire::new(rig, header.len() as u16)?;
    // Enough sends for a header to reach every place in the ring.
    for (id, (len, mss)) in [(20_000, 1400), (2800, 1400), (100, 1400), (3001, 1000)]
        .into_iter()
        .cycle()
        .take(160)
        .enumerate()
    {
        let payload = pattern(id as u64, len);
        wire.a.stage(0, &payload);
        let pieces = [0..77, 77..len].map(|range| wire.a.mr.sge(range));
        let frames = wire.carry(
            Request::tso(1, &header, mss, &pieces),
            Opcode::Tso,
            len.div_ceil(mss.into()),
        )?;
        let frames: Vec<_> = frames.into_iter().map(|(frame, _)| frame).collect();
        if let Err(fault) = packet::judge_segments(ip, &payload, mss, &frames) {
            return Err(failure(fault));
        }
    }
    Ok(())
}

pub(super) fn tso_ipv4<P: Provider>(rig: &Rig<'_, P>) -> Check {
    tso(rig, Ip::V4)
}

pub(super) fn tso_ipv6<P: Provider>(rig: &Rig<'_, P>) -> Check {
    tso(rig, Ip::V6)
}

pub(super) fn tso_limits<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let header = packet::tso_header(Ip::V4);
    let mut wire = Wire::new(rig, header.len() as u16)?;
    let limits = wire.a.qp.caps().tso.ok_or_else(|| failure("the QP does not admit to TSO"))?;
    let (payload, long_header) =
        ([wire.a.mr.sge(..100)], vec![0; usize::from(limits.max_header) + 1]);
    let too_long = [Sge { len: limits.max_payload + 1, ..payload[0] }];
    for (request, error) in [
        (Request::tso(1, &long_header, 1000, &payload), PostError::TsoHeaderTooLong),
        (Request::tso(1, &header[..10], 1000, &payload), PostError::FrameTooShort),
        (Request::tso(1, &header, 0, &payload), PostError::ZeroMss),
        (Request::tso(1, &header, 1000, &too_long), PostError::TsoPayloadTooLong),
    ] {
        check_eq!(wire.a.post(request), Err(error));
    }
    check_eq!(wire.b.post(Request::tso(1, &header, 1000, &payload)), Err(PostError::NoTso));
    wire.carry(Request::tso(2, &header, 1000, &payload), Opcode::Tso, 1).map(drop)
}

pub(super) fn timestamps<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let cq = rig.device.cq(16).fields::<(ByteLen, Timestamp)>().create().or_skip()?;
    let clock = rig.device.clock()?;
    let (mut a, mut b) = rig.pair_on(rig.cq()?, cq, &Tuning::default(), |qp| qp)?;
    let (host, before) = (Instant::now(), clock.now().or_skip()?);
    let first = exchange(&mut a, &mut b, 1, 8)?.timestamp().unwrap_or(0);
    thread::sleep(QUIET);
    let second = exchange(&mut a, &mut b, 2, 8)?.timestamp().unwrap_or(0);
    let after = clock.now()?;
    let [first, second, after] = [first, second, after].map(|ticks| clock.between(before, ticks));
    check!(
        first <= second && second <= after,
        "the stamps {first:?} and {second:?} are not within {after:?}"
    );
    // Loose bounds, which catch a wrong unit and not a busy machine.
    check!(
        second - first >= QUIET / 2,
        "the clock counted {:?} in a pause of {QUIET:?}",
        second - first
    );
    check!(
        after <= 2 * host.elapsed() + PATIENCE,
        "the clock counted {after:?} in {:?}",
        host.elapsed()
    );
    Ok(())
}

pub(super) fn inline_receive<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let Some(options) = rig.options.inline_receive else {
        return skip_if(true, "the device has no inline receive");
    };
    let shape = |qp: QpBuilder<P, _>| qp.recv_depth(4).recv_sges(2).options(options(64));
    drop(shape(rig.rc_qp(rig.cq()?.handle())).create().or_skip()?);
    let (mut a, mut b) = rig.pair_with(shape)?;
    for len in 0..=80 {
        let (id, bytes) = (len as u64, pattern(len as u64, len));
        b.mr.write(0, &[0; 300]);
        b.receive(id, &[b.mr.sge(200..210), b.mr.sge(..100)])?;
        let from = a.stage(0, &bytes);
        a.post(Request::send_with_imm(id, &from, 5))?;
        a.expect(id, Opcode::Send)?;
        let done = b.expect(id, Opcode::Recv)?;
        check_eq!((done.byte_len(), done.imm()), (Some(len as u32), Some(5)));
        let (head, rest) = bytes.split_at(len.min(10));
        holds(&b.mr, 200, &[head, &[0; 8]].concat())?;
        holds(&b.mr, 0, &[rest, &[0; 8]].concat())?;
        // A shorter list, over what a message left in the slot.
        exchange(&mut a, &mut b, 1000 + id, 80 - len)?;
    }
    b.mr.write(0, &[0; 32]);
    b.receive_at(1, 0..8)?;
    let from = a.stage(0, &[0xaa; 16]);
    a.post(Request::send(2, &from))?;
    b.expect_failure(1, &[Status::LocalLength])?;
    holds(&b.mr, 8, &[0; 24])
}
