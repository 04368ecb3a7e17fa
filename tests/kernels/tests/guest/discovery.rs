//! Finding devices, and their addresses.

use std::net::IpAddr;

use rdma_verbs::provider::Neighbour;
use rdma_verbs::*;

use crate::machine::*;

#[test]
fn netlink_and_sysfs_find_the_same_devices() {
    let found = devices();
    let names: Vec<_> = found.iter().map(DeviceInfo::name).collect();
    assert_eq!(names, guest_devices().iter().map(|(name, _)| *name).collect::<Vec<_>>());
    for info in &found {
        assert!(info.driver_id().is_some(), "only netlink tells that");
        assert_eq!(info.node_guid(), Some(Device::open(info).unwrap().attr().node_guid));
    }
    let without_netlink =
        run("strace -o /dev/null -e inject=socket:error=EPROTONOSUPPORT verbs devices");
    assert_eq!(without_netlink, run("verbs devices"));
    assert_eq!(without_netlink.matches("usable").count(), found.len());
}

#[test]
fn a_software_device_has_an_interface_and_counters_but_no_place() {
    for (name, _) in guest_devices() {
        let device = open(name).unwrap();
        let link = run(&format!("rdma link show {name}/1"));
        let interface = device.select_gid(1, &GidChoice::Best).unwrap().interface.unwrap();
        assert_says(&link, &[&format!("netdev {interface}")]);
        let rate = run(&format!("cat /sys/class/infiniband/{name}/ports/1/rate"));
        assert!(rate.starts_with(&device.rate(1).unwrap().unwrap().to_string()), "{rate}");
        assert_eq!(device.info().numa_node().unwrap(), None);
    }
    let device = open("rxe0").unwrap();
    let sent = || device.counters(1).unwrap().driver["sent_pkts"];
    let (before, mut pair) = (sent(), Loop::new(&device));
    let mr = pair.pd.alloc_mr_with(8, Access::LOCAL_WRITE | Access::REMOTE_READ).unwrap();
    pair.read(mr.sge(..), mr.remote());
    eventually("a count of the read", || (sent() > before).then_some(()));
}

#[test]
fn a_device_that_no_provider_claims_is_refused_with_the_reason() {
    let refused = verbs_core::Device::<siw::Siw>::open_named("rxe0");
    assert_fails(refused, ErrorKind::NoProvider, &["this provider does not drive rxe0"]);
    assert_fails(open("mlx9_9"), ErrorKind::NoDevice, &["\"mlx9_9\"", "the devices are rxe0"]);
}

#[test]
fn the_choice_of_gid_skips_holes_and_follows_addresses() {
    let _spare = spare_rxe("holes", "10.1.0.1");
    let device = open("holes").unwrap();
    let address = |ip: &str| GidChoice::Address(ip.parse().unwrap());
    run("ip addr add 2001:db8:9::1/64 dev holesnet nodad; ip addr add 10.2.0.1/24 dev holesnet");
    let last = eventually("the new GID", || device.select_gid(1, &address("10.2.0.1")).ok());
    let first = device.select_gid(1, &GidChoice::Best).unwrap();
    assert_eq!((first.gid.ip().to_string(), first.gid_type), ("10.1.0.1".into(), GidType::RoceV2));

    run("ip addr del 10.1.0.1/24 dev holesnet");
    eventually("the hole", || device.select_gid(1, &GidChoice::Index(first.index)).err());
    assert_eq!(device.select_gid(1, &GidChoice::Best).unwrap(), last);
    assert_eq!(device.select_gid(1, &GidChoice::Interface("holesnet".into())).unwrap(), last);
    assert_eq!(device.pkey(1, 0).unwrap(), 0xffff);
    Loop::new(&device);
}

/// The peer is a network namespace of this guest, behind a VLAN, and routes for another network.
#[test]
fn a_peers_mac_address_is_found_by_asking_the_network() {
    let _undo = Undo("ip link delete near; ip netns delete far".into());
    run("ip netns add far
         ip link add near address 02:00:00:00:00:01 type veth peer name far address 02:00:00:00:00:02 netns far
         ip link add near.5 link near type vlan id 5; ip -n far link add far.5 link far type vlan id 5
         ip addr add 10.3.0.1/24 dev near.5; ip -n far addr add 10.3.0.2/24 dev far.5
         ip link set near up; ip link set near.5 up; ip -n far link set far up; ip -n far link set far.5 up
         ip route add 10.4.0.0/24 via 10.3.0.2");
    let gid = |ip: &str| Gid::from(ip.parse::<IpAddr>().unwrap());
    let mut source = GidEntry::new(0, gid("10.3.0.1"), GidType::RoceV2);
    source.interface = Some("near.5".into());
    for (peer, last) in [("10.4.0.9", 2), ("10.3.0.2", 2), ("10.3.0.1", 1)] {
        let hop = Neighbour::resolve(&source, gid(peer)).unwrap();
        assert_eq!((hop.mac, hop.vlan), ([2, 0, 0, 0, 0, last], Some(5)), "{peer}");
    }
    assert_fails(
        Neighbour::resolve(&source, gid("10.3.0.77")),
        ErrorKind::Unreachable,
        &["10.3.0.77 does not answer"],
    );
}
