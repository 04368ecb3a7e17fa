//! Compiles the chosen headers for one target, on all cores, until no remedy is left to try.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::num::NonZero;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use super::batch::{Compiled, Outcome, Site};
use super::files::FileId;
use super::plan::{self, Job};
use super::remedy::Lesson;
use crate::error::Result;
use crate::model::Item;
use crate::parse::clang::SharedLibrary;
use crate::parse::options::Options;
use crate::parse::stage::write;

/// How often a header is compiled on one target, at most.
const TRIES: usize = 6;

/// Each thread holds a batch in memory.
const MOST_THREADS: usize = 16;

/// The reading of one target.
pub(super) struct Round<'a, 'f> {
    pub(super) site: &'a Site<'a>,
    pub(super) options: &'a Options,
    /// The files that are in the scratch folder.
    pub(super) written: &'f mut HashSet<PathBuf>,
    pub(super) lessons: &'f mut HashMap<String, Lesson>,
}

/// A header's best outcome, and the batch that had it.
pub(super) type Best = (usize, Outcome);

impl Round<'_, '_> {
    /// The items of every batch, and each header's best outcome.
    pub(super) fn settle(&mut self, chosen: &[FileId]) -> Result<(Vec<Vec<Item>>, Vec<Best>)> {
        let files = self.site.files;
        let (mut batches, mut best) = (Vec::new(), BTreeMap::<FileId, Best>::new());
        let definers = std::cell::LazyCell::new(|| files.definers());
        let mut jobs: Vec<_> = chosen.iter().map(|&id| self.lesson(id).job(id, files)).collect();
        for _ in 0..TRIES {
            self.write_files(&jobs)?;
            let compiled = self.compile_all(&plan::plan(std::mem::take(&mut jobs), files))?;
            for Compiled { items, outcomes } in compiled {
                for outcome in outcomes {
                    let (header, rank) =
                        (outcome.job.header, |it: &Outcome| (it.errors.len(), it.missing.len()));
                    // Each include may only bring the next lack to light, so this comes first.
                    let amended = self.lesson(header).amend(&outcome, files, &definers);
                    // Only a target's own headers come in variants, of which it uses one.
                    let counts = outcome.is_included || files.names[header].starts_with("asm");
                    if best
                        .get(&header)
                        .is_none_or(|(_, known)| counts && rank(&outcome) < rank(known))
                    {
                        self.lesson(header).keep(&outcome.job, files);
                        best.insert(header, (batches.len(), outcome));
                    }
                    let (_, best) = &best[&header];
                    if rank(best) != (0, 0) {
                        jobs.extend(amended.or_else(|| self.lesson(header).isolate(best, files)));
                    }
                }
                batches.push(items);
            }
        }
        Ok((batches, best.into_values().collect()))
    }

    fn lesson(&mut self, header: FileId) -> &mut Lesson {
        self.lessons.entry(self.site.files.names[header].to_owned()).or_default()
    }

    /// Gives clang the files that the jobs may include, and no others.
    fn write_files(&mut self, jobs: &[Job]) -> Result<()> {
        let files = self.site.files;
        let own = jobs.iter().flat_map(Job::includes);
        // What the user's own files include is not known.
        let ids = match self.options.compiles_like(&Options::default()) {
            _ if jobs.is_empty() => Vec::new(),
            true => files.closure(own.chain(files.opening())),
            false => (0..files.names.len()).collect(),
        };
        for id in ids {
            let path = self.site.home(files.names[id]).join(files.names[id]);
            if self.written.insert(path.clone()) {
                write(
                    &path,
                    files.files[id].text.as_deref().unwrap_or(b"#error it cannot be read"),
                )?;
            }
        }
        Ok(())
    }

    fn compile_all(&self, batches: &[Vec<Job>]) -> Result<Vec<Compiled>> {
        if batches.is_empty() {
            return Ok(Vec::new());
        }
        let (library, site, progress) = (SharedLibrary::load()?, self.site, self.options.progress);
        let (next, done) = (AtomicUsize::new(0), AtomicUsize::new(0));
        let total: usize = batches.iter().map(Vec::len).sum();
        let work = || {
            library.use_here();
            let mut results = Vec::new();
            while let position = next.fetch_add(1, Ordering::Relaxed)
                && let Some(jobs) = batches.get(position)
            {
                results.push((position, site.compile(jobs)));
                let done = done.fetch_add(jobs.len(), Ordering::Relaxed) + jobs.len();
                progress
                    .inspect(|show| show(&format!("{}: {done} of {total} headers", site.target)));
            }
            results
        };
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        let mut results: Vec<_> = thread::scope(|scope| {
            let threads =
                (0..cores.min(MOST_THREADS).min(batches.len())).map(|_| scope.spawn(work));
            let threads: Vec<_> = threads.collect();
            let join = |thread: thread::ScopedJoinHandle<'_, _>| {
                thread.join().unwrap_or_else(|it| std::panic::resume_unwind(it))
            };
            threads.into_iter().flat_map(join).collect()
        });
        results.sort_by_key(|(position, _)| *position);
        results.into_iter().map(|(_, compiled)| compiled).collect()
    }
}
