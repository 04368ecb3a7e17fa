//! Devices and kernels that lie, and counters that wrap. The ignored tests are the long runs.
#![allow(unsafe_code)] // Posting, and faults. Each test says why its memory lasts.

mod forged;
mod forged_raw;
mod forged_safe;
mod replies;
mod snapshots;
#[cfg(feature = "system-tests")]
mod valgrind;
mod wraps;

/// A test for each provider, that calls `$run::<Provider>($arguments)`.
macro_rules! for_each_provider {
    ($(#[$attribute:meta])* $name:ident => $run:ident $arguments:tt) => {
        mod $name {
            #[test]
            $(#[$attribute])*
            fn mlx4() {
                super::$run::<verbs_mlx4::Mlx4> $arguments;
            }

            #[test]
            $(#[$attribute])*
            fn mlx5() {
                super::$run::<verbs_mlx5::Mlx5> $arguments;
            }

            #[test]
            $(#[$attribute])*
            fn efa() {
                super::$run::<verbs_efa::Efa> $arguments;
            }
        }
    };
}

use for_each_provider;
