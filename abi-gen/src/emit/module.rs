//! The items of one module, for one target.

use std::collections::HashMap;
use std::ffi::CString;

use proc_macro2::{Literal, TokenStream};
use quote::quote;

use super::flags::FlagSets;
use super::names::{ident, number, rust_type, scalar, signature};
use crate::model::{Constant, Def, Function, Item, Model, Type};
use crate::release::Index;
use crate::target::Target;

/// Models that share their types.
pub(super) struct Relatives<'a> {
    /// An enum has the enumerators of all of them.
    pub(super) models: Vec<&'a Model>,
    pub(super) flags: &'a FlagSets,
    pub(super) index: &'a Index,
}

pub(super) struct Scope<'a> {
    pub(super) relatives: &'a Relatives<'a>,
    pub(super) model: &'a Model,
    pub(super) target: Target,
}

impl<'a> Scope<'a> {
    /// The Rust items for `item`. `homes` has the module of each type that another defines.
    pub(super) fn item(
        &self,
        item: &'a Item,
        homes: &HashMap<&str, TokenStream>,
    ) -> Vec<TokenStream> {
        let name = ident(&item.name);
        let home = homes.get(item.name.as_str()).filter(|_| item.is_tag());
        let mut items = match (&item.def, home) {
            (Def::Enum(_), _) if !item.is_named() => Vec::new(),
            (_, Some(home)) => vec![quote!(pub use #home::#name;)],
            (Def::Enum(_), None) => self.enumeration(&item.name),
            (Def::Record(record), None) => self.record(item, record),
            (Def::Opaque, None) => {
                let doc = self.doc(item);
                vec![quote! {
                    #doc
                    #[repr(C)]
                    #[derive(Debug)]
                    pub struct #name {
                        opaque: [u8; 0],
                        marker: ::core::marker::PhantomData<(*mut u8, ::core::marker::PhantomPinned)>,
                    }
                }]
            }
            (Def::Constant(constant), None) => vec![self.constant(&item.name, constant)],
            (Def::Text(text), None) => {
                let text = Literal::c_string(&CString::new(text.as_str()).unwrap_or_default());
                let doc = self.doc(item);
                vec![quote!(#doc pub const #name: &::core::ffi::CStr = #text;)]
            }
            (Def::Alias(ty), None) => {
                // C keeps tags and typedefs apart, and Rust does not.
                let is_taken = self.model.tag(&item.name, self.target).is_some();
                let name = if is_taken { ident(&format!("{}_t", item.name)) } else { name };
                let (ty, doc) = (rust_type(ty), self.doc(item));
                vec![quote!(#doc pub type #name = #ty;)]
            }
            (Def::Macro | Def::Function(_), None) => Vec::new(),
        };
        if let Def::Enum(enumeration) = &item.def {
            items.extend(self.loose_enumerators(item, enumeration));
        }
        items
    }

    /// An exported function: its declaration, and a type of the same name for use with `dlsym`.
    pub(super) fn function(&self, item: &Item) -> Vec<TokenStream> {
        let Def::Function(function @ Function { is_inline: false, .. }) = &item.def else {
            return Vec::new();
        };
        let (name, doc) = (ident(&item.name), self.doc(item));
        let signature = signature(&function.signature, &function.params);
        vec![
            quote!(#doc pub type #name = unsafe extern "C" fn #signature;),
            quote!(unsafe extern "C" { #doc pub fn #name #signature; }),
        ]
    }

    pub(super) fn constant(&self, name: &str, constant: &Constant) -> TokenStream {
        let (doc, integer) = (self.availability(name), constant.value[self.target]);
        let (name, ty, value) = (ident(name), scalar(integer.ty), number(integer.value));
        quote!(#doc pub const #name: #ty = #value;)
    }

    /// The flag sets that the members of `item` hold, but that this release does not declare.
    pub(super) fn borrowed_flag_sets(&self, item: &'a Item) -> Vec<&'static str> {
        let fields = item.record().into_iter().flat_map(|record| &record.fields);
        let sets = fields.filter_map(|field| {
            let set = self.relatives.flags.held_by(&item.name, &field.name)?;
            let is_held = matches!(self.field_type(item, field, self.target), Type::Enum(_));
            (is_held && self.model.tag(set, self.target).is_none()).then_some(set)
        });
        sets.collect()
    }

    pub(super) fn doc(&self, item: &Item) -> TokenStream {
        let file = item.file.replace(|it: char| it.is_control() || "<>`".contains(it), "");
        let mut doc = format!(" From `{file}`.");
        if let Some(releases) = self.relatives.index.releases(&item.name) {
            doc += &format!(" In {releases}.");
        }
        quote!(#[doc = #doc])
    }

    pub(super) fn availability(&self, name: &str) -> Option<TokenStream> {
        let doc = format!(" In {}.", self.relatives.index.releases(name)?);
        Some(quote!(#[doc = #doc]))
    }
}
