//! The connection manager: connecting RC QPs by IP address, on InfiniBand, RoCE and iWARP alike.
//!
//! The address decides which device is used, so a QP is made only once that is known:
//!
//! - A client [`resolve`]s an address to a [`Target`], makes a QP on the target's device and port,
//!   and calls [`Target::connect`].
//! - A server binds a [`Listener`], takes an [`Incoming`] request, makes a QP on its device and
//!   port, and calls [`Incoming::accept`] or [`Incoming::reject`].
//!
//! Each blocking call has a pollable form, [`Resolving`] or [`Connecting`], whose descriptor is
//! readable when calling `poll` can make progress. With the feature `tokio`, each also has an
//! `_async` form. Dropping that future gives the attempt up, and drops its QP.

#[cfg(feature = "tokio")]
mod awaited;
mod connection;
pub(crate) mod event;
mod handshake;
pub(crate) mod id;
mod listen;
mod resolve;

use std::time::Duration;

#[cfg(feature = "tokio")]
pub use awaited::resolve_async;
pub use connection::Connection;
pub use handshake::Connecting;
pub use listen::{Incoming, Listener};
pub use resolve::{Resolving, Target, resolve};

use crate::objects::{Qp, Raw};
use crate::values::Tuning;
use crate::values::kind::Rc;
use crate::values::state::Ready;

/// A QP that is connected, and its connection.
pub type Established<P, L = Raw> = (Qp<P, Rc, Ready, L>, Connection);

/// What one end brings to a connection. Start from the default, and change its fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Params {
    /// Bytes for the peer. InfiniBand and RoCE carry up to 56 in a request and 196 in an
    /// acceptance, and pad them with zeroes; iWARP carries up to 255.
    pub private_data: Vec<u8>,
    /// Of this, `retries`, `rnr_retries` and `max_reads` count. The kernel chooses the rest.
    pub tuning: Tuning,
    /// How long to wait for the peer. The default is 30 s.
    pub timeout: Option<Duration>,
}

impl Params {
    /// The default, with these bytes for the peer.
    pub fn with_private_data(data: impl Into<Vec<u8>>) -> Self {
        Self { private_data: data.into(), ..Self::default() }
    }
}

impl Default for Params {
    fn default() -> Self {
        let timeout = Some(Duration::from_secs(30));
        Self { private_data: Vec::new(), tuning: Tuning::default(), timeout }
    }
}
