//! What the examples share. Run one as `cargo run --bin tso -- [DEVICE]`.

use std::env;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rdma_verbs::fields::Selection;
use rdma_verbs::{Completion, Cq, Device};
use verbs_sim::{Running, Simulator};

/// Opens the device that the first argument names, or else `sim:mlx4`.
/// A simulated one works for as long as the second value is kept.
pub fn open() -> Result<(Device, Option<Running>)> {
    let name = env::args().nth(1).unwrap_or_else(|| "sim:mlx4".into());
    if !name.starts_with("sim:") {
        return Ok((rdma_verbs::open(&name)?, None));
    }
    println!("{name} is simulated");
    let simulator = Simulator::new(&name)?;
    Ok((Device::open(&simulator.device_info())?, Some(simulator.spawn())))
}

/// Waits for the next completion.
pub fn next<F: Selection>(cq: &mut Cq<F>) -> Result<Completion<F>> {
    let (deadline, mut found) = (Instant::now() + Duration::from_secs(10), None);
    loop {
        cq.poll(1, |entry| found = Some(entry.copied()))?;
        if let Some(entry) = found {
            return Ok(entry?);
        }
        ensure!(Instant::now() < deadline, "nothing completed within 10 s");
    }
}

#[cfg(doctest)]
mod snippets {
    include!(concat!(env!("OUT_DIR"), "/snippets.rs"));
}
