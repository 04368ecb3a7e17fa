//! Generates the modules that the features ask for, for the target being built.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

use abi_gen::{Generator, Model, RELEASES, Target};

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if let Err(cause) = generate() {
        cause.to_string().lines().for_each(|line| println!("cargo::error={line}"));
    }
}

fn generate() -> Result<(), Box<dyn Error>> {
    let target = Target::of_build_script()?;
    let features = env::var("CARGO_CFG_FEATURE")?;
    let mut generator = Generator::new(target.into());
    // A feature that names no vendor matches no header.
    generator.vendors(features.split(','));
    for release in RELEASES {
        if features.split(',').any(|it| it.trim_start_matches("linux-") == release.name) {
            generator.release(release);
        }
    }
    if features.split(',').any(|it| it == "stack") {
        generator.baseline_types(include_str!("stack/types").lines());
    }
    if features.split(',').any(|it| it == "efa") {
        generator.model(Some("efa_io_v65"), Model::from_snapshot(include_str!("efa-io/v65.abi"))?);
    }
    #[cfg(feature = "parse-headers")]
    generator.model(Some("local"), local_headers(target)?);

    let file = PathBuf::from(env::var_os("OUT_DIR").ok_or("OUT_DIR is not set")?).join("abi.rs");
    // rustc quotes the line of an error, so each item and each assertion gets one of its own.
    let mut text = generator.generate()?;
    for start in ["# [doc = \" From", "assert_eq_size ! (", "const_assert_eq ! ("] {
        text = text.replace(start, &format!("\n{start}"));
    }
    Ok(fs::write(file, text)?)
}

#[cfg(feature = "parse-headers")]
fn local_headers(target: Target) -> abi_gen::Result<Model> {
    println!("cargo::rerun-if-env-changed=VERBS_ABI_HEADERS");
    let tree = PathBuf::from(env::var_os("VERBS_ABI_HEADERS").unwrap_or("/usr/include".into()));
    println!("cargo::rerun-if-changed={}", tree.display());
    Model::from_headers(&tree, target.into())
}
