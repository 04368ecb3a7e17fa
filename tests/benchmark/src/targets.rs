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
/// The most instructions that the safe level may add to a message.
const SAFE_LEVEL: f64 = 15.0;
/// The most that a completion may grow with the number of QPs.
const SCALE: f64 = 1.15;
/// The most that a count may rise over the recorded one.
const DRIFT: f64 = 1.05;

/// Each target that the table misses.
pub(crate) fn missed(table: &Table) -> Vec<String> {
    let mut misses = Vec::new();
    for column in table.columns.iter().filter(|column| [NAMED, ANY].contains(column)) {
        let count = |row: &str| table.get(row, column, INSTRUCTIONS);
        for row in &table.rows {
            let stock = |field| table.get(row, "stock", field);
            let twin =
                |from, to| row.strip_suffix(from).and_then(|name| count(&format!("{name}{to}")));
            let (ours, limit) = match table.suite {
                "memory" => (table.get(row, column, OTHER), stock(OTHER)),
                "levels" => (count(row), twin("safe", "raw").map(|raw| raw + SAFE_LEVEL)),
                "variants" => (count(row), twin("precompiled", "general").map(|it| it - 1.0)),
                "scale" => (count(row), count(&table.rows[0]).map(|one| one * SCALE)),
                _ => (count(row), stock(INSTRUCTIONS).map(|it| it - 1.0)),
            };
            if let Some((ours, limit)) = ours.zip(limit).filter(|(ours, limit)| ours > limit) {
                misses.push(format!("{row}, {column}: {ours:.1} is over its limit of {limit:.1}"));
            }
        }
        let mean = table.ratio("stock", column, INSTRUCTIONS).filter(|&mean| mean < OVER_STOCK);
        misses.extend(mean.map(|mean| format!("{column}: {mean:.2}x is below {OVER_STOCK}x")));
    }
    misses.into_iter().map(|miss| format!("{} {}: {miss}", table.provider, table.suite)).collect()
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
        let rows = [("a, raw", 50.0), ("a, safe", 65.0), ("b, raw", 50.0), ("b, safe", 66.0)];
        table.note(NAMED, INSTRUCTIONS, rows.map(|(row, count)| (row.into(), count)).into());
        assert_eq!(missed(&table), ["mlx4 levels: b, safe, named: 66.0 is over its limit of 65.0"]);
    }
}
