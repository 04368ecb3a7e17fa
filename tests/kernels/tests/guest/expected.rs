//! What the conformance suite must say of each case, from the table in `suite.txt`.

use std::{env, fs};

use crate::machine::*;

/// One column of the table.
pub(crate) struct Expected {
    /// Each case in the suite's order, with its word.
    cases: Vec<(String, String)>,
    /// What each word for a skip stands for.
    reasons: Vec<(String, String)>,
}

impl Expected {
    pub(crate) fn of(heading: &str) -> Self {
        let table = fs::read_to_string(env::var("TESTS").unwrap() + "/kernels/suite.txt").unwrap();
        let lines = table.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
        let (legend, rows): (Vec<_>, Vec<_>) = lines.partition(|line| line.contains(" = "));
        let mut rows = rows.iter().map(|line| Vec::from_iter(line.split_whitespace()));
        let at = rows.next().unwrap().iter().position(|found| *found == heading).unwrap();
        let for_this_kernel = |cell: &str| match cell.split_once('/') {
            Some((old, new)) => if kernel() <= [6, 1] { old } else { new }.to_owned(),
            None => cell.to_owned(),
        };
        let reasons = legend.iter().filter_map(|line| line.split_once(" = "));
        Self {
            cases: rows.map(|row| (row[0].into(), for_this_kernel(row[at]))).collect(),
            reasons: reasons.map(|(word, text)| (word.trim().into(), text.into())).collect(),
        }
    }

    /// Expects a skip, for the reason that `word` stands for, of those chosen that would pass.
    pub(crate) fn skipping(mut self, word: &str, is_chosen: impl Fn(&str) -> bool) -> Self {
        let chosen = self.cases.iter_mut().filter(|(case, old)| passes(old) && is_chosen(case));
        chosen.for_each(|(_, old)| *old = word.into());
        self
    }

    /// Expects the same skips for any reason, since each provider words its own.
    pub(crate) fn for_any_reason(mut self) -> Self {
        self.reasons.iter_mut().for_each(|(_, text)| text.clear());
        self
    }

    /// How many cases make a card report an access outside a key.
    pub(crate) fn key_faults(&self) -> usize {
        self.cases.iter().filter(|(_, word)| word == "key").count()
    }

    /// Holds lines in the form of `verbs selftest` to the table.
    #[track_caller]
    pub(crate) fn assert_met_by(&self, printed: &str) {
        let is_outcome = |line: &&str| line.starts_with("ok ") || line.starts_with("skip ");
        let outcomes = Vec::from_iter(printed.lines().filter(is_outcome));
        assert_eq!(
            outcomes.len(),
            self.cases.len(),
            "the table lists other cases than:\n{printed}"
        );
        let differs = |(line, (case, word)): &(&&str, &(String, String))| match passes(word) {
            true => **line != format!("ok    {case}"),
            false => {
                !line.starts_with(&format!("skip  {case}: ")) || !line.contains(self.reason(word))
            }
        };
        let wrong = outcomes.iter().zip(&self.cases).filter(differs);
        let wrong = Vec::from_iter(wrong.map(|(line, (_, word))| format!("not {word}: {line}")));
        assert!(wrong.is_empty(), "these are not as the table says: {wrong:#?}");
    }

    fn reason(&self, word: &str) -> &str {
        let found = self.reasons.iter().find(|(found, _)| found == word);
        &found.unwrap_or_else(|| panic!("the table does not explain {word}")).1
    }
}

fn passes(word: &str) -> bool {
    matches!(word, "ok" | "key")
}
