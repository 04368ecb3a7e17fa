//! `verbs selftest`.
#![allow(unsafe_code)] // Turns inline receive on.

use std::io::Write;
use std::process::ExitCode;

use anyhow::{Result, bail};
use rdma_verbs::{Any, mlx4, mlx5};
use verbs_conformance::{Options, Outcome, Summary};
use verbs_sim::Simulator;

use crate::hosts::Role;
use crate::place::{Place, Site, Traffic};
use crate::{Usage, say};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    place: Place,
    /// Run only the cases whose names contain this, such as offloads/
    filter: Option<String>,
}

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    // A device that is named may have only raw packet QPs, which need no GID.
    let suits = |site: &Site| if args.place.device.is_some() { Ok(()) } else { site.require_gid() };
    let site = args.place.survey(&Role::BothEnds, &Traffic::default(), suits)?.first();
    let opened = &site.opened;
    let _running = opened.simulator.as_ref().map(Simulator::spawn);
    site.introduce()?;

    let mut options = Options::<Any>::default();
    (options.port, options.gid) = (site.port, site.gid.clone());
    options.filter = args.filter.clone().unwrap_or_default();
    options.inline_receive = match opened.device.provider() {
        Any::Mlx4(_) => {
            // SAFETY: the suite posts only regions that it has allocated, and keeps them to the end.
            Some(|bytes| unsafe { mlx4::QpOptions::default().inline_receive(bytes) }.into())
        }
        // SAFETY: the suite posts only regions that it has allocated, and keeps them to the end.
        Any::Mlx5(_) => Some(|_| unsafe { mlx5::QpOptions::default().scatter_to_cqe() }.into()),
        _ => None,
    };
    let summary = verbs_conformance::run(&opened.device, &options, |name, outcome| {
        // A failure to write shows again at the summary.
        let _ = match outcome {
            Outcome::Passed => writeln!(std::io::stdout(), "ok    {name}"),
            Outcome::Failed(why) => writeln!(std::io::stdout(), "FAIL  {name}: {why}"),
            Outcome::Skipped(why) => writeln!(std::io::stdout(), "skip  {name}: {why}"),
        };
    });
    if summary == Summary::default() {
        bail!(Usage(format!("no case has {:?} in its name", options.filter)));
    }
    if summary.failed != 0 {
        let _ = writeln!(std::io::stdout(), "{summary}");
        return Ok(ExitCode::FAILURE);
    }
    say!("{summary}");
    Ok(ExitCode::SUCCESS)
}
