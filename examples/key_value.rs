//! A key-value store on tokio, in safe code. All clients send to one SRQ. A small value travels in a
//! message, and a large one is fetched with an RDMA read by whoever wants it.
//!
//!     key_value                            # a server and its clients, on the simulator
//!     key_value serve 192.0.2.1:7472
//!     key_value visit 192.0.2.1:7472 100   # a client that stores and checks 100 values
#![forbid(unsafe_code)]

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rdma_verbs::prelude::*;
use rdma_verbs::sim::Fabric;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

const MESSAGE: usize = 1024;
const LARGEST_SMALL: usize = MESSAGE - 32;
const LARGEST: usize = 1 << 20;
const RECEIVES: u32 = 32;
const MOST_CLIENTS: u32 = 256;
/// A machine that has crashed says nothing, so silence must end too.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
enum Command {
    Put(u64, Value),
    Get(u64),
}

#[derive(Serialize, Deserialize)]
enum Value {
    Small(Vec<u8>),
    /// It can be read until its owner next hears from the reader.
    Large(Remote, usize),
}

/// One end of a connection.
struct Link {
    pd: Pd,
    pool: SharedPool,
    qp: SharedQp,
    /// The large value that the peer may read.
    lent: Option<Region>,
}

impl Link {
    async fn say(&self, message: &impl Serialize) -> Result<()> {
        let message = self.pool.copy(&postcard::to_allocvec(message)?).await;
        timeout(PATIENCE, self.qp.send(message)).await??;
        Ok(())
    }

    async fn ask<T: DeserializeOwned>(&self, command: &Command) -> Result<T> {
        let answer = async { Ok(self.qp.recv(self.pool.take().await).await?.1) };
        let both = async { tokio::try_join!(biased; answer, self.say(command)) };
        Ok(postcard::from_bytes(&timeout(PATIENCE, both).await??.0)?)
    }

    fn offer(&mut self, bytes: Arc<[u8]>) -> Result<Value> {
        if bytes.len() <= LARGEST_SMALL {
            return Ok(Value::Small(bytes.to_vec()));
        }
        let region = self.lent.insert(self.pd.read_only_region(bytes, Access::REMOTE_READ)?);
        Ok(Value::Large(region.remote(), region.size()))
    }

    async fn fetch(&self, value: Value) -> Result<Vec<u8>> {
        let (from, size) = match value {
            Value::Small(bytes) => return Ok(bytes),
            Value::Large(from, size) => (from, size),
        };
        ensure!(size <= LARGEST, "a value may have {LARGEST} bytes, and this has {size}");
        let region = self.pd.region(vec![0; size], Access::empty())?;
        let ticket = self.pool.take().await;
        self.qp.post(Request::read(ticket, 0, from).with_parts(&[region.part(..)])).await?;
        Ok(region.into_memory()?)
    }
}

type Store = Mutex<HashMap<u64, Arc<[u8]>>>;

/// Answers one client until something goes wrong.
async fn answer(link: &mut Link, mut inbox: mpsc::Receiver<Vec<u8>>, store: &Store) -> Result<()> {
    while let Some(message) = timeout(PATIENCE, inbox.recv()).await? {
        link.lent = None;
        match postcard::from_bytes(&message)? {
            Command::Put(key, value) => {
                let bytes = link.fetch(value).await?;
                store.lock().unwrap().insert(key, bytes.into());
                link.say(&true).await?;
            }
            Command::Get(key) => {
                let bytes = store.lock().unwrap().get(&key).cloned();
                let value = bytes.map(|bytes| link.offer(bytes)).transpose()?;
                link.say(&value).await?;
            }
        }
    }
    Ok(())
}

async fn serve(listener: cm::Listener) -> Result<()> {
    let device = Device::open(&listener.device()?.context("listen on one address, not on all")?)?;
    let pd = device.alloc_pd()?;
    let cq = device.cq(RECEIVES + MOST_CLIENTS).safe().create_shared()?;
    let pool = SharedPool::from(pd.pool((RECEIVES + MOST_CLIENTS) as usize, MESSAGE)?);
    let mut srq = pd.srq(RECEIVES).create_safe(cq.handle())?;
    for _ in 0..RECEIVES {
        srq.post(pool.take().await)?;
    }
    let (store, mut inboxes, mut sessions) = (Arc::default(), HashMap::new(), JoinSet::new());
    println!("serving on {}", listener.local_addr()?);
    loop {
        tokio::select! {
            request = listener.next_async() => {
                // A request that is dropped is rejected, as when the CQ has no room for it.
                let request = request?;
                let qp = pd.rc_qp(cq.handle()).port(request.port()).send_depth(1).safe_srq(srq.handle());
                let accepted = qp.create().and_then(|qp| request.accept_at_once(qp, &cm::Params::default()));
                let Ok((qp, mut connection)) = accepted.inspect_err(|error| println!("{error}")) else { continue };
                let mut link = Link { pd: pd.clone(), pool: pool.clone(), qp: cq.share(qp)?, lent: None };
                let (store, (to_inbox, inbox)) = (Arc::clone(&store), mpsc::channel(1));
                inboxes.insert(link.qp.number(), to_inbox);
                sessions.spawn(async move {
                    let ending = tokio::select! {
                        closed = connection.wait_closed_async() => closed.map_err(Into::into),
                        failed = answer(&mut link, inbox, &store) => failed,
                    };
                    (link, ending) // The QP keeps its number until its inbox has gone.
                });
            }
            received = cq.next() => {
                // The receives that a lost client had begun to fill come back as flushed.
                let (outcome, buffer) = received?;
                if let Ok(wc) = outcome
                    && let Some(inbox) = inboxes.get(&wc.qp_num())
                    && inbox.try_send(buffer.to_vec()).is_err()
                {
                    inboxes.remove(&wc.qp_num()); // It did not wait for its answer.
                }
                srq.post(buffer)?;
            }
            Some(ended) = sessions.join_next() => {
                let (link, ending) = ended?;
                inboxes.remove(&link.qp.number());
                let how = ending.map_or_else(|error| format!("was lost ({error})"), |()| "has gone".into());
                println!("a client {how}, and {} are left", sessions.len());
            }
        }
    }
}

/// Stores `count` values of many sizes under keys of its own, and checks each.
async fn visit(source: Option<IpAddr>, server: SocketAddr, name: u32, count: u32) -> Result<()> {
    let target = cm::Resolving::start(source, server, PATIENCE)?.wait_async().await?;
    let device = Device::open(target.device())?;
    let (pd, cq) = (device.alloc_pd()?, device.cq(2).safe().create_shared()?);
    let qp = pd.rc_qp(cq.handle()).port(target.port()).send_depth(1).recv_depth(1).create()?;
    let (qp, _connection) = target.connect_async(qp, &cm::Params::default()).await?;
    let mut link = Link { pool: pd.pool(2, MESSAGE)?.into(), pd, qp: cq.share(qp)?, lent: None };
    for nth in 0..count {
        let key = u64::from(name) << 32 | u64::from(nth % 16);
        let bytes = Arc::from_iter((0..4 << (nth % 16)).map(|at: u32| (at ^ nth ^ name) as u8));
        let put = Command::Put(key, link.offer(Arc::clone(&bytes))?);
        link.ask::<bool>(&put).await?;
        let value: Option<Value> = link.ask(&Command::Get(key)).await?;
        let stored = link.fetch(value.context("the server has lost a key")?).await?;
        ensure!(stored == *bytes, "the server has changed a value");
    }
    println!("client {name} stored and checked {count} values");
    Ok(())
}

/// Each client has a machine of its own, and every fourth is killed in the middle of its work.
async fn simulate() -> Result<()> {
    const ROCE: u8 = 2;
    let fabric = Fabric::shared();
    let address = SocketAddr::new(fabric.host("sim:mlx5:server")?.ip(ROCE)?, 7472);
    let server = serve(cm::Listener::bind(address)?);
    let clients = async {
        let mut clients = JoinSet::new();
        for name in 0..16 {
            let host = fabric.host(&format!("sim:mlx5:client{name}"))?;
            let source = Some(host.ip(ROCE)?);
            if name % 4 == 1 {
                tokio::select! {
                    ended = visit(source, address, name, u32::MAX) => ended?,
                    () = async { sleep(Duration::from_millis(50)).await; host.kill_process() } => {}
                }
                println!("client {name} was killed");
            } else {
                clients.spawn(visit(source, address, name, 64));
            }
        }
        clients.join_all().await.into_iter().collect()
    };
    tokio::select! { failed = server => failed, done = clients => done }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        [] => simulate().await,
        ["serve", address] => serve(cm::EventChannel::new()?.listen(address.parse()?)?).await,
        ["visit", to, count] => visit(None, to.parse()?, std::process::id(), count.parse()?).await,
        _ => bail!("usage: key_value [serve ADDRESS:PORT | visit ADDRESS:PORT COUNT]"),
    }
}
