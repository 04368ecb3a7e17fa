//! A report for a pull request or a job summary.

use super::printable;
use super::text::drawing;
use crate::check::{Finding, Report, Verdict};

impl Report {
    /// Spells out the findings from `least` up, and folds the rest away.
    pub fn to_markdown(&self, least: Verdict) -> String {
        let mut text = format!("## ABI check: {}\n\n", literal(&self.heading()));
        text += &format!("{} on {}. {}.\n", self.tally(), self.scope(), self.header_tally());
        for group in self.by_subject(least) {
            text += &format!("\n### {}\n\n", literal(group[0].subject()));
            text.extend(group.iter().map(|finding| self.bullet(finding)));
            if let Some(advice) = &group[0].advice {
                // It holds only C identifiers, which cannot close the fence.
                text += &format!("\n```text\n{}```\n", drawing(advice, ""));
            }
        }
        for group in self.by_rule(least) {
            let (verdict, rule, count) = (group[0].verdict(), group[0].rule, group.len());
            text += &format!("\n<details><summary>{verdict}: {rule} ({count})</summary>\n\n");
            text.extend(group.iter().map(|finding| self.bullet(finding)));
            text += "\n</details>\n";
        }
        let allowed = self
            .findings
            .iter()
            .filter_map(|it| Some(("Allowed", it.rule, &it.item, it.allowed.as_ref()?)));
        let stale = self
            .stale
            .iter()
            .map(|it| ("Stale entry in the allow list", it.rule, &it.item, &it.reason));
        for (kind, rule, item, reason) in allowed.chain(stale) {
            text += &format!("\n{kind}: `{rule}` {}: {}\n", literal(item), literal(reason));
        }
        let remarks = self.remarks(least == Verdict::Compatible);
        text.extend((!remarks.is_empty()).then_some("\n### What was not checked\n\n"));
        text.extend(
            remarks
                .iter()
                .map(|it| format!("- {}: {}\n", it.label, literal(&it.text.replace('`', "")))),
        );
        text
    }

    fn bullet(&self, finding: &Finding) -> String {
        let place = literal(&format!("{}:{}", finding.file, finding.line));
        let on = if finding.targets == self.targets {
            String::new()
        } else {
            format!(" on `{}`", finding.targets)
        };
        let message = literal(&finding.message().replace('`', ""));
        let from =
            finding.commit.as_ref().map(|it| format!(", from {}", literal(it))).unwrap_or_default();
        format!("- **{}** `{}`{on} at {place}{from}: {message}\n", finding.verdict(), finding.rule)
    }
}

/// A code span, which is the one place where GitHub turns nothing into a link, mention or markup.
fn literal(text: &str) -> String {
    let text = printable(text).replace('`', "'");
    // Some renderers pass HTML through before they look for code spans.
    format!(
        "`{}`",
        text.replace("->", "\u{2192}").replace('<', "\u{2039}").replace('>', "\u{203a}")
    )
}
