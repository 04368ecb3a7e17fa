//! The lifetime of one object in the kernel.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{fmt, mem};

use crate::ErrorKind;
use crate::provider::{Control, ObjectKind};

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

/// Destroys its object on drop, and only then lets go of what the object depends on.
pub(crate) struct Object {
    control: Arc<dyn Control>,
    kind: ObjectKind,
    handle: u32,
    holds: Vec<Hold>,
}

impl Object {
    pub(crate) fn new(
        control: Arc<dyn Control>,
        kind: ObjectKind,
        handle: u32,
        holds: Vec<Hold>,
    ) -> Arc<Self> {
        Arc::new(Self { control, kind, handle, holds })
    }

    /// An object of the same device that keeps this one alive, and `holds` too.
    pub(crate) fn child(
        self: &Arc<Self>,
        kind: ObjectKind,
        handle: u32,
        mut holds: Vec<Hold>,
    ) -> Arc<Self> {
        holds.push(self.clone());
        Self::new(self.control.clone(), kind, handle, holds)
    }

    pub(crate) fn control(&self) -> &Arc<dyn Control> {
        &self.control
    }

    pub(crate) fn handle(&self) -> u32 {
        self.handle
    }

    /// Handles mean something only within one opening of a device.
    pub(crate) fn shares_context_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.control, &other.control)
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and whatever uses the object keeps us alive.
        #[allow(unsafe_code)]
        let destroyed = unsafe { self.control.destroy(self.kind, self.handle) };
        if destroyed.is_err_and(|error| error.kind() != ErrorKind::DeviceRemoved) {
            // The device may still write to the memory. A leak is the only safe answer.
            mem::forget(mem::take(&mut self.holds));
        }
    }
}

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}#{}", self.kind, self.handle)
    }
}
