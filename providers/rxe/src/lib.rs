//! The provider for rxe, the Linux kernel's RoCE v2 in software.
//!
//! The kernel owns the rings and maps them to us. Receives and polls need no system call, and a
//! batch of sends needs one. It has RC, UC and UD QPs, SRQs, atomics and, from Linux 5.14, memory
//! windows.

mod address;
mod cq;
mod device;
mod recv;
mod ring;
mod send;

pub use device::Rxe;
