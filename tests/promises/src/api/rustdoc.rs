//! Getting rustdoc's JSON for several sets of features out of one build.
//!
//! Cargo is told that we are rustdoc. It builds the dependencies with every feature and gives us the
//! command line for each crate, which we run once for each set, with only that set's `--cfg`s.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use super::docs::Docs;
use super::packages::{Package, Packages};
use crate::Tree;
use crate::tree::output;

/// Sets of features, by their names.
pub(super) type Sets = BTreeMap<String, Vec<String>>;
/// The name of the set that has them all.
pub(super) const ALL: &str = "all features";

/// Holds the folder to write to, each package's sets, and whether hidden items count.
const PLAN: &str = "VERBS_PROMISES_PLAN";
type Plan = (PathBuf, BTreeMap<String, Sets>, bool);

/// The documentation of the `wanted` packages and those they depend on, by package and set.
pub(super) fn document(
    tree: &Tree,
    packages: &Packages,
    wanted: &BTreeMap<String, Sets>,
    stand_in: &Path,
    with_hidden: bool,
) -> Result<BTreeMap<(String, String), Docs>> {
    let (folder, mut plan) = (tree.work.join("docs"), BTreeMap::new());
    let mut cargo = tree.cargo("doc");
    cargo.args(["--locked", "--no-deps", "--lib", "--no-default-features"]);
    for package in packages.with_dependencies(wanted.keys()) {
        let mut sets = wanted.get(&package.name).cloned().unwrap_or_else(|| {
            let features = if package.is_generated {
                Vec::new()
            } else {
                package.feature_sets().remove(ALL).unwrap_or_default()
            };
            Sets::from([(ALL.into(), features)])
        });
        sets.values_mut().for_each(|features| *features = package.enabled(features));
        // verbs-abi's tests depend on itself, and the prefix would name that dependency.
        let prefix =
            if package.is_generated { String::new() } else { format!("{}/", package.name) };
        let features = sets.values().flatten().map(|it| format!("--features={prefix}{it}"));
        cargo.arg(format!("--package={}", package.name)).args(features);
        plan.insert(package.name.clone(), sets);
    }
    // Flags that it has not seen make cargo call rustdoc, whatever it has documented before.
    let now = SystemTime::UNIX_EPOCH.elapsed()?.as_nanos();
    cargo.env("RUSTDOC", stand_in).env("RUSTDOCFLAGS", format!("--cfg=run_{now}"));
    output(cargo.env(PLAN, serde_json::to_string(&(&folder, &plan, with_hidden))?))?;

    let mut all = BTreeMap::new();
    for (package, set) in
        plan.iter().flat_map(|(name, sets)| sets.keys().map(move |set| (name, set)))
    {
        let file = folder.join(set).join(Package::crate_name(package)).with_extension("json");
        let docs = Docs::read(&file).context(format!("cannot read {}", file.display()))?;
        all.insert((package.clone(), set.clone()), docs);
    }
    fs::remove_dir_all(folder)?;
    Ok(all)
}

/// Does rustdoc's work, if this process was started in its place.
pub fn stand_in_for_rustdoc() -> Option<Result<()>> {
    Some(run_for_each_set(&env::var(PLAN).ok()?))
}

fn run_for_each_set(plan: &str) -> Result<()> {
    let (folder, plan, with_hidden): Plan = serde_json::from_str(plan)?;
    let (mut given, mut kept) = (env::args().skip(1).peekable(), Vec::new());
    while let Some(argument) = given.next() {
        let is_feature =
            argument == "--cfg" && given.peek().is_some_and(|it| it.starts_with("feature="));
        if is_feature || argument == "-o" {
            given.next();
        } else {
            kept.push(argument);
        }
    }
    let package = env::var("CARGO_PKG_NAME")?;
    for (set, features) in plan.get(&package).context(format!("{package} was not asked for"))? {
        let cfgs = Vec::from_iter(features.iter().map(|feature| format!("feature=\"{feature}\"")));
        let is_built = |cfg: &String| env::args().any(|argument| argument == *cfg);
        ensure!(cfgs.iter().all(is_built), "cargo has not built {package} with {set}");
        let mut rustdoc = Command::new("rustdoc");
        // JSON is an unstable output. Only rustdoc is told to allow it, so that nothing is rebuilt.
        rustdoc.env("RUSTC_BOOTSTRAP", "1").args(&kept).arg("-o").arg(folder.join(set));
        rustdoc.args(["-Zunstable-options", "--output-format=json", "--cap-lints=allow"]);
        rustdoc.args(with_hidden.then_some("--document-hidden-items"));
        rustdoc.args(cfgs.iter().map(|cfg| format!("--cfg={cfg}")));
        ensure!(rustdoc.status()?.success(), "{package} does not build with {set}");
    }
    Ok(())
}
