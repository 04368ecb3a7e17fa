//! The time-outs, which on the shared fabric take over a minute.

use std::sync::Arc;

use rustix::event::{EventfdFlags, eventfd};

use super::handshake::DECLINED;
use super::identifier::Offer;
use super::*;
use crate::{Fabric, Host};

const FILE: i32 = 0;
const TIMED_OUT: i32 = -Errno::TIMEDOUT.raw_os_error();

/// A listener on one host, and on another a client that is ready to connect to it.
struct Rig {
    fabric: Fabric,
    server: Host,
    client: u32,
}

impl Rig {
    fn new() -> Self {
        let fabric = Fabric::new();
        let [from, server] = ["sim:mlx5:a", "sim:mlx5:b"].map(|name| fabric.host(name).unwrap());
        let [from, to] = [&from, &server].map(|host| (host.ip(2).unwrap(), 1).into());
        let mut rig = Self { fabric, server, client: 0 };
        rig.client = rig.run(|manager, hosts| {
            manager.files.insert(FILE, Inbox::new(Arc::new(eventfd(0, EventfdFlags::NONBLOCK)?)));
            let [listener, client] =
                [1, 2].map(|owner| manager.create(Identifier::new(FILE, owner)));
            manager.bind(hosts, listener, to)?;
            manager.listen(listener, 1)?;
            manager.resolve(hosts, client, Some(from), to, Duration::ZERO)?;
            manager.resolve_route(client).and(Ok(client))
        });
        assert_eq!(rig.events(), [(Kind::AddressResolved, 0), (Kind::RouteResolved, 0)]);
        rig
    }

    fn run<T>(&self, action: impl FnOnce(&mut Connections, &[Kernel]) -> Result<T>) -> T {
        let network = &mut *self.fabric.0.lock();
        action(&mut network.connections, &network.kernels).unwrap()
    }

    fn connect(&self) {
        self.run(|manager, hosts| manager.connect(hosts, self.client, Offer::default(), &[]));
    }

    /// Gives the server's identifier.
    fn take_request(&self) -> u32 {
        self.run(|manager, _| {
            let id = manager.inbox(FILE).pop().unwrap().id;
            manager.id(id).owner = 3;
            Ok(id)
        })
    }

    fn events(&self) -> Vec<(Kind, i32)> {
        let events = self.run(|manager, _| Ok(manager.inbox(FILE).take_all(|_| true)));
        Vec::from_iter(events.iter().map(|event| (event.kind, event.status)))
    }

    fn events_after_step(&self) -> Vec<(Kind, i32)> {
        assert_eq!(self.events(), []);
        self.fabric.step();
        self.events()
    }
}

#[test]
fn a_request_to_a_dead_machine_is_unreachable() {
    let rig = Rig::new();
    rig.server.power_off();
    assert_eq!(rig.events(), [(Kind::DeviceRemoved, 0)]);
    rig.connect();
    assert_eq!(rig.events_after_step(), [(Kind::Unreachable, TIMED_OUT)]);
    assert!(!rig.fabric.0.lock().connections.is_waiting());
}

#[test]
fn both_ends_give_up_if_the_acceptance_is_lost() {
    let rig = Rig::new();
    rig.connect();
    let id = rig.take_request();
    rig.server.unplug(2).unwrap();
    rig.run(|manager, hosts| manager.accept(hosts, id, Offer::default(), &[]));
    assert_eq!(rig.events_after_step(), [(Kind::Unreachable, TIMED_OUT); 2]);
}

#[test]
fn a_disconnect_that_nobody_answers_ends_all_the_same() {
    let rig = Rig::new();
    rig.connect();
    let id = rig.take_request();
    rig.run(|manager, hosts| manager.accept(hosts, id, Offer::default(), &[]));
    rig.run(|manager, hosts| manager.confirm(hosts, rig.client));
    assert_eq!(rig.events(), [(Kind::Response, 0), (Kind::Established, 0)]);
    rig.server.unplug(2).unwrap();
    rig.run(|manager, hosts| manager.disconnect(hosts, rig.client));
    assert_eq!(rig.events_after_step(), [(Kind::Disconnected, TIMED_OUT)]);
    assert_eq!(rig.events_after_step(), [(Kind::LingeringOver, 0)]);
}

#[test]
fn a_request_beyond_the_backlog_is_repeated_until_there_is_room() {
    let rig = Rig::new();
    rig.connect();
    rig.run(|manager, hosts| {
        let (second, to) =
            (manager.create(Identifier::new(FILE, 4)), manager.ids[&rig.client].peer);
        manager.resolve(hosts, second, None, to, Duration::ZERO)?;
        manager.resolve_route(second)?;
        manager.connect(hosts, second, Offer::default(), &[])
    });
    let first = rig.take_request();
    rig.run(|manager, hosts| manager.reject(hosts, first, DECLINED, &[]));
    assert!(!rig.events().contains(&(Kind::Request, 0)));
    assert_eq!(rig.events_after_step()[0], (Kind::Request, 0));
}
