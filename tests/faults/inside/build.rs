//! Copies verbs-core, and efa's pool of ids, with no change but these:
//!
//! - The files that threads meet in take their atomics and locks from loom, and each of their
//!   acquiring or releasing orderings gets a name by which a test can weaken it.
//! - The safe level gets the [`SEAMS`], through which loom sees its slots, headers and counts.
//! - The files with decoders have nothing private.
//! - Unit tests are left out.

use std::path::{Path, PathBuf};
use std::{env, fs};

const SHARED: [&str; 7] = [
    "cq/notice.rs",
    "provider/ledger.rs",
    "provider/linked_srq.rs",
    "provider/table.rs",
    "safe/pool.rs",
    "safe/slots.rs",
    "efa_requests.rs",
];
const OPENED: [&str; 4] = ["cm/event.rs", "cm/id.rs", "cm/mod.rs", "netlink.rs"];

const HEADER: &str = "use super::buffer::{Buffer, Header};";
const WATCHED_HEADER: &str =
    "use super::buffer::Buffer;\ntype Header = crate::loomed::Watched<super::buffer::Header>;";

/// A file, some text that it must have, and what takes its place.
const SEAMS: [(&str, &str, &str); 12] = [
    // Every use of a buffer's header is checked for a race, and so is its freeing.
    ("safe/buffer.rs", "NonNull<Header>", "NonNull<crate::loomed::Watched<Header>>"),
    ("safe/buffer.rs", "*mut Header", "*mut crate::loomed::Watched<Header>"),
    ("safe/slots.rs", HEADER, WATCHED_HEADER),
    ("safe/pool.rs", HEADER, WATCHED_HEADER),
    ("safe/pool.rs", "Header::new(", "Header::from(super::buffer::Header::new("),
    ("safe/pool.rs", "region.lkey())", "region.lkey()))"),
    // These counts order the drops of a store and of a lease. A `Hold` is the standard `Arc`.
    ("safe/pool.rs", "use std::sync::Arc;", "use loom::sync::Arc;"),
    ("safe/slots.rs", "use std::sync::{Arc, Mutex};", "use {loom::sync::Arc, std::sync::Mutex};"),
    ("safe/slots.rs", "}, lease))", "}, std::sync::Arc::new(lease)))"),
    // Zeroes are not one of loom's atomics.
    ("safe/slots.rs", "\nstruct Slot {", "\n#[derive(Default)]\nstruct Slot {"),
    ("safe/slots.rs", "first: memory.start().cast()", "first: crate::loomed::fill(&memory)"),
    // The models stand in for the posts and the poll.
    ("safe/slots.rs", "pub(super) ", "pub(crate) "),
];

fn main() {
    let (core, efa) = ("../../../verbs-core/src", "../../../providers/efa/src/requests.rs");
    println!("cargo::rerun-if-changed={core}\ncargo::rerun-if-changed={efa}");
    for file in walkdir::WalkDir::new(core).into_iter().map(Result::unwrap) {
        if file.file_type().is_file() {
            copy(file.path(), file.path().strip_prefix(core).unwrap().to_str().unwrap());
        }
    }
    copy(efa.as_ref(), "efa_requests.rs");
}

fn copy(from: &Path, name: &str) {
    let text = fs::read_to_string(from).unwrap();
    let mut text = text.split("#[cfg(test)]\nmod tests").next().unwrap().to_owned();
    for (_, old, new) in SEAMS.iter().filter(|seam| seam.0 == name) {
        assert!(text.contains(old), "{name} no longer has `{old}`: change its seam to match");
        text = text.replace(old, new);
    }
    if SHARED.contains(&name) {
        text = on_loom(&text, name);
    } else if OPENED.contains(&name) {
        text = text.replace("pub(super) ", "pub(crate) ");
        text = text.replace("\nfn ", "\npub(crate) fn ").replace("\nmod ", "\npub(crate) mod ");
    } else if name == "lib.rs" {
        // An included file cannot document its crate.
        text = text.replace("//!", "//") + "#[cfg(test)]\n#[allow(dead_code)]\nmod efa_requests;\n";
    }
    let to = PathBuf::from(env::var_os("OUT_DIR").unwrap()).join(name);
    fs::create_dir_all(to.parent().unwrap()).unwrap();
    fs::write(to, text).unwrap();
}

fn on_loom(text: &str, name: &str) -> String {
    let stem = Path::new(name).file_stem().unwrap().to_str().unwrap();
    let (mut function, mut lines) = ("", Vec::new());
    for line in text.lines() {
        if let Some((_, signature)) = line.split_once("fn ") {
            function = signature.split(['(', '<']).next().unwrap();
        }
        let mut line = line.replace("std::sync::", "crate::loomed::");
        line = line.replace("crate::sync::lock", "crate::loomed::lock");
        for order in ["Ordering::Acquire", "Ordering::Release"] {
            line =
                line.replace(order, &format!("crate::loomed::at(\"{stem}::{function}\", {order})"));
        }
        lines.push(line);
    }
    let text = lines.join("\n");
    if stem != "notice" {
        return text;
    }
    // Its count of events is shared with `CqSpec`, and stays as it is.
    text.replacen("AtomicU32, ", "", 1) + "\nuse std::sync::atomic::AtomicU32;"
}
