//! Receives whose completions do not name their QP.
//!
//! To an mlx5 device a raw packet QP is two queues with a number each. The kernel gives the QP that
//! of the send queue, and the library passes on the other in a receive's completion. Such an entry
//! would escape its QP's purge. So every receive is posted under one random id, which finds the QP,
//! and their own ids wait here in the order in which they complete.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::sync::Mutex;

use verbs_abi::rdma_core::v65::ibv_wc;
use verbs_core::PostError;
use verbs_core::internal::lock;

#[derive(Debug)]
pub(crate) struct TaggedReceives {
    pub(crate) tag: u64,
    pub(crate) qp_num: u32,
    ids: Mutex<VecDeque<u64>>,
}

impl TaggedReceives {
    pub(crate) fn new(qp_num: u32, depth: u32) -> Self {
        let ids = Mutex::new(VecDeque::with_capacity(depth as usize + 1));
        Self { tag: RandomState::new().hash_one(qp_num), qp_num, ids }
    }

    /// Has `post` post the receive `wr_id` under the tag. It may complete before that returns.
    pub(crate) fn post(
        &self,
        wr_id: u64,
        post: impl FnOnce(u64) -> Result<(), PostError>,
    ) -> Result<(), PostError> {
        lock(&self.ids).push_back(wr_id);
        post(self.tag).inspect_err(|_| _ = lock(&self.ids).pop_back())
    }

    /// The completion that the library should have given for one that has the tag.
    pub(crate) fn complete(&self, wc: &ibv_wc) -> ibv_wc {
        let wr_id = lock(&self.ids).pop_front().unwrap_or(self.tag);
        ibv_wc { wr_id, qp_num: self.qp_num, ..*wc }
    }

    pub(crate) fn restart(&self) {
        lock(&self.ids).clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn completions_get_their_ids_in_order_and_the_number_of_their_qp() {
        let receives = TaggedReceives::new(7, 4);
        let complete = || {
            let wc =
                receives.complete(&ibv_wc { wr_id: receives.tag, qp_num: 8, ..Default::default() });
            (wc.wr_id, wc.qp_num)
        };
        for (wr_id, answer) in
            [(1, Ok(())), (2, Err(PostError::QueueFull)), (3, Ok(())), (4, Ok(()))]
        {
            assert_eq!(receives.post(wr_id, |_| answer), answer);
        }
        assert_eq!([complete(), complete()], [(1, 7), (3, 7)]);
        receives.restart();
        receives.post(5, |_| Ok(())).unwrap();
        assert_eq!(complete(), (5, 7));
    }
}
