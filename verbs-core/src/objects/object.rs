//! The lifetime of one object in the kernel.

use std::sync::{Arc, Mutex};
use std::{fmt, mem};

use crate::contract::Control;
use crate::values::{Error, ErrorKind, Hold, ObjectKind, lock};

/// Destroys its object on drop, and only then lets go of what the object depends on.
pub(crate) struct Object {
    control: Arc<dyn Control>,
    kind: ObjectKind,
    handle: u32,
    holds: Mutex<Vec<Hold>>,
}

impl Object {
    pub(crate) fn new(
        control: Arc<dyn Control>,
        kind: ObjectKind,
        handle: u32,
        holds: Vec<Hold>,
    ) -> Arc<Self> {
        Arc::new(Self { control, kind, handle, holds: holds.into() })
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

    pub(super) fn kind(&self) -> ObjectKind {
        self.kind
    }

    /// Keeps `hold` until this has been destroyed.
    pub(super) fn keep(&self, hold: Hold) {
        lock(&self.holds).push(hold);
    }

    /// Lets go of `hold`, on which this depends no longer.
    pub(super) fn release(&self, hold: &Hold) {
        lock(&self.holds).retain(|held| !Arc::ptr_eq(held, hold));
    }

    pub(crate) fn handle(&self) -> u32 {
        self.handle
    }

    /// Whether `error` means that the device is gone, and so touches no more memory. mlx5 gives the
    /// same errno when its firmware fails one command, so another command must agree.
    pub(crate) fn is_removed(&self, error: &Error) -> bool {
        error.kind() == ErrorKind::DeviceRemoved && !is_alive(&*self.control)
    }

    /// Corrects an error that takes one failed command for the device's removal.
    pub(crate) fn confirm(&self, error: Error) -> Error {
        confirm(&*self.control, error)
    }

    /// Handles mean something only within one opening of a device.
    pub(crate) fn shares_context_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.control, &other.control)
    }
}

fn is_alive(control: &dyn Control) -> bool {
    !control.query_port(1).is_err_and(|error| error.kind() == ErrorKind::DeviceRemoved)
}

/// The same as [`Object::confirm`], for a command on no object.
pub(super) fn confirm(control: &dyn Control, error: Error) -> Error {
    error.unless_alive(|| is_alive(control))
}

impl Drop for Object {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and whatever uses the object keeps us alive.
        #[allow(unsafe_code)]
        let destroyed = unsafe { self.control.destroy(self.kind, self.handle) };
        if destroyed.is_err_and(|error| !self.is_removed(&error)) {
            // The device may still write to the memory. A leak is the only safe answer.
            mem::forget(mem::take(&mut *lock(&self.holds)));
        }
    }
}

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}#{}", self.kind, self.handle)
    }
}

#[cfg(test)]
mod tests {
    #![allow(unsafe_code)] // Implements `destroy`.

    use rustix::io::Errno;

    use super::*;
    use crate::values::{PortAttr, Result};

    /// Fails to destroy with `EIO`, and to answer a query with this errno.
    #[derive(Debug)]
    struct Failing(Errno);

    impl Control for Failing {
        fn name(&self) -> &'static str {
            "failing"
        }

        fn query_port(&self, _: u8) -> Result<PortAttr> {
            Err(Error::os("query the port", self.0))
        }

        unsafe fn destroy(&self, _: ObjectKind, _: u32) -> Result<()> {
            Err(Error::os("destroy", Errno::IO))
        }
    }

    #[test]
    fn one_failed_command_is_no_reason_to_free_what_the_device_uses() {
        for (query, holders) in [(Errno::IO, 1), (Errno::INVAL, 2)] {
            let memory: Hold = Arc::new(());
            drop(Object::new(Arc::new(Failing(query)), ObjectKind::Qp, 0, vec![memory.clone()]));
            assert_eq!(Arc::strong_count(&memory), holders);
        }
    }
}
