//! Generates one module from each snapshot, for the target being built.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

use abi_gen::{Generator, Model, Target};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=snapshots");
    println!("cargo::rerun-if-changed=mlx5.list");
    let mut generator = Generator::new(Target::of_build_script()?.into());
    let list = fs::read_to_string("mlx5.list")?;
    let names = list.lines().map(str::trim).filter(|it| !it.is_empty() && !it.starts_with('#'));
    generator.bit_layouts(names);
    for card in ["efa", "mlx4", "mlx5"] {
        let model = Model::from_snapshot(&fs::read_to_string(format!("snapshots/{card}.abi"))?)?;
        if card == "mlx5" {
            let (found, known) = (model.bit_layout_oddities(), fs::read_to_string(ODDITIES)?);
            let is_new = |it: &&String| !known.lines().any(|line| line == *it);
            found
                .iter()
                .filter(is_new)
                .for_each(|it| println!("cargo::error=not in {ODDITIES}: {it}"));
        }
        generator.model(Some(card), model);
    }
    // An item a line, so that an error quotes only that much and grep finds it.
    let text = generator.generate()?.replace(" # [doc = \" From", "\n# [doc = \" From");
    let file = PathBuf::from(env::var_os("OUT_DIR").ok_or("OUT_DIR is not set")?).join("abi.rs");
    Ok(fs::write(file, text.replace("; pub const", ";\npub const"))?)
}

/// The places where the header's `reserved_at_` names are known to be off.
const ODDITIES: &str = "snapshots/mlx5.oddities";
