//! The soak, and the safe level in random orders, under the vendors' drivers.

use super::*;

fn soak(connections: u32) {
    let card = Card::get();
    let port = *card.ports.last().unwrap();
    let (ip, interface) = (port.ip.unwrap(), if port.is_roce() { "eth0" } else { "ib0" });
    let flap = format!(
        "ip addr del {ip}/24 dev {interface}; ip link set {interface} down
         ip link set {interface} up; ip addr add {ip}/24 dev {interface}"
    );
    crate::soak::soak(&card.device(), ip.parse().unwrap(), &flap, connections);
    // The driver tells of the link, and of management datagrams whose address has gone.
    let routine = ["Link", "link", " rings", "ib0", "dump_cqe", "cqe_dump"];
    // mlx5 logs this for any RC QP that it fails to make, and gives no cause. A kill is one: it ends
    // the pinning of the rings with EINTR. A living client or server that met another would fail.
    let routine = [&routine[..], &["Create QP type 2 failed"]].concat();
    let is_routine = |line: &String| routine.iter().any(|it| line.contains(it));
    let warnings = card.warnings();
    assert!(warnings.iter().all(is_routine), "{warnings:#?}");
}

#[test]
fn mellanox_servers_stay_flat_and_lose_nothing() {
    soak(100);
}

#[test]
fn long_mellanox_servers_stay_flat_and_lose_nothing() {
    soak(4000);
}

#[test]
fn long_held_buffers_never_change_under_either_provider() {
    let (card, test) = (Card::get(), "soak::calls_in_random_orders");
    let port = card.ports.last().unwrap().number;
    for command in [alone(test), alone_on_libibverbs(test)] {
        run_test(&format!("DEVICE={} PORT={port} SEEDS=50 {command}", card.device()));
    }
}
