//! The models' devices without the simulated kernel, for a card's firmware to drive.
//!
//! An [`Engine`] is the same NIC, with the same rings, that a [`Simulator`](crate::Simulator) has.
//! The firmware checks each command first: the engine panics at a number that names nothing.

pub mod efa;
mod engine;

use std::os::fd::{AsFd, BorrowedFd};

pub use engine::Engine;

pub use crate::nic::{
    Bus, Event, Faulting, GidEntry, Outgoing, PageFault, QpAttributes, QpLinks, QpState, Region,
    Remap, Source, Translation,
};
pub use crate::verbs::ibv_event_type;

use crate::mellanox::Receives;
use crate::model::{Memory, Pages, Port, ReceiveRing};

/// The rings of a ConnectX-3.
pub mod mlx4 {
    pub use crate::mlx4::card::*;
}

/// The rings of a ConnectX-5.
pub mod mlx5 {
    pub use crate::mlx5::card::*;
}

/// The address of the Ethernet port.
pub const MAC: [u8; 6] = Port::MAC;
/// The LID of the subnet manager.
pub const MANAGER_LID: u16 = crate::nic::MANAGER_LID;

/// A packet may take 4.096 µs times two to this power to cross the subnet.
pub const SUBNET_TIMEOUT: u8 = crate::nic::SUBNET_TIMEOUT;

/// How many entries a port's GID table has.
pub fn gid_table_len(port: Port) -> u8 {
    port.gid_table_len()
}

/// The InfiniBand port's LID, and how many of its low bits choose a path.
pub fn lid_and_mask_count() -> (u16, u8) {
    (Port::InfiniBand.lid(), Port::InfiniBand.lmc())
}

/// The only GID of the InfiniBand port, and of efa's.
pub fn fixed_gid() -> [u8; 16] {
    Port::InfiniBand.gid(0, false).map_or([0; 16], |entry| entry.gid)
}

/// The file that holds a card's own memory, for QEMU to map.
pub fn file_of(pages: &Pages) -> BorrowedFd<'_> {
    pages.file().as_fd()
}

/// A Mellanox receive queue. `holds_inline` is whether a short message replaces its WQE.
pub fn receives(
    ring: Memory,
    stride: usize,
    record: Memory,
    holds_inline: bool,
) -> Box<dyn ReceiveRing> {
    Box::new(Receives::own(ring, stride, record, holds_inline))
}

/// A Mellanox shared receive queue.
pub fn shared_receives(ring: Memory, stride: usize, record: Memory) -> Box<dyn ReceiveRing> {
    Box::new(Receives::linked(ring, stride, record))
}
