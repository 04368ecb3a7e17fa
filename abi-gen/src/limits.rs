//! Limits on input, each far above what real headers need.

/// Bytes in one header. rdma-core's `verbs.h` has 0.1 MiB.
pub(crate) const HEADER_BYTES: u64 = 8 << 20;

/// Bytes in a snapshot, or in all the headers of a tree. The kernel's RDMA headers have 0.3 MiB.
pub(crate) const SOURCE_BYTES: u64 = 32 << 20;

/// Headers in a tree. The kernel has 30.
pub(crate) const HEADERS: usize = 4096;

/// Levels of struct in struct, or of pointer, array and function in one type. Real headers reach 7.
pub(crate) const NESTING: usize = 64;

/// Members of one struct, counting those of the structs inside it. Real headers reach 200.
pub(crate) const MEMBERS: u64 = 8192;

/// Bytes in one struct. Real headers reach 4 KiB.
pub(crate) const RECORD_BYTES: u64 = 1 << 32;
