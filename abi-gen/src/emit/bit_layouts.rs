//! The bit layouts of `mlx5_ifc.h` as arrays of bytes with big-endian accessors, and the constants
//! that go with them.

use std::collections::HashMap;

use proc_macro2::{Ident, TokenStream};
use quote::quote;

use super::module::Scope;
use super::names::{ident, number};
use crate::model::{
    BitField, BitLayout, Constant, Content, Def, Item, Model, Scalar, bit_layout_name,
};

impl<'a> Scope<'a> {
    /// An item of a model that has bit layouts. Their accessors deal in `u32`, so its constants do.
    pub(super) fn firmware_item(&self, item: &'a Item) -> Vec<TokenStream> {
        if let Some(layout) = self.model.bit_layout(item, self.target) {
            // The fields of an anonymous member belong to the layout that holds it.
            let is_anonymous = item.name.rsplit('.').next().is_some_and(|it| it.starts_with('#'));
            return if is_anonymous { Vec::new() } else { self.bit_layout(item, &layout) };
        }
        match &item.def {
            Def::Constant(constant) => vec![self.plain_constant(&item.name, constant)],
            Def::Enum(enumeration) => {
                let members = enumeration.members.iter();
                let mut items: Vec<_> =
                    members.map(|it| self.plain_constant(&it.name, &it.constant)).collect();
                if item.is_named() {
                    let (name, repr) = (ident(&item.name), super::names::scalar(enumeration.repr));
                    items.push(quote!(pub type #name = #repr;));
                }
                items
            }
            _ => self.item(item, &HashMap::new()),
        }
    }

    fn plain_constant(&self, name: &str, constant: &Constant) -> TokenStream {
        let integer = constant.value[self.target];
        // `1 << 31` is negative in C, but a bit.
        let is_top_bit = integer.ty == Scalar::I32 && integer.value == i32::MIN.into();
        match u32::try_from(if is_top_bit { -integer.value } else { integer.value }) {
            Ok(value) if !matches!(integer.ty, Scalar::U64 | Scalar::I64) => {
                let (name, value) = (ident(name), number(value));
                quote!(pub const #name: u32 = #value;)
            }
            _ => self.constant(name, constant),
        }
    }

    fn bit_layout(&self, item: &Item, layout: &BitLayout<'_>) -> Vec<TokenStream> {
        let (name, doc) = (type_name(self.model, &item.name), self.doc(item));
        let (label, bytes) = (name.to_string(), number(layout.bits.div_ceil(8)));
        let oddities = layout.oddities.iter().map(|it| format!("\n In the header, {it}."));
        let accessors = layout.fields.iter().map(|field| accessors(self.model, field, layout));
        let shown = layout.fields.iter().map(|BitField { name, start, bits, content }| {
            let (get, start, bits) = (ident(name), number(*start), number(*bits));
            match content {
                Content::Nested(..) => quote!((#name, #start, #bits, Some(self.#get()))),
                _ => quote!((#name, #start, #bits, None)),
            }
        });
        vec![
            quote! {
                #doc
                #(#[doc = #oddities])*
                #[repr(transparent)]
                #[derive(Clone, Copy, PartialEq, Eq)]
                pub struct #name(pub [u8; #bytes]);
            },
            quote! {
                impl #name {
                    /// Its size. A flexible tail starts here.
                    pub const BYTES: usize = #bytes;
                    #(#accessors)*
                }
            },
            quote! {
                impl Default for #name {
                    #[inline]
                    fn default() -> Self { Self([0; #bytes]) }
                }
            },
            quote! {
                impl ::core::fmt::Debug for #name {
                    #[inline]
                    fn fmt(&self, f: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                        debug_fields(f, #label, &self.0, &[#(#shown),*])
                    }
                }
            },
            quote!(unsafe impl Zeroable for #name {}),
            quote!(unsafe impl Pod for #name {}),
        ]
    }
}

/// It keeps its suffix where an ordinary struct has the short name, as `health_buffer` does.
fn type_name(model: &Model, c_name: &str) -> Ident {
    let name = bit_layout_name(c_name).unwrap_or_else(|| c_name.to_owned());
    let is_taken = model.definitions(&name).next().is_some();
    ident(&if is_taken { name + "_bits" } else { name })
}

fn accessors(model: &Model, field: &BitField<'_>, layout: &BitLayout<'_>) -> TokenStream {
    // A layout may have both `x` and `set_x` as fields.
    let method = |name: String| match layout.fields.iter().any(|it| it.name == name) {
        true => ident(&format!("{name}_")),
        false => ident(&name),
    };
    let (get, start, bits) = (ident(field.name), number(field.start), number(field.bits));
    let ty = match &field.content {
        Content::Number => {
            let set = method(format!("set_{}", field.name));
            let ty = if field.bits <= 32 { quote!(u32) } else { quote!(u64) };
            return quote! {
                #[inline]
                pub fn #get(&self) -> #ty { read_field(&self.0, #start, #bits) as #ty }
                #[inline]
                pub fn #set(&mut self, value: #ty) -> &mut Self {
                    write_field(&mut self.0, #start, #bits, value as u64);
                    self
                }
            };
        }
        Content::Bytes => {
            let bytes = number(field.bits / 8);
            quote!([u8; #bytes])
        }
        Content::Nested(name, lengths) => {
            let (name, lengths) =
                (type_name(model, name), lengths.iter().rev().map(|&it| number(it)));
            lengths.fold(quote!(#name), |of, length| quote!([#of; #length]))
        }
    };
    let (get_mut, offset) = (method(format!("{}_mut", field.name)), number(field.start / 8));
    quote! {
        #[inline]
        pub const fn #get(&self) -> &#ty { at::<_, _, #offset>(self) }
        #[inline]
        pub const fn #get_mut(&mut self) -> &mut #ty { at_mut::<_, _, #offset>(self) }
    }
}
