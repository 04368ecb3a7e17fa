//! The results, as a table that grows row by row or as JSON at the end.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use super::end::End;
use super::plan::{Measure, Plan, Trial, word};
use super::trials;
use crate::opened::Opened;
use crate::place::Site;
use crate::say;

/// Each heading, where its number is in a row's JSON, the unit of that, and its decimals.
const COLUMNS: [(&str, &str, f64, usize); 6] = [
    ("MIN µs", "/latency/min_ns", 1e3, 2),
    ("MEDIAN µs", "/latency/median_ns", 1e3, 2),
    ("P99 µs", "/latency/p99_ns", 1e3, 2),
    ("MAX µs", "/latency/max_ns", 1e3, 2),
    ("Gbit/s", "/bandwidth/bytes_per_second", 1e9 / 8.0, 3),
    ("MESSAGES/s", "/bandwidth/messages_per_second", 1.0, 0),
];

/// The JSON so far, or `None` for a table.
pub(super) struct Report(Option<Value>);

impl Report {
    pub(super) fn start(site: &Site, json: bool) -> Result<Self> {
        let Opened { device, simulator } = &*site.opened;
        if json {
            let (name, provider, simulated) =
                (device.name(), device.provider_name(), simulator.is_some());
            return Ok(Self(Some(
                json!({ "device": name, "provider": provider, "simulated": simulated }),
            )));
        }
        site.introduce()?;
        if simulator.is_some() {
            say!("These times are the simulator's, and say nothing of a card.");
        }
        let headings = COLUMNS.map(|(heading, ..)| format!("{heading:>12}"));
        say!("{:9}{:>11}{}", "OPERATION", "BYTES", headings.concat());
        Ok(Self(None))
    }

    /// Measures, as the client.
    pub(super) fn fill(self, mut end: End, plan: &Plan) -> Result<()> {
        let mut rows = Vec::new();
        for trial in plan.trials() {
            let latency = plan.has(Measure::Latency).then(|| trials::latency(&mut end, trial));
            let latency = latency.transpose()?.map(spread);
            let bandwidth =
                plan.has(Measure::Bandwidth).then(|| trials::bandwidth(&mut end, trial));
            let bandwidth = bandwidth.transpose()?.map(|elapsed| rates(trial, elapsed));
            let row = json!({
                "operation": word(trial.operation), "bytes": trial.size, "messages": trial.count,
                "latency": latency, "bandwidth": bandwidth,
            });
            if self.0.is_none() {
                say!("{:9}{:>11}{}", word(trial.operation), trial.size, cells(&row));
            }
            rows.push(row);
        }
        if let Some(mut all) = self.0 {
            all["results"] = rows.into();
            say!("{all:#}");
        }
        Ok(())
    }
}

fn spread(mut times: Vec<Duration>) -> Value {
    times.sort_unstable();
    let at = |percent: usize| {
        let rank = (times.len() as u64 * percent as u64).div_ceil(100).max(1);
        times[rank as usize - 1].as_nanos() as u64
    };
    json!({ "min_ns": at(0), "median_ns": at(50), "p99_ns": at(99), "max_ns": at(100) })
}

fn rates(trial: Trial, elapsed: Duration) -> Value {
    let messages = trial.count as f64 / elapsed.as_secs_f64();
    json!({ "bytes_per_second": messages * trial.size as f64, "messages_per_second": messages })
}

fn cells(row: &Value) -> String {
    let cells = COLUMNS.map(|(_, place, unit, decimals)| {
        match row.pointer(place).and_then(Value::as_f64) {
            Some(number) => format!(" {:>11.decimals$}", number / unit),
            None => format!("{:>12}", "-"),
        }
    });
    cells.concat()
}

#[cfg(test)]
mod tests {
    use super::super::plan::Operation;
    use super::*;

    #[test]
    fn the_figures_are_those_of_the_times() {
        let times = (1..=200).rev().map(Duration::from_micros).collect();
        let trial = Trial { operation: Operation::Send, size: 1_000_000, count: 500 };
        let row =
            json!({ "latency": spread(times), "bandwidth": rates(trial, Duration::from_secs(2)) });
        let cells = cells(&row);
        let cells: Vec<_> = cells.split_whitespace().collect();
        assert_eq!(cells, ["1.00", "100.00", "198.00", "200.00", "2.000", "250"]);
    }
}
