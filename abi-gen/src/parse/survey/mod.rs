//! Reads any number of headers that need not compile together, or alone, or at all.
//!
//! Compiling each by itself would be exact and slow. So their text is scanned, and those that cannot
//! affect each other share a C file. One that fails is tried again after what it lacks.

mod affected;
mod batch;
mod files;
mod plan;
mod remedy;
mod unite;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use batch::{Compiled, Outcome, Site};
use files::{FileId, Files, Named};
use plan::Job;
use remedy::Lesson;
use unite::Tags;

use super::clang::SharedLibrary;
use super::extent::MacroBodies;
use super::merge::Merger;
use super::options::Options;
use super::stage::{Flags, scratch_folder, write};
use super::tree::Tree;
use crate::error::Result;
use crate::model::{HeaderFacts, HeaderState, Item};
use crate::target::{Target, Targets};

/// How often a header is compiled on one target, at most.
const TRIES: usize = 6;

/// Each thread holds a batch in memory.
const MOST_THREADS: usize = 16;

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

/// The reading of one target.
struct Round<'a, 'f> {
    site: &'a Site<'a>,
    options: &'a Options,
    /// The files that are in the scratch folder.
    written: &'f mut HashSet<std::path::PathBuf>,
    lessons: &'f mut HashMap<String, Lesson>,
}

/// A header's best outcome, and the batch that had it.
type Best = (usize, Outcome);

impl Round<'_, '_> {
    /// The items of every batch, and each header's best outcome.
    fn settle(&mut self, chosen: &[FileId]) -> Result<(Vec<Vec<Item>>, Vec<Best>)> {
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
