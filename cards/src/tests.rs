//! The cards without QEMU: a host of our own gives them commands, good and bad.

mod efa;
mod host;
mod mlx4;
mod mlx5;
mod socket;
