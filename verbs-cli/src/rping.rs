//! `verbs rping`, in the protocol of librdmacm's `rping`.
//!
//! For each ping the client offers a buffer of text, which the server reads, and then an empty
//! one, to which the server writes the text back. The server answers each offer when it is done.
#![allow(unsafe_code)] // Posts at the raw level. A region is touched only while no request names it.

use std::net::SocketAddr;
use std::process::ExitCode;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::value_parser;
use rdma_verbs::cm::{self, Connection, Params};
use rdma_verbs::kind::Rc;
use rdma_verbs::state::Init;
use rdma_verbs::*;

use crate::{Usage, hosts, say, size};

/// An offer is an address, a key and a length, in network byte order. An answer is as long.
const MESSAGE: usize = 16;
const MAX_SIZE: u32 = 64 << 10;
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("role").required(true))]
pub(crate) struct Args {
    /// Serve one client, at this local address or at any
    #[arg(long, value_name = "ADDRESS", num_args = 0..=1, default_missing_value = hosts::ANYWHERE, group = "role")]
    listen: Option<String>,
    /// Be the client of the server at this address
    #[arg(group = "role")]
    address: Option<String>,
    /// The server's port
    #[arg(short, long, default_value_t = 7174)]
    port: u16,
    /// How many pings the client sends [default: 10], or the fewest that the server expects
    #[arg(short = 'n', short_alias = 'C', long, alias = "iters", value_parser = value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// The bytes in the client's buffers, up to 64K
    #[arg(short, short_alias = 'S', long, value_name = "BYTES", default_value_t = 64, value_parser = size::within(1, MAX_SIZE))]
    size: u32,
}

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    let host = args.listen.as_ref().or(args.address.as_ref()).context("no address")?;
    let addresses = hosts::addresses(host, args.port).ok().filter(|found| !found.is_empty());
    let addresses =
        addresses.ok_or_else(|| Usage(format!("{host:?} is not an address or a known host")))?;
    if args.listen.is_some() {
        let served = serve(at_any(&addresses, cm::Listener::bind)?)?;
        let expected = args.count.unwrap_or(1);
        ensure!(served >= expected, "the client left after {served} of {expected} pings");
        say!("{served} pings served");
    } else {
        let count = args.count.unwrap_or(10);
        let target = at_any(&addresses, |server| cm::resolve(server, Duration::from_secs(10)))?;
        ping(target, count, args.size as usize)?;
        say!("{count} pings verified");
    }
    Ok(ExitCode::SUCCESS)
}

/// Tries each of a host's addresses, of which an RDMA device may serve only some. The error is that
/// of the first.
fn at_any<T>(
    addresses: &[SocketAddr],
    attempt: impl Fn(SocketAddr) -> Result<T, Error>,
) -> Result<T> {
    let mut first_error = None;
    for &address in addresses {
        match attempt(address) {
            Ok(found) => return Ok(found),
            Err(error) => _ = first_error.get_or_insert(error),
        }
    }
    Err(first_error.context("the host has no address")?.into())
}

fn ping(target: cm::Target, count: u64, size: usize) -> Result<()> {
    let (kit, qp) = Kit::new(target.device(), target.port())?;
    let mut source = kit.pd.alloc_mr_with(size, Access::REMOTE_READ)?;
    let mut sink = kit.pd.alloc_mr_with(size, Access::REMOTE_WRITE)?;
    let mut end = End::new(kit, target.connect(qp, &Params::default())?)?;
    if end.qp.device().is_iwarp() {
        // An siw server overlooks a message that arrives before its accept has returned.
        thread::sleep(Duration::from_millis(50));
    }
    let mut found = vec![0; size];
    for ping in 0..count {
        // The stock server writes back a C string.
        let letters = (b'A'..=b'z').cycle().skip(ping as usize % 58);
        let text = format!("rdma-ping-{ping}: ").into_bytes().into_iter().chain(letters);
        let text: Vec<u8> = text.take(size - 1).chain([0]).collect();
        source.write(0, &text);
        sink.write(0, &vec![0xff; size]);
        for Remote { addr, rkey } in [source.remote(), sink.remote()] {
            end.send(
                &[&addr.to_be_bytes()[..], &rkey.to_be_bytes(), &(size as u32).to_be_bytes()]
                    .concat(),
            )?;
            end.receive()?.context("the server hung up")?;
        }
        sink.read(0, &mut found);
        ensure!(found == text, "ping {ping} came back as {}", found.escape_ascii());
    }
    Ok(end.connection.disconnect()?)
}

fn serve(listener: cm::Listener) -> Result<u64> {
    say!("listening at {}", listener.local_addr()?);
    let incoming = listener.wait(None)?.context("no request came")?;
    let (kit, qp) = Kit::new(incoming.device(), incoming.port())?;
    let buffer = kit.pd.alloc_mr(MAX_SIZE as usize)?;
    let mut end = End::new(kit, incoming.accept(qp, &Params::default())?)?;
    let mut served = 0;
    while let Some(offer) = end.receive()? {
        let (source, len) = decode(offer)?;
        end.finish(Request::read(0, &[buffer.sge(..len)], source))?;
        end.send(&[0; MESSAGE])?;
        let (sink, room) =
            decode(end.receive()?.context("the client hung up in the middle of a ping")?)?;
        end.finish(Request::write(0, &buffer.sge(..len.min(room)), sink))?;
        end.send(&[0; MESSAGE])?;
        served += 1;
    }
    Ok(served)
}

fn decode(offer: [u8; MESSAGE]) -> Result<(Remote, usize)> {
    let offer = u128::from_be_bytes(offer);
    let (addr, rkey, len) = ((offer >> 64) as u64, (offer >> 32) as u32, offer as u32);
    ensure!(len <= MAX_SIZE, "the client offers {len} bytes, and this server takes {MAX_SIZE}");
    Ok((Remote { addr, rkey }, len as usize))
}

struct Kit {
    pd: Pd,
    cq: Cq<fields::ByteLen>,
    channel: CompletionChannel,
    inbox: Mr,
}

impl Kit {
    fn new(info: &DeviceInfo, port: u8) -> Result<(Self, Qp<Rc, Init>)> {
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

struct End {
    connection: Connection,
    qp: Qp,
    kit: Kit,
}

impl End {
    fn new(kit: Kit, (qp, connection): (Qp, Connection)) -> Result<Self> {
        say!("connected to {} through {}", connection.peer_addr(), qp.device().name());
        Ok(Self { connection, qp, kit })
    }

    fn send(&mut self, message: &[u8]) -> Result<()> {
        // SAFETY: the payload is inline.
        Ok(unsafe { self.qp.send_queue().post(Request::send(0, Payload::Inline(message))) }?)
    }

    /// Posts a read or a write, and waits for it.
    fn finish(&mut self, request: Request<'_>) -> Result<()> {
        // SAFETY: a region is touched only while no request names it.
        unsafe { self.qp.send_queue().post(request) }?;
        let done = self.next()?.context("the client hung up in the middle of a ping")?;
        ensure!(!done.opcode().is_recv(), "the client spoke out of turn");
        Ok(())
    }

    /// The peer's next message, or `None` once it has hung up.
    fn receive(&mut self) -> Result<Option<[u8; MESSAGE]>> {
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
                Some(Err(failure)) => return Err(failure.into()),
                None if !armed => armed = self.kit.cq.arm().map(|()| true)?,
                None if self.kit.channel.wait(Some(Duration::from_millis(100)))?.is_some() => {
                    armed = false
                }
                None if self.connection.is_closed()? => return Ok(None),
                None => {}
            }
        }
        bail!("the peer has been silent for {PATIENCE:?}")
    }
}
