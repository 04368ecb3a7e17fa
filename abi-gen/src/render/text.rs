//! A report for a terminal.

use std::fmt::Write;

use super::{extent, position, printable, table};
use crate::check::{Advice, Finding, PADDING, Report, Row, Verdict};

/// How many names a line of the summary lists.
const EXAMPLES: usize = 3;

/// A drawing of up to `SHORT` rows is whole. A longer one shows what changed, up to `LONGEST` rows.
const SHORT: usize = 12;
const LONGEST: usize = 24;

impl Report {
    /// Spells out the findings from `least` up, and sums up the rest.
    pub fn to_text(&self, least: Verdict) -> String {
        let mut text = String::new();
        for group in self.by_subject(least) {
            group.iter().for_each(|finding| text += &self.describe(finding));
            if let Some(advice) = &group[0].advice {
                text += &format!("\n{}\n", drawing(advice, "    "));
            }
        }
        let rest: Vec<_> = self.by_rule(least).iter().map(|group| summary_row(group)).collect();
        if !rest.is_empty() {
            text += &format!("Other changes (--all lists them):\n{}\n", table(&rest, "  "));
        }
        for finding in &self.findings {
            if let Some(reason) = &finding.allowed {
                let _ = writeln!(
                    text,
                    "allowed: {} {}: {}",
                    finding.rule,
                    finding.item,
                    printable(reason)
                );
            }
        }
        for entry in &self.stale {
            let (rule, item) = (entry.rule, printable(&entry.item));
            let _ = writeln!(
                text,
                "stale: line {} of the allow list matches no finding: {rule} {item}",
                entry.line
            );
        }
        for remark in self.remarks(least == Verdict::Compatible) {
            let _ = writeln!(text, "{}: {}", remark.label, printable(&remark.text));
        }
        let _ = writeln!(text, "{}", self.header_tally());
        text + &format!("{} on {}: {}\n", self.heading(), self.scope(), self.tally())
    }

    fn describe(&self, finding: &Finding) -> String {
        let Finding { file, line, rule, .. } = finding;
        let mut text = format!("{}:{line}: {} [{rule}]", printable(file), finding.verdict());
        for (position, (targets, detail)) in finding.details.iter().enumerate() {
            let detail = printable(detail);
            let _ = match (position, *targets == self.targets) {
                (0, true) => writeln!(text, ": {detail}"),
                (0, false) if finding.details.len() == 1 => {
                    writeln!(text, " on {targets}: {detail}")
                }
                (0, false) => writeln!(text, "\n  on {targets}: {detail}"),
                _ => writeln!(text, "  on {targets}: {detail}"),
            };
        }
        text.extend(finding.commit.iter().map(|commit| format!("  from: {}\n", printable(commit))));
        text
    }
}

fn summary_row(group: &[&Finding]) -> Vec<String> {
    let mut names: Vec<_> = group.iter().take(EXAMPLES).map(|it| it.item.as_str()).collect();
    names.extend((group.len() > EXAMPLES).then_some("..."));
    vec![
        group[0].verdict().to_string(),
        group[0].rule.to_string(),
        format!("{:>4}", group.len()),
        names.join(", "),
    ]
}

/// The old and new bytes side by side, and the proposal.
pub(super) fn drawing(advice: &Advice, indent: &str) -> String {
    let has_old = advice.old_size.is_some();
    let cells = |mark: &str, offset: String, size: String, old: &str, new: &str| {
        let mut cells = vec![mark.to_owned(), offset, size];
        cells.extend(has_old.then(|| old.to_owned()));
        cells.push(new.to_owned());
        cells
    };
    let old = format!("old: {} bytes", advice.old_size.unwrap_or_default());
    let new = format!(
        "{}{} bytes on {}",
        if has_old { "new: " } else { "" },
        advice.new_size,
        advice.target
    );
    let mut lines = vec![cells("", "offset".into(), "size".into(), &old, &new)];

    let is_marked =
        |row: &Row| if has_old { row.old != row.new } else { row.new.starts_with(PADDING) };
    let mut is_eliding = false;
    for (at, row) in advice.rows.iter().enumerate() {
        let near = &advice.rows[at.saturating_sub(2)..advice.rows.len().min(at + 3)];
        if advice.rows.len() <= SHORT || near.iter().any(is_marked) && lines.len() <= LONGEST {
            let mark = if is_marked(row) { "!" } else { "" };
            lines.push(cells(mark, position(row.span.start), extent(row.span), &row.old, &row.new));
            is_eliding = false;
        } else if !std::mem::replace(&mut is_eliding, true) {
            lines.push(cells("", "...".into(), String::new(), "", ""));
        }
    }

    let mut text = table(&lines, indent);
    if let Some(proposal) = &advice.proposal {
        let _ = writeln!(
            text,
            "\n{indent}This order fits, in {} bytes on every target:",
            proposal.size
        );
        proposal
            .code
            .lines()
            .for_each(|line| text += &format!("{indent}{}\n", line.replace('\t', "    ")));
    }
    text
}
