//! Posting and polling without `unsafe`.
//!
//! A [`Pool`] hands out owned [`Buffer`]s. A post takes one, and its completion gives it back. Make
//! the CQ with [`CqBuilder::safe`](crate::CqBuilder::safe): the QPs on it then take only these
//! posts, and are made and connected as any others are.
//!
//! | When | The buffer goes |
//! |---|---|
//! | The post is refused | Into the [`Refused`] |
//! | The request completes, fails or is flushed | To the closure of the CQ's `poll` |
//! | An unsignaled request succeeds | To its pool, when a later request's completion is polled |
//! | The QP is reset | To its pool, at once |
//! | The QP is dropped | To its pool, when each of its CQs has next been polled or dropped, or at once on one that is awaited |
//! | The buffer is dropped | To its pool |
//!
//! Forgetting anything leaks it, and frees nothing that the device may use.
//!
//! A pool is closed to peers. What they may reach is a [`Region`], whose parts requests can also
//! name without a copy, an [`Mr`](crate::Mr), or [`Atomics`].
#![allow(unsafe_code)] // This is where the raw level's contracts are kept.

mod alias;
mod atomics;
mod buffer;
pub(crate) mod level;
mod poll;
mod pool;
mod post;
mod region;
mod request;
pub(crate) mod slots;
mod srq;

pub use alias::Alias;
pub use atomics::Atomics;
pub use buffer::Buffer;
pub use pool::{Exhausted, Pool};
pub use post::Refused;
pub use region::{Part, Region};
pub use request::Request;
pub use srq::{Srq, SrqHandle};
