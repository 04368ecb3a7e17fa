//! The shape of the source: each layer of verbs-core imports only from those below it, and no
//! provider's files import each other in a circle.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

/// From the lowest up.
const LAYERS: [&str; 7] =
    ["values", "kernel", "contract", "ring_kit", "objects", "safe", "conveniences"];
/// The files beside the layers, which hold only the public paths.
const FACADE: [&str; 2] = ["lib.rs", "provider.rs"];

/// The code of each file, without comments, by its path within a crate's `src`.
type Sources = BTreeMap<String, String>;

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

fn sources(src: &Path) -> Sources {
    let (mut found, mut pending) = (Sources::new(), vec![src.to_owned()]);
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            pending.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension() == Some("rs".as_ref()) {
            let text = fs::read_to_string(&path).unwrap();
            let code = text.lines().map(|line| line.split("//").next().unwrap());
            let name = path.strip_prefix(src).unwrap().display().to_string();
            found.insert(name, Vec::from_iter(code).join("\n"));
        }
    }
    found
}

fn providers() -> Vec<(PathBuf, Sources)> {
    let folders = fs::read_dir(root().join("providers")).unwrap().map(|it| it.unwrap().path());
    let folders = folders.filter(|folder| !folder.ends_with("conformance"));
    let all = Vec::from_iter(folders.map(|folder| (folder.clone(), sources(&folder.join("src")))));
    assert!(all.len() >= 6);
    all
}

/// The names that follow `prefix`, such as `a` and `b` for `crate::` in `crate::{a::X, b}`.
fn names_after(prefix: &str, code: &str) -> BTreeSet<String> {
    let first_word = |path: &str| {
        path.trim()
            .split(|c: char| !c.is_alphanumeric() && !"_*".contains(c))
            .next()
            .map(Into::into)
    };
    let mut names = BTreeSet::new();
    for rest in code.split(prefix).skip(1) {
        let Some(list) = rest.strip_prefix('{') else {
            names.extend(first_word(rest));
            continue;
        };
        names.extend(first_word(list));
        let mut depth = 1;
        for (at, character) in list.char_indices() {
            match character {
                '{' => depth += 1,
                '}' if depth == 1 => break,
                '}' => depth -= 1,
                ',' if depth == 1 => names.extend(first_word(&list[at + 1..])),
                _ => {}
            }
        }
    }
    names.remove("");
    names
}

/// What a file takes from the top of its crate, by `crate::` or by enough of `super::`.
fn imports(file: &str, code: &str) -> BTreeSet<String> {
    let depth = file.split('/').filter(|&part| part != "mod.rs").count();
    // Within an inner module, `super` leads only to the file itself.
    let outer = Vec::from_iter(code.lines().filter(|line| !line.starts_with("    use super::")));
    &names_after("crate::", code) | &names_after(&"super::".repeat(depth), &outer.join("\n"))
}

fn layer_faults(sources: &Sources) -> Vec<String> {
    let height = |name: &str| LAYERS.iter().position(|&layer| layer == name);
    let mut faults = Vec::new();
    for (file, code) in sources.iter().filter(|(file, _)| !FACADE.contains(&file.as_str())) {
        let Some(own) = file.split('/').next().and_then(height) else {
            faults.push(format!("{file} is in no layer"));
            continue;
        };
        let mut upward = imports(file, code);
        upward.retain(|name| height(name).is_none_or(|theirs| theirs > own));
        faults.extend(upward.iter().map(|name| format!("{file} imports {name}")));
    }
    faults
}

/// The modules that are in a circle or import from one. A folder is one module. Whatever is not a
/// module comes from `lib.rs`, which imports them all.
fn modules_in_circles(sources: &Sources) -> Vec<&str> {
    let mut left = BTreeMap::<&str, BTreeSet<String>>::new();
    for (file, code) in sources {
        let module = file.split(['/', '.']).next().unwrap();
        let others = imports(file, code).into_iter().filter(|name| name != module);
        left.entry(module).or_default().extend(others);
    }
    left.remove("lib");
    let mut done = BTreeSet::new();
    while let Some((&module, _)) =
        left.iter().find(|(_, needs)| needs.iter().all(|need| done.contains(need.as_str())))
    {
        left.remove(module);
        done.insert(module);
    }
    left.into_keys().collect()
}

#[test]
fn each_layer_imports_only_from_those_below() {
    let sources = sources(&root().join("verbs-core/src"));
    assert!(LAYERS.iter().all(|layer| sources.contains_key(&format!("{layer}/mod.rs"))));
    assert_eq!(layer_faults(&sources), [""; 0]);
}

#[test]
fn no_providers_files_form_a_circle() {
    for (folder, sources) in providers() {
        assert_eq!(modules_in_circles(&sources), [""; 0], "in {}", folder.display());
    }
}

/// Such an arm would let a new operation, flag or field pass without being encoded.
#[test]
fn no_provider_has_an_arm_that_drops_what_it_does_not_know() {
    for (folder, sources) in providers() {
        for (file, code) in sources {
            assert!(!code.contains(" _ => {}"), "in {file} of {}", folder.display());
        }
    }
}

#[test]
fn the_checks_find_each_kind_of_fault() {
    let files = |files: &[(&str, &str)]| {
        Sources::from_iter(files.iter().map(|&(file, code)| (file.into(), code.into())))
    };
    let faults = layer_faults(&files(&[
        ("kernel/a.rs", "use crate::{values::{X, Y}, objects::Qp};"),
        ("kernel/b/mod.rs", "fn f() { super::super::safe::g() }"),
        ("kernel/c.rs", "use crate::Error;"),
        ("objects/fine.rs", "use super::X;\nuse crate::{kernel::Y, objects::Z};"),
        ("stray.rs", ""),
    ]));
    let expected = [
        "kernel/a.rs imports objects",
        "kernel/b/mod.rs imports safe",
        "kernel/c.rs imports Error",
        "stray.rs is in no layer",
    ];
    assert_eq!(faults, expected);

    let provider = files(&[
        ("a.rs", "use crate::{b, fine::X};"),
        ("b.rs", "use super::a::Y;"),
        ("fine.rs", "mod tests {\n    use super::*;\n}"),
        ("through_the_root.rs", "use crate::Device;"),
    ]);
    assert_eq!(modules_in_circles(&provider), ["a", "b", "through_the_root"]);
}
