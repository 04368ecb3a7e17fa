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
//!
//! The connection manager is the kernel's, so this example does not run on the simulator.
//!
//! ```no_run
//! use std::time::Duration;
//! use verbs_core::{Device, cm};
//! use verbs_mlx5::Mlx5;
//!
//! let target = cm::resolve("192.0.2.1:7174".parse()?, Duration::from_secs(2))?;
//! let device = Device::<Mlx5>::open(target.device())?;
//! let (pd, cq) = (device.alloc_pd()?, device.cq(128).safe().create()?);
//! let qp = pd.rc_qp(cq.handle()).port(target.port()).create()?;
//! let (qp, connection) = target.connect(qp, &cm::Params::with_private_data("hello"))?;
//! println!("QP {} is connected to {}", qp.number(), connection.peer_addr());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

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

/// A QP that has been connected, and its connection.
pub type Established<P, L = Raw> = (Qp<P, Rc, Ready, L>, Connection);

/// The parameters with which one end requests or accepts a connection. Start from the default, and
/// change its fields.
///
/// It corresponds to `rdma_conn_param` in C.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[doc(alias = "rdma_conn_param")]
pub struct Params {
    /// Bytes for the peer. InfiniBand and RoCE carry up to 56 in a request and 196 in an
    /// acceptance, and pad them with zeroes; iWARP carries up to 255.
    pub private_data: Vec<u8>,
    /// Only its `retries`, `rnr_retries` and `max_reads` apply. The kernel chooses the other
    /// values.
    pub tuning: Tuning,
    /// How long to wait for the peer. The default is 30 s.
    pub timeout: Option<Duration>,
}

impl Params {
    /// Returns the default parameters, with these bytes for the peer.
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
