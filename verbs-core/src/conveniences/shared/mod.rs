//! A future for each request: a CQ, QPs and a pool that any number of tasks use at once.

mod claims;
mod cq;
mod link;
mod pool;
mod qp;
mod receives;

pub use cq::SharedCq;
pub use pool::SharedPool;
pub use qp::SharedQp;
