//! Two mlx5 cards in one guest, of which the second loses its link. No other test runs there.

use rdma_verbs::PortState;

use super::*;

fn wait_for_second_port(state: PortState) {
    let device = rdma_verbs::open("mlx5_1").unwrap();
    eventually(&format!("{state:?}"), || (device.port(1).unwrap().state == state).then_some(()));
}

#[test]
fn striped_transfer_survives_the_loss_of_a_link() {
    let _card = Card::get();
    let ips = [[192, 0, 2, 1].into(), [203, 0, 113, 1].into()];
    let printed = crate::examples::striped_transfer(ips, "ip link set eth1 down");
    assert_says(&printed, &["through mlx5_0", "through mlx5_1"]);
    let resent = Vec::from_iter(printed.lines().filter(|line| line.contains("will be sent again")));
    assert!(resent.iter().all(|line| line.starts_with("a stripe to 203.0.113.1:")), "{printed}");
    assert!(resent.iter().any(|line| line.contains("did not answer")), "{printed}");
    println!("{} stripes were sent again", resent.len());
    wait_for_second_port(PortState::Down);

    run("ip link set eth1 up");
    wait_for_second_port(PortState::Active);
    let printed = crate::examples::striped_transfer(ips, "true");
    assert!(!printed.contains("will be sent again"), "{printed}");
}
