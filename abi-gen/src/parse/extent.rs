//! Refuses what is too deep or too large before libclang and bindgen see it: their work on a nested
//! struct or macro can grow exponentially.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use clang_sys::{CXCursor_StructDecl, CXCursor_TypedefDecl, CXCursor_UnionDecl};

use super::clang::{Cursor, Ty};
use crate::error::Error;
use crate::limits::{self, Exceeded, Extent};

/// The extents of the structs and typedefs met so far.
#[derive(Default)]
pub(super) struct Extents(HashMap<usize, Extent>);

impl Extents {
    pub(super) fn check(&mut self, cursor: Cursor<'_>) -> Result<(), Exceeded> {
        self.of(cursor, 0).map(drop)
    }

    #[allow(non_upper_case_globals)]
    fn of(&mut self, cursor: Cursor<'_>, level: usize) -> Result<Extent, Exceeded> {
        if let Some(&known) = self.0.get(&cursor.identity()) {
            return Ok(known);
        }
        Extent { depth: level, members: 0 }.checked()?;
        let parts: Vec<Ty<'_>> = match cursor.kind() {
            CXCursor_StructDecl | CXCursor_UnionDecl => {
                cursor.ty().fields().into_iter().map(Cursor::ty).collect()
            }
            CXCursor_TypedefDecl => vec![cursor.declared_ty()],
            _ => Vec::new(),
        };
        let mut total = Extent::default();
        for part in parts {
            let inner = part.element_declaration().map(|it| self.of(it, level + 1)).transpose()?;
            total = total.with_member(inner).checked()?;
        }
        self.0.insert(cursor.identity(), total);
        Ok(total)
    }
}

/// The macros of a tree, read from its text, since clang expands them as it parses.
#[derive(Default)]
pub(super) struct MacroBodies(BTreeMap<String, Body>);

struct Body {
    path: PathBuf,
    line: usize,
    /// Its names and numbers.
    words: Vec<String>,
}

impl MacroBodies {
    pub(super) fn add(&mut self, path: &Path, text: &str) {
        let mut lines = (1..).zip(text.lines());
        while let Some((line, first)) = lines.next() {
            let directive = first.trim_start().strip_prefix('#').map(str::trim_start);
            let Some(rest) = directive.and_then(|it| it.strip_prefix("define")) else { continue };
            let mut text = rest.to_owned();
            while text.ends_with('\\')
                && let Some((_, next)) = lines.next()
            {
                text = text + " " + next;
            }
            let words = text.split(|it: char| !it.is_alphanumeric() && it != '_');
            let mut words = words.filter(|it| !it.is_empty()).map(str::to_owned);
            if let Some(name) = words.next() {
                self.0.insert(name, Body { path: path.to_owned(), line, words: words.collect() });
            }
        }
    }

    pub(super) fn check(&self) -> Result<(), Error> {
        let mut known = HashMap::new();
        for (name, Body { path, line, .. }) in &self.0 {
            self.expansion(name, &mut known, 0).map_err(|limit| {
                Error::new(format!("{}:{line}: `{name}` {limit}", path.display()))
            })?;
        }
        Ok(())
    }

    /// How many words are read in expanding `name`, if no argument is used twice.
    fn expansion<'a>(
        &'a self,
        name: &'a str,
        known: &mut HashMap<&'a str, usize>,
        level: usize,
    ) -> Result<usize, Exceeded> {
        let Some(body) = self.0.get(name) else { return Ok(0) };
        if let Some(&words) = known.get(name) {
            return Ok(words);
        }
        if level > limits::MACRO_LEVELS {
            return Err(Exceeded::MacroWords);
        }
        // A macro does not expand inside itself.
        known.insert(name, 0);
        let mut words = body.words.len();
        for word in &body.words {
            words += self.expansion(word, known, level + 1)?;
        }
        if words > limits::MACRO_WORDS {
            return Err(Exceeded::MacroWords);
        }
        known.insert(name, words);
        Ok(words)
    }
}
