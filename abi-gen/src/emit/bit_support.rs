// What the accessors of bit layouts are built from. This file is copied into generated files.

use ::core::fmt;
use ::core::ops::Range;

/// The bytes that a field touches, and how many bits of the last one follow it.
const fn window(start: usize, bits: usize) -> (Range<usize>, usize) {
    let end = (start + bits).div_ceil(8);
    (start / 8..end, end * 8 - start - bits)
}

fn big_endian(bytes: &[u8]) -> u128 {
    bytes.iter().fold(0, |value, &byte| value << 8 | u128::from(byte))
}

/// Reads a field of at most 64 bits. Bit 0 is the top of the first byte.
pub(super) fn read_field(bytes: &[u8], start: usize, bits: usize) -> u64 {
    let (range, shift) = window(start, bits);
    (big_endian(&bytes[range]) >> shift & ((1 << bits) - 1)) as u64
}

/// Writes the low `bits` bits of `value` to a field.
pub(super) fn write_field(bytes: &mut [u8], start: usize, bits: usize, value: u64) {
    let (range, shift) = window(start, bits);
    let (touched, mask) = (&mut bytes[range], ((1 << bits) - 1) << shift);
    let merged = big_endian(touched) & !mask | u128::from(value) << shift & mask;
    touched.copy_from_slice(&merged.to_be_bytes()[16 - touched.len()..]);
}

/// A field's name, first bit and width, and its value if it is a layout itself.
type Shown<'a> = (&'a str, usize, usize, Option<&'a dyn fmt::Debug>);

/// Shows the fields that are not zero, since a layout may have hundreds.
pub(super) fn debug_fields(
    f: &mut fmt::Formatter<'_>,
    name: &str,
    bytes: &[u8],
    fields: &[Shown<'_>],
) -> fmt::Result {
    let mut shown = f.debug_struct(name);
    for &(name, start, bits, nested) in fields {
        let touched = &bytes[window(start, bits).0];
        match nested {
            _ if touched.iter().all(|&byte| byte == 0) => &mut shown,
            Some(nested) => shown.field(name, nested),
            None if bits > 64 => shown.field(name, &format_args!("{touched:02x?}")),
            None => match read_field(bytes, start, bits) {
                0 => &mut shown,
                value => shown.field(name, &format_args!("{value:#x}")),
            },
        };
    }
    shown.finish_non_exhaustive()
}
