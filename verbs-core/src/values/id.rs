//! What identifies an object, and what keeps one alive.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// The id by which events name a CQ, a QP or an SRQ. No id is used twice in a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectId(u64);

impl ObjectId {
    /// The id of no object.
    pub(crate) const NONE: Self = Self(0);

    pub(crate) fn unique() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }

    /// Restores an id that a provider gave to the kernel as a user handle, and got back in an
    /// event.
    pub fn from_raw(raw: u64) -> Self {
        Self(raw)
    }

    /// Returns the id as a user handle for the kernel.
    pub fn raw(self) -> u64 {
        self.0
    }
}

/// Anything that must stay alive for as long as an object exists: a parent, or memory.
pub type Hold = Arc<dyn Any + Send + Sync>;
