//! A PCI function: its configuration space, and what a card does behind its BARs.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use crate::board::Board;

pub(crate) const CONFIG_SPACE: usize = 4096;
const MSI_X: usize = 0x40;
const EXPRESS: usize = 0x60;
/// mlx5_core warns if a card lacks this. Zeros in it offer no register space.
const VENDOR_SPECIFIC: usize = 0xc0;
/// The command register, the cache line and latency, the interrupt line, and PCI Express's device
/// and link control. QEMU keeps the BARs and MSI-X itself.
const WRITABLE: [std::ops::Range<usize>; 5] =
    [0x04..0x06, 0x0c..0x0e, 0x3c..0x3d, EXPRESS + 8..EXPRESS + 10, EXPRESS + 16..EXPRESS + 18];

/// What a host can know of a function before a driver runs.
pub(crate) struct Identity {
    pub(crate) vendor: u16,
    pub(crate) device: u16,
    pub(crate) class: u32,
    /// The sizes of BAR 0, 2 and 4, which have 64 bits each. Zero for one that is absent.
    pub(crate) bars: [u64; 3],
    pub(crate) vectors: u32,
    /// The place of the MSI-X table in BAR 0. The pending bits are a page further on.
    pub(crate) vector_table: u32,
}

pub(crate) trait Function: Send {
    fn identity(&self) -> Identity;

    fn board(&mut self) -> &mut Board;

    /// The file behind a BAR that the guest reaches without the card's knowledge.
    fn shared_bar(&self, _bar: u32) -> Option<BorrowedFd<'_>> {
        None
    }

    /// `data` is zeroed, and lies within the BAR.
    fn read(&mut self, bar: u32, offset: u64, data: &mut [u8]);

    /// `data` lies within the BAR.
    fn write(&mut self, bar: u32, offset: u64, data: &[u8]);

    /// Does the work that is due. Gives the time after which it must be called again, if any.
    fn run(&mut self) -> Option<Duration>;

    fn reset(&mut self);
}

pub(crate) struct ConfigSpace(Vec<u8>);

impl ConfigSpace {
    pub(crate) fn new(identity: &Identity) -> Self {
        const HAS_CAPABILITIES: u32 = 0x10 << 16;
        const WIDE_PREFETCHABLE_BAR: u32 = 0xc;
        /// Set after a reset. Without it, Linux 6.1's mlx5 driver makes no key with relaxed ordering.
        const RELAXED_ORDERING: u32 = 0x10;
        /// Sixteen lanes of 8 GT/s.
        const LINK: u32 = 0x103;

        let ids = u32::from(identity.device) << 16 | u32::from(identity.vendor);
        let bar = |nth: usize| if identity.bars[nth] == 0 { 0 } else { WIDE_PREFETCHABLE_BAR };
        let words = [
            (0x00, ids),
            (0x04, HAS_CAPABILITIES),
            (0x08, identity.class << 8),
            (0x10, bar(0)),
            (0x18, bar(1)),
            (0x20, bar(2)),
            (0x2c, ids),
            (0x34, MSI_X as u32),
            (MSI_X, (identity.vectors - 1) << 16 | (EXPRESS as u32) << 8 | 0x11),
            (MSI_X + 4, identity.vector_table),
            (MSI_X + 8, identity.vector_table + 0x1000),
            // An endpoint, in version 2 of the capability.
            (EXPRESS, 2 << 16 | (VENDOR_SPECIFIC as u32) << 8 | 0x10),
            (EXPRESS + 8, RELAXED_ORDERING),
            (EXPRESS + 12, LINK),
            (EXPRESS + 16, LINK << 16),
            (VENDOR_SPECIFIC, 0x18 << 16 | 0x09),
        ];
        let mut bytes = vec![0; CONFIG_SPACE];
        for (offset, word) in words {
            bytes[offset..offset + 4].copy_from_slice(&word.to_le_bytes());
        }
        Self(bytes)
    }

    pub(crate) fn read(&self, offset: usize, data: &mut [u8]) {
        data.copy_from_slice(&self.0[offset..offset + data.len()]);
    }

    pub(crate) fn write(&mut self, offset: usize, data: &[u8]) {
        for (at, &byte) in (offset..).zip(data) {
            if WRITABLE.iter().any(|range| range.contains(&at)) {
                self.0[at] = byte;
            }
        }
    }
}

/// Copies what an access at `offset` covers of a register that starts at `start`. Says whether it
/// lies within that register.
pub(crate) fn read_register(register: &[u8], start: u64, offset: u64, data: &mut [u8]) -> bool {
    let skip = offset.checked_sub(start).and_then(|skip| usize::try_from(skip).ok());
    let bytes = skip.and_then(|skip| register.get(skip..)?.get(..data.len()));
    bytes.inspect(|bytes| data.copy_from_slice(bytes)).is_some()
}
