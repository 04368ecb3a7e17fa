//! Messages between devices.
#![allow(unsafe_code)] // Uses the raw level where a test needs to choose addresses.

use std::collections::HashSet;
use std::net::Ipv6Addr;

use rdma_verbs::efa::Srd;
use rdma_verbs::prelude::*;
use rdma_verbs::{Address, FlowRule, Gid};
use verbs_sim::Simulator;

use crate::rig::*;

#[test]
fn no_two_hosts_share_a_name_or_an_address() {
    let (_, machines) = fabric(["sim:mlx5", "sim:mlx5", "sim:mlx4", "sim:efa", "sim:efa"]);
    let mut seen = HashSet::new();
    for (nth, Machine { host, gear }) in machines.iter().enumerate() {
        let device = gear.pd.device();
        assert_eq!(host.device_info().node_guid(), Some(device.attr().node_guid));
        let mut facts =
            HashSet::from([device.name().into(), format!("GUID {}", device.attr().node_guid)]);
        for port in 1..=device.attr().ports {
            facts.extend(device.gids(port).unwrap().iter().map(|entry| entry.gid.ip().to_string()));
            facts.extend(host.ip(port).ok().map(|ip| ip.to_string()));
            let lid = device.port(port).unwrap().lid;
            facts.extend((lid != 0).then(|| format!("LID {lid}")));
        }
        facts.into_iter().for_each(|fact| assert!(seen.insert(fact.clone()), "{fact}"));
        let is_same =
            machines.iter().map(|other| other.host.device_info().is_same_device(device.info()));
        assert!(is_same.eq((0..machines.len()).map(|other| other == nth)));
    }
}

#[test]
fn two_simulators_of_one_model_are_not_the_same_device() {
    let [one, other] = [(); 2].map(|()| Simulator::new("sim:mlx5").unwrap());
    assert!(one.device_info().is_same_device(&one.device_info()));
    assert!(!one.device_info().is_same_device(&other.device_info()));
}

#[test]
fn a_connection_reaches_only_its_peer_although_qp_numbers_repeat() {
    for (model, port) in [("sim:mlx5", 1), ("sim:mlx5", 2), ("sim:mlx4", 1), ("sim:mlx4", 2)] {
        let (fabric, [mut a, mut b, mut c]) = fabric([model; 3]);
        let [ours, theirs, intruder] = [&mut a, &mut b, &mut c].map(|machine| {
            let gear = &mut machine.gear;
            let mut qp = gear.pd.rc_qp(gear.cq.handle()).port(port).psn(1).create().unwrap();
            qp.recv_queue().post(gear.pool.take().unwrap()).unwrap();
            qp
        });
        assert_eq!([ours.number(), intruder.number()], [theirs.number(); 2]);
        let mut intruder = intruder.connect(&theirs.endpoint().unwrap()).unwrap();
        let (mut ours, _theirs) = ours.connect_pair(theirs).unwrap();

        c.send(&mut intruder, b"stray");
        fabric.step();
        assert_eq!(c.failures(), [Some(Status::RetriesExceeded), Some(Status::Flushed)]);
        a.send(&mut ours, b"hello");
        fabric.step();
        assert!(b.has_received(b"hello"));
        assert_eq!(a.failures(), [None]);
    }
}

#[test]
fn one_vendor_writes_reads_and_adds_in_anothers_memory() {
    use rdma_verbs::Request;
    let (fabric, [a, b]) = fabric(["sim:mlx4", "sim:mlx5"]);
    let mut cqs = [&a, &b].map(|machine| machine.gear.pd.device().cq(256).create().unwrap());
    let ours = a.gear.pd.rc_qp(cqs[0].handle()).create().unwrap();
    let (mut ours, _theirs) =
        ours.connect_pair(b.gear.pd.rc_qp(cqs[1].handle()).create().unwrap()).unwrap();
    let access = Access::REMOTE_READ | Access::REMOTE_WRITE | Access::REMOTE_ATOMIC;
    let (mut local, remote) =
        (a.gear.pd.alloc_mr(24).unwrap(), b.gear.pd.alloc_mr_with(8, access).unwrap());
    local.write(0, &40_u64.to_ne_bytes());
    let (from, old, new) = (local.sge(..8), local.sge(8..16), local.sge(16..));
    // SAFETY: both regions are left alone until the fabric has been stepped.
    unsafe {
        ours.send_queue().post(Request::write(1, &[from][..], remote.remote())).unwrap();
        ours.send_queue().post(Request::fetch_add(2, &old, remote.remote(), 2)).unwrap();
        ours.send_queue().post(Request::read_one(3, &new, remote.remote())).unwrap();
    }
    fabric.step();
    assert_eq!(cqs[0].poll(8, |entry| assert!(entry.is_ok())).unwrap(), 3);
    let mut words = [0_u64; 3];
    local.read(0, bytemuck::bytes_of_mut(&mut words));
    assert_eq!(words, [40, 40, 42]);
}

#[test]
fn an_unreliable_connection_crosses_and_loses_in_silence() {
    let (fabric, [mut a, mut b]) = fabric(["sim:mlx5", "sim:mlx4"]);
    let qp = |machine: &Machine| machine.gear.pd.uc_qp(machine.gear.cq.handle()).create().unwrap();
    let (mut ours, mut theirs) = qp(&a).connect_pair(qp(&b)).unwrap();
    theirs.recv_queue().post(b.gear.pool.take().unwrap()).unwrap();
    b.host.unplug(1).unwrap();
    for (message, arrives) in [(b"lost", false), (b"kept", true)] {
        ours.send_queue().post(Request::send(a.gear.pool.copy(message).unwrap())).unwrap();
        fabric.step();
        assert_eq!((a.failures(), b.has_received(message)), (vec![None], arrives));
        b.host.plug_in(1).unwrap();
    }
}

#[test]
fn a_datagram_reaches_the_host_that_it_names() {
    fn check<K: kind::Datagram>(model: &str, port: u8) {
        let (fabric, [mut a, mut b, mut c]) = fabric([model; 3]);
        let [mut ours, theirs, _other] =
            [&mut a, &mut b, &mut c].map(|it| it.datagram_qp::<K>(port));
        a.send_to(&mut ours, &theirs.endpoint().unwrap(), b"hello");
        fabric.step();
        assert!(b.has_received(b"hello"), "{model} port {port}");
        assert_eq!((a.failures(), c.failures()), (vec![None], vec![]));
    }
    for (model, port) in
        [("sim:mlx5", 1), ("sim:mlx5", 2), ("sim:mlx4", 1), ("sim:mlx4", 2), ("sim:efa", 1)]
    {
        check::<kind::Ud>(model, port);
    }
    check::<Srd>("sim:efa", 1);
}

#[test]
fn a_datagram_to_a_group_reaches_its_members_that_are_plugged_in() {
    const LID: u16 = 0xc001;
    let group = Gid("ff0e::1".parse::<Ipv6Addr>().unwrap().octets());
    let (fabric, mut machines) = fabric(["sim:mlx5", "sim:mlx4", "sim:mlx5", "sim:mlx5"]);
    let [mut ours, members @ ..] = machines.each_mut().map(|it| it.datagram_qp::<kind::Ud>(1));
    let _joined = members.each_ref().map(|qp| qp.join_multicast(group, LID).unwrap());
    machines[3].host.unplug(1).unwrap();
    let everyone = Endpoint::new(Address { lid: LID, gid: Some(group) }, 0xff_ffff, 0);
    machines[0].send_to(&mut ours, &everyone, b"news");
    fabric.step();
    let [_, members @ ..] = machines.each_mut();
    assert_eq!(members.map(|member| member.has_received(b"news")), [true, true, false]);
}

#[test]
fn a_frame_reaches_the_host_with_its_address_or_all() {
    let (fabric, mut machines) = fabric(["sim:mlx5", "sim:mlx4", "sim:mlx5"]);
    let [mut ours, mut others @ ..] = machines.each_ref().map(|Machine { gear, .. }| {
        gear.pd.raw_packet_qp(gear.cq.handle()).create().unwrap().activate().unwrap()
    });
    let [sender, b, c] = &mut machines;
    let Gid([.., m0, m1, m2, _, _, m3, m4, m5]) = b.gear.pd.device().gids(2).unwrap()[0].gid;
    for (to, expected) in [([m0 ^ 2, m1, m2, m3, m4, m5], [true, false]), ([0xff; 6], [true; 2])] {
        others[0].recv_queue().post(b.gear.pool.take().unwrap()).unwrap();
        others[1].recv_queue().post(c.gear.pool.take().unwrap()).unwrap();
        let _rules = others.each_ref().map(|qp| qp.add_flow(&FlowRule::to_mac(to)).unwrap());
        let frame = [&to[..], &[2; 58]].concat();
        ours.send_queue().post(Request::send(sender.gear.pool.copy(&frame).unwrap())).unwrap();
        fabric.step();
        assert_eq!([b.has_received(&frame), c.has_received(&frame)], expected);
    }
}

#[test]
fn read_only_memory_cannot_be_registered_for_writing() {
    static TEXT: [u8; 64] = [1; 64];
    let (_, [machine]) = fabric(["sim:mlx5"]);
    let start = std::ptr::NonNull::from(&TEXT).cast();
    // SAFETY: the memory lasts for ever, and nothing is posted.
    let register = |access| unsafe { machine.gear.pd.register_mr(start, TEXT.len(), access) };
    assert!(register(Access::REMOTE_READ).is_ok());
    let errno = register(Access::LOCAL_WRITE).unwrap_err().raw_os_error();
    assert_eq!(errno, Some(rustix::io::Errno::FAULT.raw_os_error()));
}
