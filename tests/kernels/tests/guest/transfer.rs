//! The file transfer example between two processes, and the async connection manager under it.

use std::fs;
use std::net::SocketAddr;
use std::time::Duration;

use rdma_verbs::cm::{Listener, Params, resolve_async};
use rdma_verbs::{Device, ErrorKind};
use tokio::time::timeout;

use crate::machine::*;

/// Starts a receiver for `/run/inbox/copy`, and waits until it listens.
fn receiver(address: SocketAddr) -> Running {
    run("rm -rf inbox heard; mkdir inbox");
    let running = start(&format!(
        "echo $$ >receiver; exec \"$TRANSFER\" receive {address} inbox/copy >heard"
    ));
    eventually("listening", || fs::read_to_string("/run/heard").ok().filter(|it| !it.is_empty()));
    running
}

fn sender(address: SocketAddr) -> Running {
    start(&format!("echo $$ >sender; exec \"$TRANSFER\" send {address} original"))
}

/// The names and sizes of what the receiver has written.
fn inbox() -> Vec<(String, u64)> {
    let entries = fs::read_dir("/run/inbox").unwrap().map(Result::unwrap);
    entries
        .map(|it| (it.file_name().into_string().unwrap(), it.metadata().unwrap().len()))
        .collect()
}

#[test]
fn files_of_any_size_arrive_whole() {
    for (_, ip) in guest_devices() {
        for size in [0, 1, 128 << 10, 3_000_001] {
            let checksum =
                run(&format!("head -c {size} /dev/urandom >original; sha256sum <original"));
            let address = fresh_address(ip);
            let receiving = receiver(address);
            assert_says(
                &sender(address).succeeds(),
                &[&format!("sent {size} bytes"), &checksum[..64]],
            );
            receiving.succeeds();
            assert_eq!(inbox(), [("copy".into(), size)]);
            run("cmp original inbox/copy");
        }
    }
}

#[test]
fn a_peer_that_dies_midway_gives_an_error_and_no_file() {
    run("rm -f original; truncate -s 4G original");
    for (_, ip) in guest_devices() {
        for victim in ["sender", "receiver"] {
            let address = fresh_address(ip);
            let (receiving, sending) = (receiver(address), sender(address));
            eventually("the first megabyte", || (inbox()[0].1 > 1 << 20).then_some(()));
            run(&format!("kill -KILL $(cat {victim})"));
            let survivor = if victim == "sender" { receiving } else { sending };
            assert_says(&survivor.exits(1), &["the peer has gone"]);
            let left = inbox();
            assert!(
                left.iter().all(|(name, _)| victim == "receiver" && name != "copy"),
                "{left:?}"
            );
        }
    }
    run("rm -r original inbox");
}

#[tokio::test]
async fn a_dropped_connect_gives_its_buffers_back_and_a_dropped_accept_loses_no_request() {
    for (name, ip) in guest_devices() {
        let (listener, moment) =
            (Listener::bind(fresh_address(ip)).unwrap(), Duration::from_millis(300));
        timeout(moment, listener.next_async()).await.unwrap_err();

        let pd = Device::open_named(name).unwrap().alloc_pd().unwrap();
        let (mut cq, mut pool) =
            (pd.device().cq(256).safe().create().unwrap(), pd.pool(1, 8).unwrap());
        let mut hasty = Params::with_private_data(*b"hello");
        for limit in [None, Some(moment)] {
            let mut qp = pd.rc_qp(cq.handle()).create().unwrap();
            qp.recv_queue().post(pool.take().unwrap()).unwrap();
            let target = resolve_async(listener.local_addr().unwrap(), PATIENCE).await.unwrap();
            hasty.timeout = limit;
            let attempt = timeout(5 * moment, target.connect_async(qp, &hasty));
            let (attempt, incoming) = tokio::join!(attempt, listener.next_async());
            assert!(incoming.unwrap().private_data().starts_with(b"hello"));
            let failed = attempt.ok().map(|ended| ended.unwrap_err().kind());
            assert_eq!(failed, limit.map(|_| ErrorKind::TimedOut));
            assert_eq!((cq.poll(1, |_, _| ()), pool.available()), (Ok(0), 1));
        }
    }
}
