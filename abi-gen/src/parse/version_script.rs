//! The symbols that rdma-core's libraries export, from the linker's version scripts.

use std::path::Path;

use super::tree::{matching, read};
use crate::error::{Error, Result};
use crate::model::{Symbol, is_identifier};

const SCRIPTS: [&str; 3] = ["lib*/lib*.map", "lib*/lib*.map.in", "providers/*/lib*.map"];

pub(super) fn read_all(checkout: &Path) -> Result<Vec<Symbol>> {
    let mut all = Vec::new();
    for path in SCRIPTS.iter().flat_map(|pattern| matching(checkout, pattern)) {
        let top = checkout.strip_prefix(".").unwrap_or(checkout);
        let script = path.strip_prefix(checkout).or(path.strip_prefix(top)).unwrap_or(&path);
        let found = symbols(&script.to_string_lossy(), &String::from_utf8_lossy(&read(&path)?));
        all.extend(found.ok_or_else(|| Error::at(&path, "its braces or comments are not closed"))?);
    }
    Ok(all)
}

/// The global symbols, but for those of private versions, which change with every release.
fn symbols(script: &str, text: &str) -> Option<Vec<Symbol>> {
    let (mut symbols, mut version, mut word) = (Vec::new(), None, String::new());
    let (mut is_global, mut in_comment) = (true, false);
    for (line, mut rest) in (1..).zip(text.lines()) {
        while let Some(next) = rest.chars().next() {
            if in_comment || rest.starts_with("/*") {
                in_comment = !rest.contains("*/");
                rest = rest.split_once("*/").map_or("", |(_, after)| after);
                continue;
            }
            rest = &rest[next.len_utf8()..];
            match next {
                '#' => break,
                '{' => (version, is_global) = (Some(word.clone()), true),
                '}' => drop(version.take()?),
                ':' => is_global = word == "global",
                ';' if is_global && is_identifier(&word) => {
                    let public = version.clone().filter(|it| !it.contains("PRIVATE"));
                    let (script, name) = (script.to_owned(), word.clone());
                    symbols.extend(public.map(|version| Symbol { script, line, version, name }));
                }
                ';' => {}
                _ => {
                    word.extend(Some(next).filter(|it| !it.is_whitespace() && *it != '\u{feff}'));
                    continue;
                }
            }
            word.clear();
        }
    }
    (version.is_none() && !in_comment).then_some(symbols)
}
