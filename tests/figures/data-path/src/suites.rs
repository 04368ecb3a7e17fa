//! Which programs each suite runs, and how they are measured.

use std::env;

use anyhow::Result;

use crate::callgrind::Disassemblies;
use crate::table::{Measure, Table};
use crate::worker::Worker;
use crate::{ANY, Args, NAMED, OVER_LIBRARY, PLAIN, STOCK, UCX, call_site};

/// UCX at its fastest, and without what the simulator lacks.
const UCX_SETTINGS: [(&str, &str); 8] = [
    ("UCX_IB_MLX5_DEVX", "n"),
    // Its hooks for `mmap` would displace the simulator's.
    ("UCX_MEM_EVENTS", "n"),
    ("UCX_IB_REG_METHODS", "direct"),
    ("UCX_RC_MLX5_TX_QUEUE_LEN", "1024"),
    // Ours has no flow control of its own, and is not asked to copy messages out of CQEs.
    ("UCX_RC_MLX5_FC_ENABLE", "n"),
    ("UCX_RC_MLX5_RX_INLINE", "0"),
    ("UCX_RC_MLX5_TX_INLINE_RESP", "0"),
    ("UCX_HANDLE_ERRORS", "none"),
];

pub(crate) fn measure(
    provider: &'static str,
    suite: &'static str,
    args: &Args,
    disassemblies: &mut Disassemblies,
) -> Result<Table> {
    let this = env::current_exe()?;
    let worker = |program: &str, arguments: &[&str], settings: &[(&'static str, &str)]| {
        let libraries = args.rdma_core.iter().map(|prefix| prefix.join("lib"));
        let libraries = libraries.map(|folder| ("LD_LIBRARY_PATH", folder.display().to_string()));
        let settings = settings.iter().map(|&(name, value)| (name, value.to_owned()));
        Worker {
            program: this.with_file_name(format!("{program}-benchmark")),
            arguments: arguments.iter().map(|&it| it.into()).collect(),
            environment: libraries.chain(settings).collect(),
        }
    };
    let model = format!("sim:{provider}");
    let device = ("VERBS_SIM", &*model);
    // Otherwise stock's polls would also copy each message, which ours are not asked to.
    let no_copies = ("MLX5_SCATTER_TO_CQE", "0");
    let ours = |column, suite| {
        (column, worker("verbs", &["--worker", provider, column, suite], &[no_copies]))
    };
    let stock = |source: &str, mode| {
        let threads = ("MLX5_SINGLE_THREADED", if mode == "default" { "0" } else { "1" });
        let program = format!("{source}{}", if provider == "efa" { "-efa" } else { "" });
        (STOCK, worker(&program, &[mode], &[device, threads, no_copies]))
    };
    // efa's library has no single-threaded mode.
    let modes = if provider == "efa" { &["default"][..] } else { &["default", "single"] };
    let best_stock = |source| modes.iter().map(move |mode| stock(source, mode));

    let mut table = Table::new(provider, suite);
    // Those that are both counted and timed, only counted, and only asked.
    let (mut both, mut counted, mut asked) = (vec![], vec![], vec![]);
    match suite {
        "run-time" => {
            both.extend([ours(ANY, suite)].into_iter().chain(best_stock("stock-run-time")))
        }
        "library" => {
            counted.extend([ours(OVER_LIBRARY, "run-time"), stock("stock-run-time", "library")]);
        }
        "ucx" => {
            let settings = [&[device][..], &UCX_SETTINGS].concat();
            both.extend([ours(ANY, suite), (UCX, worker("ucx", &[], &settings))]);
        }
        "caches" => counted.extend([ours(ANY, suite), stock("stock-caches", "single")]),
        "code" => table.note(ANY, call_site::sizes()?),
        "baseline" | "srd" => {
            both.extend(
                [ours(NAMED, suite), ours(ANY, suite)].into_iter().chain(best_stock("stock")),
            );
            if suite == "baseline" {
                counted.push((PLAIN, worker("plain", &[provider], &[])));
                asked.push(("named + lfence", ours(NAMED, "lfence").1));
            }
        }
        "levels" => both.extend([ours(NAMED, suite), ours(ANY, suite)]),
        "srq" => both.extend([ours(NAMED, suite), stock("stock", "srq")]),
        "memory" => asked.extend([ours(NAMED, suite), stock("stock", "memory")]),
        "servers" | "atomics" => counted.push(ours(ANY, suite)),
        "threads" => asked.push(ours(NAMED, suite)),
        _ => both.push(ours(NAMED, suite)),
    }
    for (column, worker) in both.iter().chain(&counted) {
        table.note(column, worker.count(disassemblies, suite == "caches")?);
    }
    let (repeats, measure) =
        if suite == "memory" { (1, Measure::Bytes) } else { (args.repeats, Measure::Nanoseconds) };
    for (column, worker) in (0..repeats).flat_map(|_| both.iter().chain(&asked)) {
        table.note(column, worker.ask(measure)?);
    }
    Ok(table)
}
