//! mlx5's two clock pages: the device's counter, and the kernel's way from it to the time of day.

use std::mem::offset_of;
use std::sync::atomic::Ordering;
use std::time::{Duration, SystemTime};

use rustix::io::Result;

use crate::memory::Pages;
use crate::nic::FIRST_TICK;
use crate::uapi::{MLX5_IB_CLOCK_INFO_KERNEL_UPDATING, mlx5_ib_clock_info};

pub(super) const KHZ: u64 = 156_250;
pub(super) const COUNTER_OFFSET: usize = 0;
/// Nanoseconds per tick are `MULTIPLIER >> SHIFT`.
const SHIFT: u32 = 23;
const MULTIPLIER: u64 = (1_000_000 << SHIFT) / KHZ;
/// The kernel looks at this much of the counter.
const MASK: u64 = (1 << 41) - 1;
/// It renews the page about once a second.
const RENEWAL_TICKS: u64 = 1 << 27;
/// When a clock that ignores real time starts.
const FIXED_START: Duration = Duration::from_secs(1_700_000_000);

#[derive(Debug)]
pub(super) struct ClockPages {
    pub(super) counter: Pages,
    pub(super) conversion: Pages,
    /// The time of day at tick 0, in nanoseconds.
    epoch: u64,
}

impl ClockPages {
    pub(super) fn new(real_time: bool) -> Result<Self> {
        let now =
            SystemTime::UNIX_EPOCH.elapsed().ok().filter(|_| real_time).unwrap_or(FIXED_START);
        let epoch = (now.as_nanos() as u64).wrapping_sub((FIRST_TICK * MULTIPLIER) >> SHIFT);
        Ok(Self { counter: Pages::new(1)?, conversion: Pages::new(1)?, epoch })
    }

    pub(super) fn show(&self, ticks: u64) {
        self.counter.memory.double_word(COUNTER_OFFSET).store(ticks.to_be(), Ordering::Release);

        let renewed_at = ticks - ticks % RENEWAL_TICKS;
        let scaled = u128::from(renewed_at) * u128::from(MULTIPLIER);
        let nsec = self.epoch.wrapping_add((scaled >> SHIFT) as u64);
        let page = &self.conversion.memory;
        const BODY: usize = offset_of!(mlx5_ib_clock_info, nsec);
        if page.read(BODY) == nsec.to_ne_bytes() {
            return;
        }
        let info = mlx5_ib_clock_info {
            nsec,
            cycles: renewed_at & MASK,
            frac: scaled as u64 % (1 << SHIFT),
            mult: MULTIPLIER as u32,
            shift: SHIFT,
            mask: MASK,
            overflow_period: 1_000_000_000,
            ..Default::default()
        };
        // The sequence number is odd while the page changes.
        let updating = MLX5_IB_CLOCK_INFO_KERNEL_UPDATING as u32;
        page.word(0).fetch_add(updating, Ordering::AcqRel);
        page.write(BODY, &bytemuck::bytes_of(&info)[BODY..]);
        page.word(0).fetch_add(updating, Ordering::AcqRel);
    }
}
