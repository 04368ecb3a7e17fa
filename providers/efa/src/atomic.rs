//! The atomics of `requests`. The models in `tests/faults/inside` give that file loom's instead.

pub(crate) use std::sync::atomic::{AtomicU16, AtomicU32, AtomicU64};
