//! Copying a request's inline bytes.

use std::ptr::NonNull;

use crate::values::keep_rolled;

/// Copies a few bytes by moves that may overlap. That is shorter than a call of `memcpy`, for which
/// the caller would also have to save its registers. It reads and writes nothing beyond the bytes.
///
/// # Safety
///
/// `to` must be valid for writes of that many bytes, which must not overlap `bytes`.
#[inline(always)]
pub unsafe fn copy_inline(bytes: &[u8], to: NonNull<u8>) {
    let (from, to, len) = (bytes.as_ptr(), to.as_ptr(), bytes.len());
    macro_rules! copy {
        ($width:literal at $($offset:expr),+) => {{$(
            // SAFETY: each arm below has checked that `offset + width` is at most `len`.
            unsafe { to.add($offset).copy_from_nonoverlapping(from.add($offset), $width) };
        )+}};
    }
    if len > 16 {
        copy!(16 at 0, len - 16);
        let mut offset = 16;
        while offset < len - 16 {
            keep_rolled();
            copy!(16 at offset);
            offset += 16;
        }
    } else if len >= 8 {
        copy!(8 at 0, len - 8);
    } else if len >= 4 {
        copy!(4 at 0, len - 4);
    } else if len > 0 {
        copy!(1 at 0, len / 2, len - 1);
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn every_length_is_copied_and_nothing_beside_it() {
        let source = Vec::from_iter(1..=200);
        for len in 0..=source.len() {
            let mut target = [0; 256];
            // SAFETY: 200 bytes fit after the first three.
            unsafe { copy_inline(&source[..len], NonNull::from(&mut target[3..]).cast()) };
            assert_eq!(target[..], [&[0; 3], &source[..len], &vec![0; 253 - len]].concat());
        }
    }
}
