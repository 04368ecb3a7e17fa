//! Judges a change as a reviewer has it: two sources, a tree and patches, or a range of commits.

use super::blame::require_few;
use super::load::{Found, load_found};
use super::{Source, git, patch};
use crate::check::{Report, diff};
use crate::error::{Error, Result, bail};
use crate::target::Target;

impl Source {
    /// Compares this source with `new`, on the targets of both. If `new` is a patch or a mailbox, it
    /// is applied to this source, and each finding names the mail that caused it.
    ///
    /// # Errors
    /// As for [`load_pair`](Self::load_pair) and [`diff`], or a patch does not apply.
    pub fn diff(&self, new: &Self) -> Result<Report> {
        let (tree, text) = match (self.widened().find()?, new.widened().find()?) {
            (Found::Headers(tree), Found::Patch(text)) if tree.path.is_dir() => (tree, text),
            (_, Found::Patch(_)) => bail!(
                "a patch applies to a folder, a package or git:REV, and {} is none",
                self.name.display()
            ),
            (was, is) => return self.compare(new, was, is, true),
        };
        let (mut steps, mut files) = (Vec::new(), tree.clone());
        let patches = patch::split(&text).map_err(|cause| Error::at(&new.name, cause))?;
        require_few(patches.len())?;
        for patch in patches {
            let before = files.clone();
            files = patch.apply(&before).map_err(|cause| match &patch.subject {
                Some(subject) => Error::at(&new.name, format!("{subject:?}: {cause}")),
                None => Error::at(&new.name, cause),
            })?;
            let is_changed = files.path != before.path;
            steps.extend(
                patch.subject.filter(|_| is_changed).map(|it| Ok((it, before, files.clone()))),
            );
        }
        let is_unchanged = files.path == tree.path;
        let mut report = self.compare(new, Found::Headers(tree), Found::Headers(files), true)?;
        report
            .coverage
            .notes
            .extend(is_unchanged.then(|| format!("{} changes no header", report.new)));
        self.lay_blame(&mut report, steps.len(), steps.into_iter())?;
        Ok(report)
    }

    /// Judges the commits of `git:OLD..NEW` together, from where they left `OLD`. Each finding names
    /// the commit that caused it.
    ///
    /// # Errors
    /// As for [`diff`](Self::diff), or this is no range.
    pub fn diff_range(&self) -> Result<Report> {
        let name = self.name.to_string_lossy();
        let spec = name.strip_prefix("git:").unwrap_or_default();
        let (range, path) = spec.split_at(spec.find(':').unwrap_or(spec.len()));
        let Some((old, new)) = range.split_once("...").or(range.split_once("..")) else {
            bail!("`{name}` is no range such as git:main..HEAD; give that, or a second source");
        };
        let [old, new] = [old, new].map(|it| if it.is_empty() { "HEAD" } else { it });
        [old, new]
            .into_iter()
            .try_for_each(git::require)
            .map_err(|it| Error::at(&self.name, it))?;
        let base = git::ask(&["merge-base", "--end-of-options", old, new]).map_err(|_| {
            let cure = git::shallow_cure().unwrap_or("give them as two sources");
            Error::new(format!("{name}: the two have no commit in common: {cure}"))
        })?;
        let files = |revision: &str| git::files(&format!("{revision}{path}"));
        let side = |revision| Self { name: format!("git:{revision}{path}").into(), ..self.clone() };
        let (was, is) = (Found::Headers(files(&base)?), Found::Headers(files(new)?));
        let mut report = side(old).compare(&side(new), was, is, true)?;

        let paths = match git::ask(&["cat-file", "-t", &format!("{base}:include/uapi")]) {
            Ok(_) => [":(top,glob)**/include/uapi/**"; 2],
            Err(_) => [":(top,icase)*.h", ":(top)*.map*"],
        };
        let range = format!("{base}..{new}");
        let log = [
            "log",
            "--reverse",
            "--topo-order",
            "--no-merges",
            "--full-history",
            "--no-show-signature",
            "--format=%h %s",
            &range,
            "--",
        ];
        let log = git::ask(&[&log[..], &paths].concat())?;
        let step = |line: &str| {
            let commit = line.split(' ').next().unwrap_or(line);
            Ok((line.to_owned(), files(&format!("{commit}^"))?, files(commit)?))
        };
        self.lay_blame(&mut report, log.lines().count(), log.lines().map(step))?;
        Ok(report)
    }

    /// With x86_64, against which the layouts of a 32-bit target are held.
    fn widened(&self) -> Self {
        let mut wide = self.clone();
        wide.options.wanted = self.targets;
        wide.targets(self.targets | Target::X86_64.into())
    }

    /// Only the whole of a series must have a use for every setting.
    pub(super) fn compare(
        &self,
        new: &Self,
        was: Found,
        is: Found,
        is_whole: bool,
    ) -> Result<Report> {
        let mut under_review = new.widened();
        under_review.options.is_under_review = true;
        let (was, is) = load_found([(self.widened(), was), (under_review, is)])?;
        if is_whole {
            [self, new].iter().try_for_each(|source| source.require_use(&[&was, &is]))?;
        }
        // BTF is of one target.
        let of_btf = [&was, &is].into_iter().filter(|it| it.is_btf).map(|it| it.targets);
        diff(&was, &is, of_btf.fold(self.targets & new.targets, |a, b| a & b))
    }
}
