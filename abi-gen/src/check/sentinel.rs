//! Tells the constant that closes a list from an id that merely ends in `_NUM` or `_MAX`.

use super::knowledge::Topic;
use super::words::words;
use crate::model::{Def, Model, NamedConstant};
use crate::target::Target;

fn has_sentinel_word(name: &str) -> bool {
    !Topic::ID.lists(name) && words(name).iter().any(|word| Topic::SENTINEL_WORD.lists(word))
}

/// Whether a constant comes last in its list, names nothing but the list, and has the value that
/// closes it. The list is its enum, or the macros above it whose names start like its own.
pub(crate) fn is_sentinel(model: &Model, target: Target, it: &NamedConstant<'_>) -> bool {
    if !has_sentinel_word(it.name) {
        return false;
    }
    let (list, tag): (Vec<_>, _) = match &it.item.def {
        Def::Enum(of) => {
            let members =
                of.members.iter().map(|it| (it.name.as_str(), it.constant.value[target].value));
            (members.collect(), if it.item.is_named() { it.item.name.as_str() } else { "" })
        }
        _ => {
            let stem: Vec<_> =
                words(it.name).into_iter().filter(|it| !Topic::SENTINEL_WORD.lists(it)).collect();
            let macros = model
                .constants_in(&it.item.file, target)
                .filter(|other| other.name == it.name || words(other.name).starts_with(&stem));
            (macros.map(|it| (it.name, it.integer.value)).collect(), "")
        }
    };
    let Some(position) = list.iter().position(|&(name, _)| name == it.name) else { return false };
    // `__X_MAX` may be followed by `X_MAX`, but by no id.
    let ids =
        list.iter().rposition(|&(name, _)| !has_sentinel_word(name)).map_or(0, |last| last + 1);
    let closes = |position: usize| {
        let (before, (name, value)) = (&list[..position], list[position]);
        let Some(highest) = before.iter().map(|&(_, value)| value).max() else { return false };
        let is_closing_value =
            [highest - 1, highest, highest + 1, highest * 2, highest * 2 - 1].contains(&value);
        is_closing_value
            && !(value > highest && has_opening_id(before, name))
            && names_only_the_list(name, before, tag)
    };
    position >= ids && (position..list.len()).all(closes)
}

/// Whether `RATE_MAX` has a `RATE_MIN` that is an id, and not only another name for one.
fn has_opening_id(list: &[(&str, i128)], closing: &str) -> bool {
    let stem = closing.rsplit_once('_').map(|(stem, _)| stem);
    let opens = |name: &str| {
        name.rsplit_once('_')
            .is_some_and(|(it, word)| Some(it) == stem && Topic::OPENING_WORD.lists(word))
    };
    let has_own_value = |value| list.iter().filter(|&&(_, other)| other == value).count() == 1;
    list.iter().any(|&(name, value)| opens(name) && has_own_value(value))
}

/// Whether, its sentinel words aside, `name` says only what the whole list is called.
/// `ATTR_MAX` and `NUM_ATTRS` do; `ATTR_PORT_NUM` names a port.
fn names_only_the_list(name: &str, before: &[(&str, i128)], tag: &str) -> bool {
    let lists: Vec<_> = before.iter().map(|&(name, _)| words(name)).collect();
    let stem = |words: &[String]| words[..words.len().saturating_sub(1)].to_vec();
    // A netlink list opens with `<its name>_UNSPEC`, whatever the others are called.
    let mut allowed = stem(&lists[0]);
    if lists[0].last().is_none_or(|word| word != "UNSPEC") {
        let holders = |prefix: &[String]| lists.iter().filter(|it| it.starts_with(prefix)).count();
        while holders(&allowed) * 4 < lists.len() * 3 {
            allowed.pop();
        }
    }
    let from_tag: Vec<_> = words(tag).into_iter().filter(|word| !allowed.contains(word)).collect();
    allowed.extend(from_tag);

    let mut rest = words(name);
    rest.retain(|word| {
        let known = allowed.iter().position(|it| it == word || word.strip_suffix('S') == Some(it));
        known.map(|position| allowed.remove(position)).is_none()
    });
    let is_noun = |word: &String| {
        Topic::SENTINEL_NOUN.lists(word)
            || word.strip_suffix('S').is_some_and(|it| Topic::SENTINEL_NOUN.lists(it))
    };
    let is_count = matches!(&rest[..], [num, plural] if num == "NUM" && plural.ends_with('S'));
    // `X_NUM_EVENTS`, `X_MAX_ID` and `X_TYPE_MAX` close a list; `X_MAX_NUM_TAGS` sets a limit.
    is_count
        || rest.iter().any(|word| Topic::SENTINEL_WORD.lists(word))
            && rest.iter().all(|word| Topic::SENTINEL_WORD.lists(word) || is_noun(word))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::find_release;

    #[test]
    fn sentinels_of_real_headers_are_told_from_ids() {
        let model = Model::from_release(find_release("7.2").unwrap()).unwrap();
        let constants = model.constants(Target::X86_64);
        let found: Vec<_> = constants
            .filter(|it| is_sentinel(&model, Target::X86_64, it))
            .map(|it| it.name)
            .collect();
        for name in [
            "RDMA_NLDEV_ATTR_MAX",
            "RDMA_NLDEV_NUM_OPS",
            "RDMA_NL_NUM_CLIENTS",
            "IWPM_NLA_RREG_PID_MAX",
            "SIW_NUM_OPCODES",
        ] {
            assert!(found.contains(&name), "{name} is missing from {found:?}");
        }
        // No attribute of an ioctl method is one, though many end in _NUM or _NUM_ENTRIES.
        assert!(
            !found.iter().any(|name| name.starts_with("UVERBS_ATTR") || *name == "SIW_MAX_SGE"),
            "{found:?}"
        );
    }
}
