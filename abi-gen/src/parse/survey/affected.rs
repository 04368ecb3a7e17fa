//! Which headers a difference between two trees can reach.

use std::collections::HashSet;

use super::files::Files;

/// The files of `ours` that may read differently in `theirs`.
pub(super) fn affected<'a>(ours: &Files<'a>, theirs: &Files<'_>) -> Vec<&'a str> {
    let all = 0..ours.files.len();
    let differs = |&id: &usize| {
        let other = theirs.id(ours.names[id]).map(|it| &theirs.files[it].text);
        !matches!((&ours.files[id].text, other), (Ok(a), Some(Ok(b))) if a == b)
    };
    let mut found = ours.dependents(all.clone().filter(differs));
    if ours.opening().any(|it| found.contains(&it)) {
        return ours.names.clone();
    }
    // A header may use a name without including the header that has it.
    let scans = found.iter().map(|&id| ours.scan(id));
    let defined: HashSet<_> = scans.flat_map(|it| it.macros.iter().chain(&it.declared)).collect();
    let borrows = |&id: &usize| {
        let mut used =
            ours.scan(id).mentions.iter().filter(|name| defined.contains(name)).peekable();
        if used.peek().is_none() || found.binary_search(&id).is_ok() {
            return false;
        }
        let own: Vec<_> = ours.closure([id]).into_iter().map(|it| ours.scan(it)).collect();
        used.any(|name| {
            own.iter().all(|it| {
                it.macros.binary_search(name).is_err() && it.declared.binary_search(name).is_err()
            })
        })
    };
    let mut seeds: Vec<_> = all.filter(borrows).collect();
    // A generic header is read after the target's header that includes it.
    let of_targets = found.iter().copied().filter(|&id| ours.names[id].starts_with("asm/"));
    let tuned = ours
        .closure(of_targets)
        .into_iter()
        .filter(|&id| ours.names[id].starts_with("asm-generic/"));
    let tuned: Vec<_> = tuned.collect();
    seeds.append(&mut found);
    ours.dependents(seeds).into_iter().chain(tuned).map(|id| ours.names[id]).collect()
}
