//! Enums and flag sets: one type for all releases, with the enumerators of each.

use std::collections::HashSet;

use proc_macro2::TokenStream;
use quote::quote;

use super::module::Scope;
use super::names::{ident, number, scalar};
use crate::model::{Enum, Enumerator, Item, Scalar};

impl<'a> Scope<'a> {
    /// Each release's definition of an enum.
    pub(super) fn versions(&self, name: &'a str) -> impl Iterator<Item = (&'a Item, &'a Enum)> {
        let target = self.target;
        let items = self.relatives.models.iter().filter_map(move |model| model.tag(name, target));
        items.filter_map(|item| Some((item, item.enumeration()?)))
    }

    /// The integer that the type of an enum wraps.
    pub(super) fn repr(&self, name: &'a str) -> Option<Scalar> {
        let (_, first) = self.versions(name).next()?;
        Some(self.relatives.flags.width(name).unwrap_or(first.repr))
    }

    /// The value of an enumerator in `repr`, if it fits. `1 << 31` is negative in C, but a bit.
    fn value_in(&self, member: &Enumerator, repr: Scalar) -> Option<i128> {
        let integer = member.constant.value[self.target];
        let bits = repr.size(self.target) * 8;
        if repr.is_signed() {
            return Some(integer.value).filter(|value| matches!(value >> (bits - 1), 0 | -1));
        }
        let unsigned = integer.value & ((1 << (integer.ty.size(self.target) * 8)) - 1);
        Some(unsigned).filter(|value| value >> bits == 0)
    }

    pub(super) fn enumeration(&self, name: &'a str) -> Vec<TokenStream> {
        let (Some((item, _)), Some(repr)) = (self.versions(name).next(), self.repr(name)) else {
            return Vec::new();
        };
        let mut seen = HashSet::new();
        let members = self.versions(name).flat_map(|(_, version)| &version.members);
        let members =
            members.filter(|it| !self.relatives.index.varies(&it.name) && seen.insert(&it.name));
        let members: Vec<_> =
            members.filter_map(|it| Some((it, self.value_in(it, repr)?))).collect();

        let labels = members.iter().map(|(member, _)| &member.name);
        let names = labels.clone().map(|name| ident(name));
        let docs = labels.clone().map(|name| self.availability(name));
        let values: Vec<_> = members.iter().map(|&(_, value)| number(value)).collect();
        let (ty, repr, doc) = (ident(name), scalar(repr), self.doc(item));

        let (constants, debug) = if self.relatives.flags.width(name).is_some() {
            let constants = quote! {
                ::bitflags::bitflags! {
                    impl #ty: #repr { #(#docs const #names = #values;)* const _ = !0; }
                }
            };
            let debug = quote! {
                if self.0 == 0 { f.write_str("0x0") } else { ::bitflags::parser::to_writer(self, f) }
            };
            (constants, debug)
        } else {
            let constants = quote!(impl #ty { #(#docs pub const #names: Self = Self(#values);)* });
            (constants, quote!(support::debug_enum(f, &[#((#values, #labels)),*], self.0.into())))
        };
        vec![
            quote! {
                #doc
                #[repr(transparent)]
                #[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
                pub struct #ty(pub #repr);
            },
            constants,
            quote! {
                impl ::core::fmt::Debug for #ty {
                    #[inline]
                    fn fmt(&self, f: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result { #debug }
                }
            },
            quote!(unsafe impl Zeroable for #ty {}),
            quote!(unsafe impl Pod for #ty {}),
        ]
    }

    /// The enumerators that belong to a release's module and not to a shared type: those of an
    /// unnamed enum, and those whose value depends on the release.
    pub(super) fn loose_enumerators(&self, item: &'a Item, of: &Enum) -> Vec<TokenStream> {
        let repr = self.repr(&item.name).filter(|_| item.is_named());
        let constants = of.members.iter().filter_map(|member| {
            let Some(value) = repr.and_then(|repr| self.value_in(member, repr)) else {
                return Some(self.constant(&member.name, &member.constant));
            };
            self.relatives.index.varies(&member.name).then(|| {
                let (name, ty, value) = (ident(&member.name), ident(&item.name), number(value));
                let doc = self.availability(&member.name);
                quote!(#doc pub const #name: #ty = #ty(#value);)
            })
        });
        constants.collect()
    }
}
