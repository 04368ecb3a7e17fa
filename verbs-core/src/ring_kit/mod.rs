//! What the mlx4 and mlx5 providers share: rings of WQEs and CQEs, doorbell records and BlueFlame.
//!
//! It assumes those devices' 16-bit WQE indexes and big-endian counters. Applications and other
//! vendors' providers have no use for it. Each item is hidden by itself, since rustdoc would
//! otherwise show it in a crate that re-exports ours.
#![allow(unsafe_code)] // Rings and doorbells.

mod completion_ring;
mod cqe;
mod flow_rules;
mod ledger;
mod linked_srq;
mod mmio;
mod records;
mod recv_ring;
mod srq_ids;

pub use completion_ring::CompletionRing;
pub use cqe::{CqeFormat, Written};
pub use flow_rules::{blame_mlx4_steering, check_mlx5_priority};
pub use ledger::{Ledger, WorkRing};
pub use linked_srq::{LinkedSrq, SrqSlots};
pub use mmio::{BlueFlame, ClockPage, Register64};
pub use records::{Record, RecordPool};
pub use recv_ring::{RecvRing, ScatterFormat, check_lengths, usual_lengths};
pub use srq_ids::SrqIds;
