//! The paths by which users reach items, and one name for each item.
//!
//! Where an item is defined is private, so it may move between modules and crates. It keeps the
//! name that it had in the release for as long as that path leads to it.

use std::collections::{BTreeSet, HashMap, HashSet};

use serde_json::Value;

use super::docs::{Docs, Identity, inner, list, name};

/// Beyond this depth, modules can only be exporting each other.
const MAX_DEPTH: usize = 8;

pub(super) struct Names<'d> {
    definitions: HashMap<Identity, (&'d Docs, &'d Value)>,
    /// Every public path of each item.
    pub(super) paths: HashMap<Identity, BTreeSet<String>>,
    chosen: HashMap<Identity, String>,
}

impl<'d> Names<'d> {
    pub(super) fn new(crates: &[&'d Docs], release: Option<&Names<'_>>) -> Self {
        let definitions = crates
            .iter()
            .flat_map(|&docs| docs.definitions().map(move |(it, item)| (it, (docs, item))));
        let mut names = Self {
            definitions: definitions.collect(),
            paths: HashMap::new(),
            chosen: HashMap::new(),
        };
        for docs in crates {
            names.walk(docs, docs.root(), &docs.name, 0);
        }
        let earlier: HashSet<_> =
            release.iter().flat_map(|it| &it.chosen).map(|(it, name)| (&it.kind, name)).collect();
        for (item, paths) in &names.paths {
            let best = paths.iter().min_by_key(|&path| {
                let is_elsewhere = path.split("::").next() != item.path.first().map(String::as_str);
                (!earlier.contains(&(&item.kind, path)), is_elsewhere, path.matches("::").count())
            });
            names.chosen.extend(best.map(|best| (item.clone(), best.clone())));
        }
        names
    }

    /// Notes all that `module` offers under `prefix`.
    fn walk(&mut self, docs: &'d Docs, module: &'d Value, prefix: &str, depth: usize) {
        let mut taken = HashSet::new();
        for (name, item) in self.exports(docs, module, depth) {
            // What comes by name hides what comes by a glob.
            let is_value = matches!(&*item.kind, "function" | "constant" | "static");
            if !taken.insert((name, is_value, item.kind == "macro")) {
                continue;
            }
            let path = format!("{prefix}::{name}");
            if let Some(&(docs, module)) =
                self.definitions.get(&item).filter(|_| item.kind == "module" && depth < MAX_DEPTH)
            {
                self.walk(docs, module, &path, depth + 1);
            }
            self.paths.entry(item).or_default().insert(path);
        }
    }

    /// The items of a module, and after them those of its globs.
    fn exports(&self, docs: &'d Docs, module: &'d Value, depth: usize) -> Vec<(&'d str, Identity)> {
        let (mut named, mut globbed, module) = (Vec::new(), Vec::new(), inner(module).1);
        for item in list(&module["items"]).chain(list(&module["variants"])).map(|id| docs.item(id))
        {
            let ("use", import) = inner(item) else {
                named.extend(docs.identity(&item["id"]).map(|identity| (name(item), identity)));
                continue;
            };
            let target = docs.identity(&import["id"]);
            if import["is_glob"] != true {
                named.extend(target.map(|target| (name(import), target)));
            } else if depth < MAX_DEPTH {
                let source = target.and_then(|target| self.definition(&target));
                // A private module has no path.
                let (docs, source) = source.unwrap_or((docs, docs.item(&import["id"])));
                globbed.extend(self.exports(docs, source, depth + 1));
            }
        }
        named.extend(globbed);
        named
    }

    pub(super) fn definition(&self, item: &Identity) -> Option<(&'d Docs, &'d Value)> {
        self.definitions.get(item).copied()
    }

    /// Whether it is one of ours that no path leads to.
    pub(super) fn is_private(&self, item: &Identity) -> bool {
        self.definitions.contains_key(item) && !self.paths.contains_key(item)
    }

    /// Its name. What no path of ours defines goes by its crate and its last part.
    pub(super) fn of(&self, item: &Identity) -> String {
        match (
            self.chosen.get(item).filter(|_| self.definitions.contains_key(item)),
            &item.path[..],
        ) {
            (Some(name), _) => name.clone(),
            (None, [first, .., last]) => format!("{first}::{last}"),
            (None, path) => path.concat(),
        }
    }
}
