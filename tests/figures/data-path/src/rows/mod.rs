//! Our side of the benchmark: each row is a call, and the work that readies a round of them.
#![allow(unsafe_code)] // Posts at the raw level. Nothing but the device touches the regions.

mod baseline;
mod caches;
mod levels;
mod run_time;
mod scale;
mod servers;
mod shared;
mod srd;
mod threads;
mod variants;

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use rdma_verbs::Any;
use verbs_core::fields::Selection;
use verbs_core::{Cq, Device, DeviceInfo, Provider};
use verbs_sim::Simulator;

/// The entries that a round handles.
const DEPTH: usize = 256;
const BATCH: usize = 16;
const MESSAGE: usize = 32;

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Ordering::Relaxed);
        // SAFETY: `System` has the contract that our caller keeps, and made all our blocks.
        unsafe { System.alloc(layout) }
    }

    unsafe fn realloc(&self, start: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Ordering::Relaxed);
        // SAFETY: `System` has the contract that our caller keeps, and made all our blocks.
        unsafe { System.realloc(start, layout, size) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: `System` has the contract that our caller keeps, and made all our blocks.
        unsafe { System.dealloc(start, layout) }
    }
}

/// Only this is counted. `call` is inlined into it, and says whether it did what was expected.
#[inline(never)]
fn measured<S, C: Fn(&mut S) -> bool>(state: &mut S, call: &C) -> bool {
    call(state)
}

/// Callgrind starts a row's count here.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn row_begins() {
    black_box(0);
}

/// Callgrind ends a row's count here.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn row_ends() {
    black_box(1);
}

pub(crate) struct Bench<P> {
    simulator: Simulator,
    device: Device<P>,
    rounds: usize,
    /// Whether to add what stock pays for each completion on x86-64.
    lfence: bool,
}

/// How much one call handles.
#[derive(Clone, Copy)]
enum Handles {
    Requests(usize),
    Completions(usize),
}

impl<P: Provider> Bench<P> {
    /// Prints the row's name, the entries handled, and the median nanoseconds per entry.
    fn row<S, C: Fn(&mut S) -> bool>(
        &self,
        name: &str,
        handles: Handles,
        state: S,
        ready: impl Fn(&mut S) -> Result<()>,
        call: C,
    ) -> Result<()> {
        let (entries, fences) = match handles {
            Handles::Requests(entries) => (entries, 0),
            Handles::Completions(entries) => (entries, if self.lfence { entries } else { 0 }),
        };
        // Behind pointers, so that nothing is hoisted out of the loop or known of the state.
        let measured = black_box(measured::<S, C> as fn(&mut S, &C) -> bool);
        let mut state = Box::new(state);
        let mut round = || {
            ready(&mut state)?;
            let allocations = ALLOCATIONS.load(Ordering::Relaxed);
            let (start, mut right) = (Instant::now(), true);
            for _ in 0..DEPTH / entries {
                right &= measured(&mut state, &call);
                (0..fences).for_each(|_| lfence());
            }
            let elapsed = start.elapsed().as_nanos() as f64 / DEPTH as f64;
            ensure!(right, "a call of {name} did not do what was expected");
            Ok((elapsed, ALLOCATIONS.load(Ordering::Relaxed) - allocations))
        };
        // A QP's first completion enters it in its CQ's table.
        round()?;
        row_begins();
        let rounds = (0..self.rounds).map(|_| round()).collect::<Result<Vec<_>>>()?;
        row_ends();
        ensure!(rounds.iter().all(|&(_, allocations)| allocations == 0), "{name} allocates");
        self.print(name, rounds.into_iter().map(|(time, _)| time).collect());
        Ok(())
    }

    fn print(&self, name: &str, mut times: Vec<f64>) {
        times.sort_by(f64::total_cmp);
        println!("{name}\t{}\t{:.3}", self.rounds * DEPTH, times[times.len() / 2]);
    }

    /// Lets the device work, and counts what then completes on `cq`.
    #[inline(never)]
    fn drain<F: Selection>(&self, cq: &mut Cq<P, F>) -> Result<usize> {
        self.simulator.step();
        Ok(cq.poll(usize::MAX, |entry| assert!(entry.is_ok(), "{entry:?}"))?)
    }
}

#[inline(always)]
fn lfence() {
    // SAFETY: every x86-64 CPU has the instruction.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_lfence()
    };
}

impl<P: Provider> Bench<P> {
    fn new(model: &str, suite: &str, rounds: usize) -> Result<Self> {
        let simulator = Simulator::new(model)?;
        let device = Device::open(&simulator.device_info())?;
        Ok(Self { device, simulator, rounds, lfence: suite == "lfence" })
    }
}

/// Runs a suite through `rdma-verbs`.
pub(crate) fn run_any(model: &str, suite: &str, rounds: usize) -> Result<()> {
    let bench = Bench::<Any>::new(model, suite, rounds)?;
    match suite {
        "run-time" if model == "sim:efa" => bench.run_time_on_srd(),
        "run-time" => bench.run_time(),
        "ucx" => bench.beside_ucx(),
        "caches" => bench.caches(),
        "baseline" => bench.baseline(),
        "levels" => bench.levels(),
        "servers" => bench.servers(),
        "atomics" => bench.atomics(),
        "srd" => bench.srd(),
        _ => bail!("there is no suite {suite}"),
    }
}

/// Runs the run-time rows through `rdma-verbs` and the system's libibverbs.
pub(crate) fn run_over_library(model: &str, _: &str, rounds: usize) -> Result<()> {
    let simulator = Simulator::new(model)?;
    let (info, name) = (simulator.device_info(), verbs_preload::install(simulator.clone()));
    // SAFETY: only the name differs, which is the one that the library knows the device by.
    let info =
        unsafe { DeviceInfo::new(name, info.driver_id(), info.abi_version(), info.node().clone()) };
    let device = Device::<Any>::open(&info.with_provider("libibverbs"))?;
    Bench { device, simulator, rounds, lfence: false }.run_time()
}

/// Runs a suite on mlx4 or mlx5, named as a type.
pub(crate) fn run_named<P: Provider>(model: &str, suite: &str, rounds: usize) -> Result<()> {
    let bench = Bench::<P>::new(model, suite, rounds)?;
    match suite {
        "baseline" | "lfence" => bench.baseline(),
        "levels" => bench.levels(),
        "variants" => bench.variants(),
        "srq" => bench.shared(),
        "scale" => bench.scale(),
        "memory" => bench.memory(),
        "threads" => bench.threads(),
        _ => bail!("there is no suite {suite}"),
    }
}

/// Runs the constant rows on efa, named as a type.
pub(crate) fn run_on_srd<P: Provider>(model: &str, suite: &str, rounds: usize) -> Result<()> {
    Bench::<P>::new(model, suite, rounds)?.srd()
}
