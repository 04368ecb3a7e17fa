//! Addresses that move to another index, change, or are one of several.

use std::net::IpAddr;

use rdma_verbs::prelude::*;
use rdma_verbs::{Address, ErrorKind, GidChoice, QpState, Sender};

use crate::machine::*;

type NewQp = Qp<kind::Rc, state::Init>;

struct Rig {
    pd: Pd,
    cq: Cq,
    pool: Pool,
    target: Mr,
}

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

impl Rig {
    fn on(device: &str) -> Self {
        let device = rdma_verbs::open(device).unwrap();
        let (pd, cq) = (device.alloc_pd().unwrap(), device.cq(1024).safe().create().unwrap());
        let target = pd.alloc_mr_with(8, Access::REMOTE_WRITE).unwrap();
        Self { pool: pd.pool(4, 64).unwrap(), target, pd, cq }
    }

    fn index_of(&self, address: &str) -> u32 {
        let choice = GidChoice::Address(ip(address));
        eventually("the GID", || self.pd.device().select_gid(1, &choice).ok()).index
    }

    fn next(&mut self) -> (Completion, Buffer) {
        eventually("a completion", || {
            let mut found = None;
            self.cq.poll(1, |outcome, buffer| found = Some((*outcome.unwrap(), buffer))).unwrap();
            found
        })
    }

    /// Connects the QP to itself, as `told`, writes, and resets it.
    fn carry(&mut self, qp: NewQp, told: &Endpoint) -> NewQp {
        let mut qp = qp.connect(told).unwrap();
        qp.send_queue()
            .post(Request::write(self.pool.copy(b"x").unwrap(), self.target.remote()))
            .unwrap();
        self.next();
        qp.reset(&mut self.cq).unwrap()
    }

    /// Sends to `address`, and gives the address that the datagram came from.
    fn echo(&mut self, qp: &mut Qp<kind::Ud>, address: &str) -> IpAddr {
        let route = qp.route_to(&Address { lid: 0, gid: Some(ip(address).into()) }).unwrap();
        let to =
            Destination { ah: &self.pd.create_ah(&route).unwrap(), qp_num: qp.number(), qkey: 7 };
        qp.recv_queue().post(self.pool.take().unwrap()).unwrap();
        qp.send_queue().post(Request::send(self.pool.copy(b"x").unwrap()).to(to)).unwrap();
        let (wc, buffer) =
            [self.next(), self.next()].into_iter().find(|it| it.0.opcode().is_recv()).unwrap();
        assert_eq!(buffer[Sender::HEADER..], *b"x");
        let way_back = qp.sender_of(&wc, &buffer).unwrap().route.global.unwrap();
        assert_eq!(u32::from(way_back.source_index), self.index_of(address));
        way_back.destination.ip()
    }
}

fn told_ip(qp: &NewQp) -> IpAddr {
    qp.endpoint().unwrap().address.gid.unwrap().ip()
}

#[test]
fn qps_and_address_handles_follow_an_address_that_moves_or_changes() {
    let _spare = spare_rxe("flap", "10.7.0.1");
    let mut rig = Rig::on("flap");
    let first = rig.index_of("10.7.0.1");
    let mut qp = rig.pd.rc_qp(rig.cq.handle()).create().unwrap();
    let mut datagrams = rig.pd.ud_qp(rig.cq.handle(), 7).create().unwrap().activate().unwrap();
    let mut told = qp.endpoint().unwrap();
    let stale = datagrams.route_to(&told.address).unwrap();

    run("ip addr del 10.7.0.1/24 dev flapnet; ip link set flapnet down; sleep 0.2; ip link set flapnet up
         ip addr add 2001:db8:7::1/64 dev flapnet nodad");
    rig.index_of("2001:db8:7::1");
    run("ip addr add 10.7.0.1/24 dev flapnet");
    assert_ne!(rig.index_of("10.7.0.1"), first, "the address was to come back elsewhere");
    // The newest rxe fails every QP when its link goes down.
    if qp.state().unwrap() == QpState::Error {
        qp = qp.reset(&mut rig.cq).unwrap();
        told = qp.endpoint().unwrap();
        datagrams = datagrams.reset(&mut rig.cq).unwrap().activate().unwrap();
    }
    let qp = rig.carry(qp, &told);
    assert_eq!(rig.echo(&mut datagrams, "10.7.0.1"), ip("10.7.0.1"));

    let told = qp.endpoint().unwrap();
    run("ip addr del 10.7.0.1/24 dev flapnet; ip addr del 2001:db8:7::1/64 dev flapnet");
    eventually("the holes", || (rig.pd.device().gids(1).unwrap().len() == 1).then_some(()));
    assert_fails(rig.pd.create_ah(&stale), ErrorKind::NoGid, &["find the route again"]);
    run("ip addr add 10.7.0.9/24 dev flapnet");
    rig.index_of("10.7.0.9");
    let error = assert_fails(
        qp.connect(&told),
        ErrorKind::NoGid,
        &["10.7.0.1", "exchange endpoints again"],
    );
    let qp: NewQp = error.recover().unwrap();
    assert_eq!(told_ip(&qp), ip("10.7.0.9"));
    let told = qp.endpoint().unwrap();
    assert_ne!(rig.carry(qp, &told).endpoint().unwrap().psn, told.psn);
    assert_eq!(rig.echo(&mut datagrams, "10.7.0.9"), ip("10.7.0.9"));
}

#[test]
fn the_source_is_the_one_that_the_kernels_routing_gives_for_the_peer() {
    let _spare = spare_rxe("many", "10.8.0.1");
    run("ip addr add 10.9.0.1/24 dev manynet; ip addr add 2001:db8:8::1/64 dev manynet nodad");
    let mut rig = Rig::on("many");
    let mut datagrams = rig.pd.ud_qp(rig.cq.handle(), 7).create().unwrap().activate().unwrap();
    let qp = rig.pd.rc_qp(rig.cq.handle()).create().unwrap();
    for (peer, ours) in
        [("10.9.0.2", "10.9.0.1"), ("2001:db8:8::2", "2001:db8:8::1"), ("10.8.0.2", "10.8.0.1")]
    {
        rig.index_of(ours);
        let told = qp.endpoint_for(&Address { lid: 0, gid: Some(ip(peer).into()) }).unwrap();
        assert_eq!([told.address.gid.unwrap().ip(), told_ip(&qp)], [ip(ours); 2]);
        assert_eq!(rig.echo(&mut datagrams, ours), ip(ours));
    }
}
