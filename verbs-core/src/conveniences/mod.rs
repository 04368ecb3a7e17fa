//! The top layer: the connection manager, and futures for tokio.

#[cfg(feature = "tokio")]
mod async_cq;
#[cfg(feature = "tokio")]
mod async_events;
pub mod cm;
#[cfg(feature = "tokio")]
mod lent;
#[cfg(feature = "tokio")]
mod shared;
#[cfg(feature = "tokio")]
mod watch;

#[cfg(feature = "tokio")]
pub use async_cq::AsyncCq;
#[cfg(feature = "tokio")]
pub use shared::{SharedCq, SharedPool, SharedQp};
