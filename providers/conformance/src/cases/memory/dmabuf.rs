//! A region in a dma-buf, on the most capable transport that the device has.

use std::os::fd::OwnedFd;

use rustix::param::page_size;
use verbs_core::kind::Kind;
use verbs_core::*;

use crate::cases::datagrams::{self, GRH, QKEY};
use crate::cases::srd;
use crate::exporter::{self, HEAP, View};
use crate::rig::*;
use crate::verdict::*;

/// The largest page that Linux has.
const PAGE: usize = 64 << 10;
const WHOLE: usize = 4 * PAGE;
/// The region is this part of the dma-buf. It neither starts nor ends with a page.
const OFFSET: usize = PAGE + 100;
const SIZE: usize = PAGE + 5000;
/// A message fits in a datagram, and its place in the region lies in two pages.
const MESSAGE: usize = 200;
const PLACE: usize = 2 * PAGE - OFFSET - MESSAGE / 2;

/// Where the dma-bufs come from, and the most rights that the device gives them.
#[derive(Clone, Copy)]
struct Supply {
    export: fn(usize) -> std::io::Result<OwnedFd>,
    access: Access,
}

impl Supply {
    /// Without a heap it offers a stand-in, so that a device which takes no dma-buf still says so.
    fn find<P: Provider>(rig: &Rig<'_, P>) -> Check<Self> {
        let lack = exporter::from_heap(WHOLE).err();
        let export = if lack.is_none() { exporter::from_heap } else { exporter::stand_in };
        let dmabuf = export(WHOLE)?;
        let mut access = Access::LOCAL_WRITE;
        let least = rig.pd.register_dmabuf(dmabuf, 0, WHOLE, access);
        if let (Some(lack), Err(refusal)) = (lack, &least) {
            let why = format!("this machine has no dma-buf to give: {HEAP}: {lack}");
            skip_if(refusal.kind() == ErrorKind::InvalidInput, &why)?;
        }
        drop(least.or_skip()?);
        // Some devices let peers only read, or do nothing at all.
        for right in [Access::REMOTE_READ, Access::REMOTE_WRITE] {
            if unless_skipped(rig.pd.alloc_mr_with(1, right).or_skip())?.is_some() {
                access |= right;
            }
        }
        Ok(Self { export, access })
    }
}

pub(crate) fn dmabuf<P: Provider>(rig: &Rig<'_, P>) -> Check {
    let supply = Supply::find(rig)?;
    refusals(rig, supply)?;
    if let Some((a, b)) = unless_skipped(rig.pair())? {
        return Link { a, b, ah: None, header: 0 }.use_each_iova(rig, supply);
    }
    if let Some(srd::Pair { a, b, ah }) = unless_skipped(srd::pair(rig))? {
        return Link { a, b, ah: Some(ah), header: 0 }.use_each_iova(rig, supply);
    }
    let (a, b) = (datagrams::end(rig)?, datagrams::end(rig)?);
    let (ah, access) = (Some(datagrams::way(rig, &a, &b)?), Access::LOCAL_WRITE);
    Link { a, b, ah, header: GRH }.use_each_iova(rig, Supply { access, ..supply })
}

fn refusals<P: Provider>(rig: &Rig<'_, P>, supply: Supply) -> Check {
    let dmabuf = (supply.export)(WHOLE)?;
    let refusal = |offset, size, access| {
        rig.pd.register_dmabuf(&dmabuf, offset, size, access).err().map(|error| error.kind())
    };
    check_eq!(refusal(1, WHOLE, supply.access), Some(ErrorKind::InvalidInput));
    check_eq!(refusal(u64::MAX, 2, supply.access), Some(ErrorKind::InvalidInput));
    check_eq!(refusal(0, WHOLE, Access::BIND_WINDOWS), Some(ErrorKind::Unsupported));
    check_eq!(refusal(0, WHOLE, Access::RELAXED_ORDERING), None);
    Ok(())
}

/// Requests go from `a` to `b`.
struct Link<P: Provider, K> {
    a: End<P, K>,
    b: End<P, K>,
    ah: Option<Ah>,
    /// How many bytes come before a message in its receive buffer.
    header: usize,
}

impl<P: Provider, K: Kind> Link<P, K> {
    fn use_each_iova(&mut self, rig: &Rig<'_, P>, supply: Supply) -> Check {
        let skew = (OFFSET % page_size()) as u64;
        // The last is out of step with any larger pages that the exporter has.
        for iova in [None, Some(skew), Some(0x7654_3210_0000 + page_size() as u64 + skew)] {
            let dmabuf = (supply.export)(WHOLE)?;
            let mut view = View::new(&dmabuf, WHOLE)?;
            // Each call takes the only descriptor, and closes it.
            let mr = match iova {
                None => rig.pd.register_dmabuf(dmabuf, OFFSET as u64, SIZE, supply.access),
                Some(iova) => {
                    rig.pd.mr(SIZE, supply.access).iova(iova).register_dmabuf(dmabuf, OFFSET as u64)
                }
            }?;
            let first = iova.unwrap_or(OFFSET as u64);
            check_eq!((mr.as_ptr(), mr.remote().addr, mr.sge(9..).addr), (None, first, first + 9));
            self.by_local_key(&mr, &mut view)?;
            self.by_remote_key(&mr, &mut view, supply.access)?;

            // Pages that the region failed to keep would go to the next dma-buf.
            let last = view.contents();
            drop(view);
            View::new((supply.export)(WHOLE)?, WHOLE)?.fill(&[0xff; WHOLE]);
            self.send_from(&mr, &last)?;
        }
        Ok(())
    }

    fn by_local_key(&mut self, mr: &Mr, view: &mut View) -> Check {
        let mut whole = pattern(1, WHOLE);
        view.fill(&whole);
        self.send_from(mr, &whole)?;

        let message = pattern(2, MESSAGE);
        let from = self.a.stage(0, &message);
        self.send(from, mr.sge(PLACE - self.header..PLACE + MESSAGE))?;
        let (found, at) = (view.contents(), OFFSET + PLACE);
        whole[at - self.header..at].copy_from_slice(&found[at - self.header..at]);
        whole[at..][..MESSAGE].copy_from_slice(&message);
        check!(found == whole, "the exporter does not see the message, and that alone");
        Ok(())
    }

    fn by_remote_key(&mut self, mr: &Mr, view: &mut View, access: Access) -> Check {
        let mut whole = pattern(3, WHOLE);
        view.fill(&whole);
        if access.contains(Access::REMOTE_READ) {
            self.carry_out(Request::read(1, &[self.a.mr.sge(..SIZE)], mr.remote()), Opcode::Read)?;
            holds(&self.a.mr, 0, &whole[OFFSET..][..SIZE])?;
        }
        if access.contains(Access::REMOTE_WRITE) {
            let bytes = pattern(4, SIZE);
            let from = self.a.stage(0, &bytes);
            self.carry_out(Request::write(1, &from, mr.remote()), Opcode::Write)?;
            whole[OFFSET..][..SIZE].copy_from_slice(&bytes);
            // A write may complete before it has landed.
            eventually("the write alone", || Ok((view.contents() == whole).then_some(())))?;
        }
        Ok(())
    }

    /// Sends a message out of the region, whose dma-buf must hold `whole`.
    fn send_from(&mut self, mr: &Mr, whole: &[u8]) -> Check {
        self.send(mr.sge(PLACE..PLACE + MESSAGE), self.b.mr.sge(..self.header + MESSAGE))?;
        holds(&self.b.mr, self.header, &whole[OFFSET + PLACE..][..MESSAGE])
    }

    fn send(&mut self, from: Sge, into: Sge) -> Check {
        self.b.receive(2, &[into])?;
        self.carry_out(Request::send(1, &from), Opcode::Send)?;
        check_eq!(self.b.expect(2, Opcode::Recv)?.byte_len(), Some(into.len));
        Ok(())
    }

    /// The request's id must be 1.
    fn carry_out(&mut self, request: Request<'_>, opcode: Opcode) -> Check {
        let qp_num = self.b.qp.number();
        self.a.post(match &self.ah {
            Some(ah) => request.to(Destination { ah, qp_num, qkey: QKEY }),
            None => request,
        })?;
        self.a.expect(1, opcode).map(drop)
    }
}
