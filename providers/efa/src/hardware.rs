//! Facts about the device that no installed header declares. Its fields are little-endian.
#![allow(unsafe_code)] // Its registers.

use std::mem::offset_of;

use verbs_core::provider::Uverbs;
use verbs_core::transport::{Mapping, Protection};
use verbs_core::{Error, Result, Status};

/// A send WQE: four words of header, then two buffers, a remote and a local one, or inline data.
pub(crate) type Wqe = [u64; 8];
/// A receive takes one of these for each buffer.
pub(crate) type Descriptor = [u64; 2];

pub(crate) const WQE_BUFFERS: u32 = 2;
pub(crate) const WQE_INLINE: usize = 32;
/// The most descriptors in a ring, since doorbells count them in 16 bits.
pub(crate) const MAX_RING: u32 = 1 << 15;
/// The bits of a local key that a descriptor holds.
pub(crate) const KEY: u32 = 0xff_ffff;

/// A WQE's first word, whose low 16 bits are the request's id.
pub(crate) mod wqe {
    pub(crate) const SEND: u64 = 0;
    pub(crate) const READ: u64 = 1 << 16;
    pub(crate) const WRITE: u64 = 2 << 16;
    pub(crate) const HAS_IMM: u64 = 1 << 20;
    pub(crate) const INLINE: u64 = 1 << 21;
    /// It is a header, the first and last of its request, and asks for a completion.
    pub(crate) const ALWAYS: u64 = 1 << 23 | 1 << 26 | 1 << 27 | 1 << 28;
    pub(crate) const ODD_LAP: u64 = 1 << 24;
    pub(crate) const PEER_SHIFT: u32 = 32;
    /// The number of inline bytes, or else of buffers.
    pub(crate) const COUNT_SHIFT: u32 = 48;
}

/// A descriptor's second word, whose low 16 bits are the request's id.
pub(crate) mod descriptor {
    pub(crate) const LENGTH_SHIFT: u32 = 16;
    pub(crate) const KEY_SHIFT: u32 = 32;
    pub(crate) const FIRST: u64 = 1 << 62;
    pub(crate) const LAST: u64 = 1 << 63;
}

/// A completion. Only a receive has the fields after `qp_num`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct Cqe {
    pub(crate) head: u32,
    pub(crate) qp_num: u16,
    pub(crate) length: u16,
    /// Our address handle for the sender.
    pub(crate) ah: u16,
    pub(crate) src_qp: u16,
    pub(crate) imm: u32,
    /// Only for a write.
    pub(crate) length_high: u16,
    _rest: [u16; 7],
}

const _: () = {
    assert!(size_of::<Cqe>() == 32 && size_of::<Wqe>() == 64 && size_of::<Descriptor>() == 16);
    assert!(offset_of!(Cqe, imm) == 12 && offset_of!(Cqe, length_high) == 16);
};

/// A completion's `head`.
pub(crate) mod head {
    pub(crate) const ID: u32 = 0xffff;
    pub(crate) const STATUS: u32 = 0xff << STATUS_SHIFT;
    pub(crate) const STATUS_SHIFT: u32 = 16;
    pub(crate) const EVEN_LAP: u32 = 1 << 24;
    /// The queue, and the bit of a write that used up no receive, which we never allow.
    pub(crate) const QUEUE: u32 = 3 << 25 | 1 << 31;
    pub(crate) const OF_SEND_QUEUE: u32 = 1 << 25;
    pub(crate) const OF_RECEIVE_QUEUE: u32 = 2 << 25;
    pub(crate) const HAS_IMM: u32 = 1 << 27;
    pub(crate) const OPERATION: u32 = 7 << 28;
    pub(crate) const WRITE: u32 = 2 << 28;
}

// A CQ's doorbell, above the consumer's count.
pub(crate) const CQ_SEQUENCE_SHIFT: u32 = 29;
pub(crate) const CQ_ARM: u32 = 1 << 31;

/// Success is `None`.
pub(crate) fn status(code: u8) -> Option<Status> {
    Some(match code {
        0 => return None,
        1 => Status::Flushed,
        2..=4 => Status::LocalQpOperation,
        5 => Status::LocalProtection,
        6 => Status::LocalLength,
        7 => Status::RemoteAccess,
        8 => Status::RemoteAborted,
        9 => Status::NoRemoteQp,
        10 => Status::RnrRetriesExceeded,
        11 => Status::RemoteInvalidRequest,
        12 => Status::BadResponse,
        13 | 15 => Status::ResponseTimeout,
        14 | 18 => Status::RemoteOperation,
        _ => Status::General,
    })
}

/// An uncached register of 32 bits.
#[derive(Debug)]
pub(crate) struct Doorbell {
    register: *mut u32,
    _page: Mapping,
}

// SAFETY: a register is not memory; stores from any thread are messages to the device.
unsafe impl Send for Doorbell {}
// SAFETY: as above.
unsafe impl Sync for Doorbell {}

impl Doorbell {
    /// The register at `offset` of the page that the driver offers under `key`.
    pub(crate) fn map(kernel: &Uverbs, key: u64, offset: u32) -> Result<Self> {
        let end = offset.checked_add(4).filter(|end| end.is_multiple_of(4));
        let end = end.ok_or_else(|| {
            Error::bad_reply("map a doorbell", format!("it is at offset {offset:#x}"))
        })?;
        Ok(Self::at_end_of(kernel.map(key, end as usize, Protection::Write)?))
    }

    /// A word that nobody reads, for a queue that has no doorbell. It saves the data path a test.
    pub(crate) fn absent(kernel: &Uverbs) -> Result<Self> {
        kernel.dma_memory(4).map(Self::at_end_of)
    }

    fn at_end_of(page: Mapping) -> Self {
        Self { register: page.start().as_ptr().wrapping_add(page.size() - 4).cast(), _page: page }
    }

    /// The caller supplies the barrier.
    #[inline(always)]
    pub(crate) fn ring(&self, value: u32) {
        // SAFETY: the register is aligned, and within the page.
        unsafe { self.register.write_volatile(value.to_le()) }
    }
}
