//! Turns on `cfg(loom)` for this crate alone, so that plain `cargo test` runs the models.

fn main() {
    println!("cargo::rustc-cfg=loom");
}
