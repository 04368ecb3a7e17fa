//! Turns the RDMA headers of Linux and rdma-core into Rust, and checks their ABI across versions
//! and architectures.
//!
//! A [`Model`] holds the facts of a set of headers. It comes from a pinned release, from a snapshot
//! or, with the feature `parse`, from the headers themselves. [`Generator`] turns models into Rust,
//! and [`diff`] and [`lint`] judge them.
//!
//! ```
//! use abi_gen::{Model, Targets, Verdict, find_release};
//!
//! let old = Model::from_release(find_release("rdma-core-59")?)?;
//! let new = Model::from_release(find_release("rdma-core-60")?)?;
//! let report = abi_gen::diff(&old, &new, Targets::ALL)?;
//! assert_eq!(report.worst(), Some(Verdict::Break));
//! assert_eq!(report.findings[0].item, "mlx5dv_flow_action_attr");
//! # Ok::<(), abi_gen::Error>(())
//! ```

// The smaller builds use parts of modules that the full one uses whole.
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]

#[cfg(feature = "check")]
mod check;
mod data;
mod digest;
mod emit;
mod error;
mod limits;
mod model;
#[cfg(feature = "parse")]
mod parse;
mod release;
#[cfg(feature = "check")]
mod render;
mod snapshot;
#[cfg(feature = "parse")]
mod source;
mod target;

#[cfg(feature = "check")]
pub use check::{AllowList, Allowance, Explanation, Finding, Report, Rule, Verdict, diff, lint};
pub use emit::{Generator, module_path};
pub use error::{Error, Result};
pub use model::{Family, Model};
#[cfg(feature = "check")]
pub use release::build_index;
pub use release::find_release;
#[cfg(feature = "check")]
pub use render::{History, Listing, html_report};
#[cfg(feature = "parse")]
pub use source::Source;
pub use target::{Target, Targets};
pub use verbs_headers::{RELEASES, Release, Series};
