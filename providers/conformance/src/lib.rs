//! The suite that every provider must pass, on any of its devices.
//!
//! It needs one device, whose QPs talk to each other. A simulated one must be running on a thread
//! of its own. A case is skipped only when the device says that it lacks the feature, or its kernel
//! driver is known to. Assert which cases passed: a skip can hide a fault.
//!
//! ```
//! use verbs_conformance::{Options, Outcome};
//!
//! let simulator = verbs_sim::Simulator::new("sim:mlx5")?;
//! let _running = simulator.spawn();
//! let device = verbs_core::Device::<verbs_mlx5::Mlx5>::open(&simulator.device_info())?;
//!
//! let mut options = Options::default();
//! options.filter = "remote/".into();
//! let summary = verbs_conformance::run(&device, &options, |case, outcome| {
//!     assert_eq!(*outcome, Outcome::Passed, "{case}");
//! });
//! assert!(summary.passed > 0, "no case has that name");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod awaiting;
mod cases;
#[doc(hidden)] // Shared with the tests of real kernels, and no part of the stable API.
pub mod exporter;
mod loopback;
#[doc(hidden)] // Shared with `verbs tso`, and no part of the stable API.
pub mod packet;
mod query;
mod quirks;
mod rig;
mod verdict;

use std::fmt;
use std::ops::Range;

use verbs_core::{Device, GidChoice, Provider};

pub use loopback::{ConnectedQp, connect_locally};
pub use verdict::Outcome;

/// How to run the suite. Start from the default, and change its fields.
#[derive(Debug)]
#[non_exhaustive]
pub struct Options<P: Provider> {
    /// The port for all but raw packets, which use the first Ethernet port.
    pub port: u8,
    /// The GID to send from.
    pub gid: GidChoice,
    /// Runs only the cases whose names contain this.
    pub filter: String,
    /// If the vendor can deliver short messages through a queue and have the CPU copy them: the QP
    /// options for messages of up to so many bytes. The suite posts only its own, live memory.
    pub inline_receive: Option<fn(u32) -> P::QpOptions>,
    /// The seeds with which the safe level is called in random orders, 300 calls for each. The
    /// default is the first four.
    pub seeds: Range<u64>,
}

impl<P: Provider> Default for Options<P> {
    fn default() -> Self {
        Self {
            port: 1,
            gid: GidChoice::Best,
            filter: String::new(),
            inline_receive: None,
            seeds: 0..4,
        }
    }
}

/// How many cases had each outcome.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// Those that passed.
    pub passed: usize,
    /// Those that failed.
    pub failed: usize,
    /// Those that need what the device lacks.
    pub skipped: usize,
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} passed, {} failed, {} skipped", self.passed, self.failed, self.skipped)
    }
}

/// Runs the suite, and tells `report` each case's name and outcome as it goes.
pub fn run<P: Provider>(
    device: &Device<P>,
    options: &Options<P>,
    mut report: impl FnMut(&'static str, &Outcome),
) -> Summary {
    let mut summary = Summary::default();
    for (name, case) in cases::all().into_iter().filter(|(name, _)| name.contains(&options.filter))
    {
        let outcome = match quirks::excuse(name, device.info(), device.provider_name()) {
            Some(why) => Outcome::Skipped(why.into()),
            None => Outcome::of(rig::Rig::new(device, options).and_then(|rig| case(&rig))),
        };
        *match outcome {
            Outcome::Passed => &mut summary.passed,
            Outcome::Failed(_) => &mut summary.failed,
            Outcome::Skipped(_) => &mut summary.skipped,
        } += 1;
        report(name, &outcome);
    }
    summary
}
