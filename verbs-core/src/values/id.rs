//! What identifies an object, and what keeps one alive.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// Names a CQ, QP or SRQ in events. It is never used twice in a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectId(u64);

impl ObjectId {
    pub(crate) fn unique() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }

    /// The id that a provider gave to the kernel as a user handle, and got back in an event.
    pub fn from_raw(raw: u64) -> Self {
        Self(raw)
    }

    /// The id as a user handle.
    pub fn raw(self) -> u64 {
        self.0
    }
}

/// Anything that must stay alive for as long as an object exists: a parent, or memory.
pub type Hold = Arc<dyn Any + Send + Sync>;
