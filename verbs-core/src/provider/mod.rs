//! What a provider implements, and the parts that providers share.
//!
//! A [`Provider`] is an open device. Its [`Control`] half is dynamic and slow; a provider with a
//! command channel gets nearly all of it from [`Uverbs`]. Its queues are static and inlined:
//! [`SendEngine`], [`RecvEngine`] and [`CqEngine`]. verbs-core checks arguments, orders
//! destruction and picks poll variants, so that a provider only encodes and decodes.
#![allow(unsafe_code)] // Rings, doorbells and the contracts around them.

pub mod barrier;
mod completion_ring;
mod control;
mod cqe;
mod engine;
mod flow_rules;
mod ledger;
mod linked_srq;
mod made;
mod mmio;
mod neighbour;
mod purge;
mod records;
mod recv_ring;
mod spec;
mod table;

use std::fmt::Debug;
use std::sync::Arc;

pub use completion_ring::CompletionRing;
pub use control::Control;
pub use cqe::{CqeFormat, Decoded, Written};
pub use engine::{CqEngine, Posted, RecvEngine, SendEngine};
#[doc(hidden)] // Shared among this project's providers, and no part of the stable API.
pub use flow_rules::{blame_mlx4_steering, check_mlx5_priority};
pub use ledger::{Apart, Ledger, WorkRing};
pub use linked_srq::{LinkedSrq, SrqSlots};
pub use made::{NewAh, NewCq, NewQp, NewSrq};
pub use mmio::{BlueFlame, ClockPage, Register64, write_block};
pub use neighbour::Neighbour;
pub use purge::{Backlog, purge};
pub use records::{Record, RecordPool};
pub use recv_ring::{RecvRing, ScatterFormat, check_lengths, usual_lengths};
pub use spec::{
    AddressVector, CqSpec, Keys, MrSource, MrSpec, ObjectKind, PdId, QpChange, QpLinks, QpSpec,
    SrqSpec,
};
pub use table::{QpTable, QpTableHandle};

pub use crate::attr::fixed::Addressing;
pub use crate::cq::completion::{Entry, EntryFlags};
pub use crate::object::Hold;
pub use crate::qp::request::{Operation, SendFlags};
pub use crate::uverbs::{Method, Uverbs, Vendor};
use crate::{DeviceInfo, Error, Result};

/// An open device, and the maker of its queues.
///
/// Only verbs-core can make the specs that these methods take, and it has checked them against
/// the device's limits.
///
/// # Safety
///
/// A queue must accept every request within the limits that were returned with it, without
/// touching memory outside its ring. The device must touch no memory of a queue but that which is
/// given to its `holding`.
///
/// The implementation also answers for its [`Control`] and its engines, on whose word the
/// [`safe`](crate::safe) level hands out buffers. They must do as their documentation says. Above
/// all, a request completes once, with its own id, and only when the device has finished with it.
pub unsafe trait Provider: Debug + Send + Sync + Sized + 'static {
    /// The polling end of a CQ.
    type Cq: CqEngine;
    /// What a new QP needs of a CQ.
    type CqLink: Debug + Send + Sync + 'static;
    /// A QP's send queue.
    type SendQueue: SendEngine;
    /// A QP's receive queue.
    type RecvQueue: RecvEngine;
    /// The posting end of an SRQ.
    type Srq: RecvEngine;
    /// What a new QP needs of an SRQ.
    type SrqLink: Debug + Send + Sync + 'static;
    /// The vendor's own options for a CQ.
    type CqOptions: Debug + Default;
    /// The vendor's own options for a QP.
    type QpOptions: Debug + Default;

    /// Whether this provider drives the device. It must not open it.
    fn claims(info: &DeviceInfo) -> bool;

    /// As [`claims`](Self::claims), with the reason why not. Override it if there is more to say
    /// than that the device is another vendor's.
    fn check(info: &DeviceInfo) -> Result<()> {
        if Self::claims(info) {
            Ok(())
        } else {
            Err(info.unclaimed("this provider does not drive"))
        }
    }

    /// Opens a device that it claims.
    fn open(info: &DeviceInfo) -> Result<Self>;

    /// Its control path: usually itself.
    fn control(self: &Arc<Self>) -> Arc<dyn Control>;

    /// Creates a CQ.
    fn create_cq(
        &self,
        spec: &CqSpec<'_>,
        options: &Self::CqOptions,
    ) -> Result<NewCq<Self::Cq, Self::CqLink>>;

    /// Creates a QP, in the reset state, with its queues ready for their first request.
    fn create_qp(
        &self,
        spec: &QpSpec,
        links: QpLinks<'_, Self::CqLink, Self::SrqLink>,
        options: &Self::QpOptions,
    ) -> Result<NewQp<Self::SendQueue, Self::RecvQueue>>;

    /// Creates an SRQ.
    fn create_srq(&self, spec: &SrqSpec) -> Result<NewSrq<Self::Srq, Self::SrqLink>> {
        let _ = spec;
        Err(Error::unsupported("create an SRQ", "the provider has none"))
    }
}
