//! The libibverbs provider, over rdma-core's own providers on the models.

use verbs_conformance::{Options, Outcome};
use verbs_core::{Device, DeviceInfo};
use verbs_libibverbs::Libibverbs;
use verbs_sim::Simulator;

fn open(model: &str) -> (Simulator, Device<Libibverbs>) {
    let sim = Simulator::new(model).unwrap();
    let (info, name) = (sim.device_info(), verbs_preload::install(sim.clone()));
    // SAFETY: only the name differs.
    #[allow(unsafe_code)]
    let info =
        unsafe { DeviceInfo::new(name, info.driver_id(), info.abi_version(), info.node().clone()) };
    (sim, Device::open(&info).unwrap())
}

/// One test, because the library's list of devices must not change while it is being read.
#[test]
fn it_passes_the_suite_but_for_the_librarys_faults_in_tso() {
    for (model, least, faulty, symptom) in [
        ("sim:mlx4", 61, &["tso_ipv4", "tso_ipv6", "tso_limits"][..], "lacks the operation"),
        // Only the longer header comes to wrap round the ring.
        ("sim:mlx5", 64, &["tso_ipv6"], "an SGE is outside its region"),
        // Without its own kind of QP, it has only datagrams.
        ("sim:efa", 3, &[], "nothing"),
    ] {
        let (sim, device) = open(model);
        let _running = sim.spawn();
        for port in 1..=device.attr().ports {
            let (mut options, mut failed) = (Options::default(), Vec::new());
            options.port = port;
            let summary = verbs_conformance::run(&device, &options, |case, outcome| {
                if let Outcome::Failed(why) = outcome {
                    assert!(why.contains(symptom), "{model}, port {port}, {case}: {why}");
                    failed.push(case.trim_start_matches("offloads/"));
                }
            });
            println!("{model}, port {port}: {summary}");
            assert!(summary.passed >= least && failed == faulty, "{summary}: {failed:?}");
        }
        assert_eq!(sim.violations(), []);
    }
    let unknown = Simulator::new("sim:mlx4").unwrap().device_info();
    let refusal = Device::<Libibverbs>::open(&unknown).unwrap_err().to_string();
    assert!(refusal.contains("libibverbs has no provider for sim:mlx4"), "{refusal}");
}
