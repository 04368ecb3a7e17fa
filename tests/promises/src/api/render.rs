//! Any part of a signature as one line.
//!
//! It follows the JSON's own shape, so that a construct which it has never seen still counts.

use serde_json::Value;

use super::docs::{Docs, list};
use super::names::Names;

/// Keys that say nothing which their values do not.
const WRAPPERS: [&str; 10] = [
    "angle_bracketed",
    "args",
    "generic",
    "kind",
    "name",
    "primitive",
    "resolved_path",
    "trait",
    "trait_bound",
    "type",
];

#[derive(Clone, Copy)]
pub(super) struct Renderer<'a> {
    pub(super) docs: &'a Docs,
    pub(super) names: &'a Names<'a>,
}

impl Renderer<'_> {
    pub(super) fn line(self, json: &Value) -> String {
        match json {
            Value::Null | Value::Bool(false) => String::new(),
            Value::String(text) => text.clone(),
            Value::Bool(true) | Value::Number(_) => json.to_string(),
            Value::Array(_) => self.each(json).join(", "),
            Value::Object(path) if path.contains_key("id") => {
                let item = self.docs.identity(&json["id"]);
                let name = item.map_or_else(|| self.line(&json["path"]), |it| self.names.of(&it));
                match self.line(&json["args"]) {
                    none if none.is_empty() => name,
                    arguments => format!("{name}<{arguments}>"),
                }
            }
            Value::Object(fields) => {
                Vec::from_iter(fields.iter().filter_map(|(key, it)| self.field(key, it))).join(" ")
            }
        }
    }

    fn each(self, array: &Value) -> Vec<String> {
        // The parameter that an `impl Trait` stands for is named by its source text.
        let written = list(array).filter(|it| it["kind"]["type"]["is_synthetic"] != true);
        written.map(|it| self.line(it)).collect()
    }

    fn field(self, key: &str, json: &Value) -> Option<String> {
        let text = match key {
            "modifier" if json == "none" => return None,
            "tuple" | "slice" => return Some(format!("{key}({})", self.line(json))),
            // A parameter's name is nobody's business.
            "inputs" => {
                Vec::from_iter(list(json).map(|it| self.line(it.get(1).unwrap_or(it)))).join(", ")
            }
            "bounds" | "where_predicates" | "impl_trait" | "traits" => {
                let mut unordered = self.each(json);
                unordered.sort();
                unordered.join(" + ")
            }
            _ => self.line(json),
        };
        match text {
            _ if text.is_empty() => None,
            _ if json == true => Some(key.into()),
            _ if WRAPPERS.contains(&key) => Some(text),
            _ => Some(format!("{key}({text})")),
        }
    }

    /// Whether it names an item of ours that users cannot.
    pub(super) fn is_private(self, json: &Value) -> bool {
        match json {
            Value::Array(items) => items.iter().any(|it| self.is_private(it)),
            Value::Object(fields) => {
                let item = fields.get("id").and_then(|id| self.docs.identity(id));
                item.is_some_and(|it| self.names.is_private(&it))
                    || fields.values().any(|it| self.is_private(it))
            }
            _ => false,
        }
    }
}
