//! The connection manager.
#![allow(unsafe_code)] // Posts receives.

use std::net::{IpAddr, SocketAddr};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use rdma_verbs::cm::*;
use rdma_verbs::*;
use rustix::event::{PollFd, PollFlags, poll};

use crate::machine::*;

/// A QP on the device, with a receive posted.
pub(crate) fn equip(info: &DeviceInfo) -> (Qp<kind::Rc, state::Init>, Cq, Mr) {
    let device = Device::open(info).unwrap();
    let (pd, cq) = (device.alloc_pd().unwrap(), device.cq(8).create().unwrap());
    let (mut qp, inbox) =
        (pd.rc_qp(cq.handle()).max_inline(16).create().unwrap(), pd.alloc_mr(64).unwrap());
    // SAFETY: nothing reads the inbox.
    unsafe { qp.recv_queue().post(7, &[inbox.sge(..)]) }.unwrap();
    (qp, cq, inbox)
}

pub(crate) fn dial(address: SocketAddr, params: &Params) -> Result<(Qp, Connection, Cq, Mr)> {
    let target = resolve(address, PATIENCE)?;
    let (qp, cq, inbox) = equip(target.device());
    target.connect(qp, params).map(|(qp, connection)| (qp, connection, cq, inbox))
}

fn converse(device: &str, listen_at: IpAddr, ip: IpAddr) {
    let listener = Listener::bind(SocketAddr::new(listen_at, 0)).unwrap();
    let address = SocketAddr::new(ip, listener.local_addr().unwrap().port());
    let (accepted, was_accepted) = mpsc::channel();
    let server = thread::spawn(move || {
        let incoming = listener.wait(Some(PATIENCE)).unwrap().unwrap();
        assert!(incoming.private_data().starts_with(&[1; 56]));
        let ((qp, mut cq, _inbox), peer) = (equip(incoming.device()), incoming.peer_addr());
        let (_qp, mut connection) =
            incoming.accept(qp, &Params::with_private_data([2; 196])).unwrap();
        accepted.send(()).unwrap();
        assert_eq!(next(&mut cq).unwrap().byte_len(), Some(5));
        assert!(!connection.is_closed().unwrap());
        connection.disconnect().unwrap();
        assert!(connection.wait_closed(Some(PATIENCE)).unwrap());
        peer
    });
    let (mut qp, mut connection, mut cq, _inbox) =
        dial(address, &Params::with_private_data([1; 56])).unwrap();
    assert_eq!((qp.device().name(), connection.peer_addr()), (device, address));
    assert!(connection.private_data().starts_with(&[2; 196]));
    // siw overlooks a message that arrives before its accept has returned.
    was_accepted.recv().unwrap();
    qp.send_queue().batch().send_inline(1, b"hello").unwrap();
    assert!(connection.wait_closed(Some(PATIENCE)).unwrap());
    let ends =
        [(); 2].map(|()| next(&mut cq).err().map(|failure| (failure.wr_id(), failure.status())));
    assert!(ends.contains(&Some((7, Status::Flushed))), "{ends:?}");
    assert_eq!(server.join().unwrap(), connection.local_addr());
}

#[test]
fn private_data_messages_and_the_end_pass_over_ipv4() {
    for (device, ip) in guest_devices() {
        converse(device, ip, ip);
        converse(device, [0; 4].into(), ip);
    }
}

#[test]
fn private_data_messages_and_the_end_pass_over_ipv6() {
    for (at, (device, _)) in guest_devices().into_iter().enumerate() {
        let (ip, interface) = (format!("2001:db8:{}::1", at + 1), device.replace('0', "net"));
        run(&format!("ip addr add {ip}/64 dev {interface} nodad"));
        let _undo = Undo(format!("ip addr del {ip}/64 dev {interface}"));
        let ip = ip.parse().unwrap();
        if device == "rxe0" {
            eventually("the new GID", || {
                open(device).unwrap().select_gid(1, &GidChoice::Address(ip)).ok()
            });
        }
        converse(device, ip, ip);
    }
}

/// One thread drives both ends, and calls `poll` only when a descriptor says so.
#[test]
fn the_descriptors_announce_every_step() {
    let readable = |fd: &dyn std::os::fd::AsFd| {
        let timeout = PATIENCE.try_into().unwrap();
        assert_eq!(poll(&mut [PollFd::new(&fd, PollFlags::IN)], Some(&timeout)), Ok(1));
    };
    for (_, ip) in guest_devices() {
        let listener = Listener::bind(fresh_address(ip)).unwrap();
        assert!(listener.try_next().unwrap().is_none());
        let mut resolving =
            Resolving::start(Some(ip), listener.local_addr().unwrap(), PATIENCE).unwrap();
        let target =
            eventually("resolving", || (readable(&resolving), resolving.poll().unwrap()).1);
        let (client, server) = (equip(target.device()), equip(target.device()));
        let mut active = target.start_connect(client.0, &Params::default()).unwrap();
        readable(&listener);
        let mut passive = listener
            .try_next()
            .unwrap()
            .unwrap()
            .start_accept(server.0, &Params::default())
            .unwrap();
        let (_a, mut ours) =
            eventually("connecting", || (readable(&active), active.poll().unwrap()).1);
        let (_b, theirs) =
            eventually("accepting", || (readable(&passive), passive.poll().unwrap()).1);
        assert_fails(active.poll(), ErrorKind::InvalidInput, &["already"]);
        drop(theirs);
        eventually("closing", || (readable(&ours), ours.is_closed().unwrap().then_some(())).1);
    }
}

#[test]
fn a_rejection_brings_its_reason() {
    for (_, ip) in guest_devices() {
        let listener = Listener::bind(fresh_address(ip)).unwrap();
        let address = listener.local_addr().unwrap();
        let server = thread::spawn(move || {
            listener.wait(Some(PATIENCE)).unwrap().unwrap().reject(b"busy").unwrap();
            drop(listener.wait(Some(PATIENCE)).unwrap().unwrap());
        });
        let error = assert_fails(
            dial(address, &Params::default()),
            ErrorKind::ConnectionRefused,
            &["rejected"],
        );
        assert!(error.private_data().starts_with(b"busy"), "{:?}", error.private_data());
        assert_eq!(error.rejection(), Some(Rejection::Declined));
        assert_fails(
            dial(address, &Params::default()),
            ErrorKind::ConnectionRefused,
            &["rejected"],
        );
        server.join().unwrap();
    }
}

#[test]
fn failures_to_connect_name_cause_and_cure() {
    for (_, ip) in guest_devices() {
        let (address, mut hasty) = (fresh_address(ip), Params::default());
        assert_fails(
            dial(address, &hasty),
            ErrorKind::ConnectionRefused,
            &[&format!("nobody listens at {address}"), "start the server"],
        );

        let _deaf = Listener::bind(address).unwrap();
        hasty.timeout = Some(Duration::from_millis(300));
        assert_fails(
            dial(address, &hasty),
            ErrorKind::TimedOut,
            &["did not answer in time", "is accepting"],
        );
        assert_fails(
            dial(address, &Params::with_private_data([0; 256])),
            ErrorKind::InvalidInput,
            &["256 bytes of private data"],
        );
        assert_fails(Listener::bind(address), ErrorKind::AddressInUse, &["another port"]);
    }
    let _plain = Undo("ip link delete plain".into());
    run("ip link add plain type dummy; ip addr add 203.0.113.1/24 dev plain; ip link set plain up");
    let address = "203.0.113.1:7174".parse().unwrap();
    assert_fails(
        Listener::bind(address),
        ErrorKind::NoDevice,
        &["no RDMA device serves 203.0.113.1", "rdma link"],
    );
    assert_fails(
        resolve(address, PATIENCE),
        ErrorKind::NoDevice,
        &["no RDMA device serves 203.0.113.1"],
    );
}

/// A dropped QP lives on, stopped, until its CQ is polled, and one that is reset lives anew.
#[test]
fn a_connection_leaves_its_qp_alone_once_that_is_dropped_or_reset() {
    for reset in [false, true] {
        let listener = Listener::bind(fresh_address(guest_devices()[0].1)).unwrap();
        let address = listener.local_addr().unwrap();
        let server = thread::spawn(move || {
            let incoming = listener.wait(Some(PATIENCE)).unwrap().unwrap();
            let (qp, _cq, _inbox) = equip(incoming.device());
            let (_qp, mut connection) = incoming.accept(qp, &Params::default()).unwrap();
            assert!(connection.wait_closed(Some(PATIENCE)).unwrap());
        });
        let (qp, mut connection, mut cq, _inbox) = dial(address, &Params::default()).unwrap();
        let anew = reset.then(|| qp.reset(&mut cq).unwrap());
        connection.disconnect().unwrap();
        server.join().unwrap();
        assert!(anew.is_none_or(|qp| qp.state().unwrap() == QpState::Init));
        assert_eq!(cq.poll(8, |entry| panic!("{entry:?}")), Ok(0));
    }
}

/// siw forgets reads when it is told to disconnect, and repeats one that meets the peer's end.
#[test]
fn siw_completes_a_read_that_is_under_way_at_the_end_once() {
    let test = "connections::reads_up_to_the_end";
    run_test(&alone(test));
    run_test(&alone_on_libibverbs(test));
}

#[test]
#[ignore = "another test runs it"]
fn reads_up_to_the_end() {
    const LEN: usize = 1 << 20;
    let device = open("siw0").unwrap();
    let (pd, mut cq) = (device.alloc_pd().unwrap(), device.cq(8).safe().create().unwrap());
    let (mut pool, source) =
        (pd.pool(4, LEN).unwrap(), pd.alloc_mr_with(LEN, Access::REMOTE_READ).unwrap());
    // About one in 50 of the odd rounds meets the moment at which siw repeats itself.
    for round in 0..300 {
        let new = || pd.rc_qp(cq.handle()).send_depth(2).recv_depth(1).create().unwrap();
        let [(mut qp, ours), (_peer, theirs)] =
            verbs_conformance::connect_locally(new(), new(), &Tuning::default()).unwrap();
        let mut read = || {
            qp.send_queue().post(safe::Request::read(pool.take().unwrap(), LEN, source.remote()))
        };
        if round % 2 == 0 {
            read().unwrap();
            drop(ours);
            eventually("the read's end", || (cq.poll(1, |_, _| ()).unwrap() == 1).then_some(()));
        } else {
            drop(theirs);
            // It may be refused, or come too late for any flush.
            let _ = read();
            thread::sleep(Duration::from_millis(5));
        }
        let mut delivered = 0;
        for _ in 0..2 {
            cq.poll(8, |_, _| delivered += 1).unwrap();
        }
        assert!(delivered <= round % 2);
    }
}

#[test]
fn private_data_of_each_length_arrives_whole_or_is_refused_and_spares_the_attempt() {
    for (device, ip) in guest_devices() {
        let limits = if device == "siw0" { [251; 3] } else { [56, 196, 148] };
        let listener = Listener::bind(fresh_address(ip)).unwrap();
        let [request, acceptance, rejection] = limits.map(|len| vec![len as u8; len]);
        let too_long = |data: &[u8]| Params::with_private_data([data, &[0]].concat());
        for is_accepted in [true, false] {
            let target = resolve(listener.local_addr().unwrap(), PATIENCE).unwrap();
            let (client, server) = (equip(target.device()), equip(target.device()));
            let refused = target.start_connect(client.0, &too_long(&request));
            let error = assert_fails(refused, ErrorKind::InvalidInput, &["bytes of private data"]);
            let (target, qp): (Target, Qp<_, _>) =
                (error.recover().unwrap(), error.recover().unwrap());
            let active =
                target.start_connect(qp, &Params::with_private_data(request.clone())).unwrap();
            let incoming = listener.wait(Some(PATIENCE)).unwrap().unwrap();
            assert_eq!(incoming.private_data(), request);
            if is_accepted {
                let error = incoming.start_accept(server.0, &too_long(&acceptance)).unwrap_err();
                let (incoming, qp): (Incoming, Qp<_, _>) =
                    (error.recover().unwrap(), error.recover().unwrap());
                let _passive = incoming
                    .start_accept(qp, &Params::with_private_data(acceptance.clone()))
                    .unwrap();
                assert_eq!(active.wait(Some(PATIENCE)).unwrap().1.private_data(), acceptance);
            } else {
                let error = incoming.reject(&too_long(&rejection).private_data).unwrap_err();
                error.recover::<Incoming>().unwrap().reject(&rejection).unwrap();
                assert_eq!(active.wait(Some(PATIENCE)).unwrap_err().private_data(), rejection);
            }
        }
    }
}

#[test]
fn a_client_that_has_gone_is_no_fault_of_the_servers() {
    for (_, ip) in guest_devices() {
        let listener = Listener::bind(fresh_address(ip)).unwrap();
        for is_accepted in [true, false] {
            let address = listener.local_addr().unwrap();
            let client = start(&format!("TO={address} {}", alone("connections::client_that_dies")));
            let incoming = listener.wait(Some(PATIENCE)).unwrap().unwrap();
            client.exits(7);
            thread::sleep(Duration::from_millis(200));
            if is_accepted {
                let (qp, _cq, _inbox) = equip(incoming.device());
                assert_fails(
                    incoming.accept(qp, &Params::default()),
                    ErrorKind::ConnectionAborted,
                    &["given up", "next client"],
                );
            } else {
                incoming.reject(b"").unwrap();
            }
        }
    }
}

#[test]
#[ignore = "another test runs it"]
fn client_that_dies() {
    let target = resolve(told("TO"), PATIENCE).unwrap();
    let (qp, _cq, _inbox) = equip(target.device());
    let _connecting = target.start_connect(qp, &Params::default()).unwrap();
    thread::sleep(Duration::from_millis(300));
    // As a client whose machine has restarted. Exiting alone, it would wait for siw to give up.
    run(&format!("ss -K dst {} >/dev/null || true", told::<SocketAddr>("TO")));
    std::process::exit(7);
}

#[test]
fn a_timer_signal_does_not_break_a_connect() {
    for (_, ip) in guest_devices() {
        run_test(&format!("IP={ip} {}", alone("connections::connects_amid_signals")));
    }
}

#[test]
#[ignore = "another test runs it"]
fn connects_amid_signals() {
    extern "C" fn tick(_: i32) {}
    let every = libc::timeval { tv_sec: 0, tv_usec: 1000 };
    // SAFETY: the handler does nothing, and zeroes are a valid `sigaction` without `SA_RESTART`.
    unsafe {
        let action =
            libc::sigaction { sa_sigaction: tick as *const () as usize, ..std::mem::zeroed() };
        assert_eq!(libc::sigaction(libc::SIGALRM, &action, std::ptr::null_mut()), 0);
        let timer = libc::itimerval { it_interval: every, it_value: every };
        assert_eq!(libc::syscall(libc::SYS_setitimer, libc::ITIMER_REAL, &timer, 0), 0);
    }
    // The kernel prefers the main thread, so every other gets the signal too.
    thread::spawn(|| {
        loop {
            for task in std::fs::read_dir("/proc/self/task").unwrap().flatten() {
                let id: i32 = task.file_name().to_str().unwrap().parse().unwrap();
                // SAFETY: the signal has a handler.
                unsafe { libc::syscall(libc::SYS_tgkill, std::process::id(), id, libc::SIGALRM) };
            }
            thread::sleep(Duration::from_millis(2));
        }
    });
    let listener = Listener::bind(SocketAddr::new(told("IP"), 0)).unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        loop {
            let incoming = listener.wait(None).unwrap().unwrap();
            let (qp, _cq, _inbox) = equip(incoming.device());
            incoming.accept(qp, &Params::default()).unwrap().1.wait_closed(None).unwrap();
        }
    });
    (0..15).for_each(|_| drop(dial(address, &Params::default()).unwrap()));
}
