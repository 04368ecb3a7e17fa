//! What can be told of a header from its text alone, whichever way its conditions go.

use crate::digest::Digest;

/// A name, by its hash. Tags have a name space of their own.
pub(super) type Name = u64;

pub(super) fn name(text: &str) -> Name {
    match text.split_once(' ') {
        Some((_keyword, tag)) => tag_name(tag.as_bytes()),
        None => word_name(text.as_bytes()),
    }
}

fn word_name(word: &[u8]) -> Name {
    Digest::EMPTY.add(word).0
}

fn tag_name(word: &[u8]) -> Name {
    Digest::EMPTY.add(b"tag ").add(word).0
}

/// Each list of names is sorted.
#[derive(Debug, Default)]
pub(super) struct Scan {
    pub(super) includes: Vec<String>,
    /// Those of them that are in an `#if` with an `#else`.
    pub(super) alternatives: Vec<String>,
    /// The macro that its first two lines test and define.
    pub(super) guard: Option<Name>,
    /// What it defines or undefines.
    pub(super) macros: Vec<Name>,
    /// Those of them that have parameters.
    pub(super) callables: Vec<Name>,
    /// Its tags, typedefs and enumerators.
    pub(super) declared: Vec<Name>,
    pub(super) mentions: Vec<Name>,
    /// It may leave a brace open or a `#pragma pack` in force, for whatever is included next.
    pub(super) leaks: bool,
}

pub(super) fn digest(text: &[u8]) -> u64 {
    Digest::of_words(Tokens::new(text).filter(|token| *token != b"\n"))
}

pub(super) fn scan(text: &[u8]) -> Scan {
    let (mut scan, mut code) = (Scan::default(), Vec::new());
    let tokens: Vec<_> = Tokens::new(text).collect();
    let mut lines = tokens.split(|token| *token == b"\n").filter(|line| !line.is_empty());
    if let (Some([b"#", b"ifndef", tested]), Some([b"#", b"define", defined, ..])) =
        (lines.next(), lines.next())
    {
        scan.guard = (tested == defined).then(|| word_name(defined));
    }
    // For each open `#if`: how many includes came before it, and whether it has an `#else`.
    let (mut conditions, mut is_packing) = (Vec::new(), false);
    for line in tokens.split(|token| *token == b"\n") {
        match line {
            [b"#", b"include", path @ ..] => {
                let path = String::from_utf8_lossy(&path.concat()).into_owned();
                scan.includes.push(path.trim_matches(['<', '>', '"']).to_owned());
                continue;
            }
            [b"#", b"define" | b"undef", defined, rest @ ..] => {
                scan.macros.push(word_name(defined));
                let touches = |it: &&[u8]| it.as_ptr() == defined.as_ptr_range().end;
                let is_callable = rest.first().is_some_and(|it| *it == b"(" && touches(it));
                scan.callables.extend(is_callable.then(|| word_name(defined)));
            }
            [b"#", b"pragma", b"pack", b"(", first, ..] => {
                is_packing = !matches!(*first, b")" | b"pop")
            }
            [b"#", b"if" | b"ifdef" | b"ifndef", ..] => {
                conditions.push((scan.includes.len(), false))
            }
            [b"#", b"else" | b"elif", ..] => {
                conditions.last_mut().into_iter().for_each(|it| it.1 = true)
            }
            [b"#", b"endif", ..] => {
                if let Some((first, true)) = conditions.pop() {
                    scan.alternatives.extend_from_slice(&scan.includes[first..]);
                }
            }
            [b"#", ..] => {}
            _ => code.extend_from_slice(line),
        }
        let previous = [&b""[..]].into_iter().chain(line.iter().copied());
        for (word, previous) in line.iter().zip(previous).filter(|(word, _)| is_word(word)) {
            scan.mentions.push(word_name(word));
            scan.mentions.extend(is_tag_keyword(previous).then(|| tag_name(word)));
        }
    }
    scan.leaks = !declarations(&code, &mut scan.declared) || is_packing;
    for names in [&mut scan.macros, &mut scan.callables, &mut scan.declared, &mut scan.mentions] {
        names.sort_unstable();
        names.dedup();
    }
    scan
}

/// Collects what `code` declares, and says whether its braces are balanced.
fn declarations(code: &[&[u8]], declared: &mut Vec<Name>) -> bool {
    // For each open brace, whether it is an enum's.
    let (mut braces, mut parentheses, mut typedef_depth) = (Vec::new(), 0_usize, None);
    for (at, &token) in code.iter().enumerate() {
        let before = |distance| at.checked_sub(distance).map_or(&b""[..], |it| code[it]);
        let after = code.get(at + 1).copied().unwrap_or_default();
        match token {
            b"{" => braces.push(before(1) == b"enum" || before(2) == b"enum"),
            b"}" if braces.pop().is_none() => return false,
            b"(" => parentheses += 1,
            b")" => parentheses = parentheses.saturating_sub(1),
            b"typedef" => typedef_depth = Some(braces.len()),
            b";" if typedef_depth == Some(braces.len()) => typedef_depth = None,
            _ if !is_word(token) => {}
            _ if after == b"{" && is_tag_keyword(before(1)) => declared.push(tag_name(token)),
            _ => {
                let is_enumerator =
                    braces.last() == Some(&true) && matches!(before(1), b"{" | b",");
                let is_typedef = typedef_depth == Some(braces.len());
                let is_declarator = match parentheses {
                    0 => is_enumerator || is_typedef && matches!(after, b";" | b"," | b"["),
                    _ => is_typedef && (before(2), before(1)) == (b"(", b"*"),
                };
                declared.extend(is_declarator.then(|| word_name(token)));
            }
        }
    }
    braces.is_empty()
}

fn is_tag_keyword(token: &[u8]) -> bool {
    matches!(token, b"struct" | b"union" | b"enum")
}

fn is_word(token: &[u8]) -> bool {
    token.first().is_some_and(|&first| first.is_ascii_alphabetic() || first == b'_')
}

/// Words, numbers, strings, single characters and ends of lines.
struct Tokens<'a>(&'a [u8]);

impl<'a> Tokens<'a> {
    fn new(text: &'a [u8]) -> Self {
        Self(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text))
    }
}

impl<'a> Iterator for Tokens<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        loop {
            let text = self.0;
            let until = |is_end: fn(u8) -> bool| text.iter().position(|&it| is_end(it));
            let (length, is_token) = match text {
                [] => return None,
                [b' ' | b'\t' | b'\r' | b'\x0c', ..] => (Some(1), false),
                [b'\\', b'\n', ..] => (Some(2), false),
                [b'\\', b'\r', b'\n', ..] => (Some(3), false),
                [b'/', b'/', ..] => (until(|it| it == b'\n'), false),
                [b'/', b'*', rest @ ..] => {
                    (rest.windows(2).position(|it| it == b"*/").map(|end| end + 4), false)
                }
                [quote @ (b'"' | b'\''), ..] => (Some(quoted_length(text, *quote)), true),
                [first, ..] if first.is_ascii_alphanumeric() || *first == b'_' => {
                    (until(|it| !it.is_ascii_alphanumeric() && it != b'_'), true)
                }
                _ => (Some(1), true),
            };
            let (taken, rest) = text.split_at(length.unwrap_or(text.len()));
            self.0 = rest;
            if is_token {
                return Some(taken);
            }
        }
    }
}

/// A quote that its line does not close, as in `#error don't`, stands alone.
fn quoted_length(text: &[u8], quote: u8) -> usize {
    let mut at = 1;
    while let Some(&byte) = text.get(at).filter(|&&byte| byte != b'\n') {
        if byte == quote {
            return at + 1;
        }
        at += if byte == b'\\' { 2 } else { 1 };
    }
    1
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(texts: &[&str]) -> Vec<Name> {
        let mut names: Vec<_> = texts.iter().map(|it| name(it)).collect();
        names.sort_unstable();
        names
    }

    #[test]
    fn declarations_are_told_from_uses() {
        let found = scan(
            b"#include <a/b.h> // c\n# define F(x) \\\n x\n#define G (1)\n/* struct no { */\n\
              enum e { A = M(1, N), B };\ntypedef struct s { struct t *p; } s_t, (*call)(int y);",
        );
        assert_eq!(found.includes, ["a/b.h"]);
        assert_eq!((found.macros, found.callables), (names(&["F", "G"]), names(&["F"])));
        assert_eq!(found.declared, names(&["enum e", "A", "B", "struct s", "s_t", "call"]));
        assert!(found.mentions.contains(&name("struct t")) && !found.leaks);
    }

    #[test]
    fn what_reaches_the_next_header_leaks() {
        assert!(scan(b"struct s {").leaks && scan(b"#pragma pack(1)\n").leaks);
        assert!(!scan(b"#pragma pack(push, 1)\n#pragma pack(pop)\n").leaks);
    }

    #[test]
    fn a_digest_ignores_only_comments_and_spacing() {
        assert_eq!(digest(b"int a; /* b */\r\n"), digest(b"int\ta ;"));
        assert_ne!(digest(b"char *a = \"/* b */\";"), digest(b"char *a = \"/* c */\";"));
        assert_ne!(digest(b"int a;"), digest(b"inta;"));
    }
}
