//! Lays each finding of a series at the commit or mail that caused it.

use super::Source;
use super::files::Files;
use super::load::Found;
use crate::check::Report;
use crate::error::{Result, bail};
use crate::limits;

/// One commit or mail: what it is called, and the files before and after it.
type Step = (String, Files, Files);

impl Source {
    /// Gives each finding the last step that has it too, or else the last that touches its item.
    pub(super) fn lay_blame(
        &self,
        report: &mut Report,
        count: usize,
        steps: impl Iterator<Item = Result<Step>>,
    ) -> Result<()> {
        if report.findings.is_empty() {
            return Ok(());
        }
        require_few(count)?;
        let (mut closeness, mut last_readable) = (vec![1; report.findings.len()], None);
        for (number, step) in (1..).zip(steps) {
            let (label, before, after) = step?;
            if count == 1 {
                report.findings.iter_mut().for_each(|it| it.commit = Some(label.clone()));
                break;
            }
            self.options.progress.inspect(|show| show(&format!("change {number} of {count}")));
            let before = last_readable.take().unwrap_or(before);
            let own = match self.compare(
                self,
                Found::Headers(before.clone()),
                Found::Headers(after),
                false,
            ) {
                Ok(own) => own,
                Err(cause) => {
                    report
                        .coverage
                        .notes
                        .push(format!("\"{label}\" is judged with the change after it: {cause}"));
                    last_readable = Some(before);
                    continue;
                }
            };
            for (finding, closest) in report.findings.iter_mut().zip(&mut closeness) {
                let near = own
                    .findings
                    .iter()
                    .filter(|it| it.header == finding.header && it.subject() == finding.subject());
                let rank = near.map(|it| {
                    1 + u8::from(it.item == finding.item) * (1 + u8::from(it.rule == finding.rule))
                });
                if let Some(rank) = rank.max().filter(|rank| rank >= closest) {
                    (*closest, finding.commit) = (rank, Some(label.clone()));
                }
            }
        }
        Ok(())
    }
}

pub(super) fn require_few(changes: usize) -> Result<()> {
    if changes > limits::CHANGES {
        bail!(
            "{changes} changes are more than the limit of {}; compare the two ends instead",
            limits::CHANGES
        );
    }
    Ok(())
}
