//! Posting and polling without `unsafe`: all of [`verbs_core::safe`], which explains the rules, and
//! short names for its queues.

use verbs_core::level::Safe;
pub use verbs_core::safe::*;
use verbs_core::{fields, kind, state};

use crate::Any;

// These name verbs-core's types directly: rustdoc shows no methods for an alias of an alias.

/// A completion queue that decodes the fields `F`, at the safe level.
///
/// [`verbs_core::Cq`] has the full description.
#[doc(alias = "ibv_cq")]
pub type Cq<F = fields::Standard> = verbs_core::Cq<Any, F, Safe>;

/// A CQ whose completions can be awaited on tokio, at the safe level.
///
/// [`verbs_core::AsyncCq`] has the full description.
#[cfg(feature = "tokio")]
pub type AsyncCq<F = fields::Standard> = verbs_core::AsyncCq<Any, F, Safe>;

/// A reference to a CQ, which is what a QP is created with, at the safe level.
///
/// [`verbs_core::CqHandle`] has the full description.
pub type CqHandle = verbs_core::CqHandle<Any, Safe>;

/// A builder for a CQ, at the safe level.
///
/// [`verbs_core::CqBuilder`] has the full description.
pub type CqBuilder<'d, F = fields::Standard> = verbs_core::CqBuilder<'d, Any, F, Safe>;

/// A queue pair of kind `K` in state `S`, at the safe level.
///
/// [`verbs_core::Qp`] has the full description.
#[doc(alias = "ibv_qp")]
pub type Qp<K = kind::Rc, S = state::Ready> = verbs_core::Qp<Any, K, S, Safe>;

/// A builder for a QP, at the safe level.
///
/// [`verbs_core::QpBuilder`] has the full description.
pub type QpBuilder<K = kind::Rc> = verbs_core::QpBuilder<Any, K, Safe>;

/// The send queue of a QP, at the safe level.
///
/// [`verbs_core::SendQueue`] has the full description.
#[doc(alias = "ibv_post_send")]
pub type SendQueue<K = kind::Rc> = verbs_core::SendQueue<Any, K, Safe>;

/// A batch of sends that share one doorbell, at the safe level.
///
/// [`verbs_core::SendBatch`] has the full description.
#[doc(alias = "ibv_wr_start")]
pub type SendBatch<'q, K = kind::Rc> = verbs_core::SendBatch<'q, Any, K, Safe>;

/// The receive queue of a QP, at the safe level.
///
/// [`verbs_core::RecvQueue`] has the full description.
#[doc(alias = "ibv_post_recv")]
pub type RecvQueue = verbs_core::RecvQueue<Any, Safe>;

/// A connection of the connection manager that is waiting for the other end, at the safe level.
///
/// [`verbs_core::cm::Connecting`] has the full description.
pub type Connecting = verbs_core::cm::Connecting<Any, Safe>;

/// A QP that the connection manager has connected, and its connection, at the safe level.
///
/// [`verbs_core::cm::Established`] has the full description.
pub type Established = verbs_core::cm::Established<Any, Safe>;

/// A shared receive queue at the safe level.
///
/// [`verbs_core::safe::Srq`] has the full description.
#[doc(alias = "ibv_srq")]
pub type Srq = verbs_core::safe::Srq<Any>;

/// A reference to a safe SRQ, which is what a QP is created with.
///
/// [`verbs_core::safe::SrqHandle`] has the full description.
pub type SrqHandle = verbs_core::safe::SrqHandle<Any>;

#[cfg(feature = "tokio")]
#[doc(no_inline)]
pub use crate::{SharedCq, SharedPool, SharedQp};
