//! Model to Rust.

mod bit_layouts;
mod enums;
mod flags;
mod module;
mod names;
mod records;
mod select;

use std::collections::{HashMap, HashSet};

use flags::FlagSets;
use module::{Relatives, Scope};
use names::ident;
use proc_macro2::TokenStream;
use quote::quote;
use verbs_headers::{Release, Series};

use crate::error::{Error, Result, bail};
use crate::model::{Item, Model, bit_layout_name, is_identifier};
use crate::release::{Index, find_release};
use crate::target::{Target, Targets};

/// These releases lend their enums to the others, so that a member's type does not depend on which
/// releases are generated.
const BASELINE: [&str; 2] = ["7.2", "rdma-core-65"];

/// Generates one Rust file, which needs the crates `bitflags`, `bytemuck` and `static_assertions`.
#[derive(Debug)]
pub struct Generator {
    targets: Targets,
    vendors: Option<Vec<String>>,
    bit_layouts: Option<Vec<String>>,
    releases: Vec<&'static Release>,
    baseline_types: HashSet<String>,
    models: Vec<(Option<String>, Model)>,
}

impl Generator {
    /// A file that compiles for `targets`, with every vendor and as yet no module.
    pub fn new(targets: Targets) -> Self {
        Self {
            targets,
            vendors: None,
            bit_layouts: None,
            releases: Vec::new(),
            baseline_types: HashSet::new(),
            models: Vec::new(),
        }
    }

    /// Keeps only the vendor-neutral headers and those of these vendors, such as `mlx5`.
    pub fn vendors(&mut self, vendors: impl IntoIterator<Item = impl Into<String>>) -> &mut Self {
        self.vendors = Some(vendors.into_iter().map(Into::into).collect());
        self
    }

    /// Of the bit layouts of `mlx5_ifc.h`, keeps only these and the ones inside them. They are named
    /// as in Rust: `qpc` for `struct mlx5_ifc_qpc_bits`.
    pub fn bit_layouts(&mut self, names: impl IntoIterator<Item = impl Into<String>>) -> &mut Self {
        self.bit_layouts = Some(names.into_iter().map(Into::into).collect());
        self
    }

    /// Adds a module such as `linux::v6_12`. Releases share the types on which they agree.
    pub fn release(&mut self, release: &'static Release) -> &mut Self {
        self.releases.push(release);
        self
    }

    /// Adds the modules of the two baseline releases, with every constant but only these types and
    /// the ones that they name. A [`release`](Self::release) that is added too stays whole.
    #[doc(hidden)] // It serves the feature `stack` of verbs-abi, and is no part of the stable API.
    pub fn baseline_types(
        &mut self,
        names: impl IntoIterator<Item = impl Into<String>>,
    ) -> &mut Self {
        self.baseline_types.extend(names.into_iter().map(Into::into));
        self
    }

    /// Adds a model with types of its own: in a module, or with `None` at the top of the file.
    pub fn model(&mut self, module: Option<&str>, model: Model) -> &mut Self {
        self.models.push((module.map(str::to_owned), model));
        self
    }

    /// The file's text, unformatted.
    ///
    /// # Errors
    /// A model was not measured on one of the targets, or a module's name is no identifier.
    pub fn generate(&self) -> Result<String> {
        let flags = FlagSets::load();
        let mut file = support()?;
        if self.models.iter().any(|(_, model)| model.has_bit_layouts()) {
            let items = tokens(include_str!("bit_support.rs"))?;
            file.extend(quote!(#[allow(dead_code)] mod bit_support { #items }));
        }
        for name in self.bit_layouts.iter().flatten() {
            let mut items = self.models.iter().flat_map(|(_, model)| &model.items);
            if !items.any(|item| bit_layout_name(&item.name).as_ref() == Some(name)) {
                bail!("there is no bit layout `{name}`");
            }
        }
        if !self.releases.is_empty() || !self.baseline_types.is_empty() {
            file.extend(self.release_modules(&flags)?);
        }
        for (name, model) in &self.models {
            model.require(self.targets)?;
            if let Some(name) = name.as_ref().filter(|name| !is_identifier(name)) {
                bail!("`{name}` cannot name a module");
            }
            let relatives =
                Relatives { models: vec![model], flags: &flags, index: &Index::default() };
            let mut items = select::select(model, self.vendors.as_deref());
            if let Some(names) = &self.bit_layouts {
                select::keep_bit_layouts(model, names, &mut items);
            }
            let body = self.body(&relatives, model, &items, &HashMap::new());
            file.extend(match name {
                Some(name) => wrap(name, model.title(), &quote!(super), &body),
                None => {
                    let module = wrap("items", model.title(), &quote!(super), &body);
                    quote!(#module pub use items::*;)
                }
            });
        }
        Ok(file.to_string())
    }

    fn release_modules(&self, flags: &FlagSets) -> Result<TokenStream> {
        let mut releases = BASELINE.into_iter().map(find_release).collect::<Result<Vec<_>>>()?;
        releases.extend(self.releases.iter().filter(|it| !BASELINE.contains(&it.name)));
        let models =
            releases.iter().map(|it| Model::from_release(it)).collect::<Result<Vec<_>>>()?;
        let relatives =
            Relatives { models: models.iter().collect(), flags, index: &Index::pinned() };

        let (mut linux, mut rdma_core) = (TokenStream::new(), TokenStream::new());
        let mut earlier: Vec<(&Model, HashSet<&str>, TokenStream)> = Vec::new();
        let mut enum_homes = HashMap::new();
        for (release, model) in releases.iter().zip(&models) {
            let is_whole = self.releases.iter().any(|it| it.name == release.name);
            if !is_whole && self.baseline_types.is_empty() {
                continue;
            }
            let mut items = select::select(model, self.vendors.as_deref());
            if !is_whole {
                select::keep_types(model, &self.baseline_types, flags, &mut items);
            }
            let mut homes = HashMap::new();
            for (other, tags, path) in earlier.iter().rev() {
                let shared = model.same_types(other);
                homes.extend(shared.intersection(tags).map(|&name| (name, path.clone())));
            }
            homes.extend(enum_homes.clone());

            let (parent, name) = module_names(release);
            let siblings = if parent == "linux" { &mut linux } else { &mut rdma_core };
            let body = self.body(&relatives, model, &items, &homes);
            siblings.extend(wrap(&name, model.title(), &quote!(super::super), &body));

            let (parent, name) = (ident(parent), ident(&name));
            let path = quote!(super::super::#parent::#name);
            let enums = items.iter().filter(|it| it.enumeration().is_some()).map(|it| &*it.name);
            for name in enums.chain(borrowed_flag_sets(&relatives, model, &items)) {
                enum_homes.entry(name).or_insert_with(|| path.clone());
            }
            let tags = items.iter().filter(|it| it.is_tag()).map(|it| &*it.name).collect();
            earlier.push((model, tags, path));
        }

        Ok(quote! {
            /// The kernel's `rdma/*.h`, one module per release.
            pub mod linux { #linux }
            /// rdma-core's `verbs.h` and direct-verbs headers, one module per release.
            pub mod rdma_core { #rdma_core }
        })
    }

    fn body<'a>(
        &self,
        relatives: &'a Relatives<'a>,
        model: &'a Model,
        items: &[&'a Item],
        homes: &HashMap<&str, TokenStream>,
    ) -> TokenStream {
        let scope = |target| Scope { relatives, model, target };
        let (mut body, mut functions) = (TokenStream::new(), TokenStream::new());
        let is_firmware = model.has_bit_layouts();
        body.extend(is_firmware.then(|| {
            quote!(
                use super::bit_support::*;
            )
        }));
        for item in items {
            let targets = item.targets & self.targets;
            body.extend(self.gate(targets, |target| match is_firmware {
                true => scope(target).firmware_item(item),
                false => scope(target).item(item, homes),
            }));
            functions.extend(self.gate(targets, |target| scope(target).function(item)));
        }
        for set in borrowed_flag_sets(relatives, model, items) {
            let name = ident(set);
            body.extend(self.gate(self.targets, |target| match homes.get(set) {
                Some(home) => vec![quote!(pub use #home::#name;)],
                None => scope(target).enumeration(set),
            }));
        }
        if !functions.is_empty() {
            body.extend(quote! {
                /// What the libraries export. Nothing is linked unless one is called.
                pub mod functions { use super::*; #functions }
            });
        }
        body
    }

    /// States each Rust item once, under a `cfg` unless every target has it.
    fn gate(&self, targets: Targets, emit: impl Fn(Target) -> Vec<TokenStream>) -> TokenStream {
        if self.targets.iter().count() == 1 {
            return targets.iter().flat_map(emit).collect();
        }
        let mut distinct: Vec<(String, TokenStream, Targets)> = Vec::new();
        for target in targets.iter() {
            for tokens in emit(target) {
                let text = tokens.to_string();
                match distinct.iter_mut().find(|(known, ..)| *known == text) {
                    Some((.., targets)) => *targets = *targets | target.into(),
                    None => distinct.push((text, tokens, target.into())),
                }
            }
        }
        let gated = distinct.into_iter().map(|(_, tokens, targets)| {
            let arches = targets.iter().map(Target::rust_arch);
            let gate =
                (targets != self.targets).then(|| quote!(#[cfg(any(#(target_arch = #arches),*))]));
            quote!(#gate #tokens)
        });
        gated.collect()
    }
}

fn borrowed_flag_sets<'a>(
    relatives: &'a Relatives<'a>,
    model: &'a Model,
    items: &[&'a Item],
) -> Vec<&'static str> {
    let in_item = |item: &&'a Item| {
        let scope = |target| Scope { relatives, model, target };
        item.targets.first().map(|target| scope(target).borrowed_flag_sets(item))
    };
    let mut sets: Vec<_> = items.iter().filter_map(in_item).flatten().collect();
    sets.sort_unstable();
    sets.dedup();
    sets
}

/// The module that holds a release: `linux::v6_12`, `linux::rhel9_5`, `rdma_core::v65`.
pub fn module_path(release: &Release) -> String {
    let (parent, name) = module_names(release);
    format!("{parent}::{name}")
}

fn module_names(release: &Release) -> (&'static str, String) {
    let name = release.name.trim_start_matches("rdma-core-").replace(['.', '-'], "_");
    match release.series {
        Series::Rhel => ("linux", name),
        Series::RdmaCore => ("rdma_core", format!("v{name}")),
        _ => ("linux", format!("v{name}")),
    }
}

fn tokens(text: &str) -> Result<TokenStream> {
    text.parse::<TokenStream>().map_err(|cause| Error::new(cause.to_string()))
}

fn support() -> Result<TokenStream> {
    let items = tokens(include_str!("support.rs"))?;
    Ok(quote! {
        #[allow(dead_code, unsafe_code, clippy::undocumented_unsafe_blocks)]
        mod support { #items }
        pub use support::{Be16, Be32, Be64, Le16, Le32, Le64, Reply, ResponseLength, Unaligned};
    })
}

fn wrap(name: &str, title: &str, root: &TokenStream, body: &TokenStream) -> TokenStream {
    let (name, title) = (
        ident(name),
        format!(" `{}`", title.replace(|it: char| it == '`' || it.is_control(), "'")),
    );
    quote! {
        #[doc = #title]
        #[allow(clashing_extern_declarations, missing_docs, nonstandard_style)]
        #[allow(unsafe_code, unused_imports)]
        #[allow(clippy::all, clippy::pedantic, clippy::restriction)]
        pub mod #name {
            use ::bytemuck::{Pod, Zeroable};
            use ::core::mem::offset_of;
            use ::static_assertions::{assert_eq_size, const_assert_eq};
            use #root::support::{self, *};
            #body
        }
    }
}
