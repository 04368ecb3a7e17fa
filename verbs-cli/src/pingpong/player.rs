//! One end of the game.
#![allow(unsafe_code)] // Posts at the raw level.

use std::{hint, thread};

use anyhow::{Result, bail, ensure};
use rdma_verbs::kind::Kind;
use rdma_verbs::*;

use super::Args;
use super::script::Script;
use crate::meeting::PeerLeft;

pub(super) const QKEY: u32 = 0x1111_1111;
/// The room for a global routing header at the start of a datagram's buffer.
const GRH: usize = 40;
/// What an inbox holds before a message of zeroes, which could otherwise pass without arriving.
const UNWRITTEN: u8 = 0xff;

/// All that an end needs but its QP.
pub(super) struct Kit {
    pub(super) pd: Pd,
    pub(super) cq: Cq<WcFlags>,
    channel: Option<CompletionChannel>,
    outbox: Mr,
    inbox: Mr,
    size: usize,
    /// Where the message starts in the inbox.
    offset: usize,
    is_local: bool,
}

impl Kit {
    pub(super) fn new(device: &Device, args: &Args) -> Result<Self> {
        let mut flags = WcFlags::BYTE_LEN;
        flags.set(WcFlags::TIMESTAMP, args.timestamps);
        let channel = args.events.then(|| device.completion_channel()).transpose()?;
        let cq = device.cq(args.rx_depth + 1).wc_flags(flags);
        let cq = if let Some(channel) = &channel { cq.channel(channel) } else { cq }.create()?;
        let (pd, size, offset) = (device.alloc_pd()?, args.size(), if args.ud { GRH } else { 0 });
        // A region cannot be empty, though a message can.
        let (outbox, mut inbox) = (pd.alloc_mr(size + 1)?, pd.alloc_mr(offset + size + 1)?);
        if args.num_qp.is_some() {
            inbox.write(offset, &vec![UNWRITTEN; size]);
        }
        Ok(Self { pd, cq, channel, outbox, inbox, size, offset, is_local: !args.is_remote() })
    }

    pub(super) fn post_receive(&self, queue: &mut RecvQueue) -> Result<()> {
        // SAFETY: the inbox is read only between a completion and the next post.
        Ok(unsafe { queue.post(0, &[self.inbox.sge(..)]) }?)
    }
}

pub(super) struct Player<K> {
    _connection: Option<cm::Connection>,
    qp: Qp<K>,
    kit: Kit,
    peer: Option<(Ah, u32)>,
    sending: bool,
    armed: bool,
    arrived: Option<Completion<WcFlags>>,
    script: Script,
    scratch: [Vec<u8>; 2],
}

impl<K: Kind> Player<K> {
    pub(super) fn new(qp: Qp<K>, kit: Kit) -> Self {
        let scratch = [(); 2].map(|()| vec![0; kit.size]);
        Self {
            _connection: None,
            qp,
            kit,
            peer: None,
            sending: false,
            armed: false,
            arrived: None,
            script: Script::Server { lags: false },
            scratch,
        }
    }

    pub(super) fn poll_variant(&self) -> String {
        self.kit.cq.variant().to_string()
    }

    pub(super) fn following(self, script: Script) -> Self {
        Self { script, ..self }
    }

    pub(super) fn keeping(self, connection: Option<cm::Connection>) -> Self {
        Self { _connection: connection, ..self }
    }

    pub(super) fn addressing(self, ah: Ah, qp_num: u32) -> Self {
        Self { peer: Some((ah, qp_num)), ..self }
    }

    /// Sends a message, and says when by `clock`.
    pub(super) fn send(&mut self, message: u64, clock: Option<&Clock>) -> Result<Option<u64>> {
        self.settle()?;
        self.script.outgoing(message, &mut self.scratch[0]);
        self.kit.outbox.write(0, &self.scratch[0]);
        let from = self.kit.outbox.sge(..self.kit.size);
        let mut request = Request::send(message, &from);
        if let Some((ah, qp_num)) = &self.peer {
            request = request.to(Destination { ah, qp_num: *qp_num, qkey: QKEY });
        }
        let now = clock.map(Clock::now).transpose()?;
        // SAFETY: the outbox is written only once the send has completed, and `peer` stays.
        unsafe { self.qp.send_queue().post(request) }?;
        self.sending = true;
        Ok(now)
    }

    /// Waits for a message, checks every byte, and gives its timestamp.
    pub(super) fn receive(&mut self, message: u64) -> Result<Option<u64>> {
        let done = self.wait(|player| player.arrived.take())?;
        let Kit { size, offset, .. } = self.kit;
        let len = (done.byte_len().unwrap_or(0) as usize).saturating_sub(offset);
        ensure!(
            len == size,
            "message {message} has {len} bytes, not {size}; give both ends the same -s"
        );

        let [expected, found] = &mut self.scratch;
        self.kit.inbox.read(offset, found);
        if let Some(at) = self.script.first_wrong(message, found, expected) {
            bail!("message {message} is corrupt from byte {at}");
        }
        if matches!(self.script, Script::Zeroes) {
            found.fill(UNWRITTEN);
            self.kit.inbox.write(offset, found);
        }
        self.kit.post_receive(self.qp.recv_queue())?;
        Ok(done.timestamp())
    }

    /// Waits for the latest send to complete.
    pub(super) fn settle(&mut self) -> Result<()> {
        self.wait(|player| (!player.sending).then_some(()))
    }

    fn wait<T>(&mut self, mut ready: impl FnMut(&mut Self) -> Option<T>) -> Result<T> {
        loop {
            if let Some(found) = ready(self) {
                return Ok(found);
            }
            if self.poll()? {
                continue;
            }
            match &mut self.kit.channel {
                // A simulated or software device may need this very CPU.
                None if self.kit.is_local => thread::yield_now(),
                None => hint::spin_loop(),
                // Poll once more after arming, for what arrived just before.
                Some(_) if !self.armed => self.armed = self.kit.cq.arm().map(|()| true)?,
                Some(channel) => self.armed = channel.wait(None)?.is_none(),
            }
        }
    }

    /// Takes one completion, if there is one. Later ones may be flushes by a peer that is done.
    fn poll(&mut self) -> Result<bool> {
        let mut found = None;
        self.kit.cq.poll(1, |entry| found = Some(entry.copied()))?;
        match found {
            // iWARP flushes our queues when the peer closes its end.
            Some(Err(failure)) if failure.status() == Status::Flushed => bail!(PeerLeft),
            Some(Err(failure)) => return Err(failure.into()),
            Some(Ok(done)) if done.opcode().is_recv() => self.arrived = Some(done),
            Some(Ok(_)) => self.sending = false,
            None => return Ok(false),
        }
        Ok(true)
    }
}
