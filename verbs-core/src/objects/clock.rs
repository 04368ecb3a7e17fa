//! The clock behind completion timestamps.

use std::fmt::{self, Debug};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::contract::Control;
use crate::values::{DeviceAttr, Error, Result};

/// A device's free-running clock, from which completion timestamps are taken. It counts ticks, and
/// wraps round.
///
/// # Examples
///
/// ```
/// # let simulator = verbs_sim::Simulator::new("sim:mlx5")?;
/// # let device = verbs_core::Device::<verbs_mlx5::Mlx5>::open(&simulator.device_info())?;
/// let clock = device.clock()?;
/// let (earlier, later) = (clock.now()?, clock.now()?);
/// println!("reading the clock took {:?}", clock.between(earlier, later));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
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

    /// Returns the clock's rate in kHz.
    pub fn khz(&self) -> u64 {
        self.khz
    }

    /// Reads the clock. The native providers read a mapped page, and make no system call.
    ///
    /// It corresponds to `ibv_query_rt_values_ex` in C.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](crate::ErrorKind::Unsupported) if the kernel does not let this process read
    /// the clock.
    #[doc(alias = "ibv_query_rt_values_ex")]
    pub fn now(&self) -> Result<u64> {
        Ok(self.control.read_clock()? & self.mask)
    }

    /// Returns the time between two readings or timestamps, which must be less than one wrap of the
    /// clock apart.
    pub fn between(&self, earlier: u64, later: u64) -> Duration {
        duration(later.wrapping_sub(earlier) & self.mask, self.khz)
    }

    /// Converts a recent timestamp to the time of day.
    ///
    /// It corresponds to `ibv_wc_read_completion_wallclock_ns` in C.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](crate::ErrorKind::Unsupported) unless the driver relates the clock to the
    /// time of day, as mlx5 does, and [`BadReply`](crate::ErrorKind::BadReply) if what it says
    /// makes no sense.
    #[doc(alias = "ibv_wc_read_completion_wallclock_ns")]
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
