//! A server and three clients go through many connections, while clients are killed, connects are
//! cancelled, the link flaps and descriptors run short. Each connection carries one numbered message
//! and its echo. The processes share a ledger of what was acknowledged, and of what arrived.
#![allow(unsafe_code)] // The ledger is a shared mapping.

use std::collections::HashMap;
use std::fs::{self, File};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::process::{Child, Command};
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{env, iter, slice, thread};

use rdma_verbs::cm::{EventChannel, Params};
use rdma_verbs::prelude::*;
use rdma_verbs::transport::{Mapping, Protection};
use rdma_verbs::{ErrorKind, Result};
use rustix::process::{Resource, Rlimit, Signal, set_parent_process_death_signal, setrlimit};
use tokio::time::timeout;

use crate::machine::*;

const ACKNOWLEDGED: u32 = 1;
const ARRIVED: u32 = 2;
const RECEIVES: usize = 16;
const BUFFERS: usize = 2 * RECEIVES;
const MOST_CONNECTIONS: u32 = 256;

/// The number of connections that have been made, and then a word for each one's message.
fn ledger() -> &'static [AtomicU32] {
    const WORDS: usize = 1 << 18;
    let file = File::options()
        .read(true)
        .write(true)
        .create(true)
        .truncate(false)
        .open("/run/ledger")
        .unwrap();
    file.set_len(4 * WORDS as u64).unwrap();
    let memory =
        Box::leak(Box::new(Mapping::shared(file, 0, 4 * WORDS, Protection::ReadWrite).unwrap()));
    // SAFETY: the mapping lives for ever, and every process uses it through these atomics.
    unsafe { slice::from_raw_parts(memory.start().cast().as_ptr(), WORDS) }
}

/// Takes all the descriptors that the process may still have but `spare`.
fn squeeze(spare: usize) -> Vec<File> {
    let mut all = Vec::from_iter(iter::from_fn(|| File::open("/dev/null").ok()));
    all.truncate(all.len().saturating_sub(spare));
    all
}

fn limit_descriptors() {
    setrlimit(Resource::Nofile, Rlimit { current: Some(48), maximum: Some(1024) }).unwrap();
}

#[tokio::test]
#[ignore = "another test runs it"]
async fn client() {
    set_parent_process_death_signal(Some(Signal::KILL)).unwrap();
    limit_descriptors();
    let (device, ledger) = (rdma_verbs::open(&told::<String>("DEVICE")).unwrap(), ledger());
    let (pd, cq) = (device.alloc_pd().unwrap(), device.cq(4).safe().create_shared().unwrap());
    let (pool, shared) = (SharedPool::from(pd.pool(2, 8).unwrap()), EventChannel::new().unwrap());
    let (server, mut random) = (told("TO"), fastrand::Rng::with_seed(told("SEED")));
    loop {
        let _squeezed = (random.u8(..40) == 0).then(|| squeeze(random.usize(..2)));
        let limit = if random.u8(..10) == 0 {
            Duration::from_micros(random.u64(..8000))
        } else {
            Duration::from_secs(2)
        };
        let is_shared = random.bool();
        let converse = async {
            let resolving = match is_shared {
                true => shared.resolve(None, server, PATIENCE),
                false => cm::Resolving::start(None, server, PATIENCE),
            };
            let target = resolving?.wait_async().await?;
            let qp =
                pd.rc_qp(cq.handle()).port(target.port()).send_depth(1).recv_depth(1).create()?;
            let (qp, _connection) = target.connect_async(qp, &Params::default()).await?;
            let (qp, number) = (cq.share(qp)?, ledger[0].fetch_add(1, SeqCst) + 1);
            let acknowledge = || ledger[number as usize].fetch_or(ACKNOWLEDGED, SeqCst);
            let ask = async {
                qp.send(pool.copy(&number.to_le_bytes()).await).await?;
                // iWARP completes a send before it has arrived.
                Result::<_>::Ok((!device.is_iwarp()).then(acknowledge))
            };
            let ((_, echo), _) = tokio::try_join!(biased; qp.recv(pool.take().await), ask)?;
            assert_eq!(*echo, number.to_le_bytes());
            Result::<_>::Ok(acknowledge())
        };
        if let Ok(Err(error)) = timeout(limit, converse).await {
            use ErrorKind::*;
            let is_the_networks = matches!(
                error.kind(),
                ConnectionRefused
                    | Unreachable
                    | TimedOut
                    | NoDevice
                    | NoGid
                    | PortDown
                    | RequestFailed
            );
            assert!(is_the_networks || error.raw_os_error() == Some(libc::EMFILE), "{error}");
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        assert_eq!(pool.available(), 2);
    }
}

/// Serves until its runtime is dropped. `open` has the clients that are connected.
async fn serve(
    pd: Pd,
    pool: SharedPool,
    listener: cm::Listener,
    open: Arc<Mutex<HashMap<u32, SharedQp>>>,
) -> Result<()> {
    let cq = pd.device().cq(RECEIVES as u32 + MOST_CONNECTIONS).safe().create_shared()?;
    let (mut srq, ledger) = (pd.srq(RECEIVES as u32).create_safe(cq.handle())?, ledger());
    for _ in 0..RECEIVES {
        srq.post(pool.take().await)?;
    }
    loop {
        tokio::select! {
            request = listener.next_async() => {
                let request = request?;
                let qp = pd.rc_qp(cq.handle()).port(request.port()).send_depth(1).safe_srq(srq.handle()).create()?;
                let (qp, mut connection) = match request.accept_at_once(qp, &Params::default()) {
                    Err(error) if is_routine(&error) => continue,
                    accepted => accepted?,
                };
                let (qp, open) = (cq.share(qp)?, open.clone());
                open.lock().unwrap().insert(qp.number(), qp.clone());
                tokio::spawn(async move {
                    // A client that dies while the link is down says nothing.
                    let _ = timeout(Duration::from_secs(5), connection.wait_closed_async()).await;
                    open.lock().unwrap().remove(&qp.number());
                });
            }
            polled = cq.next() => {
                let (outcome, buffer) = polled?;
                if let Ok(wc) = outcome {
                    ledger[u32::from_le_bytes(buffer[..].try_into().unwrap()) as usize].fetch_or(ARRIVED, SeqCst);
                    let (client, pool, echo) = (open.lock().unwrap().get(&wc.qp_num()).cloned(), pool.clone(), buffer.to_vec());
                    tokio::spawn(async move { client?.send(pool.copy(&echo).await).await.ok() });
                }
                srq.post(buffer)?;
            }
        }
    }
}

fn is_routine(error: &rdma_verbs::Error) -> bool {
    use ErrorKind::*;
    matches!(error.kind(), ConnectionAborted | NoGid | Unreachable | PortDown)
}

/// Descriptors, mappings, and resident memory in KiB.
fn footprint() -> [usize; 3] {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let resident = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    let mappings = fs::read_to_string("/proc/self/maps").unwrap().lines().count();
    [descriptors(), mappings, resident.split_whitespace().next().unwrap().parse().unwrap()]
}

#[test]
#[ignore = "another test runs it"]
fn server() {
    limit_descriptors();
    let _ = fs::remove_file("/run/ledger");
    let (device, ledger, count) =
        (rdma_verbs::open(&told::<String>("DEVICE")).unwrap(), ledger(), told::<u32>("COUNT"));
    let listener = EventChannel::new().unwrap().listen((Ipv4Addr::UNSPECIFIED, 0).into()).unwrap();
    let address = SocketAddr::new(told("IP"), listener.local_addr().unwrap().port());
    let (pd, open) = (device.alloc_pd().unwrap(), Arc::new(Mutex::new(HashMap::new())));
    let pool = SharedPool::from(pd.pool(BUFFERS, 8).unwrap());
    let serving = serve(pd, pool.clone(), listener, open.clone());
    let serving = thread::spawn(|| {
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap()
            .block_on(serving)
            .unwrap()
    });
    let (mut random, mut kills, mut flaps) = (fastrand::Rng::with_seed(1), 0, 0);
    let start_client = |seed: u32| {
        let mut command = Command::new(env::current_exe().unwrap());
        command
            .args(["--exact", "soak::client", "--ignored", "--nocapture"])
            .stdout(std::process::Stdio::null());
        command.env("TO", address.to_string()).env("SEED", seed.to_string()).spawn().unwrap()
    };
    let kill = |client: &mut Child| {
        assert!(client.try_wait().unwrap().is_none(), "a client has failed");
        client.kill().unwrap();
    };
    let wait_for = |connections| {
        let (made, since) = (|| ledger[0].load(SeqCst), Instant::now());
        while made() < connections {
            assert!(
                since.elapsed() < 6 * PATIENCE && !serving.is_finished(),
                "it hangs at connection {}",
                made()
            );
            thread::sleep(Duration::from_millis(10));
        }
    };
    let end_all = |clients: &mut [Child; 3], dying: &mut [Child]| {
        clients.iter_mut().for_each(kill);
        dying.iter_mut().chain(clients).for_each(|client| drop(client.wait()));
        let (held, since) = (|| (open.lock().unwrap().len(), pool.available()), Instant::now());
        while held() != (0, BUFFERS - RECEIVES) {
            let qps = || run("rdma resource show qp");
            assert!(
                since.elapsed() < PATIENCE,
                "clients and free buffers: {:?}\n{}",
                held(),
                qps()
            );
            thread::sleep(Duration::from_millis(5));
        }
    };
    // The first half warms the allocator up.
    let [midway, at_last] = [count / 2, count].map(|goal| {
        let mut clients = [0, 1, 2].map(|nth| start_client(goal + nth));
        // One that is killed may linger for as long as its driver waits for us.
        let mut dying = Vec::new();
        for round in 0.. {
            wait_for(goal.min(ledger[0].load(SeqCst) + (count / 12).min(200)));
            if ledger[0].load(SeqCst) >= goal {
                break;
            }
            let client = &mut clients[random.usize(..3)];
            kill(client);
            dying.push(std::mem::replace(client, start_client(random.u32(..))));
            dying.retain_mut(|client| client.try_wait().unwrap().is_none());
            kills += 1;
            if round % 16 == 1 && device.name() == "rxe0" {
                // rxe's management QP fails for good when its link goes down, or when it sends for a
                // connection whose GID has gone. So only its address flaps, and with none open.
                end_all(&mut clients, &mut dying);
                run("sleep 0.3; . /run/flap");
                clients = [0; 3].map(|_| start_client(random.u32(..)));
                flaps += 1;
            } else if round % 16 == 1 {
                run(". /run/flap");
                flaps += 1;
            } else {
                let _squeezed = squeeze(0);
                wait_for(ledger[0].load(SeqCst) + 3);
            }
        }
        end_all(&mut clients, &mut dying);
        footprint()
    });
    let count_of = |wanted| ledger[1..].iter().filter(|word| word.load(SeqCst) == wanted).count();
    // The server may not have looked at the last messages yet.
    let deadline = Instant::now() + PATIENCE;
    while count_of(ACKNOWLEDGED) != 0 && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(10));
    }
    let (lost, answered) = (count_of(ACKNOWLEDGED), count_of(ACKNOWLEDGED | ARRIVED));
    println!(
        "{}: {} connections, {answered} acknowledged, {lost} lost, {kills} kills, {flaps} flaps; \
         descriptors, mappings and KiB went from {midway:?} to {at_last:?}",
        device.name(),
        ledger[0].load(SeqCst),
    );
    assert!(lost == 0 && answered >= count as usize * 3 / 4 && flaps > 0);
    assert!(
        at_last[0] == midway[0] && at_last[1] <= midway[1] + 8 && at_last[2] <= midway[2] + 256
    );
    assert!(!serving.is_finished());
}

/// `flap` takes the address away for a moment.
pub(crate) fn soak(device: &str, ip: IpAddr, flap: &str, connections: u32) {
    fs::write("/run/flap", flap).unwrap();
    let settings = format!("DEVICE={device} IP={ip} COUNT={connections}");
    let printed = run_test(&format!("{settings} {}", alone("soak::server")));
    println!("{}", printed.lines().find(|line| line.contains("connections, ")).unwrap());
    eventually("the end of every QP", || {
        (!run("rdma resource show qp").contains("type RC")).then_some(())
    });
}

fn on_software_devices(connections: u32) {
    for (device, ip) in guest_devices() {
        let flap = match device {
            "rxe0" => format!("ip addr del {ip}/24 dev rxenet; ip addr add {ip}/24 dev rxenet"),
            _ => "ip link set siwnet down; sleep 0.2; ip link set siwnet up".into(),
        };
        soak(device, ip, &flap, connections);
    }
}

#[test]
fn a_server_stays_flat_and_loses_nothing() {
    on_software_devices(300);
}

#[test]
fn long_a_server_stays_flat_and_loses_nothing() {
    on_software_devices(44_000);
}

#[test]
fn long_held_buffers_never_change_under_any_provider() {
    let test = "soak::calls_in_random_orders";
    for (device, _) in guest_devices() {
        for command in [alone(test), alone_on_libibverbs(test)] {
            run_test(&format!("DEVICE={device} PORT=1 SEEDS=200 {command}"));
        }
    }
}

#[test]
#[ignore = "another test runs it"]
fn calls_in_random_orders() {
    let mut options = verbs_conformance::Options::default();
    (options.filter, options.port, options.seeds) =
        ("disorder/".into(), told("PORT"), 0..told("SEEDS"));
    let device = rdma_verbs::open(&told::<String>("DEVICE")).unwrap();
    let summary =
        verbs_conformance::run(&device, &options, |case, outcome| println!("{case}: {outcome:?}"));
    assert_eq!((summary.passed, summary.failed), (1, 0));
}
