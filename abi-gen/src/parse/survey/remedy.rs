//! What to try when a header does not compile by itself.

use std::cell::LazyCell;
use std::collections::HashSet;

use super::super::scan;
use super::batch::Outcome;
use super::files::{Definers, FileId, Files};
use super::plan::Job;

/// What has been learnt about a header. It is kept by name, so that the next target starts from it.
#[derive(Default)]
pub(super) struct Lesson {
    firsts: Vec<String>,
    via: Option<String>,
    is_alone: bool,
    tried: HashSet<String>,
}

impl Lesson {
    pub(super) fn job(&self, header: FileId, files: &Files<'_>) -> Job {
        let firsts = self.firsts.iter().filter_map(|name| files.id(name)).collect();
        let is_includer = |&id: &FileId| files.closure([id]).contains(&header);
        let learnt = self.via.as_ref().and_then(|name| files.id(name)).filter(is_includer);
        // A generic header is tuned by macros of the target's header that includes it.
        let tuner =
            files.in_asm(header).filter(|_| files.names[header].starts_with("asm-generic/"));
        Job { header, firsts, via: tuner.or(learnt), is_alone: self.is_alone }
    }

    /// Remembers the best way so far.
    pub(super) fn keep(&mut self, job: &Job, files: &Files<'_>) {
        let name = |&id: &FileId| files.names[id].to_owned();
        self.firsts = job.firsts.iter().map(name).collect();
        (self.via, self.is_alone) = (job.via.as_ref().map(name), job.is_alone);
    }

    /// The job with headers before it that have what it lacked, unless all such have been tried.
    pub(super) fn amend(
        &mut self,
        outcome: &Outcome,
        files: &Files<'_>,
        definers: &LazyCell<Definers, impl FnOnce() -> Definers>,
    ) -> Option<Job> {
        let job = Some(&outcome.job).filter(|_| !outcome.missing.is_empty())?;
        let closure = job.closure(files);
        let mut firsts: Vec<FileId> = Vec::new();
        for name in &outcome.missing {
            let candidates = definers.of(scan::name(name), job.header, files);
            if !candidates.iter().any(|it| firsts.contains(it)) {
                // Its text may name the C library's under a condition that does not hold.
                let is_absent =
                    |id: &FileId| files.files[*id].path.is_none() || !closure.contains(id);
                firsts.extend(
                    candidates.into_iter().filter(is_absent).find(|&id| self.is_untried(id, files)),
                );
            }
        }
        let is_new = !firsts.is_empty();
        firsts.extend(&job.firsts);
        is_new.then(|| Job { firsts, ..job.clone() })
    }

    /// A job that failed, alone. After that, through a header that includes it.
    pub(super) fn isolate(&mut self, outcome: &Outcome, files: &Files<'_>) -> Option<Job> {
        let job = Some(&outcome.job).filter(|_| !outcome.errors.is_empty())?;
        if outcome.had_company && self.tried.insert(String::new()) {
            return Some(Job { is_alone: true, ..job.clone() });
        }
        let includer = files.includers(job.header).first().copied();
        Some(Job { via: Some(includer.filter(|&id| self.is_untried(id, files))?), ..job.clone() })
    }

    fn is_untried(&mut self, id: FileId, files: &Files<'_>) -> bool {
        self.tried.insert(files.names[id].to_owned())
    }
}
