//! The layouts and values of one model, for `abi-gen show`.

use serde_json::{Value, json};

use super::{extent, position, printable, table};
use crate::check::show_integer;
use crate::error::{Result, bail};
use crate::model::{
    BodyKind, Def, Family, Item, Member, Model, NamedConstant, Record, Span, Type, c_name,
};
use crate::target::Target;

/// Everything in a model on one target, or the one thing of a name.
#[derive(Debug)]
pub struct Listing<'a> {
    model: &'a Model,
    target: Target,
    items: Vec<&'a Item>,
    constants: Vec<NamedConstant<'a>>,
}

/// A line of a layout table: a member, or with an empty name a hole.
pub(super) struct Line {
    pub(super) span: Span,
    pub(super) name: String,
    pub(super) ty: String,
}

/// The members that a struct spells out, those of unnamed structs too, and its holes.
pub(super) fn layout(model: &Model, record: &Record, target: Target) -> Vec<Line> {
    let members = own_members(model, record, target).into_iter().map(
        |Member { span, path, field, .. }| {
            let name = if field.is_anonymous() { "(unnamed)".to_owned() } else { path };
            Line { span, name, ty: model.declare(&field.ty, "") }
        },
    );
    let mut lines: Vec<_> = members.collect();
    for hole in model.holes(record, target) {
        let is_inside =
            |line: &Line| line.name.starts_with(&hole.parent) && line.span.end <= hole.span.start;
        let after = lines.iter().rposition(is_inside).map_or(0, |it| it + 1);
        lines.insert(after, Line { span: hole.span, name: String::new(), ty: String::new() });
    }
    lines
}

fn own_members<'a>(model: &'a Model, record: &'a Record, target: Target) -> Vec<Member<'a>> {
    model.members(record, target, &|name| !name.contains('.'))
}

/// The end of a message that `name` is unknown.
pub(super) fn suggest<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> String {
    let wanted = name.to_ascii_lowercase();
    let mut similar: Vec<_> =
        known.filter(|it| it.to_ascii_lowercase().contains(&wanted)).collect();
    similar.sort_by_key(|it| (it.len(), *it));
    similar.dedup();
    similar.truncate(8);
    if similar.is_empty() {
        String::new()
    } else {
        format!("; similar names: {}", similar.join(", "))
    }
}

/// `name` without the keyword that C puts before it.
pub(super) fn bare(name: &str) -> &str {
    name.split_whitespace().last().unwrap_or(name)
}

impl<'a> Listing<'a> {
    /// Lists what is called `name`, or with `None` everything.
    ///
    /// # Errors
    /// The model lacks the target, or has nothing called `name`.
    pub fn new(model: &'a Model, target: Target, name: Option<&str>) -> Result<Self> {
        model.require(target.into())?;
        let name = name.map(bare);
        let is_wanted = |item: &Item| {
            name.map_or(item.family() != Family::Foreign, |name| c_name(&item.name) == name)
        };
        let named = || model.items_on(target).filter(|item| item.is_named());
        let items: Vec<_> = named().filter(|item| is_wanted(item)).collect();
        let constants =
            model.constants(target).filter(|it| is_wanted(it.item) || Some(it.name) == name);
        let constants: Vec<_> = constants.collect();
        if let Some(name) = name.filter(|_| items.is_empty() && constants.is_empty()) {
            let known =
                named().map(|it| it.name.as_str()).chain(model.constants(target).map(|it| it.name));
            bail!("{} has nothing called `{name}`{}", model.title(), suggest(name, known));
        }
        Ok(Self { model, target, items, constants })
    }

    /// A table for each struct, with its holes marked, and a line for everything else.
    pub fn to_text(&self) -> String {
        let Self { model, target, .. } = *self;
        let (mut text, mut others) = (String::new(), String::new());
        for item in &self.items {
            let name = &c_name(&item.name);
            match &item.def {
                Def::Record(record) => text += &self.record_table(item, record),
                _ if item.body.as_ref().is_some_and(|it| it.kind == BodyKind::Variable) => {
                    others += &format!("/* {name} is a variable */\n");
                }
                Def::Opaque => others += &format!("struct {name};\n"),
                Def::Alias(ty) => others += &format!("typedef {};\n", model.declare(ty, name)),
                Def::Function(it) => {
                    let inline = if it.is_inline { "inline " } else { "" };
                    others += &format!("{inline}{};\n", model.declare_function(it, name));
                }
                Def::Text(value) => others += &format!("#define {name} {value:?}\n"),
                Def::Macro => {
                    others += &format!("#define {name} /* no constant value on {target} */\n")
                }
                Def::Enum(_) | Def::Constant(_) => {}
            }
        }
        let constants = self.constants.iter().map(|it| {
            vec![
                it.name.to_owned(),
                format!("= {}", show_integer(it.integer)),
                it.integer.ty.c_name().to_owned(),
            ]
        });
        (text + &table(&constants.collect::<Vec<_>>(), "") + &others).trim_end().to_owned() + "\n"
    }

    fn record_table(&self, item: &Item, record: &Record) -> String {
        let mut rows = vec![["offset", "size", "member", "type"].map(str::to_owned).to_vec()];
        for Line { span, name, ty } in layout(self.model, record, self.target) {
            let name = if name.is_empty() { "-- hole --".to_owned() } else { name };
            rows.push(vec![
                format!("{:>6}", position(span.start)),
                format!("{:>4}", extent(span)),
                name,
                ty,
            ]);
        }
        let (keyword, layout) = (record.keyword(), record.layout[self.target]);
        let place =
            format!("{}:{}", printable(self.model.path(&item.file, self.target)), item.line);
        let facts =
            format!("{} bytes, aligned to {} on {}", layout.size, layout.align, self.target);
        format!("{keyword} {}: {facts} ({place})\n{}\n", c_name(&item.name), table(&rows, "  "))
    }

    /// `{"structs": [...], "constants": [...], ...}`, in bytes.
    pub fn to_json(&self) -> String {
        let (mut structs, mut functions, mut strings) = (Vec::new(), Vec::new(), Vec::new());
        for item in &self.items {
            let mut value =
                json!({"name": c_name(&item.name), "file": item.file, "line": item.line});
            match &item.def {
                Def::Record(record) => {
                    let layout = record.layout[self.target];
                    let holes = self.model.holes(record, self.target);
                    value["kind"] = json!(record.keyword());
                    value["size"] = json!(layout.size);
                    value["align"] = json!(layout.align);
                    value["fields"] =
                        self.fields(&own_members(self.model, record, self.target), None);
                    value["holes"] = holes.iter().map(|hole| place(hole.span, false)).collect();
                    structs.push(value);
                }
                Def::Function(function) => {
                    value["declaration"] = json!(self.model.declare_function(function, &item.name));
                    value["inline"] = json!(function.is_inline);
                    functions.push(value);
                }
                Def::Text(text) => {
                    value["value"] = json!(text);
                    strings.push(value);
                }
                _ => {}
            }
        }
        let constants = self.constants.iter().map(|it| {
            let of = Some(&it.item.name).filter(|_| it.item.is_tag() && it.item.is_named());
            json!({
                "name": it.name,
                "value": it.integer.value,
                "type": it.integer.ty.c_name(),
                "enum": of,
                "file": it.item.file,
                "line": it.line,
            })
        });
        let listing = json!({
                        "target": self.target.name(),
            "structs": structs,
            "constants": constants.collect::<Value>(),
            "strings": strings,
            "functions": functions,
        });
        format!("{listing:#}\n")
    }

    fn fields(&self, members: &[Member<'_>], parent: Option<usize>) -> Value {
        let children = members
            .iter()
            .enumerate()
            .filter(|(_, it)| it.parent == parent && !it.field.is_anonymous());
        let field = |(position, member): (usize, &Member<'_>)| {
            let mut value = place(member.span, member.field.is_bitfield);
            value["name"] = json!(member.field.name);
            value["type"] = json!(self.model.declare(&member.field.ty, ""));
            if member.has_members && matches!(member.field.ty, Type::Record(_)) {
                value["fields"] = self.fields(members, Some(position));
            }
            value
        };
        children.map(field).collect()
    }
}

fn place(span: Span, is_bitfield: bool) -> Value {
    let mut value = json!({"offset": span.offset(), "size": span.size()});
    if is_bitfield || !span.is_whole_bytes() {
        value["bit_offset"] = json!(span.start);
        value["bit_size"] = json!(span.bits());
    }
    value
}
