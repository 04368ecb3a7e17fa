//! Copies a file to another machine with RDMA writes, in safe async code.
//!
//!     transfer receive 192.0.2.1:7471 copy.iso
//!     transfer send    192.0.2.1:7471 image.iso
//!
//! The receiver opens a window of a few chunks. The sender writes a chunk there and announces it,
//! and the receiver answers when the place is free again. A checksum ends the transfer.
#![forbid(unsafe_code)]

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use indicatif::ProgressBar;
use rdma_verbs::safe::{AsyncCq, Buffer, Pool, Qp, Request};
use rdma_verbs::{Access, Device, Pd, Remote, cm, kind, state};
use sha2::{Digest, Sha256};
use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

const CHUNK: usize = 128 << 10;
/// How many chunks may be under way.
const WINDOW: usize = 4;
const DEPTH: usize = 2 * WINDOW;

struct Link {
    qp: Qp,
    cq: AsyncCq,
    connection: cm::Connection,
    /// As many buffers as the send queue holds, so whoever has one can post it.
    outgoing: Pool,
    messages: VecDeque<Vec<u8>>,
}

impl Link {
    async fn new(
        pd: &Pd,
        port: u8,
        connect: impl AsyncFnOnce(Qp<kind::Rc, state::Init>) -> rdma_verbs::Result<(Qp, cm::Connection)>,
    ) -> Result<Self> {
        let cq = pd.device().cq(2 * DEPTH as u32).safe().create_async()?;
        let qp = pd.rc_qp(cq.handle()).port(port).send_depth(DEPTH as u32);
        let (mut qp, mut incoming) = (qp.recv_depth(DEPTH as u32).create()?, pd.pool(DEPTH, 64)?);
        while let Ok(buffer) = incoming.take() {
            qp.recv_queue().post(buffer)?;
        }
        let (qp, connection) = connect(qp).await?;
        Ok(Self { qp, cq, connection, outgoing: pd.pool(DEPTH, CHUNK)?, messages: VecDeque::new() })
    }

    /// Handles one event. The buffer of a finished send is dropped, and so returns to its pool.
    async fn progress(&mut self) -> Result<()> {
        tokio::select! {
            biased;
            next = self.cq.next() => {
                let (completion, buffer) = next.context("the peer has gone")?;
                if completion.opcode().is_recv() {
                    self.messages.push_back(buffer.to_vec());
                    self.qp.recv_queue().post(buffer)?;
                }
            }
            _ = self.connection.wait_closed_async() => bail!("the peer has gone"),
            // A machine that has crashed says nothing, but an empty write to it fails.
            () = tokio::time::sleep(Duration::from_secs(1)) => if let Ok(nothing) = self.outgoing.take() {
                self.qp.send_queue().post(Request::write(nothing, Remote::default()))?;
            }
        }
        Ok(())
    }

    async fn buffer(&mut self) -> Result<Buffer> {
        loop {
            match self.outgoing.take() {
                Ok(buffer) => return Ok(buffer),
                Err(_) => self.progress().await?,
            }
        }
    }

    async fn say(&mut self, message: &[u8]) -> Result<()> {
        let mut buffer = self.buffer().await?;
        buffer.extend_from_slice(message);
        Ok(self.qp.send_queue().post(Request::send(buffer))?)
    }

    async fn hear(&mut self) -> Result<Vec<u8>> {
        loop {
            match self.messages.pop_front() {
                Some(message) => return Ok(message),
                None => self.progress().await?,
            }
        }
    }
}

/// The place in the window and the length of each chunk.
fn chunks(size: u64) -> impl Iterator<Item = (usize, usize)> {
    let lengths = (0..size).step_by(CHUNK).map(move |at| (size - at).min(CHUNK as u64) as usize);
    (0..WINDOW * CHUNK).step_by(CHUNK).cycle().zip(lengths)
}

async fn send(address: SocketAddr, path: &Path) -> Result<()> {
    let mut file = File::open(path).await.with_context(|| format!("cannot open {path:?}"))?;
    let metadata = file.metadata().await?;
    ensure!(metadata.is_file(), "{path:?} is not a regular file");
    let target = cm::resolve_async(address, Duration::from_secs(10)).await?;
    let (pd, size) = (Device::open(target.device())?.alloc_pd()?, metadata.len());
    let offer = cm::Params::with_private_data(size.to_be_bytes());
    let mut link = Link::new(&pd, target.port(), |qp| target.connect_async(qp, &offer)).await?;
    let window = link.connection.private_data().first_chunk().context("the peer gave no window")?;
    let (window, bar, mut hash) =
        (Remote::from_bytes(window), ProgressBar::new(size), Sha256::new());

    for (nth, (place, len)) in chunks(size).enumerate() {
        if nth >= WINDOW {
            link.hear().await?;
        }
        let mut chunk = link.buffer().await?;
        chunk.set_len(len);
        file.read_exact(&mut chunk).await.with_context(|| format!("cannot read {path:?}"))?;
        hash.update(&chunk);
        link.qp.send_queue().post(Request::write(chunk, window.offset(place as u64)))?;
        link.say(b"chunk").await?;
        bar.inc(len as u64);
    }
    let checksum = hash.finalize();
    link.say(&checksum).await?;
    while link.hear().await? != b"stored" {}
    bar.finish_and_clear();
    println!("sent {size} bytes, SHA-256 {checksum:x}");
    Ok(())
}

async fn receive(address: SocketAddr, path: &Path) -> Result<()> {
    // It gets its name only when it is whole, and is removed on any error.
    let partial = tempfile::NamedTempFile::new_in(path.parent().context("that is no file name")?)?;
    let (mut file, listener) = (File::from_std(partial.reopen()?), cm::Listener::bind(address)?);
    println!("listening at {}", listener.local_addr()?);
    let incoming = listener.next_async().await?;
    let size = u64::from_be_bytes(*incoming.private_data().first_chunk().context("no size came")?);
    let pd = Device::open(incoming.device())?.alloc_pd()?;
    let window = pd.alloc_mr_with(WINDOW * CHUNK, Access::REMOTE_WRITE)?;
    let answer = cm::Params::with_private_data(window.remote().to_bytes());
    let mut link = Link::new(&pd, incoming.port(), |qp| incoming.accept_async(qp, &answer)).await?;
    let (mut chunk, bar, mut hash) = (vec![0; CHUNK], ProgressBar::new(size), Sha256::new());

    for (place, len) in chunks(size) {
        link.hear().await?;
        window.read(place, &mut chunk[..len]);
        link.say(b"free").await?;
        hash.update(&chunk[..len]);
        file.write_all(&chunk[..len]).await?;
        bar.inc(len as u64);
    }
    let checksum = hash.finalize();
    ensure!(link.hear().await? == *checksum, "the checksums differ");
    file.flush().await?;
    file.sync_all().await?;
    partial.persist(path)?;
    bar.finish_and_clear();
    println!("received {size} bytes, SHA-256 {checksum:x}");
    link.say(b"stored").await?;
    // The sender hangs up when it has heard that.
    while link.progress().await.is_ok() {}
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    match &std::env::args().collect::<Vec<_>>()[..] {
        [_, role, address, path] if role == "send" => send(address.parse()?, path.as_ref()).await,
        [_, role, address, path] if role == "receive" => {
            receive(address.parse()?, path.as_ref()).await
        }
        _ => bail!("usage: transfer send|receive ADDRESS:PORT FILE"),
    }
}
