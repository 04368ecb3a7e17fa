//! The time of day, from a page on which the kernel keeps the clock's latest reading.
#![allow(unsafe_code)] // Reads a page that the kernel writes.

use std::sync::atomic::{AtomicU32, Ordering, fence};
use std::thread;
use std::time::{Duration, SystemTime};

use verbs_abi::linux::v7_2::*;
use verbs_core::provider::Uverbs;
use verbs_core::transport::{Mapping, Protection};
use verbs_core::{Error, Result};

use crate::hardware::page_of;

const CONVERT: &str = "convert a timestamp";
/// The kernel needs a few stores for an update.
const ATTEMPTS: usize = 10_000;

#[derive(Debug)]
pub(crate) struct WallClock(Mapping);

impl WallClock {
    pub(crate) fn map(kernel: &Uverbs, limits: &mlx5_ib_alloc_ucontext_resp) -> Option<Self> {
        let page =
            page_of(mlx5_ib_mmap_cmd::MLX5_IB_MMAP_CLOCK_INFO) | MLX5_IB_CLOCK_INFO_V1 as u64;
        let offered = limits.clock_info_versions & 1 << MLX5_IB_CLOCK_INFO_V1 != 0;
        offered.then(|| kernel.map_page(page, Protection::Read).ok())?.map(Self)
    }

    pub(crate) fn convert(clock: Option<&Self>, ticks: u64) -> Result<SystemTime> {
        let clock = clock.ok_or_else(|| {
            Error::unsupported(CONVERT, "its kernel does not tie the clock to the time of day")
        })?;
        let info = (0..ATTEMPTS).find_map(|_| clock.read());
        let time = info.and_then(|info| nanoseconds(&info, ticks)).map(Duration::from_nanos);
        time.and_then(|time| SystemTime::UNIX_EPOCH.checked_add(time)).ok_or_else(|| {
            Error::bad_reply(CONVERT, "a clock page that is unsettled or makes no sense")
        })
    }

    /// The page, unless the kernel changed it meanwhile.
    fn read(&self) -> Option<mlx5_ib_clock_info> {
        let page = self.0.start();
        // SAFETY: the page starts with the sequence number, and relaxed loads suit read-only memory.
        let sequence = unsafe { page.cast::<AtomicU32>().as_ref() };
        let before = sequence.load(Ordering::Relaxed);
        fence(Ordering::Acquire);
        // SAFETY: the struct fits the page, and any bits are a value of it.
        let info = unsafe { page.cast::<mlx5_ib_clock_info>().read_volatile() };
        fence(Ordering::Acquire);
        let updating = before & MLX5_IB_CLOCK_INFO_KERNEL_UPDATING as u32 != 0;
        if updating || sequence.load(Ordering::Relaxed) != before {
            thread::yield_now();
            return None;
        }
        Some(info)
    }
}

/// The counter wraps, so `ticks` is taken to be within half a turn of the page's reading.
fn nanoseconds(info: &mlx5_ib_clock_info, ticks: u64) -> Option<u64> {
    let scaled = |elapsed: u64| u128::from(elapsed & info.mask) * u128::from(info.mult);
    let whole = |scaled: u128| u64::try_from(scaled.checked_shr(info.shift)?).ok();
    let later = ticks.wrapping_sub(info.cycles);
    if later & info.mask <= info.mask / 2 {
        info.nsec.checked_add(whole(scaled(later) + u128::from(info.frac))?)
    } else {
        info.nsec.checked_sub(whole(scaled(later.wrapping_neg()).saturating_sub(info.frac.into()))?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stamps_on_either_side_of_the_page_convert_across_a_wrap() {
        let (mask, nsec) = ((1 << 41) - 1, 1 << 60);
        for cycles in [10, mask - 10] {
            // 6.5 ns a tick.
            let info =
                mlx5_ib_clock_info { nsec, cycles, mult: 13, shift: 1, mask, ..Default::default() };
            assert_eq!(nanoseconds(&info, cycles + 100), Some(nsec + 650));
            assert_eq!(nanoseconds(&info, cycles.wrapping_sub(100)), Some(nsec - 650));
        }
    }

    #[test]
    fn a_corrupt_page_gives_no_time() {
        let info = mlx5_ib_clock_info { mask: !0, mult: !0, ..Default::default() };
        assert_eq!(nanoseconds(&info, 1 << 62), None);
        assert_eq!(nanoseconds(&mlx5_ib_clock_info { shift: 200, ..info }, 1), None);
    }
}
