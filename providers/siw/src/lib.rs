//! The provider for siw, the Linux kernel's iWARP in software.
//!
//! It has RC QPs and SRQs, with send, write, read and invalidation, and no immediate values or
//! atomics. Its QPs connect only through the connection manager. Receives, polls and arming need no
//! system call, and a batch of sends needs at most one.

mod cq;
mod device;
mod ring;
mod work;

pub use device::Siw;
