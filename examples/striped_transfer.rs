//! Writes a large buffer over several devices and QPs at once, in safe code and without a copy. When
//! a link fails, its stripes go over the others. A checksum ends the transfer.
//!
//!     striped_transfer            # on the simulator, where one of two links goes down midway
//!     striped_transfer receive 0.0.0.0:7473
//!     striped_transfer send 64 192.0.2.1:7473 198.51.100.1:7473    # 64 MiB over two rails
#![forbid(unsafe_code)]

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use indicatif::ProgressBar;
use rdma_verbs::prelude::*;
use rdma_verbs::sim::Fabric;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio::task::JoinSet;
use tokio::time::timeout;

const STRIPE: usize = 256 << 10;
const QPS_PER_RAIL: u32 = 4;
/// How many stripes each QP has under way.
const DEPTH: u32 = 2;
const LARGEST: usize = 4 << 30;
const PATIENCE: Duration = Duration::from_secs(60);

/// What each request for a connection says.
#[derive(Serialize, Deserialize, PartialEq)]
struct Offer {
    size: usize,
    checksum: [u8; 32],
}

/// Our address, unless routing is to choose it, and the receiver's.
type Rail = (Option<IpAddr>, SocketAddr);

/// A QP of the sender's, with what it needs of its device.
struct Lane {
    qp: SharedQp,
    connection: cm::Connection,
    pool: SharedPool,
    source: Arc<Region>,
    target: Remote,
}

/// With these timers a dead link shows after about two seconds.
fn params(private_data: &impl Serialize) -> Result<cm::Params> {
    let mut params = cm::Params::with_private_data(postcard::to_allocvec(private_data)?);
    params.tuning = params.tuning.ack_timeout(16);
    Ok(params)
}

async fn connect((from, to): Rail, data: &Arc<[u8]>, offer: &Offer) -> Result<Vec<Arc<Lane>>> {
    let resolve = async || cm::Resolving::start(from, to, PATIENCE)?.wait_async().await;
    let device = Device::open(resolve().await?.device())?;
    ensure!(!device.is_iwarp(), "on iWARP a write completes before it has arrived");
    let pd = device.alloc_pd()?;
    let cq = device.cq(QPS_PER_RAIL * (DEPTH + 1)).safe().create_shared()?;
    let pool = SharedPool::from(pd.pool((QPS_PER_RAIL * DEPTH) as usize, 1)?);
    let source = Arc::new(pd.read_only_region(Arc::clone(data), Access::empty())?);
    let mut lanes = Vec::new();
    for _ in 0..QPS_PER_RAIL {
        let route = resolve().await?;
        let qp = pd.rc_qp(cq.handle()).port(route.port()).send_depth(DEPTH).recv_depth(1);
        let (qp, connection) = route.connect_async(qp.create()?, &params(offer)?).await?;
        let (target, source) = (postcard::from_bytes(connection.private_data())?, source.clone());
        lanes.push(
            Lane { qp: cq.share(qp)?, connection, pool: pool.clone(), source, target }.into(),
        );
    }
    println!("{to} is connected through {}", device.name());
    Ok(lanes)
}

impl Lane {
    async fn write(&self, start: usize) -> Result<usize> {
        let end = self.source.size().min(start + STRIPE);
        let request = Request::write(self.pool.take().await, self.target.offset(start as u64));
        self.qp.post(request.with_parts(&[self.source.part(start..end)])).await?;
        Ok(end - start)
    }

    /// Says that all has been written, and returns whether the receiver's checksum agrees.
    async fn finish(&self) -> Result<bool> {
        let (inbox, nothing) = (self.pool.take().await, self.pool.take().await);
        let both = async { tokio::try_join!(biased; self.qp.recv(inbox), self.qp.send(nothing)) };
        let ((_, verdict), _) = timeout(PATIENCE, both).await??;
        Ok(*verdict == [1])
    }
}

async fn send(
    size: usize,
    rails: &[Rail],
    on_progress: impl Fn(usize) -> Result<()>,
) -> Result<()> {
    ensure!((1..=LARGEST).contains(&size), "send from 1 to {} MiB", LARGEST >> 20);
    let data = Arc::from_iter((0..size).map(|at| (at ^ at >> 8 ^ at >> 16) as u8));
    let offer = Offer { size, checksum: Sha256::digest(&data).into() };
    // A lane is idle once for each further stripe that it could take.
    let mut idle = Vec::new();
    for &rail in rails {
        let lanes = connect(rail, &data, &offer).await?;
        (0..DEPTH).for_each(|_| idle.extend_from_slice(&lanes));
    }
    let mut stripes = Vec::from_iter((0..size).step_by(STRIPE).rev());
    let (mut writes, bar) = (JoinSet::new(), ProgressBar::new(size as u64));
    loop {
        while let (Some(lane), Some(&start)) = (idle.last().cloned(), stripes.last()) {
            let _ = (idle.pop(), stripes.pop());
            writes.spawn(async move { (lane.write(start).await, lane, start) });
        }
        match writes.join_next().await.transpose()? {
            Some((Ok(written), lane, _)) => {
                idle.push(lane);
                bar.inc(written as u64);
                on_progress(bar.position() as usize)?;
            }
            Some((Err(error), lane, start)) => {
                let to = lane.connection.peer_addr();
                bar.suspend(|| println!("a stripe to {to} will be sent again: {error}"));
                stripes.push(start);
            }
            None => break,
        }
    }
    bar.finish_and_clear();
    // A lane that is idle may have lost its link since its last write.
    while let Some(lane) = idle.pop() {
        let Ok(agrees) = lane.finish().await else { continue };
        ensure!(agrees, "the receiver's checksum differs");
        println!("sent {size} bytes, and the checksum agrees");
        return Ok(());
    }
    bail!("every link has failed")
}

async fn receive(listener: cm::Listener) -> Result<()> {
    println!("listening on {}", listener.local_addr()?);
    let mut request = listener.next_async().await?;
    let offer: Offer = postcard::from_bytes(request.private_data())?;
    ensure!(offer.size <= LARGEST, "{} bytes are more than {LARGEST}", offer.size);
    let first_pd = Device::open(request.device())?.alloc_pd()?;
    let target = first_pd.region(vec![0_u8; offer.size], Access::empty())?;
    // For each device, its PD, the same memory as that device knows it, and a few buffers.
    let (mut rails, mut lanes) = (Vec::<(Pd, Alias, SharedPool)>::new(), JoinSet::new());
    let (qp, mut verdict, _connection) = 'transfer: loop {
        let same_device =
            |rail: &(Pd, _, _)| rail.0.device().info().is_same_device(request.device());
        if !rails.iter().any(same_device) {
            let pd = Device::open(request.device())?.alloc_pd()?;
            let (alias, pool) = (pd.alias(&target, Access::REMOTE_WRITE)?, pd.pool(64, 1)?);
            rails.push((pd, alias, pool.into()));
        }
        // A request of another transfer is dropped, and so rejected.
        if postcard::from_bytes(request.private_data()).is_ok_and(|its: Offer| its == offer) {
            let (pd, alias, pool) =
                rails.iter().find(|rail| same_device(rail)).context("no rail")?;
            let cq = pd.device().cq(2).safe().create_shared()?;
            let qp =
                pd.rc_qp(cq.handle()).port(request.port()).send_depth(1).recv_depth(1).create()?;
            let (qp, mut connection) = request.accept_at_once(qp, &params(&alias.remote())?)?;
            let (qp, inbox) = (cq.share(qp)?, pool.take().await);
            lanes.spawn(async move {
                let last_word = tokio::select! {
                    received = qp.recv(inbox) => received.ok()?.1,
                    _ = connection.wait_closed_async() => return None,
                };
                Some((qp, last_word, connection))
            });
        }
        request = loop {
            tokio::select! {
                request = listener.next_async() => break request?,
                ended = lanes.join_next() => if let Some(last) = ended.context("the sender has gone")?? {
                    break 'transfer last;
                }
            }
        };
    };
    drop(rails); // No peer can reach the memory now, so it is ours again.
    let data: Vec<u8> = target.into_memory()?;
    let agrees = Sha256::digest(&data)[..] == offer.checksum;
    verdict.extend_from_slice(&[agrees.into()]);
    let told = qp.send(verdict).await;
    ensure!(agrees, "the checksum differs");
    println!("received {} bytes, and the checksum agrees", data.len());
    // A sender that leaves at once may not have acknowledged the verdict.
    told.err().inspect(|error| println!("the sender may not know that: {error}"));
    Ok(())
}

/// Each end has two devices, and a cable is pulled when a third has been sent.
async fn simulate() -> Result<()> {
    const ROCE: u8 = 2;
    const SIZE: usize = 32 << 20;
    let host = |name| Fabric::shared().host(&format!("sim:mlx5:{name}"));
    let rail =
        |from, to| anyhow::Ok((Some(host(from)?.ip(ROCE)?), (host(to)?.ip(ROCE)?, 7473).into()));
    let rails = [rail("sender0", "receiver0")?, rail("sender1", "receiver1")?];
    let listener = cm::Listener::bind((Ipv4Addr::UNSPECIFIED, 7473).into())?;
    let pull_cable = |sent| {
        if sent >= SIZE / 3 {
            host("receiver1")?.unplug(ROCE)?;
        }
        Ok(())
    };
    tokio::try_join!(receive(listener), send(SIZE, &rails, pull_cable)).map(drop)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        [] => simulate().await,
        ["receive", address] => receive(cm::Listener::bind(address.parse()?)?).await,
        ["send", mebibytes, ref addresses @ ..] if !addresses.is_empty() => {
            let rails = addresses.iter().map(|to| Ok((None, to.parse()?)));
            let size = mebibytes.parse::<usize>()?.saturating_mul(1 << 20);
            send(size, &rails.collect::<Result<Vec<_>>>()?, |_| Ok(())).await
        }
        _ => {
            bail!("usage: striped_transfer [receive ADDRESS:PORT | send MEBIBYTES ADDRESS:PORT...]")
        }
    }
}
