//! A finding, and the merging of each target's findings into one list.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::advice::Advice;
use super::coverage::Unjudged;
use super::rule::{Rule, Verdict};
use crate::model::{Item, Model};
use crate::target::{Target, Targets};

/// One change or hazard. Its rule and item identify it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Finding {
    /// The rule that found it.
    pub rule: Rule,
    /// A struct, `struct.member`, a constant or a function.
    pub item: String,
    /// The header as `#include` names it: the new one, unless the item is gone.
    pub header: String,
    /// Where that header is, or its name if the source has no files.
    pub file: String,
    /// The line in that header.
    pub line: u32,
    /// The targets that it affects.
    pub targets: Targets,
    /// The reason, if an allow list accepts it.
    pub allowed: Option<String>,
    /// The commit or the mail that caused it, if a range or a mailbox was judged.
    pub commit: Option<String>,
    /// What happened, in the words and numbers of each group of targets.
    pub(crate) details: Vec<(Targets, String)>,
    pub(crate) advice: Option<Arc<Advice>>,
}

impl Finding {
    /// How much it matters.
    pub fn verdict(&self) -> Verdict {
        self.rule.verdict()
    }

    /// What happened, with the numbers of every target that has its own.
    pub fn message(&self) -> String {
        let parts =
            self.details.iter().enumerate().map(|(position, (targets, text))| match position {
                0 => text.clone(),
                _ => format!("on {targets}: {text}"),
            });
        parts.collect::<Vec<_>>().join("; ")
    }

    /// The struct that it is about, or else its item.
    pub(crate) fn subject(&self) -> &str {
        self.item.split_once('.').map_or(&self.item, |(record, _)| record)
    }
}

/// A line of a model's header.
#[derive(Clone, Copy)]
pub(super) struct Site<'a> {
    pub(super) model: &'a Model,
    pub(super) header: &'a str,
    pub(super) line: u32,
}

impl<'a> Site<'a> {
    pub(super) fn of(model: &'a Model, item: &'a Item) -> Self {
        Self { model, header: &item.file, line: item.line }
    }
}

#[derive(Default)]
pub(super) struct Findings {
    list: Vec<Finding>,
    positions: HashMap<(Rule, String, String), usize>,
    pub(super) unjudged: BTreeSet<Unjudged>,
}

impl Findings {
    /// Only the first finding of a rule, item, header and target counts.
    pub(super) fn add(
        &mut self,
        target: Target,
        rule: Rule,
        item: String,
        site: Site<'_>,
        text: String,
    ) {
        let position = *self
            .positions
            .entry((rule, item.clone(), site.header.to_owned()))
            .or_insert(self.list.len());
        if position == self.list.len() {
            self.list.push(Finding {
                rule,
                item,
                header: site.header.to_owned(),
                file: site.model.path(site.header, target).to_owned(),
                line: site.line,
                targets: Targets::default(),
                allowed: None,
                commit: None,
                details: Vec::new(),
                advice: None,
            });
        }
        let finding = &mut self.list[position];
        if !finding.targets.contains(target) {
            finding.targets = finding.targets | target.into();
            match finding.details.iter_mut().find(|(_, known)| *known == text) {
                Some((targets, _)) => *targets = *targets | target.into(),
                None => finding.details.push((target.into(), text)),
            }
        }
    }

    pub(super) fn cannot_judge(
        &mut self,
        target: Target,
        item: &str,
        site: Site<'_>,
        reason: String,
    ) {
        let (header, file) =
            (site.header.to_owned(), site.model.path(site.header, target).to_owned());
        self.unjudged.insert(Unjudged {
            header,
            line: site.line,
            item: item.to_owned(),
            file,
            reason,
        });
    }

    /// Worst first, then in the order of the headers.
    pub(super) fn into_sorted(mut self) -> Vec<Finding> {
        fn key(it: &Finding) -> impl Ord {
            (Reverse(it.verdict()), &it.header, it.line, it.rule, &it.item)
        }
        self.list.sort_by(|a, b| key(a).cmp(&key(b)));
        self.list
    }
}
