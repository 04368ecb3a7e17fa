//! One self-contained page about many models, for `abi-gen report`.
//!
//! The facts go into the page as JSON, and its script puts them on screen only as text nodes.

use std::collections::{BTreeMap, HashMap};

use serde_json::{Value, json};

use super::json::target_names;
use super::show::layout;
use super::text::drawing;
use crate::check::{Finding, Report, diff, is_reserved, lint, show_integer};
use crate::error::Result;
use crate::model::{Family, Item, Model, c_name};
use crate::target::{Target, Targets};

/// A page with a column for each labelled model. Within a series, each is compared with the one before.
///
/// # Errors
/// A model lacks a target, or two neighbours have nothing to compare.
pub fn html_report(series: &[Vec<(String, Model)>]) -> Result<String> {
    let mut page = Page::default();
    for (number, columns) in series.iter().enumerate() {
        for (position, (label, model)) in columns.iter().enumerate() {
            let before = position.checked_sub(1).map(|it| &columns[it]);
            let report = before.map(|(_, old)| diff(old, model, Targets::ALL)).transpose()?;
            // A source that is compared with none must still say what was not read of it.
            let alone = (columns.len() == 1).then(|| lint(model, Targets::ALL)).transpose()?;
            let coverage = report.as_ref().or(alone.as_ref());
            page.add_items(model);
            page.columns.push(json!({
                "label": label,
                "title": model.title(),
                "series": number,
                "before": before.map(|(label, _)| label),
                "tally": coverage.map(Report::header_tally),
                "remarks": coverage.iter().flat_map(|it| it.remarks(false)).map(|it| format!("{}: {}", it.label, it.text)).collect::<Value>(),
                "findings": report.iter().flat_map(|it| &it.findings).map(finding).collect::<Value>(),
            }));
        }
    }
    let data = json!({
        "targets": target_names(Targets::ALL),
        "columns": page.columns,
        "states": page.states,
        "items": page.items,
    });
    // Inside a script element, only `<` can end the data.
    let data = data.to_string().replace('<', r"\u003c");
    Ok(format!(
        include_str!("report/page.html"),
        style = include_str!("report/style.css"),
        script = include_str!("report/script.js"),
        data = data,
    ))
}

fn finding(it: &Finding) -> Value {
    json!({
        "rule": it.rule.to_string(),
        "verdict": it.verdict().name(),
        "item": it.item,
        "header": it.header,
        "line": it.line,
        "targets": (it.targets != Targets::ALL).then(|| it.targets.to_string()),
        "message": it.message(),
        "drawing": it.advice.as_ref().map(|advice| drawing(advice, "")),
    })
}

#[derive(Default)]
struct Page {
    columns: Vec<Value>,
    /// Every distinct layout and value, which most releases and targets share.
    states: Vec<Value>,
    positions: HashMap<String, usize>,
    /// For each header, name and column: the position of its state, or one for each target.
    items: BTreeMap<String, BTreeMap<String, BTreeMap<usize, Value>>>,
}

impl Page {
    fn add_items(&mut self, model: &Model) {
        let mut found: BTreeMap<(&str, &str), Vec<Option<usize>>> = BTreeMap::new();
        for (slot, target) in Targets::ALL.iter().enumerate() {
            let records = model.items_on(target).filter(|it| it.is_named());
            let records = records
                .filter_map(|it| Some((it, it.name.as_str(), record_state(model, it, target)?)));
            let constants = model
                .constants(target)
                .map(|it| (it.item, it.name, json!(show_integer(it.integer))));
            for (item, name, state) in
                records.chain(constants).filter(|(it, ..)| it.family() != Family::Foreign)
            {
                let position =
                    *self.positions.entry(state.to_string()).or_insert(self.states.len());
                self.states.extend((position == self.states.len()).then_some(state));
                let slots = found
                    .entry((&item.file, name))
                    .or_insert_with(|| Targets::ALL.iter().map(|_| None).collect());
                slots[slot] = Some(position);
            }
        }
        for ((header, name), slots) in found {
            let value =
                if slots.iter().all(|it| *it == slots[0]) { json!(slots[0]) } else { json!(slots) };
            let names = self.items.entry(header.to_owned()).or_default();
            names.entry(c_name(name)).or_default().insert(self.columns.len(), value);
        }
    }
}

fn record_state(model: &Model, item: &Item, target: Target) -> Option<Value> {
    let record = item.record()?;
    let members = layout(model, record, target).into_iter().map(|it| {
        let kind = match it.name.rsplit('.').next() {
            Some("") => "hole",
            Some(name) if is_reserved(name) => "reserved",
            _ if it.ty.ends_with("{...}") => "group",
            _ => "live",
        };
        json!([it.span.start, it.span.bits(), it.name, it.ty, kind])
    });
    let (size, members) = (record.layout[target].size, members.collect::<Value>());
    Some(json!({"kind": record.keyword(), "size": size, "members": members}))
}
