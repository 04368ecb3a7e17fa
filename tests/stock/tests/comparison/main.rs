//! Our providers beside rdma-core's, each on a simulated device of its own.
//!
//! Both get the same seeded operations. After each, all that they did must be equal: the driver's
//! part of commands, WQEs, doorbells and their records, frames, memory, completions and events.

mod director;
mod efa;
mod ours;
mod referee;
mod script;
mod stock;
mod traffic;

use verbs_mlx4::Mlx4;
use verbs_mlx5::Mlx5;
use verbs_sim::Config;

use director::Director;
use ours::Vendor;
use referee::{Card, Referee, Setup};
use script::{CqPlan, QpPlan};

/// What a full run must have seen.
const COVERAGE: &[&str] = &[
    "short WQE",
    "long WQE",
    "index wrap",
    "doorbell",
    "BlueFlame",
    "full queue",
    "frame",
    "checksum",
    "completion event",
    "asynchronous event",
    "invalidated",
    "Send",
    "Write",
    "Read",
    "CompareSwap",
    "FetchAdd",
    "Bind",
    "Invalidate",
    "Recv",
    "RecvWriteWithImm",
    "Flushed",
    "LocalLength",
    "LocalProtection",
    "WindowBind",
    "RemoteAccess",
    "RemoteInvalidRequest",
    "RemoteOperation",
    "RetriesExceeded",
    "RnrRetriesExceeded",
];

impl Vendor for Mlx4 {
    fn cq_options(_: &CqPlan) {}

    #[allow(unsafe_code)]
    fn qp_options(plan: &QpPlan) -> verbs_mlx4::QpOptions {
        // SAFETY: every SGE is in the referee's memory, which is never freed.
        unsafe { verbs_mlx4::QpOptions::default().inline_receive(plan.inline_receive) }
    }
}

impl Vendor for Mlx5 {
    fn cq_options(plan: &CqPlan) -> verbs_mlx5::CqOptions {
        let options = verbs_mlx5::CqOptions::default();
        if plan.wide { options.wide_entries() } else { options }
    }

    #[allow(unsafe_code)]
    fn qp_options(plan: &QpPlan) -> verbs_mlx5::QpOptions {
        let options = verbs_mlx5::QpOptions::default();
        // SAFETY: every SGE is in the referee's memory, which is never freed.
        unsafe {
            match (plan.inline_receive, plan.inline_responses) {
                (0, _) => options,
                (_, false) => options.scatter_to_cqe(),
                (_, true) => options.scatter_responses_to_cqe(),
            }
        }
    }
}

fn mlx5(change: impl FnOnce(Config) -> Config) -> Setup {
    let config = change(Config::new("sim:mlx5").unwrap());
    Setup { config, card: Card::Mlx5, raw_packets: true, inline_delivery: false }
}

fn mlx4(change: impl FnOnce(Config) -> Config) -> Setup {
    let config = change(Config::new("sim:mlx4").unwrap());
    Setup { config, card: Card::Mlx4, raw_packets: true, inline_delivery: false }
}

fn start<P: Vendor>(setup: Setup, seed: u64) -> Director {
    Director::new(Referee::new::<P>(setup, &traffic::contents()), seed)
}

fn compare<P: Vendor>(setup: Setup, seed: u64, operations: usize) -> Referee {
    let mut director = start::<P>(setup, seed);
    director.run_until(operations);
    director.referee
}

fn assert_covers(referee: &Referee, expected: &[&str]) {
    println!("{} operations: {:?}", referee.operations, referee.coverage);
    let missed =
        Vec::from_iter(expected.iter().filter(|&&what| !referee.coverage.contains_key(what)));
    assert!(missed.is_empty(), "never seen: {missed:?}");
}

#[test]
fn mlx4_agrees() {
    assert_covers(&compare::<Mlx4>(mlx4(|config| config), 1, 100_000), COVERAGE);
}

#[test]
fn mlx4_agrees_with_32_byte_cqes_on_old_kernels() {
    compare::<Mlx4>(mlx4(|config| config.cqe_size(32)), 2, 20_000);
    compare::<Mlx4>(mlx4(|config| config.abi_version(3).ioctl(false)), 3, 5_000);
    compare::<Mlx4>(mlx4(|config| config.abi_version(2).ioctl(false).blueflame(false)), 4, 5_000);
}

/// Stock never delivers such a message, so only the commands can be compared.
#[test]
fn mlx4_asks_for_inline_receive_alike() {
    for seed in 0..10 {
        start::<Mlx4>(Setup { inline_delivery: true, ..mlx4(|config| config) }, seed);
    }
}

#[test]
#[ignore = "takes minutes"]
fn mlx4_agrees_for_a_million_operations() {
    assert_covers(&compare::<Mlx4>(mlx4(|config| config), 5, 1_000_000), COVERAGE);
}

#[test]
fn mlx5_agrees() {
    assert_covers(
        &compare::<Mlx5>(mlx5(|config| config), 11, 100_000),
        &[COVERAGE, &["Tso"]].concat(),
    );
}

#[test]
fn mlx5_agrees_with_scatter_to_cqe() {
    compare::<Mlx5>(Setup { inline_delivery: true, ..mlx5(|config| config) }, 12, 20_000);
}

#[test]
fn mlx5_agrees_on_other_devices_and_old_kernels() {
    compare::<Mlx5>(mlx5(|config| config.static_uars(true).inline_headers(false)), 13, 10_000);
    compare::<Mlx5>(mlx5(|config| config.blueflame(false)), 14, 5_000);
    let old = mlx5(|config| config.ioctl(false).cqe_version(0));
    compare::<Mlx5>(Setup { raw_packets: false, inline_delivery: true, ..old }, 15, 10_000);
}

#[test]
#[ignore = "takes minutes"]
fn mlx5_agrees_for_a_million_operations() {
    assert_covers(
        &compare::<Mlx5>(mlx5(|config| config), 16, 1_000_000),
        &[COVERAGE, &["Tso"]].concat(),
    );
    compare::<Mlx5>(Setup { inline_delivery: true, ..mlx5(|config| config) }, 17, 200_000);
}

#[test]
#[should_panic = "traces differ"]
fn one_wrong_bit_is_noticed() {
    let mut director = start::<Mlx4>(mlx4(|config| config), 6);
    director.referee.sabotage = Some(500);
    director.run_until(2_000);
}
