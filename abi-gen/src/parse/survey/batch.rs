//! Compiles one batch, and says how each of its headers fared.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use clang_sys::CXCursor_InclusionDirective;

use super::super::clang::Unit;
use super::super::macros::{macros, missing_name};
use super::super::measure::measure;
use super::super::stage::{Flags, Manner, Stage};
use super::files::{FileId, Files};
use super::plan::Job;
use crate::error::Result;
use crate::model::{BodyKind, Item};
use crate::target::Target;

pub(super) struct Compiled {
    pub(super) items: Vec<Item>,
    pub(super) outcomes: Vec<Outcome>,
}

pub(super) struct Outcome {
    pub(super) job: Job,
    /// Other headers were in its batch.
    pub(super) had_company: bool,
    /// False if the header that was to include it does not, on this target.
    pub(super) is_included: bool,
    /// The errors in it, and in what it includes.
    pub(super) errors: Vec<String>,
    /// The names for whose lack there are errors, or its macros have no value.
    pub(super) missing: Vec<String>,
}

/// Where a target's files lie.
pub(super) struct Site<'a> {
    pub(super) folder: &'a Path,
    pub(super) target: Target,
    pub(super) flags: &'a Flags,
    pub(super) files: &'a Files<'a>,
}

impl Site<'_> {
    /// The folder in which a file has the name that `#include` uses.
    pub(super) fn home(&self, name: &str) -> PathBuf {
        let is_ours = self.files.id(name).is_some_and(|id| self.files.files[id].path.is_none());
        match (name.starts_with("asm/"), is_ours) {
            (true, _) => self.folder.join(self.target.name()),
            (false, false) => self.folder.join("tree"),
            (false, true) => self.folder.join("stand-ins"),
        }
    }

    fn stage(&self, jobs: &[Job]) -> Stage {
        let names = &self.files.names;
        let (mut main, mut included) = (self.flags.preamble.clone(), HashSet::new());
        for id in self
            .files
            .opening()
            .skip(1)
            .chain(jobs.iter().flat_map(Job::includes))
            .filter(|&id| included.insert(id))
        {
            main += &format!("#include <{}>\n", names[id]);
        }
        let subject = |job: &Job| {
            let name = names[job.header];
            (self.home(name).join(name).to_string_lossy().into_owned(), name.into())
        };
        let mut include_path = vec![self.folder.join(self.target.name()), self.folder.join("tree")];
        include_path.extend(self.flags.include_folders.iter().cloned());
        include_path.push(self.folder.join("stand-ins"));
        Stage {
            target: self.target,
            main_file: self.folder.join(format!("{}-{}.c", self.target, jobs[0].header)),
            main,
            include_path,
            subjects: jobs.iter().map(subject).collect(),
            manner: Manner::Tolerant,
        }
    }

    pub(super) fn compile(&self, jobs: &[Job]) -> Result<Compiled> {
        let stage = self.stage(jobs);
        stage.write_main()?;
        let unit = Unit::parse(&stage.main_file, &stage.arguments())?;
        let (errors, top_level) = (unit.errors(), unit.top_level());
        let measured = measure(&top_level, &errors, &stage)?;
        let mut items = measured.items;
        items.extend(macros(&top_level, &items, &stage)?);

        // What each file really included: its text may name more, under conditions.
        let mut includes: HashMap<String, Vec<String>> = HashMap::new();
        for include in top_level.iter().filter(|it| it.kind() == CXCursor_InclusionDirective) {
            includes.entry(include.place().path).or_default().push(include.included_path());
        }
        let faults = errors.iter().map(|it| {
            let text = stage.error(&it.place, &it.message).to_string();
            (it.place.path.as_str(), text, missing_name(&it.message))
        });
        let limits = measured.faults.iter().map(|(path, fault)| (&**path, fault.to_string(), None));
        let faults: Vec<_> = faults.chain(limits).collect();
        let mut lacks: HashMap<&str, Vec<String>> = HashMap::new();
        for item in &items {
            if let Some(BodyKind::Lacks(name)) = item.body.as_ref().map(|it| &it.kind) {
                lacks.entry(&item.file).or_default().push(name.clone());
            }
        }

        let path_of = |id: FileId| {
            let name = self.files.names[id];
            self.home(name).join(name).to_string_lossy().into_owned()
        };
        let outcome = |job: &Job| {
            let own = job.includes().chain(self.files.opening());
            let (mut pending, mut reached) = (own.map(path_of).collect::<Vec<_>>(), HashSet::new());
            while let Some(path) = pending.pop() {
                if reached.insert(path.clone()) {
                    pending.extend(includes.get(&path).into_iter().flatten().cloned());
                }
            }
            // An error outside every header may be anyone's.
            let is_anyones = |path: &str| {
                stage.include_name(path).is_none() || Path::new(path) == stage.main_file
            };
            let ours =
                faults.iter().filter(|(path, ..)| reached.contains(*path) || is_anyones(path));
            let mut missing: Vec<_> = ours.clone().filter_map(|(.., name)| name.clone()).collect();
            missing.extend(lacks.get(self.files.names[job.header]).into_iter().flatten().cloned());
            let mut errors: Vec<_> = ours.map(|(_, text, _)| text.clone()).collect();
            // The second of two headers with one guard is skipped without a word.
            let guard = self.files.scan(job.header).guard;
            let is_twin = |&id: &FileId| {
                id != job.header
                    && guard.is_some()
                    && self.files.scan(id).guard == guard
                    && reached.contains(&path_of(id))
            };
            if let Some(twin) = job.closure(self.files).into_iter().find(is_twin) {
                errors.push(format!("it has the same include guard as {}", self.files.names[twin]));
            }
            let is_included = reached.contains(&path_of(job.header));
            Outcome { is_included, job: job.clone(), had_company: jobs.len() > 1, errors, missing }
        };
        let outcomes = jobs.iter().map(outcome).collect();
        Ok(Compiled { items, outcomes })
    }
}
