//! Emulated ConnectX and EFA PCI cards, to which a QEMU guest's unchanged drivers bind.
//!
//! A [`Card`] serves one PCI function to QEMU's device `vfio-user-pci`. Its firmware answers the
//! driver's commands, and the queues behind it are those of `verbs-sim`. It is strict: what a
//! driver or a program does wrong gets the firmware's error, and is reported as a [`Violation`].
//!
//! ```
//! use verbs_cards::{Card, Model, Note};
//!
//! let folder = tempfile::tempdir()?;
//! let socket = folder.path().join("card");
//! let card = Card::listen(Model::Mlx5Roce, &socket)?;
//! // QEMU would connect now. This guest leaves at once.
//! drop(std::os::unix::net::UnixStream::connect(&socket)?);
//! card.serve(|note| assert!(!matches!(note, Note::Violation(_)), "{note}"))?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The cards are written from the drivers' source. They have never been compared with silicon.

mod blueflame;
mod board;
mod command;
mod efa;
mod frame;
mod mlx4;
mod mlx5;
mod note;
mod objects;
mod pci;
mod ring;
mod server;
mod subnet;
#[cfg(test)]
mod tests;

pub use note::{Fault, Note, Violation};
pub use server::{Card, Error, Model};
