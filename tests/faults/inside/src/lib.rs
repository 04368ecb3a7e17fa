//! verbs-core as `build.rs` copies it, with loom models and fuzzers' entries inside.

include!(concat!(env!("OUT_DIR"), "/lib.rs"));

pub mod decoders;
mod loomed;
#[cfg(test)]
mod models;
