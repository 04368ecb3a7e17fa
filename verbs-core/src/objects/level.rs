//! The two levels of posting and polling, as types. A CQ has one, and its QPs take it over.

use std::fmt::Debug;

use crate::contract::QpProfile;
use crate::values::{Hold, ObjectId, Result, WcFlags};

/// A level of posting and polling, which decides who keeps memory valid while the device uses it.
/// It is either [`Raw`] or [`Safe`](crate::level::Safe).
pub trait Level: sealed::Parts + Debug + Send + Sync + 'static {}

/// The level at which the caller keeps memory valid. Posting is `unsafe`, takes any registered
/// memory, and has no extra cost.
#[derive(Debug)]
pub enum Raw {}

impl Level for Raw {}

pub(crate) mod sealed {
    use super::{Debug, Hold, ObjectId, QpProfile, Result, WcFlags};

    /// What a level adds to a CQ and to a queue.
    pub trait Parts {
        type Cq: Clone + Debug + Send + Sync;
        type Queue: Debug + Send + Sync;

        /// The fields of a completion that the level itself reads.
        const FIELDS: WcFlags;

        /// Whether it passes on a receive for a QP that has an SRQ. If not, it refuses that itself.
        const POSTS_WITHOUT_QUEUE: bool;

        /// The part for a new CQ that holds `capacity` completions.
        fn cq(capacity: u32) -> Result<Self::Cq>;

        /// The part for a new queue, and what its QP must keep until it is stopped and purged. The
        /// receive queue of an initiator, or of a QP that has an SRQ, has a `depth` of 0.
        fn queue(cq: &Self::Cq, pd: ObjectId, depth: u32) -> Result<(Self::Queue, Option<Hold>)>;

        /// The provider has promised that this queue completes in order, as far as its profile says.
        fn trust_order(_: &mut Self::Queue, _: &QpProfile) {}

        /// The QP is reset, and its completions are purged.
        fn restart(_: &mut Self::Queue) {}
    }
}

impl sealed::Parts for Raw {
    type Cq = ();
    type Queue = ();
    const FIELDS: WcFlags = WcFlags::empty();
    const POSTS_WITHOUT_QUEUE: bool = true;

    fn cq(_: u32) -> Result<()> {
        Ok(())
    }

    fn queue((): &(), _: ObjectId, _: u32) -> Result<((), Option<Hold>)> {
        Ok(((), None))
    }
}
