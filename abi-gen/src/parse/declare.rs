//! The type of every member, typedef and function: bindgen translates them, and syn reads them.

use std::collections::{HashMap, HashSet};
use std::panic;

use quote::ToTokens;

use super::stage::Stage;
use crate::error::{Error, Result};
use crate::model::{Def, Item, Scalar, Signature, Type};

/// How bindgen names a type that has no name in C.
const UNNAMED: &str = "_bindgen_ty_";

/// bindgen's reading of the headers, by bindgen's names.
#[derive(Default)]
pub(super) struct Declarations {
    members: HashMap<String, HashMap<String, syn::Type>>,
    /// Each enum and the integer that it wraps.
    enums: HashMap<String, syn::Type>,
    aliases: HashMap<String, syn::Type>,
    functions: HashMap<String, syn::Signature>,
}

impl Declarations {
    pub(super) fn read(stage: &Stage) -> Result<Self> {
        let generate = || {
            let bindings = bindgen::builder()
                .header(stage.main_file.to_string_lossy())
                .clang_args(stage.arguments())
                // bindgen skips static functions, and the fast path of verbs is all static inline.
                .clang_arg("-Dstatic=")
                .generate_inline_functions(true)
                .detect_include_paths(false)
                .with_codegen_config(
                    bindgen::CodegenConfig::TYPES | bindgen::CodegenConfig::FUNCTIONS,
                )
                .default_enum_style(bindgen::EnumVariation::NewType {
                    is_bitfield: false,
                    is_global: false,
                })
                .disable_nested_struct_naming()
                .derive_debug(false)
                .layout_tests(false)
                .generate_comments(false)
                .formatter(bindgen::Formatter::None)
                .generate();
            bindings.map(|it| it.to_string()).map_err(|cause| cause.to_string())
        };
        let file = panic::catch_unwind(panic::AssertUnwindSafe(generate))
            .unwrap_or_else(|_| Err("it panicked".to_owned()))
            .and_then(|rust| syn::parse_file(&rust).map_err(|cause| cause.to_string()))
            .map_err(|cause| Error::new(format!("bindgen cannot read the headers: {cause}")))?;

        let mut declarations = Self::default();
        file.items.into_iter().for_each(|item| declarations.add(item));
        Ok(declarations)
    }

    fn add(&mut self, item: syn::Item) {
        match item {
            syn::Item::Struct(it) => match it.fields {
                syn::Fields::Unnamed(tuple) => {
                    let name = it.ident.to_string();
                    self.enums.extend(tuple.unnamed.into_iter().map(|it| (name.clone(), it.ty)));
                }
                named => self.add_members(&it.ident, named.into_iter()),
            },
            syn::Item::Union(it) => self.add_members(&it.ident, it.fields.named.into_iter()),
            // A bitfield's type shows only in its getter.
            syn::Item::Impl(block) => {
                let owner = block.self_ty.to_token_stream().to_string();
                let Some(members) = self.members.get_mut(&owner) else { return };
                for item in block.items {
                    if let syn::ImplItem::Fn(getter) = item
                        && let syn::ReturnType::Type(_, ty) = getter.sig.output
                    {
                        members.entry(getter.sig.ident.to_string()).or_insert(*ty);
                    }
                }
            }
            syn::Item::Type(it) => drop(self.aliases.insert(it.ident.to_string(), *it.ty)),
            // A typedef of an enum is `pub use self::tag as name`.
            syn::Item::Use(it) => {
                if let syn::UseTree::Path(path) = it.tree
                    && let syn::UseTree::Rename(syn::UseRename { ident, rename, .. }) = *path.tree
                {
                    self.aliases.insert(rename.to_string(), syn::parse_quote!(#ident));
                }
            }
            syn::Item::ForeignMod(block) => {
                for item in block.items {
                    if let syn::ForeignItem::Fn(function) = item {
                        self.functions.insert(function.sig.ident.to_string(), function.sig);
                    }
                }
            }
            _ => {}
        }
    }

    fn add_members(&mut self, owner: &syn::Ident, fields: impl Iterator<Item = syn::Field>) {
        let members = fields.filter_map(|field| Some((field.ident?.to_string(), field.ty)));
        self.members.insert(owner.to_string(), members.collect());
    }

    /// Replaces the placeholder types in measured items.
    pub(super) fn fill(&self, items: &mut [Item]) -> Result<()> {
        let tags = items.iter().filter(|item| item.is_tag()).map(|it| it.name.clone()).collect();
        let mut filler = Filler { declared: self, tags, unnamed: HashMap::new() };
        for item in items {
            filler.item(&item.name, &mut item.def).ok_or_else(|| {
                let Item { file, line, name, .. } = item;
                Error::new(format!("{file}:{line}: `{name}` uses a type that has no Rust form"))
            })?;
        }
        Ok(())
    }
}

/// Looks up a C name, to which bindgen appends `_` if it means something in Rust.
fn find<'a, T>(map: &'a HashMap<String, T>, name: &str) -> Option<&'a T> {
    map.get(name).or_else(|| map.get(&format!("{name}_")))
}

struct Filler<'a> {
    declared: &'a Declarations,
    /// The C names of all structs, unions and enums.
    tags: HashSet<String>,
    /// bindgen's name for each unnamed struct met so far.
    unnamed: HashMap<String, String>,
}

impl Filler<'_> {
    fn item(&mut self, name: &str, def: &mut Def) -> Option<()> {
        let declared = self.declared;
        match def {
            Def::Record(record) => {
                let members = find(&declared.members, self.unnamed.get(name).map_or(name, |it| it));
                let mut anonymous = 1..;
                for field in &mut record.fields {
                    let member = match (field.is_anonymous(), field.is_bitfield) {
                        (true, true) => continue,
                        (true, false) => format!("__bindgen_anon_{}", anonymous.next()?),
                        (false, _) => field.name.clone(),
                    };
                    field.ty = self.ty(find(members?, &member)?, &field.ty)?;
                }
            }
            Def::Alias(ty) => {
                *ty = match builtin(name) {
                    Some(builtin) => builtin,
                    None => self.ty(find(&declared.aliases, name)?, ty)?,
                };
            }
            Def::Function(function) => {
                let found = find(&declared.functions, name)?;
                let mut params = Vec::new();
                for input in &found.inputs {
                    let syn::FnArg::Typed(param) = input else { return None };
                    params.push(&*param.ty);
                }
                function.signature =
                    self.signature(params, found.variadic.is_some(), &found.output)?;
            }
            _ => {}
        }
        Some(())
    }

    fn signature(
        &mut self,
        params: Vec<&syn::Type>,
        is_variadic: bool,
        output: &syn::ReturnType,
    ) -> Option<Signature> {
        let params =
            params.into_iter().map(|it| self.ty(it, &Type::Void)).collect::<Option<_>>()?;
        let returns = match output {
            syn::ReturnType::Default => Type::Void,
            syn::ReturnType::Type(_, ty) => self.ty(ty, &Type::Void)?,
        };
        Some(Signature { params, is_variadic, returns })
    }

    fn ty(&mut self, ty: &syn::Type, placeholder: &Type) -> Option<Type> {
        Some(match ty {
            syn::Type::Never(_) => Type::Void,
            syn::Type::Ptr(it) => Type::Pointer {
                to: Box::new(self.ty(&it.elem, placeholder)?),
                is_const: matches!(it.mutability, syn::PointerMutability::Const(_)),
            },
            syn::Type::Array(it) => {
                let syn::Expr::Lit(syn::ExprLit { lit: syn::Lit::Int(len), .. }) = &it.len else {
                    return None;
                };
                let of = Box::new(self.ty(&it.elem, placeholder)?);
                Type::Array { of, len: len.base10_parse().ok()? }
            }
            syn::Type::FnPtr(it) => {
                let params = it.inputs.iter().map(|param| &param.ty).collect();
                Type::Function(Box::new(self.signature(
                    params,
                    it.variadic.is_some(),
                    &it.output,
                )?))
            }
            syn::Type::Path(it) => self.path(it.path.segments.last()?, placeholder)?,
            _ => return None,
        })
    }

    fn path(&mut self, segment: &syn::PathSegment, placeholder: &Type) -> Option<Type> {
        let (declared, name) = (self.declared, segment.ident.to_string());
        if let syn::PathArguments::AngleBracketed(generics) = &segment.arguments {
            let syn::GenericArgument::Type(inner) = generics.args.first()? else { return None };
            let inner = self.ty(inner, placeholder)?;
            return match name.as_str() {
                "__IncompleteArrayField" => Some(Type::Array { of: Box::new(inner), len: 0 }),
                "Option" | "ManuallyDrop" | "__BindgenUnionField" => Some(inner),
                _ => None,
            };
        }
        if let Some(builtin) = builtin(&name) {
            return Some(builtin);
        }
        if let Some(alias) = declared.aliases.get(&name) {
            return self.ty(alias, placeholder);
        }
        let c_name = [name.as_str(), name.trim_end_matches('_')];
        let c_name = c_name.into_iter().find(|it| self.tags.contains(*it)).map(str::to_owned);
        match (declared.enums.get(&name), c_name, placeholder) {
            (Some(_), Some(c_name), _) => Some(Type::Enum(c_name)),
            (Some(repr), None, _) => self.ty(repr, placeholder),
            (None, Some(c_name), _) => Some(Type::Record(c_name)),
            (None, None, Type::Record(path)) if name.contains(UNNAMED) => {
                self.unnamed.insert(path.clone(), name);
                Some(placeholder.clone())
            }
            (None, None, _) => None,
        }
    }
}

/// The types at which resolving typedefs stops, because they mean the same on every target.
pub(super) fn builtin(name: &str) -> Option<Type> {
    use Scalar::*;
    Some(Type::Scalar(match name {
        "c_void" => return Some(Type::Void),
        "c_char" => Char,
        "c_uchar" | "u8" => U8,
        "c_schar" | "i8" => I8,
        "c_ushort" | "u16" => U16,
        "c_short" | "i16" => I16,
        "c_uint" | "u32" => U32,
        "c_int" | "i32" => I32,
        "c_ulonglong" | "u64" | "__u64" => U64,
        "c_longlong" | "i64" | "__s64" => I64,
        "c_ulong" => Ulong,
        "c_long" => Long,
        "usize" | "__kernel_size_t" => Usize,
        "isize" | "__kernel_ssize_t" => Isize,
        "u128" => U128,
        "i128" => I128,
        "bool" => Bool,
        "f32" => F32,
        "f64" => F64,
        "__be16" => Be16,
        "__be32" => Be32,
        "__be64" => Be64,
        "__le16" => Le16,
        "__le32" => Le32,
        "__le64" => Le64,
        _ => return None,
    }))
}
