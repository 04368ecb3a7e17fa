//! The value and C type of each macro, found by having clang initialise a variable with it.

use std::collections::{BTreeMap, HashMap, HashSet};

use clang_sys::{CXCursor_MacroDefinition, CXCursor_VarDecl};

use super::clang::{Cursor, Token, Unit, Value};
use super::measure::identifiers;
use super::stage::Stage;
use crate::error::Result;
use crate::model::{Constant, Def, Integer, Item, Type};
use crate::target::{PerTarget, Target};

const PROBE: &str = "__abi_gen_probe_";

/// The macros of the staged headers that have a body. `declared` is everything else in them.
pub(super) fn macros(
    top_level: &[Cursor<'_>],
    declared: &[Item],
    stage: &Stage,
    target: Target,
) -> Result<Vec<Item>> {
    let tags: HashMap<_, _> = declared.iter().map(|item| (item.name.as_str(), item)).collect();
    let enums = declared.iter().filter_map(Item::enumeration);
    let enumerators: HashSet<_> = enums.flat_map(|it| &it.members).map(|it| &it.name).collect();

    // The last definition of a name is the one that a program sees.
    let definitions: BTreeMap<_, _> = top_level
        .iter()
        .filter(|it| {
            it.kind() == CXCursor_MacroDefinition && stage.wants(&it.place().path, || it.name())
        })
        .map(|&it| (it.name(), it))
        .collect();

    let (mut items, mut uses, mut probes) = (Vec::new(), Vec::new(), String::new());
    for (name, cursor) in definitions {
        let tokens = cursor.tokens();
        let body = tokens.get(1..).unwrap_or_default();
        if body.is_empty() || enumerators.contains(&name) {
            continue;
        }
        let renamed = if let [only] = body { tags.get(only.text.as_str()) } else { None };
        let def = match renamed.map(|item| (&item.def, item.name.clone())) {
            Some((Def::Record(_), name)) => Def::Alias(Type::Record(name)),
            Some((Def::Enum(_), name)) => Def::Alias(Type::Enum(name)),
            _ => Def::Macro,
        };
        if def == Def::Macro && !cursor.is_function_like_macro() && may_be_expression(body) {
            probes += &format!("static __auto_type {PROBE}{} = {name};\n", items.len());
        }
        uses.push(identifiers(body));
        items.push(stage.item(&cursor.place(), name, target, def));
    }
    if probes.is_empty() {
        return Ok(items);
    }

    let (file, first_line) = stage.write_probes(&probes)?;
    let unit = Unit::parse(&file, &stage.arguments(target))?;
    let errors = unit.errors().into_iter().filter(|it| file.as_os_str() == &*it.place.path);
    let failed: HashSet<_> = errors.map(|it| it.place.line).collect();
    for probe in unit.top_level().into_iter().filter(|it| it.kind() == CXCursor_VarDecl) {
        let position = probe.name().strip_prefix(PROBE).and_then(|it| it.parse::<usize>().ok());
        let line = probe.place().line;
        let Some(position) = position.filter(|_| line >= first_line && !failed.contains(&line))
        else {
            continue;
        };
        items[position].def = match (probe.evaluate(), probe.ty().integer()) {
            (Some(Value::Integer(value)), Some(ty)) => Def::Constant(Constant {
                value: PerTarget::same(Integer { ty, value }),
                uses: std::mem::take(&mut uses[position]),
            }),
            (Some(Value::Text(text)), _) => Def::Text(text),
            _ => Def::Macro,
        };
    }
    Ok(items)
}

/// Whether a probe of this body, if it fails, fails alone and spares the probes after it.
fn may_be_expression(body: &[Token]) -> bool {
    let mut depth = 0;
    for token in body {
        match token.text.as_str() {
            "(" | "[" => depth += 1,
            ")" | "]" if depth > 0 => depth -= 1,
            ")" | "]" | "{" | "}" | ";" => return false,
            _ => {}
        }
    }
    depth == 0
}
