// The types that generated code is built from. This file is copied into every generated file.

use ::bytemuck::{Pod, Zeroable};
use ::core::fmt;
use ::core::ptr;

macro_rules! byte_order {
    ($($name:ident $int:ident $to:ident $from:ident $doc:literal)*) => {$(
        #[doc = $doc]
        ///
        /// It has the alignment of the plain integer, as in C.
        #[repr(transparent)]
        #[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
        pub struct $name($int);

        impl $name {
            /// Converts a number in the host's byte order.
            #[inline]
            pub const fn new(host: $int) -> Self {
                Self(host.$to())
            }

            /// The number, in the host's byte order.
            #[inline]
            pub const fn get(self) -> $int {
                $int::$from(self.0)
            }

            /// Takes bits that are already in this byte order.
            #[inline]
            pub const fn from_raw(raw: $int) -> Self {
                Self(raw)
            }

            /// The bits as they lie in memory.
            #[inline]
            pub const fn raw(self) -> $int {
                self.0
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_tuple(stringify!($name)).field(&self.get()).finish()
            }
        }

        // SAFETY: a transparent wrapper of an integer.
        unsafe impl Zeroable for $name {}
        // SAFETY: like the integer, it has no padding and accepts any bits.
        unsafe impl Pod for $name {}
    )*};
}

byte_order! {
    Be16 u16 to_be from_be "A big-endian `u16`: C's `__be16`."
    Be32 u32 to_be from_be "A big-endian `u32`: C's `__be32`."
    Be64 u64 to_be from_be "A big-endian `u64`: C's `__be64`."
    Le16 u16 to_le from_le "A little-endian `u16`: C's `__le16`."
    Le32 u32 to_le from_le "A little-endian `u32`: C's `__le32`."
    Le64 u64 to_le from_le "A little-endian `u64`: C's `__le64`."
}

/// A member that a packed struct places off its natural alignment.
#[repr(C, packed)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Unaligned<T: Copy>(T);

impl<T: Copy> Unaligned<T> {
    /// Wraps a value.
    #[inline]
    pub const fn new(value: T) -> Self {
        Self(value)
    }

    /// A copy of the value.
    #[inline]
    pub const fn get(self) -> T {
        self.0
    }
}

// SAFETY: it has the bytes of `T` and no others.
unsafe impl<T: Copy + Zeroable> Zeroable for Unaligned<T> {}
// SAFETY: it adds no padding to `T`, and accepts the bits that `T` does.
unsafe impl<T: Pod> Pod for Unaligned<T> {}

/// A reply with a `response_length` member, in which the kernel says how much of it was written.
pub trait ResponseLength: Pod {
    /// The value of that member.
    fn response_length(&self) -> usize;
}

/// A reply of which an older kernel writes only the start.
///
/// Each member has a getter of its own name, which is `None` unless all of the member was written.
#[derive(Clone, Copy, Debug)]
pub struct Reply<T> {
    value: T,
    written: usize,
}

impl<T: Pod> Reply<T> {
    /// Takes the length from the reply's `response_length`.
    #[inline]
    pub fn new(value: T) -> Self
    where
        T: ResponseLength,
    {
        Self::with_length(value, value.response_length())
    }

    /// Takes the length from the caller. A newer kernel may report more than `T` holds.
    #[inline]
    pub fn with_length(mut value: T, length: usize) -> Self {
        let written = length.min(size_of::<T>());
        ::bytemuck::bytes_of_mut(&mut value)[written..].fill(0);
        Self { value, written }
    }

    /// The bytes that the kernel wrote.
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        &::bytemuck::bytes_of(&self.value)[..self.written]
    }

    #[inline]
    pub(super) fn if_written<M: Copy, const OFFSET: usize>(&self) -> Option<M> {
        let is_written = OFFSET + size_of::<M>() <= self.written;
        is_written.then(|| at::<T, Unaligned<M>, OFFSET>(&self.value).get())
    }
}

pub(super) fn debug_enum(
    f: &mut fmt::Formatter<'_>,
    names: &[(i128, &str)],
    value: i128,
) -> fmt::Result {
    match names.iter().find(|(known, _)| *known == value) {
        Some((_, name)) => f.write_str(name),
        None => write!(f, "{value}"),
    }
}

/// Views bytes of a generated struct or union as one of its members.
///
/// Only generated accessors call this and [`at_mut`], and only with generated types. Those have no
/// implicit padding, so every byte is initialised, and they accept any bits.
#[inline]
pub(super) const fn at<R, M, const OFFSET: usize>(record: &R) -> &M {
    const { check_member::<R, M>(OFFSET) };
    // SAFETY: in bounds and aligned by the check above, and valid by the function's comment.
    unsafe { &*ptr::from_ref(record).byte_add(OFFSET).cast() }
}

#[inline]
pub(super) const fn at_mut<R, M, const OFFSET: usize>(record: &mut R) -> &mut M {
    const { check_member::<R, M>(OFFSET) };
    // SAFETY: the check above has it in bounds and aligned, and both types accept any bits.
    unsafe { &mut *ptr::from_mut(record).byte_add(OFFSET).cast() }
}

const fn check_member<R, M>(offset: usize) {
    assert!(offset + size_of::<M>() <= size_of::<R>());
    assert!(offset.is_multiple_of(align_of::<M>()) && align_of::<M>() <= align_of::<R>());
}

/// For each bit of a bitfield, least significant first: its byte, and its mask in that byte.
fn bit_places(start: usize, width: usize) -> impl Iterator<Item = (usize, u8)> {
    (0..width).map(move |bit| match cfg!(target_endian = "big") {
        true => ((start + width - 1 - bit) / 8, 0x80 >> ((start + width - 1 - bit) % 8)),
        false => ((start + bit) / 8, 1 << ((start + bit) % 8)),
    })
}

/// Reads a bitfield, extending its sign if `is_signed`.
#[inline]
pub(super) fn get_bits(bytes: &[u8], start: usize, width: usize, is_signed: bool) -> u64 {
    let bits = bit_places(start, width).map(|(byte, mask)| u64::from(bytes[byte] & mask != 0));
    let value = bits.enumerate().fold(0, |value, (position, bit)| value | bit << position);
    if is_signed { ((value << (64 - width)) as i64 >> (64 - width)) as u64 } else { value }
}

/// Writes the low `width` bits of `value` to a bitfield.
#[inline]
pub(super) fn set_bits(bytes: &mut [u8], start: usize, width: usize, value: u64) {
    for (position, (byte, mask)) in bit_places(start, width).enumerate() {
        bytes[byte] = bytes[byte] & !mask | if value >> position & 1 == 1 { mask } else { 0 };
    }
}
