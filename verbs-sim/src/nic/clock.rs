//! The free-running clock.

use std::time::Instant;

/// Both halves of the counter matter from the start.
pub(crate) const FIRST_TICK: u64 = 0x12_3456_789a;
/// How far a clock that ignores real time moves in one step.
const TICKS_PER_STEP: u64 = 1009;

#[derive(Debug)]
pub(crate) struct Clock {
    khz: u64,
    ticks: u64,
    /// A moment and the ticks at it, if the clock follows real time.
    origin: Option<(Instant, u64)>,
}

impl Clock {
    pub(super) fn new(khz: u64, real_time: bool) -> Self {
        let ticks = FIRST_TICK;
        Self { khz, ticks, origin: real_time.then(|| (Instant::now(), ticks)) }
    }

    pub(crate) fn ticks(&self) -> u64 {
        self.ticks
    }

    pub(crate) fn set(&mut self, ticks: u64) {
        self.ticks = ticks;
        self.origin = self.origin.map(|_| (Instant::now(), ticks));
    }

    pub(crate) fn advance(&mut self) {
        let ahead = self.origin.map_or(TICKS_PER_STEP, |(moment, ticks)| {
            let elapsed = moment.elapsed().as_nanos() * u128::from(self.khz) / 1_000_000;
            let now = ticks.wrapping_add(elapsed as u64);
            now.wrapping_sub(self.ticks).cast_signed().max(0).cast_unsigned()
        });
        self.ticks = self.ticks.wrapping_add(ahead);
    }

    /// The time of a completion. No two get the same.
    pub(super) fn stamp(&mut self) -> u64 {
        self.ticks = self.ticks.wrapping_add(1);
        self.ticks
    }
}
