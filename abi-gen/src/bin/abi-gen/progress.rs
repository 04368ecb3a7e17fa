//! One line on a terminal that says how far a long reading has come.

use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};

static IS_SHOWN: AtomicBool = AtomicBool::new(false);

pub(crate) fn show(text: &str) {
    if io::stderr().is_terminal() {
        IS_SHOWN.store(true, Ordering::Relaxed);
        // Progress that cannot be shown is no reason to stop.
        let _ = write!(io::stderr().lock(), "\rabi-gen: {text}\x1b[K");
    }
}

pub(crate) fn clear() {
    if IS_SHOWN.swap(false, Ordering::Relaxed) {
        let _ = write!(io::stderr(), "\r\x1b[K");
    }
}
