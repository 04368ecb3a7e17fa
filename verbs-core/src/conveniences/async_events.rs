//! Awaiting a device's asynchronous events on tokio.

use std::os::fd::AsFd;

use super::watch::await_for;
use crate::objects::AsyncEvents;
use crate::values::{AsyncEvent, Result};

impl AsyncEvents {
    /// Waits on tokio for the next event. Dropping the future loses no event.
    ///
    /// # Errors
    ///
    /// [`DeviceRemoved`](crate::ErrorKind::DeviceRemoved) once the device has gone and all its
    /// events have been read.
    pub async fn next_async(&self) -> Result<AsyncEvent> {
        await_for(self.as_fd(), || self.try_next()).await
    }
}
