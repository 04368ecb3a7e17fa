//! What clang knows and bindgen drops or gets wrong: sizes, offsets, values, files and lines.
//!
//! Types are left as placeholders for [`declare`](super::declare) to fill in.

#![allow(non_upper_case_globals)]

use std::collections::{HashMap, HashSet, VecDeque};
use std::fmt::Display;
use std::hash::{DefaultHasher, Hash, Hasher};

use clang_sys::{
    CXCursor_CompoundStmt, CXCursor_EnumConstantDecl, CXCursor_EnumDecl, CXCursor_FunctionDecl,
    CXCursor_ParmDecl, CXCursor_StructDecl, CXCursor_TypedefDecl, CXCursor_UnionDecl,
    CXCursor_VarDecl,
};

use super::clang::{Cursor, Diagnostic, Token, Ty};
use super::extent::Extents;
use super::stage::{Manner, Stage};
use super::translate::{portable, translate};
use crate::digest::Digest;
use crate::error::{Error, Result};
use crate::limits::{self, Exceeded};
use crate::model::{
    Body, BodyKind, Constant, Def, Enum, Enumerator, Field, Function, Integer, Item, Param, Record,
    Scalar, Signature, Span, Type,
};
use crate::target::PerTarget;

pub(super) struct Measured {
    /// An unnamed struct comes after the one that holds it.
    pub(super) items: Vec<Item>,
    /// Equal on two targets when their declarations read the same.
    pub(super) fingerprint: u64,
    /// In a tolerant reading, what could not be measured, and the file that has it.
    pub(super) faults: Vec<(String, Error)>,
}

/// Measures what the staged headers declare, and every type that they refer to.
///
/// A declaration in which one of `errors` lies cannot be measured.
pub(super) fn measure(
    top_level: &[Cursor<'_>],
    errors: &[Diagnostic],
    stage: &Stage,
) -> Result<Measured> {
    let mut walk = Walk {
        errors,
        stage,
        faults: Vec::new(),
        names: HashMap::new(),
        queue: VecDeque::new(),
        items: Vec::new(),
        extents: Extents::default(),
        spellings: DefaultHasher::new(),
    };
    let mut ordinary_names = HashSet::new();
    for &cursor in top_level {
        let is_ours = || stage.wants(&cursor.place().path, || cursor.name());
        let holds_ours =
            || enumerators(cursor).any(|it| stage.wants(&it.place().path, || it.name()));
        match cursor.kind() {
            CXCursor_StructDecl | CXCursor_UnionDecl if !cursor.is_unnamed() && is_ours() => {
                walk.enqueue(cursor, "");
            }
            CXCursor_EnumDecl if is_ours() || holds_ours() => drop(walk.enqueue(cursor, "")),
            CXCursor_TypedefDecl | CXCursor_FunctionDecl
                if is_ours() && ordinary_names.insert(cursor.name()) =>
            {
                let measured = walk.typedef_or_function(cursor);
                walk.tolerate(cursor, measured)?;
            }
            CXCursor_VarDecl if is_ours() && ordinary_names.insert(cursor.name()) => {
                let body = body(&cursor.tokens(), BodyKind::Variable);
                walk.items
                    .push(Item { body, ..stage.item(&cursor.place(), cursor.name(), Def::Macro) });
            }
            _ => {}
        }
    }
    while let Some((cursor, name)) = walk.queue.pop_front() {
        let Some(cursor) = cursor.definition() else {
            walk.push(cursor, name, Def::Opaque);
            continue;
        };
        let def = walk.require_sound(cursor).and_then(|()| match cursor.kind() {
            CXCursor_EnumDecl => walk.enumeration(cursor).map(Def::Enum),
            _ => walk.record(cursor, &name).map(Def::Record),
        });
        let def = walk.tolerate(cursor, def)?.unwrap_or(Def::Opaque);
        walk.push(cursor, name, def);
    }
    if !walk.faults.is_empty() {
        spread_opacity(&mut walk.items);
    }
    Ok(Measured { items: walk.items, fingerprint: walk.spellings.finish(), faults: walk.faults })
}

/// A struct that holds one without a layout has none itself.
fn spread_opacity(items: &mut [Item]) {
    loop {
        let opaque = items.iter().filter(|it| it.def == Def::Opaque).map(|it| it.name.clone());
        let opaque: HashSet<_> = opaque.collect();
        let is_opaque = |field: &Field| matches!(field.ty.element(), Type::Record(it) | Type::Enum(it) if opaque.contains(it));
        let holders = items
            .iter_mut()
            .filter(|it| it.record().is_some_and(|it| it.fields.iter().any(is_opaque)));
        if holders.map(|holder| holder.def = Def::Opaque).count() == 0 {
            return;
        }
    }
}

pub(super) fn body(tokens: &[Token], kind: BodyKind) -> Option<Body> {
    Some(Body { digest: Digest::of_words(tokens.iter().map(|it| &it.text)), kind })
}

struct Walk<'a> {
    stage: &'a Stage,
    errors: &'a [Diagnostic],
    faults: Vec<(String, Error)>,
    /// The name given to each struct, union and enum met so far.
    names: HashMap<usize, String>,
    queue: VecDeque<(Cursor<'a>, String)>,
    items: Vec<Item>,
    extents: Extents,
    spellings: DefaultHasher,
}

impl<'a> Walk<'a> {
    fn push(&mut self, cursor: Cursor<'a>, name: String, def: Def) {
        name.hash(&mut self.spellings);
        self.items.push(self.stage.item(&cursor.place(), name, def));
    }

    fn tolerate<T>(&mut self, cursor: Cursor<'a>, result: Result<T>) -> Result<Option<T>> {
        match (result, &self.stage.manner) {
            (Err(fault), Manner::Tolerant) => {
                self.faults.push((cursor.place().path, fault));
                Ok(None)
            }
            (result, _) => result.map(Some),
        }
    }

    fn fault(&self, cursor: Cursor<'a>, fault: impl Display) -> Error {
        self.stage.error(&cursor.place(), &format!("`{}` {fault}", cursor.name()))
    }

    /// clang mends a faulty declaration as best it can, and its layout is then not to be trusted.
    fn require_sound(&self, cursor: Cursor<'a>) -> Result<()> {
        if self.errors.is_empty() {
            return Ok(());
        }
        let (path, lines) = (cursor.place().path, cursor.lines());
        match self.errors.iter().find(|it| it.place.path == path && lines.contains(&it.place.line))
        {
            Some(it) => Err(self.stage.error(&it.place, &format!("error: {}", it.message))),
            None => Ok(()),
        }
    }

    /// Names a struct, union or enum and has it measured once. `path` names an unnamed struct.
    fn enqueue(&mut self, tag: Cursor<'a>, path: &str) -> String {
        let name = self.names.entry(tag.identity()).or_insert_with(|| {
            let name = if !tag.is_unnamed() {
                tag.ty().spelling().rsplit(' ').next().unwrap_or_default().to_owned()
            } else if tag.kind() == CXCursor_EnumDecl {
                format!("#{}", enumerators(tag).next().map(Cursor::name).unwrap_or_default())
            } else {
                path.to_owned()
            };
            self.queue.push_back((tag, name.clone()));
            name
        });
        name.clone()
    }

    /// Enqueues the tags in the type of `owner`, and returns its placeholder: the unnamed struct in
    /// it, if there is one.
    fn follow(&mut self, owner: Cursor<'a>, path: &str) -> Result<Type> {
        owner.declared_ty().spellings().hash(&mut self.spellings);
        let mut placeholder = Type::Void;
        let mut pending: Vec<(Ty<'a>, usize)> = vec![(owner.ty(), 0)];
        while let Some((ty, depth)) = pending.pop() {
            if depth > limits::NESTING {
                return Err(self.fault(owner, Exceeded::Nesting));
            }
            if let Some(tag) = ty.tag() {
                let name = self.enqueue(tag, path);
                if tag.is_unnamed() && tag.kind() != CXCursor_EnumDecl {
                    placeholder = Type::Record(name);
                }
            }
            pending.extend(ty.parts().into_iter().map(|part| (part, depth + 1)));
        }
        let ty = translate(owner.declared_ty(), &self.names);
        match (&self.stage.manner, ty, owner.ty().layout()) {
            (Manner::Strict, ..) => Ok(placeholder),
            (_, Some(ty), _) => Ok(ty),
            // A vector or a `long double` can still be judged as bytes.
            (Manner::Tolerant, None, Some(layout)) => {
                Ok(Type::Array { of: Box::new(Type::Scalar(Scalar::U8)), len: layout.size })
            }
            _ => Err(self.fault(owner, "uses a type that has no Rust form")),
        }
    }

    fn typedef_or_function(&mut self, cursor: Cursor<'a>) -> Result<()> {
        self.extents.check(cursor).map_err(|limit| self.fault(cursor, limit))?;
        self.require_sound(cursor)?;
        let name = cursor.name();
        let placeholder = self.follow(cursor, &format!("{name}.#0"))?;
        if cursor.kind() == CXCursor_FunctionDecl {
            let signature = match placeholder {
                Type::Function(signature) => *signature,
                _ => Signature { params: vec![], is_variadic: false, returns: Type::Void },
            };
            let is_inline = cursor.is_inline();
            let params = cursor.children().into_iter().filter(|it| it.kind() == CXCursor_ParmDecl);
            let params = params.zip(1..).map(|(param, position)| Param {
                name: Some(param.name())
                    .filter(|it| !it.is_empty())
                    .unwrap_or(format!("arg{position}")),
                is_array: param.is_declared_as_array(),
            });
            let function = Function { signature, params: params.collect(), is_inline };
            self.push(cursor, name, Def::Function(function));
            let parts = cursor.definition().map(Cursor::children).unwrap_or_default();
            if let Some(block) = parts.into_iter().find(|it| it.kind() == CXCursor_CompoundStmt)
                && let Some(item) = self.items.last_mut()
            {
                item.body = body(&block.tokens(), BodyKind::Inline);
            }
        } else if cursor.ty().tag().is_none_or(|tag| self.names[&tag.identity()] != name) {
            let ty = portable(&name)
                .filter(|_| !matches!(self.stage.manner, Manner::Strict))
                .unwrap_or(placeholder);
            self.push(cursor, name, Def::Alias(ty));
        }
        Ok(())
    }

    fn record(&mut self, cursor: Cursor<'a>, name: &str) -> Result<Record> {
        self.extents.check(cursor).map_err(|limit| self.fault(cursor, limit))?;
        let layout = cursor.ty().layout().filter(|layout| layout.size <= limits::RECORD_BYTES);
        let layout = layout.ok_or_else(|| self.fault(cursor, Exceeded::RecordBytes))?;
        // A tag declared inside a struct is visible outside it, even if no member has its type.
        for child in cursor.children() {
            match child.kind() {
                CXCursor_StructDecl | CXCursor_UnionDecl if child.is_unnamed() => {}
                CXCursor_StructDecl | CXCursor_UnionDecl | CXCursor_EnumDecl => {
                    self.enqueue(child, "");
                }
                _ => {}
            }
        }

        let (mut fields, mut anonymous) = (Vec::new(), 0..);
        for member in cursor.ty().fields() {
            let mut member_name = member.name();
            let width = member.bitfield_width();
            // Newer versions of clang describe an anonymous member in place of an empty name.
            if member_name.is_empty() || member_name.contains(' ') {
                if width == Some(0) {
                    continue;
                }
                member_name = format!("#{}", anonymous.next().unwrap_or_default());
            }
            fields.push(self.field(member, member_name, name)?);
        }
        let is_union = cursor.kind() == CXCursor_UnionDecl;
        Ok(Record { is_union, layout: PerTarget::same(layout), fields })
    }

    fn field(&mut self, cursor: Cursor<'a>, name: String, parent: &str) -> Result<Field> {
        let width = cursor.bitfield_width();
        (&name, width).hash(&mut self.spellings);
        let bits = width.or_else(|| Some(cursor.ty().layout()?.size * 8));
        let (Some(start), Some(bits)) = (cursor.bit_offset(), bits) else {
            return Err(self.fault(cursor, "has no fixed layout"));
        };
        let mut ty = self.follow(cursor, &format!("{parent}.{name}"))?;
        if width.is_some() && name.starts_with('#') {
            // bindgen does not mention a bitfield without a name.
            ty = Type::Scalar(cursor.ty().integer().unwrap_or(Scalar::U64));
        }
        let tokens = if cursor.is_declared_as_array() { cursor.tokens() } else { Vec::new() };
        let declarator = tokens.iter().rposition(|token| token.text == name);
        Ok(Field {
            uses: declarator.map(|name| identifiers(&tokens[name + 1..])).unwrap_or_default(),
            name,
            line: cursor.place().line,
            ty,
            is_bitfield: width.is_some(),
            span: PerTarget::same(Span { start, end: start + bits }),
        })
    }

    fn enumeration(&self, cursor: Cursor<'a>) -> Result<Enum> {
        // An enum's width follows from its values, whether the target calls that `long` or not.
        let fixed_width = |owner: Cursor<'a>, ty: Ty<'a>| match ty.integer() {
            Some(Scalar::Ulong) => Ok(Scalar::U64),
            Some(Scalar::Long) => Ok(Scalar::I64),
            other => other.ok_or_else(|| self.fault(owner, "is wider than 64 bits")),
        };
        let mut members = Vec::new();
        for member in enumerators(cursor) {
            let ty = fixed_width(member, member.ty())?;
            let value = Integer { ty, value: member.enumerator_value(ty.is_signed()) };
            let is_counted = !member.children().into_iter().any(Cursor::is_expression);
            let tokens = if is_counted { Vec::new() } else { member.tokens() };
            let uses = identifiers(tokens.get(1..).unwrap_or_default());
            let constant = Constant { value: PerTarget::same(value), uses };
            let (name, line) = (member.name(), member.place().line);
            members.push(Enumerator { name, line, is_counted, constant });
        }
        Ok(Enum { repr: fixed_width(cursor, cursor.enum_repr())?, members })
    }
}

fn enumerators(parent: Cursor<'_>) -> impl Iterator<Item = Cursor<'_>> {
    parent.children().into_iter().filter(|child| child.kind() == CXCursor_EnumConstantDecl)
}

/// The distinct names among `tokens`, sorted.
pub(super) fn identifiers(tokens: &[Token]) -> Vec<String> {
    let mut names: Vec<_> =
        tokens.iter().filter(|it| it.is_identifier).map(|it| it.text.clone()).collect();
    names.sort();
    names.dedup();
    names
}
