//! Model and model to findings.

mod advice;
mod allow;
mod closing;
mod collisions;
mod compiling;
mod constant_hazards;
mod constants;
mod coverage;
mod exports;
mod family;
mod finding;
mod items;
mod knowledge;
mod namesakes;
mod pairing;
mod proposal;
mod records;
mod rule;
mod sentinel;
mod shape;
mod signed_flags;
mod struct_hazards;
mod types;
mod usage;
mod values;
mod versions;
mod words;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

pub(crate) use advice::{Advice, PADDING, Row};
pub use allow::{AllowList, Allowance};
pub(crate) use constants::show as show_integer;
use coverage::Scope;
pub(crate) use coverage::{Coverage, LeftOut};
pub use finding::Finding;
use finding::Findings;
pub(crate) use knowledge::is_reserved;
pub use rule::{Explanation, Rule, Verdict};
pub(crate) use sentinel::is_sentinel;
use shape::Shape;
use usage::Usage;

use crate::error::{Result, bail};
use crate::model::{Family, Item, Model, c_name};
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
    pub(crate) coverage: Coverage,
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
/// A model lacks one of the targets, or the two have no header in common that compiles.
pub fn diff(old: &Model, new: &Model, targets: Targets) -> Result<Report> {
    old.require(targets)?;
    new.require(targets)?;
    if targets.first().is_none() {
        bail!("nothing to compare: {} and {} have no target in common", old.title(), new.title());
    }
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
        .filter(|header| [old, new].iter().all(|it| it.header_names().any(|it| it == *header)));
    let (unchanged, models) = (old.same_types(new), [old, new]);
    let is_btf = old.is_btf || new.is_btf;
    let scope = Scope { models: &models, targets, family, sole_header: header };
    let (mut coverage, skipped) = scope.coverage();
    if is_btf {
        let is_own = |it: &&Item| it.is_tag() && it.is_named() && it.family() != Family::Foreign;
        let is_shared = |it: &&Item| new.definitions(&it.name).any(|it| is_own(&it));
        let shared: HashSet<_> =
            old.items.iter().filter(is_own).filter(is_shared).map(|it| &it.name).collect();
        if shared.is_empty() {
            bail!("nothing was judged: {} and {} have no type in common", old.title(), new.title());
        }
        coverage.notes.push(format!("both sides name {} types", shared.len()));
    }

    let mut findings = Findings::default();
    for target in targets.iter() {
        let sides = Sides {
            old,
            new,
            target,
            family,
            header,
            is_btf,
            skipped: &skipped,
            unchanged: &unchanged,
        };
        let mut bounds = HashMap::new();
        items::compare(&sides, &mut bounds, &mut findings);
        constants::compare(&sides, &bounds, &mut findings);
        compiling::compare(&sides, &mut findings);
        exports::compare(&sides, &mut findings);
    }
    report(Some(old), new, targets, findings, coverage)
}

/// The hazards of one model on `targets`.
///
/// # Errors
/// The model lacks one of the targets, or none of its headers compiles.
pub fn lint(model: &Model, targets: Targets) -> Result<Report> {
    model.require(targets)?;
    let mut findings = Findings::default();
    for target in targets.iter() {
        for item in model.items_on(target).filter(|item| item.is_named()) {
            if let Some(shape) = Shape::new(model, item, target, model) {
                struct_hazards::check(None, &shape, &mut findings);
            }
        }
        for items in model
            .items
            .chunk_by(|a, b| a.file == b.file)
            .filter(|it| it[0].family() != Family::Foreign)
        {
            constant_hazards::check(None, model, &items[0].file, target, &mut findings);
        }
    }
    let scope = Scope { models: &[model], targets, family: None, sole_header: None };
    report(None, model, targets, findings, scope.coverage().0)
}

/// The two models of a comparison, on one target.
#[derive(Clone, Copy)]
struct Sides<'a> {
    old: &'a Model,
    new: &'a Model,
    target: Target,
    family: Option<Family>,
    header: Option<&'a str>,
    /// A side has types only where its kernel uses them, so nothing is new or gone.
    is_btf: bool,
    /// The headers that a side did not read.
    skipped: &'a HashSet<&'a str>,
    /// The structs that need no closer look.
    unchanged: &'a HashSet<&'a str>,
}

impl Sides<'_> {
    fn covers(&self, item: &Item) -> bool {
        self.covers_header(&item.file)
    }

    fn covers_header(&self, header: &str) -> bool {
        let family = Family::of(header);
        self.family.map_or(family != Family::Foreign, |it| it == family)
            && self.header.is_none_or(|it| it == header)
            && !self.skipped.contains(header)
    }

    /// Whether both sides read all of its header, so that it can be said to be new or gone.
    fn is_whole(&self, item: &Item) -> bool {
        !self.is_btf && self.is_sound(item)
    }

    fn is_sound(&self, item: &Item) -> bool {
        let is_sound = |model: &Model| !model.faulty_targets(&item.file).contains(self.target);
        is_sound(self.old) && is_sound(self.new)
    }
}

/// Sorts the findings, and adds advice to the breaks and hazards of structs.
fn report(
    old: Option<&Model>,
    new: &Model,
    targets: Targets,
    mut findings: Findings,
    mut coverage: Coverage,
) -> Result<Report> {
    coverage.unjudged.extend(std::mem::take(&mut findings.unjudged));
    let mut findings = findings.into_sorted();
    let has_types = new.is_btf || old.is_some_and(|it| it.is_btf);
    if coverage.compared == 0
        && !has_types
        && findings.iter().all(|it| it.verdict() < Verdict::Hazard)
    {
        match (coverage.faults.first(), coverage.left_out.first()) {
            (Some(fault), _) => bail!(
                "nothing was judged in full: {} does not compile: {}",
                fault.header,
                fault.reason
            ),
            (None, Some(group)) => {
                bail!("nothing was judged: every header is left out ({})", group.reason)
            }
            (None, None) => {}
        }
    }
    let (mut known, mut usages) = (HashMap::new(), HashMap::new());
    for finding in findings.iter_mut().filter(|it| it.verdict() >= Verdict::Hazard) {
        let (name, Some(target)) = (finding.subject(), finding.targets.first()) else { continue };
        let advise = || {
            let is = Shape::new(
                new,
                tag_in(new, &finding.header, name, target)?,
                target,
                old.unwrap_or(new),
            )?;
            let mut was = old.and_then(|old| {
                Shape::new(old, tag_in(old, &finding.header, name, target)?, target, new)
            });
            was.iter_mut().for_each(|was| was.line_up_with(&is));
            let may_grow = was.as_ref().is_none_or(|was| {
                let usage = usages.entry(target).or_insert_with(|| Usage::new(was.model, target));
                usage.forbids_growth(was).is_none()
            });
            Some(Arc::new(Advice::new(was.as_ref(), &is, may_grow)))
        };
        finding.advice =
            known.entry((name.to_owned(), finding.header.clone())).or_insert_with(advise).clone();
    }
    let (old, new) = (old.map(|it| it.title().to_owned()), new.title().to_owned());
    Ok(Report { old, new, targets, findings, stale: Vec::new(), coverage })
}

/// The struct that C code means by `name` where it includes `header`.
fn tag_in<'a>(model: &'a Model, header: &str, name: &str, target: Target) -> Option<&'a Item> {
    let is_it = |it: &&Item| it.is_tag() && it.targets.contains(target) && c_name(&it.name) == name;
    model.items_in(header).iter().find(is_it).or_else(|| model.tag(name, target))
}
