//! Measures posting and polling beside the stock providers. Run it through `tests/bench`.

mod ours;
mod worker;

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use serde_json::json;

use crate::worker::Worker;

/// Runs our side with the provider named as a type.
type Named = fn(&str, usize) -> Result<()>;

const PROVIDERS: &[(&str, Named)] =
    &[("mlx4", ours::run::<rdma_verbs::mlx4::Mlx4>), ("mlx5", ours::run::<rdma_verbs::mlx5::Mlx5>)];

/// The least that the geometric mean of stock's instructions over ours must be.
const TARGET: f64 = 2.0;

#[derive(Parser)]
#[command(name = "tests/bench")]
struct Args {
    /// Also write the rows to this file
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// How often to time each side, in turn. The lowest median counts
    #[arg(long, default_value_t = 15, value_parser = clap::value_parser!(u32).range(1..))]
    repeats: u32,
    /// The compiled stock.c
    #[arg(long, hide = true)]
    stock: Option<PathBuf>,
    /// Be a worker: PROVIDER named|any ROUNDS
    #[arg(long, hide = true, num_args = 3)]
    worker: Vec<String>,
}

#[derive(Clone, Copy)]
struct Cost {
    instructions: f64,
    ns: f64,
}

/// A row's cost with the provider named, through `rdma-verbs`, and in stock's best setting.
struct Row {
    name: String,
    costs: [Cost; 3],
}

const NAMED: usize = 0;
const ANY: usize = 1;
const STOCK: usize = 2;

fn main() -> Result<()> {
    let args = Args::parse();
    if let [provider, how, rounds] = &args.worker[..] {
        let (_, named) =
            PROVIDERS.iter().find(|(name, _)| name == provider).context("no such provider")?;
        let run = if how == "any" { ours::run::<rdma_verbs::Any> } else { *named };
        return run(&format!("sim:{provider}"), rounds.parse()?);
    }

    let stock = args.stock.as_deref().context("run this through tests/bench")?;
    let (mut listed, mut misses) = (Vec::new(), Vec::new());
    for (provider, _) in PROVIDERS {
        let rows = measure(provider, stock, args.repeats)?;
        print(provider, &rows);
        misses.extend(missed_targets(&rows).map(|miss| format!("{provider}: {miss}")));
        listed.extend(rows.iter().map(|Row { name, costs: [named, any, stock] }| {
            json!({
                "provider": provider, "row": name,
                "instructions": named.instructions, "ns": named.ns,
                "stock_instructions": stock.instructions, "stock_ns": stock.ns,
                "any_instructions": any.instructions, "any_ns": any.ns,
            })
        }));
    }
    if let Some(path) = &args.json {
        fs::write(path, format!("{:#}\n", json!(listed)))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    ensure!(misses.is_empty(), "{}", misses.join("\n"));
    Ok(())
}

fn measure(provider: &str, stock: &Path, repeats: u32) -> Result<Vec<Row>> {
    let this = env::current_exe()?;
    let ours = |how| Worker {
        program: this.clone(),
        arguments: ["--worker", provider, how].map(String::from).into(),
        environment: Vec::new(),
    };
    let stock = |mode: &str, unlocked: &str| Worker {
        program: stock.into(),
        arguments: vec![mode.into()],
        environment: vec![
            ("VERBS_SIM", format!("sim:{provider}")),
            ("MLX5_SINGLE_THREADED", unlocked.into()),
            // Otherwise stock's polls would also copy each message, which ours are not asked to.
            ("MLX5_SCATTER_TO_CQE", "0".into()),
        ],
    };
    let workers = [
        (NAMED, ours("named")),
        (ANY, ours("any")),
        (STOCK, stock("default", "0")),
        (STOCK, stock("single", "1")),
    ];

    let mut rows: Vec<Row> = Vec::new();
    let mut note = |side: usize, found: Vec<(String, f64)>, field: fn(&mut Cost) -> &mut f64| {
        for (name, value) in found {
            let at = rows.iter().position(|row| row.name == name).unwrap_or_else(|| {
                rows.push(Row { name, costs: [Cost { instructions: f64::NAN, ns: f64::NAN }; 3] });
                rows.len() - 1
            });
            let least = field(&mut rows[at].costs[side]);
            *least = least.min(value);
        }
    };
    for (side, worker) in &workers {
        note(*side, worker.count()?, |cost| &mut cost.instructions);
    }
    for (side, worker) in (0..repeats).flat_map(|_| &workers) {
        note(*side, worker.time()?, |cost| &mut cost.ns);
    }
    Ok(rows)
}

/// The geometric mean of stock's cost over that of `side`.
fn advantage(rows: &[Row], side: usize, field: fn(&Cost) -> f64) -> f64 {
    let logarithms =
        rows.iter().map(|row| (field(&row.costs[STOCK]) / field(&row.costs[side])).ln());
    (logarithms.sum::<f64>() / rows.len() as f64).exp()
}

/// Only instruction counts are judged: they repeat exactly, and times do not.
fn missed_targets(rows: &[Row]) -> impl Iterator<Item = String> {
    let ahead = |row: &Row| {
        row.costs[..STOCK].iter().all(|ours| ours.instructions < row.costs[STOCK].instructions)
    };
    let behind = rows
        .iter()
        .filter(move |row| !ahead(row))
        .map(|row| format!("{} is not ahead of stock", row.name));
    let means = [NAMED, ANY].map(|side| advantage(rows, side, |cost| cost.instructions));
    behind.chain(
        means
            .into_iter()
            .filter(|&mean| mean < TARGET)
            .map(|mean| format!("a mean of {mean:.2}x is below {TARGET}x")),
    )
}

fn print(provider: &str, rows: &[Row]) {
    println!(
        "\n{provider:24}{:>16}{:>16}{:>16}   (instructions / ns per entry)",
        "provider named", "rdma-verbs", "stock"
    );
    for row in rows {
        let [named, any, stock] =
            row.costs.map(|cost| format!("{:.0} / {:5.1}", cost.instructions, cost.ns));
        println!("{:24}{named:>16}{any:>16}{stock:>16}", row.name);
    }
    let [named, any] = [NAMED, ANY].map(|side| {
        format!(
            "{:.2}x / {:.2}x",
            advantage(rows, side, |cost| cost.instructions),
            advantage(rows, side, |cost| cost.ns)
        )
    });
    println!("{:24}{named:>16}{any:>16}", "stock over ours, mean");
}
