//! Each common trouble, provoked for real, names its cause and its cure.

use std::ptr::NonNull;
use std::thread;

use rdma_verbs::*;

use crate::machine::*;

#[test]
fn the_locked_memory_limit() {
    for (device, _) in guest_devices() {
        for limit in [65536, 0] {
            let printed = start(&format!(
                "prlimit --memlock={limit} {NOBODY} verbs pingpong -d {device} -s 999999"
            ))
            .exits(1);
            assert_says(
                &printed,
                &["1000000 more bytes", &format!("limit of {limit} bytes"), "ulimit -l"],
            );
        }
    }
}

#[test]
fn running_out_of_descriptors_is_not_taken_for_a_missing_device() {
    for (device, ip) in guest_devices() {
        for command in [format!("info -d {device}"), format!("rping {ip} -p 9")] {
            // Three are the standard streams. With more, each command gets further.
            for limit in 3..=4 {
                let printed = start(&format!("prlimit --nofile={limit} verbs {command}")).exits(1);
                assert_says(&printed, &["Too many open files", "ulimit -n"]);
            }
        }
    }
}

#[test]
#[allow(unsafe_code)]
fn read_only_memory_that_is_registered_for_writing() {
    static TEXT: [u8; 64] = [7; 64];
    for (device, _) in guest_devices() {
        let pd = open(device).unwrap().alloc_pd().unwrap();
        // SAFETY: the kernel refuses it, so nothing is ever written.
        let region =
            unsafe { pd.register_mr(NonNull::from(&TEXT).cast(), 64, Access::LOCAL_WRITE) };
        assert_fails(region, ErrorKind::Os, &["read-only", "no access that writes"]);
    }
}

#[test]
fn a_missing_module_a_missing_node_and_no_permission_are_told_apart() {
    let ip = guest_devices()[0].1;
    let (verbs, cm) =
        (format!("{NOBODY} verbs info -d rxe0"), format!("{NOBODY} verbs rping {ip}"));
    let node = run("dirname $(grep -l rxe0 /sys/class/infiniband_verbs/*/ibdev)");
    let node = format!("/dev/infiniband/{}", node.trim().rsplit('/').next().unwrap());
    for (command, node) in [(&verbs, node.as_str()), (&cm, "/dev/infiniband/rdma_cm")] {
        let closed = Undo(format!("chmod 666 {node}"));
        assert_says(
            &start(&format!("chmod 600 {node}; {command}")).exits(1),
            &["no permission", node, "udev rule"],
        );
        drop(closed);
        let _hidden = Undo(format!("mv /dev/away {node}"));
        assert_says(
            &start(&format!("mv {node} /dev/away; {command}")).exits(1),
            &[&format!("{node} does not exist"), "--device"],
        );

        // Every device is still listed, and the others are usable.
        let listed = run("verbs devices");
        assert_eq!(
            listed.matches("usable").count(),
            guest_devices().len() - usize::from(command == &verbs),
            "{listed}"
        );
        assert_says(&listed, &["rxe0"]);
    }

    let _unloaded =
        Undo("insmod /run/modules/rdma_ucm.ko; chmod 666 /dev/infiniband/rdma_cm".into());
    assert_says(&start(&format!("rmmod rdma_ucm; {cm}")).exits(1), &["modprobe rdma_ucm"]);
}

#[test]
fn a_port_that_is_down() {
    let _spare = spare_rxe("down", "10.5.0.1");
    let device = open("down").unwrap();
    let events = device.events().unwrap();
    run("ip link set downnet down");
    let event = eventually("the event", || {
        events.try_next().unwrap().filter(|event| event.kind() == AsyncEventKind::PortError)
    });
    assert_eq!((event.port(), event.object()), (Some(1), None));
    assert_says(
        &start("verbs pingpong -d down").exits(1),
        &["port 1 of down is down", "ip link set"],
    );
}

#[test]
fn no_usable_gid() {
    let ip = guest_devices()[0].1.to_string();
    assert_says(
        &start("verbs pingpong -d rxe0 -g 9").exits(1),
        &["port 1 of rxe0 has no GID at index 9", "choose among", &ip],
    );
}

#[test]
fn a_refused_change_of_state() {
    let device = open("rxe0").unwrap();
    let (pd, cq) = (device.alloc_pd().unwrap(), device.cq(4).create().unwrap());
    let qp = pd.rc_qp(cq.handle()).create().unwrap();
    let peer = qp.endpoint().unwrap();
    qp.flush().unwrap();
    assert_fails(
        qp.connect(&peer),
        ErrorKind::StateChange,
        &["from ERR to RTR", "peer GID", "MTU", "reset it"],
    );
}

#[test]
fn a_driver_abi_that_we_do_not_know() {
    let real = find_device("rxe0").unwrap();
    // SAFETY: no provider takes that version.
    #[allow(unsafe_code)]
    let future = unsafe { DeviceInfo::new("rxe0", real.driver_id(), 7, real.node().clone()) };
    assert_fails(
        Device::open(&future),
        ErrorKind::AbiVersion,
        &["ABI version 7", "1 to 2", "update this library"],
    );
}

#[test]
fn a_device_that_is_removed_while_in_use() {
    let _spare = spare_rxe("doomed", "10.6.0.1");
    let info = find_device("doomed").unwrap();
    let listener = eventually("the GID", || cm::Listener::bind("10.6.0.1:0".parse().unwrap()).ok());
    let (device, pair) = (Device::open(&info).unwrap(), Loop::new(&Device::open(&info).unwrap()));
    // The kernel may wait for us to let go.
    let removal = thread::spawn(|| run("rdma link delete doomed"));

    assert_fails(
        listener.wait(Some(PATIENCE)),
        ErrorKind::DeviceRemoved,
        &["was removed", "open it again"],
    );
    eventually("the node's removal", || info.check().err());
    assert_fails(Device::open(&info), ErrorKind::DeviceRemoved, &["was removed"]);
    drop((device, pair, listener));
    removal.join().unwrap();
    assert_fails(open("doomed"), ErrorKind::NoDevice, &[]);
}
