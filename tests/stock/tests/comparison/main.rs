//! Our providers beside rdma-core's, each on a simulated device of its own.
//!
//! Both get the same seeded operations. After each, all that they did must be equal: the driver's
//! part of commands, WQEs, doorbells and their records, frames, memory, completions and events.

mod director;
mod ours;
mod referee;
mod script;
mod stock;
mod traffic;

use verbs_mlx4::Mlx4;
use verbs_sim::Config;

use director::Director;
use ours::Vendor;
use referee::{Referee, Setup};
use script::QpPlan;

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
    #[allow(unsafe_code)]
    fn qp_options(plan: &QpPlan) -> verbs_mlx4::QpOptions {
        // SAFETY: every SGE is in the referee's memory, which is never freed.
        unsafe { verbs_mlx4::QpOptions::default().inline_receive(plan.inline_receive) }
    }
}

fn mlx4(change: impl FnOnce(Config) -> Config) -> Setup {
    let config = change(Config::new("sim:mlx4").unwrap());
    Setup { config, mlx5: false, raw_packets: true, inline_delivery: false }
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
#[should_panic = "traces differ"]
fn one_wrong_bit_is_noticed() {
    let mut director = start::<Mlx4>(mlx4(|config| config), 6);
    director.referee.sabotage = Some(500);
    director.run_until(2_000);
}
