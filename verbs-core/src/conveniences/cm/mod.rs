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
//! Each listener and connection has a descriptor of its own, unless it is made from an
//! [`EventChannel`].
//!
//! The connection manager is the kernel's, but for the addresses of the simulator's shared fabric,
//! once a program has asked for that.
//!
//! ```
//! use std::time::Duration;
//! use verbs_core::{Device, cm};
//! use verbs_mlx5::Mlx5;
//!
//! # let ip = verbs_sim::Fabric::shared().host("sim:mlx5")?.ip(2)?;
//! # let listener = cm::Listener::bind((ip, 7174).into())?;
//! # let server = std::thread::spawn(move || {
//! #     let request = listener.wait(None)?.unwrap();
//! #     let device = Device::<Mlx5>::open(request.device())?;
//! #     let (pd, cq) = (device.alloc_pd()?, device.cq(128).safe().create()?);
//! #     let qp = pd.rc_qp(cq.handle()).port(request.port()).create()?;
//! #     request.accept(qp, &cm::Params::default())
//! # });
//! let target = cm::resolve((ip, 7174).into(), Duration::from_secs(2))?;
//! let device = Device::<Mlx5>::open(target.device())?;
//! let (pd, cq) = (device.alloc_pd()?, device.cq(128).safe().create()?);
//! let qp = pd.rc_qp(cq.handle()).port(target.port()).create()?;
//! let (qp, connection) = target.connect(qp, &cm::Params::with_private_data("hello"))?;
//! println!("QP {} is connected to {}", qp.number(), connection.peer_addr());
//! # assert!(server.join().unwrap()?.1.private_data().starts_with(b"hello"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#[cfg(feature = "tokio")]
mod awaited;
mod channel;
mod connection;
pub(crate) mod event;
mod handshake;
mod hub;
mod id;
mod listen;
mod resolve;
mod terms;
mod workers;

use std::time::Duration;

#[cfg(feature = "tokio")]
pub use awaited::resolve_async;
pub use channel::EventChannel;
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
    /// acceptance, and pad them with zeroes; iWARP carries up to 255, and siw 251.
    pub private_data: Vec<u8>,
    /// Each field applies to this end's QP, or is refused. A client's `traffic_class` also becomes
    /// that of the path, which the server uses unless it sets its own. iWARP has only the numbers
    /// of reads and, except on siw, a client's traffic class.
    ///
    /// The default differs from [`Tuning::default`] in its `ack_timeout` of 18, or 1.07 s, which
    /// is about what the kernel would choose.
    pub tuning: Tuning,
    /// How long to wait for the peer. The default is 30 s.
    pub timeout: Option<Duration>,
}

impl Params {
    const ACK_TIMEOUT: u8 = 18;

    /// Returns the default parameters, with these bytes for the peer.
    pub fn with_private_data(data: impl Into<Vec<u8>>) -> Self {
        Self { private_data: data.into(), ..Self::default() }
    }
}

impl Default for Params {
    fn default() -> Self {
        let timeout = Some(Duration::from_secs(30));
        let tuning = Tuning::default().ack_timeout(Self::ACK_TIMEOUT);
        Self { private_data: Vec::new(), tuning, timeout }
    }
}
