//! `verbs devices`.

use std::process::ExitCode;

use anyhow::Result;
use rdma_verbs::{Any, Device};
use verbs_sim::Simulator;

use crate::say;

pub(crate) fn run() -> Result<ExitCode> {
    let real = rdma_verbs::try_devices()?;
    let simulated: Result<Vec<_>, _> =
        Simulator::NAMES.iter().map(|name| Simulator::new(name)).collect();
    let simulated: Vec<_> = simulated?.iter().map(Simulator::device_info).collect();
    let width = real.iter().chain(&simulated).map(|info| info.name().len()).max().unwrap_or(0);

    say!("{:width$}  {:10}  STATE", "DEVICE", "PROVIDER");
    for (infos, fine) in [(&real, "usable"), (&simulated, "simulated")] {
        for info in infos {
            let state = Device::open(info).map_or_else(|error| error.to_string(), |_| fine.into());
            say!(
                "{:width$}  {:10}  {state}",
                info.name(),
                Any::provider_for(info).unwrap_or("none")
            );
        }
    }
    if real.is_empty() {
        say!("\nThis machine has no RDMA device.");
    }
    Ok(ExitCode::SUCCESS)
}
