//! Each check can fail, and passes what breaks nobody.

mod api;
#[cfg(feature = "system-tests")]
mod commands;
