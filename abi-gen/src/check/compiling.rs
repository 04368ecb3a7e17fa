//! Finds the headers that have stopped compiling.

use super::Sides;
use super::finding::{Findings, Site};
use super::rule::Rule;
use crate::model::HeaderState;

pub(super) fn compare(sides: &Sides<'_>, findings: &mut Findings) {
    let Sides { old, new, target, .. } = *sides;
    let headers = new.headers.iter().flatten().filter(|(name, _)| sides.covers_header(name));
    for (header, facts) in headers {
        let was_sound = !sides.is_btf
            && old.header(header).is_none_or(|it| it.state == HeaderState::Read)
            && !old.faulty_targets(header).contains(target);
        if was_sound
            && let Some((_, fault)) = facts.faults.iter().find(|(on, _)| on.contains(target))
        {
            let line = fault.strip_prefix(header).and_then(|it| it.split(':').nth(1)?.parse().ok());
            let site = Site { model: new, header, line: line.unwrap_or(1) };
            let text = format!("`{header}` does not compile: {fault}");
            findings.add(target, Rule::HeaderBroken, header.clone(), site, text);
        }
    }
}
