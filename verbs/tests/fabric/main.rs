//! Simulated devices on a fabric: traffic, faults and the connection manager.
#![cfg(all(feature = "efa", feature = "mlx4", feature = "mlx5"))]

#[cfg(feature = "tokio")]
mod awaiting;
mod connections;
mod faults;
mod opening;
mod rig;
mod scenarios;
mod traffic;

use rig::shared_host;

// tests/kernels/tests/guest/simulated_cm.rs holds Linux to the same two.
#[test]
fn the_manager_gives_the_events_and_errnos_of_linux() {
    let ip = shared_host("sim:mlx5").ip(2).unwrap();
    let manager = rdma_verbs::transport::simulated_manager().unwrap();
    scenarios::commands::play_all(ip, &|| manager.open().unwrap());
}

#[test]
fn a_program_gets_the_outcomes_that_it_gets_on_linux() {
    for (model, port) in [("sim:mlx5", 2), ("sim:mlx5", 1), ("sim:mlx4", 2)] {
        let host = shared_host(model);
        scenarios::outcomes::play_all(host.ip(port).unwrap(), [198, 19, 255, 254].into());
        assert_eq!(host.simulator().violations(), []);
        assert_eq!(host.simulator().objects(), 0);
    }
}
