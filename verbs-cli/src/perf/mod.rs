//! `verbs perf`: latency and bandwidth between two reliable QPs.

mod end;
mod link;
mod meet;
mod plan;
mod report;
mod trials;

use std::process::ExitCode;
use std::thread;

use anyhow::{Result, ensure};
use clap::value_parser;
use rdma_verbs::QpType;
use verbs_sim::Simulator;

use self::end::End;
use self::plan::{MAX_COUNT, MAX_DEPTH, MAX_SIZE, Measure, Operation, Plan, Sizes};
use self::report::Report;
use crate::hosts::{self, Role};
use crate::meeting::{self, PeerLeft};
use crate::place::{Place, Site, Toward, Traffic};
use crate::{complain, say};

const PORT: u16 = 18516;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  verbs perf -d mlx5_0                            both ends here, through the card
  verbs perf -d mlx5_0 --listen 192.0.2.1         the server, for one client
  verbs perf -d mlx5_0 192.0.2.1 -o write -s 1K..1M --json")]
pub(crate) struct Args {
    #[command(flatten)]
    place: Place,
    #[command(flatten)]
    traffic: Traffic,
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
    #[arg(short, long, default_value_t = PORT)]
    port: u16,
    /// Serve one client, at this local address or at any. The client says what is measured
    #[arg(long, value_name = "ADDRESS", num_args = 0..=1, default_missing_value = hosts::ANYWHERE,
        conflicts_with_all = ["address", "operations", "sizes", "only", "count", "depth", "json"])]
    listen: Option<String>,
    /// Be the client of the server at this address [default: run both ends here]
    address: Option<String>,
}

impl Args {
    fn plan(&self) -> Plan {
        Plan {
            operations: self.operations.clone(),
            sizes: self.sizes.0.clone(),
            only: self.only,
            count: self.count,
            depth: self.depth,
            longest: [MAX_SIZE; 3],
        }
    }

    /// The plan, less what the device cannot do.
    fn plan_for(&self, site: &Site) -> Result<Plan> {
        let mut plan = self.plan();
        if let Some(why) = link::fit(&mut plan, site)? {
            complain!("some rows are left out: {why}");
        }
        Ok(plan)
    }
}

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    let role = Role::new(args.listen.as_deref(), args.address.as_deref(), args.port, PORT)?;
    let sites = args.place.survey(&role, &args.traffic, |site| {
        let device = site.device();
        ensure!(
            link::uses_srd(device) || device.has_qp_type(QpType::Rc),
            "perf measures RC QPs, and {} has none",
            device.name()
        );
        if args.listen.is_none() {
            link::fit(&mut args.plan(), site)?;
        }
        site.require_gid()
    })?;
    match role {
        Role::Server(addresses) => {
            let (end, plan) = meet::as_server(sites, &addresses)?;
            say!("{} measurements served", trials::serve(end, &plan)?);
        }
        Role::Client(server) => {
            let stream = meeting::connect(&server)?;
            let site = sites.toward(&Toward::new(&stream)?)?;
            let plan = args.plan_for(&site)?;
            let end = meet::as_client(&site, stream, &plan)?;
            Report::start(&site, args.json)?.fill(end, &plan)?;
        }
        Role::BothEnds => run_both_ends(&sites.first(), args)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn run_both_ends(site: &Site, args: &Args) -> Result<()> {
    let _running = site.opened.simulator.as_ref().map(Simulator::spawn);
    let plan = args.plan_for(site)?;
    let measure = |end: End| Report::start(site, args.json)?.fill(end, &plan);
    thread::scope(|scope| {
        let [client, server] = meet::locally(site, &plan)?;
        let server = scope.spawn(|| trials::serve(server, &plan));
        match (measure(client), server.join().expect("the server does not panic")) {
            // An end that only saw the other leave does not know why.
            (Err(error), Err(cause)) if error.is::<PeerLeft>() => Err(cause),
            (measured, served) => measured.and(served.map(drop)),
        }
    })
}

#[cfg(test)]
mod tests {
    use rdma_verbs::Device;
    use verbs_sim::{Config, Efa};

    use super::*;
    use crate::opened::Opened;

    #[test]
    fn an_efa_without_reads_or_writes_has_the_other_rows_measured() -> Result<()> {
        use Operation::{Read, Send, Write};
        for (reads, rows) in [(true, &[Send, Read][..]), (false, &[Send])] {
            let model = Efa::default().reads(reads).writes(false);
            let simulator = Simulator::with_config(Config::with_driver("sim:efa", model))?;
            let (device, _running) = (Device::open(&simulator.device_info())?, simulator.spawn());
            let opened = Opened { device, simulator: Some(simulator) };
            let site = &Site::new(opened.into(), 1, None, &Traffic::default())?;
            let mut plan = Plan {
                operations: vec![Send, Write, Read],
                sizes: vec![64],
                only: Some(Measure::Latency),
                count: Some(3),
                depth: 4,
                longest: [MAX_SIZE; 3],
            };
            assert!(link::fit(&mut plan, site)?.is_some());
            assert!(plan.trials().map(|trial| trial.operation).eq(rows.iter().copied()));
            let [mut client, server] = meet::locally(site, &plan)?;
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
