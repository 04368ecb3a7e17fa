//! What is measured. The client tells the server, and both then go through it in step.

use std::iter;
use std::str::FromStr;

use clap::ValueEnum;
use serde_json::{Value, json};

pub(super) const MAX_COUNT: u64 = 10_000_000;
pub(super) const MAX_DEPTH: u64 = 4096;
pub(super) const MAX_SIZE: usize = 1 << 30;
const MAX_SIZES: usize = 256;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum Operation {
    Send,
    Write,
    Read,
    /// A write with an immediate value, which its target gets a completion for.
    #[value(skip)]
    NoticedWrite,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum Measure {
    Latency,
    Bandwidth,
}

/// The word for it on the command line.
pub(super) fn word(value: impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
}

#[derive(Clone)]
pub(super) struct Sizes(pub(super) Vec<usize>);

impl FromStr for Sizes {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let (mut sizes, size) = (Vec::new(), crate::size::within(1, MAX_SIZE as u32));
        for item in list.split(',') {
            let (least, most) = item.split_once("..").unwrap_or((item, item));
            let (least, most) = (size(least)? as usize, size(most)? as usize);
            if least > most {
                return Err(format!("{item} runs backwards"));
            }
            let doubling = iter::successors(Some(least), |size| size.checked_mul(2));
            sizes.extend(doubling.take_while(|&size| size < most).chain([most]));
        }
        if sizes.len() > MAX_SIZES {
            return Err(format!("{} sizes, and the most is {MAX_SIZES}", sizes.len()));
        }
        Ok(Self(sizes))
    }
}

pub(super) struct Plan {
    pub(super) operations: Vec<Operation>,
    pub(super) sizes: Vec<usize>,
    pub(super) only: Option<Measure>,
    pub(super) count: Option<u64>,
    pub(super) depth: u64,
    /// The longest send, write and read that are measured.
    pub(super) longest: [usize; 3],
}

/// One row of the table.
#[derive(Clone, Copy)]
pub(super) struct Trial {
    pub(super) operation: Operation,
    pub(super) size: usize,
    pub(super) count: u64,
}

impl Plan {
    pub(super) fn trials(&self) -> impl Iterator<Item = Trial> {
        let count = |size| self.count.unwrap_or(((256 << 20) / size as u64).clamp(8, 5000));
        self.operations.iter().flat_map(move |&operation| {
            let sizes =
                self.sizes.iter().filter(move |&&size| size <= self.longest[operation as usize]);
            sizes.map(move |&size| Trial { operation, size, count: count(size) })
        })
    }

    pub(super) fn has(&self, measure: Measure) -> bool {
        self.only.is_none_or(|only| only == measure)
    }

    pub(super) fn largest(&self) -> usize {
        self.trials().map(|trial| trial.size).max().unwrap_or(1)
    }

    pub(super) fn to_json(&self) -> Value {
        let sizes: Vec<_> = self.sizes.iter().map(usize::to_string).collect();
        json!({
            "operations": self.operations.iter().copied().map(word).collect::<Vec<_>>(),
            "sizes": sizes.join(","),
            "only": self.only.map(word),
            "count": self.count,
            "depth": self.depth,
            "longest": self.longest,
        })
    }

    /// Holds a client to the limits of the command line.
    pub(super) fn from_json(plan: &Value) -> Option<Self> {
        fn named<T: ValueEnum>(word: &Value) -> Option<T> {
            T::from_str(word.as_str()?, false).ok()
        }
        let up_to = |most, number: &Value| number.as_u64().filter(|n| (1..=most).contains(n));
        let (only, count) = (&plan["only"], &plan["count"]);
        Some(Self {
            operations: plan["operations"].as_array()?.iter().map(named).collect::<Option<_>>()?,
            sizes: plan["sizes"].as_str()?.parse::<Sizes>().ok()?.0,
            only: if only.is_null() { None } else { Some(named(only)?) },
            count: if count.is_null() { None } else { Some(up_to(MAX_COUNT, count)?) },
            depth: up_to(MAX_DEPTH, &plan["depth"])?,
            longest: serde_json::from_value(plan["longest"].clone()).ok()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_doubles_and_ends_at_its_end() {
        let sizes = "3, 1k..5K,1G".parse::<Sizes>().unwrap().0;
        assert_eq!(sizes, [3, 1024, 2048, 4096, 5120, 1 << 30]);
    }

    #[test]
    fn a_server_takes_no_plan_beyond_the_limits() {
        let (operations, only) = (vec![Operation::Read], Some(Measure::Latency));
        let plan = Plan {
            operations,
            sizes: vec![1, 70],
            only,
            count: None,
            depth: 9,
            longest: [1, 2, 70],
        }
        .to_json();
        assert_eq!(Plan::from_json(&plan).unwrap().to_json(), plan);
        for (key, value) in
            [("sizes", json!("2G")), ("depth", json!(0)), ("count", json!(-1)), ("only", json!(1))]
        {
            let mut wrong = plan.clone();
            wrong[key] = value;
            assert!(Plan::from_json(&wrong).is_none(), "{wrong}");
        }
    }
}
