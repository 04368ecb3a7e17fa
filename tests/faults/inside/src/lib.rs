//! verbs-core's own layers, compiled once more with the loom models and the fuzzers' entries beside
//! them. Under test, `values::shared` takes its atomics and locks from loom.
// Clippy spares the names of verbs-core's public methods, which are private here.
#![allow(clippy::wrong_self_convention)]

#[path = "../../../../verbs-core/src/contract/mod.rs"]
mod contract;
#[path = "../../../../verbs-core/src/conveniences/mod.rs"]
mod conveniences;
#[path = "../../../../verbs-core/src/kernel/mod.rs"]
mod kernel;
#[path = "../../../../verbs-core/src/objects/mod.rs"]
mod objects;
#[path = "../../../../verbs-core/src/ring_kit/mod.rs"]
mod ring_kit;
#[path = "../../../../verbs-core/src/safe/mod.rs"]
mod safe;
#[path = "../../../../verbs-core/src/values/mod.rs"]
mod values;

#[cfg(test)]
#[path = "../../../../providers/efa/src/requests.rs"]
mod efa_requests;
#[cfg(test)]
use values::shared as atomic;

pub mod decoders;
#[cfg(test)]
mod models;
