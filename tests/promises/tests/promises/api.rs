//! A small workspace in two versions.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use verbs_promises::{Facts, Tree, api};

/// The item whose name must be reported, its source in the release, and its source now.
const BREAKS: &[(&str, &str, &str)] = &[
    ("removed", "pub fn removed() {}", ""),
    ("hidden", "pub fn hidden() {}", "#[doc(hidden)] pub fn hidden(_: u8) {}"),
    ("argument", "pub fn argument(_: u8) {}", "pub fn argument(_: u16) {}"),
    ("borrowed", "pub fn borrowed(_: &u8) {}", "pub fn borrowed(_: &mut u8) {}"),
    ("result", "pub fn result() -> Option<u8> { None }", "pub fn result() -> Option<i8> { None }"),
    ("unsafety", "pub fn unsafety() {}", "pub unsafe fn unsafety() {}"),
    ("constness", "pub const fn constness() {}", "pub fn constness() {}"),
    ("bound", "pub fn bound<T: Clone>(_: T) {}", "pub fn bound<T: Copy>(_: T) {}"),
    ("opaque", "pub fn opaque(_: impl Clone) {}", "pub fn opaque(_: impl Copy) {}"),
    ("CONSTANT", "pub const CONSTANT: u8 = 1;", "pub const CONSTANT: u16 = 1;"),
    ("Alias", "pub type Alias = u8;", "pub type Alias = (u8,);"),
    ("Field", "pub struct Field { pub a: u8, b: u8 }", "pub struct Field { pub a: i8, b: u8 }"),
    ("Built", "pub struct Built { pub a: u8 }", "pub struct Built { pub a: u8, pub b: u8 }"),
    ("Tuple", "pub struct Tuple(pub u8);", "pub struct Tuple(pub u8, u8);"),
    ("Unit", "pub struct Unit;", "#[non_exhaustive] pub struct Unit;"),
    ("Layout", "#[repr(C)] pub struct Layout(u8);", "pub struct Layout(u8);"),
    ("Shared", "pub struct Shared(u8);", "pub struct Shared(*const u8);"),
    ("Derived", "#[derive(Clone)] pub struct Derived(u8);", "pub struct Derived(u8);"),
    (
        "Method",
        "pub struct Method; impl Method { pub fn f(&self) {} }",
        "pub struct Method; impl Method { pub fn f(self) {} }",
    ),
    ("Matched", "pub enum Matched { A }", "pub enum Matched { A, B }"),
    ("Cast", "pub enum Cast { A, B }", "pub enum Cast { B, A }"),
    ("Payload", "pub enum Payload { A(u8) }", "pub enum Payload { A(u16) }"),
    ("Required", "pub trait Required {}", "pub trait Required { fn f(&self); }"),
    ("Provided", "pub trait Provided { fn f(&self) {} }", "pub trait Provided { fn f(&self); }"),
    ("Implied", "pub trait Implied {}", "pub trait Implied: Send {}"),
    ("Dynamic", "pub trait Dynamic {}", "pub trait Dynamic { fn f<T>(&self) {} }"),
    (
        "Converted",
        "pub struct Converted; impl From<Converted> for u8 { fn from(_: Converted) -> u8 { 0 } }",
        "pub struct Converted;",
    ),
    (
        "swapped",
        "pub mod a { pub struct T; } pub mod b { pub struct T; } pub fn swapped(_: a::T) {}",
        "pub mod a { pub struct T; } pub mod b { pub struct T; } pub fn swapped(_: b::T) {}",
    ),
    ("gated", "pub fn gated() {}", "#[cfg(feature = \"one\")] pub fn gated() {}"),
    (
        "regated",
        "#[cfg(feature = \"one\")] pub fn regated() {}",
        "#[cfg(feature = \"two\")] pub fn regated() {}",
    ),
    ("PassedOn", "pub use generated::PassedOn;", ""),
    ("expands", "#[macro_export] macro_rules! expands { () => {} }", ""),
];

/// Changes that must pass.
const HARMLESS: &[(&str, &str)] = &[
    ("", "pub fn added() {}"),
    ("pub fn retires() {}", "#[doc(hidden)] pub fn retires() {}"),
    (
        "mod i { pub struct A; } pub struct Yields; impl IntoIterator for Yields { type Item = i::A; type IntoIter = std::iter::Empty<i::A>; fn into_iter(self) -> Self::IntoIter { todo!() } }",
        "mod i { pub struct B; } pub struct Yields; impl IntoIterator for Yields { type Item = i::B; type IntoIter = std::iter::Empty<i::B>; fn into_iter(self) -> Self::IntoIter { todo!() } }",
    ),
    ("pub fn renames(a: u8) {}", "pub const fn renames(b: u8) {}"),
    ("pub fn reorders<T: Send + Sync>() {}", "pub fn reorders<T: Sync + Send>() {}"),
    (
        "pub struct Private(u8);",
        "#[derive(Clone)] pub struct Private(u16, u8); impl Private { pub fn f() {} }",
    ),
    (
        "#[non_exhaustive] pub struct Open { pub a: u8 }",
        "#[non_exhaustive] pub struct Open { pub a: u8, pub b: u8 }",
    ),
    ("#[non_exhaustive] pub enum Growing { A }", "#[non_exhaustive] pub enum Growing { A, B }"),
    ("pub trait Extended {}", "pub trait Extended { fn f(&self) {} }"),
    (
        "mod s { pub trait S {} } pub trait Sealed: s::S {}",
        "mod s { pub trait S {} } pub trait Sealed: s::S { fn f(&self); }",
    ),
    (
        "pub mod c { pub struct Moves; } pub fn takes(_: c::Moves) {}",
        "mod deep { pub struct Moves; } pub use deep::*; pub mod c { pub use crate::deep::*; } pub fn takes(_: Moves) {}",
    ),
    ("pub struct Emigrates(pub u8);", "pub use generated::Emigrates;"),
];

const BUILD_SCRIPT: &str = r#"fn main() {
    let has = |feature| std::env::var_os(format!("CARGO_FEATURE_{feature}")).is_some();
    let text = [("A", "pub const OF_A: u8 = 0;"), ("B", "pub const OF_B: u8 = 0;")];
    let text: String = text.iter().filter(|it| has(it.0)).map(|it| it.1).collect();
    std::fs::write(std::env::var("OUT_DIR").unwrap() + "/made.rs", text).unwrap();
}"#;

fn workspace(
    folder: &Path,
    version: usize,
    lib: &str,
    features: &str,
    build_script: &str,
    more: &str,
) -> Tree {
    let root = folder.join(version.to_string());
    let package =
        |name| format!("[package]\nname = '{name}'\nversion = '0.1.{version}'\nedition = '2024'\n");
    let made = "include!(concat!(env!(\"OUT_DIR\"), \"/made.rs\")); pub struct PassedOn;";
    for (path, text) in [
        ("Cargo.toml", "[workspace]\nresolver = '3'\nmembers = ['written', 'generated']".into()),
        (
            "written/Cargo.toml",
            package("written")
                + "[dependencies]\ngenerated.path = '../generated'\n[features]\n"
                + features,
        ),
        ("written/src/lib.rs", format!("#![allow(warnings)]\n{lib}")),
        ("generated/Cargo.toml", package("generated") + "[features]\ndefault = []\na = []\nb = []"),
        ("generated/build.rs", build_script.into()),
        ("generated/src/lib.rs", format!("{made} {more}")),
    ] {
        fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
        fs::write(root.join(path), text).unwrap();
    }
    let mut lock = std::process::Command::new(env!("CARGO"));
    assert!(
        lock.args(["generate-lockfile", "--quiet"]).current_dir(&root).status().unwrap().success()
    );
    Tree { work: root.join("work"), target: folder.join("target"), root }
}

#[test]
fn every_break_is_reported_and_nothing_else() {
    let folder = tempfile::tempdir().unwrap();
    let changes = BREAKS.iter().map(|&(_, old, new)| (old, new)).chain(HARMLESS.iter().copied());
    let (old, new): (String, String) = changes.unzip();
    let features = "default = ['one']\none = []\ntwo = []\ndropped = []";
    let release = workspace(folder.path(), 0, &old, features, BUILD_SCRIPT, "");
    let features = "default = []\none = []\ntwo = []\nadded = []";
    let build_script = BUILD_SCRIPT.replace("OF_A: u8", "OF_A: i8").replace("(\"B\"", "(\"A\"");
    let now =
        workspace(folder.path(), 1, &new, features, &build_script, "pub struct Emigrates(pub u8);");

    let rustdoc = env!("CARGO_BIN_EXE_verbs-promises").into();
    let (options, mut lost) = (api::Options { rustdoc, each_generated_feature: true }, Vec::new());
    let mut compare = |_: &str, [then, now]: [Facts; 2]| {
        lost.extend(then.lost_in(&now));
        Ok(())
    };
    api::survey([&release, &now], &options, &mut compare).unwrap();

    let others = ["written/default", "written/dropped", "OF_A", "OF_B"];
    let expected = BTreeSet::from_iter(BREAKS.iter().map(|it| it.0).chain(others));
    let mut reported = BTreeSet::new();
    for loss in &lost {
        let mut words = loss.subject.split([':', ' ', '.', '<', '>']);
        let name = words.find_map(|word| expected.get(word));
        reported.insert(*name.unwrap_or_else(|| panic!("this breaks nothing: {loss:?}")));
    }
    assert_eq!(Vec::from_iter(expected.difference(&reported)), [&""; 0], "these went unnoticed");
}
