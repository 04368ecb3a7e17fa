//! Turns the RDMA headers of Linux and rdma-core into Rust.

#![allow(dead_code, reason = "the command that uses the rest comes next")]

mod data;
mod emit;
mod error;
mod limits;
mod model;
#[cfg(feature = "parse")]
mod parse;
mod release;
mod snapshot;
mod target;

pub use emit::{Generator, module_name};
pub use error::{Error, Result};
pub use model::Model;
pub use release::{build_index, find_release};
pub use target::{Target, Targets};
pub use verbs_headers::{RELEASES, Release, Series};
