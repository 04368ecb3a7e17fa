//! The contract between verbs-core and a provider: the traits that a provider implements, what it
//! declares, and the tools that suit any format of ring.
#![allow(unsafe_code)] // The traits' contracts, and barriers.

pub mod barrier;
mod control;
mod created;
mod declared;
mod engine;
mod inline_copy;
pub(crate) mod posting;
mod provider;
mod purge;
mod table;
mod write_combining;

pub use control::Control;
pub use created::{NewAh, NewCq, NewQp, NewSrq};
pub use declared::{Operations, QpProfile, SendProfile};
pub use engine::{CqEngine, Decoded, Posted, RecvEngine, SendEngine, Taken};
pub use inline_copy::copy_inline;
pub use provider::{Provider, QpLinks};
pub use purge::{Backlog, purge};
pub use table::{QpTable, QpTableHandle};
pub(crate) use write_combining::copy_block;
pub use write_combining::write_block;
