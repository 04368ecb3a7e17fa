//! Model and model to findings.

mod advice;
mod allow;
mod constants;
mod finding;
mod hazards;
mod items;
mod knowledge;
mod pairing;
mod proposal;
mod records;
mod rule;
mod sentinel;
mod shape;
mod types;
mod usage;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

pub(crate) use advice::{Advice, PADDING, Row};
pub use allow::{AllowList, Allowance};
pub(crate) use constants::show as show_integer;
pub use finding::Finding;
use finding::Findings;
pub(crate) use knowledge::is_reserved;
pub use rule::{Explanation, Rule, Verdict};
pub(crate) use sentinel::is_sentinel;
use shape::Shape;
use usage::Usage;

use crate::error::{Result, bail};
use crate::model::{Family, Item, Model};
use crate::target::{Target, Targets};

/// What a check found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// The title of the old source; `None` if only one was checked.
    pub old: Option<String>,
    /// The title of the new source.
    pub new: String,
    /// The targets that were checked.
    pub targets: Targets,
    /// Worst first.
    pub findings: Vec<Finding>,
    /// The entries of an allow list that match no finding.
    pub stale: Vec<Allowance>,
}

impl Report {
    /// The worst verdict among the findings that are not allowed.
    pub fn worst(&self) -> Option<Verdict> {
        self.open().map(Finding::verdict).max()
    }

    pub(crate) fn open(&self) -> impl Iterator<Item = &Finding> + Clone {
        self.findings.iter().filter(|finding| finding.allowed.is_none())
    }
}

/// Compares two models on `targets`.
///
/// Only what both could hold is compared: the kernel's headers, rdma-core's, or the one header that
/// was given alone. A 32-bit target is checked against a 64-bit one only if the models have one.
///
/// # Errors
/// A model lacks one of the targets, or one has only kernel headers and the other only rdma-core's.
pub fn diff(old: &Model, new: &Model, targets: Targets) -> Result<Report> {
    old.require(targets)?;
    new.require(targets)?;
    let family = old.family().or(new.family());
    if new.family().is_some_and(|it| Some(it) != family) {
        bail!(
            "nothing to compare: of {} and {}, one is the kernel's and one rdma-core's",
            old.title(),
            new.title()
        );
    }
    let header = match (&old.sole_header, &new.sole_header) {
        (Some(header), None) | (None, Some(header)) => Some(header.as_str()),
        _ => None,
    };
    let header = header
        .filter(|header| [old, new].iter().all(|it| it.items.iter().any(|it| it.file == *header)));
    let unchanged = old.same_types(new);

    let mut findings = Findings::default();
    for target in targets.iter() {
        let sides = Sides { old, new, target, family, header, unchanged: &unchanged };
        let mut bounds = HashMap::new();
        items::compare(&sides, &mut bounds, &mut findings);
        constants::compare(&sides, &bounds, &mut findings);
    }
    Ok(report(Some(old), new, targets, findings))
}

/// The hazards of one model on `targets`.
///
/// # Errors
/// The model lacks one of the targets.
pub fn lint(model: &Model, targets: Targets) -> Result<Report> {
    model.require(targets)?;
    let mut findings = Findings::default();
    for target in targets.iter() {
        for item in model.items_on(target).filter(|item| item.is_named()) {
            if let Some(shape) = Shape::new(model, item, target, model) {
                hazards::check(None, &shape, &mut findings);
            }
        }
    }
    Ok(report(None, model, targets, findings))
}

/// The two models of a comparison, on one target.
#[derive(Clone, Copy)]
struct Sides<'a> {
    old: &'a Model,
    new: &'a Model,
    target: Target,
    family: Option<Family>,
    header: Option<&'a str>,
    /// The structs that need no closer look.
    unchanged: &'a HashSet<&'a str>,
}

impl Sides<'_> {
    fn covers(&self, item: &Item) -> bool {
        self.family.map_or(item.family() != Family::Foreign, |it| it == item.family())
            && self.header.is_none_or(|it| it == item.file)
    }
}

/// Sorts the findings, and adds advice to the breaks and hazards of structs.
fn report(old: Option<&Model>, new: &Model, targets: Targets, findings: Findings) -> Report {
    let mut findings = findings.into_sorted();
    let (mut known, mut usages) = (HashMap::new(), HashMap::new());
    for finding in findings.iter_mut().filter(|it| it.verdict() >= Verdict::Hazard) {
        let (name, Some(target)) = (finding.subject(), finding.targets.first()) else { continue };
        let advise = || {
            let is = Shape::new(new, new.tag(name, target)?, target, old.unwrap_or(new))?;
            let mut was = old.and_then(|old| Shape::new(old, old.tag(name, target)?, target, new));
            was.iter_mut().for_each(|was| was.line_up_with(&is));
            let may_grow = was.as_ref().is_none_or(|was| {
                let usage = usages.entry(target).or_insert_with(|| Usage::new(was.model, target));
                usage.forbids_growth(was).is_none()
            });
            Some(Arc::new(Advice::new(was.as_ref(), &is, may_grow)))
        };
        finding.advice = known.entry(name.to_owned()).or_insert_with(advise).clone();
    }
    let (old, new) = (old.map(|it| it.title().to_owned()), new.title().to_owned());
    Report { old, new, targets, findings, stale: Vec::new() }
}
