//! The value and C type of each macro, found by having clang initialise a variable with it.

use std::collections::{BTreeMap, HashMap, HashSet};

use clang_sys::{CXCursor_FunctionDecl, CXCursor_MacroDefinition, CXCursor_VarDecl};

use super::clang::{Cursor, Token, Unit, Value};
use super::measure::{body, identifiers};
use super::stage::Stage;
use crate::error::Result;
use crate::model::{BodyKind, Constant, Def, Integer, Item, Type};
use crate::target::PerTarget;

const PROBE: &str = "__abi_gen_probe_";

/// The macros of the staged headers that have a body. `declared` is everything else in them.
pub(super) fn macros(
    top_level: &[Cursor<'_>],
    declared: &[Item],
    stage: &Stage,
) -> Result<Vec<Item>> {
    let tags: HashMap<_, _> = declared.iter().map(|item| (item.name.as_str(), item)).collect();
    let enums = declared.iter().filter_map(Item::enumeration);
    let enumerators: HashSet<_> = enums.flat_map(|it| &it.members).map(|it| &it.name).collect();

    // The last definition of a name is the one that a program sees.
    let all = top_level.iter().filter(|it| it.kind() == CXCursor_MacroDefinition);
    let all: Vec<_> = all.map(|&it| (it.name(), it)).collect();
    let wanted = all.iter().filter(|(name, it)| stage.wants(&it.place().path, || name.clone()));
    let definitions: BTreeMap<_, _> = wanted.map(|(name, it)| (name, *it)).collect();

    let (mut items, mut bodies, mut probed) = (Vec::new(), Vec::new(), Vec::new());
    for (name, cursor) in definitions {
        let tokens: Vec<_> = cursor.tokens().into_iter().skip(1).collect();
        if tokens.is_empty() || enumerators.contains(name) {
            continue;
        }
        let renamed = if let [only] = &*tokens { tags.get(only.text.as_str()) } else { None };
        let def = match renamed.map(|item| (&item.def, item.name.clone())) {
            Some((Def::Record(_), name)) => Def::Alias(Type::Record(name)),
            Some((Def::Enum(_), name)) => Def::Alias(Type::Enum(name)),
            _ => Def::Macro,
        };
        let mut item = stage.item(&cursor.place(), name.clone(), def);
        if cursor.is_function_like_macro() {
            item.body = body(&tokens, BodyKind::Parameters);
        } else if item.def == Def::Macro {
            item.body = body(&tokens, BodyKind::Unevaluated);
            probed.extend(may_be_expression(&tokens).then_some(items.len()));
        }
        bodies.push(tokens);
        items.push(item);
    }
    let functions = top_level.iter().filter(|it| it.kind() == CXCursor_FunctionDecl);
    let callables = Callables {
        macros: all.iter().map(|(name, it)| (name.as_str(), *it)).collect(),
        functions: functions.map(|it| it.name()).collect(),
    };
    for (item, tokens) in items.iter_mut().zip(&bodies) {
        let has_parameters = item.body.as_ref().is_some_and(|it| it.kind == BodyKind::Parameters);
        if has_parameters && let Some(missing) = callables.missing_macro(tokens) {
            item.body = body(tokens, BodyKind::Lacks(missing));
        }
    }
    if probed.is_empty() {
        return Ok(items);
    }

    let probe = |&at: &usize| format!("static __auto_type {PROBE}{at} = {};\n", items[at].name);
    let (file, first_line) = stage.write_probes(&probed.iter().map(probe).collect::<String>())?;
    let unit = Unit::parse_without_macros(&file, &stage.arguments())?;
    let mut failed = HashMap::new();
    for error in unit.errors().into_iter().filter(|it| file.as_os_str() == &*it.place.path) {
        let missing: &mut Option<_> = failed.entry(error.place.line).or_default();
        *missing = missing.take().or(missing_name(&error.message));
    }
    for probe in unit.top_level().into_iter().filter(|it| it.kind() == CXCursor_VarDecl) {
        let position = probe.name().strip_prefix(PROBE).and_then(|it| it.parse::<usize>().ok());
        let line = probe.place().line;
        let Some(position) = position.filter(|_| line >= first_line && !failed.contains_key(&line))
        else {
            continue;
        };
        let item = &mut items[position];
        item.def = match (probe.evaluate(), probe.ty().integer()) {
            (Some(Value::Integer(value)), Some(ty)) => Def::Constant(Constant {
                value: PerTarget::same(Integer { ty, value }),
                uses: identifiers(&bodies[position]),
            }),
            (Some(Value::Text(text)), _) => Def::Text(text),
            _ => continue,
        };
        item.body = None;
    }

    for (line, position) in (first_line..).zip(probed) {
        let (item, tokens) = (&mut items[position], &bodies[position]);
        let Some(undeclared) =
            failed.remove(&line).filter(|_| is_meant_as_constant(&item.name, tokens))
        else {
            continue;
        };
        let missing = callables.first_missing(tokens, &mut HashSet::new()).or(undeclared);
        // One that is undefined again lacks itself, and a lone lower-case word is another name.
        let is_lack = |it: &String| {
            *it != item.name && (tokens.len() > 1 || !it.contains(char::is_lowercase))
        };
        if let Some(missing) = missing.filter(is_lack) {
            item.body = body(tokens, BodyKind::Lacks(missing));
        }
    }
    Ok(items)
}

/// The name whose lack one of clang's errors is about. A tag comes with its keyword.
pub(super) fn missing_name(message: &str) -> Option<String> {
    let causes = [
        "unknown type name '",
        "undeclared identifier '",
        "incomplete type '",
        "incomplete element type '",
        "incomplete definition of type '",
    ];
    let (_, rest) = causes.iter().find_map(|cause| message.split_once(cause))?;
    let rest = rest.split_once("(aka '").map_or(rest, |(_, meaning)| meaning);
    Some(rest.split('\'').next()?.trim_start_matches("const ").to_owned())
}

/// Whether it is named like a constant, and is neither a short name for a member nor an attribute.
fn is_meant_as_constant(name: &str, tokens: &[Token]) -> bool {
    name.trim_start_matches('_').starts_with(char::is_uppercase)
        && !tokens.iter().any(|it| matches!(&*it.text, "." | "->" | "__attribute__"))
}

/// What may stand before a parenthesis. clang takes any other name for a function, without a word.
struct Callables<'a> {
    macros: HashMap<&'a str, Cursor<'a>>,
    functions: HashSet<String>,
}

impl Callables<'_> {
    /// The macro that one with parameters calls, and nobody defines. A function is the program's to
    /// declare, and is told by its lower case.
    fn missing_macro(&self, tokens: &[Token]) -> Option<String> {
        let end = tokens.iter().position(|it| it.text == ")")?;
        let (parameters, body) = tokens.split_at(end + 1);
        // What `##` pastes together has no name until the macro is used.
        if body.iter().any(|it| it.text == "##") {
            return None;
        }
        let is_called =
            |name: &String| body.windows(2).any(|it| it[0].text == *name && it[1].text == "(");
        self.first_missing(body, &mut HashSet::new()).filter(|name| {
            !name.contains(char::is_lowercase)
                && is_called(name)
                && parameters.iter().all(|it| it.text != *name)
        })
    }

    /// Looks into the macros that `tokens` name too.
    fn first_missing(&self, tokens: &[Token], seen: &mut HashSet<String>) -> Option<String> {
        let next = tokens.iter().skip(1).map(Some).chain([None]);
        tokens.iter().zip(next).filter(|(it, _)| it.is_identifier).find_map(
            |(Token { text, .. }, next)| {
                // One of the compiler's own has no tokens.
                if let Some(inner) = self.macros.get(text.as_str()) {
                    return seen
                        .insert(text.clone())
                        .then(|| self.first_missing(inner.tokens().get(1..)?, seen))?;
                }
                let is_called = next.is_some_and(|it| it.text == "(");
                (is_called && !text.starts_with("__builtin") && !self.functions.contains(text))
                    .then(|| text.clone())
            },
        )
    }
}

/// Whether a probe of this body, if it fails, fails alone and spares the probes after it.
fn may_be_expression(body: &[Token]) -> bool {
    let mut depth = 0;
    for token in body {
        match token.text.as_str() {
            "(" | "[" => depth += 1,
            ")" | "]" if depth > 0 => depth -= 1,
            // A list of initialisers or enumerators.
            "," if depth == 0 => return false,
            ")" | "]" | "{" | "}" | ";" => return false,
            _ => {}
        }
    }
    depth == 0
}
