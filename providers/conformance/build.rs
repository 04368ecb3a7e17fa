//! Generates the ABI of Linux's dma-buf heaps, for the target being built.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

use abi_gen::{Generator, Model, Target};

const SNAPSHOT: &str = "dma-heap/dma-heap.abi";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={SNAPSHOT}");
    let mut generator = Generator::new(Target::of_build_script()?.into());
    generator.model(None, Model::from_snapshot(&fs::read_to_string(SNAPSHOT)?)?);
    let folder = PathBuf::from(env::var_os("OUT_DIR").ok_or("OUT_DIR is not set")?);
    Ok(fs::write(folder.join("dma_heap.rs"), generator.generate()?)?)
}
