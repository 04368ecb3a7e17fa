//! The names that a program on the [`safe`](crate::safe) level needs, for `use
//! rdma_verbs::prelude::*`.
//!
//! Import this in place of `rdma_verbs::*`, whose `Request`, `Qp` and `Cq` are the raw level's.
//!
//! ```
//! use rdma_verbs::prelude::*;
//!
//! fn greet(qp: &mut Qp, pool: &mut Pool) -> rdma_verbs::Result<()> {
//!     Ok(qp.send_queue().post(Request::send(pool.copy(b"hello")?))?)
//! }
//! ```

#[doc(no_inline)]
pub use crate::safe::*;
#[doc(no_inline)]
pub use crate::{
    Access, Ah, Completion, Destination, Device, Endpoint, Failure, Mr, Opcode, Pd, Remote, Sender,
    Status, Tuning, cm, fields, kind, state,
};
