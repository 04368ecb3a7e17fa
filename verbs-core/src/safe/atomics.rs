//! Words that peers and the CPU both reach.

use std::ops::Deref;
use std::slice;
use std::sync::atomic::AtomicU64;

use crate::contract::Provider;
use crate::objects::{AsKernelObject, KernelObject, Mr, Pd};
use crate::values::{Access, Remote, Result};

/// Registered 64-bit words that both peers and the CPU can reach, for flags and counters. It
/// dereferences to a slice of atomics.
///
/// A peer's atomic operations are atomic against the CPU's only if the device has
/// [`AtomicCap::Global`](crate::AtomicCap::Global).
///
/// # Examples
///
/// ```
/// use std::sync::atomic::Ordering;
/// use verbs_core::Access;
/// use verbs_core::safe::Request;
///
/// # let simulator = verbs_sim::Simulator::new("sim:mlx5")?;
/// # let device = verbs_core::Device::<verbs_mlx5::Mlx5>::open(&simulator.device_info())?;
/// # let pd = device.alloc_pd()?;
/// # let mut cq = device.cq(256).safe().create()?;
/// # let new = || pd.rc_qp(cq.handle()).create();
/// # let (mut qp, mut peer) = new()?.connect_pair(new()?)?;
/// # let mut pool = pd.pool(1, 8)?;
/// let counters = pd.alloc_atomics(4, Access::REMOTE_ATOMIC)?;
/// peer.send_queue().post(Request::fetch_add(pool.take()?, counters.remote(2), 5))?;
/// # simulator.step();
/// // Once that has completed:
/// assert_eq!(counters[2].load(Ordering::Acquire), 5);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Atomics(Mr);

impl<P: Provider> Pd<P> {
    /// Allocates `words` words of zero, and registers them with `access`.
    ///
    /// # Errors
    ///
    /// The same as [`alloc_mr_with`](Self::alloc_mr_with).
    pub fn alloc_atomics(&self, words: usize, access: Access) -> Result<Atomics> {
        self.alloc_mr_with(words.saturating_mul(size_of::<u64>()), access).map(Atomics)
    }
}

impl Atomics {
    /// Returns the address and the key that a peer needs to reach the word at `index`.
    ///
    /// # Panics
    ///
    /// If there is no such word.
    #[track_caller]
    pub fn remote(&self, index: usize) -> Remote {
        assert!(index < self.len(), "there is no word {index} among {}", self.len());
        self.0.remote().offset((index * size_of::<u64>()) as u64)
    }
}

impl AsKernelObject for Atomics {
    fn kernel_object(&self) -> KernelObject {
        self.0.kernel_object()
    }
}

impl Deref for Atomics {
    type Target = [AtomicU64];

    #[inline]
    fn deref(&self) -> &[AtomicU64] {
        let start = self.0.as_ptr().expect("the region is our own memory");
        // SAFETY: the region starts on a page, and the CPU reaches it through these atomics alone.
        unsafe { slice::from_raw_parts(start.cast().as_ptr(), self.0.size() / size_of::<u64>()) }
    }
}
