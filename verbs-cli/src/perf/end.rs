//! One end of the connection: its queues, its memory, and waiting for the other.
#![allow(unsafe_code)] // Posts at the raw level. The regions outlive the QP, and are only copied.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use rdma_verbs::*;

use super::link::{INLINE, Link, Unlinked};
use super::plan::{Operation, Plan};
use crate::meeting::PeerLeft;
use crate::place::Site;

/// A card answers within this many empty polls. Software needs the CPU to do so.
const SPINS: u32 = 500;
const PATIENCE: Duration = Duration::from_secs(60);

/// What an end has before it is connected.
pub(super) struct Kit {
    cq: Cq<()>,
    /// The pattern, which requests send and the peer reads.
    outbox: Mr,
    /// Where everything arrives.
    inbox: Mr,
    depth: u64,
}

/// The peer's outbox and inbox.
pub(super) type Boxes = [Remote; 2];

/// Never 0, which is what an inbox is cleared to.
pub(super) fn pattern(size: usize) -> Vec<u8> {
    (1..=251).cycle().take(size).collect()
}

impl Kit {
    pub(super) fn new(site: &Site, plan: &Plan) -> Result<(Self, Unlinked)> {
        let (device, size) = (site.device(), plan.largest());
        // Two windows of sends may be unanswered, and then the message that ends a trial.
        let (pd, sends, receives) =
            (device.alloc_pd()?, plan.depth as u32, 2 * plan.depth as u32 + 2);
        let cq = device.cq(sends + receives).fields().create()?;
        // Some devices lack reads or writes, and refuse a region that is open to those.
        let open_to = |operation, access| match plan.trials().any(|it| it.operation == operation) {
            true => access,
            false => Access::LOCAL_WRITE,
        };
        let mut outbox = pd.alloc_mr_with(size, open_to(Operation::Read, Access::REMOTE_READ))?;
        outbox.write(0, &pattern(size));
        let inbox = pd.alloc_mr_with(size, open_to(Operation::Write, Access::REMOTE_WRITE))?;
        let mut qp = Unlinked::new(&pd, &cq.handle(), site, [sends, receives])?;
        // SAFETY: the regions outlive the QP, and no reference points into them.
        (0..receives).try_for_each(|_| unsafe { qp.recv_queue().post(0, &[inbox.sge(..)]) })?;
        Ok((Self { cq, outbox, inbox, depth: plan.depth }, qp))
    }

    pub(super) fn boxes(&self) -> Boxes {
        [self.outbox.remote(), self.inbox.remote()]
    }
}

pub(super) struct End {
    link: Link,
    kit: Kit,
    peer: Boxes,
    /// Whether the peer has left. Dropping it tells the peer that we have.
    has_left: Box<dyn Fn() -> bool + Send>,
    /// A copy of the outbox's first bytes, as many as go inline.
    inline: Vec<u8>,
    /// Requests that have not completed.
    pub(super) under_way: u64,
    /// Messages that have arrived, and that no trial has counted yet.
    pub(super) arrived: u64,
}

impl End {
    pub(super) fn new(
        link: Link,
        kit: Kit,
        peer: Boxes,
        has_left: impl Fn() -> bool + Send + 'static,
    ) -> Self {
        let (inline, has_left) =
            (pattern(link.caps().max_inline_data.min(INLINE[0]) as usize), Box::new(has_left));
        Self { link, kit, peer, has_left, inline, under_way: 0, arrived: 0 }
    }

    pub(super) fn depth(&self) -> u64 {
        self.kit.depth
    }

    /// Whether messages, and the bytes of each, arrive in order.
    pub(super) fn in_order(&self) -> bool {
        matches!(self.link, Link::Rc { .. })
    }

    /// Posts as many of `most` requests as there is room for, with one doorbell, and says how many.
    pub(super) fn post_some(
        &mut self,
        operation: Operation,
        size: usize,
        most: u64,
    ) -> Result<u64> {
        let (from, into) = ([self.kit.outbox.sge(..size)], [self.kit.inbox.sge(..size)]);
        let payload = match self.inline.get(..size) {
            Some([]) => Payload::Gather(&[]),
            // efa, the one device without order, takes only sends inline.
            Some(bytes) if self.in_order() || operation == Operation::Send => {
                Payload::Inline(bytes)
            }
            _ => Payload::Gather(&from),
        };
        let request = match operation {
            Operation::Send => Request::send(0, payload),
            Operation::Write => Request::write(0, payload, self.peer[1]),
            Operation::NoticedWrite => Request::write_with_imm(0, payload, self.peer[1], 0),
            Operation::Read => Request::read(0, &into, self.peer[0]),
        };
        // SAFETY: the regions outlive the QP, and no reference points into them.
        let posted =
            unsafe { self.link.repeat(request, most.min(self.kit.depth - self.under_way)) }?;
        self.under_way += posted;
        Ok(posted)
    }

    pub(super) fn post(&mut self, operation: Operation, size: usize) -> Result<()> {
        self.until(|end| Ok(end.post_some(operation, size, 1)? == 1))
    }

    /// Sends an empty message, which arrives after all that was posted before it.
    pub(super) fn signal(&mut self) -> Result<()> {
        self.until(|end| Ok(end.in_order() || end.under_way == 0))?;
        self.post(Operation::Send, 0)
    }

    /// Waits for the peer's next message.
    pub(super) fn receive(&mut self) -> Result<()> {
        self.until(|end| Ok(end.arrived != 0))?;
        self.arrived -= 1;
        Ok(())
    }

    /// Polls until `done` says so, and gives up on a peer that is silent.
    pub(super) fn until(&mut self, done: impl FnMut(&mut Self) -> Result<bool>) -> Result<()> {
        self.wait(Some(PATIENCE), done)
    }

    pub(super) fn wait(
        &mut self,
        patience: Option<Duration>,
        mut done: impl FnMut(&mut Self) -> Result<bool>,
    ) -> Result<()> {
        let (mut idle, mut silent_since) = (0_u32, None);
        while !done(self)? {
            if self.poll()? != 0 {
                (idle, silent_since) = (0, None);
                continue;
            }
            idle = idle.wrapping_add(1);
            if idle > SPINS {
                thread::yield_now();
            }
            if idle.is_multiple_of(2 * SPINS) {
                ensure!(!(self.has_left)(), PeerLeft);
                let silence = silent_since.get_or_insert_with(Instant::now).elapsed();
                if let Some(patience) = patience.filter(|&patience| silence > patience) {
                    bail!("the other end has been silent for {patience:?}");
                }
            }
        }
        Ok(())
    }

    /// Counts what has completed, and replaces each receive.
    fn poll(&mut self) -> Result<usize> {
        let (mut received, mut failure) = (0, None);
        let polled = self.kit.cq.poll(32, |entry| match entry {
            Ok(done) if done.opcode().is_recv() => received += 1,
            Ok(_) => self.under_way -= 1,
            Err(failed) => _ = failure.get_or_insert(failed),
        })?;
        match failure {
            // iWARP flushes our queues when the peer closes its end.
            Some(failure) if failure.status() == Status::Flushed => bail!(PeerLeft),
            Some(failure) if failure.status() == Status::RetriesExceeded && (self.has_left)() => {
                bail!(PeerLeft)
            }
            Some(failure) => return Err(failure.into()),
            None if received == 0 => return Ok(polled),
            None => self.arrived += received,
        }
        let (mut batch, whole) = (self.link.recv_queue().batch(), [self.kit.inbox.sge(..)]);
        // SAFETY: the regions outlive the QP, and no reference points into them.
        (0..received).try_for_each(|_| unsafe { batch.post(0, &whole) })?;
        Ok(polled)
    }

    /// Sets the last byte of what a message of `size` bytes sends.
    pub(super) fn mark(&mut self, size: usize, mark: u8) {
        self.kit.outbox.write(size - 1, &[mark]);
        self.inline.get_mut(size - 1).into_iter().for_each(|last| *last = mark);
    }

    /// The last byte of the latest message of `size` bytes.
    pub(super) fn mark_received(&self, size: usize) -> u8 {
        let mut mark = [0];
        self.kit.inbox.read(size - 1, &mut mark);
        mark[0]
    }

    /// Checks that the inbox starts with `arrived` bytes of the pattern, and undoes a trial of
    /// `size` bytes.
    pub(super) fn check_and_clear(&mut self, arrived: usize, size: usize) -> Result<()> {
        let (expected, mut found) = (pattern(size), vec![0; size]);
        self.kit.inbox.read(0, &mut found);
        ensure!(
            found[..arrived] == expected[..arrived],
            "a message of {size} bytes arrived damaged"
        );
        found.fill(0);
        self.kit.inbox.write(0, &found);
        self.mark(size, expected[size - 1]);
        Ok(())
    }
}
