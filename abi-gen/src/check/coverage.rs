//! What a check looked at, and what it did not.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use crate::model::{Family, HeaderFacts, HeaderState, Model};
use crate::target::Targets;

const NOT_CHOSEN: &str = "not chosen";

#[derive(Clone, Debug, Default)]
pub(crate) struct Coverage {
    /// The headers that were judged in full.
    pub(crate) compared: usize,
    /// How many of those needed no compiling, since nothing that they depend on differs.
    pub(crate) unaffected: usize,
    pub(crate) left_out: Vec<LeftOut>,
    pub(crate) faults: Vec<Fault>,
    pub(crate) unjudged: Vec<Unjudged>,
    pub(crate) notes: Vec<String>,
}

/// Headers that were not read, for one reason.
#[derive(Clone, Debug)]
pub(crate) struct LeftOut {
    pub(crate) reason: String,
    pub(crate) headers: Vec<String>,
    /// Those of them that are not the same on both sides.
    pub(crate) differing: Vec<String>,
}

impl LeftOut {
    /// The flag that reads the ones that differ.
    pub(crate) fn flag(&self) -> Option<String> {
        let is_plain =
            |it: &String| it.bytes().all(|it| it.is_ascii_alphanumeric() || b"/._-+".contains(&it));
        match &self.differing[..] {
            _ if self.reason != NOT_CHOSEN => None,
            [] => None,
            [only] if is_plain(only) => Some(format!("--headers {only}")),
            _ => Some("--headers '**'".to_owned()),
        }
    }
}

/// A header that did not compile. What is sound in it was judged.
#[derive(Clone, Debug)]
pub(crate) struct Fault {
    pub(crate) header: String,
    /// The title of the source, unless it is so in both.
    pub(crate) source: Option<String>,
    pub(crate) targets: Targets,
    pub(crate) reason: String,
}

/// Something that changed in a way that no rule can judge.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Unjudged {
    pub(crate) header: String,
    pub(crate) line: u32,
    pub(crate) item: String,
    pub(crate) file: String,
    pub(crate) reason: String,
}

/// Which headers a check is about.
pub(super) struct Scope<'a> {
    pub(super) models: &'a [&'a Model],
    pub(super) targets: Targets,
    pub(super) family: Option<Family>,
    pub(super) sole_header: Option<&'a str>,
}

impl<'a> Scope<'a> {
    /// The coverage, and the headers whose items must not be judged.
    pub(super) fn coverage(&self) -> (Coverage, HashSet<&'a str>) {
        let mut coverage = Coverage { notes: self.notes(), ..Coverage::default() };
        let held: Vec<BTreeSet<_>> =
            self.models.iter().map(|it| it.header_names().collect()).collect();
        let (mut groups, mut skipped) = (BTreeMap::<String, LeftOut>::new(), HashSet::new());
        for name in held.iter().flatten().copied().collect::<BTreeSet<_>>() {
            let facts: Vec<_> = self.models.iter().map(|it| it.header(name)).collect();
            let is_elsewhere = |it: &&HeaderFacts| (it.targets & self.targets).first().is_none();
            if self.sole_header.is_some_and(|it| it != name)
                || facts.iter().all(|it| it.is_some_and(|it| is_elsewhere(&it)))
            {
                continue;
            }
            let differs = self.differs(name, &facts, &held);
            if let Some(reason) = self.reason_to_skip(name, &facts, &held) {
                let group = groups.entry(reason.clone());
                let group =
                    group.or_insert(LeftOut { reason, headers: Vec::new(), differing: Vec::new() });
                group.headers.push(name.to_owned());
                group.differing.extend(differs.then(|| name.to_owned()));
                skipped.insert(name);
                continue;
            }
            let faults = self.faults(name, &facts);
            if faults.is_empty() {
                coverage.compared += 1;
                coverage.unaffected += usize::from(
                    facts.iter().flatten().any(|it| it.state == HeaderState::Unaffected),
                );
            } else if differs && let Some(target) = faults[0].targets.first() {
                let file = self.models[self.models.len() - 1].path(name, target).to_owned();
                let reason = "it differs, and only the parts that compile were judged".to_owned();
                coverage.unjudged.push(Unjudged {
                    header: name.to_owned(),
                    line: 1,
                    item: name.to_owned(),
                    file,
                    reason,
                });
            }
            coverage.faults.extend(faults);
        }
        if self.models.iter().all(|it| it.sole_header.is_some()) {
            coverage.compared = coverage.compared.min(1);
        }
        coverage.left_out = groups.into_values().collect();
        (coverage, skipped)
    }

    /// A header that one side lacks differs, unless that side lacks its whole folder.
    fn differs(&self, name: &str, facts: &[Option<&HeaderFacts>], held: &[BTreeSet<&str>]) -> bool {
        let folder = &name[..name.find('/').map_or(0, |slash| slash + 1)];
        let has_folder = |side: usize| {
            self.models[side].headers.is_some()
                && held[side].range(folder..).next().is_some_and(|it| it.starts_with(folder))
        };
        match facts {
            [Some(old), Some(new)] => old.digest != new.digest,
            [None, Some(_)] => has_folder(0),
            [Some(_), None] => has_folder(1),
            _ => false,
        }
    }

    fn reason_to_skip(
        &self,
        name: &str,
        facts: &[Option<&HeaderFacts>],
        held: &[BTreeSet<&str>],
    ) -> Option<String> {
        let has = |state| facts.iter().flatten().any(|it| it.state == state);
        if has(HeaderState::Unused) {
            return Some("no header of these targets includes them".to_owned());
        }
        if self.family.is_some_and(|it| it != Family::of(name)) {
            return Some("the other source has none of their family".to_owned());
        }
        if has(HeaderState::NotChosen) && !has(HeaderState::Read)
            || self.models.iter().any(|it| it.unchosen.contains(name))
        {
            return Some(NOT_CHOSEN.to_owned());
        }
        let lacks = |&side: &usize| match facts[side] {
            Some(it) => it.state == HeaderState::NotChosen,
            None => {
                self.models[side].headers.is_none()
                    && !crate::model::is_core_header(name)
                    && !held[side].contains(name)
            }
        };
        let side = (0..facts.len()).find(lacks)?;
        Some(format!("{} was made without them", self.models[side].title()))
    }

    fn faults(&self, name: &str, facts: &[Option<&HeaderFacts>]) -> Vec<Fault> {
        let own: Vec<_> =
            self.models.iter().map(|it| it.faulty_targets(name) & self.targets).collect();
        let is_shared = own.iter().all(|it| *it == own[0]);
        let sides = self.models.iter().zip(facts).zip(own).skip(if is_shared {
            facts.len() - 1
        } else {
            0
        });
        let fault = |((model, facts), targets): ((&&Model, &Option<&HeaderFacts>), Targets)| {
            let (_, reason) =
                (*facts)?.faults.iter().find(|(on, _)| (*on & targets).first().is_some())?;
            let source = (!is_shared).then(|| model.title().to_owned());
            Some(Fault { header: name.to_owned(), source, targets, reason: reason.clone() })
        };
        sides.filter_map(fault).collect()
    }

    fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        for model in self.models {
            let limit = match &model.headers {
                _ if model.is_btf => Some(format!(
                    "is BTF for {}, so only the structs, unions and enums that both sides name were compared. BTF has no \
                     macros, ioctl numbers or alignments, lacks the types that its kernel does not use, and does not \
                     say which are uAPI",
                    model.targets
                )),
                None => Some(
                    "is a snapshot of format 1, and was judged on what it holds: it has no bodies of inline \
                     functions or macros, no symbol versions, and no record of other headers".to_owned(),
                ),
                Some(_) => None,
            };
            notes.extend(
                model.notes.iter().chain(&limit).map(|note| format!("{} {note}", model.title())),
            );
        }
        if let [old, new] = self.models
            && old.symbols.is_empty() != new.symbols.is_empty()
        {
            notes.push(
                "only one source has version scripts, so exported symbols were not compared"
                    .to_owned(),
            );
        }
        notes.dedup();
        notes
    }
}
