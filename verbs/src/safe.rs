//! Posting and polling without `unsafe`: [`verbs_core::safe`], and short names for its queues.

pub use verbs_core::safe::*;

use crate::level::Safe;
use crate::{fields, kind, state};

/// A completion queue that gives buffers back.
pub type Cq<F = fields::Standard> = crate::Cq<F, Safe>;
/// A safe CQ whose completions are awaited.
#[cfg(feature = "tokio")]
pub type AsyncCq<F = fields::Standard> = crate::AsyncCq<F, Safe>;
/// What a QP needs to complete on a safe CQ.
pub type CqHandle = crate::CqHandle<Safe>;
/// The settings of a safe CQ to be.
pub type CqBuilder<'d, F = fields::Standard> = crate::CqBuilder<'d, F, Safe>;
/// A queue pair that takes buffers.
pub type Qp<K = kind::Rc, S = state::Ready> = crate::Qp<K, S, Safe>;
/// The settings of a safe QP to be.
pub type QpBuilder<K = kind::Rc> = crate::QpBuilder<K, Safe>;
/// The sending half of a safe QP.
pub type SendQueue<K = kind::Rc> = crate::SendQueue<K, Safe>;
/// Safe sends that share one doorbell.
pub type SendBatch<'q, K = kind::Rc> = crate::SendBatch<'q, K, Safe>;
/// The receiving half of a safe QP.
pub type RecvQueue = crate::RecvQueue<Safe>;
