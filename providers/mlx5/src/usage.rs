//! Counting the requests in a send ring, whose indexes count blocks.

use std::mem::take;

use verbs_core::ring_kit::Ledger;

/// Which of the WQEs in flight have more than one block.
#[derive(Debug)]
pub(crate) struct Usage {
    /// For each block of the ring that starts such a WQE, how many more blocks that has.
    extra: Box<[u8]>,
    /// The sum of those.
    extra_blocks: u32,
    /// The first block of the oldest WQE that was in flight at the last count.
    tail: u32,
}

impl Usage {
    /// The usage of an empty ring, whose number of `blocks` is a power of two.
    pub(crate) fn new(blocks: u32) -> Self {
        Self { extra: vec![0; blocks as usize].into(), extra_blocks: 0, tail: Ledger::FIRST }
    }

    /// Notes a WQE of several `blocks`, which starts at `index`.
    #[inline(always)]
    pub(crate) fn note_long(&mut self, index: u32, blocks: u32) {
        if let Some(extra) = self.extra.get_mut(index as usize & self.extra.len().wrapping_sub(1)) {
            *extra = blocks as u8 - 1;
        }
        self.extra_blocks += blocks - 1;
    }

    /// Counts the requests in flight. A completion names its WQE's first block, and `unretired` is
    /// the number of blocks between the latest one that was named and `head`.
    pub(crate) fn requests(&mut self, head: u32, unretired: u32) -> u32 {
        let mut retired = head.wrapping_sub(self.tail).saturating_sub(unretired);
        if retired != 0 && self.extra_blocks != 0 {
            let mask = self.extra.len() - 1;
            let (start, count) = (self.tail as usize & mask, retired as usize);
            retired += u32::from(self.extra[(start + count - 1) & mask]);
            let (wrapped, to_end) = self.extra.split_at_mut(start);
            let before_end = count.min(to_end.len());
            let freed = |run: &mut [u8]| run.iter_mut().map(|it| u32::from(take(it))).sum::<u32>();
            self.extra_blocks -= freed(&mut to_end[..before_end]);
            self.extra_blocks -= freed(&mut wrapped[..count - before_end]);
        }
        self.tail = self.tail.wrapping_add(retired);
        head.wrapping_sub(self.tail).wrapping_sub(self.extra_blocks)
    }

    /// Counts them in a few instructions, if none has had several blocks since the last count.
    #[inline(always)]
    pub(crate) fn short_requests(&mut self, head: u32, unretired: u32) -> Option<u32> {
        if self.extra_blocks != 0 {
            return None;
        }
        let requests = head.wrapping_sub(self.tail).min(unretired);
        self.tail = head.wrapping_sub(requests);
        Some(requests)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    #[test]
    fn it_counts_requests_of_any_sizes_round_the_ring() {
        let (mut usage, mut in_flight) = (Usage::new(32), VecDeque::new());
        let (mut head, mut named) = (Ledger::FIRST, Ledger::FIRST.wrapping_sub(1));
        for turn in 0..100_000_u32 {
            let random = turn.wrapping_mul(0x9e37_79b9).rotate_left(turn % 23);
            if in_flight.len() < 8 && random % 3 != 0 {
                let blocks = 1 + random / 3 % 4;
                if blocks > 1 {
                    usage.note_long(head, blocks);
                }
                in_flight.push_back(head);
                head = head.wrapping_add(blocks);
            } else {
                let completed = in_flight.len().min(random as usize / 3 % 5);
                named = in_flight.drain(..completed).next_back().unwrap_or(named);
            }
            let unretired = head.wrapping_sub(named) - 1;
            let requests = usage.short_requests(head, unretired);
            let requests = requests.unwrap_or_else(|| usage.requests(head, unretired));
            assert_eq!(requests as usize, in_flight.len(), "{turn}");
        }
    }
}
