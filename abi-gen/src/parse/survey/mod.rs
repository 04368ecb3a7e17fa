//! Reads any number of headers that need not compile together, or alone, or at all.
//!
//! Compiling each by itself would be exact and slow. So their text is scanned, and those that cannot
//! affect each other share a C file. One that fails is tried again after what it lacks.

mod affected;
mod batch;
mod files;
mod plan;
mod remedy;
mod round;
mod unite;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use batch::Site;
use files::{FileId, Files, Named};
use round::Round;
use unite::Tags;

use super::extent::MacroBodies;
use super::merge::Merger;
use super::options::Options;
use super::stage::{Flags, scratch_folder};
use super::tree::Tree;
use crate::error::Result;
use crate::model::{HeaderFacts, HeaderState};
use crate::target::{Target, Targets};

pub(super) struct Survey {
    common: Named,
    asm: BTreeMap<Target, Named>,
    chosen: BTreeSet<String>,
    /// The generic headers that an unbuilt tree's `asm/` would get from the build.
    mandatory: HashSet<String>,
}

impl Survey {
    pub(super) fn new(tree: &Tree, chosen: Vec<String>, targets: Targets) -> Result<Self> {
        let rules =
            std::fs::read_to_string(tree.root.join("asm-generic/Kbuild")).unwrap_or_default();
        let mandatory = rules.split_whitespace().map(|it| format!("asm/{it}")).collect();
        let asm = targets.iter().map(|target| (target, files::asm(tree, target))).collect();
        Ok(Self {
            common: files::common(tree),
            asm,
            chosen: chosen.into_iter().collect(),
            mandatory,
        })
    }

    /// Takes the headers that must read the same in both out of their choice, and names them.
    pub(super) fn drop_unaffected(a: &mut Self, b: &mut Self) -> Vec<String> {
        let mut same: BTreeSet<_> = a.chosen.intersection(&b.chosen).cloned().collect();
        for (ours, theirs) in a.asm.values().zip(b.asm.values()) {
            let (ours, theirs) = (Files::new(&a.common, ours), Files::new(&b.common, theirs));
            for name in
                [affected::affected(&ours, &theirs), affected::affected(&theirs, &ours)].concat()
            {
                same.remove(name);
            }
        }
        for chosen in [&mut a.chosen, &mut b.chosen] {
            chosen.retain(|name| !same.contains(name));
        }
        same.into_iter().collect()
    }

    /// Adds the items of the chosen headers to `merger`, and what became of each to `headers`.
    pub(super) fn read(
        &self,
        options: &Options,
        merger: &mut Merger,
        headers: &mut BTreeMap<String, HeaderFacts>,
    ) -> Result<()> {
        let (folder, flags) = (scratch_folder()?, Flags::new(options)?);
        self.check_macros()?;
        let (mut lessons, mut written, mut used) = (HashMap::new(), HashSet::new(), HashSet::new());
        for (&target, asm) in &self.asm {
            let files = Files::new(&self.common, asm);
            let site = Site { folder: folder.path(), target, flags: &flags, files: &files };
            let chosen = self.chosen_on(&files);
            let mut round =
                Round { site: &site, options, written: &mut written, lessons: &mut lessons };
            let (batches, outcomes) = round.settle(&chosen)?;

            let mut batches: Vec<_> =
                batches.into_iter().map(|items| (items, HashSet::new())).collect();
            for (batch, outcome) in outcomes {
                let (name, file) =
                    (files.names[outcome.job.header], files.files[outcome.job.header]);
                batches[batch].1.insert(name);
                used.extend(outcome.is_included.then_some(name));
                let unreadable = file.text.as_ref().err().map(ToString::to_string);
                if let Some(fault) = unreadable.or(outcome.errors.into_iter().next())
                    && let Some(HeaderFacts { faults, .. }) = headers.get_mut(name)
                {
                    match faults.iter_mut().find(|(_, known)| *known == fault) {
                        Some((targets, _)) => *targets = *targets | target.into(),
                        None => faults.push((target.into(), fault)),
                    }
                }
            }
            let items = Tags::new(target, merger.items_on(target)).unite(batches);
            merger.add(items, target);
        }
        for name in self.chosen.iter().filter(|name| !used.contains(name.as_str())) {
            headers.entry(name.clone()).and_modify(|it| it.state = HeaderState::Unused);
        }
        Ok(())
    }

    fn check_macros(&self) -> Result<()> {
        let mut macros = MacroBodies::default();
        for (_, file) in self.common.iter().filter(|(name, _)| self.chosen.contains(*name)) {
            if let (Some(path), Ok(text)) = (&file.path, &file.text) {
                macros.add(path, &String::from_utf8_lossy(text));
            }
        }
        macros.check()
    }

    /// The chosen headers that a target has. A generic one counts only if something includes it.
    fn chosen_on(&self, files: &Files<'_>) -> Vec<FileId> {
        let is_trees = |id: FileId| files.files[id].path.is_some();
        let is_entry = |&id: &FileId| {
            is_trees(id) && !files.names[id].starts_with("asm-generic/")
                || self.mandatory.contains(files.names[id])
        };
        let reached = files.closure((0..files.names.len()).filter(is_entry));
        let is_used = |id: FileId| reached.binary_search(&id).is_ok() || self.chosen.len() == 1;
        self.chosen
            .iter()
            .filter_map(|name| files.id(name))
            .filter(|&id| is_trees(id) && is_used(id))
            .collect()
    }
}
