//! Facts about the RDMA headers of Linux and rdma-core releases.
//!
//! This crate is data for `abi-gen`: one snapshot per release, and the stand-in headers that let a
//! partial tree parse. It holds no copy of anyone's headers. The file `pins` says where each
//! release comes from, and the script `refresh` rewrites the snapshots.
//!
//! ```
//! let release = verbs_headers::RELEASES.iter().find(|release| release.name == "6.12").unwrap();
//! assert!(release.snapshot.contains("struct ib_uverbs_reg_mr "));
//! ```

#![no_std]

mod prelude;

pub use prelude::PRELUDE;

/// A line of releases in which each follows from the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Series {
    /// Linus's kernels.
    Mainline,
    /// Red Hat's kernels, whose RDMA code is far newer than their version numbers.
    Rhel,
    /// The user-space libraries.
    RdmaCore,
}

/// A pinned release.
#[derive(Debug)]
#[non_exhaustive]
pub struct Release {
    /// Its name on the command line: `6.12`, `rhel9.5`, `rdma-core-65`.
    pub name: &'static str,
    /// The line that it belongs to.
    pub series: Series,
    /// Its facts, in the snapshot format.
    pub snapshot: &'static str,
}

macro_rules! releases {
    ($($series:ident: $($name:literal)*;)*) => {
        &[$($(Release {
            name: $name,
            series: Series::$series,
            snapshot: include_str!(concat!("../snapshots/", $name, ".abi")),
        },)*)*]
    };
}

/// Every release, oldest first within its series.
pub static RELEASES: &[Release] = releases! {
    Mainline: "2018-04" "5.10" "5.16" "6.1" "6.3" "6.12" "6.13" "6.19" "7.2";
    Rhel: "rhel6.9" "rhel7.9" "rhel8.9" "rhel9.5" "rhel10.1";
    RdmaCore: "rdma-core-18" "rdma-core-28" "rdma-core-44" "rdma-core-55" "rdma-core-59"
        "rdma-core-60" "rdma-core-65";
};

/// Which releases hold each name, so that a build need not read them all.
pub static INDEX: &str = include_str!("../snapshots/index");
