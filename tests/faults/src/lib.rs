//! What the fault tests share with the fuzzers. docs/testing.md describes both.

mod hardware;
pub mod replies;
pub mod snapshots;
mod tour;

pub use hardware::{Hardware, Service, simulate};
pub use tour::{Outcome, tour};
