//! A list of accepted findings: one `RULE ITEM REASON` a line.

use super::Report;
use super::rule::Rule;
use crate::error::{Error, Result, bail};

/// Findings that someone has looked at and accepted.
#[derive(Clone, Debug, Default)]
pub struct AllowList(Vec<Allowance>);

/// One line of an [`AllowList`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Allowance {
    /// The rule of the finding.
    pub rule: Rule,
    /// The item of the finding.
    pub item: String,
    /// Why it is accepted.
    pub reason: String,
    /// Its line in the list.
    pub line: usize,
}

impl std::str::FromStr for AllowList {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut entries = Vec::new();
        for (line, text) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
            if text.contains('\0') {
                bail!("holds NUL bytes: it is binary, or saved as UTF-16");
            }
            if text.trim_end().contains('\r') {
                bail!("its lines end in CR alone; save it with LF or CRLF");
            }
            let mut words = text.split_whitespace();
            let Some(rule) = words.next().filter(|it| !it.starts_with('#')) else { continue };
            let rule = rule.parse().map_err(|cause| Error::new(format!("line {line}: {cause}")))?;
            let item = words.next().unwrap_or_default().to_owned();
            let reason =
                words.collect::<Vec<_>>().join(" ").trim_start_matches(['#', ' ']).to_owned();
            if reason.is_empty() {
                bail!("line {line}: an entry is `RULE ITEM REASON`, and this one gives no reason");
            }
            entries.push(Allowance { rule, item, reason, line });
        }
        Ok(Self(entries))
    }
}

impl Report {
    /// Accepts the findings that `list` names. Entries that name none become [`stale`](Self::stale).
    pub fn allow(&mut self, list: AllowList) {
        for entry in list.0 {
            // Two headers may each have an item of this name.
            let named = self
                .findings
                .iter_mut()
                .filter(|it| it.rule == entry.rule && it.item == entry.item);
            if named.map(|finding| finding.allowed = Some(entry.reason.clone())).count() == 0 {
                self.stale.push(entry);
            }
        }
    }
}
