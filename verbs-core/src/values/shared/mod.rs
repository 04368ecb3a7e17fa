//! The atomics, locks and counts through which posters, pollers and droppers meet.
//!
//! They are the standard library's, except in the models of `tests/faults/inside`, which are built
//! with `cfg(loom)`.

#[cfg(all(test, loom))]
pub(crate) mod modelled;
#[cfg(not(all(test, loom)))]
mod standard;

#[cfg(all(test, loom))]
pub(crate) use modelled::*;
#[cfg(not(all(test, loom)))]
pub(crate) use standard::*;
