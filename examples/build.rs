//! Turns each Rust snippet of the README and the manual into a documentation test that is compiled
//! and not run. A snippet is the body of a function, so it may use `?`.
//!
//! A snippet after `<!-- from FILE -->` is an excerpt of code that is compiled in that file, and
//! `tests/manual.rs` compares the two.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=../README.md\ncargo::rerun-if-changed=../docs");
    let mut pages = vec![PathBuf::from("../README.md")];
    for entry in fs::read_dir("../docs")? {
        pages.extend(Some(entry?.path()).filter(|path| path.extension() == Some("md".as_ref())));
    }
    let mut tests = String::new();
    for page in pages {
        let name = page.file_stem().unwrap_or_default().to_string_lossy().replace('-', "_");
        let text = fs::read_to_string(&page)?;
        let lines = Vec::from_iter(text.lines().map(str::trim));
        for start in (1..lines.len()).filter(|&at| lines[at].starts_with("```rust")) {
            if lines[start - 1].starts_with("<!-- from ") {
                continue;
            }
            let code = lines[start + 1..].iter().take_while(|&&line| line != "```");
            let code = Vec::from_iter(code.copied()).join("\n");
            let test = format!("```no_run\n{code}\nOk::<(), Box<dyn std::error::Error>>(())\n```");
            writeln!(tests, "#[doc = {test:?}] mod {name}_line_{} {{}}", start + 1)?;
        }
    }
    assert!(!tests.is_empty(), "no snippet was found");
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("snippets.rs"), tests)?)
}
