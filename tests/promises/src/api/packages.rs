//! A workspace's published packages, and their features.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde_json::Value;

use super::docs::list;
use super::rustdoc::{ALL, Sets};
use crate::tree::output;
use crate::{Facts, Tree};

/// These must stay, but what they add is ours alone, or depends on the machine's headers.
const NOT_BUILT: [&str; 2] = ["system-tests", "parse-headers"];

pub(super) struct Package {
    pub(super) name: String,
    /// Whether its features steer a build script.
    pub(super) is_generated: bool,
    is_library: bool,
    features: BTreeMap<String, Vec<String>>,
    dependencies: Vec<String>,
}

impl Package {
    fn read(package: &Value) -> Result<Self> {
        let has = |kind: &str| list(&package["targets"]).any(|target| target["kind"][0] == kind);
        let features: BTreeMap<_, _> = serde_json::from_value(package["features"].clone())?;
        let needed = list(&package["dependencies"]).filter(|it| it["kind"].is_null());
        Ok(Self {
            name: serde_json::from_value(package["name"].clone())?,
            is_generated: has("custom-build") && !features.is_empty(),
            is_library: has("lib"),
            features,
            dependencies: needed.filter_map(|it| it["name"].as_str().map(Into::into)).collect(),
        })
    }

    pub(super) fn crate_name(package: &str) -> String {
        package.replace('-', "_")
    }

    /// All that `features` turn on, those of dependencies included.
    fn closure<'a>(&'a self, features: &'a [String]) -> BTreeSet<&'a String> {
        let (mut found, mut pending) = (BTreeSet::new(), Vec::from_iter(features));
        while let Some(feature) = pending.pop() {
            if !feature.starts_with("dep:") && found.insert(feature) {
                pending.extend(self.features.get(feature).into_iter().flatten());
            }
        }
        found
    }

    /// Those of its own features that `features` turn on.
    pub(super) fn enabled(&self, features: &[String]) -> Vec<String> {
        let own = self.closure(features).into_iter().filter(|it| self.features.contains_key(*it));
        own.cloned().collect()
    }

    fn built_features(&self) -> Vec<String> {
        self.features.keys().filter(|it| !NOT_BUILT.contains(&it.as_str())).cloned().collect()
    }

    /// All its features, none, and each alone.
    pub(super) fn feature_sets(&self) -> Sets {
        let all = self.built_features();
        let alone = all.iter().map(|feature| (feature.clone(), vec![feature.clone()]));
        let mut sets = Sets::from_iter(alone.chain([("no features".into(), Vec::new())]));
        sets.retain(|_, features| self.enabled(features) != self.enabled(&all));
        sets.insert(ALL.into(), all);
        sets
    }

    /// All its features, and its default ones, alone or with `each` of the others.
    pub(super) fn generated_sets(&self, each: bool) -> Sets {
        let all = self.built_features();
        let chosen = all.iter().filter(|feature| each || *feature == "default");
        let mut sets =
            Sets::from_iter(chosen.map(|it| (it.clone(), vec!["default".into(), it.clone()])));
        sets.insert(ALL.into(), all);
        sets
    }
}

pub(super) struct Packages(BTreeMap<String, Package>);

impl Packages {
    pub(super) fn of(tree: &Tree) -> Result<Self> {
        let metadata = output(tree.cargo("metadata").args(["--no-deps", "--format-version=1"]))?;
        let metadata: Value = serde_json::from_slice(&metadata)?;
        let is_published = |it: &&Value| it["publish"].as_array().is_none_or(|to| !to.is_empty());
        let packages = list(&metadata["packages"]).filter(is_published).map(Package::read);
        packages.map(|it| it.map(|it| (it.name.clone(), it))).collect::<Result<_>>().map(Self)
    }

    pub(super) fn libraries(&self) -> impl Iterator<Item = &Package> {
        self.0.values().filter(|package| package.is_library)
    }

    pub(super) fn has_library(&self, name: &str) -> bool {
        self.libraries().any(|package| package.name == name)
    }

    /// These packages, and the others here whose items they could pass on.
    pub(super) fn with_dependencies<'a>(
        &'a self,
        names: impl Iterator<Item = &'a String>,
    ) -> Vec<&'a Package> {
        let (mut found, mut pending) = (BTreeMap::new(), Vec::from_iter(names));
        while let Some(name) = pending.pop() {
            if let Some(package) = self.0.get(name).filter(|_| !found.contains_key(name)) {
                found.insert(name, package);
                pending.extend(&package.dependencies);
            }
        }
        found.into_values().collect()
    }

    pub(super) fn facts(&self) -> Facts {
        let mut facts = Facts::default();
        for Package { name, .. } in self.libraries() {
            facts.state(name, "has a library");
        }
        for (name, package) in &self.0 {
            facts.state(name, "is published");
            for feature in package.features.keys() {
                for enabled in package.closure(std::slice::from_ref(feature)) {
                    facts.state(format!("{name}/{feature}"), format!("turns on {enabled}"));
                }
            }
        }
        facts
    }
}
