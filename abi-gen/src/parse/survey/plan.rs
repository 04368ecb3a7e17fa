//! Sorts headers into batches, in each of which every header reads as it would alone.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::super::scan::{Name, Scan};
use super::files::{FileId, Files};

/// The most headers in a batch. It bounds libclang's memory, and gives every core some work.
const BATCH: usize = 128;

/// How many unfilled batches a header is offered to, so that planning takes linear time.
const OFFERS: usize = 12;

/// A header, and how it is to be read.
#[derive(Clone, Debug, Default)]
pub(super) struct Job {
    pub(super) header: FileId,
    /// What must be included before it.
    pub(super) firsts: Vec<FileId>,
    /// The header that is included in its place, and includes it.
    pub(super) via: Option<FileId>,
    pub(super) is_alone: bool,
}

impl Job {
    /// What a C file includes for it, in order.
    pub(super) fn includes(&self) -> impl Iterator<Item = FileId> {
        self.firsts.iter().copied().chain([self.via.unwrap_or(self.header)])
    }

    /// The files that it brings in, with those that every C file starts with.
    pub(super) fn closure(&self, files: &Files<'_>) -> Vec<FileId> {
        files.closure(self.includes().chain(files.opening()))
    }
}

#[derive(Default)]
struct Batch {
    jobs: Vec<Job>,
    /// Each file, with those whose macros it mentions.
    files: HashMap<FileId, Vec<FileId>>,
    macros: HashMap<Name, Vec<FileId>>,
    declared: HashSet<Name>,
    mentions: HashSet<Name>,
}

impl Batch {
    /// Whether no macro of one side is a word of the other, and no name is declared on both.
    fn admits(&self, closure: &[FileId], files: &Files<'_>) -> bool {
        let is_foreign = |id: &FileId| closure.binary_search(id).is_err();
        closure.iter().all(|id| match (self.files.get(id), files.scan(*id)) {
            (Some(influences), _) => !influences.iter().any(is_foreign),
            (None, new) => {
                !new.macros.iter().any(|name| self.mentions.contains(name))
                    && !new.declared.iter().any(|name| self.declared.contains(name))
                    && !self.influences(new).any(|it| is_foreign(&it))
            }
        })
    }

    fn influences(&self, scan: &Scan) -> impl Iterator<Item = FileId> {
        scan.mentions.iter().filter_map(|name| self.macros.get(name)).flatten().copied()
    }

    fn add(&mut self, job: Job, closure: &[FileId], files: &Files<'_>) {
        self.jobs.push(job);
        let new: Vec<_> =
            closure.iter().copied().filter(|id| !self.files.contains_key(id)).collect();
        for &id in &new {
            let scan = files.scan(id);
            scan.macros.iter().for_each(|&name| self.macros.entry(name).or_default().push(id));
            self.declared.extend(&scan.declared);
            self.mentions.extend(&scan.mentions);
        }
        for id in new {
            let influences: BTreeSet<_> = self.influences(files.scan(id)).collect();
            self.files.insert(id, influences.into_iter().collect());
        }
    }
}

pub(super) fn plan(jobs: Vec<Job>, files: &Files<'_>) -> Vec<Vec<Job>> {
    let (mut done, mut open) = (Vec::new(), Vec::<Batch>::new());
    for job in jobs {
        let closure = job.closure(files);
        // Others may name a variant too, and must not get it unless their own condition holds.
        let is_variant = job.via.is_none() && files.is_variant(job.header);
        if job.is_alone || is_variant || closure.iter().any(|&id| files.scan(id).leaks) {
            done.push(vec![job]);
            continue;
        }
        let position = open.iter().position(|it| it.admits(&closure, files)).unwrap_or_else(|| {
            open.push(Batch::default());
            open.len() - 1
        });
        open[position].add(job, &closure, files);
        if open[position].jobs.len() == BATCH {
            done.push(open.remove(position).jobs);
        } else if open.len() > OFFERS {
            done.push(open.remove(0).jobs);
        }
    }
    done.extend(open.into_iter().map(|batch| batch.jobs));
    done.sort_by_key(|jobs| std::cmp::Reverse(jobs.len()));
    done
}
