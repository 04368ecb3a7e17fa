//! One name across all releases, for `abi-gen history`.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use verbs_headers::{RELEASES, Series};

use super::show::{bare, layout, suggest};
use super::{extent, position, table};
use crate::check::show_integer;
use crate::error::{Result, bail};
use crate::model::{Def, Family, Model};
use crate::release::describe_releases;
use crate::target::Target;

/// What a struct, member, constant or function was in each pinned release.
#[derive(Debug)]
pub struct History {
    target: Target,
    /// For each item that has the name, its state in each release.
    items: BTreeMap<String, Vec<Option<State>>>,
}

#[derive(Clone, Debug, PartialEq)]
struct State {
    summary: String,
    /// The members of a struct or enum, each with its place or value.
    parts: Vec<(String, String)>,
    /// The numbers in the summary.
    facts: Value,
}

/// The states of everything that `name` may mean: an item, `struct.member`, or a member of any struct.
fn states(model: &Model, target: Target, name: &str) -> Vec<(String, State)> {
    let plain = |summary, facts| State { summary, parts: Vec::new(), facts };
    let constants = model.constants(target).filter(|it| it.name == name);
    let mut states: Vec<_> = constants
        .map(|it| {
            (
                name.to_owned(),
                plain(
                    format!("= {}", show_integer(it.integer)),
                    json!({"value": it.integer.value}),
                ),
            )
        })
        .collect();
    for item in model.items_on(target).filter(|it| it.is_named() && it.family() != Family::Foreign)
    {
        if let Some(record) = item.record() {
            let path = name.strip_prefix(&item.name).and_then(|it| it.strip_prefix('.'));
            for member in model.members(record, target, &|_| false) {
                if Some(&*member.path) == path
                    || member.within.is_none() && member.field.name == name
                {
                    let (span, ty) = (member.span, model.declare(&member.field.ty, ""));
                    let summary =
                        format!("{ty} at offset {}, size {}", position(span.start), extent(span));
                    let facts = json!({"offset": span.offset(), "size": span.size(), "type": ty});
                    states.push((format!("{}.{}", item.name, member.path), plain(summary, facts)));
                }
            }
        }
        let state = match &item.def {
            _ if item.name != name => continue,
            Def::Record(record) => {
                let lines =
                    layout(model, record, target).into_iter().filter(|it| !it.name.is_empty());
                let parts = lines
                    .map(|it| (it.name, format!("{} {} {}", it.span.start, it.span.end, it.ty)));
                let size = record.layout[target].size;
                State {
                    summary: format!("{size} bytes"),
                    parts: parts.collect(),
                    facts: json!({"size": size}),
                }
            }
            Def::Enum(it) => {
                let parts = it
                    .members
                    .iter()
                    .map(|it| (it.name.clone(), show_integer(it.constant.value[target])));
                State {
                    summary: super::count(it.members.len(), "enumerator"),
                    parts: parts.collect(),
                    facts: json!({}),
                }
            }
            Def::Function(it) => plain(model.declare_function(it, name), json!({})),
            Def::Alias(ty) => plain(model.declare(ty, ""), json!({})),
            Def::Text(text) => plain(format!("= {text:?}"), json!({"value": text})),
            Def::Opaque => plain("opaque".to_owned(), json!({})),
            Def::Macro if states.is_empty() => plain("a macro".to_owned(), json!({})),
            Def::Macro | Def::Constant(_) => continue,
        };
        states.push((name.to_owned(), state));
    }
    states
}

const SERIES: [(Series, &str); 3] =
    [(Series::Mainline, "mainline"), (Series::Rhel, "RHEL"), (Series::RdmaCore, "rdma-core")];

fn releases_of(series: Series) -> Vec<usize> {
    (0..RELEASES.len()).filter(|&it| RELEASES[it].series == series).collect()
}

/// The series in which "never" is an answer: both kernel series for an item of either.
fn relevant_series(states: &[Option<State>]) -> impl Iterator<Item = (&'static str, Vec<usize>)> {
    let is_library = |series| series == Series::RdmaCore;
    let holds = move |series| {
        RELEASES
            .iter()
            .zip(states)
            .any(|(it, state)| is_library(it.series) == is_library(series) && state.is_some())
    };
    SERIES
        .into_iter()
        .filter(move |&(series, _)| holds(series))
        .map(|(series, label)| (label, releases_of(series)))
}

impl History {
    /// Looks `name` up in every release, as it is on `target`.
    ///
    /// # Errors
    /// No release has anything called `name`.
    pub fn new(name: &str, target: Target) -> Result<Self> {
        let name = bare(name);
        let models = RELEASES.iter().map(Model::from_release).collect::<Result<Vec<_>>>()?;
        let mut items: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (release, model) in models.iter().enumerate() {
            for (item, state) in states(model, target, name) {
                items.entry(item).or_insert_with(|| vec![None; models.len()])[release] =
                    Some(state);
            }
        }
        if items.is_empty() {
            let items = models
                .iter()
                .flat_map(|it| &it.items)
                .filter(|it| it.is_named())
                .map(|it| it.name.as_str());
            let constants = models.iter().flat_map(|it| it.constants(target)).map(|it| it.name);
            bail!(
                "no release has anything called `{name}`{}",
                suggest(name, items.chain(constants))
            );
        }
        Ok(Self { target, items })
    }

    /// Since when each series has it, then a line for each change.
    pub fn to_text(&self) -> String {
        let mut sections = Vec::new();
        for (item, states) in &self.items {
            let mut text = format!("{item} on {}\n", self.target);
            for (label, releases) in relevant_series(states) {
                text += &format!("  {label}: {}\n", since(&releases, states));
                let (mut rows, mut before) = (Vec::new(), None);
                for run in releases.chunk_by(|&a, &b| states[a] == states[b]) {
                    let state = states[run[0]].as_ref();
                    let summary = state.map_or("absent", |it| &it.summary).to_owned();
                    let changes =
                        before.zip(state).map(|(old, new)| changes(old, new)).unwrap_or_default();
                    rows.push(vec![describe_releases(run), summary, changes]);
                    before = state;
                }
                text += &table(&rows, "    ");
            }
            sections.push(text);
        }
        sections.join("\n")
    }

    /// `{"items": [{"name", "since": {SERIES: RELEASE}, "releases": [...]}]}`
    pub fn to_json(&self) -> String {
        let items = self.items.iter().map(|(name, states)| {
            let (mut since, mut entries) = (json!({}), Vec::new());
            for (label, releases) in relevant_series(states) {
                let series = label.to_lowercase();
                since[&series] = json!(
                    releases.iter().find(|&&it| states[it].is_some()).map(|&it| RELEASES[it].name)
                );
                for release in releases {
                    let state = states[release].as_ref();
                    let mut entry = state.map_or(json!({}), |it| it.facts.clone());
                    entry["release"] = json!(RELEASES[release].name);
                    entry["series"] = json!(series);
                    entry["present"] = json!(state.is_some());
                    entry["summary"] = json!(state.map(|it| &it.summary));
                    entries.push(entry);
                }
            }
            json!({"name": name, "since": since, "releases": entries})
        });
        format!("{:#}\n", json!({"target": self.target.name(), "items": items.collect::<Value>()}))
    }
}

/// Releases between two pins are not known, so the answer names the pin before too.
fn since(releases: &[usize], states: &[Option<State>]) -> String {
    let name = |at: usize| RELEASES[releases[at]].name;
    let holds = |&release: &usize| states[release].is_some();
    let (Some(first), Some(last)) =
        (releases.iter().position(holds), releases.iter().rposition(holds))
    else {
        return "never".to_owned();
    };
    let start = match first {
        0 => format!("since {}, the oldest release known", name(0)),
        _ => format!("since {} (not in {})", name(first), name(first - 1)),
    };
    if last + 1 == releases.len() { start } else { format!("{start}; gone in {}", name(last + 1)) }
}

/// `+added -removed ~changed`
fn changes(old: &State, new: &State) -> String {
    let find = |state: &State, name: &str| {
        state.parts.iter().find(|(it, _)| it == name).map(|(_, detail)| detail.clone())
    };
    let removed = old
        .parts
        .iter()
        .filter(|(name, _)| find(new, name).is_none())
        .map(|(name, _)| format!("-{name}"));
    let others = new.parts.iter().filter_map(|(name, detail)| match find(old, name) {
        None => Some(format!("+{name}")),
        Some(before) => (before != *detail).then(|| format!("~{name}")),
    });
    removed.chain(others).collect::<Vec<_>>().join(" ")
}
