use std::path::Path;
use std::{env, fs};

use abi_gen::{Generator, Model, Target};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=include");
    let targets = Target::of_build_script()?.into();
    let model = Model::from_headers(Path::new("include/echo-abi.h"), targets)?;
    let code = Generator::new(targets).model(None, model).generate()?;
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("abi.rs"), code)?)
}
