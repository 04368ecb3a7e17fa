//! The safe level as a type, and what it adds to a CQ and to a queue.

use super::slots::{Arena, Slots};
use crate::contract::{Provider, QpProfile};
use crate::objects::level::sealed::Parts;
use crate::objects::{CqBuilder, Level, PollVariant, Raw};
use crate::values::fields::Fields;
use crate::values::{Hold, ObjectId, Result, WcFlags};

/// The level at which the queue keeps memory valid, by owning each buffer from its post until its
/// completion. See [`safe`](crate::safe).
#[derive(Debug)]
pub enum Safe {}

impl Level for Safe {}

impl Parts for Safe {
    type Cq = Arena;
    type Queue = Slots;
    const FIELDS: WcFlags = WcFlags::BYTE_LEN;
    const POSTS_WITHOUT_QUEUE: bool = false;

    fn cq(capacity: u32) -> Result<Arena> {
        Arena::new(capacity)
    }

    fn queue(arena: &Arena, pd: ObjectId, depth: u32) -> Result<(Slots, Option<Hold>)> {
        if depth == 0 {
            return Ok((arena.no_queue(), None));
        }
        arena.reserve(depth).map(|(slots, reservation)| (slots.in_pd(pd), Some(reservation)))
    }

    fn trust_order(slots: &mut Slots, profile: &QpProfile) {
        slots.trust_order(profile);
    }

    fn restart(slots: &mut Slots) {
        slots.restart();
    }
}

impl<'d, P: Provider, F: Fields> CqBuilder<'d, P, F, Raw> {
    /// Makes the CQ, and every QP on it, use the [`safe`](crate::safe) level. The CQ must be as
    /// large as all their queues together, and so can never overrun.
    pub fn safe(self) -> CqBuilder<'d, P, F, Safe> {
        self.select(F::default(), PollVariant::Typed(F::FLAGS))
    }
}
