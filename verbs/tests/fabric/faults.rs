//! Ports that go down, addresses that change and peers that die, step by step.

use rdma_verbs::efa::Srd;
use rdma_verbs::prelude::*;
use rdma_verbs::{AsyncEventKind, AsyncEvents, ErrorKind, GidChoice, PortState};
use verbs_sim::{Fabric, Host};

use crate::rig::*;
use crate::scenarios::end::Gear;

const NO_ANSWER: [Option<Status>; 2] = [Some(Status::RetriesExceeded), Some(Status::Flushed)];

fn news(events: &AsyncEvents) -> Vec<(AsyncEventKind, Option<u8>)> {
    let all = std::iter::from_fn(|| events.try_next().unwrap());
    Vec::from_iter(all.map(|event| (event.kind(), event.port())))
}

#[test]
fn a_port_shows_that_it_is_down_and_up_again() {
    let (_, [mut machine]) = fabric(["sim:mlx5"]);
    let device = machine.gear.pd.device().clone();
    let events = device.events().unwrap();
    let states = || [1, 2].map(|port| device.port(port).unwrap().state);
    machine.host.unplug(2).unwrap();
    machine.host.unplug(2).unwrap();
    assert_eq!(states(), [PortState::Active, PortState::Down]);
    assert_eq!(machine.gear.qp(2).endpoint().unwrap_err().kind(), ErrorKind::PortDown);
    machine.host.plug_in(2).unwrap();
    assert_eq!(states(), [PortState::Active; 2]);
    assert_eq!(
        news(&events),
        [(AsyncEventKind::PortError, Some(2)), (AsyncEventKind::PortActive, Some(2))]
    );
}

#[test]
fn retries_run_out_if_either_end_is_unplugged_and_the_other_port_goes_on() {
    for at_the_sender in [true, false] {
        let (fabric, [mut a, mut b]) = fabric(["sim:mlx5"; 2]);
        let ((mut cut, _cut), (mut whole, _whole)) = (a.pair(&mut b, 2), a.pair(&mut b, 1));
        if at_the_sender { &a } else { &b }.host.unplug(2).unwrap();
        a.send(&mut cut, b"lost");
        fabric.step();
        assert_eq!(a.failures(), NO_ANSWER);
        a.send(&mut whole, b"kept");
        fabric.step();
        assert!(b.has_received(b"kept"));
    }
}

#[test]
fn a_request_that_is_still_retried_outlasts_a_flap() {
    let (fabric, [mut a, mut b]) = fabric(["sim:mlx5"; 2]);
    let (ours, theirs) = (a.gear.qp(2), b.gear.qp(2));
    let ends = (ours.endpoint().unwrap(), theirs.endpoint().unwrap());
    let mut ours = ours.connect_with(&ends.1, &Tuning::default().ack_timeout(0)).unwrap();
    let _theirs = theirs.connect(&ends.0).unwrap();
    b.host.unplug(2).unwrap();
    a.send(&mut ours, b"patient");
    fabric.step();
    assert_eq!((a.failures(), b.failures()), (vec![], vec![]));
    b.host.plug_in(2).unwrap();
    fabric.step();
    assert!(b.has_received(b"patient"));
}

#[test]
fn a_connection_outlasts_a_moved_address_and_not_a_new_one() {
    let (fabric, [mut a, mut b]) = fabric(["sim:mlx5"; 2]);
    let device = a.gear.pd.device().clone();
    let (events, best) =
        (device.events().unwrap(), || device.select_gid(2, &GidChoice::Best).unwrap());
    let ((mut ours, mut theirs), before) = (a.pair(&mut b, 2), best());
    assert_eq!(before.gid.ip(), a.host.ip(2).unwrap());

    a.host.move_address(2).unwrap();
    assert!(best().gid == before.gid && best().index != before.index);
    a.send(&mut ours, b"moved");
    fabric.step();
    assert!(b.has_received(b"moved"));

    let new = a.host.renumber(2).unwrap();
    assert!(new != before.gid.ip() && [best().gid.ip(), a.host.ip(2).unwrap()] == [new; 2]);
    b.send(&mut theirs, b"lost");
    fabric.step();
    assert_eq!(b.failures(), NO_ANSWER[..1]);
    assert_eq!(news(&events), [(AsyncEventKind::GidChanged, Some(2)); 2]);

    (0..20).for_each(|_| a.host.move_address(2).unwrap());
    let (mut ours, _theirs) = a.pair(&mut b, 2);
    a.send(&mut ours, b"again");
    fabric.step();
    assert!(b.has_received(b"again"));
}

#[test]
fn the_dead_answer_nothing_and_their_successors_do() {
    for die in [Host::kill_process, Host::power_off] {
        let (fabric, [mut a, mut b]) = fabric(["sim:mlx5"; 2]);
        let (mut ours, theirs) = a.pair(&mut b, 2);
        let events = b.gear.pd.device().events().unwrap();
        die(&b.host);
        assert_eq!(b.host.simulator().objects(), 0);
        assert_eq!(theirs.state().unwrap_err().kind(), ErrorKind::DeviceRemoved);
        assert_eq!(events.try_next().unwrap_err().kind(), ErrorKind::DeviceRemoved);
        a.send(&mut ours, b"lost");
        fabric.step();
        assert_eq!(a.failures(), NO_ANSWER);

        b.host.power_on();
        let victim = std::mem::replace(&mut b.gear, Gear::new(&b.host.device_info()));
        let (mut ours, _successor) = a.pair(&mut b, 2);
        // The victim's handles have the same numbers as its successor's.
        drop((theirs, events, victim));
        a.send(&mut ours, b"welcome");
        fabric.step();
        assert!(b.has_received(b"welcome"));
    }
}

#[test]
fn a_machine_that_is_off_cannot_be_opened() {
    let host = Fabric::new().host("sim:mlx4").unwrap();
    host.power_off();
    assert_eq!(Device::open(&host.device_info()).unwrap_err().kind(), ErrorKind::DeviceRemoved);
}

#[test]
fn nothing_reaches_the_memory_of_a_removed_device() {
    let (fabric, [mut a, mut b]) = fabric(["sim:mlx5"; 2]);
    let (mut ours, theirs) = a.pair(&mut b, 1);
    b.host.simulator().fail_calls(|_| Err(std::io::Error::other("removed")));
    assert!(theirs.state().is_err());
    a.send(&mut ours, b"lost");
    fabric.step();
    assert_eq!(a.failures(), NO_ANSWER);
}

#[test]
fn srd_tells_a_dead_process_from_a_dead_machine() {
    let (fabric, [mut a, mut b]) = fabric(["sim:efa"; 2]);
    let (mut ours, theirs) = (a.datagram_qp::<Srd>(1), b.datagram_qp::<Srd>(1));
    let peer = theirs.endpoint().unwrap();
    let deaths = [
        (Host::kill_process as fn(&Host), Status::NoRemoteQp),
        (Host::power_off, Status::ResponseTimeout),
    ];
    for (die, status) in deaths {
        die(&b.host);
        a.send_to(&mut ours, &peer, b"lost");
        fabric.step();
        assert_eq!(a.failures(), [Some(status)]);
    }
}

#[test]
fn a_port_that_does_not_suit_is_refused() {
    let (_, [mlx5, efa]) = fabric(["sim:mlx5", "sim:efa"]);
    let refusals = [
        (mlx5.host.unplug(3).unwrap_err(), "port 3 of sim:mlx5:#0 does not exist"),
        (mlx5.host.move_address(1).unwrap_err(), "has no IP address among its GIDs"),
        (efa.host.renumber(1).unwrap_err(), "has no IP address"),
    ];
    refusals.iter().for_each(|(error, text)| assert!(error.to_string().ends_with(text), "{error}"));
}
