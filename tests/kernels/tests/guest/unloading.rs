//! A machine that lacks the kernel's RDMA modules.

use rdma_verbs::*;

use crate::machine::*;

/// Loads the modules again, and makes the guest's devices as they were.
fn restoration() -> Undo {
    let mut script = String::from(
        "for module in ib_uverbs rdma_ucm rdma_rxe; do
             [ -e /sys/module/$module ] || insmod /run/modules/$module.ko
         done\n",
    );
    for (device, _) in guest_devices() {
        let kind = &device[..3];
        script += &format!(
            "[ -e /sys/class/infiniband/{device} ] || rdma link add {device} type {kind} netdev {kind}net\n"
        );
    }
    Undo(script + "chmod 666 /dev/infiniband/*")
}

#[test]
fn without_the_kernels_modules() {
    let restoration = restoration();
    run("rmmod rdma_ucm");
    run("rdma link delete rxe0");
    // Only here is there a driver that does not itself need the module.
    if kernel() == [6, 1] {
        run("rmmod rdma_rxe ib_uverbs");
        assert_says(&start("verbs info -d siw0").exits(1), &["modprobe ib_uverbs"]);
        assert_says(&run("verbs devices"), &["siw0", "modprobe ib_uverbs"]);
    }
    run("rdma link delete siw0 2>/dev/null || true");
    assert!(devices().is_empty());
    assert_says(&run("verbs devices"), &["no RDMA device"]);
    assert_fails(open("rxe0"), ErrorKind::NoDevice, &["rdma link add"]);

    drop(restoration);
    for (device, _) in guest_devices() {
        assert_says(&run(&format!("verbs pingpong -d {device} -n 3")), &["3 messages verified"]);
    }
}
