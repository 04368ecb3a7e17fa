//! Queue pairs.

mod builder;
mod connect;
mod handle;
mod recv;
mod send;
mod steering;

use std::fmt::{self, Debug};
use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;

pub use builder::QpBuilder;
pub(crate) use handle::Generation;
pub use handle::QpHandle;
pub(crate) use recv::Receiver;
pub use recv::{RecvBatch, RecvQueue};
pub use send::{SendBatch, SendQueue};
pub use steering::{Flow, Membership};

use super::{Level, Raw};
use crate::contract::Provider;
use crate::values::kind::{Kind, Rc};
use crate::values::state::{Init, Ready};

/// A queue pair of kind `K` in state `S`, at the [`Level`] of its CQs.
///
/// It is made in the state [`Init`], where receives can already be posted. Each change of state
/// takes all that it needs as arguments, and gives a `Qp` of the next type. A [`Ready`] one can
/// send, and [`split`](Self::split) into halves for two threads.
///
/// Dropping its last half stops it. Its number and memory are released when each of its CQs has
/// next been polled or dropped, and completions that were still queued are then removed.
#[must_use = "dropping it stops the QP"]
pub struct Qp<P: Provider, K = Rc, S = Ready, L: Level = Raw> {
    send: SendQueue<P, K, L>,
    recv: RecvQueue<P, L>,
    state: PhantomData<S>,
}

impl<P: Provider, K: Kind, S, L: Level> Qp<P, K, S, L> {
    /// Its receive queue.
    #[inline]
    pub fn recv_queue(&mut self) -> &mut RecvQueue<P, L> {
        &mut self.recv
    }

    pub(crate) fn into_state<T>(self) -> Qp<P, K, T, L> {
        Qp { send: self.send, recv: self.recv, state: PhantomData }
    }
}

impl<P: Provider, K: Kind, L: Level> Qp<P, K, Ready, L> {
    /// Its send queue.
    #[inline]
    pub fn send_queue(&mut self) -> &mut SendQueue<P, K, L> {
        &mut self.send
    }

    /// Its two queues, each free to move to a thread of its own.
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
        Self { send, recv, state: PhantomData }
    }
}

impl<P: Provider, K: Kind, L: Level> Qp<P, K, Init, L> {
    fn new(send: SendQueue<P, K, L>, recv: RecvQueue<P, L>) -> Self {
        Self { send, recv, state: PhantomData }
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
