//! The clock behind completion timestamps.

use std::fmt::{self, Debug};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::contract::Control;
use crate::values::{DeviceAttr, Error, Result};

/// A device's free-running clock. It counts ticks, and wraps round.
#[derive(Clone)]
pub struct Clock {
    control: Arc<dyn Control>,
    khz: u64,
    mask: u64,
}

impl Clock {
    pub(crate) fn new(control: Arc<dyn Control>, attr: &DeviceAttr) -> Result<Self> {
        match (attr.hca_core_clock, attr.timestamp_mask) {
            (Some(khz @ 1..), Some(mask)) => Ok(Self { control, khz, mask }),
            _ => Err(Error::unsupported("use the device's clock", "the device reports none")),
        }
    }

    /// Its rate, in kHz.
    pub fn khz(&self) -> u64 {
        self.khz
    }

    /// The ticks now, read from the device's mapped page with no system call.
    pub fn now(&self) -> Result<u64> {
        Ok(self.control.read_clock()? & self.mask)
    }

    /// The time from one reading or timestamp to a later one, less than one wrap apart.
    pub fn between(&self, earlier: u64, later: u64) -> Duration {
        duration(later.wrapping_sub(earlier) & self.mask, self.khz)
    }

    /// The time of day of a recent timestamp, on devices whose driver keeps that relation.
    pub fn wall_time(&self, ticks: u64) -> Result<SystemTime> {
        self.control.wall_time(ticks)
    }
}

fn duration(ticks: u64, khz: u64) -> Duration {
    let nanoseconds = u128::from(ticks) * 1_000_000 / u128::from(khz);
    Duration::new((nanoseconds / 1_000_000_000) as u64, (nanoseconds % 1_000_000_000) as u32)
}

impl Debug for Clock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Clock").field("khz", &self.khz).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug)]
    struct Nothing;

    impl Control for Nothing {
        fn name(&self) -> &'static str {
            "nothing"
        }
    }

    #[test]
    fn a_span_survives_wrap_around_and_overflow() {
        let clock = |mask| Clock { control: Arc::new(Nothing), khz: 250_000, mask };
        let top = (1 << 48) - 1;
        assert_eq!(clock(top).between(top - 9, 15), Duration::from_nanos(100));
        assert_eq!(clock(!0).between(0, 1 << 62), Duration::from_nanos(1 << 62) * 4);
    }
}
