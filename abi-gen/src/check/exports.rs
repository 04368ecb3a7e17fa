//! Finds the symbols that a library's version script no longer exports.

use std::collections::HashSet;

use super::Sides;
use super::finding::{Findings, Site};
use super::rule::Rule;
use crate::model::{Def, Symbol};

pub(super) fn compare(sides: &Sides<'_>, findings: &mut Findings) {
    let Sides { old, new, target, .. } = *sides;
    if new.symbols.is_empty() {
        return;
    }
    // A symbol may move to another library, but a binary still looks for it in the old one.
    let key = |it: &Symbol| {
        let library =
            it.script.rsplit('/').next().and_then(|it| it.split('.').next()).unwrap_or_default();
        format!("{library} {}@{}", it.name, it.version)
    };
    let kept: HashSet<_> = new.symbols.iter().map(key).collect();
    // The linker passes over a name that only a header defines.
    let is_inline = |name: &str| {
        old.items
            .iter()
            .any(|it| it.name == name && matches!(&it.def, Def::Function(it) if it.is_inline))
    };
    for gone in old.symbols.iter().filter(|it| !kept.contains(&key(it)) && !is_inline(&it.name)) {
        let item = format!("{}@{}", gone.name, gone.version);
        let site = Site { model: old, header: &gone.script, line: gone.line };
        findings.add(
            target,
            Rule::SymbolRemoved,
            item.clone(),
            site,
            format!("`{item}` is no longer exported"),
        );
    }
}
