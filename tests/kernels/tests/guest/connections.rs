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

fn dial(address: SocketAddr, params: &Params) -> Result<(Qp, Connection, Cq, Mr)> {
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
