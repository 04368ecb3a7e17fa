//! The figures of one provider in one suite.

use std::collections::HashMap;

use serde_json::{Map, Value, json};

/// What a figure says of one request or completion.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Measure {
    Instructions,
    Nanoseconds,
    Locked,
    Fences,
    CodeMisses,
    DataMisses,
    /// The memory of a QP, or the code of a call site.
    Bytes,
}

use Measure::*;

/// The measures that are printed side by side, each with its name and its number of decimals.
const PAIRS: [&[(Measure, &str, usize)]; 4] = [
    &[(Instructions, "instructions", 0), (Nanoseconds, "ns", 1)],
    &[(Locked, "locked", 2), (Fences, "fences", 2)],
    &[(CodeMisses, "code misses", 2), (DataMisses, "data misses", 2)],
    &[(Bytes, "bytes", 0)],
];

/// One row's figure.
pub(crate) type Figure = (String, Measure, f64);

pub(crate) struct Table {
    pub(crate) provider: &'static str,
    pub(crate) suite: &'static str,
    pub(crate) rows: Vec<String>,
    pub(crate) columns: Vec<&'static str>,
    /// Each is the least that any run gave.
    cells: HashMap<(String, &'static str), HashMap<Measure, f64>>,
}

impl Table {
    pub(crate) fn new(provider: &'static str, suite: &'static str) -> Self {
        Self { provider, suite, rows: Vec::new(), columns: Vec::new(), cells: HashMap::new() }
    }

    pub(crate) fn note(&mut self, column: &'static str, found: Vec<Figure>) {
        if !self.columns.contains(&column) {
            self.columns.push(column);
        }
        for (row, measure, value) in found {
            if !self.rows.contains(&row) {
                self.rows.push(row.clone());
            }
            let least =
                self.cells.entry((row, column)).or_default().entry(measure).or_insert(value);
            *least = least.min(value);
        }
    }

    pub(crate) fn has(&self, row: &str, column: &'static str) -> bool {
        self.cells.contains_key(&(row.to_owned(), column))
    }

    pub(crate) fn get(&self, row: &str, column: &'static str, measure: Measure) -> Option<f64> {
        self.cells.get(&(row.to_owned(), column))?.get(&measure).copied()
    }

    /// The geometric mean of one column over another.
    pub(crate) fn ratio(
        &self,
        over: &'static str,
        under: &'static str,
        of: Measure,
    ) -> Option<f64> {
        let logarithm =
            |row: &String| Some((self.get(row, over, of)? / self.get(row, under, of)?).ln());
        Some((self.rows.iter().map(logarithm).sum::<Option<f64>>()? / self.rows.len() as f64).exp())
    }

    pub(crate) fn print(&self) {
        let is_measured = |measure| self.cells.values().any(|cell| cell.get(&measure) > Some(&0.0));
        for pair in PAIRS.into_iter().filter(|pair| pair.iter().any(|it| is_measured(it.0))) {
            let line =
                |name: &str, cell: &dyn Fn(&'static str, Measure, usize) -> Option<String>| {
                    let cells = self.columns.iter().map(|column| {
                        let parts =
                            pair.iter().filter_map(|&(of, _, places)| cell(column, of, places));
                        format!("{:>16}", Vec::from_iter(parts).join(" / "))
                    });
                    println!("{name:48}{}", String::from_iter(cells));
                };
            let names = Vec::from_iter(pair.iter().map(|it| it.1)).join(" / ");
            println!();
            line(&format!("{} {} ({names})", self.provider, self.suite), &|column, of, _| {
                (of == pair[0].0).then(|| column.to_owned())
            });
            for row in &self.rows {
                line(row, &|column, of, places| {
                    self.get(row, column, of).map(|it| format!("{it:5.places$}"))
                });
            }
            for peer in crate::PEERS.into_iter().filter(|peer| self.columns.contains(peer)) {
                if pair[0].0 == Instructions {
                    line(&format!("{peer} over this, geometric mean"), &|column, of, _| {
                        Some(format!("{:.2}x", self.ratio(peer, column, of)?))
                    });
                }
            }
        }
    }

    pub(crate) fn to_json(&self) -> impl Iterator<Item = Value> {
        let cells = self.rows.iter().flat_map(|row| self.columns.iter().map(move |&it| (row, it)));
        cells.filter(|&(row, column)| self.has(row, column)).map(|(row, column)| {
            let place = [
                ("provider", self.provider),
                ("suite", self.suite),
                ("row", row),
                ("column", column),
            ];
            let place = place.map(|(key, name)| (key, json!(name)));
            let figures = PAIRS.into_iter().flatten();
            let figures = figures.map(|&(of, key, _)| (key, json!(self.get(row, column, of))));
            Map::from_iter(place.into_iter().chain(figures).map(|(key, it)| (key.into(), it)))
                .into()
        })
    }
}
