//! Models and reports as text for people and programs.

mod coverage;
mod history;
mod html;
mod json;
mod markdown;
mod show;
mod text;

use std::collections::HashMap;

pub use history::History;
pub use html::html_report;
pub use show::Listing;

use crate::check::{Finding, Report, Verdict};
use crate::model::Span;
use crate::target::Targets;

/// `1 break`, `2 breaks`.
fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Where a span starts: `20`, or `20:3` for bit 3 of byte 20.
fn position(bits: u64) -> String {
    if bits.is_multiple_of(8) {
        (bits / 8).to_string()
    } else {
        format!("{}:{}", bits / 8, bits % 8)
    }
}

/// How long a span is: `4`, or `3 bits`.
fn extent(span: Span) -> String {
    if span.is_whole_bytes() { span.size().to_string() } else { count(span.bits() as usize, "bit") }
}

/// A file name or title without the control characters that would drive a terminal.
fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}

/// Lines of cells as aligned columns.
fn table(rows: &[Vec<String>], indent: &str) -> String {
    let columns = rows.iter().map(Vec::len).max().unwrap_or(0);
    let width = |column: usize| {
        rows.iter().filter_map(|row| row.get(column)).map(|it| it.chars().count()).max()
    };
    let widths: Vec<_> = (0..columns).filter_map(width).collect();
    let line = |row: &Vec<String>| {
        let cells: String =
            row.iter().zip(&widths).map(|(cell, &width)| format!("{cell:width$}  ")).collect();
        format!("{indent}{}\n", cells.trim_end())
    };
    rows.iter().map(line).collect()
}

impl Report {
    /// `6.1 -> 6.12`, or the one source.
    fn heading(&self) -> String {
        printable(
            &self
                .old
                .as_ref()
                .map_or_else(|| self.new.clone(), |old| format!("{old} -> {}", self.new)),
        )
    }

    fn scope(&self) -> String {
        if self.targets == Targets::ALL {
            "all targets".to_owned()
        } else {
            self.targets.to_string()
        }
    }

    /// `1 break, 0 hazards, 3 source changes, 5 compatible changes`
    fn tally(&self) -> String {
        let verdicts = Verdict::WORST_FIRST
            .into_iter()
            .filter(|&it| self.old.is_some() || it == Verdict::Hazard);
        let mut parts: Vec<_> = verdicts
            .map(|verdict| {
                let noun = if verdict >= Verdict::Hazard {
                    verdict.to_string()
                } else {
                    format!("{verdict} change")
                };
                count(self.open().filter(|it| it.verdict() == verdict).count(), &noun)
            })
            .collect();
        let allowed = self.findings.len() - self.open().count();
        parts.extend((allowed > 0).then(|| format!("{allowed} allowed")));
        parts.join(", ")
    }

    /// The open findings from `least` up, those of one struct together, the worst struct first.
    fn by_subject(&self, least: Verdict) -> Vec<Vec<&Finding>> {
        let mut groups: Vec<Vec<&Finding>> = Vec::new();
        let mut positions = HashMap::new();
        for finding in self.open().filter(|it| it.verdict() >= least) {
            let position =
                *positions.entry((finding.subject(), &finding.header)).or_insert(groups.len());
            groups.resize(groups.len().max(position + 1), Vec::new());
            groups[position].push(finding);
        }
        groups
    }

    /// The findings of each rule below `least`.
    fn by_rule(&self, least: Verdict) -> Vec<Vec<&Finding>> {
        let mut rest: Vec<_> = self.open().filter(|it| it.verdict() < least).collect();
        rest.sort_by_key(|finding| (std::cmp::Reverse(finding.verdict()), finding.rule));
        rest.chunk_by(|a, b| a.rule == b.rule).map(<[_]>::to_vec).collect()
    }
}
