//! C types with their typedefs resolved, and how a snapshot spells them.

use std::collections::HashMap;
use std::fmt;

use super::c_name;
use crate::limits;
use crate::target::Target;

macro_rules! scalars {
    ($($variant:ident $name:literal $c_name:literal,)*) => {
        /// A type without parts.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub(crate) enum Scalar { $($variant,)* }

        impl Scalar {
            /// Its name in a snapshot.
            pub(crate) fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// Its name in a kernel header.
            pub(crate) fn c_name(self) -> &'static str {
                match self { $(Self::$variant => $c_name,)* }
            }

            pub(crate) fn from_name(name: &str) -> Option<Self> {
                match name { $($name => Some(Self::$variant),)* _ => None }
            }
        }
    };
}

scalars! {
    U8 "u8" "__u8", U16 "u16" "__u16", U32 "u32" "__u32", U64 "u64" "__u64", U128 "u128" "__u128",
    I8 "i8" "__s8", I16 "i16" "__s16", I32 "i32" "__s32", I64 "i64" "__s64", I128 "i128" "__s128",
    Be16 "be16" "__be16", Be32 "be32" "__be32", Be64 "be64" "__be64",
    Le16 "le16" "__le16", Le32 "le32" "__le32", Le64 "le64" "__le64",
    Long "long" "long", Ulong "ulong" "unsigned long",
    Isize "isize" "ssize_t", Usize "usize" "size_t",
    Char "char" "char", Bool "bool" "bool", F32 "f32" "float", F64 "f64" "double",
}

impl Scalar {
    pub(crate) fn size(self, target: Target) -> u64 {
        use Scalar::*;
        match self {
            U8 | I8 | Char | Bool => 1,
            U16 | I16 | Be16 | Le16 => 2,
            U32 | I32 | Be32 | Le32 | F32 => 4,
            U64 | I64 | Be64 | Le64 | F64 => 8,
            U128 | I128 => 16,
            Long | Ulong | Isize | Usize => target.pointer_size(),
        }
    }

    pub(crate) fn align(self, target: Target) -> u64 {
        match (self.size(target), target) {
            (8, Target::I686) => 4,
            (16, Target::S390x) => 8,
            (size, _) => size,
        }
    }

    pub(crate) fn has_byte_order(self) -> bool {
        use Scalar::*;
        matches!(self, Be16 | Be32 | Be64 | Le16 | Le32 | Le64)
    }

    pub(crate) fn is_signed(self) -> bool {
        use Scalar::*;
        matches!(self, I8 | I16 | I32 | I64 | I128 | Long | Isize)
    }
}

/// The type of a member, a parameter or a typedef.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Type {
    Void,
    Scalar(Scalar),
    /// A struct or union, by name.
    Record(String),
    Enum(String),
    Pointer {
        to: Box<Type>,
        is_const: bool,
    },
    /// A flexible array has length 0.
    Array {
        of: Box<Type>,
        len: u64,
    },
    /// A pointer to a function.
    Function(Box<Signature>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Signature {
    pub(crate) params: Vec<Type>,
    pub(crate) is_variadic: bool,
    pub(crate) returns: Type,
}

impl Type {
    /// The type itself, or for an array of any rank its element.
    pub(crate) fn element(&self) -> &Self {
        match self {
            Self::Array { of, .. } => of.element(),
            other => other,
        }
    }

    /// Calls `visit` with each struct, union and enum that the type names, through pointers too.
    pub(crate) fn for_each_tag<'a>(&'a self, visit: &mut dyn FnMut(&'a str)) {
        match self {
            Self::Void | Self::Scalar(_) => {}
            Self::Record(name) | Self::Enum(name) => visit(name),
            Self::Pointer { to: inner, .. } | Self::Array { of: inner, .. } => {
                inner.for_each_tag(visit);
            }
            Self::Function(signature) => {
                for part in signature.params.iter().chain([&signature.returns]) {
                    part.for_each_tag(visit);
                }
            }
        }
    }

    pub(super) fn rename_tags(&mut self, names: &HashMap<String, String>) {
        match self {
            Self::Void | Self::Scalar(_) => {}
            Self::Record(name) | Self::Enum(name) => {
                if let Some(new) = names.get(name) {
                    name.clone_from(new);
                }
            }
            Self::Pointer { to: inner, .. } | Self::Array { of: inner, .. } => {
                inner.rename_tags(names)
            }
            Self::Function(signature) => signature.rename_tags(names),
        }
    }

    /// A C declaration of `name`, which may be empty.
    pub(crate) fn declare(&self, name: &str, keyword: &dyn Fn(&str) -> &'static str) -> String {
        let base = match self {
            Self::Void => "void".to_owned(),
            Self::Scalar(scalar) => scalar.c_name().to_owned(),
            Self::Record(tag) if tag.contains('.') => format!("{} {{...}}", keyword(tag)),
            Self::Record(tag) => format!("{} {}", keyword(tag), c_name(tag)),
            Self::Enum(tag) => format!("enum {}", c_name(tag)),
            Self::Pointer { to, is_const } => {
                let is_array = matches!(**to, Self::Array { .. });
                let name = if is_array { format!("(*{name})") } else { format!("*{name}") };
                return format!(
                    "{}{}",
                    if *is_const { "const " } else { "" },
                    to.declare(&name, keyword)
                );
            }
            Self::Array { of, len: 0 } => return of.declare(&format!("{name}[]"), keyword),
            Self::Array { of, len } => return of.declare(&format!("{name}[{len}]"), keyword),
            Self::Function(signature) => return signature.declare(&format!("(*{name})"), keyword),
        };
        let space = if name.is_empty() || name.starts_with('[') { "" } else { " " };
        format!("{base}{space}{name}")
    }

    /// Reads what `Display` writes.
    pub(crate) fn parse(mut text: &str) -> Option<Self> {
        let parsed = Self::take(&mut text, 0)?;
        text.is_empty().then_some(parsed)
    }

    fn take(text: &mut &str, depth: usize) -> Option<Self> {
        if depth > limits::NESTING {
            return None;
        }
        let inner = |text: &mut &str| Self::take(text, depth + 1);
        if eat(text, "*") {
            let is_const = eat(text, "const:");
            return Some(Self::Pointer { to: Box::new(inner(text)?), is_const });
        }
        if eat(text, "[") {
            let (len, rest) = text.split_once(']')?;
            *text = rest;
            return Some(Self::Array { len: len.parse().ok()?, of: Box::new(inner(text)?) });
        }
        if eat(text, "fn(") {
            let (mut params, mut is_variadic) = (Vec::new(), false);
            while !eat(text, ")") {
                if eat(text, "...") {
                    is_variadic = true;
                } else {
                    params.push(inner(text)?);
                    eat(text, ",");
                }
            }
            let returns = inner(text)?;
            return Some(Self::Function(Box::new(Signature { params, is_variadic, returns })));
        }
        let (word, rest) = text.split_at(text.find([',', ')']).unwrap_or(text.len()));
        *text = rest;
        match word.split_once(':') {
            Some(("record", name)) => Some(Self::Record(name.to_owned())),
            Some(("enum", name)) => Some(Self::Enum(name.to_owned())),
            None if word == "void" => Some(Self::Void),
            _ => Scalar::from_name(word).map(Self::Scalar),
        }
    }
}

impl Signature {
    pub(super) fn rename_tags(&mut self, names: &HashMap<String, String>) {
        self.params.iter_mut().chain([&mut self.returns]).for_each(|it| it.rename_tags(names));
    }

    /// A C declaration of the function `name`.
    pub(crate) fn declare(&self, name: &str, keyword: &dyn Fn(&str) -> &'static str) -> String {
        let mut params: Vec<_> = self.params.iter().map(|it| it.declare("", keyword)).collect();
        params.extend(self.is_variadic.then(|| "...".to_owned()));
        params.extend(params.is_empty().then(|| "void".to_owned()));
        self.returns.declare(&format!("{name}({})", params.join(", ")), keyword)
    }
}

fn eat(text: &mut &str, prefix: &str) -> bool {
    text.strip_prefix(prefix).map(|rest| *text = rest).is_some()
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Void => f.write_str("void"),
            Self::Scalar(scalar) => f.write_str(scalar.name()),
            Self::Record(name) => write!(f, "record:{name}"),
            Self::Enum(name) => write!(f, "enum:{name}"),
            Self::Pointer { to, is_const: true } => write!(f, "*const:{to}"),
            Self::Pointer { to, is_const: false } => write!(f, "*{to}"),
            Self::Array { of, len } => write!(f, "[{len}]{of}"),
            Self::Function(signature) => signature.fmt(f),
        }
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut params: Vec<_> = self.params.iter().map(Type::to_string).collect();
        params.extend(self.is_variadic.then(|| "...".to_owned()));
        write!(f, "fn({}){}", params.join(","), self.returns)
    }
}
