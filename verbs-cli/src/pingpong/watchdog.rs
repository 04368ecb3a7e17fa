//! Ends the program when the peer falls silent, at no cost in system calls to the game itself.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{process, thread};

/// Watches until it is dropped.
pub(super) struct Watchdog(Arc<AtomicBool>);

impl Watchdog {
    /// Allows half a minute for a message of `size` bytes, and a second more for each 4 MiB.
    pub(super) fn start(size: usize) -> Self {
        let (fed, patience) =
            (Arc::new(AtomicBool::new(false)), Duration::from_secs(30 + (size as u64 >> 22)));
        let watched = Arc::downgrade(&fed);
        thread::spawn(move || {
            loop {
                thread::sleep(patience);
                let Some(fed) = watched.upgrade() else { return };
                if !fed.swap(false, Ordering::Relaxed) {
                    crate::complain!("the peer has been silent for {patience:?}");
                    process::exit(1);
                }
            }
        });
        Self(fed)
    }

    pub(super) fn feed(&self) {
        self.0.store(true, Ordering::Relaxed);
    }
}
