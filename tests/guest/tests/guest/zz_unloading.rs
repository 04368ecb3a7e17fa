//! Its name makes it run last: the devices go with their modules, and are not brought back.

use rdma_verbs::*;

use crate::machine::*;

#[test]
fn without_the_kernels_modules() {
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
}
