//! The trait that ties a provider's control path and queues together.

use std::fmt::Debug;
use std::sync::Arc;

use super::{Control, CqEngine, NewCq, NewQp, NewSrq, RecvEngine, SendEngine};
use crate::kernel::DeviceInfo;
use crate::values::{CqSpec, Error, QpSpec, Result, SrqSpec};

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
    /// What a new QP needs of its CQs, such as a way to add itself to their tables.
    type CqLink: Debug + Send + Sync + 'static;
    /// A QP's send queue.
    type SendQueue: SendEngine;
    /// A QP's receive queue.
    type RecvQueue: RecvEngine;
    /// The posting end of an SRQ.
    type Srq: RecvEngine;
    /// What a new QP needs of its SRQ.
    type SrqLink: Debug + Send + Sync + 'static;
    /// The vendor's own options for a CQ.
    type CqOptions: Debug + Default;
    /// The vendor's own options for a QP.
    type QpOptions: Debug + Default;

    /// Returns whether this provider drives the device, without opening it.
    fn claims(info: &DeviceInfo) -> bool;

    /// Does the same as [`claims`](Self::claims), with a reason. Override it if there is more to
    /// say than that the device is another vendor's.
    ///
    /// # Errors
    ///
    /// [`NoProvider`](crate::ErrorKind::NoProvider) if this provider does not drive the device.
    fn check(info: &DeviceInfo) -> Result<()> {
        if Self::claims(info) {
            Ok(())
        } else {
            Err(info.unclaimed("this provider does not drive"))
        }
    }

    /// Opens a device that this provider claims.
    ///
    /// # Errors
    ///
    /// Whatever keeps it from being opened, such as the errors of
    /// [`provider::Uverbs::open`](crate::provider::Uverbs::open).
    fn open(info: &DeviceInfo) -> Result<Self>;

    /// Returns its control path, which is usually the provider itself.
    fn control(self: &Arc<Self>) -> Arc<dyn Control>;

    /// Creates a CQ.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](crate::ErrorKind::Unsupported) for a field, a channel or an option that the
    /// device lacks, or its refusal. Nothing of the CQ may be left behind.
    fn create_cq(
        &self,
        spec: &CqSpec<'_>,
        options: &Self::CqOptions,
    ) -> Result<NewCq<Self::Cq, Self::CqLink>>;

    /// Creates a QP, in the reset state, with its queues ready for their first request.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for sizes that the device cannot offer, or
    /// its refusal. Nothing of the QP may be left behind.
    fn create_qp(
        &self,
        spec: &QpSpec,
        links: QpLinks<'_, Self::CqLink, Self::SrqLink>,
        options: &Self::QpOptions,
    ) -> Result<NewQp<Self::SendQueue, Self::RecvQueue>>;

    /// Creates an SRQ.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](crate::ErrorKind::Unsupported), by default, for a provider without SRQs.
    fn create_srq(&self, spec: &SrqSpec) -> Result<NewSrq<Self::Srq, Self::SrqLink>> {
        let _ = spec;
        Err(Error::unsupported("create an SRQ", "the provider has none"))
    }
}

/// The queues that a new QP attaches to.
#[derive(Debug)]
#[non_exhaustive]
pub struct QpLinks<'a, Cq, Srq> {
    /// The CQ for sends.
    pub send_cq: &'a Cq,
    /// The CQ for receives, which may be the same.
    pub recv_cq: &'a Cq,
    /// The SRQ.
    pub srq: Option<&'a Srq>,
}

impl<'a, Cq, Srq> QpLinks<'a, Cq, Srq> {
    /// Unwraps each link, for a provider that forwards to another. Returns `None` if one does not
    /// hold what is expected.
    pub fn unwrapped<C, S>(
        self,
        cq: impl Fn(&'a Cq) -> Option<&'a C>,
        srq: impl FnOnce(&'a Srq) -> Option<&'a S>,
    ) -> Option<QpLinks<'a, C, S>> {
        let srq = match self.srq {
            Some(link) => Some(srq(link)?),
            None => None,
        };
        Some(QpLinks { send_cq: cq(self.send_cq)?, recv_cq: cq(self.recv_cq)?, srq })
    }
}
