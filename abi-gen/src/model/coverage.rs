//! What a model says about its own limits: the headers behind it, and what has no value to record.

use super::{Item, Model};
use crate::target::Targets;

/// The verbs headers, with the ones that they include. With the kernel's `rdma/`, they are what the
/// generator reads and what a snapshot of format 1 holds.
pub(crate) const VERBS_HEADERS: [&str; 9] = [
    "infiniband/verbs.h",
    "infiniband/verbs_api.h",
    "infiniband/tm_types.h",
    "infiniband/mlx4dv.h",
    "infiniband/mlx5dv.h",
    "infiniband/mlx5_api.h",
    "infiniband/efadv.h",
    "infiniband/ib_user_ioctl_verbs.h",
    "infiniband/mlx5_user_ioctl_verbs.h",
];

/// librdmacm installs these beside the kernel's headers.
pub(crate) const LIBRDMACM_HEADERS: [&str; 4] =
    ["rdma/rdma_cma.h", "rdma/rdma_cma_abi.h", "rdma/rdma_verbs.h", "rdma/rsocket.h"];

pub(crate) fn is_core_header(name: &str) -> bool {
    VERBS_HEADERS.contains(&name) || name.starts_with("rdma/") && !LIBRDMACM_HEADERS.contains(&name)
}

/// A header that a source has, read or not.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct HeaderFacts {
    /// Of its text, without comments and spacing.
    pub(crate) digest: u64,
    pub(crate) state: HeaderState,
    /// The targets that have it.
    pub(crate) targets: Targets,
    /// Where it did not compile, with the first error. What is sound in it was read all the same.
    pub(crate) faults: Vec<(Targets, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HeaderState {
    Read,
    /// It and all that it depends on are the same in the source that this one is compared with.
    Unaffected,
    NotChosen,
    /// A generic header that no target's `asm/` includes.
    Unused,
}

/// The part of an item that cannot be judged, though a change to it can be seen.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Body {
    pub(crate) digest: u64,
    pub(crate) kind: BodyKind,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum BodyKind {
    Inline,
    Parameters,
    Variable,
    /// A macro that is no integer or string.
    Unevaluated,
    /// A macro that would be a constant, if this name were defined.
    Lacks(String),
}

/// A line of a library's version script.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Symbol {
    /// The script's path in the source tree.
    pub(crate) script: String,
    pub(crate) line: u32,
    pub(crate) version: String,
    pub(crate) name: String,
}

impl Model {
    pub(crate) fn header(&self, name: &str) -> Option<&HeaderFacts> {
        self.headers.as_ref()?.get(name)
    }

    /// The headers that it knows of, read or not. A name may come more than once.
    pub(crate) fn header_names(&self) -> impl Iterator<Item = &str> {
        let own = self.items.chunk_by(|a, b| a.file == b.file).map(|items| &*items[0].file);
        let own = own.filter(|file| !file.starts_with('<') && !self.is_btf);
        let listed = self.headers.iter().flatten().map(|(name, _)| name);
        own.chain(listed.chain(&self.unchosen).map(String::as_str))
    }

    /// Leaves headers out after the fact. Their types stay, as borrowed ones.
    pub(crate) fn choose(&mut self, is_chosen: &dyn Fn(&str) -> bool) {
        self.unchosen =
            self.header_names().filter(|it| !is_chosen(it)).map(str::to_owned).collect();
        self.items.retain(|item| item.is_tag() || !self.unchosen.contains(&item.file));
        for item in self.items.iter_mut().filter(|item| self.unchosen.contains(&item.file)) {
            (item.file, item.line) = (format!("<{}>", item.file), 0);
        }
        self.items.sort_by(|a, b| a.file.cmp(&b.file));
        self.tags = super::index_tags(&self.items);
        for (_, facts) in self.headers.iter_mut().flatten().filter(|(name, _)| !is_chosen(name)) {
            (facts.state, facts.faults) = (HeaderState::NotChosen, Vec::new());
        }
    }

    /// One line for each header that did not compile. What is sound in it was read all the same.
    pub fn faults(&self) -> Vec<String> {
        let faults = self
            .headers
            .iter()
            .flatten()
            .flat_map(|(name, it)| it.faults.iter().map(move |it| (name, it)));
        faults
            .map(|(name, (on, fault))| format!("{name} does not compile on {on}: {fault}"))
            .collect()
    }

    /// The targets on which a header did not compile.
    pub(crate) fn faulty_targets(&self, header: &str) -> Targets {
        self.header(header)
            .iter()
            .flat_map(|it| &it.faults)
            .flat_map(|(targets, _)| targets.iter())
            .collect()
    }

    /// Drops the facts that a snapshot of format 1 has no words for.
    pub(crate) fn forget_coverage(&mut self) {
        let is_variable =
            |it: &Item| it.body.as_ref().is_some_and(|it| it.kind == BodyKind::Variable);
        self.items.retain(|item| !is_variable(item));
        self.items.iter_mut().for_each(|item| item.body = None);
        self.tags = super::index_tags(&self.items);
        self.headers = None;
        self.notes.clear();
        self.symbols.clear();
    }
}

/// A name as C has it. Where headers that cannot be included together define the same tag, the model
/// tells them apart by a suffix: `flock@1`, and `flock@1.member`.
pub(crate) fn c_name(name: &str) -> String {
    match name.split_once('@') {
        Some((tag, rest)) => format!("{tag}{}", &rest[rest.find('.').unwrap_or(rest.len())..]),
        None => name.to_owned(),
    }
}
