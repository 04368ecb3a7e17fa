//! Which enums are sets of bits, and which members hold them.

use std::collections::HashMap;

use crate::data;
use crate::model::Scalar;

pub(super) struct FlagSets {
    widths: HashMap<&'static str, Scalar>,
    /// The set in each `(struct, member)`.
    members: HashMap<(&'static str, &'static str), &'static str>,
}

impl FlagSets {
    pub(super) fn load() -> Self {
        let mut sets = Self { widths: HashMap::new(), members: HashMap::new() };
        for entry in data::entries(include_str!("../../data/flags")) {
            let [name, width, ref members @ ..] = entry[..] else { continue };
            sets.widths.extend(Scalar::from_name(&format!("u{width}")).map(|width| (name, width)));
            let members = members.iter().filter_map(|member| member.rsplit_once('.'));
            sets.members.extend(members.map(|member| (member, name)));
        }
        sets
    }

    /// The integer under `name`, if it is a flag set.
    pub(super) fn width(&self, name: &str) -> Option<Scalar> {
        self.widths.get(name).copied()
    }

    pub(super) fn held_by(&self, record: &str, member: &str) -> Option<&'static str> {
        let members: &HashMap<(&str, &str), &'static str> = &self.members;
        members.get(&(record, member)).copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Model, Target, find_release};

    #[test]
    fn every_entry_matches_the_default_releases() {
        let models =
            ["7.2", "rdma-core-65"].map(|it| Model::from_release(find_release(it).unwrap()));
        let find = |name| models.iter().flatten().find_map(|it| it.tag(name, Target::X86_64));
        let sets = FlagSets::load();
        assert_eq!(sets.widths.len(), data::entries(include_str!("../../data/flags")).len());
        for name in sets.widths.keys() {
            assert!(find(name).and_then(|it| it.enumeration()).is_some(), "no enum {name}");
        }
        for ((record, member), set) in &sets.members {
            let fields =
                find(record).and_then(|it| it.record()).into_iter().flat_map(|it| &it.fields);
            let size =
                fields.filter(|it| it.name == *member).map(|it| it.span[Target::X86_64].size());
            let width = sets.widths[set].size(Target::X86_64);
            assert_eq!(size.collect::<Vec<_>>(), [width], "{record}.{member}");
        }
    }
}
