//! The conformance suite on every kind of simulated device and kernel.
#![cfg(all(feature = "efa", feature = "mlx4", feature = "mlx5"))]
#![allow(unsafe_code)] // Turns inline receive on.

use rdma_verbs::{Any, Device, mlx4, mlx5};
use verbs_conformance::{Options, Outcome};
use verbs_sim::{Config, Efa, Simulator};

/// The suite has at least so many, so that a lost case shows.
const CASES: usize = 125;
const UD_CHECKSUMS: &str = "offloads/datagram_checksums";

fn config(model: &str) -> Config {
    Config::new(model).unwrap().on_demand_paging(true)
}

/// The cases that mlx5 can pass, and mlx4 cannot.
fn needs_mlx5(case: &str) -> bool {
    case.starts_with("dc/") || ["setup/ece", "memory/dmabuf", "memory/on_demand"].contains(&case)
}

/// The cases that did not pass, but for those that need another vendor.
fn run(config: Config, port: u8) -> Vec<(&'static str, Outcome)> {
    let is_mlx5 =
        Simulator::with_config(config.clone()).unwrap().device_info().name() == "sim:mlx5";
    let mut others = outcomes(config, port);
    others.retain(|(case, it)| is_mlx5 || !needs_mlx5(case) || !matches!(it, Outcome::Skipped(_)));
    let no_srd = Outcome::Skipped("cannot create a QP: the device has no SRD QPs".into());
    others.retain(|(_, outcome)| *outcome != Outcome::Passed && *outcome != no_srd);
    others
}

fn outcomes(config: Config, port: u8) -> Vec<(&'static str, Outcome)> {
    let sim = Simulator::with_config(config).unwrap();
    let (device, _running) = (Device::open(&sim.device_info()).unwrap(), sim.spawn());
    let mut options = Options::<Any>::default();
    options.port = port;
    options.inline_receive = match device.provider() {
        Any::Efa(_) => None,
        Any::Mlx4(_) => {
            // SAFETY: the suite posts only regions that it has allocated, and keeps them to the end.
            Some(|bytes| unsafe { mlx4::QpOptions::default().inline_receive(bytes) }.into())
        }
        // SAFETY: the suite posts only regions that it has allocated, and keeps them to the end.
        _ => Some(|_| unsafe { mlx5::QpOptions::default().scatter_to_cqe() }.into()),
    };
    let mut all = Vec::new();
    let summary = verbs_conformance::run(&device, &options, |name, outcome| {
        all.push((name, outcome.clone()))
    });
    assert!(all.len() >= CASES, "{summary}");
    assert_eq!(sim.violations(), []);
    all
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
        // Without the ioctl interface nothing can be prefetched, and no dma-buf registered.
        others.retain(|(name, outcome)| match *name {
            UD_CHECKSUMS | "memory/dmabuf" | "memory/on_demand" => {
                !matches!(outcome, Outcome::Skipped(_))
            }
            _ => true,
        });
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

/// No case fails, and every one for datagrams passes but those named.
#[track_caller]
fn assert_datagrams_pass(model: Efa, ioctl: bool, skipped: &[&str]) {
    let mut others = outcomes(Config::with_driver("sim:efa", model).ioctl(ioctl), 1);
    others.retain(|(name, outcome)| match outcome {
        Outcome::Passed => false,
        Outcome::Skipped(_) => {
            let starts = ["datagrams/", "srd/", "owned/datagrams", "memory/dmabuf"];
            starts.iter().any(|it| name.starts_with(it))
        }
        _ => panic!("{name}: {outcome:?}"),
    });
    let expected = [&["datagrams/answer", "datagrams/multicast"], skipped].concat();
    assert!(others.iter().map(|(name, _)| *name).eq(expected), "{others:#?}");
}

#[test]
fn efa_with_any_number_of_rings_in_a_cq() {
    (1..=3).for_each(|rings| assert_datagrams_pass(Efa::default().sub_cqs(rings), true, &[]));
}

#[test]
fn efa_with_older_drivers_and_devices() {
    let on_5_10 = Efa::default().writes(false).events(false);
    let lacking = ["srd/write_and_read", "srd/events", "srd/futures", "memory/dmabuf"];
    assert_datagrams_pass(on_5_10, false, &lacking);
    let lacking = [
        "srd/write_and_read",
        "srd/late_receive",
        "srd/receiver_never_ready",
        "srd/remote_faults",
        "srd/events",
        "srd/threads",
        "srd/futures",
    ];
    assert_datagrams_pass(on_5_10.reads(false), true, &lacking);
}
