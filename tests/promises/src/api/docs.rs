//! One crate's JSON from rustdoc.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::Value;

/// An item by its kind and where it is defined, which is the same in the JSON of every crate.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Identity {
    pub(super) kind: String,
    pub(super) path: Vec<String>,
}

pub(super) struct Docs {
    pub(super) name: String,
    json: Value,
}

/// The elements of what may be an array.
pub(super) fn list(json: &Value) -> impl Iterator<Item = &Value> {
    json.as_array().into_iter().flatten()
}

/// The kind of an item, and what is particular to that.
pub(super) fn inner(item: &Value) -> (&str, &Value) {
    let only = item["inner"].as_object().and_then(|inner| inner.iter().next());
    only.map_or(("", &Value::Null), |(kind, inner)| (kind, inner))
}

pub(super) fn name(item: &Value) -> &str {
    item["name"].as_str().unwrap_or_default()
}

impl Docs {
    pub(super) fn read(file: &Path) -> Result<Self> {
        let json: Value = serde_json::from_str(&fs::read_to_string(file)?)?;
        let name = json["index"][json["root"].to_string()]["name"].as_str();
        Ok(Self { name: name.context("it names no crate")?.into(), json })
    }

    pub(super) fn root(&self) -> &Value {
        self.item(&self.json["root"])
    }

    /// Null if it is private, or another crate's.
    pub(super) fn item(&self, id: &Value) -> &Value {
        &self.json["index"][id.to_string()]
    }

    pub(super) fn identity(&self, id: &Value) -> Option<Identity> {
        let summary = &self.json["paths"][id.to_string()];
        let path = list(&summary["path"]).map(|part| part.as_str().map(Into::into));
        Some(Identity {
            kind: summary["kind"].as_str()?.into(),
            path: path.collect::<Option<_>>()?,
        })
    }

    /// The items that it defines, and that have a path.
    pub(super) fn definitions(&self) -> impl Iterator<Item = (Identity, &Value)> {
        let items = self.json["index"].as_object().into_iter().flat_map(|index| index.values());
        let own = items.filter(|item| item["crate_id"] == 0 && !item["name"].is_null());
        own.filter_map(|item| Some((self.identity(&item["id"])?, item)))
    }
}
