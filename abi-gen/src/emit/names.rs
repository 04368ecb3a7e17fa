//! C's names and types as Rust tokens.

use proc_macro2::{Ident, Literal, Span, TokenStream};
use quote::quote;

use crate::model::{Param, Scalar, Signature, Type};

#[rustfmt::skip]
fn is_keyword(name: &str) -> bool {
    matches!(name,
        "abstract" | "as" | "async" | "await" | "become" | "box" | "break" | "const" | "continue"
        | "do" | "dyn" | "else" | "enum" | "extern" | "false" | "final" | "fn" | "for" | "gen"
        | "if" | "impl" | "in" | "let" | "loop" | "macro" | "match" | "mod" | "move" | "mut"
        | "override" | "priv" | "pub" | "ref" | "return" | "static" | "struct" | "trait" | "true"
        | "try" | "type" | "typeof" | "unsafe" | "unsized" | "use" | "virtual" | "where" | "while"
        | "yield")
}

/// A model's name as an identifier. The unnamed `outer.#0` becomes `outer__anon0`.
pub(super) fn ident(name: &str) -> Ident {
    let span = Span::call_site();
    match name {
        // These keywords have no raw form.
        "self" | "Self" | "super" | "crate" | "_" => Ident::new(&format!("{name}_"), span),
        _ if is_keyword(name) => Ident::new_raw(name, span),
        _ if name.contains(['.', '#', '@']) => {
            Ident::new(&name.replace('.', "__").replace('#', "anon").replace('@', "_"), span)
        }
        _ => Ident::new(name, span),
    }
}

pub(super) fn number(value: impl Into<i128>) -> Literal {
    Literal::i128_unsuffixed(value.into())
}

pub(super) fn scalar(scalar: Scalar) -> TokenStream {
    match scalar {
        Scalar::Be16 => quote!(Be16),
        Scalar::Be32 => quote!(Be32),
        Scalar::Be64 => quote!(Be64),
        Scalar::Le16 => quote!(Le16),
        Scalar::Le32 => quote!(Le32),
        Scalar::Le64 => quote!(Le64),
        Scalar::Long => quote!(::core::ffi::c_long),
        Scalar::Ulong => quote!(::core::ffi::c_ulong),
        Scalar::Char => quote!(::core::ffi::c_char),
        primitive => {
            let name = ident(primitive.name());
            quote!(#name)
        }
    }
}

pub(super) fn rust_type(ty: &Type) -> TokenStream {
    match ty {
        Type::Void => quote!(::core::ffi::c_void),
        Type::Scalar(it) => scalar(*it),
        Type::Record(name) | Type::Enum(name) => {
            let name = ident(name);
            quote!(#name)
        }
        Type::Pointer { to, is_const } => {
            let to = rust_type(to);
            if *is_const { quote!(*const #to) } else { quote!(*mut #to) }
        }
        Type::Array { of, len } => {
            let (of, len) = (rust_type(of), number(*len));
            quote!([#of; #len])
        }
        Type::Function(it) => {
            let signature = signature(it, &[]);
            quote!(Option<unsafe extern "C" fn #signature>)
        }
    }
}

/// What follows the name in a function's declaration. Parameters beyond `names` are `_`.
pub(super) fn signature(signature: &Signature, names: &[Param]) -> TokenStream {
    let params = signature.params.iter().enumerate().map(|(position, ty)| {
        let ty = rust_type(ty);
        match names.get(position).map(|param| ident(&param.name)) {
            Some(name) => quote!(#name: #ty),
            None => quote!(_: #ty),
        }
    });
    let params = params.chain(signature.is_variadic.then(|| quote!(...)));
    let returns =
        (signature.returns != Type::Void).then(|| rust_type(&signature.returns)).into_iter();
    quote!((#(#params),*) #(-> #returns)*)
}
