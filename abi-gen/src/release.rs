//! The pinned releases, and the index of which holds what.

use std::collections::{BTreeMap, HashMap, HashSet};

use verbs_headers::{INDEX, RELEASES, Release};

use crate::error::{Error, Result, bail};
use crate::model::Model;
use crate::target::Target;

/// The pinned release of this name.
///
/// # Errors
/// There is none. The message lists those that there are.
pub fn find_release(name: &str) -> Result<&'static Release> {
    match RELEASES.iter().find(|release| release.name == name) {
        Some(release) => Ok(release),
        None => bail!("unknown release `{name}`; the releases are {}", release_names()),
    }
}

pub(crate) fn release_names() -> String {
    RELEASES.iter().map(|release| release.name).collect::<Vec<_>>().join(", ")
}

impl Model {
    /// The facts of a pinned release.
    ///
    /// # Errors
    /// Its snapshot is damaged.
    pub fn from_release(release: &Release) -> Result<Self> {
        Self::from_snapshot(release.snapshot)
            .map_err(|cause| Error::new(format!("release {}: {cause}", release.name)))
    }
}

/// Some releases, by position in [`RELEASES`], as runs: `5.10 to 7.2, rhel9.5`.
pub(crate) fn describe_releases(positions: &[usize]) -> String {
    let follows = |&a: &usize, &b: &usize| b == a + 1 && RELEASES[a].series == RELEASES[b].series;
    let runs = positions.chunk_by(follows).map(|run| match *run {
        [first, .., last] => format!("{} to {}", RELEASES[first].name, RELEASES[last].name),
        _ => RELEASES[run[0]].name.to_owned(),
    });
    runs.collect::<Vec<_>>().join(", ")
}

/// What a build needs to know of the releases that it does not read.
#[derive(Default)]
pub(crate) struct Index {
    releases: HashMap<&'static str, &'static str>,
    varying: HashSet<&'static str>,
}

const VARYING: &str = "Enumerators whose value depends on the release";

impl Index {
    pub(crate) fn pinned() -> Self {
        let (mut index, mut heading) = (Self::default(), "");
        for line in INDEX.lines() {
            match line.strip_prefix(' ') {
                None => heading = line,
                Some(name) if heading == VARYING => drop(index.varying.insert(name)),
                Some(name) => drop(index.releases.insert(name, heading)),
            }
        }
        index
    }

    /// The releases that hold `name`. A member, `struct.member`, is listed only if it is younger
    /// or shorter-lived than its struct.
    pub(crate) fn releases(&self, name: &str) -> Option<&'static str> {
        self.releases.get(name).copied()
    }

    pub(crate) fn varies(&self, enumerator: &str) -> bool {
        self.varying.contains(enumerator)
    }
}

/// The text of `verbs_headers::INDEX`, computed from the snapshots.
///
/// # Errors
/// A snapshot is damaged.
#[cfg(feature = "check")]
#[doc(hidden)]
pub fn build_index() -> Result<String> {
    let mut holders: BTreeMap<String, Vec<usize>> = BTreeMap::new();
    let (mut values, mut varying) = (HashMap::new(), Vec::new());
    for (position, release) in RELEASES.iter().enumerate() {
        let mut hold = |name: String| {
            let holders = holders.entry(name).or_default();
            holders.extend((holders.last() != Some(&position)).then_some(position));
        };
        let model = Model::from_release(release)?;
        // A sentinel that has not moved yet will, and a shared type must never lose a constant.
        let enumerators = model.constants(Target::X86_64).filter(|it| it.item.is_tag());
        let sentinels =
            enumerators.filter(|it| crate::check::is_sentinel(&model, Target::X86_64, it));
        varying.extend(sentinels.map(|it| it.name.to_owned()));
        for item in model.items {
            for field in item.record().into_iter().flat_map(|record| &record.fields) {
                hold(format!("{}.{}", item.name, field.name));
            }
            for member in item.enumeration().into_iter().flat_map(|it| &it.members) {
                hold(member.name.clone());
                for target in item.targets.iter() {
                    let value = member.constant.value[target].value;
                    if *values.entry((member.name.clone(), target)).or_insert(value) != value {
                        varying.push(member.name.clone());
                    }
                }
            }
            hold(item.name);
        }
    }
    varying.sort();
    varying.dedup();

    let mut sections = BTreeMap::from([(VARYING.to_owned(), varying)]);
    for (name, positions) in &holders {
        let parent = name.rsplit_once('.').and_then(|(parent, _)| holders.get(parent));
        if parent != Some(positions) && !name.starts_with('#') {
            sections.entry(describe_releases(positions)).or_default().push(name.clone());
        }
    }
    let lines = sections.into_iter().flat_map(|(heading, names)| {
        [heading + "\n"].into_iter().chain(names.into_iter().map(|name| format!(" {name}\n")))
    });
    Ok(lines.collect())
}
