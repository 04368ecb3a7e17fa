//! The command on the pinned releases, which needs nothing but Rust.

mod bad_input;
mod checks;
#[path = "../common/mod.rs"]
mod common;
mod conventions;
mod facts;
mod formats;
