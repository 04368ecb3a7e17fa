//! Measures posting and polling beside the stock providers. Run it through `tests/bench`.

mod call_site;
mod callgrind;
mod rows;
mod suites;
mod table;
mod targets;
mod worker;

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use rdma_verbs::{efa, mlx4, mlx5};

use crate::table::Table;

/// The columns of our own: with the provider named as a type, and found at run time.
const NAMED: &str = "named";
const ANY: &str = "rdma-verbs";
/// `rdma-verbs` through its libibverbs provider.
const OVER_LIBRARY: &str = "via libibverbs";
/// The columns that ours are compared with.
const STOCK: &str = "stock";
const PLAIN: &str = "plain C";
const UCX: &str = "UCX";
const PEERS: [&str; 3] = [STOCK, PLAIN, UCX];

/// Runs a suite on a model for some rounds.
type Run = fn(&str, &str, usize) -> Result<()>;

struct Subject {
    provider: &'static str,
    suites: &'static [&'static str],
    named: Run,
}

const SUBJECTS: &[Subject] = &[
    Subject {
        provider: "mlx4",
        suites: &[
            "run-time", "baseline", "levels", "srq", "variants", "scale", "caches", "library",
            "memory", "threads", "atomics", "servers",
        ],
        named: rows::run_named::<mlx4::Mlx4>,
    },
    Subject {
        provider: "mlx5",
        suites: &[
            "run-time", "code", "ucx", "baseline", "levels", "srq", "variants", "scale", "caches",
            "library", "memory", "threads", "atomics", "servers",
        ],
        named: rows::run_named::<mlx5::Mlx5>,
    },
    Subject { provider: "efa", suites: &["run-time", "srd"], named: rows::run_on_srd::<efa::Efa> },
];

#[derive(Parser)]
#[command(name = "tests/bench")]
struct Args {
    /// Measure only these providers or suites, such as mlx5 or baseline
    #[arg(conflicts_with = "record")]
    only: Vec<String>,
    /// Also write the figures to this file
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// How often to time each side, in turn. The lowest median counts
    #[arg(long, default_value_t = 15)]
    repeats: u32,
    /// Take stock from the rdma-core that is installed under this folder
    #[arg(long, value_name = "PREFIX")]
    rdma_core: Option<PathBuf>,
    /// Write this compiler's instruction counts, to which later runs are held
    #[arg(long)]
    record: bool,
    /// Be a worker: PROVIDER COLUMN SUITE ROUNDS
    #[arg(long, hide = true, num_args = 4)]
    worker: Vec<String>,
}

impl Args {
    fn wants(&self, provider: &str, suite: &str) -> bool {
        let is_provider = |name: &&String| SUBJECTS.iter().any(|it| it.provider == *name);
        let (providers, suites): (Vec<_>, Vec<_>) = self.only.iter().partition(is_provider);
        let among =
            |names: Vec<&String>, name| names.is_empty() || names.iter().any(|it| *it == name);
        among(providers, provider) && among(suites, suite)
    }
}

fn main() -> Result<()> {
    let args = Args::parse();
    if let [provider, column, suite, rounds] = &args.worker[..] {
        let subject =
            SUBJECTS.iter().find(|it| it.provider == provider).context("no such provider")?;
        let run = match &**column {
            NAMED => subject.named,
            ANY => rows::run_any,
            _ => rows::run_over_library,
        };
        return run(&format!("sim:{provider}"), suite, rounds.parse()?);
    }

    let (mut tables, mut disassemblies) = (Vec::new(), Default::default());
    for Subject { provider, suites, .. } in SUBJECTS {
        for suite in suites.iter().filter(|suite| args.wants(provider, suite)) {
            tables.push(suites::measure(provider, suite, &args, &mut disassemblies)?);
            tables.last().inspect(|table| table.print());
        }
    }
    ensure!(!tables.is_empty(), "no provider has such a suite");
    if let Some(path) = &args.json {
        let cells: serde_json::Value = tables.iter().flat_map(Table::to_json).collect();
        fs::write(path, format!("{cells:#}\n"))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    if args.record {
        targets::record(&tables)?;
    }
    let (mut misses, mut aims) = (targets::risen(&tables)?, Vec::new());
    misses.extend(tables.iter().flat_map(targets::lacking));
    for (required, miss) in tables.iter().flat_map(targets::missed) {
        if required { misses.push(miss) } else { aims.push(miss) }
    }
    if !aims.is_empty() {
        println!("\nAims that are missed, and fail nothing:\n{}", aims.join("\n"));
    }
    ensure!(misses.is_empty(), "{}", misses.join("\n"));
    Ok(())
}
