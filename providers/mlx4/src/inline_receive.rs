//! Inline receive: the device puts a short message into the receive WQE, over its scatter list,
//! and the poller copies it to where that list pointed.
#![allow(unsafe_code)] // Copies to the addresses in SGEs.

use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use verbs_core::provider::QpSpec;
use verbs_core::{Error, Result, Sge};

use crate::hardware::UNIT;
use crate::memory::Memory;

/// The options that only mlx4 QPs have.
///
/// It corresponds to `mlx4dv_qp_init_attr` in C.
///
/// # Examples
///
/// ```
/// use verbs_mlx4::QpOptions;
///
/// # let simulator = verbs_sim::Simulator::new("sim:mlx4")?;
/// # let device = verbs_core::Device::<verbs_mlx4::Mlx4>::open(&simulator.device_info())?;
/// # let (pd, cq) = (device.alloc_pd()?, device.cq(256).create()?);
/// // SAFETY: only this process's own memory will be posted to the QP's receive queue.
/// let options = unsafe { QpOptions::default().inline_receive(64) };
/// let qp = pd.rc_qp(cq.handle()).options(options).create()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[doc(alias = "mlx4dv_qp_init_attr")]
pub struct QpOptions {
    inline_receive: u32,
}

impl QpOptions {
    /// Lets the device deliver a message of one packet and up to `bytes` through the receive ring,
    /// which saves it a read of the scatter list. The poll then copies it to the SGEs.
    ///
    /// The size is rounded up to a power of two, which widens every slot of the ring. It may not
    /// exceed [`Mlx4::max_inline_receive`](crate::Mlx4::max_inline_receive), and the QP must have a
    /// receive queue of its own.
    ///
    /// # Safety
    ///
    /// The CPU does the copy and checks no key. So every SGE that is posted to this QP's receive
    /// queue must be an address of this process that is valid for writes until the receive has
    /// been polled, or the QP is reset, or it is dropped and no poll is under way. Regions of a
    /// dma-buf do not qualify.
    #[must_use]
    pub unsafe fn inline_receive(self, bytes: u32) -> Self {
        Self { inline_receive: bytes }
    }

    /// The size to tell the kernel; 0 without the option.
    pub(crate) fn checked_inline_receive(&self, spec: &QpSpec, max: u32) -> Result<u32> {
        const VERB: &str = "create a QP with inline receive";
        // The kernel rounds the size down, so it gets a power of two.
        let rounded =
            self.inline_receive.checked_next_power_of_two().unwrap_or(u32::MAX).max(UNIT as u32);
        match self.inline_receive {
            0 => Ok(0),
            _ if max == 0 => Err(Error::unsupported(VERB, "the kernel is older than that option")),
            _ if spec.srq.is_some() => {
                Err(Error::invalid(VERB, "the QP needs a receive queue of its own, not an SRQ"))
            }
            asked if rounded > max => Err(Error::invalid(
                VERB,
                format!("{asked} bytes round up to {rounded}, and the device allows {max}"),
            )),
            _ => Ok(rounded),
        }
    }
}

/// A private copy of each posted scatter list, since the device may overwrite the one in the ring.
#[derive(Debug)]
pub(crate) struct Scatter {
    ring: NonNull<u8>,
    mask: u32,
    stride: u32,
    /// For each slot a tag, and then an address and a length for each SGE.
    lists: Box<[AtomicU64]>,
    list_len: usize,
    _memory: Arc<Memory>,
}

// SAFETY: the ring is only read, and lives as long as `_memory`.
unsafe impl Send for Scatter {}
// SAFETY: the lists are atomics, and the ring is only read.
unsafe impl Sync for Scatter {}

impl Scatter {
    /// # Safety
    ///
    /// `ring` must be `slots` slots of `stride` bytes within `memory`.
    pub(crate) unsafe fn new(
        memory: Arc<Memory>,
        ring: NonNull<u8>,
        slots: u32,
        stride: u32,
        sges: u32,
    ) -> Self {
        let list_len = 1 + 2 * sges as usize;
        let lists = (0..slots as usize * list_len).map(|_| AtomicU64::new(0)).collect();
        Self { ring, mask: slots - 1, stride, lists, list_len, _memory: memory }
    }

    /// A list is used only for the very request that it was stored for, whatever a CQE claims.
    #[inline(always)]
    fn tag(index: u32) -> u64 {
        1 << 32 | u64::from(index)
    }

    #[inline(always)]
    fn list(&self, index: u32) -> Option<(&AtomicU64, &[[AtomicU64; 2]])> {
        let start = (index & self.mask) as usize * self.list_len;
        let (tag, pieces) = self.lists.get(start..)?.get(..self.list_len)?.split_first()?;
        Some((tag, pieces.as_chunks().0))
    }

    #[inline(always)]
    pub(crate) fn remember(&self, index: u32, sges: &[Sge]) {
        let Some((tag, pieces)) = self.list(index) else { return };
        pieces.iter().for_each(|[_, len]| len.store(0, Ordering::Relaxed));
        let mut pieces = pieces.iter();
        for sge in sges {
            let Some([addr, len]) = pieces.next() else { break };
            addr.store(sge.addr, Ordering::Relaxed);
            len.store(sge.len.into(), Ordering::Relaxed);
        }
        tag.store(Self::tag(index), Ordering::Release);
    }

    pub(crate) fn forget_all(&self) {
        self.lists.iter().for_each(|word| word.store(0, Ordering::Relaxed));
    }

    /// Copies the `len` bytes in the WQE at `index` to its buffers, if they fit both.
    #[inline(never)]
    pub(crate) fn deliver(&self, index: u32, len: u32) -> bool {
        let Some((tag, pieces)) = self.list(index) else { return false };
        let pieces =
            pieces.iter().map(|piece| piece.each_ref().map(|word| word.load(Ordering::Relaxed)));
        if tag.load(Ordering::Acquire) != Self::tag(index)
            || len > self.stride
            || pieces.clone().map(|[_, room]| room).sum::<u64>() < len.into()
        {
            return false;
        }
        let slot = ((index & self.mask) * self.stride) as usize;
        let mut rest = slot..slot + len as usize;
        for [addr, room] in pieces.filter(|&[_, room]| room != 0) {
            let count = rest.len().min(room as usize);
            // SAFETY: `rest` is within the slot, and the contract of `inline_receive` covers the
            // SGE, whose request is posted and not yet retired.
            unsafe {
                ptr::copy_nonoverlapping(self.ring.add(rest.start).as_ptr(), addr as *mut u8, count)
            };
            rest.start += count;
        }
        true
    }
}
