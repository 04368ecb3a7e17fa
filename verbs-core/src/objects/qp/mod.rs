//! Queue pairs.

mod builder;
mod connect;
mod draft;
mod halves;
mod handle;
mod recv;
mod reply;
mod send;
mod source;
mod steering;

use std::any::Any;
use std::fmt::{self, Debug};
use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;

pub use builder::QpBuilder;
pub use draft::Draft;
#[cfg(feature = "tokio")]
pub(crate) use handle::FlushWatcher;
pub use handle::{Flusher, QpHandle};
pub(crate) use recv::Receiver;
pub use recv::{RecvBatch, RecvQueue};
pub use reply::Sender;
pub use send::{SendBatch, SendQueue};
pub use steering::{Flow, Membership};

use super::{Level, Raw};
use crate::contract::Provider;
use crate::values::Error;
use crate::values::kind::{Kind, Rc};
use crate::values::state::Ready;

/// A queue pair of [kind](crate::kind) `K` in [state](crate::state) `S`, at the [`Level`] of its
/// CQs.
///
/// It is created in the state [`Init`](crate::state::Init), in which receives can already be posted. Each change of
/// state takes all that it needs as arguments, and returns a `Qp` of the next type. One that is
/// [`Ready`] can send, and can be [`split`](Self::split) into its two queues for two threads.
///
/// The QP is stopped when both its queues have been dropped. Its number and memory are released
/// when each of its CQs has next been polled or dropped, and its waiting completions are removed
/// then. Receives that it had taken from an SRQ complete as [`Flushed`](crate::Status::Flushed).
///
/// It corresponds to `ibv_qp` and `ibv_qp_ex` in C.
///
/// # Examples
///
/// ```
/// use verbs_core::{Endpoint, QpState};
///
/// # let simulator = verbs_sim::Simulator::new("sim:mlx5")?;
/// # let device = verbs_core::Device::<verbs_mlx5::Mlx5>::open(&simulator.device_info())?;
/// # let pd = device.alloc_pd()?;
/// # let mut cq = device.cq(256).create()?;
/// let qp = pd.rc_qp(cq.handle()).create()?;
/// let ours = qp.endpoint()?.to_bytes();
/// # let theirs = ours;
/// // Send `ours` to the peer by any means, and receive `theirs`.
/// let qp = qp.connect(&Endpoint::from_bytes(&theirs))?;
/// assert_eq!(qp.state()?, QpState::Ready);
///
/// let qp = qp.reset(&mut cq)?;
/// assert_eq!(qp.state()?, QpState::Init);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "dropping it stops the QP"]
#[doc(alias = "ibv_qp")]
#[doc(alias = "ibv_qp_ex")]
pub struct Qp<P: Provider, K = Rc, S = Ready, L: Level = Raw> {
    send: SendQueue<P, K, L>,
    recv: RecvQueue<P, L>,
    state: PhantomData<S>,
    /// Boxes it as its own type, which `S` alone does not allow.
    boxer: Boxer<P, K, L>,
}

type Boxer<P, K, L> = fn(SendQueue<P, K, L>, RecvQueue<P, L>) -> Box<dyn Any + Send>;

impl<P: Provider, K: Kind, S, L: Level> Qp<P, K, S, L> {
    /// Returns its receive queue, to post to.
    #[inline]
    pub fn recv_queue(&mut self) -> &mut RecvQueue<P, L> {
        &mut self.recv
    }

    pub(crate) fn into_state<T: Send + 'static>(self) -> Qp<P, K, T, L> {
        Qp::new(self.send, self.recv)
    }

    /// Leaves the QP in the error of a call that has refused an argument.
    pub(crate) fn spare(self, error: Error) -> Error {
        error.sparing((self.boxer)(self.send, self.recv))
    }
}

impl<P: Provider, K: Kind, L: Level> Qp<P, K, Ready, L> {
    /// Returns its send queue, to post to.
    #[inline]
    pub fn send_queue(&mut self) -> &mut SendQueue<P, K, L> {
        &mut self.send
    }

    /// Splits the QP into its two queues, each of which can move to a thread of its own.
    pub fn split(self) -> (SendQueue<P, K, L>, RecvQueue<P, L>) {
        (self.send, self.recv)
    }

    /// Undoes [`split`](Self::split).
    ///
    /// # Panics
    ///
    /// If they are halves of different QPs.
    pub fn join(send: SendQueue<P, K, L>, recv: RecvQueue<P, L>) -> Self {
        assert!(Arc::ptr_eq(&send.qp, &recv.qp), "the queues belong to different QPs");
        Self::new(send, recv)
    }
}

impl<P: Provider, K: Kind, S: Send + 'static, L: Level> Qp<P, K, S, L> {
    fn new(send: SendQueue<P, K, L>, recv: RecvQueue<P, L>) -> Self {
        Self { send, recv, state: PhantomData, boxer: |send, recv| Box::new(Self::new(send, recv)) }
    }
}

impl<P: Provider, K, S, L: Level> Deref for Qp<P, K, S, L> {
    type Target = QpHandle;

    fn deref(&self) -> &QpHandle {
        &self.send.qp.handle
    }
}

impl<P: Debug + Provider, K: Debug, S: Debug, L: Debug + Level> Debug for Qp<P, K, S, L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Qp")
            .field("device", &self.send.qp.device.name())
            .field("port", &self.port)
            .field("qp_type", &self.qp_type)
            .field("number", &self.number)
            .field("max_send_wr", &self.caps.max_send_wr)
            .field("max_recv_wr", &self.caps.max_recv_wr)
            .finish_non_exhaustive()
    }
}
