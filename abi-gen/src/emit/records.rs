//! Structs and unions, with their accessors and layout assertions.

use proc_macro2::{Ident, TokenStream};
use quote::quote;

use super::module::Scope;
use super::names::{ident, number, rust_type};
use crate::model::{Family, Field, Item, Layout, Record, Scalar, Span, Type};
use crate::target::Target;

/// A member that C code names directly on a struct, though it may sit in an anonymous one.
struct Member<'a> {
    field: &'a Field,
    ty: Type,
    span: Span,
    /// It is a field of the Rust struct.
    is_direct: bool,
}

impl<'a> Scope<'a> {
    pub(super) fn record(&self, item: &'a Item, record: &'a Record) -> Vec<TokenStream> {
        let (name, doc) = (ident(&item.name), self.doc(item));
        let layout = record.layout[self.target];
        let (size, align) = (number(layout.size), number(layout.align));
        let is_plain = self.is_plain(item);
        let members = self.members(item, self.target);
        let unaligned = self.unaligned_members(item);

        let body = match (record.is_union, is_plain) {
            (false, _) => self.fields(item, record, &members, &unaligned),
            (true, true) => quote!(bytes: [u8; #size]),
            // Plain bytes would strip a pointer of its provenance.
            (true, false) => quote!(bytes: ::core::mem::MaybeUninit<[u8; #size]>),
        };
        let mut items = vec![
            quote! {
                #doc
                #[repr(C, align(#align))]
                #[derive(Clone, Copy, Debug)]
                pub struct #name { #body }
            },
            quote! {
                impl Default for #name {
                    #[inline]
                    fn default() -> Self { Zeroable::zeroed() }
                }
            },
            quote!(unsafe impl Zeroable for #name {}),
        ];
        items.extend(is_plain.then(|| quote!(unsafe impl Pod for #name {})));
        items.extend(assertions(&name, layout, &members));

        let named =
            || members.iter().filter(|it| !it.field.is_anonymous() && !it.field.is_filler());
        let accessors =
            named().filter_map(|it| accessors(it, unaligned.contains(&&*it.field.name)));
        let accessors: Vec<_> = accessors.collect();
        items.extend((!accessors.is_empty()).then(|| quote!(impl #name { #(#accessors)* })));
        if is_plain && item.is_named() {
            items.extend(reply(item, named().collect()));
        }
        items
    }

    /// The members of `item` in order, each anonymous one followed by its own.
    fn members(&self, item: &'a Item, target: Target) -> Vec<Member<'a>> {
        let mut members = Vec::new();
        let Some(record) = item.record() else { return members };
        for field in &record.fields {
            let (ty, span) = (self.field_type(item, field, target), field.span[target]);
            members.push(Member {
                field,
                ty,
                span,
                is_direct: !record.is_union && !field.is_bitfield,
            });
            if let Type::Record(name) = &field.ty
                && let Some(inner) = self.model.tag(name, target).filter(|_| field.is_anonymous())
            {
                let inner =
                    self.members(inner, target).into_iter().filter(|it| !it.field.is_anonymous());
                members.extend(inner.map(|it| Member {
                    span: it.span.shifted(span.start),
                    is_direct: false,
                    ..it
                }));
            }
        }
        members
    }

    /// A member's type in Rust, which must accept any bits.
    pub(super) fn field_type(&self, item: &'a Item, field: &'a Field, target: Target) -> Type {
        let has_width_of_field = |name: &'a str| {
            !field.is_bitfield
                && self.repr(name).is_some_and(|it| it.size(target) == field.span[target].size())
        };
        let held = self.relatives.flags.held_by(&item.name, &field.name);
        match (&field.ty, held.filter(|it| has_width_of_field(it))) {
            (Type::Scalar(_), Some(set)) => Type::Enum(set.to_owned()),
            (Type::Enum(name), _) if !has_width_of_field(name) => {
                let own = self.model.tag(name, target).and_then(Item::enumeration);
                Type::Scalar(own.map_or(Scalar::U32, |it| it.repr))
            }
            // `sockaddr_storage` has a pointer only for its alignment.
            (Type::Pointer { .. }, _) if item.family() == Family::Foreign => {
                Type::Scalar(Scalar::Usize)
            }
            (ty, _) => without_bool(ty),
        }
    }

    /// Whether it holds no pointer at any depth.
    fn is_plain(&self, item: &'a Item) -> bool {
        let mut fields = item.record().into_iter().flat_map(|record| &record.fields);
        fields.all(|field| match field.ty.element() {
            Type::Pointer { .. } | Type::Function(_) => item.family() == Family::Foreign,
            Type::Record(name) => {
                self.model.tag(name, self.target).is_some_and(|it| self.is_plain(it))
            }
            _ => true,
        })
    }

    /// The members that cannot be borrowed on some target. Treating them alike on all keeps the
    /// API portable.
    fn unaligned_members(&self, item: &'a Item) -> Vec<&'a str> {
        let mut names = Vec::new();
        for target in item.targets.iter() {
            let align = item.record().map_or(1, |record| record.layout[target].align);
            self.find_unaligned(item, target, (0, align), &mut names);
        }
        names
    }

    fn find_unaligned(
        &self,
        item: &'a Item,
        target: Target,
        at: (u64, u64),
        names: &mut Vec<&'a str>,
    ) {
        let (base, align) = at;
        for field in item.record().into_iter().flat_map(|record| &record.fields) {
            let offset = base + field.span[target].offset();
            let needed = self.model.layout(&field.ty, target).map_or(1, |it| it.align);
            if needed > align || !offset.is_multiple_of(needed) {
                names.push(&field.name);
            }
            if let (Type::Record(name), true) = (&field.ty, field.is_anonymous())
                && let Some(inner) = self.model.tag(name, target)
            {
                self.find_unaligned(inner, target, (offset, align), names);
            }
        }
    }

    /// A struct's fields. Padding and bitfields become bytes, so that rustc adds nothing.
    fn fields(
        &self,
        item: &Item,
        record: &Record,
        members: &[Member],
        unaligned: &[&str],
    ) -> TokenStream {
        let (mut fields, mut end, mut gaps) = (Vec::new(), 0, 0..);
        let mut fill = |fields: &mut Vec<_>, from: u64, to: u64| {
            if to > from {
                let name = ident(&format!("_padding{}", gaps.next().unwrap_or_default()));
                let size = number(to - from);
                fields.push(quote!(pub #name: [u8; #size]));
            }
        };
        for Member { field, ty, span, .. } in members.iter().filter(|it| it.is_direct) {
            fill(&mut fields, end, span.offset());
            end = span.offset() + span.size();
            let doc = self.availability(&format!("{}.{}", item.name, field.name));
            let (name, ty) = (ident(&field.name), rust_type(ty));
            fields.push(match unaligned.contains(&&*field.name) {
                true => quote!(#doc pub #name: Unaligned<#ty>),
                false => quote!(#doc pub #name: #ty),
            });
        }
        fill(&mut fields, end, record.layout[self.target].size);
        quote!(#(#fields,)*)
    }
}

/// Holds rustc's layout to the C compiler's. Each number has an assertion of its own, which rustc
/// quotes when it fails.
fn assertions(name: &Ident, layout: Layout, members: &[Member]) -> Vec<TokenStream> {
    let (size, align) = (number(layout.size), number(layout.align));
    let mut assertions = vec![
        quote!(assert_eq_size!(#name, [u8; #size]);),
        quote!(const_assert_eq!(align_of::<#name>(), #align);),
    ];
    for Member { field, span, .. } in members.iter().filter(|it| it.is_direct) {
        let (field, offset) = (ident(&field.name), number(span.offset()));
        assertions.push(quote!(const_assert_eq!(offset_of!(#name, #field), #offset);));
    }
    assertions
}

fn without_bool(ty: &Type) -> Type {
    match ty {
        Type::Scalar(Scalar::Bool) => Type::Scalar(Scalar::U8),
        Type::Array { of, len } => Type::Array { of: Box::new(without_bool(of)), len: *len },
        other => other.clone(),
    }
}

fn accessors(member: &Member<'_>, is_unaligned: bool) -> Option<TokenStream> {
    let Member { field, ty, span, is_direct } = member;
    if *is_direct && !is_unaligned {
        return None;
    }
    let (get, offset) = (ident(&field.name), number(span.offset()));
    let (set, get_mut) = (format!("set_{}", field.name), format!("{}_mut", field.name));
    let (set, get_mut) = (ident(&set), ident(&get_mut));
    if field.is_bitfield {
        // A bitfield is a run of bits, whatever byte order its type claims.
        let (size, start, bits) =
            (number(span.size()), number(span.start % 8), number(span.bits()));
        let is_signed = matches!(ty, Type::Scalar(it) if it.is_signed());
        let ty = match ty {
            Type::Scalar(it) if !it.has_byte_order() => rust_type(ty),
            _ => quote!(u64),
        };
        return Some(quote! {
            #[inline]
            pub fn #get(&self) -> #ty {
                support::get_bits(at::<_, [u8; #size], #offset>(self), #start, #bits, #is_signed) as #ty
            }
            #[inline]
            pub fn #set(&mut self, value: #ty) {
                support::set_bits(at_mut::<_, [u8; #size], #offset>(self), #start, #bits, value as u64)
            }
        });
    }
    let ty = rust_type(ty);
    Some(match is_unaligned {
        true => quote! {
            #[inline]
            pub const fn #get(&self) -> #ty { at::<_, Unaligned<#ty>, #offset>(self).get() }
            #[inline]
            pub const fn #set(&mut self, value: #ty) {
                *at_mut::<_, _, #offset>(self) = Unaligned::new(value)
            }
        },
        false => quote! {
            #[inline]
            pub const fn #get(&self) -> &#ty { at::<_, _, #offset>(self) }
            #[inline]
            pub const fn #get_mut(&mut self) -> &mut #ty { at_mut::<_, _, #offset>(self) }
        },
    })
}

/// The getters of `Reply<T>`, for a struct that the kernel writes.
fn reply(item: &Item, members: Vec<&Member<'_>>) -> Vec<TokenStream> {
    let length = members.iter().find(|it| it.field.name == "response_length");
    let length = length.filter(|it| it.ty == Type::Scalar(Scalar::U32) && !it.field.is_bitfield);
    if length.is_none() && !item.name.contains("resp") {
        return Vec::new();
    }
    let name = ident(&item.name);
    let getters =
        members.iter().filter(|it| it.span.bits() > 0 && !it.field.is_bitfield).map(|it| {
            let (get, ty, offset) =
                (ident(&it.field.name), rust_type(&it.ty), number(it.span.offset()));
            quote!(#[inline] pub fn #get(&self) -> Option<#ty> { self.if_written::<_, #offset>() })
        });
    let mut items = vec![quote!(impl Reply<#name> { #(#getters)* })];
    items.extend(length.map(|it| number(it.span.offset())).map(|offset| {
        quote! {
            impl ResponseLength for #name {
                #[inline]
                fn response_length(&self) -> usize {
                    at::<_, Unaligned<u32>, #offset>(self).get() as usize
                }
            }
        }
    }));
    items
}
