//! libibverbs must find the simulator's stand-ins for libc's functions in this program.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-link-arg=-rdynamic");
}
