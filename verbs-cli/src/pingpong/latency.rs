//! The spread of round-trip times.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;

use crate::say;

const BAR: usize = 40;

/// Prints percentiles, and a histogram whose buckets double. Without samples it prints nothing.
pub(super) fn report(samples: &mut [Duration]) -> Result<()> {
    samples.sort();
    let (Some(min), Some(max)) = (samples.first(), samples.last()) else { return Ok(()) };
    let [p50, p90, p99, p999] = [500, 900, 990, 999].map(|permille| percentile(samples, permille));
    say!("round trip by the device's clock, from the post to the reply's completion:");
    say!(
        "  min {min:.2?}  p50 {p50:.2?}  p90 {p90:.2?}  p99 {p99:.2?}  p99.9 {p999:.2?}  max {max:.2?}"
    );

    let bucket = |sample: &Duration| sample.as_nanos().max(1).ilog2();
    let mut counts: BTreeMap<_, usize> =
        (bucket(min)..=bucket(max)).map(|bucket| (bucket, 0)).collect();
    samples.iter().for_each(|sample| *counts.entry(bucket(sample)).or_default() += 1);
    let tallest = counts.values().copied().max().unwrap_or(1);
    for (bucket, count) in counts {
        let bound = Duration::from_nanos(2_u64.saturating_pow(bucket + 1));
        say!("  < {bound:>9.2?} {count:>9} {}", "#".repeat((count * BAR).div_ceil(tallest)));
    }
    Ok(())
}

/// The smallest of the sorted samples that at least `permille` of them do not exceed.
fn percentile(sorted: &[Duration], permille: usize) -> Duration {
    sorted[(sorted.len() * permille).div_ceil(1000) - 1]
}

#[test]
fn percentiles_are_by_nearest_rank() {
    let samples: Vec<_> = (1..=200).map(Duration::from_nanos).collect();
    assert_eq!(
        [500, 990, 999].map(|permille| percentile(&samples, permille).as_nanos()),
        [100, 198, 200]
    );
    assert_eq!(percentile(&samples[..1], 500).as_nanos(), 1);
}
