//! The thread on which devices work.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use crate::network::Site;

/// A device's or a fabric's own thread. Dropping this stops it.
#[derive(Debug)]
#[must_use = "the device stops when this is dropped"]
pub struct Running {
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
    /// Where the thread may be asleep.
    site: Option<Arc<Site>>,
}

impl Running {
    /// `work` must return soon after its flag is set.
    pub(crate) fn start(
        site: Option<Arc<Site>>,
        work: impl FnOnce(&AtomicBool) + Send + 'static,
    ) -> Self {
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = Arc::clone(&stop);
        Self { stop, thread: Some(thread::spawn(move || work(&stopped))), site }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        drop(self.site.as_deref().map(Site::lock_and_wake));
        // A panic of the thread has been printed already.
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
