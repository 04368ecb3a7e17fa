//! Tests against a real kernel's rxe and siw. They run one after another, in one boot.

mod cards;
mod connections;
mod discovery;
mod errors;
mod interoperation;
mod libibverbs;
mod machine;
mod memory;
mod perf;
mod suite;
mod transfer;
mod unloading;
