//! Running one side of the benchmark: under callgrind to count, and plainly to time.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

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
    nanoseconds: f64,
}

impl Worker {
    /// Each row's instructions per entry.
    pub(crate) fn count(&self) -> Result<Vec<(String, f64)>> {
        let folder = tempfile::tempdir()?;
        let dumps = folder.path().join("dump").display().to_string();
        let mut callgrind = Command::new("valgrind");
        callgrind
            .args(["-q", "--tool=callgrind", "--zero-before=row_begins", "--dump-before=row_ends"])
            .args([
                "--toggle-collect=measured_*",
                "--toggle-collect=verbs_benchmark::rows::measured*",
            ])
            .arg(format!("--callgrind-out-file={dumps}"))
            .arg(&self.program);
        let count = |(at, line): (usize, Line)| {
            let dump = fs::read_to_string(format!("{dumps}.{}", at + 1))?;
            let total: f64 = dump
                .lines()
                .find_map(|line| line.strip_prefix("totals: "))
                .context("no total")?
                .parse()?;
            ensure!(
                total >= line.entries,
                "callgrind did not find the measured calls of {}",
                line.row
            );
            Ok((line.row, total / line.entries))
        };
        self.run(callgrind, COUNTED_ROUNDS)?.into_iter().enumerate().map(count).collect()
    }

    /// What each row says of itself: nanoseconds per entry, or bytes.
    pub(crate) fn time(&self) -> Result<Vec<(String, f64)>> {
        let lines = self.run(Command::new(&self.program), TIMED_ROUNDS)?;
        Ok(lines.into_iter().map(|line| (line.row, line.nanoseconds)).collect())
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
            let [row, entries, nanoseconds] = line.split('\t').collect::<Vec<_>>()[..] else {
                return None;
            };
            Some(Line {
                row: row.into(),
                entries: entries.parse().ok()?,
                nanoseconds: nanoseconds.parse().ok()?,
            })
        };
        String::from_utf8(output.stdout)?
            .lines()
            .map(|line| parse(line).context("an odd line"))
            .collect()
    }
}
