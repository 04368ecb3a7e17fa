//! The figures of one provider in one suite.

use serde_json::{Value, json};

/// What a cell holds. Each is the least that any run gave.
#[derive(Clone, Copy, Default)]
pub(crate) struct Cost {
    pub(crate) instructions: Option<f64>,
    /// Nanoseconds, or bytes.
    pub(crate) other: Option<f64>,
}

pub(crate) type Field = fn(&mut Cost) -> &mut Option<f64>;
pub(crate) const INSTRUCTIONS: Field = |cost| &mut cost.instructions;
pub(crate) const OTHER: Field = |cost| &mut cost.other;

pub(crate) struct Table {
    pub(crate) provider: &'static str,
    pub(crate) suite: &'static str,
    pub(crate) rows: Vec<String>,
    pub(crate) columns: Vec<&'static str>,
    cells: Vec<(String, &'static str, Cost)>,
}

impl Table {
    pub(crate) fn new(provider: &'static str, suite: &'static str) -> Self {
        Self { provider, suite, rows: Vec::new(), columns: Vec::new(), cells: Vec::new() }
    }

    pub(crate) fn note(&mut self, column: &'static str, field: Field, found: Vec<(String, f64)>) {
        if !self.columns.contains(&column) {
            self.columns.push(column);
        }
        for (row, value) in found {
            if !self.rows.contains(&row) {
                self.rows.push(row.clone());
            }
            let at = self.position(&row, column).unwrap_or_else(|| {
                self.cells.push((row, column, Cost::default()));
                self.cells.len() - 1
            });
            let least = field(&mut self.cells[at].2);
            *least = Some(least.map_or(value, |least| least.min(value)));
        }
    }

    fn position(&self, row: &str, column: &str) -> Option<usize> {
        self.cells.iter().position(|cell| (&*cell.0, cell.1) == (row, column))
    }

    pub(crate) fn has(&self, row: &str, column: &str) -> bool {
        self.position(row, column).is_some()
    }

    pub(crate) fn get(&self, row: &str, column: &str, field: Field) -> Option<f64> {
        let mut cost = self.cells[self.position(row, column)?].2;
        *field(&mut cost)
    }

    /// The geometric mean of one column over another.
    pub(crate) fn ratio(&self, over: &str, under: &str, field: Field) -> Option<f64> {
        let logarithm =
            |row: &String| Some((self.get(row, over, field)? / self.get(row, under, field)?).ln());
        Some((self.rows.iter().map(logarithm).sum::<Option<f64>>()? / self.rows.len() as f64).exp())
    }

    fn unit(&self) -> &'static str {
        if self.suite == "memory" { "bytes" } else { "ns" }
    }

    pub(crate) fn print(&self) {
        let line = |name: &str, cell: &dyn Fn(&str) -> String| {
            let cells: String = self.columns.iter().map(|it| format!("{:>16}", cell(it))).collect();
            println!("{name:40}{cells}");
        };
        let both = |first: Option<String>, second: Option<String>| {
            [first, second].into_iter().flatten().collect::<Vec<_>>().join(" / ")
        };
        println!();
        line(
            &format!("{} {} (instructions / {})", self.provider, self.suite, self.unit()),
            &str::to_owned,
        );
        for row in &self.rows {
            line(row, &|column| {
                let [instructions, other] =
                    [INSTRUCTIONS, OTHER].map(|it| self.get(row, column, it));
                both(instructions.map(|it| format!("{it:.0}")), other.map(|it| format!("{it:5.1}")))
            });
        }
        let means = |name, ratio: &dyn Fn(&str, Field) -> Option<f64>| {
            line(name, &|column| {
                let [a, b] =
                    [INSTRUCTIONS, OTHER].map(|it| Some(format!("{:.2}x", ratio(column, it)?)));
                both(a, b)
            });
        };
        if self.columns.contains(&"stock") {
            means("stock over this, geometric mean", &|it, field| self.ratio("stock", it, field));
        }
        if self.columns.contains(&"floor") {
            means("this over the floor, geometric mean", &|it, field| {
                self.ratio(it, "floor", field)
            });
        }
    }

    pub(crate) fn to_json(&self) -> impl Iterator<Item = Value> {
        self.cells.iter().map(|(row, column, cost)| {
            json!({
                "provider": self.provider, "suite": self.suite, "row": row, "column": column,
                "instructions": cost.instructions, self.unit(): cost.other,
            })
        })
    }
}
