//! What can be relied on, as statements about subjects.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

/// All that is stated of each subject.
#[derive(Debug, Default)]
pub struct Facts(BTreeMap<String, BTreeSet<String>>);

/// A statement that no longer holds.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lost {
    /// What it was about.
    pub subject: String,
    /// What held.
    pub statement: String,
    /// What is newly stated of that subject.
    pub instead: Vec<String>,
}

impl Facts {
    pub(crate) fn state(&mut self, subject: impl Into<String>, statement: impl Into<String>) {
        self.0.entry(subject.into()).or_default().insert(statement.into());
    }

    /// How many statements there are.
    pub fn count(&self) -> usize {
        self.0.values().map(BTreeSet::len).sum()
    }

    /// Those of these that `later` lacks.
    pub fn lost_in(&self, later: &Self) -> Vec<Lost> {
        let (none, mut lost) = (BTreeSet::new(), Vec::new());
        for (subject, held) in &self.0 {
            let holds = later.0.get(subject).unwrap_or(&none);
            lost.extend(held.difference(holds).map(|statement| Lost {
                subject: subject.clone(),
                statement: statement.clone(),
                instead: holds.difference(held).take(3).cloned().collect(),
            }));
        }
        lost
    }
}

impl fmt::Display for Lost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.subject, self.statement)
    }
}
