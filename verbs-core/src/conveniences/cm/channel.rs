//! One descriptor for many listeners and connections.

use std::fmt::{self, Debug};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use super::hub::{Hub, Interest};
use super::{Listener, Resolving};
use crate::kernel::ucma::Ucma;
use crate::values::{ObjectId, Result};

/// One descriptor that any number of listeners and connections share. Without it each has its own.
///
/// What is made from a channel works as it otherwise does, on any threads and tasks, and so do the
/// requests that its listeners receive. Only their `as_fd` differs: it is the channel's. So an event
/// loop watches the channel, calls [`try_next`](Self::try_next) until it returns `None`, and polls
/// whatever has the id that it returned. Clones share the channel.
///
/// It corresponds to `rdma_event_channel` in C.
///
/// # Examples
///
/// ```
/// use verbs_core::cm::EventChannel;
///
/// # let ip = verbs_sim::Fabric::shared().host("sim:mlx5")?.ip(2)?;
/// let channel = EventChannel::new()?;
/// let listener = channel.listen("0.0.0.0:7174".parse()?)?;
/// # let client = std::thread::spawn(move || {
/// #     let target = verbs_core::cm::resolve((ip, 7174).into(), std::time::Duration::from_secs(9))?;
/// #     let device = verbs_core::Device::<verbs_mlx5::Mlx5>::open(target.device())?;
/// #     let (pd, cq) = (device.alloc_pd()?, device.cq(128).create()?);
/// #     let qp = pd.rc_qp(cq.handle()).port(target.port()).create()?;
/// #     target.connect(qp, &Default::default()).map(drop)
/// # });
/// while let Some(id) = channel.wait(None)? {
///     if id == listener.id() {
///         while let Some(request) = listener.try_next()? {
///             request.reject(b"closed for today")?;
///         }
/// #       break;
///     }
/// }
/// # assert!(client.join().unwrap().unwrap_err().private_data().starts_with(b"closed"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
#[doc(alias = "rdma_event_channel")]
pub struct EventChannel(pub(super) Arc<Hub>);

impl EventChannel {
    /// Opens a channel.
    ///
    /// It corresponds to `rdma_create_event_channel` in C.
    ///
    /// # Errors
    ///
    /// [`ModuleNotLoaded`](crate::ErrorKind::ModuleNotLoaded) if the kernel has no `rdma_ucm`, and
    /// [`Os`](crate::ErrorKind::Os) if the process has no descriptor left.
    #[doc(alias = "rdma_create_event_channel")]
    pub fn new() -> Result<Self> {
        Ok(Self(Hub::new(Ucma::open(None)?, true)))
    }

    /// Does the same as [`Listener::bind`], on this channel.
    ///
    /// # Errors
    ///
    /// The same as [`Listener::bind`].
    pub fn listen(&self, address: SocketAddr) -> Result<Listener> {
        Listener::on(self.0.clone(), address)
    }

    /// Does the same as [`Resolving::start`], on this channel.
    ///
    /// # Errors
    ///
    /// The same as [`Resolving::start`].
    pub fn resolve(
        &self,
        source: Option<IpAddr>,
        peer: SocketAddr,
        timeout: Duration,
    ) -> Result<Resolving> {
        Resolving::on(self.0.clone(), source, peer, timeout)
    }

    /// Returns the `id()` of a listener or a connection that has news, or `None` if none has. That
    /// id is returned again only when more news arrives, so take all of a listener's requests.
    ///
    /// # Errors
    ///
    /// Fails with the kernel's error, as [`Error::os`](crate::Error::os) classifies it.
    pub fn try_next(&self) -> Result<Option<ObjectId>> {
        self.0.next_owner()
    }

    /// Waits until [`try_next`](Self::try_next) has an id, and returns `None` once `timeout` has
    /// passed.
    ///
    /// It corresponds to `rdma_get_cm_event` in C.
    ///
    /// # Errors
    ///
    /// The same as [`try_next`](Self::try_next).
    #[doc(alias = "rdma_get_cm_event")]
    pub fn wait(&self, timeout: Option<Duration>) -> Result<Option<ObjectId>> {
        self.0.wait(Interest::Anyone, timeout, || self.try_next())
    }
}

impl AsFd for EventChannel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.ucma.as_fd()
    }
}

impl Debug for EventChannel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EventChannel").field("fd", &self.as_fd()).finish_non_exhaustive()
    }
}
