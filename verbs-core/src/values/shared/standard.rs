//! The shared types of every build but the models'.

use std::ptr::NonNull;
pub(crate) use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64};
pub(crate) use std::sync::{Arc as Counted, Mutex};

pub(crate) use crate::values::lock;

/// Plain data that several threads reach through raw pointers.
pub(crate) type Watched<T> = T;

/// Makes `count` default values out of memory that holds zeroes. For atomics there is nothing to
/// do, and so pages that are never used are never touched.
///
/// # Safety
///
/// The memory must be valid for writes, and all zeroes must be the default `T`.
#[allow(unsafe_code)]
pub(crate) unsafe fn adopt_zeroes<T: Default>(_first: NonNull<T>, _count: usize) {}
