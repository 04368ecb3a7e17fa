//! Address handles.

use std::fmt::{self, Debug};

use bytemuck::{Pod, bytes_of, pod_read_unaligned};

use super::{Hold, ObjectId};

/// A route, made ready for datagrams.
#[derive(Clone)]
pub struct Ah {
    pub(crate) vector: AddressVector,
    /// The handle's own object, or the PD where the kernel keeps none.
    pub(crate) object: Hold,
    pub(crate) pd: ObjectId,
}

impl Ah {
    /// For providers: what they made of the route.
    #[inline]
    pub fn vector(&self) -> &AddressVector {
        &self.vector
    }
}

/// A provider's own encoding of a route, kept in an [`Ah`](crate::Ah): up to 128 bytes.
#[derive(Clone, Copy, Debug)]
#[repr(align(16))]
pub struct AddressVector([u8; 128]);

impl AddressVector {
    /// Stores `value`.
    pub fn new<T: Pod>(value: &T) -> Self {
        const { assert!(size_of::<T>() <= size_of::<Self>()) };
        let mut vector = Self([0; size_of::<Self>()]);
        vector.0[..size_of::<T>()].copy_from_slice(bytes_of(value));
        vector
    }

    /// Reads back what was stored.
    #[inline]
    pub fn get<T: Pod>(&self) -> T {
        pod_read_unaligned(&self.0[..size_of::<T>()])
    }
}

impl Debug for Ah {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ah").field("pd", &self.pd).finish_non_exhaustive()
    }
}
