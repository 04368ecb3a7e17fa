//! One end of the connection: its queues, and waiting for the other.
#![allow(unsafe_code)] // Posts at the raw level. A region is touched only while no request names it.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use rdma_verbs::cm::Connection;
use rdma_verbs::kind::Rc;
use rdma_verbs::state::Init;
use rdma_verbs::*;

use crate::meeting::{PATIENCE, PeerLeft};
use crate::say;

/// An offer is an address, a key and a length, in network byte order. An answer is as long.
pub(super) const MESSAGE: usize = 16;

/// The kernel gives a connection the MTU of the client's port.
pub(super) fn mtu_advice(ours: Mtu) -> String {
    format!(
        "the server's port needs an MTU no smaller than the client's, and ours is {}",
        ours.bytes()
    )
}

/// All that an end needs but its QP.
pub(super) struct Kit {
    pub(super) pd: Pd,
    cq: Cq<fields::ByteLen>,
    channel: CompletionChannel,
    inbox: Mr,
}

impl Kit {
    pub(super) fn new(info: &DeviceInfo, port: u8) -> Result<(Self, Qp<Rc, Init>)> {
        let device = Device::open(info)?;
        let (pd, channel) = (device.alloc_pd()?, device.completion_channel()?);
        let cq = device.cq(16).fields().channel(&channel).create()?;
        let mut qp =
            pd.rc_qp(cq.handle()).port(port).send_depth(8).max_inline(MESSAGE as u32).create()?;
        let inbox = pd.alloc_mr(MESSAGE)?;
        // SAFETY: a region is touched only while no request names it.
        unsafe { qp.recv_queue().post(0, &[inbox.sge(..)]) }?;
        Ok((Self { pd, cq, channel, inbox }, qp))
    }
}

pub(super) struct End {
    pub(super) connection: Connection,
    qp: Qp,
    /// What to add to a failure that packets of the wrong length may have caused.
    pub(super) advice: String,
    pub(super) kit: Kit,
}

impl End {
    pub(super) fn new(kit: Kit, (qp, connection): (Qp, Connection)) -> Result<Self> {
        say!("connected to {} through {}", connection.peer_addr(), qp.device().name());
        let advice = match qp.device().is_iwarp() {
            true => String::new(),
            false => format!("; {}", mtu_advice(qp.device().port(qp.port())?.active_mtu)),
        };
        Ok(Self { connection, qp, advice, kit })
    }

    pub(super) fn device(&self) -> &Device {
        self.qp.device()
    }

    pub(super) fn send(&mut self, message: &[u8]) -> Result<()> {
        // SAFETY: the payload is inline.
        Ok(unsafe { self.qp.send_queue().post(Request::send(0, Payload::Inline(message))) }?)
    }

    /// Posts a read or a write, and waits for it.
    pub(super) fn finish(&mut self, request: Request<'_>) -> Result<()> {
        // SAFETY: a region is touched only while no request names it.
        unsafe { self.qp.send_queue().post(request) }?;
        let Some(done) = self.next()? else { bail!("{PeerLeft}{}", self.advice) };
        ensure!(!done.opcode().is_recv(), "the client spoke out of turn");
        Ok(())
    }

    /// The peer's next message, or `None` once it has hung up.
    pub(super) fn receive(&mut self) -> Result<Option<[u8; MESSAGE]>> {
        let Some(done) = self.next()? else { return Ok(None) };
        ensure!(done.byte_len() == Some(MESSAGE as u32), "the peer does not speak rping");
        let mut message = [0; MESSAGE];
        self.kit.inbox.read(0, &mut message);
        // SAFETY: a region is touched only while no request names it.
        unsafe { self.qp.recv_queue().post(0, &[self.kit.inbox.sge(..)]) }?;
        Ok(Some(message))
    }

    /// The next completion that is not a send's, or `None` once the connection has ended.
    fn next(&mut self) -> Result<Option<Completion<fields::ByteLen>>> {
        let (start, mut armed) = (Instant::now(), false);
        while start.elapsed() < PATIENCE {
            let mut found = None;
            self.kit.cq.poll(1, |entry| found = Some(entry.copied()))?;
            match found {
                Some(Ok(done)) if done.opcode() == Opcode::Send => {}
                Some(Ok(done)) => return Ok(Some(done)),
                Some(Err(failure)) if failure.status() == Status::Flushed => return Ok(None),
                Some(Err(failure)) => bail!("{failure}{}", self.advice),
                None if !armed => armed = self.kit.cq.arm().map(|()| true)?,
                None if self.kit.channel.wait(Some(Duration::from_millis(100)))?.is_some() => {
                    armed = false
                }
                None if self.connection.is_closed()? => return Ok(None),
                None => {}
            }
        }
        bail!("the other end has been silent for {PATIENCE:?}{}", self.advice)
    }
}
