//! Many connections on one channel, what each costs, and peers that are slow.

use std::collections::HashMap;
use std::future::poll_fn;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::pin::Pin;
use std::time::Duration;
use std::{env, fs, thread};

use futures_core::Stream;
use rdma_verbs::cm::{EventChannel, Params};
use rdma_verbs::prelude::*;
use rdma_verbs::{ErrorKind, open};
use tokio::task::JoinSet;

use crate::machine::*;

fn small_qp(pd: &Pd, cq: &CqHandle) -> Qp<kind::Rc, state::Init> {
    pd.rc_qp(cq.clone()).send_depth(1).recv_depth(1).create().unwrap()
}

fn pd_and_cq(device: &str, qps: usize) -> (Pd, Cq) {
    let device = open(device).unwrap();
    (device.alloc_pd().unwrap(), device.cq(2 * qps as u32).safe().create().unwrap())
}

#[test]
fn tasks_hold_many_connections_with_few_descriptors() {
    hold(200);
}

#[test]
fn long_tasks_hold_ten_thousand_connections_with_few_descriptors() {
    hold(10_000);
}

fn hold(count: usize) {
    for (device, ip) in guest_devices() {
        let test = alone("servers::holds_connections");
        run_test(&format!("DEVICE={device} IP={ip} COUNT={count} prlimit --nofile=24 {test}"));
    }
}

/// Each connection has a task that waits for its end.
#[tokio::test]
#[ignore = "another test runs it"]
async fn holds_connections() {
    let (device, count) = (told::<String>("DEVICE"), told("COUNT"));
    // Each end has its CQs, of which rxe's hold 32,767 entries.
    let ((pd, cq), (client_pd, client_cq)) = (pd_and_cq(&device, count), pd_and_cq(&device, count));
    let channel = EventChannel::new().unwrap();
    let listener = channel.listen(SocketAddr::new(told("IP"), 0)).unwrap();
    let (mut requests, params) = (listener.incoming(), Params::default());
    let (mut served, mut clients) = (JoinSet::new(), Vec::new());
    for _ in 0..count {
        let connect = async {
            let resolving = channel.resolve(None, listener.local_addr()?, PATIENCE)?;
            resolving
                .wait_async()
                .await?
                .connect_async(small_qp(&client_pd, &client_cq.handle()), &params)
                .await
        };
        let accept = async {
            let request = poll_fn(|task| Pin::new(&mut requests).poll_next(task)).await.unwrap()?;
            request.accept_async(small_qp(&pd, &cq.handle()), &params).await
        };
        let (client, (qp, mut connection)) = tokio::try_join!(connect, accept).unwrap();
        clients.push(client);
        served.spawn(async move { connection.wait_closed_async().await.map(|()| drop(qp)) });
    }
    assert!(served.try_join_next().is_none());
    for client in clients {
        drop(client);
        tokio::time::timeout(PATIENCE, served.join_next())
            .await
            .unwrap()
            .unwrap()
            .unwrap()
            .unwrap();
    }
}

/// These drivers never complete a request that is posted after their QP has failed.
#[tokio::test]
async fn no_future_waits_for_ever_on_a_connection_that_has_ended() {
    for (device, ip) in guest_devices() {
        let (device, params) = (open(device).unwrap(), Params::default());
        let (pd, cq) = (device.alloc_pd().unwrap(), device.cq(4).safe().create_shared().unwrap());
        let (pool, listener) = (
            SharedPool::from(pd.pool(2, 8).unwrap()),
            cm::Listener::bind(fresh_address(ip)).unwrap(),
        );
        for learns_by_a_receive in [false, true] {
            let connect = async {
                let resolving = cm::Resolving::start(None, listener.local_addr()?, PATIENCE)?;
                resolving
                    .wait_async()
                    .await?
                    .connect_async(small_qp(&pd, &cq.handle()), &params)
                    .await
            };
            let accept = async {
                listener
                    .next_async()
                    .await?
                    .accept_async(small_qp(&pd, &cq.handle()), &params)
                    .await
            };
            let (client, (qp, mut connection)) = tokio::try_join!(connect, accept).unwrap();
            let qp = cq.share(qp).unwrap();
            let send = async || qp.send(pool.take().await).await.is_err();
            let hang_up = async { drop(client) };
            let all_fail = async {
                if learns_by_a_receive && device.is_iwarp() {
                    tokio::join!(biased; qp.recv(pool.take().await), hang_up).0.is_err()
                        && send().await
                } else {
                    hang_up.await;
                    thread::sleep(Duration::from_millis(100));
                    let (early, closed) =
                        tokio::join!(biased; send(), connection.wait_closed_async());
                    early && closed.is_ok() && send().await
                }
            };
            assert_eq!(tokio::time::timeout(PATIENCE, all_fail).await, Ok(true));
            drop(qp);
            assert_eq!(pool.available(), 2);
        }
    }
}

/// The server is an event loop, and four clients block on the same channel as it does.
#[test]
fn threads_and_an_event_loop_share_a_channel() {
    const EACH: usize = 10;
    for (device, ip) in guest_devices() {
        let ((pd, cq), channel) = (pd_and_cq(device, 8 * EACH), EventChannel::new().unwrap());
        let (listener, cq) = (channel.listen(fresh_address(ip)).unwrap(), cq.handle());
        let client = || {
            for _ in 0..EACH {
                let target = channel
                    .resolve(None, listener.local_addr().unwrap(), PATIENCE)
                    .unwrap()
                    .wait()
                    .unwrap();
                drop(target.connect(small_qp(&pd, &cq), &Params::default()).unwrap());
            }
        };
        thread::scope(|scope| {
            (0..4).for_each(|_| drop(scope.spawn(client)));
            let (mut open, mut closed) = (HashMap::new(), 0);
            while closed < 4 * EACH {
                let id = channel.wait(Some(PATIENCE)).unwrap().expect("news");
                while id == listener.id()
                    && let Some(request) = listener.try_next().unwrap()
                {
                    let client =
                        request.accept_at_once(small_qp(&pd, &cq), &Params::default()).unwrap();
                    open.insert(client.1.id(), client);
                }
                if open.get_mut(&id).is_some_and(|client| client.1.is_closed().unwrap()) {
                    open.remove(&id);
                    closed += 1;
                }
            }
        });
    }
}

/// Both programs make their connections one after another, between two processes, and exit with them
/// open. The difference between two runs is what the further connections cost.
#[test]
fn a_connection_costs_no_more_system_calls_than_with_librdmacm() {
    const FEW: usize = 4;
    const MORE: usize = 24;
    for (device, ip) in guest_devices() {
        let calls = |program: &str, count: usize| {
            let settings = format!("DEVICE={device} IP={ip} PORT={} COUNT={count}", fresh_port());
            let traced =
                |role| format!("{settings} ROLE={role} strace -f -c -o {role}.calls {program}");
            let server = start(&format!("rm -f listening; {}", traced("server")));
            eventually("listening", || fs::remove_file("/run/listening").ok());
            run(&traced("client"));
            server.succeeds();
            ["client", "server"].map(|role| {
                let table = fs::read_to_string(format!("/run/{role}.calls")).unwrap();
                table
                    .lines()
                    .last()
                    .unwrap()
                    .split_whitespace()
                    .nth(3)
                    .unwrap()
                    .parse::<f64>()
                    .unwrap()
            })
        };
        let [ours, stock] = [alone("servers::sets_connections_up"), env::var("SET_UP").unwrap()]
            .map(|program| {
                let (few, more) = (calls(&program, FEW), calls(&program, MORE));
                [0, 1].map(|role| (more[role] - few[role]) / (MORE - FEW) as f64)
            });
        println!(
            "{device}: a client and a server make {ours:?} system calls, and with librdmacm {stock:?}"
        );
        assert!(ours[0] + ours[1] <= stock[0] + stock[1] && ours[1] <= stock[1]);
    }
}

#[test]
#[ignore = "another test runs it"]
fn sets_connections_up() {
    let (count, address) = (told("COUNT"), SocketAddr::new(told("IP"), told("PORT")));
    let ((pd, cq), channel) =
        (pd_and_cq(&told::<String>("DEVICE"), 32), EventChannel::new().unwrap());
    let (cq, params) = (cq.handle(), Params::default());
    let listener = (told::<String>("ROLE") == "server").then(|| channel.listen(address).unwrap());
    listener.iter().for_each(|_| fs::write("listening", "").unwrap());
    let connect = |_| match &listener {
        Some(listener) => listener.wait(None)?.unwrap().accept(small_qp(&pd, &cq), &params),
        None => {
            channel.resolve(None, address, PATIENCE)?.wait()?.connect(small_qp(&pd, &cq), &params)
        }
    };
    let _open: Vec<_> = (0..count).map(connect).collect::<Result<_, _>>().unwrap();
    std::process::exit(0);
}

#[test]
fn a_slow_or_silent_server_holds_up_neither_the_runtime_nor_the_qps_room() {
    for (device, ip) in guest_devices() {
        // It exits without the test harness, which would not wait for the driver either.
        run(&format!("DEVICE={device} IP={ip} {}", alone("servers::gives_up_on_servers")));
    }
}

/// One thread does all, and the CQ has room for one QP.
#[tokio::test]
#[ignore = "another test runs it"]
async fn gives_up_on_servers() {
    let (device, ip) = (open(&told::<String>("DEVICE")).unwrap(), told::<Ipv4Addr>("IP"));
    let (pd, mut cq) = (device.alloc_pd().unwrap(), device.cq(1).safe().create_async().unwrap());
    let (mut pool, handle, room) = (pd.pool(1, 8).unwrap(), cq.handle(), cq.capacity());
    tokio::spawn(async move { cq.next().await.map(drop) });
    tokio::task::yield_now().await;

    let slow = cm::Listener::bind((ip, 0).into()).unwrap();
    // Its interface swallows every packet, so a TCP connection is tried for two minutes.
    let silent = (IpAddr::from(Ipv4Addr::from_bits(ip.to_bits() + 1)), 9).into();
    let mut hasty = Params::default();
    hasty.timeout = Some(Duration::from_millis(200));
    for (address, is_cancelled) in
        [slow.local_addr().unwrap(), silent].into_iter().flat_map(|it| [(it, false), (it, true)])
    {
        let target = cm::resolve_async(address, PATIENCE).await.unwrap();
        let mut qp = pd.rc_qp(handle.clone()).send_depth(room - 1).recv_depth(1).create().unwrap();
        qp.recv_queue().post(pool.take().unwrap()).unwrap();
        if is_cancelled {
            let (patient, limit) = (Params::default(), hasty.timeout.unwrap());
            assert!(tokio::time::timeout(limit, target.connect_async(qp, &patient)).await.is_err());
        } else {
            assert_fails(target.connect_async(qp, &hasty).await, ErrorKind::TimedOut, &["in time"]);
        }
    }
    // Had any call waited for the driver, that would have given the first attempts up by now.
    let names = fs::read_dir("/proc/self/task").unwrap().flatten();
    let is_worker = |task: &fs::DirEntry| {
        fs::read(task.path().join("comm")).is_ok_and(|it| it == b"verbs-cm\n")
    };
    assert_eq!(names.filter(is_worker).count(), if device.is_iwarp() { 4 } else { 0 });
    while slow.try_next().unwrap().is_some() {}
    std::process::exit(0);
}
