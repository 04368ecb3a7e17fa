//! Measures posting and polling beside the stock providers. Run it through `tests/bench`.

mod rows;
mod table;
mod targets;
mod worker;

use std::path::PathBuf;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use rdma_verbs::{Any, efa, mlx4, mlx5};

use crate::table::{INSTRUCTIONS, OTHER, Table};
use crate::worker::Worker;

/// The columns of our own: with the provider named as a type, and found at run time.
const NAMED: &str = "named";
const ANY: &str = "rdma-verbs";

/// Runs a suite on a model for some rounds.
type Run = fn(&str, &str, usize) -> Result<()>;

struct Subject {
    provider: &'static str,
    suites: &'static [&'static str],
    named: Run,
    any: Run,
}

const ALL: &[&str] = &["baseline", "levels", "srq", "variants", "scale", "memory", "threads"];

const SUBJECTS: &[Subject] = &[
    Subject {
        provider: "mlx4",
        suites: ALL,
        named: rows::run_named::<mlx4::Mlx4>,
        any: rows::run::<Any>,
    },
    Subject {
        provider: "mlx5",
        suites: ALL,
        named: rows::run_named::<mlx5::Mlx5>,
        any: rows::run::<Any>,
    },
    Subject {
        provider: "efa",
        suites: &["srd"],
        named: rows::run::<efa::Efa>,
        any: rows::run::<Any>,
    },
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
        let run = if column == ANY { subject.any } else { subject.named };
        return run(&format!("sim:{provider}"), suite, rounds.parse()?);
    }

    let mut tables = Vec::new();
    for Subject { provider, suites, .. } in SUBJECTS {
        for suite in suites.iter().filter(|suite| args.wants(provider, suite)) {
            tables.push(measure(provider, suite, &args)?);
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

fn measure(provider: &'static str, suite: &'static str, args: &Args) -> Result<Table> {
    let this = env::current_exe()?;
    let worker = |program, arguments: &[&str], environment| Worker {
        program,
        arguments: arguments.iter().map(|&it| it.into()).collect(),
        environment,
    };
    let ours =
        |column, suite| worker(this.clone(), &["--worker", provider, column, suite], Vec::new());
    let stock = |mode| {
        let mut environment = vec![
            ("VERBS_SIM", format!("sim:{provider}")),
            ("MLX5_SINGLE_THREADED", u8::from(mode != "default").to_string()),
            // Otherwise stock's polls would also copy each message, which ours are not asked to.
            ("MLX5_SCATTER_TO_CQE", "0".into()),
        ];
        let libraries =
            args.rdma_core.iter().map(|prefix| prefix.join("lib").display().to_string());
        environment.extend(libraries.map(|folder| ("LD_LIBRARY_PATH", folder)));
        let program = if provider == "efa" { "stock-efa-benchmark" } else { "stock-benchmark" };
        ("stock", worker(this.with_file_name(program), &[mode], environment))
    };

    // Those that are both counted and timed, only counted, and only asked.
    let (mut both, mut counted, mut asked) = (vec![(NAMED, ours(NAMED, suite))], vec![], vec![]);
    match suite {
        "baseline" => {
            both.extend([(ANY, ours(ANY, suite)), stock("default"), stock("single")]);
            counted.push((
                "floor",
                worker(this.with_file_name("floor-benchmark"), &[provider], vec![]),
            ));
            asked.push(("named + lfence", ours(NAMED, "lfence")));
        }
        "levels" => both.push((ANY, ours(ANY, suite))),
        "srd" => both.extend([(ANY, ours(ANY, suite)), stock("default")]),
        "srq" => both.push(stock("srq")),
        "memory" => asked.extend(both.drain(..).chain([stock("memory")])),
        "threads" => asked.append(&mut both),
        _ => {}
    }
    let mut table = Table::new(provider, suite);
    for (column, worker) in both.iter().chain(&counted) {
        table.note(column, INSTRUCTIONS, worker.count()?);
    }
    let repeats = if suite == "memory" { 1 } else { args.repeats };
    for (column, worker) in (0..repeats).flat_map(|_| both.iter().chain(&asked)) {
        table.note(column, OTHER, worker.time()?);
    }
    Ok(table)
}
