//! What a check did not look at, in sentences that every form of a report shares.

use super::count;
use crate::check::{Coverage, LeftOut, Report};

/// How many names a sentence lists, unless all are asked for.
const NAMED: usize = 5;

pub(super) struct Remark {
    /// What it is about, in our own words.
    pub(super) label: &'static str,
    /// It may hold names from the headers.
    pub(super) text: String,
}

fn names(names: &[String], is_full: bool) -> String {
    let shown = if is_full { names.len() } else { names.len().min(NAMED) };
    let more = (shown < names.len()).then(|| format!(" and {} more", names.len() - shown));
    names[..shown].join(", ") + &more.unwrap_or_default()
}

impl Report {
    /// `29 headers compared, 904 left out, 2 did not compile`
    pub(super) fn header_tally(&self) -> String {
        let Coverage { compared, unaffected, left_out, faults, .. } = &self.coverage;
        let verb = if self.old.is_some() { "compared" } else { "read" };
        let mut text = format!("{} {verb}", count(*compared, "header"));
        if *unaffected > 0 {
            text += &format!(" ({unaffected} the same with all that they include)");
        }
        let left_out: usize = left_out.iter().map(|it| it.headers.len()).sum();
        let faulty = faults.chunk_by(|a, b| a.header == b.header).count();
        text + &format!(", {left_out} left out, {faulty} did not compile")
    }

    /// Unless `is_full`, headers that are left out are named only where they differ.
    pub(super) fn remarks(&self, is_full: bool) -> Vec<Remark> {
        let (coverage, mut remarks) = (&self.coverage, Vec::new());
        let mut add = |label, text| remarks.push(Remark { label, text });
        for it in &coverage.unjudged {
            add("not judged", format!("{}:{}: `{}`: {}", it.file, it.line, it.item, it.reason));
        }
        for it in &coverage.faults {
            let source = it.source.as_ref().map(|it| format!(" in {it}")).unwrap_or_default();
            let on = if it.targets == self.targets {
                String::new()
            } else {
                format!(" on {}", it.targets)
            };
            add("did not compile", format!("{}{source}{on}: {}", it.header, it.reason));
        }
        for group @ LeftOut { reason, headers, differing } in &coverage.left_out {
            add(
                "left out",
                format!(
                    "{} ({reason}): {}",
                    count(headers.len(), "header"),
                    names(headers, is_full)
                ),
            );
            if !differing.is_empty() {
                let cure = group
                    .flag()
                    .map(|flag| format!("; {flag} reads what is left out"))
                    .unwrap_or_default();
                let verb = if differing.len() == 1 { "differs" } else { "differ" };
                add(
                    "not judged",
                    format!(
                        "{} of them {verb}: {}{cure}",
                        differing.len(),
                        names(differing, is_full)
                    ),
                );
            }
        }
        coverage.notes.iter().for_each(|note| add("note", note.clone()));
        remarks
    }
}
