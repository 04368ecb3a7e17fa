//! The public API of every published crate, under each of its features.
//!
//! It is read from rustdoc's JSON, which one toolchain writes for both trees. Unlike a lint for each
//! known kind of break, this compares every signature whole, so a changed type cannot pass.

mod docs;
mod items;
mod names;
mod packages;
mod render;
mod rustdoc;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;

use self::docs::Docs;
use self::names::Names;
use self::packages::{Package, Packages};
use self::rustdoc::{ALL, Sets};
use crate::{Facts, Tree, both};

pub use rustdoc::stand_in_for_rustdoc;

/// How to survey.
#[derive(Debug)]
pub struct Options {
    /// A program that calls [`stand_in_for_rustdoc`].
    pub rustdoc: PathBuf,
    /// Whether a crate whose features steer its build script is built once for each, which is slow.
    /// Otherwise it is built with its default features, and with all.
    pub each_generated_feature: bool,
}

/// Takes the facts of a release and of the working tree, under a heading.
pub type Compare<'a> = &'a mut dyn FnMut(&str, [Facts; 2]) -> Result<()>;

/// Surveys the crates that the release published. One that is newer has promised nothing yet.
pub fn survey(trees: [&Tree; 2], options: &Options, compare: Compare<'_>) -> Result<()> {
    let packages = [Packages::of(trees[0])?, Packages::of(trees[1])?];
    compare("crates and features", packages.each_ref().map(Packages::facts))?;
    let promised = packages[0].libraries().filter(|old| packages[1].has_library(&old.name));
    let (generated, written): (Vec<_>, Vec<_>) = promised.partition(|it| it.is_generated);
    let survey = Survey { trees, packages: &packages, options };

    // One build serves all these, since only rustdoc needs to run again for other features.
    let sets = written.iter().map(|package| (package.name.clone(), package.feature_sets()));
    survey.compare(&sets.collect(), compare)?;
    for package in generated {
        for (set, features) in package.generated_sets(options.each_generated_feature) {
            let alone = BTreeMap::from([(package.name.clone(), Sets::from([(set, features)]))]);
            survey.compare(&alone, compare)?;
        }
    }
    Ok(())
}

struct Survey<'a> {
    trees: [&'a Tree; 2],
    packages: &'a [Packages; 2],
    options: &'a Options,
}

impl Survey<'_> {
    /// Builds each tree once, and compares each package under each of its sets of features.
    fn compare(&self, wanted: &BTreeMap<String, Sets>, compare: Compare<'_>) -> Result<()> {
        let sides = both([0, 1], |&side| {
            // What a release hid is not promised. What it showed may be hidden now, and must still work.
            let (tree, with_hidden) = (self.trees[side], side == 1);
            rustdoc::document(
                tree,
                &self.packages[side],
                wanted,
                &self.options.rustdoc,
                with_hidden,
            )
        })?;
        for (package, sets) in wanted {
            let mut facts = [Facts::default(), Facts::default()];
            for set in sets.keys() {
                let [old, new] = sides.each_ref().map(|docs| with_set(docs, package, set));
                let old_names = Names::new(&old, None);
                let new_names = Names::new(&new, Some(&old_names));
                let note = if set == ALL { String::new() } else { format!(" (with {set})") };
                for (facts, names) in facts.iter_mut().zip([&old_names, &new_names]) {
                    items::describe(facts, names, &Package::crate_name(package), &note);
                }
            }
            let sets = Vec::from_iter(sets.keys().map(String::as_str)).join(", ");
            compare(&format!("{package}, with {sets}"), facts)?;
        }
        Ok(())
    }
}

/// `package` with the features of `set`, and every other crate with all of its own.
fn with_set<'d>(
    all: &'d BTreeMap<(String, String), Docs>,
    package: &str,
    set: &str,
) -> Vec<&'d Docs> {
    let wanted = |(name, has): &(String, String)| has == if name == package { set } else { ALL };
    all.iter().filter(|(key, _)| wanted(key)).map(|(_, docs)| docs).collect()
}
