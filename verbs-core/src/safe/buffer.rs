//! One buffer of a pool.

use std::hint::assert_unchecked;
use std::mem::{self, ManuallyDrop};
use std::ops::{Deref, DerefMut};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::{fmt, io, slice};

use super::pool::{self, Store};
use super::region::{Lease, Part, Region};
use crate::values::shared::Watched;
use crate::values::{Ah, Hold, ObjectId, Sge, cold_path};

/// All that is known of a buffer. It stays in its pool, so that a buffer is one word.
#[repr(C, align(64))] // Buffers go to different threads.
pub(super) struct State {
    bytes: NonNull<u8>,
    /// At most `capacity`, which is below 2 GiB.
    len: u32,
    /// The tag of the first region in `kept`, or 0. It follows `len`, so that one comparison tests both.
    first_region: u32,
    capacity: u32,
    lkey: u32,
    pub(super) pd: ObjectId,
    wr_id: u64,
    pub(super) store: *const Store,
    /// The next on one of the pool's lists.
    pub(super) next: *mut Header,
    /// The future that waits for its request, or 0 for none.
    claim: u32,
    /// Whether its request may succeed without a completion.
    pub(super) unsignaled: bool,
    /// Whether `first_region`, `claim` or `kept` may hold anything. Most requests so touch one cache line.
    keeps: bool,
    /// Whether `kept` may hold more than a first region.
    keeps_more: bool,
    kept: Kept,
}

impl State {
    #[inline(never)]
    fn let_go(&mut self) {
        (self.keeps, self.first_region, self.claim) = (false, 0, 0);
        match mem::take(&mut self.keeps_more) {
            true => self.kept.clear(),
            false => drop(self.kept.regions[0].take()),
        }
    }
}

/// What its latest requests have named besides its bytes, and the device may still need.
#[derive(Default)]
struct Kept {
    ah: Option<Hold>,
    regions: [Option<Arc<Lease>>; Part::MOST],
}

impl Kept {
    #[inline(never)]
    fn clear(&mut self) {
        *self = Self::default();
    }
}

/// A buffer's state, as its pool and its queue point to it.
pub(super) type Header = Watched<State>;

#[allow(clippy::useless_conversion)] // It converts only in the models.
pub(super) fn new_header(bytes: NonNull<u8>, capacity: u32, lkey: u32, pd: ObjectId) -> Header {
    let state = State {
        bytes,
        len: 0,
        first_region: 0,
        capacity,
        lkey,
        claim: 0,
        pd,
        wr_id: 0,
        store: ptr::null(),
        next: ptr::null_mut(),
        unsignaled: false,
        keeps: false,
        keeps_more: false,
        kept: Kept::default(),
    };
    state.into()
}

/// A registered buffer from a [`Pool`](super::Pool), which is yours alone until you post it.
///
/// Like a `Vec`, it has a length and a capacity, and dereferences to its first [`len`](slice::len)
/// bytes. It returns to its pool when it is dropped.
pub struct Buffer(NonNull<Header>);

// SAFETY: it owns its header and its bytes, as a `Box` would.
unsafe impl Send for Buffer {}
// SAFETY: a shared reference only reads the header and the bytes.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// # Safety
    ///
    /// Nobody else, the device included, may use the header or its bytes.
    #[inline(always)]
    pub(super) unsafe fn from_raw(header: NonNull<Header>) -> Self {
        Self(header)
    }

    /// A buffer with nothing left of its last use but the bytes.
    ///
    /// # Safety
    ///
    /// As for [`from_raw`](Self::from_raw).
    #[inline(always)]
    pub(super) unsafe fn issue(header: NonNull<Header>) -> Self {
        let mut buffer = Self(header);
        let header = buffer.header_mut();
        header.len = 0;
        header.unsignaled = false;
        header.wr_id = 0;
        buffer
    }

    #[inline(always)]
    pub(super) fn into_raw(self) -> NonNull<Header> {
        ManuallyDrop::new(self).0
    }

    /// Returns how many bytes it can hold.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.header().capacity as usize
    }

    /// Changes its length. The bytes that this uncovers are zeroes, or whatever an earlier use of
    /// the buffer left there.
    ///
    /// # Panics
    ///
    /// If `len` is beyond its capacity.
    #[inline]
    #[track_caller]
    pub fn set_len(&mut self, len: usize) {
        // The message takes copies, so that the values need not be in memory when they fit.
        let capacity = self.capacity();
        assert!(len <= capacity, "{} bytes do not fit a buffer of {}", { len }, { capacity });
        self.header_mut().len = len as u32;
    }

    /// Appends `bytes`.
    ///
    /// # Panics
    ///
    /// If they do not fit.
    #[inline]
    #[track_caller]
    pub fn extend_from_slice(&mut self, bytes: &[u8]) {
        let start = self.len();
        self.set_len(start + bytes.len());
        self[start..].copy_from_slice(bytes);
    }

    /// Returns the id that the completions of its requests have.
    #[inline]
    pub fn wr_id(&self) -> u64 {
        self.header().wr_id
    }

    /// Sets the id that the completions of its requests have. The buffer keeps that id until it
    /// returns to its pool.
    #[inline]
    #[must_use]
    pub fn with_wr_id(mut self, wr_id: u64) -> Self {
        self.header_mut().wr_id = wr_id;
        self
    }

    /// Its bytes, for the device to read or overwrite.
    #[inline(always)]
    pub(super) fn contents(&self) -> Sge {
        self.sge(self.header().len)
    }

    /// All its room, for a receive.
    #[inline(always)]
    pub(super) fn room(&self) -> Sge {
        // SAFETY: no pool has empty buffers. Knowing that spares the provider its own test.
        unsafe { assert_unchecked(self.header().capacity.cast_signed() > 0) };
        self.sge(self.header().capacity)
    }

    /// Takes over the length that a device reported, unless that is impossible.
    #[inline(always)]
    pub(super) fn receive(&mut self, len: u32) -> bool {
        let header = self.header_mut();
        if len > header.capacity {
            cold_path();
            return false;
        }
        header.len = len;
        true
    }

    #[inline(always)]
    pub(super) fn keep(&mut self, ah: &Ah) {
        let State { keeps, keeps_more, kept, .. } = self.header_mut();
        if !kept.ah.as_ref().is_some_and(|kept| Arc::ptr_eq(kept, &ah.object)) {
            (*keeps, *keeps_more) = (true, true);
            kept.ah = Some(ah.object.clone());
        }
    }

    /// Whether it is empty and keeps `region` for a first part, as it does when it is posted again.
    #[inline(always)]
    pub(super) fn is_ticket_for(&self, region: &Region) -> bool {
        let State { len, first_region, .. } = *self.header();
        [len, first_region] == region.ticket
    }

    /// Does the same as [`try_keep`](Self::try_keep) for a first part, but fails if it keeps another
    /// region. So it calls nothing, and a post's values need not be in registers that outlast a call.
    #[inline(always)]
    pub(super) fn try_keep_without_a_drop(&mut self, region: &Region) -> bool {
        let State { pd, keeps, first_region, kept, .. } = self.header_mut();
        match &mut kept.regions[0] {
            Some(kept) => Arc::ptr_eq(kept, &region.lease),
            None if region.lease.pd != *pd => false,
            vacant => {
                // After the clone the compiler no longer knows that there is nothing to drop.
                mem::forget(vacant.replace(region.lease.clone()));
                (*keeps, *first_region) = (true, region.tag);
                true
            }
        }
    }

    /// Keeps the region of its request's `nth` part, unless that is another PD's.
    #[inline(always)]
    pub(super) fn try_keep(&mut self, nth: usize, region: &Region) -> bool {
        let State { pd, keeps, keeps_more, first_region, kept, .. } = self.header_mut();
        if kept.regions[nth].as_ref().is_some_and(|kept| Arc::ptr_eq(kept, &region.lease)) {
            return true;
        }
        if region.lease.pd != *pd {
            return false;
        }
        match nth {
            0 => *first_region = region.tag,
            _ => *keeps_more = true,
        }
        (*keeps, kept.regions[nth]) = (true, Some(region.lease.clone()));
        true
    }

    /// Says which future waits for its next request, or with 0 none, and gives the one until now.
    #[cfg(feature = "tokio")]
    #[inline]
    pub(crate) fn replace_claim(&mut self, claim: u32) -> u32 {
        let header = self.header_mut();
        header.keeps = true;
        mem::replace(&mut header.claim, claim)
    }

    #[inline(always)]
    fn sge(&self, len: u32) -> Sge {
        // SAFETY: no pool has larger buffers. Knowing that spares the provider its own test.
        unsafe { assert_unchecked(len < 1 << 31) };
        let State { bytes, lkey, .. } = *self.header();
        Sge { addr: bytes.as_ptr().expose_provenance() as u64, len, lkey }
    }

    #[inline(always)]
    pub(super) fn header(&self) -> &State {
        // SAFETY: the header is ours, and keeps its store alive.
        unsafe { self.0.as_ref() }
    }

    #[inline(always)]
    pub(super) fn header_mut(&mut self) -> &mut State {
        // SAFETY: the header is ours alone, and keeps its store alive.
        unsafe { self.0.as_mut() }
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        let State { bytes, len, .. } = *self.header();
        // SAFETY: the bytes started as zeroes and are ours. No request names them while we hold
        // the buffer, and their region is closed to peers.
        unsafe { slice::from_raw_parts(bytes.as_ptr(), len as usize) }
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        let State { bytes, len, .. } = *self.header();
        // SAFETY: the bytes are initialised and ours alone: no request names them while we hold the
        // buffer, and their region is closed to peers.
        unsafe { slice::from_raw_parts_mut(bytes.as_ptr(), len as usize) }
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl AsMut<[u8]> for Buffer {
    fn as_mut(&mut self) -> &mut [u8] {
        self
    }
}

/// Appends as much as fits.
impl io::Write for Buffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let fits = bytes.len().min(self.capacity() - self.len());
        self.extend_from_slice(&bytes[..fits]);
        Ok(fits)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Buffer {
    #[inline]
    fn drop(&mut self) {
        if self.header().keeps {
            self.header_mut().let_go();
        }
        // SAFETY: the header is ours, and this is our end.
        unsafe { pool::give_back(self.0) };
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let State { len, capacity, wr_id, .. } = self.header();
        let mut out = f.debug_struct("Buffer");
        out.field("wr_id", wr_id).field("len", len).field("capacity", capacity).finish()
    }
}
