//! Copies verbs-core, and efa's pool of ids, with no change but these:
//!
//! - The files that threads meet in take their atomics and locks from loom, and each of their
//!   acquiring or releasing orderings gets a name by which a test can weaken it.
//! - The files with decoders have nothing private.
//! - Unit tests are left out.

use std::path::{Path, PathBuf};
use std::{env, fs};

const SHARED: [&str; 5] = [
    "cq/notice.rs",
    "provider/ledger.rs",
    "provider/linked_srq.rs",
    "provider/table.rs",
    "efa_requests.rs",
];
const OPENED: [&str; 4] = ["cm/event.rs", "cm/id.rs", "cm/mod.rs", "netlink.rs"];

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
