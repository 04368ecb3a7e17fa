//! The UMR requests by which a kernel fills, changes and empties a region.

use crate::mellanox::{BLOCK, SEGMENT, Segments};
use crate::memory::Fields;
use crate::nic::{Access, Broken, Operation, Remap};

// The control segment's flags.
const HAS_OFFSET: u8 = 0x10;
const FAILS_UNLESS_FREE: u8 = 0x20;
const FAILS_IF_FREE: u8 = 0x40;
const INLINE_LIST: u8 = 0x80;

// The bits of its mask, each for a field of the key's context.
const LEN: u32 = 0;
const PAGE_SIZE: u32 = 1;
const ADDRESS: u32 = 6;
const DOMAIN: u32 = 7;
const INVALIDATABLE: u32 = 8;
const KEY: u32 = 13;
const FREE: u32 = 29;
/// Each right, with its bit in that mask and in the context's third byte.
const RIGHTS: [(Access, u32, u8); 4] = [
    (Access::IB_UVERBS_ACCESS_LOCAL_WRITE, 18, 0x08),
    (Access::IB_UVERBS_ACCESS_REMOTE_READ, 19, 0x10),
    (Access::IB_UVERBS_ACCESS_REMOTE_WRITE, 20, 0x20),
    (Access::IB_UVERBS_ACCESS_REMOTE_ATOMIC, 21, 0x40),
];

/// Reads the segments up to the list of pages, and that too if it is inline.
pub(super) fn decode(segments: &mut Segments, any_domain: bool) -> Result<Operation, Broken> {
    let key = segments.wqe.bytes.be32(12);
    let control: [u8; 48] = segments.take(48)?.array(0);
    let context: [u8; 64] = segments.take(64)?.array(0);
    let (flags, list_len) = (control[0], usize::from(control.be16(4)) * SEGMENT);
    if flags & INLINE_LIST != 0 {
        segments.take_inline(list_len)?;
        segments.take(list_len.next_multiple_of(BLOCK) - list_len)?;
    }
    let sets = |field: u32| control.be64(8) >> field & 1 != 0;
    let offset = u64::from(control.be32(16)) << 16 | u64::from(control.be16(6));
    let mut change = Remap {
        key,
        any_domain,
        must_be_free: match flags & (FAILS_UNLESS_FREE | FAILS_IF_FREE) {
            FAILS_UNLESS_FREE => Some(true),
            FAILS_IF_FREE => Some(false),
            _ => None,
        },
        new_key: sets(KEY).then(|| key & !0xff | u32::from(context[7])),
        pd: sets(DOMAIN).then(|| context.be32(12) & 0xff_ffff),
        free: sets(FREE).then(|| context[0] & 0x40 != 0),
        invalidatable: sets(INVALIDATABLE).then(|| context[12] & 1 != 0),
        address: sets(ADDRESS).then(|| context.be64(16)),
        len: sets(LEN).then(|| context.be64(24)),
        page_shift: sets(PAGE_SIZE).then(|| u32::from(context[59] & 0x3f)),
        // The offset counts segments, which hold two pages each.
        first_page: if flags & HAS_OFFSET == 0 { 0 } else { 2 * offset },
        ..Remap::default()
    };
    for (right, field, bit) in RIGHTS {
        change.withdrawn.set(right, sets(field));
        change.granted.set(right, sets(field) && context[2] & bit != 0);
    }
    Ok(Operation::Remap(change))
}
