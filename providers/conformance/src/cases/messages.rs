//! Sends and receives bring the right bytes.
#![allow(unsafe_code)] // Registers memory of its own.

use std::ptr::NonNull;

use verbs_core::*;

use crate::quirks::software_driver;
use crate::rig::*;
use crate::verdict::*;

pub(super) fn payloads<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let (mut a, mut b) = rig.pair()?;
    for len in [1, 31, 32, 33, 64, 65, 1023, 4097, 65539, 0] {
        let done = exchange(&mut a, &mut b, len as u64, len)?;
        check_eq!((done.imm(), done.invalidated_rkey()), (None, None));
        exchange(&mut b, &mut a, !(len as u64), len)?;
    }
    b.receive(1, &[])?;
    a.post(Request::send(2, &[]))?;
    check_eq!(a.expect(2, Opcode::Send)?.byte_len(), None);
    b.expect_message(1, 0, &[]).map(drop)
}

pub(super) fn gather_and_scatter<P: Provider>(rig: &Rig<'_, P>) -> Check {
    skip_if(rig.device.attr().max_sge < 5, "the device takes fewer than 5 SGEs")?;
    let (mut a, mut b) = rig.pair_with(|qp| qp.send_sges(5).recv_sges(3))?;
    let bytes = pattern(1, 3000);
    let pieces = [0..1, 1..700, 700..700, 700..2999, 2999..3000];
    let from = pieces.map(|piece| a.stage(20_000 - 5 * piece.end, &bytes[piece]));
    b.receive(1, &[9000..9010, 100..2100, 5000..7000].map(|range| b.mr.sge(range)))?;
    a.post(Request::send(2, &from))?;
    a.expect(2, Opcode::Send)?;
    check_eq!(b.expect(1, Opcode::Recv)?.byte_len(), Some(3000));
    holds(&b.mr, 9000, &bytes[..10])?;
    holds(&b.mr, 100, &bytes[10..2010])?;
    holds(&b.mr, 5000, &[&bytes[2010..], &[0; 16]].concat())
}

pub(super) fn inline<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let (mut a, mut b) = rig.pair_with(|qp| qp.max_inline(80))?;
    for len in 0..=a.qp.caps().max_inline_data as usize {
        let (id, mut bytes) = (len as u64, pattern(len as u64, len));
        b.receive_at(id, 0..1024)?;
        let mut batch = a.qp.send_queue().batch();
        batch.send_inline(id, &bytes)?;
        bytes.fill(0);
        batch.ring()?;
        a.expect(id, Opcode::Send)?;
        b.expect_message(id, 0, &pattern(id, len))?;
    }
    Ok(())
}

pub(super) fn immediate<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let (mut a, mut b) = rig.pair()?;
    b.receive_at(1, 0..64)?;
    let from = a.stage(0, b"with a value");
    a.post(Request::send_with_imm(2, &from, 0x0102_0304)).or_skip()?;
    a.expect(2, Opcode::Send)?;
    let done = b.expect_message(1, 0, b"with a value")?;
    check_eq!((done.imm(), done.invalidated_rkey()), (Some(0x0102_0304), None));
    Ok(())
}

pub(super) fn unreliable<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let cqs = (rig.cq()?, rig.cq()?);
    let qp = |cq: &Cq<P>| rig.placed(rig.pd.uc_qp(cq.handle())).create().or_skip();
    let qps = qp(&cqs.0)?.connect_pair(qp(&cqs.1)?)?;
    let (mut a, mut b) = (rig.end(qps.0, cqs.0)?, rig.end(qps.1, cqs.1)?);
    exchange(&mut a, &mut b, 1, 5000)?;

    b.receive(2, &[])?;
    let from = a.stage(0, b"written");
    a.post(Request::write_with_imm(3, &from, b.mr.remote().offset(9000), 7))?;
    a.expect(3, Opcode::Write)?;
    check_eq!(b.expect(2, Opcode::RecvWriteWithImm)?.imm(), Some(7));
    check_eq!(a.post(Request::read(4, &[from], b.mr.remote())), Err(PostError::Unsupported));
    if software_driver(rig.device.info()) == Some("rxe") {
        let request = Request::send_with_invalidate(5, &from, 1);
        check_eq!(a.post(request), Err(PostError::Unsupported));
    }
    holds(&b.mr, 9000, b"written")
}

pub(super) fn own_memory<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let mut buffer = vec![0_u8; 5000];
    let (mut a, mut b) = rig.pair()?;
    let unaligned = NonNull::from(&mut buffer[3..]).cast();
    // SAFETY: the buffer outlives the region, and is not touched until that is dropped.
    let own = unsafe { rig.pd.register_mr(unaligned, 4990, Access::LOCAL_WRITE) }?;
    b.receive(1, &[own.sge(..)])?;
    let from = a.stage(0, &pattern(1, 4990));
    a.post(Request::send(2, &from))?;
    b.expect(1, Opcode::Recv)?;
    drop(own);
    check!(
        buffer == [&[0; 3][..], &pattern(1, 4990), &[0; 7]].concat(),
        "the buffer holds other bytes"
    );
    Ok(())
}

/// Every routine shows just what was asked for, and the same as the standard one.
pub(super) fn poll_variants<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let some =
        [WcFlags::empty(), WcFlags::BYTE_LEN, WcFlags::IMM, WcFlags::QP_NUM, WcFlags::STANDARD];
    for (flags, general) in some.into_iter().flat_map(|flags| [(flags, false), (flags, true)]) {
        let cq = rig.device.cq(8);
        let cq = if general { cq.general(flags) } else { cq.wc_flags(flags) }.create()?;
        let (mut a, mut b) = rig.pair_on(rig.cq()?, cq, &Tuning::default(), |qp| qp)?;
        b.receive_at(1, 0..64)?;
        let from = a.stage(0, b"seven b");
        a.post(Request::send(2, &from))?;
        let mut slots = [Slot::default(); 4];
        check_eq!(
            eventually("a completion", || Ok(
                Some(b.cq.poll_into(&mut slots)?).filter(|&n| n != 0)
            ))?,
            1
        );
        let done = slots[0].get()?;
        check_eq!((done.wr_id(), done.opcode(), done.imm()), (1, Opcode::Recv, None));
        check_eq!(done.byte_len(), flags.contains(WcFlags::BYTE_LEN).then_some(7));
        check_eq!(done.qp_num(), flags.contains(WcFlags::QP_NUM).then_some(b.qp.number()));
    }
    Ok(())
}

#[allow(unsafe_code)]
pub(super) fn inline_slices<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let (mut a, mut b) = rig.pair_with(|qp| qp.max_inline(32))?;
    let most = a.qp.caps().max_inline_data as usize;
    let bytes = pattern(1, most + 1);
    let post = |a: &mut End<P>, slices: &[&[u8]]| {
        // SAFETY: there is no address handle.
        unsafe { a.qp.send_queue().batch().post_inline(Request::send(1, &[]), slices) }
    };
    check_eq!(post(&mut a, &[&bytes[..most], &bytes[most..]]), Err(PostError::InlineTooLong));
    b.receive_at(2, 0..64)?;
    post(&mut a, &[&bytes[..3], &[], &bytes[3..20], &bytes[20..32]])?;
    a.expect(1, Opcode::Send)?;
    b.expect_message(2, 0, &bytes[..32]).map(drop)
}
