//! Running one side of the benchmark: under callgrind to count, and plainly to time.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::callgrind::{CACHES, Disassemblies, PLAIN_DUMPS};
use crate::table::{Figure, Measure};

const COUNTED_ROUNDS: usize = 8;
const TIMED_ROUNDS: usize = 100;

/// A program that takes a number of rounds last, and prints a line for each row.
pub(crate) struct Worker {
    pub(crate) program: PathBuf,
    pub(crate) arguments: Vec<String>,
    pub(crate) environment: Vec<(&'static str, String)>,
}

struct Line {
    row: String,
    entries: f64,
    figure: f64,
}

impl Worker {
    /// Each row's counts for one entry, with the misses if it `simulates_caches`.
    pub(crate) fn count(
        &self,
        disassemblies: &mut Disassemblies,
        simulates_caches: bool,
    ) -> Result<Vec<Figure>> {
        let folder = tempfile::tempdir()?;
        let dumps = folder.path().join("dump").display().to_string();
        let mut callgrind = Command::new("valgrind");
        callgrind
            .args(["-q", "--tool=callgrind", "--zero-before=row_begins", "--dump-before=row_ends"])
            .args([
                "--toggle-collect=measured_*",
                "--toggle-collect=verbs_benchmark::rows::measured*",
            ])
            .args(PLAIN_DUMPS)
            .args(CACHES.iter().filter(|_| simulates_caches))
            .arg(format!("--callgrind-out-file={dumps}"))
            .arg(&self.program);
        let mut figures = Vec::new();
        for (at, Line { row, entries, .. }) in (1..).zip(self.run(callgrind, COUNTED_ROUNDS)?) {
            let totals = disassemblies.totals(&fs::read_to_string(format!("{dumps}.{at}"))?)?;
            let is_found = totals[&Measure::Instructions] >= entries;
            ensure!(is_found, "callgrind did not find the measured calls of {row}");
            figures
                .extend(totals.into_iter().map(|(of, total)| (row.clone(), of, total / entries)));
        }
        Ok(figures)
    }

    /// What each row says of itself, which is a figure of that measure.
    pub(crate) fn ask(&self, measure: Measure) -> Result<Vec<Figure>> {
        let lines = self.run(Command::new(&self.program), TIMED_ROUNDS)?;
        Ok(lines.into_iter().map(|line| (line.row, measure, line.figure)).collect())
    }

    fn run(&self, mut command: Command, rounds: usize) -> Result<Vec<Line>> {
        command
            .args(&self.arguments)
            .arg(rounds.to_string())
            .envs(self.environment.iter().cloned());
        let output = command
            .stderr(Stdio::inherit())
            .output()
            .with_context(|| format!("cannot run {command:?}"))?;
        ensure!(output.status.success(), "{command:?} ended with {}", output.status);
        let parse = |line: &str| {
            let [row, entries, figure] = line.split('\t').collect::<Vec<_>>()[..] else {
                return None;
            };
            Some(Line {
                row: row.into(),
                entries: entries.parse().ok()?,
                figure: figure.parse().ok()?,
            })
        };
        String::from_utf8(output.stdout)?
            .lines()
            .map(|line| parse(line).context("an odd line"))
            .collect()
    }
}
