//! Network namespaces, nodes under other names, and a masked sysfs.

use std::net::IpAddr;

use rdma_verbs::*;
use verbs_conformance::{Options, Outcome};

use crate::machine::*;

/// Each pod has a VLAN of the device's interface, and a bridge that has the host's interface number.
#[test]
fn a_pod_gets_its_own_gid_and_no_name_for_a_foreign_one() {
    let _spare = spare_rxe("pods", "10.10.0.1");
    let _pods = Undo("ip netns delete pod1; ip netns delete pod2".into());
    for pod in 1..=2 {
        run(&format!(
            "ip netns add pod{pod}
             ip -n pod{pod} link add decoy index $(cat /sys/class/net/podsnet/ifindex) type dummy
             ip link add link podsnet name net1 netns pod{pod} type vlan id {pod}
             ip -n pod{pod} addr add 10.10.{pod}.1/24 dev net1; ip -n pod{pod} link set net1 up"
        ));
    }
    let (device, last) = (open("pods").unwrap(), "10.10.2.1".parse().unwrap());
    let foreign = eventually("the GID", || device.select_gid(1, &GidChoice::Address(last)).ok());
    assert_eq!((foreign.drawback().is_some(), foreign.interface), (true, None));
    let test = "containers::chooses_its_own_gid";
    for command in [alone(test), alone_on_libibverbs(test)] {
        run_test(&format!("IP=10.10.2.1 NAME=net1 ip netns exec pod2 {command}"));
        run_test(&format!("IP=10.10.0.1 NAME=podsnet {command}"));
    }
}

#[test]
#[ignore = "another test runs it"]
fn chooses_its_own_gid() {
    let (device, ours, name) =
        (open("pods").unwrap(), told::<IpAddr>("IP"), told::<String>("NAME"));
    let best = device.select_gid(1, &GidChoice::Best).unwrap();
    assert_eq!(
        (best.gid.ip(), best.interface.as_ref(), best.drawback()),
        (ours, Some(&name), None)
    );
    let table = device.gids(1).unwrap();
    let others =
        Vec::from_iter(table.iter().filter(|it| it.gid.ip().is_ipv4() && it.gid != best.gid));
    assert!(others.len() == 2 && others.iter().all(|it| it.interface.is_none()), "{table:#?}");
    assert_fails(
        device.select_gid(1, &GidChoice::Interface("decoy".into())),
        ErrorKind::NoGid,
        &[],
    );
}

#[test]
fn a_node_is_known_by_its_number() {
    let _spare = spare_rxe("other", "10.11.0.1");
    let [ours, theirs] = ["rxe0", "other"]
        .map(|name| find_device(name).unwrap().device_file().unwrap().display().to_string());
    let test = "containers::opens_only_the_device_whose_node_it_has";
    // As `docker run --device THEIRS:OURS` leaves it.
    let container = format!(
        "cp -a {theirs} /run/node; mount -t tmpfs dev /dev/infiniband; mv /run/node {ours}"
    );
    run_test(&format!("unshare -m sh -ec '{container}; {}'", alone(test)));
    let through_the_library = "VERBS_PROVIDER=libibverbs $VERBS_DYNAMIC info -d rxe0";
    assert_says(
        &start(&format!("unshare -m sh -ec '{container}; {through_the_library}'")).exits(1),
        &["is not the node of rxe0"],
    );
}

#[test]
#[ignore = "another test runs it"]
fn opens_only_the_device_whose_node_it_has() {
    assert_fails(open("rxe0"), ErrorKind::NodeMissing, &["is not the node of rxe0", "container"]);
    let device = open("other").unwrap();
    assert_eq!(Some(device.attr().node_guid), device.info().node_guid());
}

#[test]
fn a_description_follows_its_device_through_a_rename_and_never_opens_a_successor() {
    let spare = spare_rxe("first", "10.12.0.1");
    let _second = spare_rxe("second", "10.13.0.1");
    let [first, second] = ["first", "second"].map(|name| find_device(name).unwrap());
    let swap = "rdma dev set first name third; rdma dev set second name first; rdma dev set third name second";
    run(swap);
    let device = Device::open(&first).unwrap();
    assert_eq!((device.name(), Some(device.attr().node_guid)), ("second", first.node_guid()));
    assert!(device.info().is_same_device(&first) && !device.info().is_same_device(&second));
    run(swap);
    let guid = device.info().node().attribute("node_guid").unwrap().trim().replace(':', "");
    assert_eq!(u64::from_str_radix(&guid, 16).ok(), first.node_guid());

    drop((device, spare));
    let _successor = spare_rxe("first", "10.12.0.1");
    assert_fails(Device::open(&first), ErrorKind::DeviceRemoved, &[]);
}

#[test]
fn with_sysfs_masked_each_device_keeps_its_rules() {
    let test = "containers::passes_the_safe_levels_cases";
    for (device, _) in guest_devices() {
        for command in [alone(test), alone_on_libibverbs(test)] {
            run_test(&format!(
                "DEVICE={device} unshare -m sh -ec 'mount -t tmpfs mask /sys/class/infiniband; {command}'"
            ));
        }
    }
}

#[test]
#[ignore = "another test runs it"]
fn passes_the_safe_levels_cases() {
    let device = open(&told::<String>("DEVICE")).unwrap();
    assert_eq!(device.is_iwarp(), device.name() == "siw0");
    for case in ["owned/unsignaled", "owned/empty_requests", "owned/overtaken_read"] {
        let mut options = Options::default();
        options.filter = case.into();
        let summary = verbs_conformance::run(&device, &options, |_, outcome| {
            assert_eq!(*outcome, Outcome::Passed)
        });
        assert_eq!(summary.passed, 1);
    }
}
