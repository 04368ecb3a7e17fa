//! Types straight from libclang, for headers that bindgen cannot take: it needs all of its input to
//! compile as one file. A test holds the two readings to the same result.

use std::collections::HashMap;

use super::clang::{Form, Ty};
use super::declare::builtin;
use crate::model::{Scalar, Signature, Type};

/// `tags` has the name of each struct, union and enum in `ty`.
pub(super) fn translate(ty: Ty<'_>, tags: &HashMap<usize, String>) -> Option<Type> {
    let inner = |ty| translate(ty, tags).map(Box::new);
    Some(match ty.form()? {
        Form::Void => Type::Void,
        Form::Scalar(scalar) => Type::Scalar(scalar),
        Form::Typedef(name, meaning) => portable(&name).or_else(|| translate(meaning, tags))?,
        Form::Record(tag) => Type::Record(tags.get(&tag.identity())?.clone()),
        Form::Enum(tag) if tag.is_unnamed() => translate(tag.enum_repr(), tags)?,
        Form::Enum(tag) => Type::Enum(tags.get(&tag.identity())?.clone()),
        Form::Pointer(to) if to.is_function() => translate(to, tags)?,
        Form::Pointer(to) => Type::Pointer { to: inner(to)?, is_const: to.is_const() },
        Form::Array(of, len) => Type::Array { of: inner(of)?, len },
        Form::Function { params, returns, is_variadic } => {
            let parameter = |ty: Ty<'_>| match translate(ty, tags)? {
                Type::Array { of, .. } => Some(Type::Pointer { to: of, is_const: ty.is_const() }),
                other => Some(other),
            };
            let params = params.into_iter().map(parameter).collect::<Option<_>>()?;
            let returns = translate(returns, tags)?;
            Type::Function(Box::new(Signature { params, is_variadic, returns }))
        }
    })
}

/// The typedefs that mean the same on every target, whatever they are made of there.
pub(crate) fn portable(name: &str) -> Option<Type> {
    use Scalar::*;
    Some(Type::Scalar(match name {
        "uint64_t" => U64,
        "int64_t" => I64,
        "size_t" | "uintptr_t" => Usize,
        "ssize_t" | "intptr_t" | "ptrdiff_t" => Isize,
        _ if name.starts_with("__") => return builtin(name),
        _ => return None,
    }))
}
