//! The connection manager between hosts, and under their faults.

use std::os::fd::AsFd;
use std::time::Duration;

use rdma_verbs::cm::{EventChannel, Listener, Params, Resolving};
use rdma_verbs::{Device, ErrorKind, GidChoice, Rejection, Status};
use rustix::event::{Timespec, epoll};
use verbs_sim::Host;

use crate::rig::shared_host;
use crate::scenarios::end::*;

/// A client's host and a server's, and a connection whose retries soon run out.
fn connected() -> ([Host; 2], Listener, End, End) {
    let hosts = ["sim:mlx5"; 2].map(shared_host);
    let (listener, address) = listen(hosts[1].ip(2).unwrap());
    let mut params = Params::default();
    params.tuning.ack_timeout = 8;
    let (client, server) = connect(hosts[0].ip(2).ok(), &listener, address, &params);
    (hosts, listener, client, server)
}

#[test]
fn each_end_is_on_its_own_host() {
    for (models, port) in [(["sim:mlx5", "sim:mlx4"], 1), (["sim:mlx4", "sim:mlx5"], 2)] {
        let hosts = models.map(shared_host);
        let (listener, address) = listen([0; 4].into());
        let address = (hosts[1].ip(port).unwrap(), address.port()).into();
        let (mut client, mut server) =
            connect(hosts[0].ip(port).ok(), &listener, address, &Params::default());
        for (end, host) in [&client, &server].into_iter().zip(&hosts) {
            assert!(end.qp.device().info().is_same_device(&host.device_info()));
            assert_eq!(
                (end.qp.port(), end.connection.local_addr().ip()),
                (port, host.ip(port).unwrap())
            );
        }
        client.tell(&mut server, b"ping");
        server.tell(&mut client, b"pong");
    }
}

#[test]
fn the_best_gid_of_any_port_is_an_address_to_listen_at() {
    for (model, port) in [("sim:mlx5", 1), ("sim:mlx5", 2), ("sim:mlx4", 1), ("sim:mlx4", 2)] {
        let device = Device::open(&shared_host(model).device_info()).unwrap();
        let (listener, address) =
            listen(device.select_gid(port, &GidChoice::Best).unwrap().gid.ip());
        let (mut client, mut server) = connect(None, &listener, address, &Params::default());
        assert!(client.qp.device().info().is_same_device(device.info()));
        client.tell(&mut server, b"hello");
    }
}

#[test]
fn what_is_posted_before_a_disconnect_arrives() {
    for _ in 0..20 {
        let (_, _, mut client, mut server) = connected();
        client.send(b"bye");
        client.connection.disconnect().unwrap();
        assert!(server.closes());
        assert_eq!(server.gear.next(), Ok(b"bye".into()));
    }
}

#[test]
fn a_killed_process_disconnects_and_frees_its_port() {
    let ([_, host], listener, mut client, mut server) = connected();
    let address = listener.local_addr().unwrap();
    host.kill_process();
    assert!(client.closes());
    assert_eq!(client.gear.next(), Err(Status::Flushed));
    assert_eq!(server.connection.is_closed().unwrap_err().kind(), ErrorKind::DeviceRemoved);
    assert_eq!(listener.try_next().unwrap_err().kind(), ErrorKind::DeviceRemoved);

    let refused = Attempt::dial(None, address, &Params::default()).and_then(Attempt::finish);
    assert_eq!(refused.err().unwrap().rejection(), Some(Rejection::NobodyListens));
    let restarted = Listener::bind(address).unwrap();
    let (mut client, mut server) = connect(None, &restarted, address, &Params::default());
    client.tell(&mut server, b"again");
}

#[test]
fn a_listener_on_all_hosts_outlives_one_of_them() {
    let [client, doomed, other] = ["sim:mlx5"; 3].map(shared_host);
    let (listener, address) = listen([0; 4].into());
    let at = |host: &Host| (host.ip(2).unwrap(), address.port()).into();
    let attempt = Attempt::dial(client.ip(2).ok(), at(&doomed), &Params::default()).unwrap();
    doomed.kill_process();
    assert_eq!(attempt.finish().err().unwrap().rejection(), Some(Rejection::Declined));
    assert!(listener.try_next().unwrap().is_none());
    let (mut client, mut server) =
        connect(client.ip(2).ok(), &listener, at(&other), &Params::default());
    client.tell(&mut server, b"hello");
}

#[test]
fn a_dead_machine_is_silent_until_it_is_back() {
    let ([_, host], listener, mut client, _server) = connected();
    let address = listener.local_addr().unwrap();
    host.power_off();
    client.send(b"anybody?");
    assert_eq!(client.gear.next(), Err(Status::RetriesExceeded));
    // Polling has no time-out of its own, so this one is the manager's.
    let mut resolving = Resolving::start(None, address, Duration::from_millis(10)).unwrap();
    let error = eventually(|| resolving.poll().transpose()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TimedOut);
    client.connection.disconnect().unwrap();
    assert!(!client.connection.is_closed().unwrap());
    host.power_on();
    assert!(client.closes());
}

#[test]
fn resolving_and_a_request_get_through_once_the_link_is_back() {
    let [client, server] = ["sim:mlx5"; 2].map(shared_host);
    let (listener, address) = listen(server.ip(2).unwrap());
    server.unplug(2).unwrap();
    let mut resolving = Resolving::start(client.ip(2).ok(), address, PATIENCE).unwrap();
    assert!(resolving.poll().unwrap().is_none());
    server.plug_in(2).unwrap();
    let target = resolving.wait().unwrap();

    server.unplug(2).unwrap();
    let mut gear = Gear::new(target.device());
    let attempt = Attempt(target.start_connect(gear.qp(2), &Params::default()).unwrap(), gear);
    assert!(listener.try_next().unwrap().is_none());
    server.plug_in(2).unwrap();
    let accepted = Attempt::accept(request(&listener), &Params::default()).unwrap();
    attempt.finish().unwrap().tell(&mut accepted.finish().unwrap(), b"at last");
}

#[test]
fn a_connection_starts_from_the_index_that_its_address_has_now() {
    let (hosts, listener, ..) = connected();
    hosts.iter().for_each(|host| host.move_address(2).unwrap());
    let address = listener.local_addr().unwrap();
    let (mut client, mut server) =
        connect(hosts[0].ip(2).ok(), &listener, address, &Params::default());
    client.tell(&mut server, b"moved");
}

#[test]
fn what_the_fabric_cannot_serve_is_refused() {
    let [mlx5, efa] = ["sim:mlx5", "sim:efa"].map(shared_host);
    let across = Resolving::start(mlx5.ip(1).ok(), (mlx5.ip(2).unwrap(), 1).into(), PATIENCE);
    assert_eq!(across.unwrap().wait().unwrap_err().kind(), ErrorKind::Unreachable);

    let gid = Device::open(&efa.device_info()).unwrap().gids(1).unwrap()[0].gid;
    assert_eq!(Listener::bind((gid.ip(), 0).into()).unwrap_err().kind(), ErrorKind::NoDevice);

    let error = EventChannel::new().unwrap().listen(([192, 0, 2, 1], 0).into()).unwrap_err();
    assert!(error.to_string().contains("192.0.2.1 is not simulated"), "{error}");
}

#[test]
fn each_request_is_an_edge_and_the_descriptor_is_quiet_once_all_are_taken() {
    let (listener, address) = listen(shared_host("sim:mlx5").ip(2).unwrap());
    let [edge, level] = [epoll::EventFlags::ET, epoll::EventFlags::empty()].map(|mode| {
        let set = epoll::create(epoll::CreateFlags::CLOEXEC).unwrap();
        epoll::add(
            &set,
            listener.as_fd(),
            epoll::EventData::new_u64(0),
            epoll::EventFlags::IN | mode,
        )
        .unwrap();
        set
    });
    let fires = |set| {
        let mut room = Vec::with_capacity(1);
        epoll::wait(set, rustix::buffer::spare_capacity(&mut room), Some(&Timespec::default()))
            .unwrap()
            == 1
    };
    assert!(!fires(&level));
    let _attempts = [(); 2].map(|()| {
        let attempt = Attempt::dial(None, address, &Params::default()).unwrap();
        assert!(fires(&edge) && !fires(&edge));
        attempt
    });
    for more in [true, false] {
        assert!(listener.try_next().unwrap().is_some());
        assert_eq!(fires(&level), more);
    }
}
