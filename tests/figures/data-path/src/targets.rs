//! What the figures must show. Times are never judged: unlike counts, they do not repeat.

use std::fmt::Write;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};

use crate::table::Measure::{Bytes, CodeMisses, DataMisses, Instructions, Locked};
use crate::table::Table;
use crate::{ANY, NAMED, OVER_LIBRARY, PEERS, PLAIN, STOCK, UCX};

/// The least that the geometric mean of stock's instructions over ours must be, for constant requests.
const OVER_STOCK: f64 = 2.0;
/// The most that the geometric mean of our instructions over those of plain C should be.
const OVER_PLAIN: f64 = 1.25;
/// The most bytes of code that one post should take.
const CALL_SITE: f64 = 2048.0;
/// The most instructions that finding the vendor should add to a call.
const DISPATCH: f64 = 10.0;
/// The most instructions that the safe level should add to a message.
const SAFE_LEVEL: f64 = 15.0;
/// What it may add beyond those, to check a buffer's PD.
const PD_CHECK: f64 = 3.0;
/// The most that it should add to a request that names a part of a region.
const SAFE_PART: f64 = 25.0;
/// The most that a completion may grow with the number of QPs.
const SCALE: f64 = 1.15;
/// The most that a count may rise over the recorded one.
const DRIFT: f64 = 1.05;

/// What stock's instructions over ours should be for requests that are built at run time: in the
/// geometric mean, and in each row.
fn run_time_aims(provider: &str) -> (f64, f64) {
    if provider == "efa" { (2.0, 1.4) } else { (2.5, 1.8) }
}

/// The ends of the names of rows that are held to each other.
const SAFE_AND_RAW: (&str, &str) = ("safe", "raw");
const PRECOMPILED_AND_GENERAL: (&str, &str) = ("precompiled", "general");

/// Each target that the table misses, and whether that is a failure. Those that are not are decided
/// by a few registers or bytes, which the recorded counts keep from growing.
pub(crate) fn missed(table: &Table) -> Vec<(bool, String)> {
    let mut misses = Vec::new();
    let mut hold = |required, what: String, ours: Option<f64>, limit: Option<f64>| {
        if let Some((ours, limit)) = ours.zip(limit).filter(|(ours, limit)| ours > limit) {
            let Table { provider, suite, .. } = table;
            misses.push((
                required,
                format!("{provider} {suite}, {what}: {ours:.2} is over {limit:.2}"),
            ));
        }
    };
    for &column in table.columns.iter().filter(|column| [NAMED, ANY].contains(column)) {
        let count = |row: &str, column| table.get(row, column, Instructions);
        let (mean_aim, row_aim) = run_time_aims(table.provider);
        for row in &table.rows {
            let (ours, what) = (count(row, column), || format!("{row}, {column}"));
            let twin = |(of, twin)| count(&format!("{}{twin}", row.strip_suffix(of)?), column);
            let batch = if row.contains("x16") { 16.0 } else { 1.0 };
            let (required, limit) = match table.suite {
                "levels" if row.contains("part") => {
                    (row.starts_with("part of"), twin(SAFE_AND_RAW).map(|raw| raw + SAFE_PART))
                }
                "servers" if row.starts_with("purge") => {
                    (true, count("purge of 1000 QPs", column).map(|few| few * SCALE))
                }
                // Only the safe level checks a length that comes from the application's table.
                "levels" if batch > 1.0 && column == ANY && !row.starts_with("write or read") => {
                    // The rest of an instruction is the call's, which 16 messages share.
                    (true, twin(SAFE_AND_RAW).map(|raw| raw + SAFE_LEVEL + PD_CHECK + 0.5))
                }
                "levels" => (false, None),
                "variants" => (true, twin(PRECOMPILED_AND_GENERAL).map(|it| it - 1.0)),
                "scale" => (true, count(&table.rows[0], column).map(|one| one * SCALE)),
                "run-time" => (false, None),
                "ucx" => (false, count(row, UCX)),
                _ => (true, count(row, STOCK).map(|stock| stock - 1.0)),
            };
            hold(required, what(), ours, limit);
            let aim = match (table.suite, column) {
                ("run-time", _) => count(row, STOCK).map(|stock| stock / row_aim),
                ("levels", _) if !row.contains("part") => {
                    twin(SAFE_AND_RAW).map(|raw| raw + SAFE_LEVEL)
                }
                ("baseline", NAMED) => count(row, PLAIN).map(|it| (it * 1.35).max(it + 15.0)),
                ("baseline" | "srd", ANY) => count(row, NAMED).map(|it| it + DISPATCH / batch),
                _ => None,
            };
            hold(false, what(), ours, aim);
            let of_stock = |measure| table.get(row, STOCK, measure);
            for (measure, name) in [(CodeMisses, "code misses"), (DataMisses, "data misses")] {
                let ours = table.get(row, column, measure);
                // A miss in fifty entries is the code's first use after the simulator has run.
                let limit = of_stock(measure).map(|stock| stock + 0.02);
                hold(false, format!("{}, {name}", what()), ours, limit);
            }
            let bytes = if table.suite == "code" { Some(CALL_SITE) } else { of_stock(Bytes) };
            hold(false, format!("{}, bytes", what()), table.get(row, column, Bytes), bytes);
            // These rows' QPs are among the first of their device, and so own their registers.
            let owns_register = (table.provider, table.suite) == ("mlx5", "baseline");
            let locked = table.get(row, column, Locked);
            hold(true, format!("{}, locked", what()), locked, owns_register.then_some(0.0));
        }
        let over = |other| table.ratio(column, other, Instructions);
        let (required, least) = match table.suite {
            "baseline" => (true, Some(OVER_STOCK)),
            suite => (false, (suite == "run-time").then_some(mean_aim)),
        };
        hold(required, format!("{column} over stock"), over(STOCK), least.map(f64::recip));
        let most = (column == NAMED).then_some(OVER_PLAIN);
        hold(false, format!("{column} over plain C"), over(PLAIN), most);
    }
    misses
}

/// Each figure that a target needs and the table lacks, as it would if one side renamed a row.
pub(crate) fn lacking(table: &Table) -> Vec<String> {
    let compared =
        |column: &&&str| [NAMED, ANY, OVER_LIBRARY].contains(column) || PEERS.contains(column);
    let mut wanted = Vec::new();
    for row in &table.rows {
        wanted.extend(table.columns.iter().filter(compared).map(|&column| (row.clone(), column)));
        for (suffix, twin) in [SAFE_AND_RAW, PRECOMPILED_AND_GENERAL] {
            wanted.extend(row.strip_suffix(suffix).map(|stem| (format!("{stem}{twin}"), NAMED)));
            wanted.extend(row.strip_suffix(twin).map(|stem| (format!("{stem}{suffix}"), NAMED)));
        }
    }
    let Table { provider, suite, .. } = table;
    let absent = wanted.iter().filter(|(row, column)| !table.has(row, column));
    absent
        .map(|(row, column)| format!("{provider} {suite}, {row}: {column} has no such row"))
        .collect()
}

fn counts_folder() -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "counts"].iter().collect()
}

/// The file that holds this compiler's counts.
fn record_path() -> Result<PathBuf> {
    let version = Command::new("rustc").arg("--version").output()?.stdout;
    let version = str::from_utf8(&version)?.split(' ').nth(1).context("rustc has no version")?;
    Ok(counts_folder().join(format!("{}-rustc-{version}.tsv", env::consts::ARCH)))
}

/// The file to which counts are held: this compiler's, or else that of the newest that has one.
fn reference_path() -> Result<PathBuf> {
    let own = record_path()?;
    if own.exists() {
        return Ok(own);
    }
    let version = |path: &PathBuf| -> Option<Vec<u32>> {
        let name = path.file_stem()?.to_str()?.strip_prefix(env::consts::ARCH)?;
        name.strip_prefix("-rustc-")?.split('.').map(|number| number.parse().ok()).collect()
    };
    let recorded = fs::read_dir(counts_folder())?.flatten().map(|entry| entry.path());
    let newest = recorded.filter(|path| version(path).is_some()).max_by_key(version);
    let newest =
        newest.context("no counts are recorded for this processor; `--record` writes them")?;
    println!("\nThis compiler has no counts of its own, and is held to {}.", newest.display());
    Ok(newest)
}

/// Our own counts, each under the key that the record has for it.
fn counts(tables: &[Table]) -> impl Iterator<Item = (String, f64)> {
    tables.iter().flat_map(|table| {
        let cells = table.rows.iter().flat_map(|row| [(row, NAMED), (row, ANY)]);
        cells.filter_map(|(row, column)| {
            let key = format!("{}\t{}\t{row}\t{column}\t", table.provider, table.suite);
            Some((key, table.get(row, column, Instructions)?))
        })
    })
}

pub(crate) fn record(tables: &[Table]) -> Result<()> {
    let mut text = String::new();
    counts(tables).try_for_each(|(key, count)| writeln!(text, "{key}{count:.1}"))?;
    Ok(fs::write(record_path()?, text)?)
}

/// Each count that has risen too far over the recorded one, or has none, or is gone.
pub(crate) fn risen(tables: &[Table]) -> Result<Vec<String>> {
    let recorded = fs::read_to_string(reference_path()?)?;
    let is_of_a_table = |line: &&str| {
        tables.iter().any(|it| line.starts_with(&format!("{}\t{}\t", it.provider, it.suite)))
    };
    let is_measured = |line: &&str| counts(tables).any(|(key, _)| line.starts_with(&key));
    let gone = recorded.lines().filter(is_of_a_table).filter(|line| !is_measured(line));
    let gone =
        gone.map(|line| format!("{} is recorded, and was not measured", line.replace('\t', " ")));
    Ok(risen_over(&recorded, counts(tables)).into_iter().chain(gone).collect())
}

fn risen_over(recorded: &str, counts: impl Iterator<Item = (String, f64)>) -> Vec<String> {
    let check = |(key, count): (String, f64)| {
        let before = recorded.lines().find_map(|line| line.strip_prefix(&key)?.parse::<f64>().ok());
        let key = key.replace('\t', " ");
        match before {
            Some(before) if count <= before * DRIFT => None,
            Some(before) => Some(format!("{key}has risen from {before} to {count:.1}")),
            None => Some(format!("{key}is not recorded")),
        }
    };
    counts.filter_map(check).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counted(rows: &[(&str, f64)]) -> Vec<crate::table::Figure> {
        rows.iter().map(|&(row, count)| (row.into(), Instructions, count)).collect()
    }

    #[test]
    fn a_rise_of_more_than_five_percent_fails_and_so_does_a_new_row() {
        let counts = [("a\t", 105.0), ("b\t", 105.1), ("c\t", 1.0)];
        let counts = counts.map(|(key, count)| (key.to_owned(), count));
        let risen = risen_over("a\t100.0\nb\t100.0\n", counts.into_iter());
        assert_eq!(risen, ["b has risen from 100 to 105.1", "c is not recorded"]);
    }

    #[test]
    fn a_safe_row_is_held_to_its_raw_twin() {
        let mut table = Table::new("mlx4", "levels");
        let rows = [
            ("a x16, raw", 50.0),
            ("a x16, safe", 65.0),
            ("b x16, raw", 50.0),
            ("b x16, safe", 69.0),
        ];
        table.note(ANY, counted(&rows));
        let over = |limit| format!("mlx4 levels, b x16, safe, rdma-verbs: 69.00 is over {limit}");
        assert_eq!(missed(&table), [(true, over("68.50")), (false, over("65.00"))]);
    }

    #[test]
    fn a_row_that_one_side_has_renamed_fails() {
        let mut table = Table::new("mlx4", "srq");
        table.note(NAMED, counted(&[("a", 50.0), ("b, safe", 50.0)]));
        table.note(STOCK, counted(&[("A", 90.0), ("b, safe", 90.0)]));
        let absent = ["a: stock", "b, raw: named", "A: named"];
        assert_eq!(lacking(&table), absent.map(|it| format!("mlx4 srq, {it} has no such row")));
    }

    #[test]
    fn the_cost_of_finding_the_vendor_is_reported_for_each_provider() {
        for (provider, suite) in [("mlx5", "baseline"), ("efa", "srd")] {
            let mut table = Table::new(provider, suite);
            table.note(NAMED, counted(&[("a", 50.0), ("b", 50.0)]));
            table.note(ANY, counted(&[("a", 60.0), ("b", 61.0)]));
            let miss = format!("{provider} {suite}, b, rdma-verbs: 61.00 is over 60.00");
            assert_eq!(missed(&table), [(false, miss)]);
        }
    }
}
