//! `verbs perf`: latency and bandwidth between two reliable QPs.

mod end;
mod link;
mod meet;
mod plan;
mod report;
mod trials;

use std::process::ExitCode;
use std::thread;

use anyhow::{Result, bail, ensure};
use clap::value_parser;
use rdma_verbs::QpType;
use verbs_sim::Simulator;

use self::end::End;
use self::plan::{MAX_COUNT, MAX_DEPTH, MAX_SIZE, Measure, Operation, Plan, Sizes};
use self::report::Report;
use crate::opened::{Opened, Place};
use crate::{Usage, complain, hosts, say};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  verbs perf -d mlx5_0                            both ends here, through the card
  verbs perf -d mlx5_0 --listen 192.0.2.1         the server, for one client
  verbs perf -d mlx5_0 192.0.2.1 -o write -s 1K..1M --json")]
pub(crate) struct Args {
    #[command(flatten)]
    place: Place,
    /// What to measure
    #[arg(short, long, value_delimiter = ',', default_value = "send,write,read")]
    operations: Vec<Operation>,
    /// Message sizes up to 1G, such as 64,4K; MIN..MAX doubles from one to the other
    #[arg(short, long, alias = "size", default_value = "8,64,512,4K,64K,1M")]
    sizes: Sizes,
    /// Measure this alone
    #[arg(long)]
    only: Option<Measure>,
    /// The messages in each measurement [default: 5000, or as many as make 256 MiB]
    #[arg(short = 'n', long, alias = "iters", value_parser = value_parser!(u64).range(1..=MAX_COUNT))]
    count: Option<u64>,
    /// How many requests are under way while bandwidth is measured
    #[arg(long, default_value_t = 64, value_parser = value_parser!(u64).range(1..=MAX_DEPTH))]
    depth: u64,
    /// Print JSON, not a table
    #[arg(long)]
    json: bool,
    /// The server's TCP port
    #[arg(short, long, default_value_t = 18516)]
    port: u16,
    /// Serve one client, at this local address or at any. The client says what is measured
    #[arg(long, value_name = "ADDRESS", num_args = 0..=1, default_missing_value = hosts::ANYWHERE,
        conflicts_with_all = ["address", "operations", "sizes", "only", "count", "depth", "json"])]
    listen: Option<String>,
    /// Be the client of the server at this address [default: run both ends here]
    address: Option<String>,
}

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    let opened = Opened::choose(args.place.device.as_deref())?;
    let _running = opened.simulator.as_ref().map(Simulator::spawn);
    if opened.simulator.is_some() && (args.listen.is_some() || args.address.is_some()) {
        bail!(Usage(
            "a simulated device reaches no other process; name a real one, or run both ends here"
                .into()
        ));
    }
    let (device, place) = (&opened.device, &args.place);
    device.port(place.ib_port)?;
    ensure!(
        link::uses_srd(device) || device.has_qp_type(QpType::Rc),
        "perf measures RC QPs, and {} has none",
        device.name()
    );
    if let Some(address) = &args.listen {
        opened.introduce()?;
        let (end, plan) = meet::as_server(device, place, address, args.port)?;
        say!("{} measurements served", trials::serve(end, &plan)?);
        return Ok(ExitCode::SUCCESS);
    }

    let mut plan = Plan {
        operations: args.operations.clone(),
        sizes: args.sizes.0.clone(),
        only: args.only,
        count: args.count,
        depth: args.depth,
        longest: [MAX_SIZE; 3],
    };
    if let Some(why) = link::fit(&mut plan, device, place)? {
        complain!("some rows are left out: {why}");
    }
    let measure = |end: End| Report::start(&opened, args.json)?.fill(end, &plan);
    match &args.address {
        Some(address) => measure(meet::as_client(device, place, address, args.port, &plan)?)?,
        None => thread::scope(|scope| {
            let [client, server] = meet::locally(device, place, &plan)?;
            let server = scope.spawn(|| trials::serve(server, &plan));
            match (measure(client), server.join().expect("the server does not panic")) {
                // An end that only saw the other leave does not know why.
                (Err(error), Err(cause)) if error.is::<end::PeerLeft>() => Err(cause),
                (measured, served) => measured.and(served.map(drop)),
            }
        })?,
    }
    Ok(ExitCode::SUCCESS)
}

#[cfg(test)]
mod tests {
    use clap::Parser;
    use rdma_verbs::Device;
    use verbs_sim::{Config, Efa};

    use super::*;

    #[derive(Parser)]
    struct Line {
        #[command(flatten)]
        place: Place,
    }

    #[test]
    fn an_efa_without_reads_or_writes_has_the_other_rows_measured() -> Result<()> {
        use Operation::{Read, Send, Write};
        let place = &Line::parse_from(["perf"]).place;
        for (reads, rows) in [(true, &[Send, Read][..]), (false, &[Send])] {
            let model = Efa::default().reads(reads).writes(false);
            let simulator = Simulator::with_config(Config::with_driver("sim:efa", model))?;
            let (device, _running) = (Device::open(&simulator.device_info())?, simulator.spawn());
            let mut plan = Plan {
                operations: vec![Send, Write, Read],
                sizes: vec![64],
                only: Some(Measure::Latency),
                count: Some(3),
                depth: 4,
                longest: [MAX_SIZE; 3],
            };
            assert!(link::fit(&mut plan, &device, place)?.is_some());
            assert!(plan.trials().map(|trial| trial.operation).eq(rows.iter().copied()));
            let [mut client, server] = meet::locally(&device, place, &plan)?;
            thread::scope(|scope| -> Result<()> {
                let server = scope.spawn(|| trials::serve(server, &plan));
                for trial in plan.trials() {
                    assert_eq!(trials::latency(&mut client, trial)?.len(), 3);
                }
                drop(client);
                server.join().unwrap().map(drop)
            })?;
        }
        Ok(())
    }
}
