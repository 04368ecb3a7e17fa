//! Awaiting a device's asynchronous events on tokio.

use super::watch::Watch;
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
        Watch::of(self.fd.clone())?.until(|| self.try_next()).await
    }
}
