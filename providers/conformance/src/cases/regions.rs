//! Safe requests that name parts of regions.
#![forbid(unsafe_code)]

use std::sync::Arc;

use verbs_core::safe::{Region, Request};
use verbs_core::*;

use super::owned::{pair, pair_with_sges};
use crate::rig::{Rig, holds, pattern};
use crate::verdict::*;

const SIZE: usize = 96 << 10;

/// One source feeds two QPs, and is read back into memory that the caller has handed over.
pub(super) fn one_sided<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let ([mut a, _b], [mut c, _d], theirs) = (pair(rig)?, pair(rig)?, rig.region()?);
    let source = rig.pd.read_only_region(Arc::<[u8]>::from(pattern(1, SIZE)), Access::empty())?;
    for (end, start) in [(&mut a, 0), (&mut c, SIZE / 2)] {
        let write = Request::write(end.pool.take()?, theirs.remote().offset(start as u64));
        end.carry_out(write.with_parts(&[source.part(start..start + SIZE / 2)]), 0, Opcode::Write)?;
    }
    let copy = rig.pd.region(vec![0_u8; SIZE + 2], Access::empty())?;
    for end in [&mut c, &mut a] {
        let read = Request::read(end.pool.take()?, 0, theirs.remote());
        end.carry_out(read.with_parts(&[copy.part(1..=SIZE)]), 0, Opcode::Read)?;
    }
    let expected = [&[0], source.as_slice().unwrap_or_default(), &[0]].concat();
    check!(copy.into_memory::<Vec<u8>>()? == expected, "the read brought other bytes");

    let read = Request::read(a.pool.take()?, 0, theirs.remote());
    let refused = a.qp.send_queue().post(read.with_parts(&[source.part(..8)]));
    check_eq!(refused.map_err(|it| it.error()), Err(PostError::ReadOnly));
    Ok(())
}

/// A header from a buffer and two parts arrive in a buffer and two other parts.
pub(super) fn messages<P: Provider>(rig: &Rig<'_, P>) -> Check {
    // A device with too few says so only if it has the kind of QP at all.
    let [mut a, mut b] = pair_with_sges(rig, rig.device.attr().max_sge.min(3))?;
    skip_if(rig.device.attr().max_sge < 3, "the device takes fewer than 3 SGEs")?;
    let source = rig.pd.read_only_region(pattern(1, SIZE), Access::empty())?;
    let inbox = rig.pd.alloc_region(SIZE, Access::empty())?;
    let (header, body) = (pattern(2, 16), pattern(1, SIZE));
    for sent in [5, 16] {
        let parts = [inbox.part(9000..10_000), inbox.part(..9000)];
        let room = b.message(7, 16)?;
        b.qp.recv_queue().batch().post_with_parts(room, &parts)?;
        let parts = [source.part(..3000), source.part(3000..5000)];
        let parts = if sent == 16 { &parts[..] } else { &[] };
        let message = Request::send(a.message(2, sent)?).with_parts(parts);
        a.carry_out(message, 2, Opcode::Send)?;
        let (outcome, buffer) = b.next()?;
        let len = sent as u32 + if sent == 16 { 5000 } else { 0 };
        check_eq!(outcome.map(|wc| (wc.wr_id(), wc.byte_len())), Ok((7, Some(len))));
        check_eq!(&buffer[..], &header[..sent]);
    }
    holds(&inbox, 9000, &body[..1000])?;
    holds(&inbox, 0, &body[1000..5000])?;
    let too_many = [source.part(..1); safe::Part::MOST + 1];
    let refused = a.qp.send_queue().post(Request::send(a.pool.take()?).with_parts(&too_many));
    check_eq!(refused.map_err(|it| it.error()), Err(PostError::TooManySges));
    Ok(())
}

/// A region is lent and given back only while no request and no peer can write to it.
pub(super) fn lending<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let ([mut a, _b], mut theirs) = (pair(rig)?, rig.region()?);
    theirs.write(0, &pattern(1, 64));
    let mut region = rig.pd.region(vec![9_u8; 64], Access::empty())?;
    check_eq!(region.as_mut_slice().map(|bytes| bytes[0]), Some(9));
    let read = Request::read(a.pool.take()?, 0, theirs.remote());
    a.qp.send_queue().post(read.with_parts(&[region.part(..)]))?;
    check!(
        region.as_mut_slice().is_none() && region.as_slice().is_none(),
        "it is lent while in use"
    );
    let Err(busy) = region.into_memory::<Vec<u8>>() else {
        return Err(failure("it is given back in use"));
    };
    check_eq!(busy.kind(), ErrorKind::Busy);
    let mut region: Region = busy.recover().ok_or_else(|| failure("the region is lost"))?;
    a.next()?.0?;
    check_eq!(region.as_mut_slice().map(|bytes| bytes.to_vec()), Some(pattern(1, 64)));

    // The request outlives the region.
    let read = Request::read(a.pool.take()?, 0, theirs.remote());
    a.qp.send_queue().post(read.with_parts(&[region.part(..)]))?;
    drop(region);
    a.next()?.0?;
    let mut open = rig.pd.alloc_region(64, Access::REMOTE_WRITE)?;
    check!(open.as_mut_slice().is_none(), "it is lent while peers may write to it");
    Ok(())
}

/// A region of another PD is written and read through an alias, which keeps it in use.
pub(super) fn alias<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let ([mut a, _b], other_pd) = (pair(rig)?, rig.device.alloc_pd()?);
    let source = other_pd.read_only_region(pattern(1, SIZE), Access::empty())?;
    let mut target = other_pd.region(vec![0_u8; SIZE], Access::empty())?;
    let refused = rig.pd.alias(&source, Access::REMOTE_WRITE).map(drop);
    check_eq!(refused.map_err(|error| error.kind()), Err(ErrorKind::InvalidInput));
    let from = rig.pd.alias(&source, Access::empty())?;
    let to = rig.pd.alias(&target, Access::REMOTE_WRITE | Access::REMOTE_READ)?;
    drop(source);

    let write = Request::write(a.pool.take()?, to.remote());
    a.carry_out(write.with_parts(&[from.part(..)]), 0, Opcode::Write)?;
    // On iWARP only a read shows that the write has arrived.
    let read = Request::read(a.pool.take()?, 1, to.remote());
    a.carry_out(read, 0, Opcode::Read)?;
    let read = Request::read(a.pool.take()?, 0, to.remote());
    let refused = a.qp.send_queue().post(read.with_parts(&[from.part(..8)]));
    check_eq!(refused.map_err(|it| it.error()), Err(PostError::ReadOnly));
    check!(target.as_mut_slice().is_none(), "it is lent while a peer can write to it");
    drop(to);
    check!(target.into_memory::<Vec<u8>>()? == pattern(1, SIZE), "other bytes arrived");
    Ok(())
}
