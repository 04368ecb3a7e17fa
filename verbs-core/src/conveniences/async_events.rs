//! Awaiting a device's asynchronous events on tokio.

use std::os::fd::AsFd;

use super::watch::await_for;
use crate::objects::AsyncEvents;
use crate::values::{AsyncEvent, Result};

impl AsyncEvents {
    /// The next event, on tokio. Dropping the future loses none.
    pub async fn next_async(&self) -> Result<AsyncEvent> {
        await_for(self.as_fd(), || self.try_next()).await
    }
}
