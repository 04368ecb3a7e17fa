//! What the figures must show. Times are never judged: unlike counts, they do not repeat.

use std::fmt::Write;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs, io};

use anyhow::{Context, Result};

use crate::table::{INSTRUCTIONS, OTHER, Table};
use crate::{ANY, NAMED};

/// The least that the geometric mean of stock's instructions over ours must be.
const OVER_STOCK: f64 = 2.0;
/// The most that the geometric mean of our instructions over the floor's should be.
const OVER_FLOOR: f64 = 1.25;
/// The most instructions that finding the vendor should add to a call.
const DISPATCH: f64 = 10.0;
/// The most instructions that the safe level may add to a message.
const SAFE_LEVEL: f64 = 15.0;
/// The most that a completion may grow with the number of QPs.
const SCALE: f64 = 1.15;
/// The most that a count may rise over the recorded one.
const DRIFT: f64 = 1.05;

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
        let count = |row: &str, column| table.get(row, column, INSTRUCTIONS);
        for row in &table.rows {
            let (ours, what) = (count(row, column), || format!("{row}, {column}"));
            let twin = |of, twin| count(&format!("{}{twin}", row.strip_suffix(of)?), column);
            let batch = if row.contains("x16") { 16.0 } else { 1.0 };
            let [bytes, stock_bytes] = [column, "stock"].map(|it| table.get(row, it, OTHER));
            let (required, ours, limit) = match table.suite {
                "memory" => (false, bytes, stock_bytes),
                "levels" => (batch > 1.0, ours, twin("safe", "raw").map(|raw| raw + SAFE_LEVEL)),
                "variants" => (true, ours, twin("precompiled", "general").map(|it| it - 1.0)),
                "scale" => (true, ours, count(&table.rows[0], column).map(|one| one * SCALE)),
                _ => (true, ours, count(row, "stock").map(|stock| stock - 1.0)),
            };
            hold(required, what(), ours, limit);
            let limit = match column {
                NAMED => count(row, "floor").map(|floor| (floor * 1.35).max(floor + 15.0)),
                _ => count(row, NAMED).map(|named| named + DISPATCH / batch),
            };
            hold(false, what(), ours, limit.filter(|_| matches!(table.suite, "baseline" | "srd")));
        }
        let over =
            |other| table.ratio(column, other, INSTRUCTIONS).filter(|_| table.suite == "baseline");
        hold(true, format!("{column} over stock"), over("stock"), Some(1.0 / OVER_STOCK));
        hold(
            false,
            format!("{column} over the floor"),
            over("floor"),
            (column == NAMED).then_some(OVER_FLOOR),
        );
    }
    misses
}

/// The file that holds this compiler's counts.
fn record_path() -> Result<PathBuf> {
    let version = Command::new("rustc").arg("--version").output()?.stdout;
    let version = str::from_utf8(&version)?.split(' ').nth(1).context("rustc has no version")?;
    let name = format!("counts/{}-rustc-{version}.tsv", env::consts::ARCH);
    Ok([env!("CARGO_MANIFEST_DIR"), &name].iter().collect())
}

/// Our own counts, each under the key that the record has for it.
fn counts(tables: &[Table]) -> impl Iterator<Item = (String, f64)> {
    tables.iter().flat_map(|table| {
        let cells = table.rows.iter().flat_map(|row| [(row, NAMED), (row, ANY)]);
        cells.filter_map(|(row, column)| {
            let key = format!("{}\t{}\t{row}\t{column}\t", table.provider, table.suite);
            Some((key, table.get(row, column, INSTRUCTIONS)?))
        })
    })
}

pub(crate) fn record(tables: &[Table]) -> Result<()> {
    let mut text = String::new();
    counts(tables).try_for_each(|(key, count)| writeln!(text, "{key}{count:.1}"))?;
    Ok(fs::write(record_path()?, text)?)
}

/// Each count that has risen too far over the recorded one, or has none.
pub(crate) fn risen(tables: &[Table]) -> Result<Vec<String>> {
    let path = record_path()?;
    match fs::read_to_string(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            println!("\nNo counts are recorded for this compiler. `--record` writes them.");
            Ok(Vec::new())
        }
        recorded => Ok(risen_over(&recorded?, counts(tables))),
    }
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
            ("b x16, safe", 66.0),
        ];
        table.note(NAMED, INSTRUCTIONS, rows.map(|(row, count)| (row.into(), count)).into());
        assert_eq!(
            missed(&table),
            [(true, "mlx4 levels, b x16, safe, named: 66.00 is over 65.00".into())]
        );
    }

    #[test]
    fn the_cost_of_finding_the_vendor_is_reported_for_each_provider() {
        for (provider, suite) in [("mlx5", "baseline"), ("efa", "srd")] {
            let mut table = Table::new(provider, suite);
            table.note(NAMED, INSTRUCTIONS, vec![("a".into(), 50.0), ("b".into(), 50.0)]);
            table.note(ANY, INSTRUCTIONS, vec![("a".into(), 60.0), ("b".into(), 61.0)]);
            let miss = format!("{provider} {suite}, b, rdma-verbs: 61.00 is over 60.00");
            assert_eq!(missed(&table), [(false, miss)]);
        }
    }
}
