//! Reading a device's asynchronous events.

use std::fmt::{self, Debug};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use crate::contract::Control;
use crate::kernel::wait_for;
use crate::values::{AsyncEvent, Error, Result};

/// A reader of a device's asynchronous events. Its descriptor is readable while an event is
/// waiting, so it can be added to any event loop.
///
/// # Examples
///
/// ```
/// # let simulator = verbs_sim::Simulator::new("sim:mlx5")?;
/// # let device = verbs_core::Device::<verbs_mlx5::Mlx5>::open(&simulator.device_info())?;
/// let events = device.events()?;
/// while let Some(event) = events.try_next()? {
///     println!("{:?} on port {:?}, of {:?}", event.kind(), event.port(), event.object());
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct AsyncEvents {
    pub(crate) fd: Arc<OwnedFd>,
    control: Arc<dyn Control>,
}

impl AsyncEvents {
    pub(crate) fn new(control: Arc<dyn Control>) -> Result<Self> {
        let fd = control.async_fd()?.try_clone_to_owned();
        Ok(Self { fd: fd.map_err(|error| Error::os("read events", error))?.into(), control })
    }

    /// Returns the next event, or `None` if none is waiting.
    ///
    /// # Errors
    ///
    /// [`DeviceRemoved`](crate::ErrorKind::DeviceRemoved) once the device has gone and all its
    /// events have been read.
    pub fn try_next(&self) -> Result<Option<AsyncEvent>> {
        self.control.next_async_event()
    }

    /// Waits for the next event, and returns `None` once `timeout` has passed.
    ///
    /// It corresponds to `ibv_get_async_event` in C.
    ///
    /// # Errors
    ///
    /// [`DeviceRemoved`](crate::ErrorKind::DeviceRemoved) once the device has gone and all its
    /// events have been read.
    #[doc(alias = "ibv_get_async_event")]
    pub fn wait(&self, timeout: Option<Duration>) -> Result<Option<AsyncEvent>> {
        wait_for(self.as_fd(), timeout, || self.try_next())
    }
}

impl AsFd for AsyncEvents {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl Debug for AsyncEvents {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AsyncEvents").field("fd", &self.fd).finish_non_exhaustive()
    }
}
