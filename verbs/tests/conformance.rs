//! The conformance suite on every kind of simulated device and kernel.
#![cfg(all(feature = "mlx4", feature = "mlx5"))]
#![allow(unsafe_code)] // Turns inline receive on.

use rdma_verbs::{Any, Device, mlx4, mlx5};
use verbs_conformance::{Options, Outcome};
use verbs_sim::{Config, Simulator};

/// The suite has at least so many, so that a lost case shows.
const CASES: usize = 67;
const UD_CHECKSUMS: &str = "offloads/datagram_checksums";

fn config(model: &str) -> Config {
    Config::new(model).unwrap()
}

/// The cases that did not pass.
fn run(config: Config, port: u8) -> Vec<(&'static str, Outcome)> {
    let sim = Simulator::with_config(config).unwrap();
    let (device, _running) = (Device::open(&sim.device_info()).unwrap(), sim.spawn());
    let mut options = Options::<Any>::default();
    options.port = port;
    options.inline_receive = Some(match device.provider() {
        // SAFETY: the suite posts only regions that it has allocated, and keeps them to the end.
        Any::Mlx4(_) => |bytes| unsafe { mlx4::QpOptions::default().inline_receive(bytes) }.into(),
        // SAFETY: as above.
        _ => |_| unsafe { mlx5::QpOptions::default().scatter_to_cqe() }.into(),
    });
    let mut others = Vec::new();
    let summary = verbs_conformance::run(&device, &options, |name, outcome| {
        others.extend((*outcome != Outcome::Passed).then(|| (name, outcome.clone())));
    });
    assert!(summary.passed + others.len() >= CASES, "{summary}");
    assert_eq!(sim.violations(), []);
    others
}

/// Every case passes but those named, which are skipped.
#[track_caller]
fn assert_passes(config: Config, port: u8, skipped: &[&str]) {
    let others = run(config, port);
    let only_skips = others.iter().all(|(_, outcome)| matches!(outcome, Outcome::Skipped(_)));
    assert!(only_skips && others.iter().map(|(name, _)| name).eq(skipped), "{others:#?}");
}

#[test]
fn mlx4_on_both_link_layers() {
    assert_passes(config("sim:mlx4"), 1, &[]);
    assert_passes(config("sim:mlx4"), 2, &[UD_CHECKSUMS]);
}

#[test]
fn mlx4_with_older_drivers_and_devices() {
    assert_passes(config("sim:mlx4").cqe_size(32), 1, &[]);
    assert_passes(config("sim:mlx4").abi_version(3).ioctl(false), 1, &[]);
    assert_passes(config("sim:mlx4").abi_version(2).ioctl(false).blueflame(false), 1, &[]);
}

#[test]
fn mlx5_on_both_link_layers() {
    assert_passes(config("sim:mlx5"), 1, &[UD_CHECKSUMS]);
    assert_passes(config("sim:mlx5"), 2, &[UD_CHECKSUMS]);
}

#[test]
fn mlx5_with_older_drivers_and_other_devices() {
    assert_passes(config("sim:mlx5").static_uars(true).inline_headers(false), 1, &[UD_CHECKSUMS]);
    assert_passes(config("sim:mlx5").blueflame(false), 1, &[UD_CHECKSUMS]);
}

/// Raw packets are all that is lost, and each skip says why.
#[test]
fn without_raw_packets() {
    let old_mlx5 = config("sim:mlx5").ioctl(false).cqe_version(0);
    for (config, cause) in
        [(config("sim:mlx4").net_raw(false), "CAP_NET_RAW"), (old_mlx5, "CQE version 1")]
    {
        let mut others = run(config, 1);
        others.retain(|(name, _)| *name != UD_CHECKSUMS);
        let explained =
            |outcome: &Outcome| matches!(outcome, Outcome::Skipped(why) if why.contains(cause));
        assert!(
            others.len() >= 3 && others.iter().all(|(_, outcome)| explained(outcome)),
            "{others:#?}"
        );
    }
}

#[test]
fn the_first_generation_fails_for_its_ip_ids_alone() {
    let others = run(config("sim:mlx4-a0"), 1);
    let [(_, Outcome::Failed(why))] = &others[..] else { panic!("{others:#?}") };
    assert!(why.contains("IP id") && why.contains("TSO off"), "{why}");
}
