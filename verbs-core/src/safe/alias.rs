//! A region's memory, as another PD or device knows it.

use std::fmt;
use std::ops::RangeBounds;

use super::{Part, Region};
use crate::contract::Provider;
use crate::objects::{AsKernelObject, KernelObject, Pd};
use crate::values::{Access, Remote, Result};

/// A second registration of a [`Region`]'s memory, with which a transfer goes over several devices.
/// Only requests and peers use it, and the CPU goes through the region.
///
/// The region counts as [in use](Region::as_mut_slice) until this has been dropped, and the buffers
/// of the requests that named it have returned.
///
/// # Examples
///
/// ```
/// use verbs_core::{Access, Device};
///
/// # let simulators = [verbs_sim::Simulator::new("sim:mlx5")?, verbs_sim::Simulator::new("sim:mlx5")?];
/// # let open = |nth: usize| Device::<verbs_mlx5::Mlx5>::open(&simulators[nth].device_info());
/// # let (first_pd, second_pd) = (open(0)?.alloc_pd()?, open(1)?.alloc_pd()?);
/// let region = first_pd.region(vec![0_u8; 1 << 20], Access::REMOTE_WRITE)?;
/// let alias = second_pd.alias(&region, Access::REMOTE_WRITE)?;
/// let rails = [region.remote(), alias.remote()]; // A peer may write through either.
/// drop(alias);
/// let bytes: Vec<u8> = region.into_memory()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Alias(Region);

impl<P: Provider> Pd<P> {
    /// Registers the memory of `region`, which may be another device's, with this PD too.
    ///
    /// # Errors
    ///
    /// The same as [`region`](Self::region), or as [`read_only_region`](Self::read_only_region) if
    /// it is one of those.
    pub fn alias(&self, region: &Region, access: Access) -> Result<Alias> {
        region.register_again(self, access, region.lease.clone()).map(Alias)
    }
}

impl Alias {
    /// Does the same as [`Region::part`], for the QPs of this alias's PD.
    ///
    /// # Panics
    ///
    /// The same as there.
    #[inline]
    #[track_caller]
    pub fn part(&self, range: impl RangeBounds<usize>) -> Part<'_> {
        self.0.part(range)
    }

    /// Returns the address and the key with which a peer reaches the memory through this alias.
    pub fn remote(&self) -> Remote {
        self.0.remote()
    }
}

impl AsKernelObject for Alias {
    fn kernel_object(&self) -> KernelObject {
        self.0.kernel_object()
    }
}

impl fmt::Debug for Alias {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Alias").field("size", &self.0.size()).finish_non_exhaustive()
    }
}
