//! Holds the working tree to what earlier releases promised. docs/promises.md says what that is.
//!
//! Each check turns a release and the working tree into [`Facts`] in the same way, and whatever the
//! working tree has lost is a break.

pub mod api;
pub mod commands;
mod facts;
pub mod stored;
mod tree;

use std::panic::resume_unwind;
use std::thread;

use anyhow::Result;

pub use facts::{Facts, Lost};
pub use tree::Tree;

/// The packages of `abi-gen` and `verbs`.
pub const COMMAND_PACKAGES: [&str; 2] = ["abi-gen", "verbs-cli"];

/// The lines of a list, without its comments.
pub fn entries(list: &str) -> impl Iterator<Item = &str> {
    list.lines().filter(|line| !line.trim().is_empty() && !line.starts_with('#'))
}

/// Does something for the release and for the working tree, side by side.
fn both<T: Sync, U: Send>(sides: [T; 2], work: impl Fn(&T) -> Result<U> + Sync) -> Result<[U; 2]> {
    thread::scope(|scope| {
        let old = scope.spawn(|| work(&sides[0]));
        let new = work(&sides[1]);
        Ok([old.join().unwrap_or_else(|panic| resume_unwind(panic))?, new?])
    })
}
